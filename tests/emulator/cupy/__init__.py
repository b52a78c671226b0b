"""A strict stand-in for the part of CuPy that gpucube uses, on the emulator's memory.

It refuses what CuPy refuses, and a test holds its public names and keywords to the real package.
"""

import numpy as np

from tests.emulator import kernel, memory
from tests.emulator.cupy import cuda
from tests.emulator.cupy._array import ndarray, on_host, on_numpy, written

__version__ = "14.2.0+stand.in"
__all__ = [
    "RawModule",
    "abs",
    "arange",
    "arcsin",
    "argsort",
    "asarray",
    "bincount",
    "concatenate",
    "count_nonzero",
    "cuda",
    "empty",
    "exp",
    "flatnonzero",
    "from_dlpack",
    "full",
    "get_default_memory_pool",
    "log",
    "maximum",
    "minimum",
    "multiply",
    "ndarray",
    "sqrt",
    "tanh",
    "where",
    "zeros",
]


def _with_out(function):
    def ufunc(*operands, out=None):
        if out is None:
            return on_numpy(function)(*operands)
        on_numpy(lambda target, *values: function(*values, out=target))(out, *operands)
        return out

    return ufunc


abs, where = map(on_numpy, (np.abs, np.where))
arcsin, exp, log, sqrt, tanh = map(_with_out, (np.arcsin, np.exp, np.log, np.sqrt, np.tanh))
maximum, minimum, multiply = map(_with_out, (np.maximum, np.minimum, np.multiply))


def _minimum_at(a, indices, b):
    cuda.get_current_stream()._start()
    if a.dtype.name not in ("int32", "uint32", "uint64", "float32"):
        raise TypeError("CuPy refuses int64 here, and rounds float64 to float32")
    np.minimum.at(*map(on_host, (a, indices, b)))


minimum.at = _minimum_at


def count_nonzero(a):
    return a.astype(bool).sum()


def flatnonzero(a):
    cuda._wait_for_count(on_host(a))
    return on_numpy(np.flatnonzero)(a)


def bincount(x, minlength=None):
    cuda._wait_for(np.False_, on_host(x).max())
    return on_numpy(np.bincount)(x, minlength=minlength or 0)


def argsort(a, kind=None):
    return on_numpy(np.argsort)(a, kind="stable")


def concatenate(tup):
    return on_numpy(lambda *parts: np.concatenate(parts))(*tup)


def empty(shape, dtype=float, order="C"):
    if order == "F":
        return empty(shape[::-1], dtype).transpose()
    if not np.dtype(dtype).isnative:
        raise ValueError("Unsupported dtype")
    return written(memory.empty(shape, dtype))


def full(shape, fill_value, dtype):
    array = empty(shape, dtype)
    array.fill(fill_value)
    return array


def zeros(shape, dtype=float):
    return full(shape, 0, dtype)


def arange(start, dtype=None):
    return ndarray(memory.copy_of(np.arange(start, dtype=dtype)))


def asarray(a, dtype=None):
    if isinstance(a, ndarray):
        return a if dtype is None else a.astype(dtype, copy=False)
    source = np.asarray(a, dtype)
    if source.ndim > 1 and source.flags.f_contiguous:  # CuPy keeps this order too
        return ndarray(memory.copy_of(source.T).T)
    return ndarray(memory.copy_of(source))


def from_dlpack(array):
    """The stand-in's capsule is the memory itself."""
    assert array.__dlpack_device__()[0] == 2
    return ndarray(array.__dlpack__(stream=cuda.get_current_stream().ptr or 1))


class _MemoryPool:
    """It holds on to what has been freed, as far as the device has room."""

    def free_bytes(self):
        return self.total_bytes() - memory.usage.now

    def free_all_blocks(self):
        memory.usage.pooled = memory.usage.now

    def used_bytes(self):
        return memory.usage.now

    def total_bytes(self):
        return memory.pooled()

    def get_limit(self):
        return 0


def get_default_memory_pool():
    return _MemoryPool()


class RawModule:
    def __init__(self, *, code, options=(), name_expressions=None):
        if not isinstance(options, tuple):
            raise TypeError("options must be a tuple")
        self._code, self._options, self._names = code, options, name_expressions or ()

    def get_function(self, name):
        if name not in self._names:
            raise RuntimeError(f"named symbol not found: {name}")

        def run(grid, block, args, *, shared_mem=0):
            cuda.get_current_stream()._start(name)
            arguments = [on_host(argument) for argument in args]
            kernel.launch(self._code, name, self._options, grid, block, arguments, shared_mem)

        return run
