"""Puts points in the order of a k-d tree whose cells hold a power of two of them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpucube.backends.numpy.simd import LANES, compiled, fma, inlined, load_first, splat, store
from gpucube.backends.numpy.transfer import read_only
from gpucube.backends.protocol import SPLIT_SAMPLE
from gpucube.layout import runs

Share = Callable[[Callable[[range], Any], list[range]], None]  # runs a job's parts on the threads

_CELL_IN_CACHE = 1 << 14  # from this size down, one job makes all the splits of a cell


def tree_order(points: np.ndarray, share: Share) -> np.ndarray:
    order, keys = np.arange(len(points), dtype=np.int32), np.empty(len(points), points.dtype)

    def split(size: int, last_size: int, cell: range) -> None:
        rows, spreads = slice(cell.start, cell.stop), np.empty(LANES, points.dtype)
        _split(read_only(points), order[rows], keys[rows], size, last_size, spreads)

    size = 1 << (len(points) - 1).bit_length()
    while size > LANES:
        last_size = size // 2 if size > _CELL_IN_CACHE else LANES
        share(partial(split, size, last_size), runs(len(points), size))
        size = last_size
    return order


@compiled
def _split(points: Any, order: Any, keys: Any, size: int, last_size: int, spreads: Any) -> None:
    while size > last_size:
        half = size // 2
        for start in range(0, len(order) - half, size):
            cell, cell_keys = order[start : start + size], keys[start : start + size]
            axis = _widest(points, cell, spreads)
            for i in range(len(cell)):
                cell_keys[i] = points[np.uint32(cell[i]), axis]
            low, high = _select(cell_keys, cell, half)
            for i in range(low, high):  # among ties, keep copies together
                cell_keys[i] = _fingerprint(points[cell[i]])
            _select(cell_keys[low:high], cell[low:high], half - low)
        size = half


@inlined
def _widest(points: Any, cell: Any, spreads: Any) -> int:
    """The axis along which a sample of the cell varies most."""
    n_axes, step = points.shape[1], max(1, len(cell) // SPLIT_SAMPLE)
    share, widest, most = splat(1 / len(range(0, len(cell), step)), points), 0, -1.0
    for axis in range(0, n_axes, LANES):
        sums = squares = splat(0, points)
        first = load_first(points, cell[0] * n_axes + axis, n_axes - axis)
        for i in range(0, len(cell), step):
            offsets = load_first(points, cell[i] * n_axes + axis, n_axes - axis) - first
            sums, squares = sums + offsets, fma(offsets, offsets, squares)
        store(spreads, 0, squares - sums * share * sums)
        for lane in range(min(LANES, n_axes - axis)):
            if spreads[lane] > most:
                widest, most = axis + lane, spreads[lane]
    return widest


@inlined
def _fingerprint(point: Any) -> float:
    total = 0.0
    for axis in range(len(point)):
        total += point[axis] / (axis + np.pi)
    return total


@compiled
def _select(keys: Any, order: Any, count: int) -> tuple[int, int]:
    """Quickselect: bring the `count` least keys to the front. Return the ties that this cuts."""
    low, high, state = 0, len(keys), 1
    while low < count < high:
        state = (state * 48271) % 2147483647  # scattered pivots, against patterns in the keys
        span = high - low
        a, b, c = keys[low + (state * span >> 31)], keys[low + span // 2], keys[high - 1]
        pivot = max(min(a, b), min(max(a, b), c))
        middle = _partition(keys, order, low, high, pivot, False)
        if middle == low:  # the pivot is the least, so its copies go first
            low = _partition(keys, order, low, high, pivot, True)
            if low > count:
                return middle, low
        elif middle <= count:
            low = middle
        else:
            high = middle
    return count, count


@inlined
def _partition(keys: Any, order: Any, low: int, high: int, pivot: Any, equal: bool) -> Any:
    front = np.uint64(low)
    for i in range(np.uint64(low), np.uint64(high)):  # it always swaps, so as not to branch
        key = keys[i]
        keys[i], keys[front] = keys[front], key
        order[i], order[front] = order[front], order[i]
        front += np.uint64(key <= pivot if equal else key < pivot)
    return np.intp(front)
