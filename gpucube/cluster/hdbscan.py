"""Exact HDBSCAN (Campello, Moulavi and Sander, 2013)."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from gpucube.backends import beside
from gpucube.backends.host.centres import MISSING
from gpucube.backends.host.condensed import condense
from gpucube.backends.host.linkage import groups_after
from gpucube.backends.protocol import Array
from gpucube.cluster.attach import Prediction
from gpucube.cluster.clusterer import Clusterer
from gpucube.cluster.density import Hierarchy, choose_pixels
from gpucube.cluster.embedding import Embedding
from gpucube.cluster.selection import NOISE, choose, numbered, selection_of
from gpucube.cluster.space import mean_spectra
from gpucube.engine.estimator import for_each_cube
from gpucube.engine.joined import split
from gpucube.engine.parameters import check_choice, check_count, is_auto, is_count, random_state_of
from gpucube.engine.results import Result, deliver
from gpucube.engine.saving import storable
from gpucube.engine.spectra import Spectra
from gpucube.errors import InputError
from gpucube.layout import runs

_SELECTION = (
    "min_cluster_size",
    "cluster_selection_method",
    "cluster_selection_epsilon",
    "max_cluster_size",
    "allow_single_cluster",
)
_LEAST_IN_SAMPLE = 10  # smaller clusters of a sample are mostly chance
_PIECES = 64


@storable
class HDBSCAN(Clusterer):
    """Clusters of any shape and density, with noise. The partition ignores the pixels' order.

    Parameters
    ----------
    min_cluster_size : int or float, default 5
        In pixels, or between 0 and 1 as a share of the valid ones.
    min_samples : int, optional
        A pixel's core distance reaches this many, itself included. Default: `min_cluster_size`.
    cluster_selection_method : {"eom", "leaf"}, default "eom"
        The most stable clusters, or the finest.
    cluster_selection_epsilon : float, default 0
        Clusters that part at a smaller distance stay together.
    max_cluster_size : int or float, optional
        For "eom" only.
    allow_single_cluster : bool, default False
    n_components : "auto", int or None, default "auto"
        How many principal components to cluster. None uses the bands, and "auto" does so for up to
        16 good bands, and otherwise takes 16 components.
    max_samples : int, optional
        Fit on a sample of this many pixels, and predict the rest. Cluster sizes still count the
        whole cube's pixels, and `min_samples` counts the sample's.
    random_state : int, RandomState or None
        Only the sample is random.
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.

    Attributes
    ----------
    labels_ : int32 array of the input's spatial shape
        0 is the largest cluster, -1 noise and -2 no-data. It lies where the input does, but with
        Dask on the client. A list of cubes gives a list.
    probabilities_, outlier_scores_ : arrays like `labels_`
        From 0 to 1: the strength of membership, and the GLOSH score. NaN for no-data.
    cluster_centers_ : (n_clusters_, bands) array
        Each cluster's mean spectrum, with NaN in bad bands.
    condensed_tree_ : structured array
        The `parent`, `size`, `birth` and `death` distance, `stability` and `label` of every
        cluster in the hierarchy, from the root on. The label is that of the chosen one it is in.
    spanning_tree_weight_ : float
        The sum of the mutual reachability distances in the minimum spanning tree.
    n_clusters_, n_components_, min_samples_, n_samples_, n_excluded_ : int
        `n_samples_` pixels are in the tree, and `n_excluded_` are no-data.
    """

    def __init__(
        self,
        min_cluster_size: int | float = 5,
        min_samples: int | None = None,
        *,
        cluster_selection_method: str = "eom",
        cluster_selection_epsilon: float = 0.0,
        max_cluster_size: int | float | None = None,
        allow_single_cluster: bool = False,
        n_components: int | str | None = "auto",
        max_samples: int | None = None,
        random_state: Any = None,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.min_cluster_size = min_cluster_size
        self.min_samples = min_samples
        self.cluster_selection_method = cluster_selection_method
        self.cluster_selection_epsilon = cluster_selection_epsilon
        self.max_cluster_size = max_cluster_size
        self.allow_single_cluster = allow_single_cluster
        self.n_components = n_components
        self.max_samples = max_samples
        self.random_state = random_state
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to a Cube, a path or a (..., bands) array, or to a list of them."""
        self._check_parameters()
        random = random_state_of(self.random_state)
        with self._open(X) as pixels:
            embedding, all_valid = Embedding.of(pixels, self.n_components)
            chosen, n_valid = choose_pixels(pixels, embedding, all_valid, self.max_samples, random)
            n_points = int(np.count_nonzero(chosen))
            min_samples = self.min_samples or _in_points(self.min_cluster_size, n_valid, n_points)
            if min_samples > n_points:
                raise InputError(
                    f"min_samples={min_samples} is more than the n_samples={n_points} pixels in "
                    "the fit: ask for fewer" + ("." if self.min_samples else " with min_samples.")
                )
            self._hierarchy, order = Hierarchy.of(pixels, embedding, chosen, int(min_samples))
            self._record(pixels, embedding.space.good_bands)
            self.n_samples_, self.n_excluded_ = n_points, pixels.count - n_valid
            self.n_components_, self.min_samples_ = embedding.width, int(min_samples)
            self._anchor(pixels, chosen, order)
            self._select(pixels)
        self.spanning_tree_weight_ = self._hierarchy.distances(self._hierarchy.merges.costs).sum()
        return self

    def reselect(self, X: Any = None, **parameters: Any) -> Self:
        """Choose the clusters anew from the fitted tree, as a fit with these parameters would.

        It takes `min_cluster_size`, `max_cluster_size`, `allow_single_cluster` and the two
        `cluster_selection_*`. Pass the fitted cube to keep `cluster_centers_`, which needs it.
        """
        check_is_fitted(self, "labels_")
        if others := sorted(set(parameters) - set(_SELECTION)):
            raise InputError(f"reselect takes {', '.join(_SELECTION)}: fit again for {others[0]}.")
        parameters["min_samples"] = self.min_samples_  # which no longer follows the cluster size
        clone(self).set_params(**parameters)._check_parameters()
        if X is None:
            self.set_params(**parameters)._select(None)
            return self
        with self._open(X) as pixels:
            self._check_fitted_on(pixels.cube)
            fitted = self._part_shapes or self._anchors.shape
            if (pixels.cube.part_shapes or pixels.cube.shape[:-1]) != fitted:
                raise InputError(f"reselect needs the fitted cube, of {fitted} pixels.")
            self.set_params(**parameters)._select(pixels)
        return self

    @for_each_cube
    def predict(
        self, X: Any, *, fill_noise: bool = False, out: Any = None, overwrite: bool = False
    ) -> Any:
        """The cluster that each pixel would join in the fitted tree; -1 for noise, -2 for no-data.

        Parameters
        ----------
        X : Cube, path or (..., bands) array
            A fitted pixel gets its own label.
        fill_noise : bool, default False
            Give noise the label of the nearest fitted pixel that is in a cluster.
        out, overwrite
            An array to fill or a file to stream to, and whether it may replace one.
        """
        with self._open(X) as pixels:
            self._check_fitted_on(pixels.cube)
            hierarchy, is_noise = self._hierarchy, None
            if fill_noise:
                is_noise = self._selection.label(np, np.arange(self.n_samples_), 0) == NOISE
            index = hierarchy.index(pixels, is_noise)
            pixels, embed = hierarchy.embedding.applied_to(pixels)
            step = Prediction(embed, index, self._selection)
            return deliver(pixels, step, Result("cluster", out), overwrite=overwrite)[0]

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int | float = 5) -> Any:
        """The labels of DBSCAN without border points, with `cut_distance` as its radius."""
        check_is_fitted(self, "labels_")
        _check_distance("cut_distance", cut_distance)
        _check_size("min_cluster_size", min_cluster_size, 1)
        merges, cut = self._hierarchy.merges, cut_distance / self._hierarchy.embedding.space.unit
        n_merges = int(np.searchsorted(self._hierarchy.distances(merges.costs), cut_distance))
        groups = groups_after(merges, n_merges)
        sizes = np.bincount(groups)
        large = np.flatnonzero(sizes >= self._in_points(min_cluster_size))
        numbers = numbered(large, sizes, groups, self._hierarchy.positions)

        def label(xp: Any, anchors: Array, reach: Array) -> Array:
            joins = (reach <= 0) | (xp.sqrt(reach.astype(np.float64)) < cut)
            return xp.where(anchors < 0, MISSING, xp.where(joins, labels[anchors], NOISE))

        with beside(self._anchors) as xp:
            labels = xp.asarray(numbers[groups])
            return split(self._image(xp, label, np.int32), self._part_shapes)

    def plot_condensed_tree(self, ax: Any = None) -> Any:
        """Draw the hierarchy on Matplotlib axes, with the chosen clusters in colour."""
        from gpucube.cluster.icicle import draw

        check_is_fitted(self, "labels_")
        exits = len(self.condensed_tree_) - 1 - self._selection.exit_clusters
        distances = self._hierarchy.distances(self._selection.exit_levels)
        return draw(self.condensed_tree_, exits, distances, ax)

    def _anchor(self, pixels: Spectra, chosen: np.ndarray, order: np.ndarray) -> None:
        """Tie every pixel to a point of the tree. The images lie where the input does."""
        cube, reach, self._part_shapes = pixels.cube, None, pixels.cube.part_shapes
        if self.n_samples_ + self.n_excluded_ < pixels.count:
            anchors, reach = self._hierarchy.attach_all(pixels)
        else:
            anchors = np.full(pixels.count, -1, np.int32)
            anchors[np.flatnonzero(chosen)[order]] = np.arange(len(order), dtype=np.int32)
        with beside(cube.device_array) as xp:
            self._anchors = xp.asarray(cube.order.image(anchors))
            self._reach = None if reach is None else xp.asarray(cube.order.image(reach))

    def _select(self, pixels: Spectra | None) -> None:
        hierarchy, most = self._hierarchy, self.max_cluster_size
        tree = condense(hierarchy.merges, self._in_points(self.min_cluster_size))
        epsilon = self.cluster_selection_epsilon / hierarchy.embedding.space.unit
        n_valid = self._anchors.size - self.n_excluded_
        max_size = np.inf if most is None else most * self.n_samples_ / (1 if most < 1 else n_valid)
        method, allow_root = self.cluster_selection_method, bool(self.allow_single_cluster)
        owners = choose(tree, method, epsilon, max_size, allow_root)
        self._selection = selection_of(tree, owners, epsilon, hierarchy.positions)
        self.n_clusters_ = int(self._selection.labels.max()) + 1
        self.condensed_tree_ = hierarchy.table(tree, self._selection.labels)
        with beside(self._anchors) as xp:
            judge = self._selection.on(xp)
            labels = self._image(xp, judge.label, np.int32)
            self.labels_ = split(labels, self._part_shapes)
            self.probabilities_, self.outlier_scores_ = (
                split(self._image(xp, score, hierarchy.cores.dtype), self._part_shapes)
                for score in (judge.probability, judge.outlier_score)
            )
        self.__dict__.pop("cluster_centers_", None)
        if pixels is not None:
            space = hierarchy.embedding.space
            self.cluster_centers_ = mean_spectra(pixels, space, labels, self.n_clusters_)

    def _image(self, xp: Any, judge: Callable[[Any, Array, Array], Array], dtype: Any) -> Array:
        if self._reach is None:  # judging the points in their own order reads memory in order
            points = xp.arange(self.n_samples_ + 1, dtype=np.int32)
            points[-1] = -1
            verdicts = judge(xp, points, xp.zeros(1, self._hierarchy.cores.dtype))
            return verdicts.astype(dtype, copy=False)[self._anchors]
        anchors, reach = self._anchors.reshape(-1), self._reach.reshape(-1)
        image = xp.empty(len(anchors), dtype)
        for run in runs(len(image), max(self.n_samples_ // 2, len(image) // _PIECES)):  # for memory
            rows = slice(run.start, run.stop)
            image[rows] = judge(xp, anchors[rows], reach[rows])
        return image.reshape(self._anchors.shape)

    def _in_points(self, size: int | float) -> int:
        return _in_points(size, self._anchors.size - self.n_excluded_, self.n_samples_)

    def _check_parameters(self) -> None:
        _check_size("min_cluster_size", self.min_cluster_size, 2)
        if self.max_cluster_size is not None:
            _check_size("max_cluster_size", self.max_cluster_size, 1)
        check_count("min_samples", self.min_samples, or_none=True)
        check_count("max_samples", self.max_samples, or_none=True, least=2)
        check_choice("cluster_selection_method", self.cluster_selection_method, ("eom", "leaf"))
        _check_distance("cluster_selection_epsilon", self.cluster_selection_epsilon)
        check_choice("allow_single_cluster", self.allow_single_cluster, (False, True))
        wanted = self.n_components
        if not (wanted is None or is_count(wanted) or is_auto(wanted)):
            raise InputError(f'n_components must be "auto", a count or None, not {wanted!r}.')


def _in_points(size: int | float, n_valid: int, n_points: int) -> int:
    """Turn a least size in the cube's pixels, or a share of them, into points of the tree."""
    n_pixels = max(2, math.ceil(round(size * n_valid, 6))) if size < 1 else int(size)
    return max(-(-n_pixels * n_points // n_valid), min(n_pixels, _LEAST_IN_SAMPLE))


def _check_size(name: str, size: Any, least: int) -> None:
    if not ((is_count(size) and size >= least) or (isinstance(size, Real) and 0 < float(size) < 1)):
        raise InputError(
            f"{name} must be a count from {least} up or a share between 0 and 1, not {size!r}."
        )


def _check_distance(name: str, distance: Any) -> None:
    if not (isinstance(distance, Real) and float(distance) >= 0):
        raise InputError(f"{name} must be a distance from 0 up, not {distance!r}.")
