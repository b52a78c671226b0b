"""The two searches of a tree: for the k-th nearest point, and for the cheapest edge."""

from typing import Any

import numpy as np

from gpucube.backends.numpy.decode import scratch
from gpucube.backends.numpy.simd import (
    LANES,
    bits,
    compiled,
    count_bits,
    element,
    greater,
    inlined,
    largest,
    lesser,
    load,
    lowest_bit,
    moved_up,
    smallest,
    splat,
    store,
    where,
)
from gpucube.backends.numpy.splitting import Share
from gpucube.backends.numpy.transfer import read_only
from gpucube.backends.numpy.walk import Walk, advance, begin, next_slot, wanted
from gpucube.backends.protocol import Edges, Marks, Memory, Tree
from gpucube.layout import runs

_JOBS, _SMALLEST_JOB = 64, 256
_WORTH_THREADS = 8192  # coordinates


def _parts(queries: np.ndarray) -> list[range]:
    count = len(queries)
    size = _SMALLEST_JOB * max(1, count // (_JOBS * _SMALLEST_JOB))
    return runs(count, size if queries.size > _WORTH_THREADS else _WORTH_THREADS)


def _arrays(tree: Tree) -> tuple[np.ndarray, ...]:
    return tree.leaves, tree.low, tree.high, tree.starts


def _list_length(rank: int) -> int:
    return LANES if rank <= LANES else 2 * rank + 2 * LANES


def memory(rank: int, real: np.dtype) -> Memory:
    return Memory(0, LANES * _list_length(rank) * real.itemsize)


def core_distances(tree: Tree, queries: np.ndarray, rank: int, share: Share) -> np.ndarray:
    real = queries.dtype
    out, no_marks = np.empty(len(queries), real), (np.empty(0, real), np.empty(0, np.int32))

    def job(run: range) -> None:
        rows, walk = slice(run.start, run.stop), Walk.new(len(tree.starts), real)
        kept = scratch(LANES, _list_length(rank), real)
        lists = kept, np.empty(LANES, np.intp)
        _kth(_arrays(tree), no_marks, read_only(queries[rows]), walk, rank, *lists, out[rows])

    share(job, _parts(queries))
    return out


@compiled
def _kth(
    tree: Any, marks: Any, queries: Any, walk: Any, rank: int, kept: Any, sizes: Any, out: Any
) -> None:
    for first in range(0, len(queries), LANES):
        count = min(LANES, len(queries) - first)
        for slot in range(count):
            walk.offsets[slot], walk.bounds[slot] = (first + slot) * queries.shape[1], np.inf
            store(kept, slot * kept.shape[1], splat(np.inf, kept))
            sizes[slot] = 0
        place = begin(tree, count)
        while True:
            place, _, slots = advance(tree, marks, queries, walk, place)
            if not slots:
                break
            while slots:
                slot, slots = next_slot(slots)
                nearer = wanted(walk, slot, load(walk.costs, slot * LANES))
                if rank <= LANES:
                    walk.bounds[slot] = _insert(kept[slot], walk.costs[slot], nearer, rank)
                    continue
                sizes[slot] = _append(kept[slot], sizes[slot], walk.costs[slot], nearer)
                if sizes[slot] >= (rank if walk.bounds[slot] == np.inf else 2 * rank):
                    walk.bounds[slot] = _select(kept[slot], sizes[slot], rank)
                    sizes[slot] = _keep_below(kept[slot], sizes[slot], walk.bounds[slot])
        for slot in range(count):
            enough = sizes[slot] >= rank
            out[first + slot] = (
                _select(kept[slot], sizes[slot], rank) if enough else walk.bounds[slot]
            )


@inlined
def _insert(nearest: Any, distances: Any, lanes: int, rank: int) -> Any:
    """Add some distances to a sorted vector, and return its `rank`-th."""
    ordered = load(nearest, 0)
    while lanes:
        distance = splat(element(distances, lowest_bit(lanes)), nearest)
        ordered, lanes = lesser(greater(moved_up(ordered), distance), ordered), lanes & (lanes - 1)
    store(nearest, 0, ordered)
    return element(nearest, rank - 1)


@inlined
def _append(kept: Any, size: int, distances: Any, lanes: int) -> int:
    for lane in range(LANES):
        kept[np.uintp(size)] = element(distances, lane)
        size += lanes >> lane & 1
    return size


@inlined
def _keep_below(kept: Any, size: int, bound: Any) -> int:
    n_below = 0
    for i in range(size):
        value = element(kept, i)
        kept[np.uintp(n_below)] = value
        n_below += value < bound
    return n_below


@inlined
def _select(values: Any, size: int, rank: int) -> Any:
    """Find the `rank`-th least by bisection, in which both ends move to values that occur."""
    zero, never = splat(0, values), splat(np.inf, values)
    store(values, size, splat(np.nan, values))
    highs = zero
    for i in range(0, size, LANES):
        highs = greater(load(values, i), highs)
    low, high = smallest(zero), largest(highs)
    while low < high:
        middle = smallest(splat((low + high) / 2, values))
        pivot, count, below, above = splat(middle if middle < high else low, values), 0, zero, never
        for i in range(0, size, LANES):
            some = load(values, i)
            count += count_bits(bits(some <= pivot))
            below = greater(where(some <= pivot, some, zero), below)
            above = lesser(where(some <= pivot, never, some), above)
        if count == rank:
            return largest(below)
        low, high = (low, largest(below)) if count > rank else (smallest(above), high)
    return high


def cheapest_edges(
    tree: Tree,
    marks: Marks,
    queries: np.ndarray,
    edges: Edges,
    bounds: np.ndarray,
    alone: bool,
    share: Share,
) -> None:
    flat = marks.floors.reshape(-1), marks.groups.reshape(-1)

    def job(run: range) -> None:
        rows, walk = slice(run.start, run.stop), Walk.new(len(tree.starts), queries.dtype)
        known = [array[rows] for array in edges]
        size = 1 if alone else LANES
        _cheapest(_arrays(tree), flat, read_only(queries[rows]), walk, *known, bounds, size)

    share(job, _parts(queries))


@compiled
def _cheapest(
    tree: Any,
    marks: Any,
    queries: Any,
    walk: Any,
    groups: Any,
    costs: Any,
    partners: Any,
    bounds: Any,
    packet_size: int,
) -> None:
    """Threads share `bounds` unguarded: a lost update leaves a valid bound that prunes less."""
    row, n_axes = 0, queries.shape[1]
    while row < len(queries):
        count = 0
        while row < len(queries) and count < packet_size:
            group = element(groups, row)
            bound = element(bounds, group)
            walk.offsets[count], walk.bounds[count], walk.groups[count] = row * n_axes, bound, group
            count += (element(partners, row) < 0) & (element(costs, row) < bound)
            row += 1
        place = begin(tree, count)
        while True:
            place, leaf, slots = advance(tree, marks, queries, walk, place)
            if not slots:
                break
            while slots:
                slot, slots = next_slot(slots)
                offers = load(walk.costs, slot * LANES)
                query, cost = walk.offsets[slot] // n_axes, smallest(offers)
                partners[query] = leaf * LANES + lowest_bit(bits(offers == splat(cost, costs)))
                walk.bounds[slot] = cost if cost > costs[query] else 0  # its own floor ends it
        for slot in range(count):
            query = walk.offsets[slot] // n_axes
            costs[query] = max(costs[query], walk.bounds[slot])
            if costs[query] < bounds[groups[query]] and partners[query] >= 0:
                bounds[groups[query]] = costs[query]
