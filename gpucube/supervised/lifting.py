"""A curve through a class, lifted into a latent dimension (Vinogradov and Laptin, 2009)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.interpolate import CubicSpline, PchipInterpolator

_LEAST_VARIANCE = 1e-6  # of the whitened values
_FINE = 64  # places between two centres, at which the spline's length is measured


class Sums(NamedTuple):
    """Over a class's pixels, with each centre's responsibilities for weights."""

    counts: np.ndarray  # (centres,)
    values: np.ndarray  # (centres, dimensions)


@dataclass(frozen=True)
class Curve:
    """Equally likely centres with one kernel, for values whose covariance is the identity."""

    centres: np.ndarray
    kernel: np.ndarray

    @classmethod
    def along(cls, axis: np.ndarray, n_centres: int) -> "Curve":
        """Evenly spaced on a line, with the rest of the spread left to the kernel."""
        centres = np.outer(np.linspace(-1.65, 1.65, n_centres) * (1 - 1 / n_centres), axis)
        return cls(centres, np.eye(len(axis)) - centres.T @ centres / n_centres)

    def whitening(self) -> np.ndarray:
        return np.linalg.inv(np.linalg.cholesky(self.kernel)).T

    def sums(self, products: np.ndarray) -> Sums:
        """From `[scores, 1].T @ responsibilities`, where the scores are whitened by the kernel."""
        return Sums(products[-1], products[:-1].T @ np.linalg.cholesky(self.kernel).T)

    def penalty(self, smoothness: float) -> float:
        """On each pixel's log-likelihood."""
        bends = np.diff(self.centres, 2, axis=0) @ self.whitening()
        return float(smoothness**4 * len(self.centres) ** 3 * np.sum(bends**2) / 2)

    def refitted(self, sums: Sums, smoothness: float) -> "Curve":
        """EM's M step. The penalty smooths over about this share of the curve's length."""
        count, (n_centres, width) = sums.counts.sum(), sums.values.shape
        bends = np.diff(np.eye(n_centres), 2, axis=0)
        penalty = smoothness**4 * count * n_centres**3 * bends.T @ bends
        ridge = 1e-9 * count / n_centres  # a centre with no pixel and no penalty stays
        system = np.diag(sums.counts + ridge) + penalty
        centres = scipy.linalg.cho_solve(
            scipy.linalg.cho_factor(system), sums.values + ridge * self.centres
        )
        cross, own = centres.T @ sums.values, (centres.T * sums.counts) @ centres
        kernel = np.eye(width) + (own - cross - cross.T) / count
        values, axes = np.linalg.eigh(kernel)
        return Curve(centres, (axes * values.clip(_LEAST_VARIANCE)) @ axes.T)


def lifted(centres: np.ndarray) -> np.ndarray:
    """The latent coordinates that make every step as long as the largest gap."""
    gaps = np.linalg.norm(np.diff(centres, axis=0), axis=1)
    return np.append(0, np.cumsum(np.sqrt(gaps.max() ** 2 - gaps**2)))


def equidistant(
    centres: np.ndarray, latent: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Points along a spline through the lifted centres, on which the latent one never falls."""
    knots = np.arange(len(centres))
    path, rise = CubicSpline(knots, centres), PchipInterpolator(knots, latent)
    fine = np.linspace(0, knots[-1], _FINE * knots[-1] + 1)
    steps = np.linalg.norm(np.diff(np.column_stack([path(fine), rise(fine)]), axis=0), axis=1)
    lengths = np.append(0, np.cumsum(steps))
    places = np.interp(np.linspace(0, lengths[-1], count), lengths, fine)
    return path(places), rise(places)
