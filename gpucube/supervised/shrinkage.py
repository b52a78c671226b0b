"""Covariances drawn towards a multiple of the identity, as scikit-learn draws them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import scipy.linalg

from gpucube.backends.protocol import Array, Backend, Memory, Tile
from gpucube.engine.bands import widened
from gpucube.engine.groups import members, taken
from gpucube.engine.moments import Moments
from gpucube.engine.parameters import check_real
from gpucube.engine.spectra import Spectra
from gpucube.engine.state import PerPixel
from gpucube.engine.steps import Decoded, Reduction
from gpucube.engine.tables import known_sum

_POOLED_PIXELS = 3  # for each band: the pooled covariance weighs as much as a class of this many


def check_shrinkage(shrinkage: Any, words: tuple[str, ...] = ("auto",)) -> None:
    if not (isinstance(shrinkage, str) and shrinkage in words):
        named = " or ".join(f'"{word}"' for word in words)
        check_real(f"shrinkage, unless {named},", shrinkage, 1, or_none=True)


def shrunk(
    pixels: Spectra, places: np.ndarray, parts: list[Moments], shrinkage: Any, n_held: int = 1
) -> Iterator[np.ndarray]:
    """The covariance of each class that has pixels. "auto" takes another pass.

    `n_held` is how many such matrices the caller keeps.
    """
    pixels.budget.require(8 * (n_held + 3) * len(parts[0].mean) ** 2)
    fourths = _fourth_powers(pixels, places, parts) if shrinkage == "auto" else None
    for k, part in enumerate(parts):
        if not part.count:
            continue
        covariance, amount = part.matrix() / part.count, shrinkage or 0
        units = _spreads(part) ** 2 if fourths is not None else np.ones(len(covariance))
        level = np.mean(covariance.diagonal() / units)
        if fourths is not None:  # Ledoit and Wolf (2004), on the standardised bands
            squares = np.sum(covariance**2 / np.outer(units, units))
            doubt = (fourths[k] / part.count - squares) / part.count
            gap = squares - len(units) * level**2
            amount = np.clip(doubt / gap, 0, 1) if gap > 0 else 0
        covariance *= 1 - amount
        covariance[np.diag_indices_from(covariance)] += amount * level * units
        yield covariance


def pooled_covariance(
    pixels: Spectra, places: np.ndarray, parts: list[Moments], shrinkage: Any, shares: np.ndarray
) -> np.ndarray:
    each = zip(shares, shrunk(pixels, places, parts, shrinkage), strict=True)
    return reduce(np.add, (share * own for share, own in each))


def towards_pooled(
    pixels: Spectra, places: np.ndarray, parts: list[Moments], n_held: int
) -> Iterator[np.ndarray]:
    """Each class's covariance, drawn to that of all classes as far as its pixels are few."""
    pixels.budget.require(8 * (n_held + 4) * len(parts[0].mean) ** 2)
    counts = np.array([part.count for part in parts if part.count])
    pooled = pooled_covariance(pixels, places, parts, "auto", counts / counts.sum())
    weight = _POOLED_PIXELS * len(pooled)
    return (
        (part.matrix() + weight * pooled) / (part.count + weight) for part in parts if part.count
    )


def inverse_root(covariance: np.ndarray) -> np.ndarray | None:
    """The upper triangular weights that whiten it; or None, if it is singular."""
    try:
        root = scipy.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        return None
    if (root.diagonal() ** 2 < 1e-13 * covariance.diagonal()).any():
        return None
    return scipy.linalg.lapack.dtrtri(root)[0]


def _spreads(part: Moments) -> np.ndarray:
    """A constant band takes the others' usual spread, where scikit-learn's 1 would have a unit."""
    spreads, resolved = np.sqrt(part.variances), part.resolved
    return np.where(resolved, spreads, np.median(spreads[resolved]) if resolved.any() else 1.0)


def _fourth_powers(pixels: Spectra, places: np.ndarray, parts: list[Moments]) -> np.ndarray:
    def reader(part: Moments) -> Decoded:
        good, spreads = part.good_bands, _spreads(part) if part.count else 0 * part.mean + 1
        frame = widened(part.mean, good, 0.0), widened(spreads, good, 1.0)
        return Decoded.of(pixels.decoding(good, *frame), good)

    step = _FourthPowers(tuple(map(reader, parts)), pixels.given(places, places.dtype))
    return pixels.reduce(step)[0]


@dataclass(frozen=True)
class _FourthPowers(Reduction):
    """Of the standardised pixels' lengths, for each class."""

    label = "Choosing the shrinkage"
    needs_table = True
    readers: tuple[Decoded, ...]
    places: PerPixel

    def memory(self, backend: Backend) -> Memory:
        return Memory(4 * self.readers[0].decoding.shift.nbytes + 80)

    def __call__(self, backend: Backend, tile: Tile) -> tuple[Array]:
        sums = backend.xp.zeros(len(self.readers))
        for k, rows in members(backend, tile, self.places):
            reader = self.readers[k]
            table = reader.new(backend, taken(tile, rows), reader.decoding.gain.dtype)
            squares = backend.squared_norms(table).astype(np.float64)
            sums[k] = known_sum(backend.xp, squares * squares)
        return (sums,)
