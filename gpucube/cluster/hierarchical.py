"""Agglomerative clustering: of the pixels where they are few, and else of micro-clusters."""

import warnings
from typing import Any, Self

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from gpucube.backends import beside
from gpucube.cluster.agglomeration import LINKAGES, cut, linkage_of
from gpucube.cluster.clusterer import Clusterer
from gpucube.cluster.kmeans import partition
from gpucube.cluster.lloyd import check_enough_pixels
from gpucube.cluster.space import Nearest, Relabelled, Space, SquaredDistances, by_size
from gpucube.colours import palette
from gpucube.cube import Cube
from gpucube.engine.bands import choose_bands
from gpucube.engine.estimator import for_each_cube
from gpucube.engine.gather import find_valid
from gpucube.engine.joined import split
from gpucube.engine.labels import relabel, sizes_of
from gpucube.engine.parameters import check_choice, check_count, check_real, random_state_of
from gpucube.engine.results import Result
from gpucube.engine.saving import storable
from gpucube.engine.spectra import Spectra
from gpucube.errors import InputError

_MOST_EXACT, _MOST_MICRO_CLUSTERS = 50_000, 8192
_PAIRS_AT_ONCE = 128  # spectra, which stay in the cache while the others pass
_ROUNDS = 10  # of k-means: the leaves need only be small, not the best


