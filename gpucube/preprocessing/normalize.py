"""Scaling each spectrum by its own size."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from gpucube.backends.host import filters
from gpucube.backends.protocol import Array, Backend, Tile
from gpucube.cube import Cube
from gpucube.engine.bands import widened
from gpucube.engine.deferred import Part
from gpucube.engine.parameters import check_choice
from gpucube.engine.saving import storable
from gpucube.engine.spectra import Spectra
from gpucube.preprocessing.base import Plan, Preprocessor, axis_of, bands_of, stretches_of
from gpucube.preprocessing.steps import InPlace, listed, reader_of

_KINDS = {"vector": filters.VECTOR, "area": filters.AREA, "peak": filters.PEAK, "snv": filters.SNV}


@storable
class Normalize(Preprocessor):
    """Divides each spectrum by its size over the good bands. One of no size becomes zeros.

    Parameters
    ----------
    method : {"vector", "area", "peak", "snv"}, default "vector"
        The Euclidean norm; the area under the absolute values, by trapezoids along the axis and
        not across its gaps; the largest absolute value; or, for the standard normal variate, the
        standard deviation (of `numpy.std`), after the mean is subtracted.
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.
    """

    def __init__(
        self,
        method: str = "vector",
        *,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.method = method
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def _check_parameters(self) -> None:
        check_choice("method", self.method, tuple(_KINDS))

    def _plan(self, cube: Cube) -> Plan:
        weights = cube.good_bands.astype(float)
        if self.method == "area" and weights.sum() > 1:
            steps = np.abs(np.diff(axis_of(cube)))
            steps[[bands.start - 1 for bands in stretches_of(cube)[1:]]] = 0
            weights = widened(np.convolve(steps, [0.5, 0.5]), cube.good_bands, 0.0)
        recipe = partial(_step, cube.good_bands, _KINDS[self.method], weights)
        return Plan(bands_of(cube), recipe, only_scales=True)


def _step(good: np.ndarray, kind: int, weights: np.ndarray, pixels: Spectra, part: Part) -> InPlace:
    reader, anchor = reader_of(pixels, good), int(good.argmax())
    return _Normalizing(reader, listed(~good), len(good), kind, weights, anchor)


@dataclass(frozen=True)
class _Normalizing(InPlace):
    label = "Normalizing"
    kind: int
    weights: Array
    anchor: int

    def change(self, backend: Backend, tile: Tile, table: Array) -> None:
        backend.normalize(table, self.kind, self.weights, self.anchor)
