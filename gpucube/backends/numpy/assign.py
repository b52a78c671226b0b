"""Each pixel's nearest centre, and the clusters' sums. host/centres.py explains the bounds.

The bounds are worked out for groups of 16 pixels, one to a lane. Only a pixel that moves, or that
they leave in doubt, is read and looked at alone.
"""

import threading
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from gpucube.backends.host.centres import MISSING
from gpucube.backends.numpy.decode import arguments, decoded, is_valid, scratch
from gpucube.backends.numpy.lines import bring, fetch_now, located
from gpucube.backends.numpy.narrow_assign import assign_groups, measure_groups
from gpucube.backends.numpy.products import ROWS, rows_times_panel
from gpucube.backends.numpy.shuffles import transpose
from gpucube.backends.numpy.simd import (
    LANES,
    bits,
    compiled,
    convert,
    element,
    fma,
    greater,
    inlined,
    lesser,
    load,
    load_first,
    lowest_bit,
    splat,
    store,
    store_rows,
    total,
    where,
)
from gpucube.backends.numpy.transfer import read_only
from gpucube.backends.protocol import Centres, Decoding, Memory, Moves, Sketches, Tile, is_narrow

_GROUPS = 8  # screened before any pixel is decided, so that those pixels' values can be fetched
_REMAINDER, _SQUARE = 0, LANES - 1  # rows of a group's sketch, with the coordinates between them
_KEPT_BYTES = 1 << 18
_last = threading.local()


class _Work(NamedTuple):
    block: Any  # (pixels, bands): a group, decoded
    turned: Any  # (bands, pixels): the same
    sketch: Any  # (pixels, 16): its sketches, before they are turned
    lower: Any  # (groups * centres, pixels): lower bounds, less the floors
    above: Any  # (groups, pixels): the least upper bound
    likeliest: Any  # (groups, pixels)
    squares: Any  # (groups, pixels): squared norms; NaN if missing
    masks: Any  # (groups, 2): bits for the pixels to visit, and for those in doubt


def assign(
    tile: Tile,
    decoding: Decoding,
    centres: Centres,
    labels: np.ndarray,
    weights: np.ndarray | None = None,
    sketches: Sketches | None = None,
    distances: np.ndarray | None = None,
    with_sums: bool = True,
) -> Moves:
    (n_clusters, pitch), real = centres.rows.shape, centres.rows.dtype
    n_bands, ready = tile.values.shape[1], sketches is not None and sketches.ready
    nothing = np.empty(0, real)
    sums, tallies = np.zeros((n_clusters if with_sums else 0, pitch + 2)), np.zeros(3)
    weights = read_only(nothing if weights is None else weights)
    results = labels, nothing if distances is None else distances, sums, tallies
    if is_narrow(n_bands):
        job = arguments(tile, decoding), centres.columns, n_clusters, centres.normalise
        assign_groups(*job, weights, *results)
    else:
        table = (
            np.ascontiguousarray(centres.columns.T) if sketches is None else centres.sketch_table
        )
        none = nothing.reshape(0, LANES)
        _assign(
            *arguments(tile, decoding, in_order=not ready or distances is not None),
            (centres.rows, table, centres.floors, centres.margins, centres.tolerance),
            centres.normalise,
            (none, none, False) if sketches is None else sketches[:],
            weights,
            _work(pitch, len(centres.floors), real),
            *results,
        )
    return Moves(sums[:, :n_bands], sums[:, pitch:], tallies)


def _work(pitch: int, width: int, real: np.dtype) -> _Work:
    """A thread keeps its last, if small: making it takes as long as a pass over 1,000 pixels."""
    if getattr(_last, "key", None) == (key := (pitch, width, real)):
        return _last.work
    heights = pitch, LANES, _GROUPS * width, _GROUPS, _GROUPS, _GROUPS
    memory = scratch(pitch + sum(heights), LANES, real)
    parts = [memory[start:stop] for start, stop in pairwise(accumulate(heights, initial=pitch))]
    work = _Work._make(
        [memory[:pitch].reshape(LANES, pitch), *parts, np.empty((_GROUPS, 2), np.intp)]
    )
    if memory.nbytes <= _KEPT_BYTES:
        _last.key, _last.work = key, work
    return work


