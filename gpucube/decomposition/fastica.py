"""FastICA's fixed-point iteration (Hyvärinen, 1999) on white scores. Each step is one pass."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpucube.backends.protocol import Array, Backend, Memory, Tile
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Projection, Reduction
from gpucube.engine.tables import cross_products, known_sum

FUNCTIONS = ("logcosh", "exp", "cube")
_GAUSSIAN_LOGCOSH = 0.3745672075  # the mean of log cosh of a standard normal


class Rotation(NamedTuple):
    rows: np.ndarray
    n_iter: int
    converged: bool


@dataclass(frozen=True)
class FastICA:
    scores: Spectra
    n_valid: int
    fun: str
    max_iter: int
    tol: float

    def parallel(self, start: np.ndarray) -> Rotation:
        rows = _orthonormal(start)
        for n_iter in range(1, self.max_iter + 1):
            earlier, rows = rows, _orthonormal(self._improved(rows))
            if np.abs(1 - np.abs(np.sum(rows * earlier, axis=1))).max() < self.tol:
                return Rotation(rows, n_iter, True)
        return Rotation(rows, self.max_iter, False)

    def deflation(self, start: np.ndarray) -> Rotation:
        found = [Rotation(start[:0], 0, True)]
        for row in start:
            found.append(self._next_row(row, np.vstack([one.rows for one in found])))
        rows, counts, converged = zip(*found, strict=True)
        return Rotation(np.vstack(rows), max(counts), all(converged))

    def negentropies(self, rows: np.ndarray) -> np.ndarray:
        """How far each source is from a Gaussian, by its mean log cosh."""
        (sums,) = self.scores.reduce(_LogCosh(Projection.plain(rows.T, self.scores.real)))
        return (sums / self.n_valid - _GAUSSIAN_LOGCOSH) ** 2

    def _next_row(self, row: np.ndarray, others: np.ndarray) -> Rotation:
        row = row / np.linalg.norm(row)
        for n_iter in range(1, self.max_iter + 1):
            earlier, row = row, self._improved(row[None])[0]
            row -= others @ row @ others
            if not row.any():  # it is as Gaussian as can be, and any row will do
                row = np.linalg.svd(np.vstack([others, row]))[2][-1]
                return Rotation(row[None], n_iter, True)
            row /= np.linalg.norm(row)
            if abs(1 - abs(row @ earlier)) < self.tol:
                return Rotation(row[None], n_iter, True)
        return Rotation(row[None], self.max_iter, False)

    def _improved(self, rows: np.ndarray) -> np.ndarray:
        """mean(g(y) z) - mean(g'(y)) w, for the sources y = w·z."""
        step = _Contrast(Projection.plain(rows.T, self.scores.real), self.fun)
        products, slopes = self.scores.reduce(step)
        if self.fun == "logcosh":  # tanh' is 1 - tanh²
            slopes = self.n_valid - products[:, rows.shape[1] :].diagonal()
        return (products[:, : rows.shape[1]] - slopes[:, None] * rows) / self.n_valid


def _orthonormal(rows: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(rows)
    return left @ right


@dataclass(frozen=True)
class _Contrast(Reduction):
    label = "Separating"
    needs_table = True
    tile_factor = 2
    sources: Projection
    fun: str

    def memory(self, backend: Backend) -> Memory:
        n_scores, width = len(self.sources.weights), self.sources.width
        own = Memory((1 if self.fun == "logcosh" else 6) * width * self.sources.weights.itemsize)
        return own.plus(backend.residual_sums_memory(width, n_scores))

    def __call__(self, backend: Backend, tile: Tile) -> tuple[Array, Array]:
        xp, y = backend.xp, self.sources.new(backend, tile, tile.values.dtype)
        if self.fun == "logcosh":
            g, slopes = xp.tanh(y, out=y), xp.zeros(1)
        elif self.fun == "exp":
            bell = xp.exp(y * y * -0.5)
            g, slopes = y * bell, known_sum(xp, (1 - y * y) * bell)
        else:
            g, slopes = y * y * y, 3 * known_sum(xp, y * y)
        return cross_products(backend, g, tile.values), slopes


@dataclass(frozen=True)
class _LogCosh(Reduction):
    label = "Comparing sources"
    sources: Projection

    def memory(self, backend: Backend) -> Memory:
        return Memory(5 * self.sources.width * self.sources.weights.itemsize, 1 << 17)

    def __call__(self, backend: Backend, tile: Tile) -> tuple[Array]:
        xp = backend.xp
        sizes = xp.abs(self.sources.new(backend, tile, self.sources.weights.dtype))
        return (known_sum(xp, sizes + xp.log((1 + xp.exp(-2 * sizes)) / 2)),)
