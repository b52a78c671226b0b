"""Devices, streams, events and pinned memory.

An upload is put off until its stream must have done it. The host may not change or free its source
until it has waited for the copy, and waiting fails if it did.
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
    "runtime",
    "set_allocator",
]

_allocators = ["the pool"]


def get_allocator():
    return _allocators[-1]


def set_allocator(allocator=None):
    _allocators.append(allocator)


runtime = types.SimpleNamespace(
    getDevice=lambda: 0,
    getDeviceProperties=lambda device: {"name": b"emulator"},
    memGetInfo=lambda: (settings.device_bytes - memory.usage.now, settings.device_bytes),
)


class Device:
    id = 0

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass


class _Pinned(bytearray):
    pass


def alloc_pinned_memory(size):
    return _Pinned(1 << (size - 1).bit_length())


class _Upload:
    def __init__(self, source, target):
        pinned = memory.owner(source)
        self.offset = source.ctypes.data - np.frombuffer(pinned, np.uint8).ctypes.data
        self.pinned, self.sent, self.target = weakref.ref(pinned), source.tobytes(), target

    def source(self):
        if (pinned := self.pinned()) is None:
            raise RuntimeError("The source of an asynchronous copy was freed before it was done.")
        return pinned[self.offset : self.offset + len(self.sent)]

    def carry_out(self):
        if self.target is not None:
            self.target[...] = np.frombuffer(self.source(), self.target.dtype).reshape(
                self.target.shape
            )
        self.target = None


class Stream:
    def __init__(self, non_blocking=False):
        self._uploads = []  # that the host has not waited for
        self._log = []

    def __enter__(self):
        _current.streams = [*getattr(_current, "streams", []), self]
        return self

    def __exit__(self, *error):
        _current.streams.pop()

    def synchronize(self):
        self._log.append("wait")
        self._wait_for(list(self._uploads))

    def _upload(self, source, target):
        self._log.append(("upload", source.nbytes))
        if isinstance(memory.owner(source), _Pinned):
            self._uploads.append(_Upload(source, target))
        else:  # the driver stages pageable memory before it returns
            target[...] = source

    def _start(self, work=None):
        """Begin device work, which comes after the stream's earlier copies."""
        if work:
            self._log.append(work)
        for upload in self._uploads:
            upload.carry_out()

    def _wait_for(self, uploads):
        for upload in [upload for upload in uploads if upload in self._uploads]:
            self._uploads.remove(upload)
            upload.carry_out()
            if upload.source() != upload.sent:
                raise RuntimeError("The source of an asynchronous copy changed before it was done.")


class Event:
    def __init__(self, disable_timing=False):
        self._stream, self._uploads = None, []

    def record(self):
        self._stream, self._time = get_current_stream(), time.perf_counter()
        self._uploads = list(self._stream._uploads)

    def synchronize(self):
        if self._stream:
            self._stream._wait_for(self._uploads)


def get_elapsed_time(start_event, end_event):
    return (end_event._time - start_event._time) * 1000


_current = threading.local()


def get_current_stream():
    if not getattr(_current, "streams", None):
        _current.streams = [Stream()]
    return _current.streams[-1]
