"""From a condensed tree to flat clusters, with scikit-learn's meanings."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpucube.backends.host.centres import MISSING
from gpucube.backends.host.condensed import (
    Condensed,
    excess_of_mass,
    highest_marked,
    least_below,
)
from gpucube.backends.protocol import Array
from gpucube.engine.saving import storable

NOISE = -1


@storable
@dataclass(frozen=True)
class Selection:
    """Judges a pixel by its *anchor*, a fitted point or -1, and its *reach*: their edge's cost."""

    exit_clusters: Array  # for each fitted point
    exit_levels: Array
    labels: Array  # for each cluster of the tree: that of the chosen one that holds it
    limits: Array  # the level below which a pixel is in that one
    floors: Array  # and the level at which it is fully so
    peaks: Array  # the lowest level above 0 in the cluster's own branch

    def on(self, xp: Any) -> "Selection":
        return Selection(*map(xp.asarray, vars(self).values()))

    def _place(self, xp: Any, anchors: Array, reach: Array) -> tuple[Array, Array]:
        return self.exit_clusters[anchors], xp.maximum(self.exit_levels[anchors], reach)

    def label(self, xp: Any, anchors: Array, reach: Array) -> Array:
        clusters, levels = self._place(xp, anchors, reach)
        labels = xp.where(levels < self.limits[clusters], self.labels[clusters], NOISE)
        return xp.where(anchors < 0, MISSING, labels)

    def probability(self, xp: Any, anchors: Array, reach: Array) -> Array:
        clusters, levels = self._place(xp, anchors, reach)
        shares = _share_of_density(xp, levels, self.floors[clusters])
        return xp.where(anchors < 0, np.nan, xp.where(levels < self.limits[clusters], shares, 0))

    def outlier_score(self, xp: Any, anchors: Array, reach: Array) -> Array:
        clusters, levels = self._place(xp, anchors, reach)
        shares = _share_of_density(xp, levels, self.peaks[clusters])
        return xp.where(anchors < 0, np.nan, 1 - shares)


def _share_of_density(xp: Any, levels: Array, full: Array) -> Array:
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        return xp.where(levels <= full, 1, xp.sqrt(full / levels))


def choose(
    tree: Condensed, method: str, epsilon: float, max_size: float, allow_root: bool
) -> np.ndarray:
    """For each cluster, the chosen one that holds it, or -1. `epsilon` is a distance."""
    parents, root = tree.parents, len(tree.parents) - 1
    if method == "leaf":
        marked = np.bincount(parents[:-1], minlength=root + 1) == 0
        marked[root] = False
    else:
        allowed = tree.sizes <= max_size
        allowed[root] = allow_root and tree.sizes[parents == root].sum() <= max_size
        marked = excess_of_mass(parents, tree.stabilities, allowed)
    owners = highest_marked(parents, marked)
    if not epsilon:
        return owners
    # Malzer and Baum, 2020: what is born below epsilon gives way to the first ancestor above it.
    births, marked = np.sqrt(tree.births, dtype=np.float64), owners == np.arange(root + 1)
    may_stop = (births > epsilon) | ((parents == root) & (not allow_root))
    stops = np.where(may_stop, np.arange(root + 1), parents)
    while (stops != stops[stops]).any():
        stops = stops[stops]
    marked[stops[marked & (births < epsilon)]] = True
    return highest_marked(parents, marked)


def selection_of(
    tree: Condensed, owners: np.ndarray, epsilon: float, positions: Callable[[], np.ndarray]
) -> Selection:
    chosen, limits = np.flatnonzero(owners == np.arange(len(owners))), tree.births.copy()
    # The root has no birth, so only its densest points count as a cluster.
    highest = min(epsilon, float(np.finfo(limits.dtype).max) ** 0.5 / 2) ** 2
    limits[-1] = np.nextafter(limits.dtype.type(highest or tree.deaths[-1]), limits[-1])
    numbers = numbered(chosen, tree.sizes, owners[tree.exit_clusters], positions)
    peaks = least_below(tree.parents, tree.floors)
    return Selection(
        tree.exit_clusters,
        tree.exit_levels,
        numbers[owners],
        np.where(owners < 0, 0, limits[owners]),
        tree.floors[owners],
        np.where(peaks < np.inf, peaks, 0),
    )


def numbered(
    chosen: np.ndarray, sizes: np.ndarray, groups: np.ndarray, positions: Callable[[], np.ndarray]
) -> np.ndarray:
    """Label the chosen groups from the largest down, and equal ones by their points' positions.

    `groups` has each point's. The result has one more entry than `sizes`, for a group of -1.
    """
    keys, numbers = np.full(len(sizes) + 1, np.inf), np.full(len(sizes) + 1, NOISE, np.int32)
    if len(np.unique(sizes[chosen])) < len(chosen):
        np.minimum.at(keys, groups, positions())
    numbers[chosen[np.lexsort((keys[chosen], -sizes[chosen]))]] = np.arange(len(chosen))
    return numbers
