"""The signal subspace in which VCA searches, and the noise that lies outside it."""

from dataclasses import dataclass

import numpy as np

from gpucube.decomposition.noise import noise_edge
from gpucube.engine.bands import widened
from gpucube.engine.moments import Moments
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Projection


@dataclass(frozen=True)
class Subspace:
    """A point p stands for the spectrum `centre + unit * p @ axes`, in the good bands."""

    moments: Moments
    centre: np.ndarray
    axes: np.ndarray
    unit: float

    @classmethod
    def of(cls, moments: Moments, centre: np.ndarray, axes: np.ndarray) -> "Subspace":
        power = moments.variances.sum() + np.sum((moments.mean - centre) ** 2)
        return cls(moments, centre, axes, float(np.sqrt(power)) or 1.0)

    @classmethod
    def through_origin(cls, moments: Moments, axes: np.ndarray) -> "Subspace":
        return cls.of(moments, np.zeros_like(moments.mean), axes)

    @property
    def full_axes(self) -> np.ndarray:
        return widened(self.axes, self.moments.good_bands, 0.0)

    @property
    def mean(self) -> np.ndarray:
        """The point of the mean spectrum."""
        return self.axes @ (self.moments.mean - self.centre) / self.unit

    def projection(self, pixels: Spectra) -> Projection:
        good = self.moments.good_bands
        decoding = pixels.decoding(good, widened(self.centre, good, 0.0), self.unit)
        return Projection.of(decoding, self.full_axes.T)

    def spectra(self, points: np.ndarray) -> np.ndarray:
        return widened(
            self.centre + self.unit * points @ self.axes, self.moments.good_bands, np.nan
        )


@dataclass(frozen=True)
class Noise:
    """What lies outside the leading p principal components."""

    snr: float  # in dB, as Nascimento and Bioucas-Dias estimate it
    variance: float  # in each band
    edge: float  # the largest eigenvalue that it would have if it were white

    @classmethod
    def of(cls, moments: Moments, leading: np.ndarray) -> "Noise":
        """`leading` holds the p largest eigenvalues."""
        p, n_bands = len(leading), len(moments.mean)
        power = moments.variances.sum() + moments.mean @ moments.mean
        left = moments.variances.sum() - leading.sum()
        if p == n_bands or left <= moments.rounding() * np.sqrt(n_bands):
            return cls(np.inf, 0.0, float(moments.rounding()))
        signal, variance = power - left - p / n_bands * power, left / (n_bands - p)
        snr = 10 * np.log10(signal / left) if signal > 0 else -np.inf
        return cls(float(snr), variance, noise_edge(variance, n_bands, moments.count))
