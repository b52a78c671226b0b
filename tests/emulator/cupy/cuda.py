"""Devices, streams, events and pinned memory.

A copy is put off until a stream or the host must have it done. The host may not change or free its
source until it has waited for the copy, and waiting fails if it did. A copy on a stream of its own
fails unless that stream has waited for all earlier work on the device array.
"""

import threading
import time
import types
import weakref

import numpy as np

from tests.emulator import memory, settings

__all__ = [
    "Device",
    "Event",
    "Stream",
    "alloc_pinned_memory",
    "get_allocator",
    "get_current_stream",
    "get_elapsed_time",
    "nvrtc",
    "runtime",
    "set_allocator",
]

_allocators = ["the pool"]
downloads = None  # a list, to record the bytes of all that the host reads from the device


def _note_download(values):
    if downloads is not None:
        downloads.append(values.tobytes())


def _wait_for(*values):
    """As CuPy does inside some functions, to learn the size of their result."""
    get_current_stream().synchronize()
    for value in values:
        _note_download(value)


def _wait_for_count(mask):
    if mask.size:
        _wait_for(np.int32(np.count_nonzero(mask)))


def get_allocator():
    return _allocators[-1]


def set_allocator(allocator=None):
    _allocators.append(allocator)


runtime = types.SimpleNamespace(
    getDevice=lambda: 0,
    getDeviceProperties=lambda device: {"name": b"emulator", "uuid": b"0"},
    getDeviceCount=lambda: 1,
    driverGetVersion=lambda: 13000,
    memGetInfo=lambda: (settings.device_bytes - memory.pooled(), settings.device_bytes),
)
nvrtc = types.SimpleNamespace(getVersion=lambda: (13, 0))


class Device:
    id = 0

    def __init__(self, device=None):
        assert not device

    def synchronize(self):
        get_current_stream().synchronize()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass


class _Pinned(bytearray):
    pass


def alloc_pinned_memory(size):
    return _Pinned(1 << (size - 1).bit_length())


class _Weak:
    """An array that a copy uses, but does not keep alive."""

    def __init__(self, array):
        owner = memory.owner(array)
        offset = array.ctypes.data - np.frombuffer(owner, np.uint8).ctypes.data
        self._owner, self._view = weakref.ref(owner), (array.shape, array.dtype, offset)

    def array(self):
        if (owner := self._owner()) is None:
            raise RuntimeError("An array of an asynchronous copy was freed before it was done.")
        shape, dtype, offset = self._view
        return np.ndarray(shape, dtype, owner, offset)


class _Copy:
    def __init__(self, source, target):
        self._source, self._target, self._sent = _Weak(source), _Weak(target), source.tobytes()
        self.is_done = self.is_awaited = False

    def carry_out(self):
        if not self.is_done:
            self._target.array()[...] = self._source.array()
        self.is_done = True

    def wait(self):
        with _lock:
            if self.is_awaited:
                return
            self.carry_out()
            self.is_awaited = True
            if self._source.array().tobytes() != self._sent:
                raise RuntimeError("The source of an asynchronous copy changed before it was done.")


_lock = threading.RLock()
_streams = weakref.WeakValueDictionary()


class Stream:
    def __init__(self, non_blocking=False):
        self._copies = []  # its own and those that it follows, until the host has waited for them
        self._clock = 0
        self._follows = {}  # for other streams, the clock up to which their work comes first
        self._log = []
        self.ptr = id(self)
        _streams[self.ptr] = self

    @classmethod
    def from_external(cls, obj):
        version, pointer = obj.__cuda_stream__()
        assert version == 0
        return _streams[pointer]

    def __enter__(self):
        _current.streams = [*getattr(_current, "streams", []), self]
        return self

    def __exit__(self, *error):
        _current.streams.pop()

    def synchronize(self):
        self._log.append("wait")
        for copy in self._pending():
            copy.wait()

    def record(self):
        (event := Event()).record(self)
        return event

    def wait_event(self, event):
        self._copies = self._pending() + [c for c in event._copies if c not in self._copies]
        for stream, clock in event._follows.items():
            self._follows[stream] = max(clock, self._follows.get(stream, 0))

    def _pending(self):
        self._copies = [copy for copy in self._copies if not copy.is_awaited]
        return list(self._copies)

    def _copy(self, source, target, on_device):
        """Queue a copy. It is logged on the current stream, where tests look."""
        is_upload = on_device is target
        get_current_stream()._log.append(("upload" if is_upload else "download", source.nbytes))
        if not is_upload:
            _note_download(source)
        user, clock = getattr(memory.owner(on_device), "last_use", (self, 0))
        if user is not self and self is not get_current_stream():
            if self._follows.get(user, 0) < clock:
                raise RuntimeError("A copy does not wait for another stream's work on its array.")
            get_current_stream()._log.append("copy aside")
        if isinstance(memory.owner(source if is_upload else target), _Pinned):
            self._copies.append(_Copy(source, target))
        else:  # the driver stages pageable memory before it returns
            target[...] = source

    def _start(self, work=None):
        """Begin device work, which comes after the stream's earlier copies."""
        if work:
            self._log.append(work)
        for copy in self._pending():
            with _lock:
                copy.carry_out()

    def _use(self, array):
        if isinstance(owner := memory.owner(array), memory.Allocation):
            self._clock += 1
            owner.last_use = self, self._clock


class Event:
    def __init__(self, block=False, disable_timing=False):
        self._copies, self._follows = [], {}

    def record(self, stream=None):
        stream, self._time = stream or get_current_stream(), time.perf_counter()
        self._copies, self._follows = stream._pending(), {**stream._follows, stream: stream._clock}

    def synchronize(self):
        for copy in self._copies:
            copy.wait()


def get_elapsed_time(start_event, end_event):
    return (end_event._time - start_event._time) * 1000


_current = threading.local()


def get_current_stream():
    if not getattr(_current, "streams", None):
        _current.streams = [Stream()]
    return _current.streams[-1]
