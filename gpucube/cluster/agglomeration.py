"""Merge trees in SciPy's format, over leaves that may each stand for many pixels."""

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

LINKAGES = ("ward", "average", "centroid")


def linkage_of(distances: np.ndarray, sizes: np.ndarray, method: str) -> np.ndarray:
    """`distances` are listed as `pdist` does. The last column counts leaves, as SciPy's does."""
    if len(sizes) == 1:
        return np.empty((0, 4))
    if (sizes == 1).all():
        return hierarchy.linkage(distances, method)
    return _weighted(squareform(distances), sizes.astype(float), method)


def _weighted(gaps: np.ndarray, sizes: np.ndarray, method: str) -> np.ndarray:
    """Lance and Williams' updates, as if each leaf were so many copies of its spectrum."""
    count = len(sizes)
    costs = gaps if method == "average" else gaps**2
    if method == "ward":
        costs *= 2 * np.outer(sizes, sizes) / np.add.outer(sizes, sizes)
    np.fill_diagonal(costs, np.inf)
    nodes, leaves, merges = np.arange(count), np.ones(count), np.empty((count - 1, 4))
    nearest, alive = costs.argmin(axis=1), np.ones(count, bool)
    for step in range(count - 1):
        a = costs[np.arange(count), nearest].argmin()
        cost, size = costs[a, b := nearest[a]], sizes[a] + sizes[nearest[a]]
        merged = (sizes[a] * costs[a] + sizes[b] * costs[b]) / size
        if method == "centroid":
            merged -= sizes[a] * sizes[b] * cost / size**2
        elif method == "ward":
            merged = (size * merged + sizes * (costs[a] + costs[b] - cost)) / (size + sizes)
        leaves[a] += leaves[b]
        merges[step] = *sorted(nodes[[a, b]]), cost, leaves[a]
        costs[a] = costs[:, a] = merged.clip(0)
        costs[b] = costs[:, b] = np.inf
        nodes[a], sizes[a], alive[b] = count + step, size, False
        stale = alive & ((nearest == a) | (nearest == b))
        nearest[costs[:, a] < costs[np.arange(count), nearest]] = a
        nearest[stale] = costs[stale].argmin(axis=1)
    merges[:, 2] = merges[:, 2] if method == "average" else np.sqrt(merges[:, 2])
    return merges


def cut(merges: np.ndarray, n_clusters: int) -> np.ndarray:
    """Each leaf's cluster once the last merges are undone, numbered by their first leaves."""
    count = len(merges) + 1
    tops = np.arange(2 * count - 1)
    for step in reversed(range(count - n_clusters)):
        tops[merges[step, :2].astype(int)] = tops[count + step]
    _, firsts, clusters = np.unique(tops[:count], return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[clusters]
