"""Moves arrays between the host and the GPU while kernels run.

Each direction has a stream of its own, and a ring of pinned slots that host threads fill or empty.
"""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import cupy
import numpy as np

from gpucube import layout

_THREADS = 8  # one thread copies at a fraction of the link's speed
_SMALLEST_SLOT, _LARGEST_SLOT = 1 << 20, 16 << 20
_LARGEST_RING = 2 * _THREADS * _LARGEST_SLOT


class _Slot(NamedTuple):
    pinned: np.ndarray
    crossed: Any  # the event of its last copy over the link
    landing: Any = None  # for uploads: its twin on the device
    cleared: Any = None  # and the event of the last work on that


class _Lane:
    """One direction. Its ring holds up to twice the largest array that it has carried."""

    def __init__(self, n_threads: int) -> None:
        self._n_threads = min(n_threads, _THREADS)
        self._threads = ThreadPoolExecutor(self._n_threads, "gpucube-link")
        self._stream: Any = None
        self._ring: deque[tuple[_Slot, Any]] = deque()  # each with a call that waits for it
        self._room = 0

    def _runs(self, array: Any) -> list[range]:
        self._stream = self._stream or cupy.cuda.Stream(non_blocking=True)
        self._room = max(self._room, min(2 * array.nbytes, _LARGEST_RING))
        n_bytes = min(max(array.nbytes // _THREADS, _SMALLEST_SLOT), _LARGEST_SLOT)
        return layout.runs(array.size, n_bytes // array.itemsize)

    def _free_slot(self, n_bytes: int, taken: int = 0) -> _Slot:
        while self._ring and taken + n_bytes + self._held() > self._room:
            if (slot := self._retire()).pinned.size >= n_bytes:
                return slot
        return self._new_slot(n_bytes)

    def _held(self) -> int:
        return sum(slot.pinned.size for slot, _ in self._ring)

    def _new_slot(self, n_bytes: int) -> _Slot:
        pinned = np.frombuffer(cupy.cuda.alloc_pinned_memory(n_bytes), np.uint8, n_bytes)
        return _Slot(pinned, cupy.cuda.Event(block=True, disable_timing=True))  # it does not spin

    def _retire(self) -> _Slot:
        self._ring[0][1]()
        return self._ring.popleft()[0]

    def finish(self) -> None:
        """Wait for all copies, which keep no reference to their arrays, and free the slots."""
        while self._ring:
            self._retire()
        self._room = 0

    def close(self) -> None:
        self._threads.shutdown()
        if self._stream:
            self._stream.synchronize()
        self._ring.clear()


class Uplink(_Lane):
    """Arrays land in slots first: their own memory may still be in use by earlier kernels."""

    def send(self, source: np.ndarray, target: Any) -> None:
        """Copy an array of any strides and byte order to a contiguous device array."""
        flat, runs = target.reshape(-1), self._runs(target)
        filling: deque[tuple[Future[None], _Slot, range]] = deque()
        try:
            for run in runs:
                if len(filling) == self._n_threads:
                    self._cross(*filling.popleft(), flat)
                taken = sum(slot.pinned.size for _, slot, _ in filling)
                slot = self._free_slot(len(run) * flat.itemsize, taken)
                work = source, run, _typed(slot.pinned, run, flat.dtype)
                if len(runs) == 1:
                    _fill(*work)
                    return self._cross(None, slot, run, flat)
                filling.append((self._threads.submit(_fill, *work), slot, run))
            while filling:
                self._cross(*filling.popleft(), flat)
        finally:
            wait([filled for filled, _, _ in filling])

    def _new_slot(self, n_bytes: int) -> _Slot:
        landing, cleared = cupy.empty(n_bytes, np.uint8), cupy.cuda.Event(disable_timing=True)
        cleared.record()
        return super()._new_slot(n_bytes)._replace(landing=landing, cleared=cleared)

    def _cross(self, filled: Future[None] | None, slot: _Slot, run: range, flat: Any) -> None:
        if filled:
            filled.result()
        landing = _typed(slot.landing, run, flat.dtype)
        self._ring.append((slot, slot.crossed.synchronize))
        self._stream.wait_event(slot.cleared)
        landing.set(_typed(slot.pinned, run, flat.dtype), stream=self._stream)
        slot.crossed.record(self._stream)
        cupy.cuda.get_current_stream().wait_event(slot.crossed)
        flat[run.start : run.stop] = landing
        slot.cleared.record()


class Downlink(_Lane):
    def send(self, source: Any, target: np.ndarray) -> None:
        """Start to copy a device array to an array of any strides. `finish` waits for that."""
        flat = (source if source.flags.c_contiguous else source.copy()).reshape(-1)
        runs, computed = self._runs(flat), cupy.cuda.Event(disable_timing=True)
        computed.record()
        self._stream.wait_event(computed)
        for run in runs:
            slot = self._free_slot(len(run) * flat.itemsize)
            staged, part = _typed(slot.pinned, run, flat.dtype), flat[run.start : run.stop]
            self._ring.append((slot, self._stream.synchronize))  # in case of Ctrl-C
            part.get(stream=self._stream, out=staged, blocking=False)
            slot.crossed.record(self._stream)
            emptied = self._threads.submit(_empty, part, slot.crossed, staged, run, target)
            self._ring[-1] = slot, emptied.result


def _typed(memory: Any, run: range, dtype: np.dtype) -> Any:
    return memory[: len(run) * dtype.itemsize].view(dtype)


def _paired(staged: np.ndarray, array: np.ndarray, run: range) -> Any:
    return layout.split_like(staged[:, None], layout.pieces(array[..., None], run))


def _fill(source: np.ndarray, run: range, staged: np.ndarray) -> None:
    for room, part in _paired(staged, source, run):
        room[...] = part


def _empty(source: Any, crossed: Any, staged: np.ndarray, run: range, target: np.ndarray) -> None:
    with cupy.cuda.Device(source.device.id):
        crossed.synchronize()
    for values, part in _paired(staged, target, run):
        part[...] = values
