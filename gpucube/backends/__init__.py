"""Choosing a backend. Importing this loads neither CuPy nor Numba."""

import os
import socket
import sys
import warnings
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from typing import Any

import numpy as np

from gpucube.backends.cupy import INSTALL, problem
from gpucube.backends.exchange import imported
from gpucube.backends.protocol import Backend
from gpucube.errors import BackendError, BackendWarning, InputError

NAMES = ("auto", "numpy", "cupy", "cuml")

_warned: set[str] = set()


def on_device(array: Any) -> bool:
    cupy = sys.modules.get("cupy")
    return isinstance(array, getattr(cupy, "ndarray", ()))


def is_dask(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("dask.array"), "Array", ()))


def to_host(array: Any) -> np.ndarray:
    return array.get() if on_device(array := imported(array)) else np.asarray(array)


@contextmanager
def beside(array: Any) -> Iterator[Any]:
    """Yield the namespace that makes arrays where this one lies."""
    with array.device if on_device(array) else nullcontext():
        yield sys.modules["cupy"] if on_device(array) else np


def reaches(backend: Backend, array: Any) -> bool:
    """Whether a backend can read and write an array. The CPU's can on any GPU."""
    on_its_device = on_device(array) if backend.name == "numpy" else backend.owns(array)
    return on_its_device or isinstance(array, np.ndarray)


def trim_pool_after(array: Any) -> None:
    """For a result that outlasts its call, as Dask's blocks do."""
    if on_device(array):
        trim = import_module("gpucube.backends.cupy.backend").trim_pool
        weakref.finalize(array, trim, array.device.id).atexit = False


def share_memory(a: Any, b: Any) -> bool:
    if on_device(a) and on_device(b):  # CuPy's own test misses views that were imported apart
        (a_start, a_end), (b_start, b_end) = _device_bounds(a), _device_bounds(b)
        return a_start < b_end and b_start < a_end
    return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.may_share_memory(a, b)


def _device_bounds(array: Any) -> tuple[int, int]:
    reaches = [(size - 1) * step for size, step in zip(array.shape, array.strides, strict=True)]
    start = array.data.ptr + sum(min(reach, 0) for reach in reaches)
    return start, start + sum(map(abs, reaches)) + array.itemsize


def wait_for(name: str) -> None:
    """Until the work that a backend has queued is done."""
    if name != "numpy":
        import_module("cupy").cuda.get_current_stream().synchronize()


def device_name(name: str) -> str:
    if name == "numpy":
        return import_module("gpucube.backends.numpy.compiling").processor()
    runtime = import_module("cupy").cuda.runtime
    return runtime.getDeviceProperties(runtime.getDevice())["name"].decode()


def device_key(name: str) -> Any:
    """Names the memory that a backend computes in, alike in all processes that share it."""
    if name == "numpy":
        return socket.gethostname()
    return import_module("gpucube.backends.cupy.backend").identity()


def decide(
    name: str, device_array: Any = None, dtypes: Iterable[np.dtype] = ()
) -> tuple[str, str | None]:
    """The backend that a name stands for here, and the fault if "auto" has to shun a GPU.

    `device_array` is the input, if that is on a GPU, and `dtypes` are those of the stored pixels.
    """
    setting = "backend"
    if name == "auto":
        name, setting = os.environ.get("GPUCUBE_BACKEND") or "auto", "GPUCUBE_BACKEND"
    check_name(name, setting)
    if name == "numpy" or not (found := problem(dtypes, device_array)):
        return "cupy" if name == "auto" else name, None
    if name == "auto":
        return "numpy", found.words if found.is_fault else None
    extras = ', or its "cuml12" or "cuml13" extra for cuML too'
    extras = extras if name == "cuml" and found.words.endswith(INSTALL) else ""
    raise BackendError(f'The "{name}" backend cannot run: {found.words}{extras}.')


def warn_of(fault: str | None) -> None:
    if fault and fault not in _warned:
        message = f"gpucube computes on the CPU, because {fault}."
        warnings.warn(message, BackendWarning, stacklevel=2)
        _warned.add(fault)


def resolve(name: str, device_array: Any = None, dtypes: Iterable[np.dtype] = ()) -> str:
    name, fault = decide(name, device_array, dtypes)
    warn_of(fault)
    return name


def check_name(name: str, setting: str = "backend") -> None:
    if name not in NAMES:
        raise InputError(f"{setting} must be one of {', '.join(NAMES)}, not {name!r}.")


def select(
    name: str, n_threads: int, device_array: Any = None, dtypes: Iterable[np.dtype] = ()
) -> Backend:
    """Make the backend for one call."""
    if (name := resolve(name, device_array, dtypes)) == "numpy":
        from gpucube.backends.numpy.backend import NumpyBackend

        return NumpyBackend(n_threads)
    device = None if device_array is None else device_array.device.id
    if name == "cuml":
        from gpucube.backends.cuml import CumlBackend, module

        module()
        return CumlBackend(n_threads, device)
    from gpucube.backends.cupy.backend import CupyBackend

    return CupyBackend(n_threads, device)
