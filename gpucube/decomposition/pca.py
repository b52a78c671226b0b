"""Principal component analysis from one pass of moments."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpucube.backends.protocol import Array, Backend, Memory, Tile
from gpucube.decomposition.linear import rebuilt_spectra
from gpucube.decomposition.noise import band_noise
from gpucube.engine.bands import widened
from gpucube.engine.estimator import Transformer, for_each_cube
from gpucube.engine.moments import Moments
from gpucube.engine.parameters import check_choice, check_enough, is_count
from gpucube.engine.results import Result, deliver
from gpucube.engine.saving import storable
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Mapping, Projection, Total, WithResidual
from gpucube.engine.summation import measure, moments_by, moments_of
from gpucube.errors import InputError


@storable
class PCA(Transformer):
    """Principal component analysis, exact and in one pass.

    Parameters
    ----------
    n_components : int, float or None, default None
        How many components to keep; or, between 0 and 1, the share of the variance that they must
        exceed. None keeps all.
    whiten : bool, default False
        Scale the scores to unit variance. Components that hold only rounding score 0.
    standardize : bool or "noise", default False
        Divide each band by its standard deviation first, as `StandardScaler` does. "noise"
        divides it by its noise, which suits counts and bands of uneven quality.
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.

    Attributes
    ----------
    components_ : (n_components_, bands) array
        0 in bad bands. The largest entry of each is positive.
    mean_, scale_ : (bands,) arrays
        NaN in bad bands. `scale_` is 1 unless standardising.
    explained_variance_, explained_variance_ratio_, singular_values_, noise_variance_
        As in scikit-learn.
    n_samples_, n_excluded_ : int
        How many pixels took part, and how many were left out as no-data.
    """

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        whiten: bool = False,
        standardize: bool | str = False,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.standardize = standardize
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to a Cube, a path or a (..., bands) array, or to a list of them."""
        self._check_parameters()
        with self._open(X) as pixels:
            library = pixels.backend.library
            moments = moments_by(library, pixels) if library else moments_of(pixels)
            return self._fit_moments(pixels, moments)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add pixels to the fit. The result is that of one fit to all of them.

        The first batch chooses the good bands, and needs at least `n_components` valid pixels.
        """
        self._check_parameters()
        with self._open(X) as pixels:
            if library := pixels.backend.library:
                raise library.lacks("fit PCA in batches")
            if not hasattr(self, "good_bands_"):
                return self.fit(pixels)
            self._check_fitted_on(pixels.cube)
            return self._fit_moments(
                pixels, self._moments.merged(measure(pixels, self.good_bands_))
            )

    @for_each_cube
    def inverse_transform(self, X: Any, *, out: Any = None, overwrite: bool = False) -> Any:
        """Turn (..., n_components_) scores back into spectra, which are NaN in bad bands."""
        check_is_fitted(self, "good_bands_")
        spectra = self.components_ * self.scale_ * self._score_units()[:, None]
        return rebuilt_spectra(self, X, spectra, self.mean_, out, overwrite)

    @for_each_cube
    def score_samples(self, X: Any, *, out: Any = None, overwrite: bool = False) -> Any:
        """Each pixel's log-likelihood under probabilistic PCA (Tipping and Bishop, 1999)."""
        with self._open(X) as pixels:
            step = self._likelihood(pixels)
            return deliver(pixels, step, Result("log-likelihood", out), overwrite=overwrite)[0]

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood of the valid pixels."""
        with self._open(X) as pixels:
            total, count = pixels.reduce(Total(self._likelihood(pixels), pixels.real))
        return float(total / count) if count else float("nan")

    def _check_parameters(self) -> None:
        wanted = self.n_components
        if not (
            wanted is None or is_count(wanted) or (isinstance(wanted, Real) and 0 < wanted < 1)
        ):
            raise InputError(
                f"n_components must be a count, a fraction between 0 and 1 or None, not {wanted!r}."
            )
        check_choice("whiten", self.whiten, (False, True))
        check_choice("standardize", self.standardize, (False, True, "noise"))

    def _fit_moments(self, pixels: Spectra, moments: Moments) -> Self:
        count, good = moments.count, moments.good_bands
        if count < 2:
            raise InputError("PCA needs two valid pixels, and got 1 sample: pass more spectra.")
        scale = np.ones(len(moments.mean))
        if self.standardize == "noise":
            scale = band_noise(moments)
        elif self.standardize:
            scale = np.where(moments.varying, np.sqrt(moments.variances), 1.0)
        scaled = moments.divided(scale) if self.standardize else moments
        total, most = scaled.variances.sum(), min(count, len(scale))
        n_components = self._count(scaled, most)
        values, axes = scaled.axes(n_components)
        unbiased = count / (count - 1)
        rounding = scaled.rounding(axes)
        self._moments, self._null = moments, values <= rounding
        self._floor = float(rounding.min()) or np.finfo(np.float32).tiny
        self._record(pixels, good)
        self.n_samples_, self.n_excluded_ = count, moments.n_excluded
        self.n_components_ = self._n_features_out = n_components
        self.mean_, self.scale_ = widened(moments.mean, good, np.nan), widened(scale, good, np.nan)
        self.components_ = widened(axes, good, 0.0)
        self.explained_variance_ = values * unbiased
        self.explained_variance_ratio_ = values / (total or 1.0)
        self.singular_values_ = np.sqrt(values * count)
        left = max(total - values.sum(), 0.0) * unbiased
        self.noise_variance_ = left / (most - n_components) if n_components < most else 0.0
        return self

    def _count(self, moments: Moments, most: int) -> int:
        if self.n_components is None:
            return most
        if self.n_components >= 1:
            check_enough("n_components", int(self.n_components), moments)
            return int(self.n_components)
        explained = np.cumsum(moments.eigenvalues())
        if not explained[-1]:
            return 1
        return min(
            int(np.searchsorted(explained, self.n_components * explained[-1], "right")) + 1, most
        )

    def _score_units(self) -> np.ndarray:
        if not self.whiten:
            return np.ones(self.n_components_)
        return np.where(self._null, 0.0, np.sqrt(self.explained_variance_))

    def _transform(self, pixels: Spectra, out: Any, overwrite: bool) -> Any:
        self._check_fitted_on(pixels.cube)
        units = self._score_units()
        weights = self.components_.T / np.where(units, units, np.inf)
        step = Projection.of(pixels.decoding(self.good_bands_, self.mean_, self.scale_), weights)
        names = [f"PC {k + 1}" for k in range(self.n_components_)]
        return deliver(pixels, step, Result(names, out), overwrite=overwrite)[0]

    def _likelihood(self, pixels: Spectra) -> "_Likelihood":
        self._check_fitted_on(pixels.cube)
        good = self.good_bands_
        n_left = int(good.sum()) - self.n_components_
        # Variances that are only rounding would make the density infinite.
        noise = max(self.noise_variance_, self._floor)
        variances = np.maximum(self.explained_variance_, noise)
        log_volume = np.log(variances).sum() + n_left * np.log(noise)
        constant = (
            -(log_volume + good.sum() * np.log(2 * np.pi)) / 2 - np.log(self.scale_[good]).sum()
        )
        decoding = pixels.decoding(good, self.mean_, self.scale_ * np.sqrt(noise))
        scores = Projection.of(decoding, self.components_.T * np.sqrt(noise / variances))
        spectra = self.components_ * np.sqrt(variances / noise)[:, None]
        return _Likelihood(WithResidual.of(scores, decoding, spectra), float(constant), n_left > 0)


@dataclass(frozen=True)
class _Likelihood(Mapping):
    label = "Scoring"
    width = 1
    whitened: WithResidual
    constant: float
    has_noise: bool

    def memory(self, backend: Backend) -> Memory:
        return self.whitened.memory(backend).plus(Memory(32))

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        scores, norms = self.whitened.parts(backend, tile)
        distances = backend.squared_norms(scores)
        if self.has_noise:
            distances += norms * norms
        out[:, 0] = self.constant - distances / 2
