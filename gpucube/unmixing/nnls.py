"""Abundances by exact non-negative least squares."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gpucube.backends.host.least_squares import MAX_UNKNOWNS, reduce_problem
from gpucube.backends.numpy.backend import NumpyBackend
from gpucube.backends.protocol import Array, Backend, LeastSquares, Memory, Tile
from gpucube.cube import Cube
from gpucube.engine.bands import choose_bands, lost_bands, widened
from gpucube.engine.estimator import Transformer, for_each_cube
from gpucube.engine.opening import as_cube, open_spectra
from gpucube.engine.parameters import aligned_spectra, check_choice, count_of_spectra
from gpucube.engine.pixels import Pixels
from gpucube.engine.results import Result, deliver
from gpucube.engine.saving import storable
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Mapping, Projection, Residual, WithResidual
from gpucube.errors import InputError


@storable
class NNLS(Transformer):
    """Each pixel's abundances: the non-negative mixture of endmembers that is nearest to it.

    It works without `fit`. Each call then leaves out the bands that are empty in its whole cube.

    Parameters
    ----------
    endmembers : (n_endmembers, bands) array
        At most 1,024. Bands in which any of them is NaN are left out. A Cube, a DataFrame or an
        xarray is paired with the cube by its wavelengths or band names.
    names : list of str, optional
        For the maps, in files and in xarray's coordinates.
    sum_to_one : bool, default False
        Also make each pixel's abundances sum to one, as an exact constraint.
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.
    """

    def __init__(
        self,
        endmembers: Any,
        *,
        names: Sequence[str] | None = None,
        sum_to_one: bool = False,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.endmembers = endmembers
        self.names = names
        self.sum_to_one = sum_to_one
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Choose the bands to use."""
        with self._open(X) as pixels:
            spectra = self._spectra(pixels.cube)
            self._record(pixels, choose_bands(pixels, self._candidates(pixels.cube, spectra)))
        return self

    @for_each_cube
    def residual(self, X: Any, *, out: Any = None, overwrite: bool = False) -> Any:
        """Each pixel's distance from its mixture: the Euclidean norm over the good bands."""
        with self._open(X) as pixels:
            step = Residual(self._step(pixels, with_residual=True))
            return deliver(pixels, step, Result("residual", out), overwrite=overwrite)[0]

    @for_each_cube
    def unmix(
        self, X: Any, *, out: Any = None, residual_out: Any = None, overwrite: bool = False
    ) -> tuple[Any, Any]:
        """Return what `transform` and `residual` do, from one pass."""
        with self._open(X) as pixels:
            step = self._step(pixels, with_residual=True)
            wanted = Result(self._names(), out), Result("residual", residual_out)
            abundances, residual = deliver(pixels, step, *wanted, overwrite=overwrite)
        return abundances, residual

    @contextmanager
    def _open(self, X: Any) -> Iterator[Spectra]:
        """Without a fit, an empty band must not cost every pixel."""
        with super()._open(X) as pixels:
            if (
                pixels is X
                or hasattr(self, "good_bands_")
                or not (lost := self._lost(pixels)).any()
            ):
                yield pixels
                return
        with super()._open(Cube(as_cube(X), good_bands=~lost)) as pixels:
            yield pixels

    def _lost(self, pixels: Spectra) -> np.ndarray:
        """It looks on the host alone, so that Dask computes nothing yet and a GPU never waits."""
        cube = pixels.cube
        if cube.blocks is not None or cube.device_array is not None:
            return np.zeros(cube.n_bands, bool)
        own = pixels if pixels.backend_name == "numpy" else cube
        with open_spectra(own, "numpy", self.memory_limit, self.n_jobs) as on_host:
            return lost_bands(on_host)

    def _transform(self, pixels: Spectra, out: Any, overwrite: bool) -> Any:
        step = self._step(pixels, with_residual=False)
        return deliver(pixels, step, Result(self._names(), out), overwrite=overwrite)[0]

    def _step(self, pixels: Spectra, with_residual: bool) -> Any:
        spectra = self._spectra(pixels.cube)
        if hasattr(self, "good_bands_"):
            self._check_fitted_on(pixels.cube)
            good = self.good_bands_ & self._candidates(pixels.cube, spectra)
        else:
            good = self._candidates(pixels.cube, spectra)
        return unmixing(pixels, spectra, good, self.sum_to_one, with_residual)

    def _spectra(self, cube: Cube) -> np.ndarray:
        check_choice("sum_to_one", self.sum_to_one, (False, True))
        spectra = aligned_spectra(self.endmembers, cube, "endmembers")
        if spectra.ndim != 2 or not 1 <= len(spectra) <= MAX_UNKNOWNS:
            raise InputError(
                f"endmembers must have one spectrum in each of 1 to {MAX_UNKNOWNS} rows, "
                f"not the shape {spectra.shape}."
            )
        if self.names is not None and np.shape(self.names) != (len(spectra),):
            raise InputError(f"names must list one for each of the {len(spectra)} endmembers.")
        return spectra

    def _names(self) -> list[str]:
        numbered = [f"endmember {k + 1}" for k in range(self._n_features_out)]
        return numbered if self.names is None else [str(name) for name in self.names]

    def _candidates(self, cube: Cube, spectra: np.ndarray) -> np.ndarray:
        self._check_width(cube, spectra.shape[1])
        bands = cube.good_bands & ~np.isnan(spectra).any(axis=0)
        if not bands.any():
            raise InputError("Every good band is NaN in some endmember: remove the empty spectra.")
        return bands

    @property
    def _n_features_out(self) -> int:
        return count_of_spectra(self.endmembers)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


def unmixing(
    pixels: Pixels,
    spectra: np.ndarray,
    good: np.ndarray,
    sum_to_one: bool,
    with_residual: bool,
    noise: Any = 1.0,
) -> Any:
    """The step that gives abundances, and on request the residual as one more column.

    The fit, but not the residual, divides each good band by its relative `noise`.
    """
    origin, weights, problem = reduce_problem(
        spectra[:, good] / noise, len(spectra) if sum_to_one else 0, pixels.real
    )
    origin = widened(origin * noise, good, 0.0)
    decoding = pixels.decoding(good, origin)
    step = Abundances(
        Projection.of(decoding, widened(weights.T / noise, good, 0.0).T), problem, len(spectra)
    )
    if not with_residual:
        return step
    return WithResidual.of(step, decoding, np.where(good, spectra - origin, 0.0))


def amounts_of(spectra: np.ndarray, points: np.ndarray, sum_to_one: bool = False) -> np.ndarray:
    """The abundances of a small table on the host, in float64."""
    n_summed, amounts = len(spectra) * sum_to_one, np.empty((len(points), len(spectra)))
    origin, weights, problem = reduce_problem(spectra, n_summed, amounts.dtype, len(points))
    NumpyBackend.nnls((points - origin) @ weights, problem, amounts)
    return amounts


@dataclass(frozen=True)
class Abundances(Mapping):
    label = "Unmixing"
    reduction: Projection
    problem: LeastSquares
    width: int

    def memory(self, backend: Backend) -> Memory:
        points = Memory(self.reduction.width * self.reduction.weights.itemsize)
        return points.plus(backend.nnls_memory(self.problem))

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        backend.nnls(self.reduction.new(backend, tile, out.dtype), self.problem, out)
