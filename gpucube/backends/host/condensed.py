"""HDBSCAN's condensed tree, and the choice of clusters in it (Campello and others, 2013).

A *level* is a squared distance, and a density is one over the distance. Going down the levels, a
cluster is born, sheds points, and dies: it splits, or what is left of it is too small.
"""

from typing import Any, NamedTuple

import numpy as np

from gpucube.backends.host.jit import compiled
from gpucube.backends.host.linkage import Merges, end_of_level


class Condensed(NamedTuple):
    """A cluster's children come before it, so the root is the last."""

    parents: np.ndarray  # -1 for the root
    sizes: np.ndarray  # at birth
    births: np.ndarray
    deaths: np.ndarray
    floors: np.ndarray  # the lowest level above 0 at which it sheds points; copies die at 0
    stabilities: np.ndarray
    exit_clusters: np.ndarray  # for each point: the last cluster that holds it
    exit_levels: np.ndarray  # and the level at which it is shed


def condense(merges: Merges, min_size: int) -> Condensed:
    n_points, real = len(merges.costs) + 1, merges.costs.dtype
    min_size = min(min_size, n_points)
    most = 2 * (n_points // min_size)
    counts = np.full(most, -1, np.int32), np.zeros(most, np.int32)
    levels = (np.full(most, np.inf, real) for _ in range(3))
    exits = np.full(n_points, -1, np.int32), np.empty(n_points, real)
    tree = Condensed._make([*counts, *levels, np.zeros(most), *exits])
    n_clusters = _climb(merges, min_size, tree)
    return Condensed._make([*(column[:n_clusters].copy() for column in tree[:-2]), *exits])


@compiled
def _climb(merges: Any, min_size: int, tree: Any) -> int:
    """Make the merges a level at a time, from the bottom, so that their order plays no part."""
    (absorbed, into, costs), n_points = merges, len(tree.exit_levels)
    sizes, clusters = np.ones(n_points, np.int32), np.full(n_points, -1, np.int32)  # of groups
    n_clusters = start = 0
    while start < len(costs):
        stop, level, first_new = end_of_level(costs, start), costs[start], n_clusters
        for i in range(start, stop):
            group, own, other = into[i], clusters[into[i]], clusters[absorbed[i]]
            sizes[group] += sizes[absorbed[i]]
            if other >= 0 and own < 0:
                clusters[group] = other
            elif other >= 0:  # two clusters meet, or a further one joins them
                if own < first_new:
                    tree.parents[own] = clusters[group] = n_clusters
                    n_clusters += 1
                tree.parents[other] = clusters[group]
        for i in range(start, stop):
            group = into[i]
            if sizes[group] < min_size:
                continue
            if clusters[group] < 0:
                clusters[group], n_clusters = n_clusters, n_clusters + 1
            cluster = clusters[group]
            for part in (absorbed[i], group):
                if tree.exit_clusters[part] < 0:
                    tree.exit_clusters[part], tree.exit_levels[part] = cluster, level
            if sizes[group] > tree.sizes[cluster]:
                _grow(tree, cluster, sizes[group], level)
        start = stop
    for i in range(len(costs) - 1, -1, -1):  # a point leaves with the small group that it is in
        if tree.exit_clusters[absorbed[i]] < 0:
            tree.exit_clusters[absorbed[i]] = tree.exit_clusters[into[i]]
            tree.exit_levels[absorbed[i]] = tree.exit_levels[into[i]]
    for cluster in range(n_clusters - 1):
        tree.births[cluster] = tree.deaths[tree.parents[cluster]]
        tree.stabilities[cluster] -= tree.sizes[cluster] / np.sqrt(np.float64(tree.births[cluster]))
    return n_clusters


@compiled
def _grow(tree: Any, cluster: int, size: int, level: Any) -> None:
    tree.stabilities[cluster] += (size - tree.sizes[cluster]) / np.sqrt(np.float64(level))
    tree.sizes[cluster], tree.deaths[cluster] = size, min(tree.deaths[cluster], level)
    if level > 0:
        tree.floors[cluster] = min(tree.floors[cluster], level)


@compiled
def excess_of_mass(parents: np.ndarray, stabilities: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Mark the clusters that are at least as stable as the best choice below them."""
    below, chosen = np.zeros(len(parents)), np.zeros(len(parents), np.bool_)
    for cluster in range(len(parents)):
        chosen[cluster] = allowed[cluster] and stabilities[cluster] >= below[cluster]
        if parents[cluster] >= 0:
            below[parents[cluster]] += stabilities[cluster] if chosen[cluster] else below[cluster]
    return chosen


@compiled
def highest_marked(parents: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """For each cluster, the highest marked one among itself and its ancestors; or -1."""
    owners = np.full(len(parents), -1, np.int32)
    for cluster in range(len(parents) - 1, -1, -1):
        above = owners[parents[cluster]] if parents[cluster] >= 0 else -1
        owners[cluster] = cluster if above < 0 and marked[cluster] else above
    return owners


@compiled
def least_below(parents: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each cluster, the least value of itself and its descendants."""
    least = values.copy()
    for cluster in range(len(parents) - 1):
        least[parents[cluster]] = min(least[parents[cluster]], least[cluster])
    return least
