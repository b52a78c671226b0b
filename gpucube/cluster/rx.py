"""Reed and Yu's anomaly detector, with one ellipsoid for the background or several."""

import copy
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpucube.backends.protocol import Array, Backend, Memory, Tile
from gpucube.cluster.kmeans import partition
from gpucube.cube import Cube
from gpucube.decomposition.linear import check_varies
from gpucube.engine.bands import choose_bands, no_valid_pixel, widened
from gpucube.engine.ellipsoids import Ellipsoids, Mahalanobis
from gpucube.engine.estimator import Transformer, for_each_cube
from gpucube.engine.groups import group_moments, wide_moments
from gpucube.engine.moments import Moments
from gpucube.engine.parameters import check_count, random_state_of
from gpucube.engine.results import Result
from gpucube.engine.saving import storable
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Mapping
from gpucube.errors import InputError

_LEAST_SHARE = 0.05  # of an even part of the pixels: a smaller cluster may be the anomalies
_ROUNDS = 30  # of k-means


@storable
class RX(Transformer):
    """`transform` gives each pixel's squared Mahalanobis distance from the background.

    Parameters
    ----------
    n_ellipsoids : int, default 1
        More part the pixels by k-means, and the nearest counts. A cluster gets none if it is so
        small that it could be an anomaly, or has under two pixels for each band.
    random_state : int, RandomState or None
        For k-means.
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.

    Attributes
    ----------
    means_, covariances_ : (ellipsoids, bands) and (ellipsoids, bands, bands) arrays
        NaN in bad bands.
    rank_ : int
        The directions in which the pixels vary, and the background's mean score.
    n_samples_, n_excluded_ : int
    """

    def __init__(
        self,
        n_ellipsoids: int = 1,
        *,
        random_state: Any = None,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_ellipsoids = n_ellipsoids
        self.random_state = random_state
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to a Cube, a path or a (..., bands) array, or to a list of them."""
        check_count("n_ellipsoids", self.n_ellipsoids, 256)
        random, wanted = random_state_of(self.random_state), self.n_ellipsoids
        with self._open(X) as pixels:
            good = choose_bands(pixels, pixels.cube.good_bands)
            if wanted == 1:
                parts = [wide_moments(pixels, good)]
            else:
                labels = partition(pixels, wanted, _ROUNDS, random)[1]
                parts = group_moments(pixels, good, labels, wanted)
            if not (count := sum(part.count for part in parts)):
                raise no_valid_pixel()
            least = max(_LEAST_SHARE * count / len(parts), 2 * good.sum())
            large = [part for part in parts if part.count >= least]
            self._solve(large or [reduce(Moments.merged, parts)])
            self._record(pixels, good)
        self.n_samples_, self.n_excluded_ = count, pixels.count - count
        return self

    def merge(self, other: "RX", *, keep_apart: bool = False) -> "RX":
        """A new model of both backgrounds, in the bands that are good in both.

        Two single ellipsoids become the one that a fit to both cubes gives, unless `keep_apart`.
        """
        if not isinstance(other, RX):
            raise InputError(f"merge takes another fitted RX, not a {type(other).__name__}.")
        for model in (self, other):
            check_is_fitted(model, "good_bands_")
        blank = np.empty((0, other.n_features_in_))
        self._check_fitted_on(
            Cube(blank, other.wavelengths_, wavelength_units=other.wavelength_units_)
        )
        merged, good = copy.copy(self), self.good_bands_ & other.good_bands_
        if not good.any():
            raise InputError("No band is good in both models: fit them with the same good_bands.")
        parts = [part.restricted(good[part.good_bands]) for part in self._moments + other._moments]
        merged._solve(parts if keep_apart or len(parts) > 2 else [parts[0].merged(parts[1])])
        merged.good_bands_, merged.n_ellipsoids = good, len(merged._moments)
        merged.n_samples_ += other.n_samples_
        merged.n_excluded_ += other.n_excluded_
        return merged

    @for_each_cube
    def score_samples(self, X: Any, *, out: Any = None, overwrite: bool = False) -> Any:
        """Minus the score, with no band axis: lower is stranger, as in scikit-learn's detectors."""
        return self._mapped(X, lambda p: self._scores(p, -1), Result("minus RX", out), overwrite)

    @property
    def covariances_(self) -> np.ndarray:
        good, own = self.good_bands_, np.array([m.matrix() / (m.count - 1) for m in self._moments])
        return widened(widened(own, good, np.nan).swapaxes(1, 2), good, np.nan)

    def _transform(self, pixels: Spectra, out: Any, overwrite: bool) -> Any:
        return self._mapped(pixels, lambda p: self._scores(p, 1), Result(["RX"], out), overwrite)

    def _scores(self, pixels: Spectra, sign: int) -> Mapping:
        return _Least(self._ellipsoids.distances(pixels), sign)

    def _solve(self, parts: list[Moments]) -> None:
        check_varies(whole := reduce(Moments.merged, parts))
        white, good = whole.whitening(), whole.good_bands
        if not white.size:
            raise InputError("The pixels differ only by rounding: pass a cube that varies.")
        if whole.count <= white.shape[1] + 1:
            raise InputError(
                f"With only {whole.count} pixels for {good.sum()} bands, all would score the same: "
                "reduce the bands first, as with PCA."
            )
        weights = [white] if len(parts) == 1 else [_whitening(p, whole, white) for p in parts]
        unbiased = [own * np.sqrt(1 - 1 / p.count) for own, p in zip(weights, parts, strict=True)]
        means = np.array([part.mean for part in parts])
        self._moments, self._ellipsoids = parts, Ellipsoids.of(good, means, unbiased)
        self.means_, self.rank_ = widened(means, good, np.nan), white.shape[1]
        self._n_features_out = 1


def _whitening(part: Moments, whole: Moments, white: np.ndarray) -> np.ndarray:
    """Where only this part is flat, it is as thin as rounding: or all pixels would lie in it."""
    rounding = (whole.mean**2 + whole.variances + part.mean**2) * whole.eps**2
    covariance = part.covariance_along(white) + (white.T * rounding) @ white
    values, axes = np.linalg.eigh(covariance)
    return white @ axes / np.sqrt(values.clip(1e-13))


@dataclass(frozen=True)
class _Least(Mapping):
    label = "Scoring"
    width = 1
    distances: Mahalanobis
    sign: int

    def memory(self, backend: Backend) -> Memory:
        return self.distances.memory(backend).plus(Memory(8 * (self.distances.width + 2)))

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        out[:, 0] = self.sign * self.distances.new(backend, tile, out.dtype).min(axis=1)
