"""Each pixel's nearest centre, and the clusters' sums. host/centres.py explains the bounds."""

from typing import Any, NamedTuple

import numpy as np

from gpucube.backends.host.centres import MISSING, SKETCH_AXES, UNASSIGNED
from gpucube.backends.numpy.decode import arguments, decoded, is_valid, scratch
from gpucube.backends.numpy.products import ROWS, rows_times_panel
from gpucube.backends.numpy.simd import (
    LANES,
    bits,
    compiled,
    convert,
    element,
    fma,
    inlined,
    largest,
    load,
    lowest_bit,
    prefetch,
    splat,
    store,
    total,
)
from gpucube.backends.numpy.transfer import read_only
from gpucube.backends.protocol import Centres, Decoding, Memory, Moves, Sketches, Tile

_BATCH = 8 * ROWS  # pixels screened before any is decided, so that their values can be fetched
_REMAINDER, _SQUARE = SKETCH_AXES, SKETCH_AXES + 1  # places in a sketch


class _Work(NamedTuple):
    block: Any  # decoded pixels
    sketches: Any
    lower: Any  # each pixel's lower bound for each centre
    doubtful: Any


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
    (n_clusters, pitch), n_bands, real = (
        centres.rows.shape,
        tile.values.shape[1],
        centres.rows.dtype,
    )
    none, ready = np.empty((0, LANES), real), sketches is not None and sketches.ready
    block, sketched, lower = (scratch(_BATCH, size, real) for size in (n_bands, LANES, n_clusters))
    work = _Work(block, sketched, lower, np.empty(_BATCH, np.intp))
    sums = np.zeros((n_clusters if with_sums else 0, pitch + 2))
    tallies = np.zeros(3)
    columns = centres.columns if sketches is None else centres.sketch_columns
    _assign(
        *arguments(tile, decoding, in_order=not ready or distances is not None),
        (centres.rows, columns, centres.floors, centres.margins, centres.tolerance),
        centres.normalise,
        (none, none, False) if sketches is None else (sketches.rows, sketches.axes, ready),
        read_only(none.reshape(-1) if weights is None else weights),
        work,
        labels,
        none.reshape(-1) if distances is None else distances,
        sums,
        tallies,
    )
    return Moves(sums[:, :n_bands], sums[:, pitch:], tallies)


def memory(n_clusters: int, n_bands: int) -> Memory:
    return Memory(
        fixed=(16 * n_clusters + 8 * _BATCH) * (n_bands + LANES) + 8 * _BATCH * n_clusters
    )


def distances(tile: Tile, decoding: Decoding, centres: Centres, out: np.ndarray) -> None:
    block = scratch(1, tile.values.shape[1], out.dtype)
    _distances(*arguments(tile, decoding), centres.rows, centres.normalise, block, out)


@inlined
def _decode_row(
    values: Any, valid: Any, coding: Any, pixel: int, normalise: bool, block: Any, row: int
) -> float:
    """Return the decoded pixel's squared norm, which is NaN if it is missing."""
    start, squares = row * block.shape[1], splat(0, block)
    for band in range(0, block.shape[1], LANES):
        x = decoded(values, pixel, band, coding)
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
def _sketch(work: Any, axes: Any, tolerance: float) -> None:
    """Sketch the decoded block. Each sketch holds its pixel's squared norm already."""
    for top in range(0, _BATCH, ROWS):
        coordinates = rows_times_panel(work.block[top:], axes, 0)
        for i in range(ROWS):
            square, along = work.sketches[top + i, _SQUARE], coordinates[i]
            store(work.sketches, (top + i) * LANES, along)
            left = max(square - total(along * along), 0) + tolerance * square
            work.sketches[top + i, _REMAINDER], work.sketches[top + i, _SQUARE] = (
                np.sqrt(left),
                square,
            )


@inlined
def _bound_below(points: Any, size: int, columns: Any, floors: Any, lower: Any) -> None:
    pitch = lower.shape[1]
    for column in range(0, pitch, LANES):
        floor = load(floors, column)
        for top in range(0, size, ROWS):
            products = rows_times_panel(points[top:], columns, column)
            for i in range(ROWS):
                store(lower, (top + i) * pitch + column, products[i] + floor)


@inlined
def _bound_above(work: Any, row: int, cluster: int, centres: Any, sketched: bool) -> float:
    _, columns, _, margins, tolerance = centres
    pitch = work.lower.shape[1]
    half = tolerance * element(work.sketches, row * LANES + _SQUARE)
    if sketched:
        remainder = element(work.sketches, row * LANES + _REMAINDER)
        half -= remainder * element(columns, _REMAINDER * pitch + cluster)
    return element(work.lower, row * pitch + cluster) + element(margins, cluster) + half + half


