"""Walks a tree with a packet of queries, to every leaf that one of them cannot rule out.

A vector holds the 16 entries of a node, and a bit mask names queries by their slots. A box's gap
is summed in the same order as a point's distance, and rounding is monotonic, so the gap never
exceeds the distance: pruning is exact.
"""

from typing import Any, NamedTuple

import numpy as np

from gpucube.backends.numpy.decode import scratch
from gpucube.backends.numpy.shuffles import transpose
from gpucube.backends.numpy.simd import (
    LANES,
    bits,
    count_bits,
    element,
    fma,
    greater,
    inlined,
    lesser,
    load,
    lowest_bit,
    smallest,
    splat,
    store,
    unpack,
    where,
)

_AXES_BETWEEN_CHECKS = 32  # a long sum is given up once it is past its bound


class Walk(NamedTuple):
    offsets: Any  # for each slot: where its query's coordinates start
    bounds: Any  # it wants only what costs less
    groups: Any
    costs: Any  # (slots, entries) of the node that was measured last
    gaps: Any  # (levels * entries, slots) of the current node of each level
    agenda: Any  # (levels, entries): the least gap that is wanted; infinite once visited
    askers: Any  # for each level, the slots that entered its current node

    @classmethod
    def new(cls, n_levels: int, real: np.dtype) -> "Walk":
        slots = np.zeros(LANES, np.intp), np.zeros(LANES, real), np.zeros(LANES, np.int32)
        tables = (scratch(n_rows, LANES, real) for n_rows in (LANES, n_levels * LANES, n_levels))
        return cls._make([*slots, *tables, np.zeros(n_levels, np.intp)])


@inlined
def next_slot(slots: int) -> tuple[int, int]:
    return lowest_bit(slots), slots & (slots - 1)


@inlined
def _add_gap(sums: Any, queries: Any, at: int, low: Any, high: Any, is_box: bool) -> Any:
    x = splat(element(queries, at), queries)
    gap = x - (lesser(greater(x, low), high) if is_box else low)
    return fma(gap, gap, sums)


@inlined
def wanted(walk: Any, slot: int, costs: Any) -> int:
    return bits(costs < splat(element(walk.bounds, slot), walk.bounds))


@inlined
def _record(walk: Any, slot: int, gaps: Any, marks: Any, node: int, is_box: bool) -> int:
    """Store a slot's costs, infinite where they are of no use. Return its bit if any is left."""
    never, bound = splat(np.inf, walk.bounds), splat(element(walk.bounds, slot), walk.bounds)
    costs = gaps
    if marks[0].size:
        is_own = load(marks[1], node * LANES) == splat(element(walk.groups, slot), marks[1])
        costs = where(is_own, never, greater(gaps, load(marks[0], node * LANES)))
    # Among boxes, the gap alone makes the better order.
    store(walk.costs, slot * LANES, where(costs < bound, gaps, never) if is_box else costs)
    return (bits(costs < bound) != 0) << slot


@inlined
def _measure(
    corners: Any, marks: Any, node: int, queries: Any, walk: Any, slots: int, is_box: bool
) -> int:
    """Fill `walk.costs` for some slots, and return those that want an entry."""
    (low, high, first), n_axes, keen = corners, queries.shape[1], 0
    while count_bits(slots) >= 3:  # four share each load, and hide each other's latency
        i, slots = next_slot(slots)
        j, slots = next_slot(slots)
        k, slots = next_slot(slots)
        m, slots = next_slot(slots or 1 << i)
        p, q = element(walk.offsets, i), element(walk.offsets, j)
        r, s = element(walk.offsets, k), element(walk.offsets, m)
        a = b = c = d = splat(0, queries)
        axis = 0
        while True:
            lows, highs = load(low, first + axis * LANES), load(high, first + axis * LANES)
            a = _add_gap(a, queries, p + axis, lows, highs, is_box)
            b = _add_gap(b, queries, q + axis, lows, highs, is_box)
            c = _add_gap(c, queries, r + axis, lows, highs, is_box)
            d = _add_gap(d, queries, s + axis, lows, highs, is_box)
            axis += 1
            if axis == n_axes or (
                axis % _AXES_BETWEEN_CHECKS == 0
                and not wanted(walk, i, a)
                | wanted(walk, j, b)
                | wanted(walk, k, c)
                | wanted(walk, m, d)
            ):
                break
        keen |= _record(walk, i, a, marks, node, is_box) | _record(walk, j, b, marks, node, is_box)
        keen |= _record(walk, k, c, marks, node, is_box) | _record(walk, m, d, marks, node, is_box)
    while slots:
        i, slots = next_slot(slots)
        p, a = element(walk.offsets, i), splat(0, queries)
        for axis in range(n_axes):
            lows, highs = load(low, first + axis * LANES), load(high, first + axis * LANES)
            a = _add_gap(a, queries, p + axis, lows, highs, is_box)
        keen |= _record(walk, i, a, marks, node, is_box)
    return keen


@inlined
def begin(tree: Any, count: int) -> tuple[int, int, int, int]:
    """Start with the first `count` slots, and return the place to pass to `advance`."""
    return len(tree[3]) - 1, 0, (1 << count) - 1, 0


@inlined
def _enter(tree: Any, marks: Any, queries: Any, walk: Any, place: Any) -> None:
    (_, low, high, starts), (level, index, slots) = tree, place
    node, agenda = element(starts, level) + index, splat(np.inf, queries)
    corners = low, high, (node - starts[1]) * queries.shape[1] * LANES
    walk.askers[level] = slots = _measure(corners, marks, node, queries, walk, slots, True)
    if slots:
        transpose(walk.costs, 0, LANES, walk.gaps, level * LANES * LANES, LANES)
    while slots:
        slot, slots = next_slot(slots)
        agenda = lesser(agenda, load(walk.costs, slot * LANES))
    store(walk.agenda, level * LANES, agenda)


@inlined
def _take_next(walk: Any, level: int) -> int:
    """Take the nearest entry off the agenda, as a bit.

    Once no query lies inside a leaf, their order gains less than it costs, and all go at once.
    """
    agenda, never = load(walk.agenda, level * LANES), splat(np.inf, walk.agenda)
    least, entries = smallest(agenda), bits(agenda < never)
    if level > 1 or least == 0:
        entries &= bits(agenda == splat(least, walk.agenda))
        entries &= -entries
    store(walk.agenda, level * LANES, where(unpack(entries), never, agenda))
    return entries


@inlined
def advance(tree: Any, marks: Any, queries: Any, walk: Any, place: Any) -> tuple[Any, int, int]:
    """Go on, nearest first, to a leaf that holds a wanted point, and leave its `walk.costs`.

    Returns the new place, the leaf, and the slots that want one of its points: none at the end.
    """
    level, index, entering, entries = place
    while level < len(tree[3]):
        if entering:
            _enter(tree, marks, queries, walk, (level, index, entering))
        entering, entries = 0, entries or _take_next(walk, level)
        if not entries:
            level, index = level + 1, index // LANES
            continue
        entry, entries = next_slot(entries)
        gaps, child = load(walk.gaps, (level * LANES + entry) * LANES), index * LANES + entry
        slots = bits(gaps < load(walk.bounds, 0)) & element(walk.askers, level)
        if level == 1:
            corners = tree[0], tree[0], child * queries.shape[1] * LANES
            slots = _measure(corners, marks, child, queries, walk, slots, False)
            if slots:
                return (level, index, 0, entries), child, slots
        elif slots:
            level, index, entering = level - 1, child, slots
    return place, 0, 0
