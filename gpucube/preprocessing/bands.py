"""Choosing bands, and moving spectra onto other wavelengths."""

from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import sparse

from gpucube.cube import Cube
from gpucube.engine.agreement import axis_problem
from gpucube.engine.deferred import Part
from gpucube.engine.opening import is_multiset
from gpucube.engine.parameters import numbers
from gpucube.engine.results import is_path
from gpucube.engine.saving import storable
from gpucube.engine.spectra import Spectra
from gpucube.errors import InputError
from gpucube.metadata.names import is_quantity
from gpucube.metadata.resampling import resampling, span_of, unit_factor
from gpucube.preprocessing import pairing
from gpucube.preprocessing.base import Plan, Preprocessor, axis_of, bands_of
from gpucube.preprocessing.steps import InPlace, Weighted, listed, reader_of


def _wavelengths(cube: Cube, model: Any) -> np.ndarray:
    if cube.wavelengths is None:
        raise InputError(
            f"{type(model).__name__} needs wavelengths, and this input has none: pass "
            "gpucube.Cube(array, wavelengths), or give the transformer wavelengths=."
        )
    return cube.wavelengths


@storable
class Crop(Preprocessor):
    """Keeps or drops ranges of the spectral axis. The bands stay in their order.

    Parameters
    ----------
    keep, drop : (low, high), or a list of them, optional
        In the axis' units, with both ends included. An end may be None. By default all is kept.
    wavelengths : (bands,) array, optional
        The axis, for input that has none.
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.
    """

    def __init__(
        self,
        keep: Any = None,
        *,
        drop: Any = None,
        wavelengths: Any = None,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.keep = keep
        self.drop = drop
        self.wavelengths = wavelengths
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def _kept(self, cube: Cube) -> np.ndarray:
        kept = np.ones(cube.n_bands, bool)
        if self.keep is not None:
            kept &= _within(_wavelengths(cube, self), self.keep, "keep")
        if self.drop is not None:
            kept &= ~_within(_wavelengths(cube, self), self.drop, "drop")
        if not (kept & cube.good_bands).any():
            raise InputError(
                f"The crop leaves no good band of this cube's {span_of(cube)}: check its units."
            )
        return kept

    def _needed(self, cube: Cube) -> np.ndarray:
        return cube.good_bands & self._kept(cube)

    def _plan(self, cube: Cube) -> Plan:
        kept = self._kept(cube)
        return Plan(bands_of(cube)[:, kept], partial(_cropping, cube.good_bands, kept))


def _cropping(good: np.ndarray, kept: np.ndarray, pixels: Spectra, part: Part) -> InPlace:
    return InPlace(reader_of(pixels, good, kept), listed(~good[kept]), int(kept.sum()))


def _within(axis: np.ndarray, ranges: Any, name: str) -> np.ndarray:
    try:
        ends = np.array(ranges, float)  # None becomes NaN
        ends = ends.reshape(0, 2) if not ends.size else np.atleast_2d(ends)
        low, high = np.where(np.isnan(ends), [-np.inf, np.inf], ends).reshape(len(ends), 2).T
        if ends.shape[1] != 2:
            raise ValueError
    except (TypeError, ValueError):
        raise InputError(f"{name} must be (low, high) or a list of such, not {ranges!r}.") from None
    low, high = np.minimum(low, high), np.maximum(low, high)
    return np.asarray(((low <= axis[:, None]) & (axis[:, None] <= high)).any(axis=1))


@storable
class Resample(Preprocessor):
    """Moves spectra onto other wavelengths, so that one model serves several instruments.

    Each cube is read on its own axis, also after `fit`. Bands beyond its ends or in its gaps are
    bad in the result: nothing is extrapolated.

    Parameters
    ----------
    target : (bands,) array, or spectra that have wavelengths
        The wavelengths to move to. A Cube, a path, an xarray or a table gives its own, with their
        widths and units.
    fwhm : number or (bands,) array, optional
        The target bands' widths. Where the input is at least twice as fine, each is a Gaussian
        mean. Otherwise spectra are interpolated linearly.
    units : str, optional
        Those of `target`. Unnamed, they are nm or µm, whichever makes the axes overlap.
    wavelengths : array, optional
        The input's axis, for input that has none.
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.
    """

    def __init__(
        self,
        target: Any,
        *,
        fwhm: Any = None,
        units: str | None = None,
        wavelengths: Any = None,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.target = target
        self.fwhm = fwhm
        self.units = units
        self.wavelengths = wavelengths
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Note the axis and the empty bands; of a list, whose axes may differ, the first's."""
        self.__dict__.pop("_target_axis", None)
        if is_path(self.target):  # the file may be gone when the model is loaded
            self._target_axis = _axis_in(self.target)
        return super().fit(X[0] if is_multiset(X) else X)

    def _files(self) -> list[Path]:
        return pairing.files_of(self.target)

    def _target(self) -> Cube:
        is_kept = is_path(self.target) and hasattr(self, "_target_axis")
        given, own_widths, own_units = self._target_axis if is_kept else _axis_in(self.target)
        axis = numbers(given, "target")
        if axis.ndim != 1 or not len(axis) or np.isnan(axis).any():
            raise InputError("target must be a list of wavelengths, such as cube.wavelengths.")
        widths = None if self.fwhm is None else numbers(self.fwhm, "fwhm")
        if widths is not None and not (widths.shape in ((), axis.shape) and (widths > 0).all()):
            raise InputError("fwhm must be a positive number, or one for each band of target.")
        widths = own_widths if widths is None else np.broadcast_to(widths, axis.shape)
        units = self.units or own_units
        return Cube(np.empty((0, len(axis))), axis, fwhm=widths, wavelength_units=units)

    def _as_fitted(self, cube: Cube) -> Cube:
        if hasattr(self, "good_bands_") and cube.wavelengths is not None:
            is_same = cube.n_bands == self.n_features_in_
            if not is_same or axis_problem(cube, self.wavelengths_, self.wavelength_units_):
                return Cube(cube, good_bands=self._needed(cube))  # another instrument
        return super()._as_fitted(cube)

    def _matrix(self, cube: Cube) -> tuple[Any, float]:
        """Bad bands are gaps in the axis: a few are bridged, as they are by filters."""
        _wavelengths(cube, self)
        target, good = self._target(), np.flatnonzero(cube.good_bands)
        factor = unit_factor(cube, target, "cube's", "target's")
        found = resampling(
            axis_of(cube) * factor, np.asarray(target.wavelengths), target.fwhm
        ).tocoo()
        if not found.nnz:
            raise InputError(
                f"The target ({span_of(target)}) lies outside the cube's good bands "
                f"({span_of(cube)}): check the wavelengths of both."
            )
        shape = target.n_bands, cube.n_bands
        return sparse.csr_array((found.data, (found.row, good[found.col])), shape), factor

    def _needed(self, cube: Cube) -> np.ndarray:
        """From the first band that the target touches to the last."""
        touched = np.isin(np.flatnonzero(cube.good_bands), self._matrix(cube)[0].indices)
        needed = cube.good_bands.copy()
        needed[needed] = (
            np.logical_or.accumulate(touched) & np.logical_or.accumulate(touched[::-1])[::-1]
        )
        return needed

    def _plan(self, cube: Cube) -> Plan:
        matrix, factor = self._matrix(cube)
        target = self._target()
        units = target.wavelength_units or (cube.wavelength_units if factor == 1 else None)
        bands = Cube(target, good_bands=np.diff(matrix.indptr) > 0, wavelength_units=units)
        return Plan(bands, partial(Weighted.of, cube.good_bands, matrix))


def _axis_in(target: Any) -> tuple[Any, np.ndarray | None, str | None]:
    """The wavelengths, widths and units that a target has, or is."""
    is_list = getattr(target, "ndim", None) == 1 and not isinstance(target, Cube)
    if is_list and is_quantity(getattr(target, "name", None)):
        return target, None, getattr(target, "attrs", {}).get("units")
    if is_path(target) or isinstance(target, Cube) or hasattr(target, "attrs"):
        if (own := pairing.as_spectra(target)).wavelengths is not None:
            return own.wavelengths, own.fwhm, own.wavelength_units
        if own.ndim > 1:
            raise InputError("target has no wavelengths: pass a list of them, or spectra that do.")
    return target, None, None
