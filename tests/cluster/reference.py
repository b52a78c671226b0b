"""HDBSCAN by its definition, in float64, on a matrix of all distances."""

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist


def reachability(points, min_samples):
    distances = cdist(points, points)
    cores = np.sort(distances, axis=1)[:, min_samples - 1]
    return np.maximum(distances, np.maximum.outer(cores, cores))


def spanning_tree(weights):
    """Prim's algorithm, since SciPy takes a weight of 0 for no edge. Rows are (a, b, weight)."""
    best, source, edges = weights[0].copy(), np.zeros(len(weights), int), []
    outside = np.arange(len(weights)) > 0
    while outside.any():
        point = np.where(outside, best, np.inf).argmin()
        edges.append((source[point], point, best[point]))
        outside[point] = False
        source, best = np.where(weights[point] < best, point, source), np.fmin(best, weights[point])
    return np.array(edges)


def partition(points, min_size, min_samples, method, epsilon=0):
    """From the top: all edges of the greatest weight go at once. Returns a set of clusters."""
    weights = reachability(points, min_samples)
    levels = np.unique(spanning_tree(weights)[:, 2])[::-1]

    def best(members, birth):
        left, stability, children = members, 0.0, []
        for level in levels[levels < birth]:
            parts = connected_components(weights[np.ix_(left, left)] < level)[1]
            large = [left[parts == k] for k in np.flatnonzero(np.bincount(parts) >= min_size)]
            staying = large[0] if len(large) == 1 else []
            if len(staying) < len(left):
                stability += (len(left) - len(staying)) * (
                    (1 / level if level else np.inf) - 1 / birth
                )
            if len(large) != 1:
                children = [best(part, level) for part in large]
                break
            left = staying
        below = sum(child[0] for child in children)
        if birth < np.inf and (not children if method == "leaf" else stability >= below):
            return stability, {frozenset(members.tolist())}
        if birth < np.inf and children and level < epsilon:
            return below, {frozenset(members.tolist())}
        return below, set().union(*(child[1] for child in children))

    return best(np.arange(len(points)), np.inf)[1]


def clusters_of(labels):
    labels = np.ravel(labels)
    return {frozenset(np.flatnonzero(labels == k).tolist()) for k in range(labels.max() + 1)}
