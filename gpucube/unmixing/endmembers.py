"""A scene's materials and their fractions, by the method that suits the scene."""

from typing import Any, Self

import numpy as np

from gpucube.backends.host.least_squares import MAX_UNKNOWNS
from gpucube.decomposition.noise import uneven_noise
from gpucube.engine.bands import widened
from gpucube.engine.estimator import Transformer, for_each_cube
from gpucube.engine.parameters import check_choice, check_count, check_enough, random_state_of
from gpucube.engine.results import Result, deliver
from gpucube.engine.saving import storable
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Mapping, Projection, Residual, Then
from gpucube.engine.summation import moments_of
from gpucube.unmixing.fractions import Fractions, SideBySide
from gpucube.unmixing.nnls import unmixing
from gpucube.unmixing.robust import robust_search
from gpucube.unmixing.situation import Situation
from gpucube.unmixing.vca import VCA

METHODS = ("auto", "pure", "typical", "facets")


@storable
class Endmembers(Transformer):
    """The spectra of a scene's materials. `transform` gives their fractions, which sum to one.

    Parameters
    ----------
    n_endmembers : int or None, default None
        None uses `estimate_rank`.
    method : {"auto", "pure", "typical", "facets"}, default "auto"
        "pure" takes VCA's spectra, and suits clean mixtures with pure pixels. "typical" averages
        each material's nearly pure pixels, and suits real scenes, whose materials vary. "facets"
        fits the cone of the mixtures, and needs no pure pixel. "auto" tells from the data.
    random_state : int, RandomState or None
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.

    Attributes
    ----------
    endmembers_ : (n_endmembers_, bands) array
        In the cube's units, with NaN in bad bands.
    method_ : str
        The method that was used.
    uncertainty_ : (n_endmembers_,) array
        About how far each spectrum may be from the truth, as a spectral angle in radians.
    peaks_ : (n_endmembers_,) array
        A material's part of a pixel's brightness is its amount times this. Where materials vary,
        it is the spectrum's highest value, and in clean mixtures it is the same for all.
    sum_to_one_ : bool
        Whether the scene's brightness is constant, so that the fit itself makes the sum one.
    noise_ : (bands,) array
        Each band's relative noise, by which it is weighted. It is 1 where the noise is even.
    vca_ : VCA
        The start, with its `indices_`, `snr_` and `n_screened_`.
    n_excluded_ : int
        How many pixels were left out as no-data.
    """

    def __init__(
        self,
        n_endmembers: int | None = None,
        *,
        method: str = "auto",
        random_state: Any = None,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_endmembers = n_endmembers
        self.method = method
        self.random_state = random_state
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to a Cube, a path or a (..., bands) array, or to a list of them."""
        check_choice("method", self.method, METHODS)
        check_count("n_endmembers", wanted := self.n_endmembers, MAX_UNKNOWNS, or_none=True)
        random = random_state_of(self.random_state)
        with self._open(X) as pixels:
            pixels.expect_passes()
            check_enough("n_endmembers", wanted or 1, moments := moments_of(pixels))
            good, weighted, noise = moments.good_bands, pixels, uneven_noise(moments)
            if noise is None:
                noise = np.ones(len(moments.mean))
            else:
                noise /= np.median(noise)
                weighted, moments = (
                    pixels.divided(widened(noise, good, 1.0)),
                    moments.divided(noise),
                )
            found = robust_search(weighted, moments, wanted, random)
            estimate = (situation := Situation(found)).estimate(self.method)
            if situation.has_surplus and self.method == "auto":
                fewer = Situation(robust_search(weighted, moments, situation.n_supported, random))
                if (own := fewer.estimate("auto")).method == "facets":
                    estimate = situation.with_surplus(own)
            self._record(pixels, good)
            settings = {key: value for key, value in self.get_params().items() if key != "method"}
            self.vca_ = VCA(**settings)._adopt(pixels, moments, found)
        self.noise_ = widened(noise, good, np.nan)
        self.vca_.endmembers_ *= self.noise_
        self.endmembers_ = widened(estimate.spectra * noise, good, np.nan)
        self.n_endmembers_ = self._n_features_out = len(self.endmembers_)
        self.method_, self.uncertainty_ = estimate.method, estimate.uncertainties
        peaks = np.nanmax(np.abs(self.endmembers_), axis=1)
        self.peaks_ = np.full_like(peaks, peaks.mean()) if estimate.is_scaled else peaks
        self.sum_to_one_, self.n_excluded_ = estimate.is_flat, moments.n_excluded
        return self

    @for_each_cube
    def brightness(self, X: Any, *, out: Any = None, overwrite: bool = False) -> Any:
        """Each pixel's brightness, in the cube's units: its amounts times `peaks_`, summed."""
        return self._mapped(X, self._brightness, Result("brightness", out), overwrite)

    @for_each_cube
    def residual(self, X: Any, *, out: Any = None, overwrite: bool = False) -> Any:
        """Each pixel's distance from its mixture: the Euclidean norm over the good bands."""
        return self._mapped(X, self._residual, Result("residual", out), overwrite)

    @for_each_cube
    def unmix(
        self,
        X: Any,
        *,
        out: Any = None,
        brightness_out: Any = None,
        residual_out: Any = None,
        overwrite: bool = False,
    ) -> tuple[Any, ...]:
        """Return what `transform`, `brightness` and `residual` do, from one pass."""
        with self._open(X) as pixels:
            self._check_fitted_on(pixels.cube)
            parts = self._fractions(pixels), self._brightness(pixels), self._residual(pixels)
            others = Result("brightness", brightness_out), Result("residual", residual_out)
            step = SideBySide(parts, self.n_endmembers_ + 2)
            return tuple(deliver(pixels, step, self._named(out), *others, overwrite=overwrite))

    def _transform(self, pixels: Spectra, out: Any, overwrite: bool) -> Any:
        self._check_fitted_on(pixels.cube)
        return deliver(pixels, self._fractions(pixels), self._named(out), overwrite=overwrite)[0]

    def _named(self, out: Any) -> Result:
        return Result([f"endmember {k + 1}" for k in range(self.n_endmembers_)], out)

    def _amounts(self, pixels: Spectra, sum_to_one: bool, with_residual: bool = False) -> Any:
        spectra, good = self.endmembers_, self.good_bands_
        return unmixing(pixels, spectra, good, sum_to_one, with_residual, self.noise_[good])

    def _fractions(self, pixels: Spectra) -> Mapping:
        if self.sum_to_one_:
            return self._amounts(pixels, True)
        peaks = (self.peaks_ / (self.peaks_.max() or 1)).astype(pixels.real)
        return Fractions(self._amounts(pixels, False), peaks, len(peaks))

    def _brightness(self, pixels: Spectra) -> Mapping:
        total = Projection.plain(self.peaks_[:, None], pixels.real)
        return Then.of(self._amounts(pixels, False), total, pixels.real)

    def _residual(self, pixels: Spectra) -> Mapping:
        return Residual(self._amounts(pixels, self.sum_to_one_, with_residual=True))
