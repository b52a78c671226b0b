"""Calibration from the joint moments of spectra and amounts."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from gpucube.decomposition.linear import Linear, check_varies
from gpucube.engine.bands import choose_bands, widened
from gpucube.engine.eigen import peak_signs
from gpucube.engine.estimator import for_each_cube
from gpucube.engine.groups import is_known, joint_moments
from gpucube.engine.moments import Moments
from gpucube.engine.parameters import check_choice, check_count, check_enough
from gpucube.engine.results import Result
from gpucube.engine.saving import storable
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Affine, Mapping, Projection
from gpucube.engine.weights import image_of_weights
from gpucube.supervised.targets import amounts_in


class _Calibration(RegressorMixin, Linear, ABC):
    n_components: Any
    scale: bool

    @abstractmethod
    def _solve(self, bands: Moments, cross: np.ndarray) -> tuple[np.ndarray, ...]:
        """From scaled moments: (bands, k) weights, (k, bands) shapes and (k, targets) slopes."""

    def fit(self, X: Any, y: Any) -> Self:
        """`y` has the cube's spatial shape, or one more axis for several targets.

        It is NaN where they are unknown. It may be a Cube or a path; or a list, as X is.
        """
        check_count("n_components", self.n_components, or_none=True)
        check_choice("scale", self.scale, (False, True))
        with self._open(X) as pixels:
            amounts, self._has_axis = amounts_in(y, pixels.cube)
            good = choose_bands(pixels, pixels.cube.good_bands)
            both, n_bands = joint_moments(pixels, good, amounts), int(good.sum())
            is_band, units = np.arange(len(both.mean)) < n_bands, np.ones(len(both.mean))
            check_varies(bands := both.restricted(is_band))
            check_enough("n_components", self.n_components or 1, bands)
            if self.scale:  # a constant column must not pass its rounding off as signal
                spreads = np.sqrt(both.variances * both.count / (both.count - 1))
                units = np.where(both.resolved, spreads, np.inf)
            cross = both.divided(units).cross(is_band)
            weights, shapes, slopes = self._solve(bands.divided(units[is_band]), cross)
            weights, units = weights / units[is_band, None], np.where(units < np.inf, units, 0)
            self._settle(good, bands.mean, weights, shapes * units[is_band])
            self._record(pixels, good)
        self.coef_, self.intercept_ = (
            (self._weights @ slopes * units[~is_band]).T,
            both.mean[~is_band],
        )
        self._centred = self.coef_, self.intercept_
        self.n_samples_, self.n_excluded_ = both.count, both.n_excluded
        self._describe()
        return self

    @abstractmethod
    def _describe(self) -> None:
        """Give the fitted arrays the names and forms that scikit-learn's have."""

    @for_each_cube
    def predict(self, X: Any, *, out: Any = None, overwrite: bool = False) -> Any:
        """Each pixel's amounts, in the form that `y` had. See `transform` for `out`."""
        check_is_fitted(self, "good_bands_")
        names = [f"target {k + 1}" for k in range(len(self._centred[1]))]
        return self._mapped(
            X, self._amounts, Result(names if self._has_axis else "target", out), overwrite
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² over the valid pixels whose amounts are known, and its mean over the targets."""
        with self._open(X) as pixels:
            self._check_fitted_on(cube := pixels.cube)
            truth, found = (
                amounts_in(y, cube)[0],
                cube.order.image(pixels.collect(self._amounts(pixels))),
            )
            weights = image_of_weights(sample_weight, cube)[0]
        if not (known := is_known(truth) & is_known(found)).any():
            return np.nan
        weights = None if weights is None else weights[known]
        # scikit-learn computes in the predictions' dtype, whose range the squares may leave.
        truth, found = (values[known].astype(float) for values in (truth, found))
        return float(r2_score(truth, found, sample_weight=weights))

    def _amounts(self, pixels: Spectra) -> Mapping:
        slopes, means = self._centred
        unit = (
            2.0 ** np.frexp(np.sqrt(np.abs(slopes).max()))[1]
        )  # float32 may hold only half of them
        decoding = pixels.decoding(self.good_bands_, self.mean_, 1 / unit)
        return Affine.of(Projection.of(decoding, slopes.T / unit), means)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.regressor_tags.poor_score = True
        return tags


@storable
class PLS(_Calibration):
    """Partial least squares regression, as scikit-learn's `PLSRegression`, in one pass.

    Parameters
    ----------
    n_components : int or None, default 2
        None is as many as the cube allows.
    scale : bool, default True
        Divide each band and target by its standard deviation first.
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.

    Attributes
    ----------
    coef_, intercept_
        As in scikit-learn: a prediction is `(pixel - mean_) @ coef_.T + intercept_`.
    x_weights_, x_loadings_, x_rotations_, y_loadings_
        As in scikit-learn. They are 0 for components that find nothing left to explain.
    mean_, n_samples_, n_excluded_
    """

    _score_name = "PLS"

    def __init__(
        self,
        n_components: int | None = 2,
        *,
        scale: bool = True,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.scale = scale
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def _solve(self, bands: Moments, cross: np.ndarray) -> tuple[np.ndarray, ...]:
        """Dayal and MacGregor's kernel algorithm (1997), which deflates only the cross moments."""
        count = self.n_components or min(bands.count, len(cross))
        weights, rotations, loadings = np.zeros((3, count, len(cross)))
        slopes, least = np.zeros((count, cross.shape[1])), 1e-13 * np.linalg.norm(cross)
        for k in range(count):
            weight = np.linalg.svd(cross, full_matrices=False)[0][:, 0]
            weight *= peak_signs(weight[None])
            rotation = weight - loadings @ weight @ rotations
            squares = rotation @ (reach := bands.times(rotation))
            if np.linalg.norm(cross) <= least or squares / bands.count <= bands.blurring(
                rotation[:, None]
            ):
                break
            weights[k], rotations[k] = weight, rotation
            loadings[k], slopes[k] = reach / squares, rotation @ cross / squares
            cross = cross - np.outer(reach, slopes[k])
        good = bands.good_bands[: -cross.shape[1]]
        found = (widened(rows, good, 0.0).T for rows in (weights, loadings, rotations))
        (self.x_weights_, self.x_loadings_, self.x_rotations_), self.y_loadings_ = found, slopes.T
        return rotations.T, loadings, slopes

    def _describe(self) -> None:
        pass


@storable
class PCR(_Calibration):
    """Least squares on the leading principal components.

    Parameters
    ----------
    n_components : int or None, default None
        None is all in which the pixels vary, which makes it inverse least squares.
    scale : bool, default False
        Divide each band by its standard deviation first.
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.

    Attributes
    ----------
    coef_, intercept_
        As in scikit-learn's `LinearRegression`: a prediction is `pixel @ coef_.T + intercept_`.
    components_ : (n_components_, bands) array
    mean_, n_samples_, n_excluded_
    """

    _score_name = "PC"

    def __init__(
        self,
        n_components: int | None = None,
        *,
        scale: bool = False,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.scale = scale
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def _solve(self, bands: Moments, cross: np.ndarray) -> tuple[np.ndarray, ...]:
        values, axes = bands.axes(self.n_components or min(bands.count, len(cross)))
        varies = values > bands.rounding(axes)
        slopes = axes @ cross / np.where(varies, values * bands.count, np.inf)[:, None]
        kept = varies if self.n_components is None else slice(None)
        self.components_ = widened(axes[kept], bands.good_bands[: -cross.shape[1]], 0.0)
        return axes[kept].T, axes[kept], slopes[kept]

    def _describe(self) -> None:
        good = self.good_bands_
        self.intercept_ = self.intercept_ - self.coef_[:, good] @ self.mean_[good]
        if not self._has_axis:
            self.coef_, self.intercept_ = self.coef_[0], self.intercept_[0]
