"""From a pixel's amounts of some spectra to its fractions, which sum to one, and its brightness."""

from dataclasses import dataclass

import numpy as np

from gpucube.backends.protocol import Array, Backend, Memory, Tile
from gpucube.engine.steps import Mapping

_MOST_SHADE = 0.5  # the brightness's spread, up to which it says how bright each material is
_FLAT = 1.5  # times the noise's variance, across the plane of the mixtures


def to_unit_sum(
    points: np.ndarray, corners: np.ndarray, variance: float
) -> tuple[np.ndarray | None, bool]:
    """The factors for the corners that bring the amounts' sums closest to one, if any do; and
    whether noise of this variance explains all that is left."""
    mean = points.mean(axis=0)
    spreads, axes = np.linalg.eigh((points - mean).T @ (points - mean) / len(points))
    if is_flat := bool(spreads[0] <= _FLAT * variance and mean @ axes[:, 0]):
        normal = axes[:, 0] / (mean @ axes[:, 0])
    else:
        normal = np.linalg.lstsq(points, np.ones(len(points)), rcond=None)[0]
    if (corners @ normal).min() <= 0 or np.std(points @ normal) > _MOST_SHADE:
        return None, False
    return 1 / (corners @ normal), is_flat


@dataclass(frozen=True)
class Fractions(Mapping):
    """Another mapping's amounts, each times its peak, as shares of their sum."""

    label = "Unmixing"
    amounts: Mapping
    peaks: Array  # relative to the highest
    width: int

    def memory(self, backend: Backend) -> Memory:
        return self.amounts.memory(backend).plus(Memory(4 * self.peaks.itemsize))

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        self.amounts(backend, tile, out)
        out *= self.peaks
        totals = out.sum(axis=1)
        out /= backend.xp.where(totals > 0, totals, 1)[:, None]


@dataclass(frozen=True)
class SideBySide(Mapping):
    """The columns of several mappings."""

    label = "Unmixing"
    parts: tuple[Mapping, ...]
    width: int

    def memory(self, backend: Backend) -> Memory:
        needs = np.max([part.memory(backend) for part in self.parts], axis=0).tolist()
        return Memory(*needs).plus(Memory(8 * self.width))

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        for part in self.parts:
            out[:, : part.width] = part.new(backend, tile, out.dtype)
            out = out[:, part.width :]