def memory(n_clusters: int, n_bands: int) -> Memory:
    screening = 8 * LANES * (2 * n_bands + _GROUPS * (n_clusters + LANES))
    return Memory(fixed=24 * n_clusters * (n_bands + LANES) + screening)


def distances(tile: Tile, decoding: Decoding, centres: Centres, out: np.ndarray) -> None:
    if is_narrow(tile.values.shape[1]):
        return measure_groups(arguments(tile, decoding), centres.columns, centres.normalise, out)
    block = scratch(1, tile.values.shape[1], out.dtype)
    _distances(*arguments(tile, decoding), centres.rows, centres.normalise, block, out)


@inlined
def _decode_row(
    values: Any, valid: Any, coding: Any, pixel: int, normalise: bool, block: Any, row: int
) -> float:
    """Return the decoded pixel's squared norm, which is NaN if it is missing."""
    start, squares, place = row * block.shape[1], splat(0, block), located(values, pixel, coding[4])
    for band in range(0, block.shape[1], LANES):
        x = decoded(values, place, band, coding)
        store(block, start + band, x)
        squares = fma(x, x, squares)
    square = total(squares)
    if not (is_valid(valid, pixel) and square < np.inf) or (normalise and square == 0):
        return block.dtype.type(np.nan)
    if not normalise:
        return square
    scale = splat(1 / np.sqrt(square), block)
    for band in range(start, start + block.shape[1], LANES):
        store(block, band, load(block, band) * scale)
    return block.dtype.type(1)


@inlined
def _distance(block: Any, row: int, rows: Any, cluster: int) -> float:
    pitch, squares = block.shape[1], splat(0, block)
    for band in range(0, pitch, LANES):
        gap = load(block, row * pitch + band) - load(rows, cluster * pitch + band)
        squares = fma(gap, gap, squares)
    return total(squares)


@inlined
def _sketch(work: Any, squares: Any, axes: Any, tolerance: float, out: Any, start: int) -> None:
    """Sketch the decoded group. The first and last columns of `axes` are 0."""
    for top in range(0, LANES, ROWS):
        coordinates = rows_times_panel(work.block[top:], axes, 0, 0, 0)
        for i in range(ROWS):
            square, along = squares[top + i], coordinates[i]
            store(work.sketch, (top + i) * LANES, along)
            left = max(square - total(along * along), 0) + tolerance * square
            work.sketch[top + i, _REMAINDER], work.sketch[top + i, _SQUARE] = np.sqrt(left), square
    transpose(work.sketch, 0, LANES, out, start * LANES, LANES)


@inlined
def _screen(work: Any, group: int, points: Any, centres: Any, sketched: bool) -> int:
    """Find each pixel's least lower bound. Return bits for those where another centre may win."""
    rows, table, floors, margins, tolerance = centres
    start = group * floors.size * LANES
    for top in range(0, len(rows), ROWS):
        store_rows(work.lower, start + top * LANES, rows_times_panel(table[top:], points, 0, 0, 0))
    likeliest = number = splat(0, points)
    remainders = load(points, _REMAINDER * LANES) * splat(-2, points) if sketched else number
    least = second = above = splat(np.inf, points)
    for cluster in range(len(rows)):
        lower = load(work.lower, start + cluster * LANES) + splat(element(floors, cluster), points)
        missed = splat(element(table, cluster * table.shape[1] + _REMAINDER), points)
        upper = fma(missed, remainders, lower) + splat(element(margins, cluster), points)
        likeliest = where(lower < least, number, likeliest)
        second = lesser(second, greater(lower, least))
        least, above = lesser(least, lower), lesser(above, upper)
        number = number + splat(1, points)
    above = fma(load(work.squares, group * LANES), splat(2 * tolerance, points), above)
    store(work.above, group * LANES, above)
    store(work.likeliest, group * LANES, likeliest)
    return bits(second <= above)


@inlined
def _nearest(work: Any, group: int, lane: int, row: int, centres: Any) -> int:
    """Measure a pixel's distance from each centre that the bounds leave possible."""
    rows, first = centres[0], group * centres[2].size
    best, least, above = 0, np.inf, work.above[group, lane]
    for cluster in range(len(rows)):
        lower = element(work.lower, (first + cluster) * LANES + lane) + element(centres[2], cluster)
        if lower <= above:
            distance = _distance(work.block, row, rows, cluster)
            if distance < least:
                best, least = cluster, distance
    return best


