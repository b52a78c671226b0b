"""Reads band-major pixels (BSQ, BIL) where they lie.

A loop turns 16 pixels at a time into a few rows that stay in the cache, and fetches later ones
while it computes. If a whole tile were turned first, memory and arithmetic would take turns.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpucube.backends.numpy.shuffles import transpose
from gpucube.backends.numpy.simd import (
    LANES,
    compiled,
    element,
    inlined,
    load,
    prefetch,
    store,
)
from gpucube.backends.numpy.transfer import aligned, read_only

_BYTES_AHEAD = 8192  # in a table
_GROUPS_AHEAD = 3
_HALF = LANES // 2
_SAME_SETS = 4096  # bytes: bands that lie a multiple apart would push each other out of the cache
_NONE = read_only(np.empty((0, 2), np.intp))


@dataclass(frozen=True)
class Lines:
    """Stands for a tile's table: a run of the pixels of a (lines, pixels, bands) array."""

    array: np.ndarray
    run: range

    def __len__(self) -> int:
        return len(self.run)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.run), self.array.shape[-1]

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype


def in_place(arranged: Any, run: range, dtype: np.dtype) -> Lines | None:
    if not isinstance(arranged, np.ndarray) or arranged.ndim > 3 or arranged.dtype != dtype:
        return None
    is_band_major = arranged.strides[-2] == dtype.itemsize and min(arranged.shape[-2:]) >= LANES
    if not (is_band_major and arranged.flags.aligned and arranged.strides[-1] % _SAME_SETS):
        return None
    return Lines(arranged if arranged.ndim == 3 else arranged[None], run)


def rows_and_source(values: Any, n_rows: int = LANES, in_order: bool = True) -> tuple[Any, Any]:
    """The rows that a loop reads, `n_rows` at a time, and how they get there.

    Offsets count from the rows' start, so that one compiled loop serves tables and lines.
    """
    size = values.dtype.itemsize
    if not isinstance(values, Lines):
        return read_only(values), (len(values), -1, 1, _BYTES_AHEAD // size * in_order, 0, _NONE)
    rows = aligned((n_rows + LANES, values.shape[1]), values.dtype)
    array, run = values.array, values.run
    width, line_step, band_step = array.shape[1], array.strides[0] // size, array.strides[2] // size
    firsts = np.arange(run.start, run.stop + (_GROUPS_AHEAD + 1) * LANES, LANES)
    lines, columns = np.divmod(firsts, width)
    gap = (array.ctypes.data - rows.ctypes.data) // size
    groups = np.stack([gap + lines * line_step + columns, width - columns], axis=1)
    source = len(run), n_rows - 1, band_step, _GROUPS_AHEAD * in_order, line_step - width
    return read_only(rows), (*source, read_only(groups))


@inlined
def n_pixels_of(source: Any) -> int:
    return source[0]


@inlined
def is_table(source: Any) -> bool:
    return source[1] < 0


@inlined
def row_of(pixel: int, source: Any) -> int:
    return pixel & source[1]


@inlined
def located(rows: Any, pixel: int, source: Any) -> tuple[int, int, int]:
    """Where a pixel's row starts; and from where, in what steps, to fetch while it is read."""
    _, _, band_step, ahead, _, groups = source
    start = row_of(pixel, source) * rows.shape[1]
    if is_table(source):
        return start, start + ahead, 1
    later = element(groups, 2 * (pixel // LANES + ahead))
    return start, later + (pixel & LANES - 1) * band_step, band_step


@inlined
def half_group_plan(rows: Any, first: int, bands_at_once: int, source: Any) -> tuple[int, int]:
    """For a product of 8 pixels: from where after their rows' start to fetch, in what steps."""
    _, _, band_step, ahead, _, groups = source
    if is_table(source):
        return LANES * rows.shape[1], _HALF * bands_at_once
    later = groups[first // LANES + ahead, 0] - row_of(first, source) * rows.shape[1]
    return later + (first // _HALF & 1) * band_step, band_step * bands_at_once  # every other band


@inlined
def fetch_plan(rows: Any, first: int, count: int, band: int, source: Any) -> tuple[int, int]:
    """From where to fetch `count` steps for each 16 bands, so as to cover `count` pixels."""
    _, _, band_step, _, _, groups = source
    if is_table(source):
        return first * rows.shape[1] + band * count, LANES
    stretch, group = divmod(band // LANES, count // LANES)
    later = element(groups, 2 * min(first // LANES + group, len(groups) - 1))
    return later + stretch * count * band_step, band_step


@inlined
def fetch_now(rows: Any, pixel: int, source: Any) -> None:
    if is_table(source):
        for band in range(0, rows.shape[1], 64 // rows.itemsize):
            prefetch(rows, pixel * rows.shape[1] + band)


@inlined
def bring(rows: Any, pixel: int, source: Any) -> None:
    """Call this for each pixel in turn, or for the first of each 16, before it is read."""
    if not is_table(source) and not pixel & LANES - 1:
        _turn_group(rows, pixel, source)


@compiled
def _turn_group(rows: Any, first: int, source: Any) -> None:
    n_pixels, mask, band_step, _, to_next_line, groups = source
    start, left, n_bands = groups[first // LANES, 0], groups[first // LANES, 1], rows.shape[1]
    at = (first & mask) * n_bands
    if left >= LANES:
        _turn(rows, start, band_step, at)
        return
    spare = (mask + 1) * n_bands  # the line's last 16 pixels go here, and then some of them on
    _turn(rows, start + left - LANES, band_step, spare)
    for row in range(left):
        for next_band in range(0, n_bands, LANES):
            offset = row * n_bands + min(next_band, n_bands - LANES)
            store(rows, at + offset, load(rows, spare + (LANES - left) * n_bands + offset))
    if first + left < n_pixels:
        _turn(rows, start + left + to_next_line, band_step, at + left * n_bands)


@compiled
def _turn(rows: Any, start: int, band_step: int, at: int) -> None:
    n_bands = rows.shape[1]
    for next_band in range(0, n_bands, LANES):
        band = min(next_band, n_bands - LANES)
        transpose(rows, start + band * band_step, band_step, rows, at + band, n_bands)
