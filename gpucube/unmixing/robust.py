"""VCA's default method: many runs, the best simplex among them, and the mean around each corner."""

from typing import NamedTuple

import numpy as np

from gpucube.backends.host.small import qr
from gpucube.decomposition.rank import rank_from
from gpucube.engine.moments import Moments
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Mapping, Residual, Total
from gpucube.engine.summation import measure
from gpucube.unmixing import screening, simplex
from gpucube.unmixing.nnls import unmixing
from gpucube.unmixing.simplex import Corners, Geometry
from gpucube.unmixing.subspace import Noise, Subspace

_RESTARTS = 16
_SCREENINGS = 3
_LEAST_SHARE = 0.01  # if screening leaves fewer of the pixels, the rest were the data
_FLAT = 1.5  # times the noise edge: up to here, a principal component is only noise
_WEAK = 10  # times the noise edge: up to here, noise decides which pixel is extreme along it
_MOST_COVERED = 16  # endmembers; with more, comparing simplices point by point is too slow
_ONE_SIDED = 0.05  # the mean's least share of the power, for rays to meet its hyperplane
_NOISE_RADIUS, _MISFIT_RADIUS = 1.5, 2.3  # standard deviations along each axis
_LARGEST_RADIUS = 0.4  # of the distance to the nearest other corner


class Found(NamedTuple):
    corners: Corners
    subspace: Subspace
    noise: Noise
    pixels: Spectra  # without those that were screened


def robust_search(
    pixels: Spectra, moments: Moments, wanted: int | None, random: np.random.RandomState
) -> Found:
    """Search, and start again without the dead or spiked pixels if one of them turned up."""
    for remaining in range(_SCREENINGS, -1, -1):
        p = wanted or rank_from(moments, pixels)
        search = _Search(pixels, moments, p, random)
        failed = search.failed_tests(pixels) if remaining else []
        if not failed:
            break
        for test in failed:
            pixels = pixels.without(test)
        earlier, moments = moments.count, measure(pixels, moments.good_bands)
        if not max(p, earlier * _LEAST_SHARE) <= moments.count < earlier:
            break
    return search.finish()


class _Search:
    """A simplex in each geometry that may suit the scene."""

    def __init__(
        self, pixels: Spectra, moments: Moments, p: int, random: np.random.RandomState
    ) -> None:
        variances, axes = moments.axes(p)
        self.pixels, self.noise = pixels, Noise.of(moments, variances)
        if p > 1 and variances[-1] < _FLAT * self.noise.edge:  # the abundances sum to a constant
            spanned = qr(np.vstack([axes[:-1], moments.mean]).T)[0].T
            self.cone = Subspace.through_origin(moments, spanned)
            self.subspace = Subspace.of(moments, moments.mean, axes[:-1])
            next_power = variances[-1]
        else:
            powers, spanned = moments.about_origin().axes(min(p + 1, len(moments.mean)))
            self.cone = self.subspace = Subspace.through_origin(moments, spanned[:p])
            next_power = powers[p:].sum()
        # What real materials vary by, beyond white noise, shows in the first axis left out.
        self.misfit = max(next_power - self.noise.edge, 0.0)
        self.points = pixels.derive(self.subspace.projection(pixels))
        if p == 1:
            self.candidates = [simplex.brightest(self.points)]
            return
        mean = self.subspace.mean
        affine = Geometry.affine(axes[:-1] @ self.subspace.axes.T, mean, 1.0)
        runs = simplex.vertex_components(self.points, affine, random, _RESTARTS)
        self.candidates = [simplex.largest_simplex(self.points, affine, runs)]
        if p <= _MOST_COVERED and variances[-2] < _WEAK * self.noise.edge:
            self.candidates = [simplex.best_covering(self.candidates[0], runs)]
        if mean @ mean > _ONE_SIDED:
            projective = Geometry.projective(mean)
            runs = simplex.vertex_components(self.points, projective, random, _RESTARTS)
            self.candidates.append(simplex.largest_simplex(self.points, projective, runs))

    def failed_tests(self, pixels: Spectra) -> list[Mapping]:
        any_dark = False
        if self.subspace is self.cone:  # dead pixels could join a dark material's average
            radius = screening.dark_radius(self.cone, self.noise)
            any_dark = simplex.count_near_origin(self.points, radius) > 0
        picks = np.concatenate([corners.numbers for corners in self.candidates])
        return screening.failed_tests(pixels, self.cone, self.noise, picks, any_dark)

    def finish(self) -> Found:
        # Seen from the origin, a pixel that is dimmer than the misfit may lie in any direction.
        first, *others = self.candidates
        dimmest = self._radius(_MISFIT_RADIUS**2 * self.misfit)
        others = [c for c in others if np.linalg.norm(c.points, axis=1).min() > dimmest]
        averaged = [self._averaged(corners) for corners in (first, *others)]
        best = min(averaged, key=self._unexplained) if others else averaged[0]
        return Found(best, self.subspace, self.noise, self.pixels)

    def _radius(self, variance: float) -> float:
        return np.sqrt(self.points.width * variance) / self.subspace.unit

    def _averaged(self, corners: Corners) -> Corners:
        """A corner is pure, but also as noisy as can be: average the pixels that noise explains."""
        spread = _NOISE_RADIUS**2 * self.noise.variance + _MISFIT_RADIUS**2 * self.misfit
        gaps = np.linalg.norm(corners.points[:, None] - corners.points, axis=2)
        np.fill_diagonal(gaps, np.inf)
        radii = np.minimum(self._radius(spread), _LARGEST_RADIUS * gaps.min(axis=1))
        means = simplex.neighbourhood_means(self.points, corners.points, radii)
        return corners._replace(points=means)

    def _unexplained(self, corners: Corners) -> float:
        every_axis = np.ones(self.points.width, bool)
        mixture = unmixing(self.points, corners.points, every_axis, False, with_residual=True)
        return float(self.points.reduce(Total(Residual(mixture), self.points.real))[0])
