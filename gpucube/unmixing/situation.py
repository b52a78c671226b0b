"""Which of three situations a scene is in, and the best endmembers for it, from VCA's corners."""

from typing import Any, NamedTuple

import numpy as np

from gpucube.decomposition.noise import noise_edge
from gpucube.engine.bands import spread_pixels
from gpucube.unmixing.facets import Facets
from gpucube.unmixing.fractions import to_unit_sum
from gpucube.unmixing.nnls import amounts_of
from gpucube.unmixing.robust import Found
from gpucube.unmixing.subspace import Subspace
from gpucube.unmixing.typical import typical_spectra

_SAMPLE, _GLANCE = 10_000, 2_000  # pixels
_LATER, _VARYING = 6, 2  # places among the eigenvalues, over which noise falls less than this
# The mean square outside VCA's cone, over the largest variance that the subspace leaves out.
_OUTSIDE = 15
_MANY_ZEROS = 0.1  # of the amounts: pixels then crowd the facets, and some are pure
_STRAYS, _RARE = 1e-4, 0.95
_LEAST_PURITY, _MOST_NEGATIVE = 0.3, 0.15
_ABOVE_ROUNDING, _CLEAR = 4, 1.1  # times the eigenvalues of rounding, and of noise
_DIMMEST = 0.1  # of the usual length: a dark ground would pass for zeros of every material
_TRIAL_STEPS = 30
_MOST_FACETS, _POINTS_FOR_EACH = 32, 5
_WORST_CONDITION = 1e6


class Estimate(NamedTuple):
    method: str
    spectra: np.ndarray  # in the good bands
    uncertainties: np.ndarray  # in radians
    is_scaled: bool  # so that the amounts' sum is about one
    is_flat: bool  # only noise keeps it from being one


