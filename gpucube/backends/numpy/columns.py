"""Narrow tables, 16 pixels at a time, with one pixel in each lane.

With fewer than 16 bands, a pixel's own would leave much of a vector idle. A *group* has a vector
for each column instead. Sets of its pixels are bits.
"""

from typing import Any

import numpy as np

from gpucube.backends.numpy.shuffles import STRIP_BYTES, from_strip, to_strip
from gpucube.backends.numpy.simd import (
    LANES,
    bits,
    convert,
    element,
    fma,
    inlined,
    load,
    splat,
    store,
    total,
    unpack,
    where,
)

EVERY_LANE = (1 << LANES) - 1


@inlined
def turn(table: Any, first: int, group: Any) -> int:
    """Read the rows from `first` on into a group. Return the lanes that lie inside the table."""
    width, size = table.shape[1], min(LANES, len(table) - first)
    if (first + LANES) * width + LANES <= table.size:
        for column in range(0, width, STRIP_BYTES // table.itemsize):
            from_strip(table, first * width + column, width, group, column * LANES, LANES)
    else:
        for column in range(width):
            store(group, column * LANES, splat(0, group))
            for lane in range(size):
                group[column * LANES + lane] = table[first + lane, column]
    return (1 << size) - 1


@inlined
def turn_back(group: Any, first: int, table: Any) -> None:
    """Write groups in order. A row's last strip spills into the next, so it goes first."""
    width, strip = table.shape[1], STRIP_BYTES // table.itemsize
    if (first + LANES) * width + strip <= table.size:
        for column in range((width - 1) // strip * strip, -1, -strip):
            to_strip(group, column * LANES, LANES, table, first * width + column, width)
    else:
        for lane in range(min(LANES, len(table) - first)):
            for column in range(width):
                table[first + lane, column] = group[column * LANES + lane]


@inlined
def valid_lanes(valid: Any, first: int) -> int:
    lanes = 0 if valid.size else EVERY_LANE
    for lane in range(min(LANES, valid.size - first)):
        lanes |= int(valid[first + lane]) << lane
    return lanes


@inlined
def finite_lanes(vector: Any, like: Any) -> int:
    return bits(vector * splat(0, like) == splat(0, like))


@inlined
def shifted_column(stored: Any, band: int, coding: Any) -> Any:
    """A band less its shift, with NaN for the no-data value."""
    shift, gain, _, nodata, _ = coding
    values = convert(load(stored, band * LANES), shift)
    difference = values - splat(element(shift, band), shift)
    return convert(where(values == splat(nodata, shift), splat(np.nan, shift), difference), gain)


@inlined
def scaled_column(difference: Any, band: int, coding: Any) -> Any:
    gain, offset = coding[1:3]
    if element(gain, band) == 0:
        return splat(0, gain)
    return fma(difference, splat(element(gain, band), gain), splat(element(offset, band), gain))


@inlined
def decode_group(values: Any, first: int, coding: Any, stored: Any, group: Any) -> int:
    """As `turn`, by way of `stored`."""
    inside = turn(values, first, stored)
    for band in range(values.shape[1]):
        store(
            group, band * LANES, scaled_column(shifted_column(stored, band, coding), band, coding)
        )
    return inside


@inlined
def keep_only(group: Any, width: int, lanes: int) -> None:
    """Put 0 in the other lanes."""
    if lanes != EVERY_LANE:
        for at in range(0, width * LANES, LANES):
            store(group, at, where(unpack(lanes), load(group, at), splat(0, group)))


@inlined
def weighted_sum(group: Any, width: int, weights: Any, column: int, start: Any) -> Any:
    """`start` plus the group times a column of weights."""
    for row in range(width):
        weight = splat(element(weights, row * weights.shape[-1] + column), group)
        start = fma(load(group, row * LANES), weight, start)
    return start


@inlined
def add_products(
    factor: Any, group: Any, columns: range, partials: Any, row: int, start: int
) -> None:
    """Add a vector times some columns to a row of partial sums, which count from `start`."""
    for column in columns:
        at = row * partials.shape[1] + (start + column) * LANES
        store(partials, at, fma(factor, load(group, column * LANES), load(partials, at)))


@inlined
def flush(partials: Any, row: int, columns: range, sums: Any) -> None:
    """Move partial sums to the same places among the float64 ones."""
    for column in columns:
        at = row * partials.shape[1] + column * LANES
        sums[row, column] += total(convert(load(partials, at), sums))
        store(partials, at, splat(0, partials))
