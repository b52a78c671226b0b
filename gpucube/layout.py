"""How a run of consecutive pixels maps onto an array of any shape and strides."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np


def boxes(shape: tuple[int, ...], run: range) -> Iterator[tuple[slice, ...]]:
    """Cover a run of row-major positions with the fewest rectangular boxes, in order."""
    if len(shape) == 1:
        yield (slice(run.start, run.stop),)
        return
    row_size = math.prod(shape[1:])
    at = run.start
    while at < run.stop:
        row, column = divmod(at, row_size)
        n_rows = 0 if column else (run.stop - at) // row_size
        if n_rows:
            yield (slice(row, row + n_rows),)
            at += n_rows * row_size
        else:
            part = range(column, min(row_size, column + run.stop - at))
            yield from ((slice(row, row + 1), *box) for box in boxes(shape[1:], part))
            at += len(part)


def runs(count: int, size: int, start: int = 0) -> list[range]:
    """Split `count` positions from `start` on into runs of at most `size`."""
    stop = start + count
    return [range(at, min(at + size, stop)) for at in range(start, stop, size)]


def slowest_first(strides: tuple[int, ...]) -> tuple[int, ...]:
    """Order axes as they lie in memory."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


@dataclass(frozen=True)
class PixelOrder:
    """A numbering of an image's pixels. Following memory makes every run cheap to read."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]  # slowest first

    def arrange(self, array: Any) -> Any:
        """View a (..., width) array in this order, and as a table where that needs no copy."""
        array = array.transpose(*self.axes, len(self.axes))
        if not hasattr(array, "strides"):
            return array
        if array.flags.c_contiguous:
            return array.reshape(math.prod(self.shape), array.shape[-1])
        steps = [(n, s) for n, s in zip(array.shape[:-1], array.strides, strict=False) if n > 1]
        if all(outer == n * inner for (_, outer), (n, inner) in pairwise(steps)):
            return array.reshape(math.prod(self.shape), array.shape[-1])
        return array

    def image(self, values: Any) -> Any:
        """Turn a value or a row for each pixel number into a row-major image."""
        stacked = values.reshape([*(self.shape[axis] for axis in self.axes), *values.shape[1:]])
        rest = range(len(self.axes), stacked.ndim)
        image = stacked.transpose([*np.argsort(self.axes).tolist(), *rest])
        return image if image.flags.c_contiguous else image.copy()

    def flat(self, image: Any) -> Any:
        """The inverse of `image`."""
        rest = range(len(self.axes), image.ndim)
        values = image.transpose([*self.axes, *rest]).reshape(-1, *image.shape[len(self.axes) :])
        return values if values.flags.c_contiguous else values.copy()

    def coordinates(self, numbers: np.ndarray) -> tuple[np.ndarray, ...]:
        """Turn pixel numbers into one index array for each of the image's axes."""
        found = {}
        for axis in self.axes[::-1]:  # in arithmetic that serves on any device
            found[axis], numbers = numbers % self.shape[axis], numbers // self.shape[axis]
        return tuple(found[axis] for axis in range(len(self.axes)))

    def numbers(self, coordinates: tuple[np.ndarray, ...]) -> np.ndarray:
        """The inverse of `coordinates`."""
        sizes = [self.shape[axis] for axis in self.axes]
        return np.ravel_multi_index([coordinates[axis] for axis in self.axes], sizes)


class BlockOrder:
    """A numbering of pixels block by block, each in row-major order. See `PixelOrder`."""

    def __init__(self, chunks: tuple[tuple[int, ...], ...]) -> None:
        self.shape, self._grid = tuple(map(sum, chunks)), tuple(map(len, chunks))
        self._sizes = [np.array(sizes, np.int64) for sizes in chunks]
        self._edges = [np.cumsum([0, *sizes], dtype=np.int64) for sizes in chunks]
        self.starts = np.append(0, np.cumsum(math.prod(np.ix_(*self._sizes))))

    def __reduce__(self) -> Any:
        return BlockOrder, (tuple(tuple(sizes.tolist()) for sizes in self._sizes),)

    def boxes(self) -> list[tuple[slice, ...]]:
        return list(product(*([slice(*ends) for ends in pairwise(e)] for e in self._edges)))

    def start_of(self, place: tuple[int, ...]) -> int:
        return int(self.starts[np.ravel_multi_index(place, self._grid)])

    def locate(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's block, and its number within that."""
        blocks = np.searchsorted(self.starts, numbers, "right") - 1
        return blocks, numbers - self.starts[blocks]

    def image(self, values: np.ndarray) -> np.ndarray:
        image = np.empty(self.shape + values.shape[1:], values.dtype)
        for box, part in zip(self.boxes(), np.split(values, self.starts[1:-1]), strict=True):
            image[box] = part.reshape(image[box].shape)
        return image

    def flat(self, image: np.ndarray) -> np.ndarray:
        row = image.shape[len(self.shape) :]
        return np.concatenate([image[box].reshape(-1, *row) for box in self.boxes()])

    def coordinates(self, numbers: np.ndarray) -> tuple[np.ndarray, ...]:
        (blocks, left), found = self.locate(numbers), []
        for axis, place in reversed(list(enumerate(np.unravel_index(blocks, self._grid)))):
            left, within = np.divmod(left, self._sizes[axis][place])
            found.append(self._edges[axis][place] + within)
        return tuple(reversed(found))

    def numbers(self, coordinates: tuple[np.ndarray, ...]) -> np.ndarray:
        blocks = within = np.zeros_like(coordinates[0])
        for at, sizes, edges in zip(coordinates, self._sizes, self._edges, strict=True):
            place = np.searchsorted(edges, at, "right") - 1
            blocks, within = blocks * len(sizes) + place, within * sizes[place] + at - edges[place]
        return self.starts[blocks] + within


def pieces(arranged: Any, run: range) -> list[Any]:
    """Return the views of an arranged array that together hold a run of pixels."""
    return [arranged[box] for box in boxes(arranged.shape[:-1], run)]


def table_shape(parts: list[Any]) -> tuple[int, int]:
    return sum(math.prod(part.shape[:-1]) for part in parts), parts[0].shape[-1]


def is_table(parts: list[Any], dtype: np.dtype) -> bool:
    """Whether the pieces already are one contiguous table of this dtype."""
    return len(parts) == 1 and parts[0].dtype == dtype and parts[0].flags.c_contiguous


def split_like(table: Any, parts: list[Any]) -> Iterator[tuple[Any, Any]]:
    """Pair each piece with its rows of a contiguous (pixels, width) table, in the piece's shape."""
    at = 0
    for part in parts:
        count = math.prod(part.shape[:-1])
        yield table[at : at + count].reshape(part.shape), part
        at += count
