"""The coordinates in which pixels are clustered, and distances in them."""

from dataclasses import dataclass

import numpy as np

from gpucube.backends.host.centres import UNASSIGNED
from gpucube.backends.host.preparing import prepare
from gpucube.backends.protocol import PANEL, Array, Backend, Centres, Decoding, Memory, Tile
from gpucube.engine.pixels import Pixels
from gpucube.engine.saving import storable
from gpucube.engine.spectra import Spectra
from gpucube.engine.state import PerPixel
from gpucube.engine.steps import Mapping, Reduction
from gpucube.engine.summation import frame_of


@storable
@dataclass(frozen=True)
class Space:
    """Spectra less a typical one, in a unit near their size; or, to `normalise`, directions."""

    good_bands: np.ndarray
    origin: np.ndarray
    unit: float
    normalise: bool

    @classmethod
    def of(cls, pixels: Spectra, good_bands: np.ndarray, normalise: bool) -> "Space":
        origin, units = frame_of(pixels, good_bands)
        return cls(good_bands, 0 * origin if normalise else origin, float(units.max()), normalise)

    def decoding(self, pixels: Pixels) -> Decoding:
        return pixels.decoding(self.good_bands, self.origin, self.unit)

    def inside(self, spectra: np.ndarray) -> np.ndarray:
        """0 in bad bands; NaN where a spectrum has no value, or no direction."""
        points = np.where(self.good_bands, (spectra - self.origin) / self.unit, 0.0)
        if not self.normalise:
            return points
        norms = np.linalg.norm(points, axis=1, keepdims=True)
        return points / np.where(norms > 0, norms, np.nan)

    def outside(self, points: np.ndarray) -> np.ndarray:
        spectra = points if self.normalise else self.origin + self.unit * points
        return np.where(self.good_bands, spectra, np.nan)

    def inertia(self, squared_distances: float) -> float:
        """Between directions, half the squared distance is one minus the cosine."""
        return float(squared_distances * (0.5 if self.normalise else self.unit**2))

    def against(self, pixels: Pixels, points: np.ndarray) -> tuple[Decoding, Centres]:
        return self.decoding(pixels), prepare(points, self.normalise, pixels.real)

    def facing(self, pixels: Spectra, spectra: np.ndarray) -> tuple[Decoding, Centres]:
        """The same for a fitted model's spectra, and another cube than it was fitted to."""
        # Its brightness may be any, and a power of two changes no bit.
        space = Space.of(pixels, self.good_bands, normalise=True) if self.normalise else self
        return space.against(pixels, self.inside(spectra))


@dataclass(frozen=True)
class SquaredDistances(Mapping):
    label = "Measuring distances"
    decoding: Decoding
    centres: Centres
    width: int

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        backend.distances(tile, self.decoding, self.centres, out)


@dataclass(frozen=True)
class Distances(SquaredDistances):
    """Euclidean in the cube's units, or one minus the cosine."""

    unit: float

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        super().__call__(backend, tile, out)
        if not self.centres.normalise:
            backend.xp.sqrt(out, out=out)
        out *= 0.5 if self.centres.normalise else self.unit


@dataclass(frozen=True)
class Nearest(Mapping):
    label = "Labelling"
    width = 1
    dtype = np.dtype(np.int32)
    decoding: Decoding
    centres: Centres

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        out.fill(UNASSIGNED)
        backend.assign(tile, self.decoding, self.centres, out.reshape(-1), with_sums=False)


@dataclass(frozen=True)
class Relabelled(Mapping):
    """Another mapping's labels, looked up in a table. Those below 0 stay."""

    label = "Labelling"
    width = 1
    dtype = np.dtype(np.int32)
    labels: Mapping
    table: Array

    @classmethod
    def of(cls, labels: Mapping, table: np.ndarray) -> "Relabelled":
        return cls(labels, np.concatenate([[-2, -1], table]).astype(np.int32))

    def memory(self, backend: Backend) -> Memory:
        return self.labels.memory(backend).plus(Memory(16))

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        self.labels(backend, tile, out)
        out[...] = self.table.take(out + 2)


def by_size(sizes: np.ndarray) -> np.ndarray:
    """New numbers for clusters, with 0 for the largest."""
    return np.argsort(np.argsort(-sizes, kind="stable"))


def mean_spectra(pixels: Spectra, space: Space, labels: Array, n_labels: int) -> np.ndarray:
    """The mean of the pixels with each label from 0 up, given an image of the labels."""
    step = _LabelSums(space.decoding(pixels), pixels.given(labels, np.int32), n_labels)
    sums = pixels.reduce(step)[0] if n_labels else np.empty((0, pixels.width + 1))
    return space.outside(sums[:, :-1] / np.where(sums[:, -1:], sums[:, -1:], np.nan))


def label_sums_memory(n_labels: int, n_bands: int) -> Memory:
    return Memory(40 + n_bands // 16, 16 * n_labels * (n_bands + PANEL))


@dataclass(frozen=True)
class _LabelSums(Reduction):
    label = "Averaging"
    decoding: Decoding
    labels: PerPixel
    n_labels: int

    def memory(self, backend: Backend) -> Memory:
        return label_sums_memory(self.n_labels, len(self.decoding.gain))

    def __call__(self, backend: Backend, tile: Tile) -> tuple[Array]:
        return (backend.label_sums(tile, self.decoding, self.labels.read(tile), self.n_labels),)
