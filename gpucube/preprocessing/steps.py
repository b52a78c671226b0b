"""The three shapes that a preprocessing step takes. Each gives NaN for bad bands and no-data."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpucube.backends.host.filters import diagonals
from gpucube.backends.protocol import Array, Backend, Diagonals, Memory, Tile
from gpucube.engine.deferred import Part
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Decoded, Mapping


def reader_of(pixels: Spectra, good: np.ndarray, bands: np.ndarray | None = None) -> Decoded:
    """Of some bands, or all. Those that are not good read as 0."""
    return Decoded.of(pixels.decoding(good), np.ones_like(good) if bands is None else bands)


def listed(flags: np.ndarray) -> np.ndarray:
    return np.flatnonzero(flags).astype(np.int32)


@dataclass(frozen=True)
class InPlace(Mapping):
    """Reads the bands into the result, and changes them there."""

    label = "Preprocessing"
    reader: Decoded
    bad: Array
    width: int

    def change(self, backend: Backend, tile: Tile, table: Array) -> None:
        pass

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        self.reader(backend, tile, out)
        self.change(backend, tile, out)
        if len(self.bad):
            out[:, self.bad] = np.nan


@dataclass(frozen=True)
class AlongStretches(Mapping):
    """Closes the good bands up, and filters each stretch of them by itself."""

    label = "Filtering"
    is_costly = True
    reader: Decoded
    width: int
    stretches: tuple[range, ...]

    @classmethod
    def of(cls, good: np.ndarray, settings: tuple, pixels: Spectra, part: Part) -> "AlongStretches":
        """`settings` are the stretches, and then the subclass's own fields."""
        return cls(reader_of(pixels, good, good), len(good), *settings)

    @abstractmethod
    def filter(self, backend: Backend, table: Array, out: Array) -> None: ...

    def memory(self, backend: Backend) -> Memory:
        return Memory(2 * self.reader.width * self.reader.decoding.gain.itemsize)

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        table = self.reader.new(backend, tile, out.dtype)
        result = out if table.shape == out.shape else backend.xp.empty(table.shape, table.dtype)
        self.filter(backend, table, result)
        if result is not out:
            out.fill(np.nan)
            out[:, self.reader.bands] = result


@dataclass(frozen=True)
class Weighted(Mapping):
    """Each spectrum times a sparse matrix."""

    label = "Weighting bands"
    reader: Decoded
    matrix: Diagonals
    width: int

    @classmethod
    def of(cls, good: np.ndarray, matrix: Any, pixels: Spectra, part: Part) -> "Weighted":
        return cls(reader_of(pixels, good), diagonals(matrix, pixels.real), matrix.shape[0])

    def memory(self, backend: Backend) -> Memory:
        return Memory(self.reader.decoding.gain.nbytes)

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        backend.weigh(self.reader.new(backend, tile, out.dtype), self.matrix, out)
