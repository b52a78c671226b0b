"""Arrays that are read in chunks, such as HDF5's and Zarr's, and how to read each chunk once."""

import math
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from itertools import pairwise, product
from typing import Any

import numpy as np

from gpucube.layout import pieces
from gpucube.mapping import scratch

SLAB_BYTES = 32 << 20  # enough for a library to decompress on several threads
SLABS_AT_ONCE = 4  # two that are held, one that is being read, and the library's copy of that
_READ_BYTES = 1 << 18  # as many are read in the time that it takes to ask for any


def is_chunked(array: Any) -> bool:
    return isinstance(array, LazyView) or hasattr(array, "chunks")


class LazyView:
    """A transposed, sliced view of a chunked array that reads only when it is converted."""

    def __init__(self, source: Any, axes: Any = None, index: list[Any] | None = None) -> None:
        self.source = source
        self._axes = list(range(len(source.shape)) if axes is None else axes)
        self.index = index or [range(size) for size in source.shape]
        self.shape = tuple(len(self.index[axis]) for axis in self._axes)
        self.dtype, self.ndim = np.dtype(source.dtype), len(self._axes)

    @property
    def places(self) -> tuple[int, ...]:
        """Where each axis stands in the source."""
        return tuple(self._axes)

    @property
    def chunks(self) -> tuple[int, ...]:
        """How many of its places along each axis lie in one chunk."""
        sizes = getattr(self.source, "chunks", None) or (1,) * len(self.index)
        return tuple(
            max(1, min(len(self.index[k]), sizes[k] // abs(self.index[k].step))) for k in self._axes
        )

    @property
    def pixel_cost(self) -> int:
        """How many pixels of a slab are read in the time that one takes alone."""
        asking = getattr(self.source, "asking_bytes", _READ_BYTES)
        return math.prod(self.chunks[:-1]) + asking // (self.shape[-1] * self.dtype.itemsize)

    def chunk_starts(self) -> np.ndarray:
        """Along the first axis."""
        index, sizes = self.index[self._axes[0]], getattr(self.source, "chunks", None)
        size = sizes[self._axes[0]] if sizes else 1
        return np.flatnonzero(np.diff(np.arange(index.start, index.stop, index.step) // size)) + 1

    def transpose(self, *order: int) -> "LazyView":
        return LazyView(self.source, [self._axes[axis] for axis in order], self.index)

    def __getitem__(self, key: tuple[int | slice, ...]) -> "LazyView":
        index = list(self.index)
        for axis, part in zip(self._axes, key, strict=False):
            index[axis] = index[axis][part]
        return LazyView(self.source, [a for a in self._axes if isinstance(index[a], range)], index)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if 0 in self.shape:
            return np.empty(self.shape, dtype or self.dtype)
        key = tuple(_ascending(part) if isinstance(part, range) else part for part in self.index)
        values = np.asarray(self.source[key], dtype).transpose(np.argsort(np.argsort(self._axes)))
        return values[tuple(np.s_[:: np.sign(self.index[axis].step)] for axis in self._axes)]


def as_key(part: range | int) -> slice | int:
    if not isinstance(part, range):
        return part
    return slice(part.start, part.stop if part.stop >= 0 else None, part.step) if part else slice(0)


def _ascending(part: range) -> slice:
    part = part if part.step > 0 else part[::-1]
    return slice(part.start, part[-1] + 1, part.step)


class Converted:
    """An array whose values pass through a function as they are read."""

    def __init__(self, source: Any, function: Callable[[np.ndarray], np.ndarray]) -> None:
        self._source, self._function = source, function
        self.shape, self.dtype = source.shape, function(np.zeros(1, source.dtype)).dtype
        self.chunks = getattr(source, "chunks", None)

    def __getitem__(self, key: Any) -> np.ndarray:
        return self._function(np.asarray(self._source[key]))


class Shelf:
    """The slabs that a call read last. Threads that want the same one wait for one reading."""

    def __init__(self, most_bytes: int) -> None:
        self.most_bytes = most_bytes  # of one slab
        self._lock, self._held = threading.Lock(), dict[Any, Any]()

    def get(self, key: Any, view: LazyView) -> np.ndarray:
        with self._lock:
            reading, found = slot = self._held.pop(key, None) or (threading.Lock(), list[Any]())
            self._held = dict([*self._held.items()][-1:]) | {key: slot}
        with reading:
            found += [] if found else [np.asarray(view)]
        return found[0]


class Slabs:
    """Reads a (..., bands) view in slabs of whole lines, which end where its chunks do."""

    def __init__(self, view: LazyView, shelf: Shelf) -> None:
        self._view = view = _without_leading_ones(view)
        self._shelf, self._token = shelf, object()
        self._line = math.prod(view.shape[1:-1])
        pixel_bytes = view.shape[-1] * view.dtype.itemsize
        most = shelf.most_bytes // (self._line * pixel_bytes)
        wanted = min(most, SLAB_BYTES // (self._line * pixel_bytes))
        self._edges = np.array(list(_edges(view, wanted, most))) * self._line if most else None
        self._pixel_cost = view.pixel_cost

    def run(self, run: range) -> list[Any]:
        if (edges := self._edges) is None:
            return pieces(self._view, run)
        first, last = np.searchsorted(edges, [run[0], run[-1]], "right") - 1
        ends = np.clip(edges[first : last + 2], run.start, run.stop)
        return [
            piece
            for k, (start, stop) in enumerate(pairwise(ends), first)
            for piece in pieces(self._slab(k), range(start - edges[k], stop - edges[k]))
        ]

    def some(self, numbers: np.ndarray) -> np.ndarray:
        view, edges = self._view, self._edges
        table = np.empty((len(numbers), view.shape[-1]), view.dtype)
        owners = 0 * numbers if edges is None else np.searchsorted(edges, numbers, "right") - 1
        for k in np.unique(owners):
            rows = np.flatnonzero(owners == k)
            if edges is None or len(rows) * self._pixel_cost < edges[k + 1] - edges[k]:
                for row in rows:
                    table[row] = np.asarray(view[np.unravel_index(numbers[row], view.shape[:-1])])
            else:
                slab = self._slab(k)
                table[rows] = slab[np.unravel_index(numbers[rows] - edges[k], slab.shape[:-1])]
        return table

    def _slab(self, k: int) -> np.ndarray:
        assert self._edges is not None
        start, stop = self._edges[k : k + 2] // self._line
        return self._shelf.get((self._token, k), self._view[(slice(start, stop),)])


def slab_bytes(view: LazyView) -> int:
    """The size of the slab in which each chunk is read once."""
    return min(math.prod(view.shape) * view.dtype.itemsize, max(chunk_row_bytes(view), SLAB_BYTES))


def chunk_row_bytes(view: LazyView) -> int:
    view = _without_leading_ones(view)
    return view.chunks[0] * math.prod(view.shape[1:]) * view.dtype.itemsize


def unpacked(view: LazyView, most_bytes: int) -> np.ndarray:
    """Copy a view, chunk by chunk, into a map of a temporary file that has no name."""
    order = np.argsort(view.places).tolist()
    stored, size, edges = view.transpose(*order), math.prod(view.chunks) * view.dtype.itemsize, []
    for axis in reversed(range(view.ndim)):
        along = stored.transpose(axis, *(k for k in range(view.ndim) if k != axis))
        wanted = min(along.shape[0], along.chunks[0] * max(1, max(most_bytes, _READ_BYTES) // size))
        edges.append([slice(*ends) for ends in pairwise(_edges(along, wanted, along.shape[0]))])
        size = size * wanted // along.chunks[0]
    with tempfile.TemporaryFile() as file:
        n_bytes = math.prod(view.shape) * view.dtype.itemsize
        if hasattr(os, "posix_fallocate"):  # a map that meets a full disk kills the process
            os.posix_fallocate(file.fileno(), 0, n_bytes)
        copy = scratch(file, view.dtype, stored.shape)
    for box in product(*edges[::-1]):
        copy[box] = np.asarray(stored[box])
    return copy.transpose(np.argsort(order))


def _without_leading_ones(view: LazyView) -> LazyView:
    while view.ndim > 2 and view.shape[0] == 1:
        view = view[(0,)]
    return view


def _edges(view: LazyView, wanted: int, most: int) -> Iterator[int]:
    """Join rows of chunks up to `wanted` lines, and cut those of more than `most` evenly."""
    ends, at = np.append(view.chunk_starts(), view.shape[0]), 0
    yield at
    while at < view.shape[0]:
        next_end = np.searchsorted(ends, at, "right")
        end = int(ends[max(next_end, np.searchsorted(ends, at + wanted, "right") - 1)])
        n_parts = -(-(end - at) // most)
        yield from (at + (end - at) * (k + 1) // n_parts for k in range(n_parts))
        at = end