class Situation:
    def __init__(self, found: Found) -> None:
        self._pixels, moments = found.pixels, found.subspace.moments
        self._good, self._n_pixels = moments.good_bands, moments.count
        self._spectra = found.subspace.spectra(found.corners.points)[:, self._good]
        count, most = len(self._spectra), min(moments.count, len(moments.mean))
        powers, axes = (raw := moments.about_origin()).axes(min(count + _LATER + 1, most))
        self._cone = cone = Subspace.through_origin(moments, axes[:count])
        rounding = _ABOVE_ROUNDING * raw.rounding() + (moments.eps * cone.unit) ** 2
        left = np.append(powers[count:], rounding if len(powers) == count else []).clip(rounding)
        self._varies, self._misfit = left[0] > _VARYING * left[-1], left[0] / cone.unit**2
        self.n_supported = int(np.sum(powers[:count] > _CLEAR * left[0]))
        # Smoothed noise is stronger beside the subspace than it is on average.
        beside = left[0] / noise_edge(1, len(moments.mean), moments.count)
        self._variance = max(found.noise.variance, beside) / cone.unit**2
        self._corners = self._spectra @ cone.axes.T / cone.unit
        self._points = self._sample(_GLANCE)

    def _sample(self, size: int) -> np.ndarray:
        """Some pixels in the subspace, and VCA's corners, so that rare materials are among them."""
        pixels = self._pixels
        size = size * pixels.count // self._n_pixels  # no-data takes its share
        points = pixels.subset(spread_pixels(pixels, size)).collect(self._cone.projection(pixels))
        return np.vstack([points[np.linalg.norm(points, axis=1) > _DIMMEST], self._corners])

    def estimate(self, method: str) -> Estimate:
        corners, count = self._corners, len(self._corners)
        has_cone = count > 1 and np.linalg.cond(corners) < _WORST_CONDITION
        if method == "pure" or not has_cone:
            return self._pure()
        if method != "auto":
            return self._typical() if method == "typical" else self._facets(corners)
        gaps = self._points - amounts_of(corners, self._points) @ corners
        outside = np.mean(np.sum(gaps**2, axis=1)) / self._misfit
        if self._varies and outside < _OUTSIDE:
            return self._typical()
        if self.has_surplus or count > _MOST_FACETS or self._n_pixels < _POINTS_FOR_EACH * count:
            return self._pure()
        trial, zeros = Facets(self._points, corners, self._variance).fitted(most_steps=_TRIAL_STEPS)
        if outside < _OUTSIDE and np.median(zeros) > _MANY_ZEROS:
            return self._pure()
        fitted = self._facets(trial, 0.5 if outside >= _OUTSIDE else zeros)
        return fitted if self._is_plausible(fitted.spectra) else self._typical()

    def with_surplus(self, fewer: Estimate) -> Estimate:
        """Add the corners of VCA that lie farthest from these. They stand for no material."""
        gaps = self._spectra - self._spectra @ np.linalg.pinv(fewer.spectra) @ fewer.spectra
        more = self._spectra[
            np.argsort(-np.linalg.norm(gaps, axis=1))[: len(gaps) - len(fewer.spectra)]
        ]
        errors = np.r_[fewer.uncertainties, [np.pi / 2] * len(more)]
        return fewer._replace(spectra=np.vstack([fewer.spectra, more]), uncertainties=errors)

    @property
    def has_surplus(self) -> bool:
        """Whether clean mixtures hold fewer materials than were asked for."""
        return not self._varies and 1 < self.n_supported < len(self._spectra)

    def _is_plausible(self, spectra: np.ndarray) -> bool:
        """Around a cloud that has no facets, the cone's corners fly far out, and below zero."""
        amounts = amounts_of(spectra @ self._cone.axes.T / self._cone.unit, self._points)
        purest = (amounts / np.maximum(amounts.sum(axis=1, keepdims=True), 1e-12)).max(axis=0)
        own, before = (
            np.min(s.min(axis=1) / np.abs(s).max(axis=1)) for s in (spectra, self._spectra)
        )
        is_signed = before < -_MOST_NEGATIVE
        return bool(purest.min() > _LEAST_PURITY and (is_signed or own > -_MOST_NEGATIVE))

    def _pure(self) -> Estimate:
        """A corner may be off by one pixel's noise."""
        lengths = np.linalg.norm(self._corners, axis=1)
        errors = np.arctan2(np.sqrt(len(lengths) * self._misfit), lengths)
        return self._scaled("pure", self._spectra, errors)

    def _typical(self) -> Estimate:
        """The truth lies somewhere between the typical pure pixel and the most extreme one."""
        self._pixels.expect_passes()
        spectra = typical_spectra(self._pixels, self._good, self._spectra)
        return Estimate("typical", spectra, _angles(spectra, self._spectra) / 2, False, False)

    def _facets(self, start: np.ndarray, zeros: Any = 0.5) -> Estimate:
        """Each half of the sample is fitted again, and their difference shows the error."""
        points, variance = self._sample(_SAMPLE), self._variance
        # A cone that starts too small must first grow around all the points, strays or not.
        corners, zeros = Facets(self._points, start, variance).fitted(zeros)
        corners, zeros = Facets(points, corners, variance, _STRAYS).fitted(zeros)
        is_rare = zeros > _RARE  # its few pixels show no facets, so VCA's purest one stays
        corners[is_rare] = self._corners[is_rare]
        picks, others = points[-len(corners) :], points[: -len(corners)]
        halves = [
            Facets(np.vstack([others[k::2], picks]), corners, variance, _STRAYS) for k in (0, 1)
        ]
        errors = _angles(*(half.fitted(zeros)[0] for half in halves)) / 2
        errors[is_rare] = self._pure().uncertainties[is_rare]
        # The subspace is uncertain too, and more so far from the pixels.
        amounts, n_bands = points @ np.linalg.inv(corners), self._cone.axes.shape[1]
        leverages = np.linalg.pinv(amounts.T @ amounts * self._n_pixels / len(points)).diagonal()
        beside = np.sqrt(n_bands * variance * leverages) / np.linalg.norm(corners, axis=1)
        spectra = self._cone.unit * corners @ self._cone.axes
        return self._scaled("facets", spectra, np.hypot(errors, beside))

    def _scaled(self, method: str, spectra: np.ndarray, errors: np.ndarray) -> Estimate:
        corners = spectra @ self._cone.axes.T / self._cone.unit
        factors, is_flat = to_unit_sum(self._points, corners, self._variance)
        if factors is not None and not (is_flat and method == "pure"):
            spectra = spectra * factors[:, None]
        return Estimate(method, spectra, errors, factors is not None, is_flat)


def _angles(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    a, b = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (some, others))
    return 2 * np.arcsin(np.linalg.norm(a - b, axis=1) / 2)
