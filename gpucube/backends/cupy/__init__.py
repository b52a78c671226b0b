"""The GPU backend: our CUDA kernels on CuPy. Importing this package does not import CuPy."""

import os
from collections.abc import Iterable
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from gpucube.errors import cause_of

INSTALL = 'install gpucube with its "cuda12" or "cuda13" extra, whichever your driver supports'


class Problem(NamedTuple):
    """Why the GPU backend cannot run."""

    words: str
    is_fault: bool = True  # otherwise the machine simply has no GPU for it


_FORKED = Problem(
    "this process was forked from one that had started CUDA, which cannot be used after a fork; "
    'start workers with the "spawn" or "forkserver" method'
)
_started: dict[int, Problem | None] = {}  # by process number, which a fork changes


def problem(dtypes: Iterable[np.dtype] | None = None, device_array: Any = None) -> Problem | None:
    """With `dtypes`, the kernels for such pixels must also have agreed with the CPU."""
    if (process := os.getpid()) not in _started:
        _started[process] = _FORKED if None in _started.values() else _start()
    if _started[process] or dtypes is None:
        return _started[process]
    from gpucube.backends.cupy import verdicts

    words = verdicts.objection(dtypes, device_array)
    return Problem(words) if words else None


def _start() -> Problem | None:
    """CuPy imports without a driver or a GPU, so only asking for one tells."""
    try:
        runtime = import_module("cupy").cuda.runtime
        if not runtime.driverGetVersion():
            return Problem("there is no NVIDIA driver; install one, or use the CPU", False)
        runtime.getDeviceCount()
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            return Problem(f"CuPy is missing; {INSTALL}", False)
        cause = cause_of(error)
        words = f"CuPy found no working GPU ({cause}); check the NVIDIA driver, and {INSTALL}"
        return Problem(words, not cause.startswith("cudaErrorNoDevice"))
    return None
