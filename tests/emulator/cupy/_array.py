"""The device array. NumPy does its arithmetic, on memory that only this module hands out."""

import operator
import types

import numpy as np

from tests.emulator import memory
from tests.emulator.cupy import cuda


def on_host(value):
    """Unwrap an operand, and refuse host arrays as CuPy does."""
    if isinstance(value, ndarray):
        cuda.get_current_stream()._use(value._values)
        return value._values
    if isinstance(value, np.ndarray | list):
        raise TypeError(f"Unsupported type {type(value)}")
    return value


def _index(key):
    """Indices, unlike operands, may be host arrays."""
    parts = key if isinstance(key, tuple) else (key,)
    parts = tuple(part._values if isinstance(part, ndarray) else part for part in parts)
    for mask in (part for part in parts if getattr(part, "dtype", None) == np.bool_):
        cuda._wait_for_count(mask)
    return parts


def _on_device(result):
    if isinstance(memory.owner(result), memory.Allocation):
        return ndarray(result)
    return written(memory.copy_of(result))


def written(values):
    """A new array. Its memory comes from the current stream's pool, where it may be in use."""
    cuda.get_current_stream()._use(values)
    return ndarray(values)


def on_numpy(function):
    """Make a device operation of a NumPy one. As on a GPU, it never warns, and gives 0-d arrays."""

    def operation(*arguments, **options):
        cuda.get_current_stream()._start()
        with np.errstate(all="ignore"):
            return _on_device(function(*map(on_host, arguments), **options))

    return operation


def _reduction(name):
    def method(self, axis=None, **options):
        return on_numpy(getattr(np, name))(self, axis=axis, **options)

    return method


class ndarray:
    __array_ufunc__ = None  # so that NumPy's operators defer to ours, which refuse its arrays
    __hash__ = None
    device = cuda.Device()

    def __init__(self, values):
        self._values = values

    shape, strides, ndim, size, dtype, itemsize, nbytes = (
        property(operator.attrgetter(f"_values.{name}"))
        for name in ("shape", "strides", "ndim", "size", "dtype", "itemsize", "nbytes")
    )
    sum, cumsum, min, max, argmax = map(_reduction, ("sum", "cumsum", "min", "max", "argmax"))

    @property
    def flags(self):
        return types.SimpleNamespace(c_contiguous=self._values.flags.c_contiguous)

    @property
    def data(self):
        return types.SimpleNamespace(ptr=self._values.ctypes.data)

    def __len__(self):
        return len(self._values)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream=None):
        if stream != (cuda.get_current_stream().ptr or 1):
            cuda.get_current_stream()._log.append("another stream waits")
        return self._values

    def __bool__(self):
        return bool(self.get())

    def __float__(self):
        return float(self.get())

    def __getitem__(self, key):
        if isinstance(key, slice):  # a view, which starts no work
            return ndarray(self._values[key])
        return on_numpy(lambda values: values[_index(key)])(self)

    def __setitem__(self, key, value):
        cuda.get_current_stream()._start()
        on_host(self)[_index(key)] = on_host(value)

    def reshape(self, *shape):
        if self._values.flags.c_contiguous:  # a view, which starts no work
            return ndarray(self._values.reshape(*shape))
        return on_numpy(lambda values: values.reshape(*shape))(self)

    def transpose(self, *axes):
        return ndarray(self._values.transpose(*axes))

    def view(self, dtype):
        return ndarray(self._values.view(dtype))

    def take(self, indices, axis=None):
        return on_numpy(np.take)(self, indices, axis=axis)

    def clip(self, min, max):
        return on_numpy(np.clip)(self, min, max)

    def astype(self, dtype, copy=True):
        return on_numpy(lambda values: values.astype(dtype, copy=copy))(self)

    def copy(self):
        return written(memory.copy_of(on_numpy(np.asarray)(self)._values))

    def fill(self, value):
        self[...] = value

    def get(self, stream=None, out=None, blocking=True):
        stream = stream or cuda.get_current_stream()
        out = np.empty(self.shape, self.dtype) if out is None else out
        _check_alike(out, self)
        if not (out.flags.c_contiguous or out.flags.f_contiguous):
            raise RuntimeError("`out` cannot be specified when copying to non-contiguous ndarray")
        stream._start()
        stream._copy(self._values, out, self._values)
        if blocking:
            stream.synchronize()
        return out

    def set(self, arr, stream=None):
        _check_alike(arr, self)
        if not self._values.flags.c_contiguous:
            raise RuntimeError("Cannot set to non-contiguous array")
        stream = stream or cuda.get_current_stream()
        stream._copy(np.ascontiguousarray(arr), self._values, self._values)


def _check_alike(host, device):
    if not isinstance(host, np.ndarray) or host.dtype != device.dtype:
        raise TypeError(f"Only a numpy.ndarray of {device.dtype} can be copied to or from")
    if host.shape != device.shape:
        raise ValueError(f"Shape mismatch: {host.shape} and {device.shape}")


def _float64_product(a, b):
    assert a.dtype == b.dtype == np.float64, "cuBLAS may compute float32 products in TF32"
    return a @ b


def _add_operators():
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "and", "or"):
        plain, in_place = (getattr(operator, f"__{prefix}{name}__") for prefix in ("", "i"))
        setattr(ndarray, f"__{name}__", on_numpy(plain))
        setattr(ndarray, f"__i{name}__", on_numpy(in_place))
        setattr(ndarray, f"__r{name}__", on_numpy(lambda a, b, plain=plain: plain(b, a)))
    ndarray.__matmul__ = on_numpy(_float64_product)
    for name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "invert"):
        setattr(ndarray, f"__{name}__", on_numpy(getattr(operator, name)))


_add_operators()
