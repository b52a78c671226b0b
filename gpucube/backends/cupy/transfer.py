"""Between arrays of any layout, on either side of the link, and contiguous tables on the device."""

from collections import deque
from typing import Any

import cupy
import numpy as np

from gpucube import layout

_SLOT_BYTES = 16 << 20


class Uploader:
    """Sends host arrays through two pinned slots: one fills while the other crosses the link."""

    def __init__(self) -> None:
        self._slots: deque[tuple[np.ndarray, Any]] = deque()  # each with the event of its last copy

    def send(self, source: np.ndarray, target: Any) -> None:
        """Copy an array of any strides and byte order to a contiguous device array."""
        flat = target.reshape(-1)
        for run in layout.runs(source.size, _SLOT_BYTES // target.itemsize):
            slot, event = self._free_slot(len(run) * target.itemsize)
            staged = slot[: len(run) * target.itemsize].view(target.dtype)
            parts = layout.pieces(source[..., None], run)
            for room, part in layout.split_like(staged[:, None], parts):
                room[...] = part
            flat[run.start : run.stop].set(staged)
            event.record()
            self._slots.append((slot, event))

    def finish(self) -> None:
        """A copy keeps no reference to its source, so the slots must outlive the last one."""
        while self._slots:
            self._slots[0][1].synchronize()
            self._slots.popleft()

    def _free_slot(self, n_bytes: int) -> tuple[np.ndarray, Any]:
        if len(self._slots) == 2:
            self._slots[0][1].synchronize()
            slot, event = self._slots.popleft()
            if slot.size >= n_bytes:
                return slot, event
        slot = np.frombuffer(cupy.cuda.alloc_pinned_memory(n_bytes), np.uint8, n_bytes)
        return slot, cupy.cuda.Event(disable_timing=True)


def load(pieces: list[Any], dtype: np.dtype, uploader: Uploader) -> Any:
    first = pieces[0]
    resident = isinstance(first, cupy.ndarray)
    if resident and layout.is_table(pieces, dtype):
        return first.reshape(-1, first.shape[-1])
    table = cupy.empty(layout.table_shape(pieces), dtype)
    for rows, piece in layout.split_like(table, pieces):
        if resident:
            rows[...] = piece
            continue
        # The values travel in their own interleave, and are rearranged on the device.
        axes = layout.slowest_first(piece.strides)
        target = rows.transpose(axes)
        arrival = target if target.flags.c_contiguous else cupy.empty(target.shape, dtype)
        uploader.send(piece.transpose(axes), arrival)
        if arrival is not target:
            target[...] = arrival
    return table


def store(table: Any, pieces: list[Any]) -> None:
    for rows, piece in layout.split_like(table, pieces):
        if isinstance(piece, cupy.ndarray):
            piece[...] = rows
        elif layout.is_table([piece], rows.dtype):
            rows.get(out=piece)
        else:
            piece[...] = rows.get()
