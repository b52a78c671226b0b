"""Whether the kernels have agreed with the CPU on a GPU. The answer is kept on the disk."""

import hashlib
import os
import shutil
import threading
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from gpucube.backends.cupy import INSTALL, source
from gpucube.backends.cupy.backend import CupyBackend, identity
from gpucube.errors import cause_of

_AGREES = "agrees"
_FLOATS: list[np.dtype] = [np.dtype("f4"), np.dtype("f8")]  # any method may compute in either
_DRIVER = Path("/proc/driver/nvidia/version")  # on Linux, the driver's exact release

_known: dict[tuple[int, np.dtype], str] = {}  # by device
_lock = threading.Lock()


def objection(dtypes: Iterable[np.dtype], device_array: Any = None) -> str | None:
    """Say why the GPU must not compute on pixels of these dtypes. The first call checks it."""
    device = cupy.cuda.runtime.getDevice() if device_array is None else device_array.device.id
    wanted = list(dict.fromkeys([*_FLOATS, *dtypes]))
    with _lock:
        if _first_objection(device, wanted) is None:
            unknown = [dtype for dtype in wanted if (device, dtype) not in _known]
            try:
                _settle(device, unknown)
            except MemoryError as error:  # it may pass, so the next call tries again
                return f"the GPU has no free memory ({cause_of(error)}); free some"
            except Exception as error:  # not for the disk: an installation may mend it
                _known[device, unknown[0]] = (
                    f"the GPU fails with {type(error).__name__} ({cause_of(error)}); "
                    f"check the NVIDIA driver, and {INSTALL}"
                )
        return _first_objection(device, wanted)


def forget() -> None:
    """Have every GPU checked again at its next use."""
    _known.clear()
    shutil.rmtree(_folder(), ignore_errors=True)


def _first_objection(device: int, dtypes: list[np.dtype]) -> str | None:
    verdicts = (_known.get((device, dtype), _AGREES) for dtype in dtypes)
    return next((verdict for verdict in verdicts if verdict != _AGREES), None)


def _settle(device: int, dtypes: list[np.dtype]) -> None:
    if not dtypes:
        return
    with cupy.cuda.Device(device):
        cupy.cuda.runtime.memGetInfo()  # fails if the GPU cannot be had now
        key = _key()
    files = {dtype: _folder() / f"{key}-{dtype}.txt" for dtype in dtypes}
    verdicts = {}
    for dtype, file in files.items():
        with suppress(OSError):
            verdicts[dtype] = file.read_text("utf-8")
    unchecked = [dtype for dtype in dtypes if not verdicts.get(dtype)]
    if unchecked and set(verdicts.values()) <= {_AGREES, ""}:
        for dtype, verdict in _checked(device, unchecked).items():
            verdicts[dtype] = verdict
            with suppress(OSError):  # each process then checks for itself
                files[dtype].parent.mkdir(parents=True, exist_ok=True)
                (draft := files[dtype].with_suffix(f".{os.getpid()}")).write_text(verdict, "utf-8")
                draft.replace(files[dtype])
    _known.update({(device, dtype): verdict for dtype, verdict in verdicts.items() if verdict})


def _checked(device: int, dtypes: list[np.dtype]) -> dict[np.dtype, str]:
    """Stop at the first check that disagrees."""
    from gpucube.backends import checks

    with closing(checks.gaps(dtypes, partial(CupyBackend, 1, device))) as results:
        for dtype, name, gap in results:
            if gap() > checks.tolerance(dtype):
                return {
                    dtype: f"the GPU's results differ from the CPU's in \"{name}\" on {dtype}; "
                    'update the NVIDIA driver and CuPy, and run "gpucube doctor"'
                }
    return dict.fromkeys(dtypes, _AGREES)


def _folder() -> Path:
    """Beside CuPy's compiled kernels, so that whoever keeps those keeps these too."""
    return Path(
        os.path.expanduser(os.environ.get("CUPY_CACHE_DIR", "~/.cupy/kernel_cache")), "gpucube"
    )


def _key() -> str:
    """Of all that decides what the kernels compute on the current GPU."""
    driver = cupy.cuda.runtime.driverGetVersion(), _DRIVER.exists() and _DRIVER.read_bytes()
    compiler = cupy.__version__, cupy.cuda.nvrtc.getVersion(), source.OPTIONS
    digest = hashlib.sha256(repr((identity(), driver, compiler)).encode())
    here = Path(__file__).parent
    files = [*source.folder().iterdir(), *here.iterdir(), *(here.parent / "checks").iterdir()]
    for file in sorted(files, key=lambda file: file.name):
        if file.name.endswith((".cu", ".cuh", ".py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()[:32]
