"""Vertex component analysis (Nascimento and Bioucas-Dias, 2005)."""

from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils import check_random_state

from gpucube.backends.host.least_squares import MAX_UNKNOWNS
from gpucube.decomposition.rank import rank_from
from gpucube.engine.estimator import Transformer, check_choice, check_enough, is_count
from gpucube.engine.moments import Moments
from gpucube.engine.pixels import Pixels, Spectra
from gpucube.engine.steps import Mapping, Total
from gpucube.engine.summation import measure, moments_of
from gpucube.errors import InputError
from gpucube.unmixing import screening, simplex
from gpucube.unmixing.nnls import NNLS, Residual, unmixing
from gpucube.unmixing.simplex import Corners, Geometry
from gpucube.unmixing.subspace import Noise, Subspace

_RESTARTS = 16
_SCREENINGS = 3
_FLAT = 1.5  # times the noise edge: up to here, the p-th principal component is only noise
_NOISE_RADIUS, _MISFIT_RADIUS = 1.5, 2.3  # standard deviations along each axis
_LARGEST_RADIUS = 0.4  # of the distance to the nearest other corner


class VCA(Transformer):
    """Endmembers: the spectra of the purest pixels. `transform` gives their NNLS abundances.

    Parameters
    ----------
    n_endmembers : int or None, default None
        None uses `estimate_rank`.
    method : {"robust", "classic"}, default "robust"
        "classic" is the published algorithm. "robust" keeps the largest simplex of many runs,
        averages the pixels near each corner, and sets dead and spiked pixels aside.
    random_state : int, RandomState or None
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.

    Attributes
    ----------
    endmembers_ : (n_endmembers_, bands) array
        Denoised by projection on the signal subspace. NaN in bad bands.
    indices_ : (n_endmembers_,) array
        The corner pixels, as row-major positions: see `numpy.unravel_index`.
    snr_ : float
        The estimated signal-to-noise ratio in dB; infinite if no noise is found.
    n_excluded_, n_screened_ : int
        How many pixels were left out as no-data, and how many as dead or spiked.
    """

    def __init__(
        self,
        n_endmembers: int | None = None,
        *,
        method: str = "robust",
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
        """Fit to a Cube, a path or a (..., bands) array."""
        check_choice("method", self.method, ("robust", "classic"))
        wanted = self.n_endmembers
        if wanted is not None and not (is_count(wanted) and wanted <= MAX_UNKNOWNS):
            raise InputError(f"n_endmembers must be None or 1 to {MAX_UNKNOWNS}, not {wanted!r}.")
        random = _random_state(self.random_state)
        with self._open(X) as pixels:
            pixels.expect_passes()
            moments = moments_of(pixels)
            check_enough("n_endmembers", wanted or 1, moments)
            if self.method == "classic":
                found = _classic(pixels, moments, wanted or rank_from(moments), random)
            else:
                found = _screened(pixels, moments, wanted, random)
        order = pixels.cube.order
        self._record(pixels, moments.good_bands)
        self.endmembers_ = found.subspace.spectra(found.corners.points)
        self.indices_ = np.ravel_multi_index(order.coordinates(found.corners.numbers), order.shape)
        self.n_endmembers_ = self._n_features_out = len(self.endmembers_)
        self.snr_ = found.noise.snr
        self.n_excluded_ = moments.n_excluded
        self.n_screened_ = moments.count - found.subspace.moments.count
        return self

    def _transform(self, pixels: Spectra, out: Any, overwrite: bool) -> Any:
        self._check_fitted_on(pixels.cube)
        return NNLS(self.endmembers_)._transform(pixels, out, overwrite)


class _Found(NamedTuple):
    corners: Corners
    subspace: Subspace
    noise: Noise


def _random_state(seed: Any) -> np.random.RandomState:
    try:  # scikit-learn would take None to mean NumPy's global generator, and advance it
        return np.random.RandomState() if seed is None else check_random_state(seed)
    except ValueError:
        raise InputError(
            f"random_state must be None, 0 to 2**32 - 1 or a RandomState, not {seed!r}."
        ) from None


def _through_origin(moments: Moments, axes: np.ndarray) -> Subspace:
    return Subspace.of(moments, np.zeros_like(moments.mean), axes)


def _classic(pixels: Spectra, moments: Moments, p: int, random: np.random.RandomState) -> _Found:
    variances, axes = moments.axes(p)
    noise = Noise.of(moments, variances)
    geometry = None
    if p == 1 or (noise.snr > 15 + 10 * np.log10(p) and moments.mean.any()):
        subspace = _through_origin(moments, moments.about_origin().axes(p)[1])
        points = pixels.derive(subspace.projection(pixels))
        if p == 1:
            return _Found(simplex.brightest(points), subspace, noise)
        if simplex.all_ahead(points, subspace.mean):  # the paper assumes it; negative data break it
            geometry = Geometry.projective(subspace.mean)
    if geometry is None:
        subspace = Subspace.of(moments, moments.mean, axes[:-1])
        points = pixels.derive(subspace.projection(pixels))
        geometry = Geometry.affine(np.eye(p - 1), subspace.mean, simplex.largest_norm(points))
    numbers, corners = simplex.vertex_components(points, geometry, random, 1)
    return _Found(Corners(numbers[0], corners[0]), subspace, noise)


def _screened(
    pixels: Spectra, moments: Moments, wanted: int | None, random: np.random.RandomState
) -> _Found:
    """Search, and start again without the dead or spiked pixels if one of them was picked."""
    for remaining in range(_SCREENINGS, -1, -1):
        p = wanted or rank_from(moments)
        search = _Search(pixels, moments, p, random)
        failed = search.failed_tests(pixels) if remaining else []
        if not failed:
            break
        for test in failed:
            pixels = pixels.without(test)
        moments = measure(pixels, moments.good_bands)
        if moments.count < max(p, search.moments.count * 0.01):  # then they were the data
            break
    return search.finish()


class _Search:
    """The largest simplex in each geometry that may suit the scene."""

    def __init__(
        self, pixels: Spectra, moments: Moments, p: int, random: np.random.RandomState
    ) -> None:
        self.moments = moments
        variances, axes = moments.axes(p)
        self.noise = Noise.of(moments, variances)
        if p > 1 and variances[-1] < _FLAT * self.noise.edge:  # the abundances sum to a constant
            spanned = np.linalg.qr(np.vstack([axes[:-1], moments.mean]).T)[0].T
            self.cone = _through_origin(moments, spanned)
            self.subspace, self.misfit = (
                Subspace.of(moments, moments.mean, axes[:-1]),
                variances[-1],
            )
        else:
            powers, spanned = moments.about_origin().axes(min(p + 1, len(moments.mean)))
            self.cone = self.subspace = _through_origin(moments, spanned[:p])
            self.misfit = powers[p:].sum()
        self.points = pixels.derive(self.subspace.projection(pixels))
        if p == 1:
            self.candidates = [simplex.brightest(self.points)]
            return
        self.candidates = []
        for geometry in self._geometries(axes[:-1]):
            runs = simplex.vertex_components(self.points, geometry, random, _RESTARTS)
            self.candidates.append(simplex.largest_simplex(self.points, geometry, runs))

    def _geometries(self, principal: np.ndarray) -> list[Geometry]:
        mean = self.subspace.mean
        affine = Geometry.affine(principal @ self.subspace.axes.T, mean, 1.0)
        # Rays from the origin meet the mean's hyperplane only if the data lie to one side of it.
        return [affine, Geometry.projective(mean)] if mean @ mean > 0.05 else [affine]

    def failed_tests(self, pixels: Spectra) -> list[Mapping]:
        any_dark = False
        if self.subspace is self.cone:  # dead pixels could join a dark material's average
            radius = screening.dark_radius(self.cone, self.noise)
            any_dark = simplex.count_near_origin(self.points, radius) > 0
        picks = np.concatenate([corners.numbers for corners in self.candidates])
        return screening.failed_tests(pixels, self.cone, self.noise, picks, any_dark)

    def finish(self) -> _Found:
        averaged = [self._averaged(corners) for corners in self.candidates]
        best = min(averaged, key=self._unexplained) if len(averaged) > 1 else averaged[0]
        return _Found(best, self.subspace, self.noise)

    def _averaged(self, corners: Corners) -> Corners:
        """A corner is pure, but also as noisy as can be: average the pixels that noise explains."""
        structured = max(self.misfit - self.noise.edge, 0.0)
        spread = _NOISE_RADIUS**2 * self.noise.variance + _MISFIT_RADIUS**2 * structured
        radius = np.sqrt(self.points.width * spread) / self.subspace.unit
        gaps = np.linalg.norm(corners.points[:, None] - corners.points, axis=2)
        np.fill_diagonal(gaps, np.inf)
        radii = np.minimum(radius, _LARGEST_RADIUS * gaps.min(axis=1))
        return corners._replace(
            points=simplex.neighbourhood_means(self.points, corners.points, radii)
        )

    def _unexplained(self, corners: Corners) -> float:
        return _total_residual(self.points, corners.points)


def _total_residual(points: Pixels, endmembers: np.ndarray) -> float:
    mixture = unmixing(points, endmembers, np.ones(points.width, bool), False, True)
    return float(points.reduce(Total(Residual(mixture), points.real))[0])