@storable
class HierarchicalClustering(Clusterer):
    """Merge the nearest clusters again and again, and cut the tree.

    Parameters
    ----------
    n_clusters : int or None, default 2
    linkage : {"ward", "average", "centroid"}, default "ward"
    distance_threshold : float, optional
        With `n_clusters=None`: clusters this far apart or farther stay apart.
    max_exact : int, default 5000
        Up to this many valid pixels are the tree's leaves themselves. At most 50,000.
    n_micro_clusters : int, default 256
        Beyond that, the leaves are so many k-means clusters, which count as their pixels do.
    random_state : int, RandomState or None
        For k-means.
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.

    Attributes
    ----------
    labels_ : int32 array of the input's spatial shape
        0 is the largest cluster, and -2 no-data.
    cluster_centers_ : (n_clusters_, bands) array
    linkage_matrix_ : (n_leaves_ - 1, 4) array
        As SciPy's. `children_` and `distances_` are its columns, as in scikit-learn.
    leaves_, leaf_sizes_ : (n_leaves_, bands) and (n_leaves_,) arrays
        Pixels are in row-major order.
    n_clusters_, n_leaves_, n_excluded_ : int
    """

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        linkage: str = "ward",
        distance_threshold: float | None = None,
        max_exact: int = 5000,
        n_micro_clusters: int = 256,
        random_state: Any = None,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.linkage = linkage
        self.distance_threshold = distance_threshold
        self.max_exact = max_exact
        self.n_micro_clusters = n_micro_clusters
        self.random_state = random_state
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to a Cube, a path or a (..., bands) array, or to a list of them."""
        self._check_parameters()
        random = random_state_of(self.random_state)
        with self._open(X) as pixels:
            good, cube = choose_bands(pixels, pixels.cube.good_bands), pixels.cube
            space = self._space = Space.of(pixels, good, normalise=False)
            most = max(self.max_exact, self.n_micro_clusters)
            if (valid := find_valid(pixels, space.decoding(pixels), most)) is None:
                image, distances = self._micro_clusters(pixels, random)
            else:
                image, distances = self._pixels(pixels, cube.order.image(valid))
            self._merge(distances)
            relabel(image, self._clusters)
            with beside(cube.device_array) as xp:
                self.labels_ = split(xp.asarray(image), cube.part_shapes)
            self._record(pixels, good)
        self.n_excluded_ = cube.n_pixels - int(self.leaf_sizes_.sum())
        return self

    @for_each_cube
    def predict(
        self, X: Any, *, n_clusters: int | None = None, out: Any = None, overwrite: bool = False
    ) -> Any:
        """The cluster of each pixel's nearest leaf. `n_clusters` cuts the same tree elsewhere."""
        check_is_fitted(self, "good_bands_")
        check_count("n_clusters", n_clusters, self.n_leaves_, or_none=True)
        clusters = self._clusters if n_clusters is None else self._cut(n_clusters)

        def step(pixels: Spectra) -> Relabelled:
            return Relabelled.of(Nearest(*self._space.facing(pixels, self.leaves_)), clusters)

        return self._mapped(X, step, Result("cluster", out), overwrite)

    def plot_dendrogram(self, ax: Any = None, n_branches: int = 30) -> Any:
        """Draw the tree's top, with each cluster in its colour and each branch's pixels below."""
        from matplotlib.colors import to_hex

        from gpucube.plot.taking import axes_for

        check_is_fitted(self, "good_bands_")
        ax, sizes, clusters = axes_for(ax), self.leaf_sizes_.tolist(), self._clusters.tolist()
        for a, b in self.children_:
            sizes.append(sizes[a] + sizes[b])
            clusters.append(clusters[a] if clusters[a] == clusters[b] else -1)
        colours = list(map(to_hex, palette(self.n_clusters_)))
        if len(self.children_):
            hierarchy.dendrogram(
                self.linkage_matrix_,
                max(n_branches, 2),
                "lastp",
                ax=ax,
                link_color_func=lambda node: [*colours, "0.5"][clusters[node]],
                leaf_label_func=lambda node: f"{sizes[node]:,}",
                leaf_rotation=90,
            )
        ax.set(xlabel="pixels in each branch", ylabel=f"distance ({self.linkage})")
        return ax

    def _check_parameters(self) -> None:
        check_count("n_clusters", self.n_clusters, or_none=True)
        check_real("distance_threshold", self.distance_threshold, or_none=True)
        if (self.n_clusters is None) == (self.distance_threshold is None):
            raise InputError("Set one of n_clusters and distance_threshold, and the other to None.")
        check_choice("linkage", self.linkage, LINKAGES)
        check_count("max_exact", self.max_exact, _MOST_EXACT)
        check_count("n_micro_clusters", self.n_micro_clusters, _MOST_MICRO_CLUSTERS)

    def _pixels(self, pixels: Spectra, valid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the image of the leaves' numbers, and their distances."""
        count, good = int(np.count_nonzero(valid)), self._space.good_bands
        check_enough_pixels(count, self.n_clusters or 1)
        pixels.budget.require(8 * count * (count + 4 * pixels.width), "leaves (see max_exact)")
        image = np.full(valid.shape, -2, np.int32)
        image[valid], self.leaf_sizes_ = np.arange(count), np.ones(count, np.int64)
        spectra = pixels.on_host(pixels.cube.order.numbers(np.nonzero(valid)))
        self.leaves_ = np.where(good, spectra, np.nan)
        return image, _all_pairs(pixels, spectra[:, good], self._space.unit)

    def _micro_clusters(self, pixels: Spectra, random: Any) -> tuple[np.ndarray, np.ndarray]:
        count = self.n_micro_clusters
        if (self.n_clusters or 1) > count:
            raise InputError(f"n_clusters={self.n_clusters} needs as many n_micro_clusters.")
        pixels.budget.require(24 * count**2, "micro-clusters")
        centres, image = partition(pixels, count, _ROUNDS, random)
        sizes = sizes_of(image, count)
        self.leaves_, self.leaf_sizes_ = centres[sizes > 0], sizes[sizes > 0]
        relabel(image, np.cumsum(sizes > 0) - 1)
        return image, pdist(self.leaves_[:, self._space.good_bands])

    def _merge(self, distances: np.ndarray) -> None:
        merges = self.linkage_matrix_ = linkage_of(distances, self.leaf_sizes_, self.linkage)
        self.children_, self.distances_ = merges[:, :2].astype(np.int64), merges[:, 2]
        self.n_leaves_ = len(self.leaves_)
        if (count := self.n_clusters) is None:  # by centroids, a later merge may be lower
            count = 1 + int(np.sum(np.maximum.accumulate(merges[:, 2]) >= self.distance_threshold))
        if count > self.n_leaves_:
            message = (
                f"The cube has only {self.n_leaves_} distinct spectra, and so as many clusters."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        self.n_clusters_ = min(count, self.n_leaves_)
        self._clusters = self._cut(self.n_clusters_)
        sums = np.zeros((self.n_clusters_, self.leaves_.shape[1]))
        np.add.at(sums, self._clusters, self.leaves_ * self.leaf_sizes_[:, None])
        self.cluster_centers_ = sums / np.bincount(self._clusters, self.leaf_sizes_)[:, None]

    def _cut(self, count: int) -> np.ndarray:
        clusters = cut(self.linkage_matrix_, count)
        return by_size(np.bincount(clusters, self.leaf_sizes_))[clusters]


def _all_pairs(pixels: Spectra, spectra: np.ndarray, unit: float) -> np.ndarray:
    """`pdist`, on the backend. Nothing is shifted, so that integers tie as they do in SciPy."""
    count, width = spectra.shape
    space, found = Space(np.ones(width, bool), np.zeros(width), unit, False), []
    for first in range(0, count - 1, _PAIRS_AT_ONCE):
        later = Spectra(Cube(spectra[first:]), pixels.backend, pixels.budget)
        points = space.inside(spectra[first : first + _PAIRS_AT_ONCE])
        squares = later.collect(SquaredDistances(*space.against(later, points), len(points)))
        found += [np.sqrt(squares[k + 1 :, k]) * unit for k in range(len(points))]
    return np.concatenate([np.empty(0), *found])
