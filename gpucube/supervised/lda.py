"""Linear discriminant analysis, from each class's moments."""

from dataclasses import replace
from functools import reduce
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpucube.engine.bands import choose_bands, widened
from gpucube.engine.eigen import peak_signs
from gpucube.engine.estimator import Transformer
from gpucube.engine.groups import group_moments
from gpucube.engine.moments import Moments
from gpucube.engine.parameters import check_count
from gpucube.engine.results import Result
from gpucube.engine.saving import storable
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Affine, Mapping, Projection
from gpucube.errors import InputError
from gpucube.supervised.classifier import Probabilistic
from gpucube.supervised.shrinkage import check_shrinkage, inverse_root, pooled_covariance
from gpucube.supervised.targets import classes_in


@storable
class LDA(Probabilistic, Transformer):
    """Gaussian classes with one covariance. `transform` projects on the axes that part them best.

    Parameters
    ----------
    n_components : int or None, default None
        For `transform`. None is one fewer than the classes.
    shrinkage : float from 0 to 1, "auto" or None, default "auto"
        As with scikit-learn's solver "lsqr". Without it, few labels give an overfitted model.
    priors : (classes,) array, optional
        By default each class's share of the labelled pixels.
    unlabelled : optional
        A value of `y` whose pixels to ignore, such as 0.
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.

    Attributes
    ----------
    classes_, priors_, means_, xbar_, scalings_, coef_, intercept_, explained_variance_ratio_
        As in scikit-learn.
    class_counts_, n_samples_, n_excluded_
        The valid pixels of each class and of all, and the labelled ones that are no-data.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        shrinkage: float | str | None = "auto",
        priors: Any = None,
        unlabelled: Any = None,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.shrinkage = shrinkage
        self.priors = priors
        self.unlabelled = unlabelled
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> Self:
        """`y` has a class for each pixel: an array, a Cube or a path; or a list, as X is."""
        check_count("n_components", self.n_components, or_none=True)
        check_shrinkage(self.shrinkage)
        with self._open(X) as pixels:
            classes = classes_in(y, pixels.cube, self.unlabelled)
            good = choose_bands(pixels, pixels.cube.good_bands)
            everyone = group_moments(pixels, good, classes.places, len(classes.names))
            parts = self._keep_moments(classes, everyone)
            white = None
            if self.shrinkage:
                pooled = pooled_covariance(
                    pixels, classes.places, everyone, self.shrinkage, self.priors_
                )
                white = inverse_root(pooled)
            self._solve(
                np.array([part.mean for part in parts]),
                _within(parts) if white is None else white,
                good,
            )
            self._record(pixels, good)
        return self

    def _solve(self, means: np.ndarray, white: np.ndarray, good: np.ndarray) -> None:
        most = min(len(means) - 1, white.shape[1])
        if (count := self.n_components or most) > most:
            raise InputError(
                f"n_components={count} is more than the {most} axes that part these classes."
            )
        centre = self.priors_ @ means
        points = (means - centre) @ white
        _, sizes, axes = np.linalg.svd(np.sqrt(self.priors_)[:, None] * points, full_matrices=False)
        scalings = axes[:most] @ white.T
        self.scalings_ = widened(scalings * peak_signs(scalings)[:, None], good, 0.0).T
        self.explained_variance_ratio_ = sizes[:count] ** 2 / (np.sum(sizes**2) or 1)
        self.means_, self.xbar_ = widened(means, good, np.nan), widened(centre, good, np.nan)
        self._weights = widened(points @ white.T, good, 0.0)
        self._biases = self._log_priors() - np.sum(points**2, axis=1) / 2
        self.coef_, self.intercept_ = self._weights, self._biases - self._weights[:, good] @ centre
        if len(means) == 2:
            self.coef_, self.intercept_ = np.diff(self.coef_, axis=0), np.diff(self.intercept_)
        self._n_features_out = count

    def _product(self, pixels: Spectra, weights: np.ndarray) -> Projection:
        return Projection.of(pixels.decoding(self.good_bands_, self.xbar_), weights)

    def _log_joint(self, pixels: Spectra) -> Mapping:
        return Affine.of(self._product(pixels, self._weights.T), self._biases)

    def _transform(self, pixels: Spectra, out: Any, overwrite: bool) -> Any:
        check_is_fitted(self, "good_bands_")
        axes = self.scalings_[:, : self._n_features_out]
        result = Result([f"discriminant {k + 1}" for k in range(axes.shape[1])], out)
        return self._mapped(pixels, lambda p: self._product(p, axes), result, overwrite)


def _within(parts: list[Moments]) -> np.ndarray:
    """Whitens the pixels' departures from their classes' means."""
    centred = reduce(Moments.merged, [replace(part, mean=0 * part.mean) for part in parts])
    if not (white := centred.stored_as(reduce(Moments.merged, parts)).whitening()).size:
        raise InputError(
            "No class has two pixels that differ, so there is no covariance: label more than "
            "1 sample of each, or use NearestMean."
        )
    return white
