"""Kohonen's self-organising map, trained in batches."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gpucube.backends.host.centres import UNASSIGNED
from gpucube.backends.protocol import Array, Backend, Centres, Decoding, Memory, Tile
from gpucube.cluster.centroids import Centroids
from gpucube.cluster.kmeans import MAX_CLUSTERS
from gpucube.cluster.lloyd import Lloyd
from gpucube.cluster.space import Space
from gpucube.engine.bands import widened
from gpucube.engine.joined import split
from gpucube.engine.moments import Moments
from gpucube.engine.parameters import check_count, check_real, is_count
from gpucube.engine.saving import storable
from gpucube.engine.steps import Mapping, Total
from gpucube.engine.summation import moments_of
from gpucube.errors import InputError


@storable
class SOM(Centroids):
    """A grid of spectra in which neighbours are alike. It draws no random numbers.

    Parameters
    ----------
    shape : (rows, columns), default (10, 10)
        Of the grid, with at most 16,384 units. It starts in the plane of two principal components.
    n_epochs : int, default 30
        Passes over the pixels. In each, a unit becomes the mean of the pixels near it on the grid.
    sigma : float, optional
        How near, at first: a Gaussian's width in units. By default a third of the longer side.
    final_sigma : float, default 0.35
        And at last. A larger one keeps the map smoother, and fits less closely.
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.

    Attributes
    ----------
    cluster_centers_ : (rows * columns, bands) array
    component_planes_ : (rows, columns, bands) array
        The same on the grid: a picture for each band.
    u_matrix_, hits_ : (rows, columns) arrays
        Each unit's mean distance from its neighbours, and its number of pixels.
    labels_ : int32 array of the input's spatial shape
        The nearest unit, row by row; -2 for no-data.
    quantization_error_ : float
        The pixels' mean distance from their units.
    n_excluded_ : int
    """

    def __init__(
        self,
        shape: tuple[int, int] = (10, 10),
        *,
        n_epochs: int = 30,
        sigma: float | None = None,
        final_sigma: float = 0.35,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.shape = shape
        self.n_epochs = n_epochs
        self.sigma = sigma
        self.final_sigma = final_sigma
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to a Cube, a path or a (..., bands) array, or to a list of them."""
        self._check_parameters()
        with self._open(X) as pixels:
            pixels.keep()
            moments = moments_of(pixels)
            space = Space.of(pixels, moments.good_bands, normalise=False)
            units, totals = space.inside(self._plane(moments)), None
            lloyd = _Assigner(pixels, space, None)
            for sigma in self._sigmas():
                totals = lloyd.sums(units, totals)
                near = _blurred(totals.reshape(*self.shape, -1), sigma).reshape(totals.shape)
                is_fed = near[:, -1] > 1e-200
                units[is_fed] = near[is_fed, :-2] / near[is_fed, -1:]
            assert totals is not None
            hits = totals[:, -1] + lloyd.label(units).sizes[:, 1]
            self.labels_ = split(lloyd.image(), pixels.cube.part_shapes)
            self._record(pixels, moments.good_bands)
            self._space, self.cluster_centers_ = space, space.outside(units)
            total, count = pixels.reduce(Total(_Gap(*self._against(pixels)), pixels.real))
        self.quantization_error_ = float(total / count * space.unit)
        self.hits_ = np.rint(hits).astype(np.int64).reshape(self.shape)
        self.u_matrix_ = _u_matrix(units.reshape(*self.shape, -1)) * space.unit
        self.n_excluded_, self._n_features_out = moments.n_excluded, len(units)
        return self

    @property
    def component_planes_(self) -> np.ndarray:
        return self.cluster_centers_.reshape(*self.hits_.shape, -1)

    def _check_parameters(self) -> None:
        shape = self.shape
        is_pair = isinstance(shape, tuple | list) and len(shape) == 2 and all(map(is_count, shape))
        if not (is_pair and math.prod(shape) <= MAX_CLUSTERS):
            raise InputError(
                f"shape must be rows and columns of at most {MAX_CLUSTERS} units, not {shape!r}."
            )
        check_count("n_epochs", self.n_epochs)
        check_real("sigma", self.sigma, or_none=True)
        check_real("final_sigma", self.final_sigma)

    def _plane(self, moments: Moments) -> np.ndarray:
        """The longer side follows the first component."""
        values, axes = moments.axes(min(2, len(moments.mean)))
        reaches = np.vstack([np.sqrt(3 * values)[:, None] * axes, 0 * axes[0]])[:2]
        places = np.indices(self.shape).reshape(2, -1).T
        sides = (2 * places + 1) / self.shape - 1
        sides = sides if self.shape[0] >= self.shape[1] else sides[:, ::-1]
        return widened(moments.mean + sides @ reaches, moments.good_bands, 0.0)

    def _sigmas(self) -> np.ndarray:
        first = max(self.shape) / 3 if self.sigma is None else self.sigma
        last = max(self.final_sigma, 0.01)  # which is as good as none
        return np.geomspace(last, max(first, last), self.n_epochs)[::-1]


class _Assigner(Lloyd):
    _fewest = 1


def _blurred(grid: np.ndarray, sigma: float) -> np.ndarray:
    for axis in range(2):
        places = np.arange(grid.shape[axis])
        kernel = np.exp(-0.5 * ((places[:, None] - places) / sigma) ** 2)
        kernel[kernel < 1e-100] = 0  # denormal products are slow
        grid = np.tensordot(kernel, grid, (1, axis)).swapaxes(0, axis)
    return grid


def _u_matrix(grid: np.ndarray) -> np.ndarray:
    sums, counts = np.zeros((2, *grid.shape[:2]))
    for axis in range(2):
        gaps = np.linalg.norm(np.diff(grid, axis=axis), axis=2).swapaxes(0, axis)
        for side in (slice(None, -1), slice(1, None)):
            sums.swapaxes(0, axis)[side] += gaps
            counts.swapaxes(0, axis)[side] += 1
    return sums / np.maximum(counts, 1)


@dataclass(frozen=True)
class _Gap(Mapping):
    """The distance from the nearest unit."""

    label = "Measuring distances"
    width = 1
    decoding: Decoding
    centres: Centres

    def memory(self, backend: Backend) -> Memory:
        screening = backend.assign_memory(len(self.centres.rows), len(self.decoding.gain))
        return screening.plus(Memory(4))

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        labels, squares = backend.xp.full(len(out), UNASSIGNED, np.int32), out.reshape(-1)
        backend.assign(tile, self.decoding, self.centres, labels, None, None, squares, False)
        backend.xp.sqrt(out, out=out)
