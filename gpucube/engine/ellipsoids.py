"""Gaussian ellipsoids, and each pixel's squared Mahalanobis distance from them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg

from gpucube.backends.protocol import PANEL, STRIP, Array, Backend, Decoding, Memory, Tile, padded
from gpucube.engine.bands import widened
from gpucube.engine.saving import storable
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Mapping


@storable
@dataclass(frozen=True)
class Ellipsoids:
    """The distance from one is the length of `(pixel - mean) @ factor`, in the good bands."""

    good_bands: np.ndarray
    means: np.ndarray  # (ellipsoids, good bands)
    factors: np.ndarray  # (ellipsoids, good bands, rank), triangular towards the last band

    @classmethod
    def of(cls, good: np.ndarray, means: np.ndarray, whitenings: list[np.ndarray]) -> "Ellipsoids":
        """A turn of the whitened scores keeps their length, and half of the weights become 0."""
        factors = [scipy.linalg.rq(weights, mode="r") for weights in whitenings]
        return cls(good, np.asarray(means), np.array(factors))

    def log_densities(self) -> np.ndarray:
        """Of the Gaussians at their means, up to a number that they share."""
        _, n_bands, rank = self.factors.shape
        squares: Any = self.factors if rank == n_bands else np.linalg.qr(self.factors, "r")
        return np.log(np.abs(squares.diagonal(axis1=1, axis2=2))).sum(axis=1)

    def distances(self, pixels: Spectra) -> "Mahalanobis":
        good, centre = self.good_bands, self.means.mean(axis=0)
        means = padded(widened(self.means - centre, good, 0.0), pixels.real)
        (count, pitch), bands = means.shape, np.flatnonzero(good)
        pixels.budget.require(2 * count * pitch**2 * pixels.real.itemsize)
        squares = np.zeros((count, pitch, pitch), pixels.real)
        squares[:, bands[:, None], bands[len(bands) - self.factors.shape[2] :]] = self.factors
        panels = squares.reshape(count, pitch, -1, PANEL).transpose(0, 2, 1, 3).copy()
        return Mahalanobis(pixels.decoding(good, widened(centre, good, 0.0)), means, panels, count)


@dataclass(frozen=True)
class Mahalanobis(Mapping):
    label = "Measuring distances"
    decoding: Decoding
    means: Array
    factors: Array
    width: int

    def memory(self, backend: Backend) -> Memory:
        return Memory(0, 2 * STRIP * self.means.shape[1] * self.means.itemsize)

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        backend.mahalanobis(tile, self.decoding, self.means, self.factors, out)
