"""Device memory: poisoned, counted, and between two pages that cannot be touched."""

import ctypes
import math
import mmap
import threading
import weakref

import numpy as np

from tests.emulator import settings

_PAGE = mmap.PAGESIZE
_LARGEST_POISONED = 256 << 20  # beyond it, pages stay untouched and so cost nothing
_libc = ctypes.CDLL(None)
_lock = threading.RLock()


class OutOfMemoryError(MemoryError):
    pass


class usage:
    now = peak = pooled = 0


def count(n_bytes):
    with _lock:
        usage.now += n_bytes
        usage.peak = max(usage.peak, usage.now)
        usage.pooled = max(usage.pooled, usage.now)


def pooled():
    return min(usage.pooled, settings.device_bytes)


class Allocation(mmap.mmap):
    def __new__(cls, n_bytes):
        if usage.now + n_bytes > settings.device_bytes:
            raise OutOfMemoryError(f"Out of memory allocating {n_bytes:,} bytes")
        room = -(-max(n_bytes, 1) // _PAGE) * _PAGE
        self = super().__new__(cls, -1, room + 2 * _PAGE, flags=mmap.MAP_PRIVATE)
        address = ctypes.addressof(ctypes.c_char.from_buffer(self))
        self.poison = settings.poison if n_bytes <= _LARGEST_POISONED else 0
        self.start = _PAGE if settings.guard_front else _PAGE + room - -(-n_bytes // 16) * 16
        self.end = self.start + n_bytes
        if self.poison:
            ctypes.memset(address + _PAGE, self.poison, room)
        for guard in (address, address + _PAGE + room):
            assert _libc.mprotect(ctypes.c_void_p(guard), ctypes.c_size_t(_PAGE), 0) == 0
        count(n_bytes)
        weakref.finalize(self, count, -n_bytes)
        return self

    def damaged(self):
        """Whether something wrote between the array and a guard page."""
        slack = self[_PAGE : self.start] + self[self.end : len(self) - _PAGE]
        return slack.count(self.poison) != len(slack)


def empty(shape, dtype):
    shape = (shape,) if np.ndim(shape) == 0 else tuple(shape)
    allocation = Allocation(math.prod(shape) * np.dtype(dtype).itemsize)
    return np.ndarray(shape, dtype, allocation, allocation.start)


def copy_of(array):
    array = np.asarray(array)
    result = empty(array.shape, array.dtype.newbyteorder("="))
    result[...] = array
    return result


def owner(array):
    """The object whose memory an array views."""
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return array
