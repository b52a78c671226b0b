"""`assign` and `distances` for a narrow table, where direct differences cost less than bounds."""

from typing import Any

import numpy as np

from gpucube.backends.host.centres import MISSING
from gpucube.backends.numpy import columns
from gpucube.backends.numpy.simd import (
    LANES,
    bits,
    compiled,
    convert,
    element,
    fma,
    inlined,
    lesser,
    load,
    load_first,
    lowest_bit,
    splat,
    square_on_stack,
    square_root,
    store,
    unpack,
    where,
)

_AT_ONCE = 4  # centres, whose sums do not wait for each other


@inlined
def _points(tile: Any, first: int, normalise: bool, stored: Any, group: Any) -> Any:
    """Decode a group. Return its lanes, those that are not missing, and the squared norms."""
    values, valid, coding = tile
    inside, squares = columns.decode_group(values, first, coding, stored, group), splat(0, group)
    for at in range(0, values.shape[1] * LANES, LANES):
        squares = fma(load(group, at), load(group, at), squares)
    present = inside & columns.valid_lanes(valid, first) & bits(squares < splat(np.inf, group))
    if not normalise:
        return inside, present, squares
    scales = splat(1, group) / square_root(squares)
    for at in range(0, values.shape[1] * LANES, LANES):
        store(group, at, load(group, at) * scales)
    return inside, present & bits(squares != splat(0, group)), splat(1, group)


@inlined
def _from_four(group: Any, negated: Any, cluster: int) -> Any:
    """The squared distances from some centres on. Past the last, they mean nothing."""
    a = b = c = d = splat(0, group)
    for band in range(len(negated)):
        x, at = load(group, band * LANES), band * negated.shape[1] + cluster
        p, q = x + splat(element(negated, at), group), x + splat(element(negated, at + 1), group)
        r, s = (
            x + splat(element(negated, at + 2), group),
            x + splat(element(negated, at + 3), group),
        )
        a, b, c, d = fma(p, p, a), fma(q, q, b), fma(r, r, c), fma(s, s, d)
    return a, b, c, d


@inlined
def _nearest(group: Any, negated: Any, n_clusters: int) -> Any:
    least, best = splat(np.inf, group), splat(0, group)
    for cluster in range(0, n_clusters, _AT_ONCE):
        found = _from_four(group, negated, cluster)
        for i in range(_AT_ONCE):
            if cluster + i < n_clusters:
                best = where(found[i] < least, splat(cluster + i, group), best)
                least = lesser(found[i], least)
    return best, least


@inlined
def _add(group: Any, lane: int, n_bands: int, weight: float, sums: Any) -> None:
    for band in range(n_bands):
        sums[band] += weight * element(group, band * LANES + lane)
    sums[LANES] += weight
    sums[LANES + 1] += np.sign(weight)


@compiled
def assign_groups(
    tile: Any,
    negated: Any,
    n_clusters: int,
    normalise: bool,
    weights: Any,
    labels: Any,
    distances: Any,
    sums: Any,
    tallies: Any,
) -> None:
    stored, group, found = (
        square_on_stack(tile[0]),
        square_on_stack(negated),
        square_on_stack(negated),
    )
    for first in range(0, len(labels), LANES):
        inside, present, squares = _points(tile, first, normalise, stored, group)
        best, least = _nearest(group, negated, n_clusters)
        best = where(unpack(present), best, splat(MISSING, group))
        olds = (
            load(labels, first)
            if inside == columns.EVERY_LANE
            else load_first(labels, first, len(labels) - first)
        )
        visit = inside if distances.size else inside & bits(convert(olds, group) != best)
        store(found, 0, best)
        store(found, LANES, where(unpack(present), least, splat(np.nan, group)))
        store(found, 2 * LANES, squares)
        while visit:
            lane = lowest_bit(visit)
            visit, pixel = visit & visit - 1, first + lane
            old, new = labels[pixel], int(found[lane])
            labels[pixel] = new
            if distances.size:
                distances[pixel] = found[LANES + lane]
            if new == MISSING:
                continue
            weight = np.float64(weights[pixel]) if weights.size else 1.0
            tallies[2] += weight * found[LANES + lane] if distances.size else 0
            if new != old:
                tallies[0] += 1
                tallies[1] += weight * found[2 * LANES + lane] if old < 0 else 0
                if sums.size:
                    _add(group, lane, len(negated), weight, sums[new])
                    if old >= 0:
                        _add(group, lane, len(negated), -weight, sums[old])


@compiled
def measure_groups(tile: Any, negated: Any, normalise: bool, out: Any) -> None:
    stored, group, found = square_on_stack(tile[0]), square_on_stack(out), square_on_stack(out)
    for first in range(0, len(out), LANES):
        present = _points(tile, first, normalise, stored, group)[1]
        for cluster in range(0, out.shape[1], _AT_ONCE):
            for i, squares in enumerate(_from_four(group, negated, cluster)):
                store(found, i * LANES, where(unpack(present), squares, splat(np.nan, out)))
            for lane in range(min(LANES, len(out) - first)):
                for i in range(min(_AT_ONCE, out.shape[1] - cluster)):
                    out[first + lane, cluster + i] = found[i * LANES + lane]
