"""k-means clustering by exact Lloyd iterations."""

import warnings
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpucube.backends import to_host
from gpucube.cluster.centroids import Centroids
from gpucube.cluster.lloyd import HandedLloyd, Lloyd, check_enough_pixels, inertia_of
from gpucube.cluster.seeding import Seeder
from gpucube.cluster.space import Space
from gpucube.engine.bands import choose_bands
from gpucube.engine.joined import split
from gpucube.engine.parameters import (
    aligned_spectra,
    check_choice,
    check_count,
    check_real,
    is_auto,
    is_count,
    random_state_of,
)
from gpucube.engine.saving import storable
from gpucube.engine.spectra import Spectra
from gpucube.engine.weights import image_of_weights
from gpucube.errors import InputError

MAX_CLUSTERS = 16384


@storable
class KMeans(Centroids):
    """k-means. Every iteration is exact, on all pixels; only the seeding uses a sample.

    Parameters
    ----------
    n_clusters : int, default 8
        At most 16,384.
    init : "k-means++", "random" or (n_clusters, bands) array, default "k-means++"
    n_init : int or "auto", default "auto"
        How many starts to keep the best of. "auto" is 10 for "random", and else 1.
    max_iter : int, default 300
    tol : float, default 1e-4
        Stop once the centres' squared moves sum to this share of the bands' mean variance.
    metric : {"euclidean", "cosine"}, default "euclidean"
        "cosine" clusters by shape. Its centres have unit length, its distance is one minus the
        cosine, and it treats a spectrum of zeros as no-data.
    random_state : int, RandomState or None
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.

    Attributes
    ----------
    cluster_centers_ : (n_clusters, bands) array
        NaN in bad bands.
    labels_ : int32 array of the input's spatial shape
        -2 for no-data. It lies where the input does. A list of cubes gives a list.
    inertia_ : float
        The weighted sum of squared distances, or of cosine distances, to the nearest centre.
    n_iter_, n_excluded_ : int
    stop_reason_ : "no label changed", "tol" or "max_iter"
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        metric: str = "euclidean",
        random_state: Any = None,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.metric = metric
        self.random_state = random_state
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to a Cube, a path, an array or a list of them.

        `sample_weight` has the spatial shape, or is flat; or it lists one such for each cube.
        """
        self._fit(X, sample_weight)
        self._warn()
        return self

    def _fit(self, X: Any, sample_weight: Any) -> Self:
        """It does not warn, for methods to which any partition will do."""
        self._check_parameters()
        random = random_state_of(self.random_state)
        with self._open(X) as pixels:
            cube = pixels.cube
            check_enough_pixels(cube.n_pixels, self.n_clusters)
            weights, weight_unit = image_of_weights(sample_weight, cube)
            if pixels.stages and not pixels.backend.library:
                pixels.keep()  # or the starts would compute them too
            good = choose_bands(pixels, cube.good_bands)
            space = Space.of(pixels, good, self.metric == "cosine")
            job, library = (pixels, space, weights), pixels.backend.library
            lloyd = HandedLloyd(library, *job) if library else Lloyd(*job)
            starts = list(self._starts(pixels, space, weights, random))
            if not library:
                pixels.keep()
            runs = [lloyd.run(start, self.max_iter, self.tol) for start in starts]
            best = min(runs, key=lambda run: run.inertia)
            if best is not runs[-1]:
                lloyd.label(best.centres)
            self.labels_ = split(lloyd.image(), cube.part_shapes)
        self._record(pixels, good)
        self._space, self._n_features_out = space, self.n_clusters
        self.cluster_centers_ = space.outside(best.centres)
        self.inertia_ = space.inertia(best.inertia) * weight_unit
        self.n_iter_, self.stop_reason_ = best.n_iter, best.stop_reason
        self.n_excluded_ = cube.n_pixels - lloyd.n_valid
        self._n_found = int(np.count_nonzero(best.counts))
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return `labels_`."""
        return self._fit_labels(X, sample_weight=sample_weight)

    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        out: Any = None,
        overwrite: bool = False,
    ) -> Any:
        """Fit, and return each pixel's distance from each centre."""
        return self._fit_transform(X, out, overwrite, sample_weight=sample_weight)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of these pixels."""
        with self._open(X) as pixels:
            weights, weight_unit = image_of_weights(sample_weight, pixels.cube)
            decoding, centres = self._against(pixels)
            inertia = inertia_of(pixels, decoding, centres, weights)
        return -self._space.inertia(inertia) * weight_unit

    def _starts(self, pixels: Spectra, space: Space, weights: Any, random: Any) -> Iterator[Any]:
        if not isinstance(self.init, str):
            yield self._given_centres(pixels, space)
            return
        seeder = Seeder(pixels, space, weights, self.n_clusters, random)
        usual = 10 if self.init == "random" else 1
        for _ in range(usual if self.n_init == "auto" else int(self.n_init)):
            yield seeder.at_random() if self.init == "random" else seeder.far_apart()

    def _given_centres(self, pixels: Spectra, space: Space) -> np.ndarray:
        shape = self.n_clusters, len(space.good_bands)
        centres = aligned_spectra(self.init, pixels.cube, "init", allow_infinity=True)
        if centres.shape != shape:
            raise InputError(f'init must be "k-means++", "random" or numbers of shape {shape}.')
        if not np.isfinite(points := space.inside(centres)).all():
            raise InputError("init must be finite in the good bands, and not all 0 for cosines.")
        return points

    def _check_parameters(self) -> None:
        check_count("n_clusters", self.n_clusters, MAX_CLUSTERS)
        if isinstance(self.init, str):
            check_choice("init", self.init, ("k-means++", "random"))
        if not (is_count(self.n_init) or is_auto(self.n_init)):
            raise InputError(f'n_init must be "auto" or a count, not {self.n_init!r}.')
        check_count("max_iter", self.max_iter)
        check_real("tol", self.tol)
        check_choice("metric", self.metric, ("euclidean", "cosine"))

    def _warn(self) -> None:
        if (n_found := self.__dict__.pop("_n_found")) < self.n_clusters:
            message = (
                f"Only {n_found} distinct clusters were found, not {self.n_clusters}: "
                "the cube may have too few distinct spectra."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        elif self.stop_reason_ == "max_iter":
            message = f"k-means had not converged after {self.max_iter} iterations: raise max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)


def partition(
    pixels: Spectra, count: int, max_iter: int, random: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Rough clusters for another method: their centres, and one image of all labels on the host."""
    model = KMeans(count, max_iter=max_iter, random_state=random)._fit(pixels, None)
    if not pixels.cube.part_shapes:
        return model.cluster_centers_, to_host(model.labels_)
    return model.cluster_centers_, np.concatenate([to_host(p).reshape(-1) for p in model.labels_])