@inlined
def _add(block: Any, row: int, weight: float, sums: Any, cluster: int) -> None:
    pitch, start = block.shape[1], cluster * sums.shape[1]
    for band in range(0, pitch, LANES):
        x = convert(load(block, row * pitch + band), sums)
        store(sums, start + band, fma(x, splat(weight, sums), load(sums, start + band)))
    sums[cluster, pitch] += weight
    sums[cluster, pitch + 1] += np.sign(weight)


@inlined
def _move(
    block: Any, row: int, weight: float, square: float, old: int, new: int, sums: Any, tallies: Any
) -> None:
    tallies[0] += 1
    if old < 0:
        tallies[1] += weight * square
    if sums.size:
        _add(block, row, weight, sums, new)
        if old >= 0:
            _add(block, row, -weight, sums, old)


@compiled
def _assign(
    values: Any,
    valid: Any,
    coding: Any,
    centres: Any,
    normalise: bool,
    sketching: Any,
    weights: Any,
    work: Any,
    labels: Any,
    distances: Any,
    sums: Any,
    tallies: Any,
) -> None:
    n_pixels, n_bands, (stored, axes, ready) = len(labels), values.shape[1], sketching
    sketched = stored.size > 0
    depth = _SQUARE if sketched else centres[1].shape[1]
    n_groups = _GROUPS if ready else 1  # a group that has been decoded is decided at once
    for batch in range(0, n_pixels, n_groups * LANES):
        starts = range(batch, min(batch + n_groups * LANES, n_pixels), LANES)
        for group, first in enumerate(starts):
            size, squares = min(LANES, n_pixels - first), work.squares[group]
            if ready:
                store(squares, 0, load(stored, (first + _SQUARE) * LANES))
            else:
                bring(values, first, coding[4])
                for row in range(size):
                    squares[row] = _decode_row(
                        values, valid, coding, first + row, normalise, work.block, row
                    )
                if sketched:
                    _sketch(work, squares, axes, centres[4], stored, first)
                for band in range(0, 0 if sketched else n_bands, LANES):
                    transpose(work.block, band, len(work.turned), work.turned, band * LANES, LANES)
            points = stored[first : first + depth] if sketched else work.turned[:depth]
            doubtful = _screen(work, group, points, centres, sketched)
            olds = convert(load_first(labels, first, size), points)
            visit = doubtful | bits(olds != load(work.likeliest, group * LANES))
            visit &= ~bits(olds == splat(MISSING, points))
            visit = ((1 << size) - 1) & (-1 if distances.size else visit)
            work.masks[group, 0], work.masks[group, 1] = visit, doubtful
            while visit and ready and not distances.size:
                fetch_now(values, first + lowest_bit(visit), coding[4])
                visit &= visit - 1

        for group, first in enumerate(starts):
            visit = work.masks[group, 0]
            if visit and ready:
                bring(values, first, coding[4])
            while visit:
                lane = lowest_bit(visit)
                visit &= visit - 1
                pixel, square = first + lane, work.squares[group, lane]
                if np.isnan(square):
                    labels[pixel] = MISSING
                    if distances.size:
                        distances[pixel] = np.nan
                    continue
                row, old, new = (
                    0 if ready else lane,
                    labels[pixel],
                    int(work.likeliest[group, lane]),
                )
                if ready:
                    _decode_row(values, valid, coding, pixel, normalise, work.block, row)
                if work.masks[group, 1] >> lane & 1:
                    new = _nearest(work, group, lane, row, centres)
                weight = np.float64(weights[pixel]) if weights.size else 1.0
                if distances.size:
                    distances[pixel] = _distance(work.block, row, centres[0], new)
                    tallies[2] += weight * distances[pixel]
                if new != old:
                    labels[pixel] = new
                    _move(work.block, row, weight, square, old, new, sums, tallies)


@compiled
def _distances(
    values: Any, valid: Any, coding: Any, rows: Any, normalise: bool, block: Any, out: Any
) -> None:
    for pixel in range(len(out)):
        bring(values, pixel, coding[4])
        missing = np.isnan(_decode_row(values, valid, coding, pixel, normalise, block, 0))
        for cluster in range(len(rows)):
            out[pixel, cluster] = np.nan if missing else _distance(block, 0, rows, cluster)
