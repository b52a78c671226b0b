"""Union-find: the merges of a Borůvka round, and the single-linkage hierarchy of a tree."""

from typing import Any, NamedTuple

import numba
import numpy as np

from gpucube.backends.host.jit import compiled


@numba.njit(inline="always")
def _root(parents: Any, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@compiled
def join_groups(targets: np.ndarray, sizes: np.ndarray) -> tuple[Any, Any, Any]:
    """Join each group but the first largest to its target.

    Returns whose edges were taken, each group's new number, and the new sizes. Cheapest edges form
    a cycle only if they cost the same, so it does not matter which of them is left out.
    """
    parents, taken = np.arange(len(sizes), dtype=np.int32), np.zeros(len(sizes), np.bool_)
    largest = sizes.argmax()
    for group in range(len(sizes)):
        a, b = _root(parents, group), _root(parents, targets[group])
        if a != b and group != largest:
            parents[max(a, b)], taken[group] = min(a, b), True
    new_sizes, count = np.zeros(len(sizes) - taken.sum(), np.int32), 0
    for group in range(len(sizes)):  # a parent comes first, so it has its new number already
        is_root = parents[group] == group
        parents[group] = count if is_root else parents[parents[group]]
        count += is_root
        new_sizes[parents[group]] += sizes[group]
    return taken, parents, new_sizes


class Merges(NamedTuple):
    """Single linkage. A group is known by its first point; all edges of one cost act at once.

    The merges are in order of cost, and then of `absorbed`, so they are the same for every minimum
    spanning tree of the points.
    """

    absorbed: np.ndarray  # the group that ends
    into: np.ndarray  # the group that holds it once all merges of this cost are made
    costs: np.ndarray


@numba.njit(inline="always")
def end_of_level(costs: Any, start: int) -> int:
    stop = start + 1
    while stop < len(costs) and costs[stop] == costs[start]:
        stop += 1
    return stop


def single_linkage(ends: np.ndarray, other_ends: np.ndarray, costs: np.ndarray) -> Merges:
    """Takes the edges of a spanning tree, in order of cost."""
    absorbed, into = _link(ends, other_ends, costs)
    return Merges(absorbed, into, costs)


@compiled
def _link(ends: Any, other_ends: Any, costs: Any) -> tuple[Any, Any]:
    parents = np.arange(len(costs) + 1, dtype=np.int32)
    absorbed, into, start = np.empty(len(costs), np.int32), np.empty(len(costs), np.int32), 0
    while start < len(costs):
        stop = end_of_level(costs, start)
        for i in range(start, stop):
            a, b = _root(parents, ends[i]), _root(parents, other_ends[i])
            absorbed[i] = max(a, b)
            parents[absorbed[i]] = min(a, b)
        _sort(absorbed, start, stop)
        for i in range(start, stop):
            into[i] = _root(parents, absorbed[i])
        start = stop
    return absorbed, into


@numba.njit(inline="always")
def _sort(values: Any, start: int, stop: int) -> None:
    """Shell sort. Most runs are so short that Numba's own sort would spend its time starting."""
    gap = stop - start
    while gap > 1:
        gap = max(gap * 3 // 7, 1)
        for i in range(start + gap, stop):
            while i - gap >= start and values[i - gap] > values[i]:
                values[i - gap], values[i] = values[i], values[i - gap]
                i -= gap


@compiled
def groups_after(merges: Merges, count: int) -> np.ndarray:
    """Each point's group after the first `count` merges."""
    groups = np.arange(len(merges.costs) + 1, dtype=np.int32)
    for i in range(count - 1, -1, -1):
        groups[merges.absorbed[i]] = groups[merges.into[i]]
    return groups
