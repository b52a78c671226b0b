"""Smoothing and derivatives by local polynomials (Savitzky and Golay, 1964)."""

import math
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from gpucube.cube import Cube
from gpucube.engine.parameters import check_count
from gpucube.engine.saving import storable
from gpucube.errors import InputError
from gpucube.preprocessing.base import Plan, Preprocessor, axis_of, bands_of, stretches_of
from gpucube.preprocessing.steps import Weighted


@storable
class SavitzkyGolay(Preprocessor):
    """Fits a polynomial around each band, and takes its value or a derivative.

    On even steps it is SciPy's `savgol_filter` with `mode="interp"`. The polynomial is one of the
    wavelength, so derivatives are per unit of the axis, or per band where there is none.

    Parameters
    ----------
    window_length : odd int, default 11
        In bands. A shorter stretch between gaps of the axis is fitted whole.
    polyorder : int, default 2
    deriv : int, default 0
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.
    """

    def __init__(
        self,
        window_length: int = 11,
        polyorder: int = 2,
        deriv: int = 0,
        *,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.window_length = window_length
        self.polyorder = polyorder
        self.deriv = deriv
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def _check_parameters(self) -> None:
        for name, least in (("window_length", 1), ("polyorder", 0), ("deriv", 0)):
            check_count(name, getattr(self, name), least=least)
        if self.window_length % 2 == 0:
            raise InputError("window_length must be odd, or spectra would shift by half a band.")
        if not self.deriv <= self.polyorder < self.window_length:
            raise InputError("polyorder must be at least deriv, and less than window_length.")

    def _plan(self, cube: Cube) -> Plan:
        axis, good = axis_of(cube), np.flatnonzero(cube.good_bands)
        if self.window_length > len(good):
            raise InputError(
                f"window_length must be at most the n_features={len(good)} good bands, "
                f"not {self.window_length}."
            )
        usable = [bands for bands in stretches_of(cube) if len(bands) > self.deriv]
        if not usable:
            raise InputError("The axis has no stretch that is long enough for this derivative.")
        parts = [self._entries(axis, bands) for bands in usable]
        weights, rows, columns = (
            np.concatenate(each, axis=None) for each in zip(*parts, strict=True)
        )
        matrix = sparse.csr_array((weights, (good[rows], good[columns])), (cube.n_bands,) * 2)
        bands = Cube(bands_of(cube), good_bands=np.diff(matrix.indptr) > 0)
        return Plan(bands, partial(Weighted.of, cube.good_bands, matrix), self.deriv)

    def _entries(self, axis: np.ndarray, bands: range) -> tuple[Any, ...]:
        length, rows = min(self.window_length, len(bands)), np.array(bands)[:, None]
        columns = np.clip(rows - length // 2, bands.start, bands.stop - length) + np.arange(length)
        offsets = axis[columns] - axis[rows]
        reach = np.abs(offsets).max(axis=1, keepdims=True)
        reach[reach == 0] = 1
        windows = offsets / reach
        is_new = np.append(
            True, np.diff(windows.round(12), axis=0).any(axis=1)
        )  # few, on even steps
        powers = windows[is_new, :, None] ** np.arange(min(self.polyorder + 1, length))
        weights = np.linalg.pinv(powers)[np.cumsum(is_new) - 1, self.deriv] * math.factorial(
            self.deriv
        )
        return weights / reach**self.deriv, np.broadcast_to(rows, columns.shape), columns