@inlined
def _has_rival(lower: Any, row: int, cluster: int, above: float) -> bool:
    pitch, rivals = lower.shape[1], 0
    for column in range(0, pitch, LANES):
        own = 1 << (cluster & (LANES - 1)) if cluster & -LANES == column else 0
        rivals |= bits(load(lower, row * pitch + column) <= splat(above, lower)) & ~own
    return rivals != 0


@inlined
def _nearest(work: Any, row: int, centres: Any, sketched: bool) -> int:
    lower, pitch, zero = work.lower, work.lower.shape[1], splat(0, work.lower)
    best, least = 0, lower.dtype.type(np.inf)
    for column in range(0, pitch, LANES):
        bounds = load(lower, row * pitch + column)
        if bits(bounds < splat(least, lower)):
            least = -largest(zero - bounds)
            best = column + lowest_bit(bits(bounds == splat(least, lower)) | 1 << (LANES - 1))
    best = min(best, len(centres[0]) - 1)
    above, least = _bound_above(work, row, best, centres, sketched), lower.dtype.type(np.inf)
    if not _has_rival(lower, row, best, above):
        return best
    for column in range(0, pitch, LANES):
        rivals = bits(load(lower, row * pitch + column) <= splat(above, lower))
        rivals &= (1 << min(LANES, len(centres[0]) - column)) - 1
        while rivals:
            cluster = column + lowest_bit(rivals)
            distance = _distance(work.block, row, centres[0], cluster)
            if distance < least:
                best, least = cluster, distance
            rivals &= rivals - 1
    return best


@inlined
def _add(block: Any, row: int, weight: float, sums: Any, cluster: int) -> None:
    pitch, start = block.shape[1], cluster * sums.shape[1]
    for band in range(0, pitch, LANES):
        x = convert(load(block, row * pitch + band), sums)
        store(sums, start + band, fma(x, splat(weight, sums), load(sums, start + band)))
    sums[cluster, pitch] += weight
    sums[cluster, pitch + 1] += np.sign(weight)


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
    (n_pixels, n_bands), (stored, axes, ready) = values.shape, sketching
    sketched = stored.size > 0
    for first in range(0, n_pixels, _BATCH):
        size = min(_BATCH, n_pixels - first)
        if ready:
            for row in range(size):
                prefetch(stored, (first + row + _BATCH) * LANES)
                store(work.sketches, row * LANES, load(stored, (first + row) * LANES))
        else:
            for row in range(size):
                square = _decode_row(values, valid, coding, first + row, normalise, work.block, row)
                work.sketches[row, _SQUARE] = square
            if sketched:
                _sketch(work, axes, centres[4])
                for row in range(size):
                    store(stored, (first + row) * LANES, load(work.sketches, row * LANES))
        points = work.sketches if sketched else work.block
        _bound_below(points, size, centres[1], centres[2], work.lower)

        n_doubtful = 0
        for row in range(size):
            old = element(labels, first + row)
            above = _bound_above(work, row, max(old, 0), centres, sketched)
            work.doubtful[n_doubtful] = row
            rival = _has_rival(work.lower, row, max(old, 0), above)
            n_doubtful += rival | (old == UNASSIGNED) | (distances.size > 0)
        for i in range(n_doubtful if ready and not distances.size else 0):
            for band in range(0, n_bands, 64 // values.itemsize):
                prefetch(values, (first + work.doubtful[i]) * n_bands + band)

        for row in work.doubtful[:n_doubtful]:
            pixel, square = first + row, work.sketches[row, _SQUARE]
            if np.isnan(square):
                labels[pixel] = MISSING
                if distances.size:
                    distances[pixel] = np.nan
                continue
            if ready:
                _decode_row(values, valid, coding, pixel, normalise, work.block, row)
            old, new = labels[pixel], _nearest(work, row, centres, sketched)
            weight = np.float64(weights[pixel]) if weights.size else 1.0
            if distances.size:
                distances[pixel] = _distance(work.block, row, centres[0], new)
                tallies[2] += weight * distances[pixel]
            if new == old:
                continue
            labels[pixel] = new
            tallies[0] += 1
            tallies[1] += weight * square if old < 0 else 0.0
            if sums.size:
                _add(work.block, row, weight, sums, new)
                if old >= 0:
                    _add(work.block, row, -weight, sums, old)


@compiled
def _distances(
    values: Any, valid: Any, coding: Any, rows: Any, normalise: bool, block: Any, out: Any
) -> None:
    for pixel in range(len(values)):
        missing = np.isnan(_decode_row(values, valid, coding, pixel, normalise, block, 0))
        for cluster in range(len(rows)):
            out[pixel, cluster] = np.nan if missing else _distance(block, 0, rows, cluster)
