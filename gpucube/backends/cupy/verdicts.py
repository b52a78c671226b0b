"""Whether the kernels have agreed with the CPU on a GPU. The answer is kept on the disk."""

import hashlib
import os
import re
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
_FLOATS: tuple[np.dtype, ...] = np.dtype("f4"), np.dtype("f8")  # any method may compute in either
_BUSY = re.compile("OUT_OF_MEMORY|MemoryAllocation|ALLOC_FAILED|DevicesUnavailable")  # it may pass
_DRIVER = Path("/proc/driver/nvidia/version")  # on Linux, the driver's exact release

_known: dict[tuple[int, tuple[np.dtype, ...]], str] = {}  # by device
_lock = threading.Lock()


def objection(dtypes: Iterable[np.dtype], device_array: Any = None) -> str | None:
    """Say why the GPU must not compute on pixels of these dtypes. The first call checks it."""
    device = cupy.cuda.runtime.getDevice() if device_array is None else device_array.device.id
    with _lock:
        for group in (_FLOATS, *((dtype,) for dtype in dtypes if dtype not in _FLOATS)):
            if (device, group) not in _known:
                try:
                    _known[device, group] = _verdict(device, group)
                except Exception as error:  # not for the disk: an installation may mend it
                    if isinstance(error, MemoryError) or _BUSY.search(str(error)):
                        return "the GPU has no free memory, or another process holds it"
                    _known[device, group] = (
                        f"the GPU fails with {type(error).__name__} ({cause_of(error)}); "
                        f"check the NVIDIA driver, and {INSTALL}"
                    )
            if _known[device, group] != _AGREES:
                return _known[device, group]
    return None


def forget() -> None:
    """Have every GPU checked again at its next use."""
    _known.clear()
    shutil.rmtree(_folder(), ignore_errors=True)


def _verdict(device: int, dtypes: tuple[np.dtype, ...]) -> str:
    with cupy.cuda.Device(device):
        cupy.cuda.runtime.memGetInfo()  # fails if the GPU cannot be had now
        file = _folder() / f"{_key()}-{dtypes[0]}.txt"
    with suppress(OSError):
        if remembered := file.read_text("utf-8"):
            return remembered
    verdict = _checked(device, dtypes)
    with suppress(OSError):  # each process then checks for itself
        file.parent.mkdir(parents=True, exist_ok=True)
        (draft := file.with_suffix(f".{os.getpid()}")).write_text(verdict, "utf-8")
        draft.replace(file)
    return verdict


def _checked(device: int, dtypes: tuple[np.dtype, ...]) -> str:
    from gpucube.backends import checks

    with closing(checks.gaps(dtypes, partial(CupyBackend, 1, device))) as results:
        for dtype, name, gap in results:
            if gap() > checks.tolerance(dtype):
                return (
                    f"the GPU's results differ from the CPU's in \"{name}\" on {dtype}; "
                    'update the NVIDIA driver and CuPy, and run "gpucube doctor"'
                )
    return _AGREES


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
