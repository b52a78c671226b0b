"""Finds cosmic rays by their shape, and in what a subspace of the spectra leaves unexplained."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, ndimage

from gpucube.backends.host.filters import NOISE_PER_DIFFERENCE, NOISE_STEPS
from gpucube.backends.protocol import Array, Backend, Memory, Rays, Tile
from gpucube.engine.bands import spread_pixels
from gpucube.engine.gather import sample_of
from gpucube.engine.saving import storable
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Projection
from gpucube.preprocessing.steps import AlongStretches, listed, reader_of

_SAMPLE, _SAMPLE_VALUES = 512, 1 << 21
_FEWEST, _FEWEST_BANDS = 20, 24  # for a subspace
_MOST_COMPONENTS = 32
_WIDEST, _MOST_RAYS = 8, 4  # bands at a ray's foot, and rays in a spectrum
_ROUNDS = 2  # in which rays are taken out, so that they do not pull the model towards them
_LENIENCE = 1.5  # a real line must be seen to recur even where it only just passes for a ray
_MARGIN = 1.2  # over the largest eigenvalue that noise alone gives
_NORMAL_99 = 2.58  # deviations that hold 99% of normal noise
_ROUNDING = 1e-4  # of the largest values: the least noise
# A spectrum of more leverage has a component to itself, and would vouch for its own flaws.
_LONE, _MOST_REFITS = 0.5, 4
_RARE = 0.95  # a quantile: peaks that are over twice as high take no part in the first fit


@storable
@dataclass(frozen=True)
class RaySubspace:
    basis: np.ndarray  # (components, good bands): orthonormal, for spectra divided by the noise
    noise: np.ndarray  # (good bands,): that of the residuals, with what the subspace misses
    quantum: float  # the step between counts, which is all the noise that sparse ones have


class Settings(NamedTuple):
    stretches: tuple[range, ...]
    threshold: float
    boxes: bool = False
    lines: np.ndarray = np.zeros(0)
    subspace: RaySubspace | None = None


def sample_from(pixels: Spectra, good: np.ndarray) -> Spectra | None:
    """Pixels that mostly hold more than zeros or no-data; None, if too few do to learn from."""
    size = int(np.clip(_SAMPLE_VALUES // len(good), 4 * _FEWEST, _SAMPLE))
    summing = Projection.of(pixels.decoding(good), np.ones((len(good), 1)))
    sample = pixels.subset(np.sort(spread_pixels(pixels, size)))
    if 2 * (np.abs(sample.collect(summing)) > 0).sum() > size:
        return sample
    has_values = np.abs(pixels.collect(summing)[:, 0]) > 0
    if (count := int(has_values.sum())) < _FEWEST:
        return None
    chosen = sample_of(pixels, has_values, min(size, count), np.random.RandomState(0))
    return pixels.subset(np.flatnonzero(chosen))


def _usable(table: np.ndarray) -> np.ndarray:
    return table[np.abs(table).max(axis=1) > 0].astype(float)


def without_rare_peaks(table: np.ndarray) -> np.ndarray:
    """A first, rough cleaning: or each high ray would become a component of its own."""
    if len(table := _usable(table)) < _FEWEST:
        return table
    peaks = ndimage.white_tophat(table, (1, _WIDEST + 1), mode="mirror")
    usual, high = np.quantile(peaks, [0.5, min(_RARE, 1 - 3 / len(table))], axis=0)
    return np.where(peaks > 2 * high, table - peaks + usual, table)


def subspace_of(table: np.ndarray) -> RaySubspace | None:
    """The components that stand above the noise. They are not centred, so brightness is free."""
    count, n_bands = (table := _usable(table)).shape
    if count < _FEWEST or n_bands < _FEWEST_BANDS:
        return None
    table /= (unit := np.quantile(np.abs(table).max(axis=1), 0.5))
    bends = np.abs(np.diff(table, 2))
    is_step = bends > _ROUNDING
    steps = np.where(is_step, bends, np.inf).min(axis=1)[is_step.sum(axis=1) > NOISE_STEPS]
    quantum = np.median(steps) if len(steps) else 0.0
    noise = NOISE_PER_DIFFERENCE * np.pad(bends.mean(axis=0), 1, "edge")
    noise = np.maximum(_along_bands(noise), quantum / 2)
    scores = _scores(table / noise)
    for _ in range(_MOST_REFITS):
        if len(table) < _FEWEST or not (is_lone := (scores**2).sum(axis=1) > _LONE).any():
            break
        scores = _scores((table := table[~is_lone]) / noise)
    spectra = scores.T @ table
    sizes = np.abs(table - scores @ spectra) / np.sqrt(1 - scores.shape[1] / len(table))
    # Shot noise is larger in the few spectra that have a line in the band.
    misfit = np.maximum(
        np.sqrt((sizes**2).mean(axis=0)), np.quantile(sizes, 0.99, axis=0) / _NORMAL_99
    )
    noise = np.maximum(misfit, _along_bands(misfit)).clip(quantum / 2)
    return RaySubspace(np.linalg.qr((spectra / noise).T)[0].T, noise * unit, float(quantum * unit))


def _scores(whitened: np.ndarray) -> np.ndarray:
    """The left singular vectors that noise alone would not give."""
    count, n_bands = whitened.shape
    most = min(count // 4, n_bands // 6, _MOST_COMPONENTS)
    gram = whitened @ whitened.T
    squares, vectors = linalg.eigh(gram, subset_by_index=(count - most, count - 1))
    return vectors[:, squares >= min(_MARGIN * (count**0.5 + n_bands**0.5) ** 2, squares[-1])]


def _along_bands(noise: np.ndarray) -> np.ndarray:
    least = max(_ROUNDING, 0.1 * np.median(noise))
    return np.maximum(ndimage.median_filter(noise, 2 * _WIDEST + 1, mode="mirror"), least)


def step(
    good: np.ndarray, settings: Settings, pixels: Spectra, part: Any = (), is_lenient: bool = False
) -> "Despiking":
    stretches, threshold, boxes, lines, subspace = settings
    real, by_shape = pixels.real, (threshold, boxes, listed(lines))
    fields = reader_of(pixels, good, good), len(good), stretches, *by_shape
    if subspace is None:
        return Despiking(*fields)
    least = np.maximum(lines, threshold * subspace.quantum).astype(real)
    strict = Rays((1 / subspace.noise).astype(real), least, threshold, _WIDEST, _MOST_RAYS)
    wider = {"widest": int(_LENIENCE * _WIDEST), "most": int(_LENIENCE * _MOST_RAYS)}
    lenient = replace(strict, threshold=threshold / _LENIENCE, **wider)
    eager = replace(lenient, threshold=threshold / 2, most=len(good))
    rounds = (*[eager] * _ROUNDS, lenient if is_lenient else strict)
    relative = subspace.noise / subspace.noise.max()
    scores = Projection.plain((subspace.basis / relative).T, real)
    return _WithSubspace(*fields, scores, Projection.plain(subspace.basis * relative, real), rounds)


@dataclass(frozen=True)
class Despiking(AlongStretches):
    label = "Removing spikes"
    threshold: float
    boxes: bool
    line_bands: Array  # the shape says nothing in these

    def memory(self, backend: Backend) -> Memory:
        return super().memory(backend).plus(Memory(8 * len(self.line_bands)))

    def filter(self, backend: Backend, table: Array, out: Array) -> None:
        for bands in self.stretches:
            backend.despike(table, bands, self.threshold, self.boxes, out)
        if len(self.line_bands):
            out[:, self.line_bands] = table.take(self.line_bands, axis=1)


@dataclass(frozen=True)
class _WithSubspace(Despiking):
    scores: Projection
    spectra: Projection
    rounds: tuple[Rays, ...]

    def memory(self, backend: Backend) -> Memory:
        size = (2 * self.reader.width + self.scores.width) * self.scores.weights.itemsize
        return super().memory(backend).plus(Memory(size, 8 * self.reader.width))

    def filter(self, backend: Backend, table: Array, out: Array) -> None:
        shaped, model = (backend.xp.empty(table.shape, table.dtype) for _ in range(2))
        scores = backend.xp.empty((len(table), self.scores.width), table.dtype)
        super().filter(backend, table, shaped)
        for k, rays in enumerate(self.rounds):
            self.scores(backend, Tile(out if k else shaped, None, 0), scores)
            self.spectra(backend, Tile(scores, None, 0), model)
            backend.mend(table, model, rays, shaped, out)
