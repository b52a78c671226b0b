"""Each material's typical pure pixel: for scenes whose materials vary."""

from dataclasses import dataclass

import numpy as np

from gpucube.backends.protocol import Array, Backend, Decoding, Memory, Tile
from gpucube.engine.bands import widened
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Mapping, Reduction
from gpucube.engine.tables import known_sum
from gpucube.unmixing.nnls import unmixing

_PURITY, _ROUNDS = 0.85, 6


def typical_spectra(pixels: Spectra, good: np.ndarray, spectra: np.ndarray) -> np.ndarray:
    """Unmix by shape alone, average the nearly pure pixels, and repeat.

    Spectra are (materials, good bands). Every pixel takes part, so a rare material keeps its own.
    """
    unit = np.linalg.norm(spectra, axis=1).max()
    decoding = pixels.decoding(good, 0.0, unit)
    for _ in range(_ROUNDS):
        shapes = spectra * (unit / np.linalg.norm(spectra, axis=1, keepdims=True))
        amounts = unmixing(pixels, widened(shapes, good, 0.0), good, False, with_residual=False)
        sums, weights = pixels.reduce(_PureSums(amounts, decoding))
        means = unit * sums[:, : len(good)][:, good] / np.where(weights, weights, 1)[:, None]
        spectra = np.where(weights[:, None] > 0, means, spectra)
    return spectra


@dataclass(frozen=True)
class _PureSums(Reduction):
    """A pixel's weight is the inverse of its brightness, so that each shape counts once."""

    label = "Averaging pure pixels"
    tile_factor = 2
    amounts: Mapping
    decoding: Decoding

    def memory(self, backend: Backend) -> Memory:
        count, gain = self.amounts.width, self.decoding.gain
        own = backend.residual_sums_memory(count, len(gain))
        return own.plus(self.amounts.memory(backend)).plus(Memory((4 * count + 4) * gain.itemsize))

    def __call__(self, backend: Backend, tile: Tile) -> tuple[Array, Array]:
        xp, real = backend.xp, self.decoding.gain.dtype
        amounts = self.amounts.new(backend, tile, real)
        brightness = amounts.sum(axis=1)[:, None]
        # The division keeps the NaN of no-data, which the sums then skip.
        weights = (amounts > _PURITY * brightness) / xp.maximum(brightness, 1e-6)
        weights, ones = weights.astype(real, copy=False), xp.full(self.amounts.width, 1, real)
        sums = backend.residual_sums(tile, self.decoding, weights, ones, None)[0]
        return sums, known_sum(xp, weights)
