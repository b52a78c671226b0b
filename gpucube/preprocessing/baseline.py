"""Subtracting fluorescence and other broad backgrounds."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from gpucube.backends.host.filters import diagonals
from gpucube.backends.protocol import Array, Backend, Diagonals, Memory
from gpucube.cube import Cube
from gpucube.engine.deferred import Part
from gpucube.engine.parameters import check_choice, check_count, check_real, is_auto
from gpucube.engine.saving import storable
from gpucube.engine.spectra import Spectra
from gpucube.metadata.axis import known_units, nanometres
from gpucube.preprocessing import knots
from gpucube.preprocessing.base import Plan, Preprocessor, axis_of, bands_of, stretches_of
from gpucube.preprocessing.steps import AlongStretches

_STIFFEST = 1e13  # beyond it, float64 loses the weights beside the penalty
_MOST_ITERATIONS = 10_000
_LAM, _LAM_BANDS = 1.2e5, 400  # arPLS' default, for a range of so many bands
_FINEST, _ARPLS_KNOTS = 16_000, 2000  # in a range of more bands, arPLS works on knots
# SNIP clips noise as it does peaks, and digs deeper with each step of its window. So by default it
# takes the same steps at any sampling, on knots that are means of the bands within a few of them.
_SNIP_KNOTS, _SNIP_HALF_WINDOW, _SNIP_REACH = 250, 16, 5
_LEAST_RANGE = 1200  # cm⁻¹, as the fingerprint region: bands are no narrower in a crop of it


@storable
class Baseline(Preprocessor):
    """Subtracts each spectrum's baseline. Each stretch between gaps of the axis has its own.

    Parameters
    ----------
    method : {"arpls", "snip", "rubberband"}, default "arpls"
        Asymmetrically reweighted penalised least squares (Baek and others, 2015); iterative
        clipping of peaks (Ryan and others, 1988); or the lower convex hull along the axis.
    lam : float or "auto", default "auto"
        arPLS: the stiffness, up to 1e13. "auto" gives the same curve at any sampling: it is 1.2e5
        for a spectral range of 400 bands, and grows as the fourth power of their number. A crop
        that is narrower than 1200 cm⁻¹ is treated as part of a range that wide.
    half_window : int or "auto", default "auto"
        SNIP: about the widest peak's half width at its foot, in bands. "auto" is a sixteenth of
        that range, and clips a smoothed copy of the spectrum, so that noise does not lower it.
    max_rounds, tol : default 50 and 1e-3
        arPLS stops after so many new weightings, or once the weights change by less than `tol`.
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.
    """

    def __init__(
        self,
        method: str = "arpls",
        *,
        lam: float | str = "auto",
        half_window: int | str = "auto",
        max_rounds: int = 50,
        tol: float = 1e-3,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.method = method
        self.lam = lam
        self.half_window = half_window
        self.max_rounds = max_rounds
        self.tol = tol
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def _check_parameters(self) -> None:
        check_choice("method", self.method, ("arpls", "snip", "rubberband"))
        if not is_auto(self.lam):
            check_real("lam", self.lam, _STIFFEST, least=1e-6)
        if not is_auto(self.half_window):
            check_count("half_window", self.half_window)
        check_count("max_rounds", self.max_rounds, _MOST_ITERATIONS, least=0)
        check_real("tol", self.tol)

    def _plan(self, cube: Cube) -> Plan:
        stretches = stretches_of(cube)
        counts, shares = np.array([len(bands) for bands in stretches]), _shares(cube, stretches)
        matrices = []
        if grid := self._grid((counts / shares).max()):
            n_knots, reach = grid
            own = np.where(counts < 3, counts, np.maximum(np.rint(n_knots * shares), 3)).astype(int)
            matrices = [
                sparse.block_diag(list(map(partial(knots.onto_knots, reach=reach), counts, own))),
                sparse.block_diag(list(map(knots.onto_bands, counts, own))),
            ]
            counts, edges = own, [0, *np.cumsum(own).tolist()]
            stretches = tuple(map(range, edges, edges[1:]))
        if is_auto(self.lam):
            lams = _LAM * (np.minimum(counts / shares, _FINEST) / _LAM_BANDS) ** 4
        else:
            lams = np.full(len(counts), float(self.lam))
        steps = np.abs(np.diff(axis_of(cube)))
        steps = np.maximum(steps / (steps.max(initial=0) or 1), 1e-9)  # bands may share a place
        positions = np.arange(float(counts.sum())) if grid else np.append(0, np.cumsum(steps))
        half_window = _SNIP_HALF_WINDOW if is_auto(self.half_window) else int(self.half_window)
        options = tuple(lams.tolist()), half_window, int(self.max_rounds), float(self.tol)
        settings = stretches, self.method, *options, positions
        return Plan(bands_of(cube), partial(_step, cube.good_bands, settings, matrices))

    def _grid(self, n_bands: float) -> tuple[int, float] | None:
        """The knots that stand for a range of so many bands, and their reach; if any do."""
        if self.method == "snip" and is_auto(self.half_window):
            return _SNIP_KNOTS, _SNIP_REACH
        if self.method == "arpls" and is_auto(self.lam) and n_bands > _FINEST:
            return _ARPLS_KNOTS, 1
        return None


def _shares(cube: Cube, stretches: tuple[range, ...]) -> np.ndarray:
    """How much each stretch covers of the spectral range, which the defaults are measured by."""
    axis = axis_of(cube)
    spans = np.array([np.ptp(axis[bands.start : bands.stop]) for bands in stretches])
    least, units = 0.0, cube.wavelength_units
    if cube.wavelengths is not None:
        top = np.abs(axis).max()
        if size := nanometres(units):
            least = min(top, _LEAST_RANGE * 1e-7 * size * top**2)
        elif known_units(units) in (None, "cm-1"):  # Raman tables seldom name their units
            least = min(top, _LEAST_RANGE)
    return np.where(spans > 0, spans / (max(spans.sum(), least) or 1), 1)


def _step(
    good: np.ndarray, settings: tuple, matrices: list[Any], pixels: Spectra, part: Part
) -> AlongStretches:
    tables = [diagonals(matrix, pixels.real) for matrix in matrices]
    return (_OnKnots if tables else _Subtracting).of(good, (*settings, *tables), pixels, part)


@dataclass(frozen=True)
class _Subtracting(AlongStretches):
    label = "Subtracting baselines"
    method: str
    lams: tuple[float, ...]  # for each stretch
    half_window: int
    max_rounds: int
    tol: float
    positions: Array

    def memory(self, backend: Backend) -> Memory:
        return super().memory(backend).plus(backend.baseline_memory(len(self.positions)))

    def filter(self, backend: Backend, table: Array, out: Array) -> None:
        for bands, lam in zip(self.stretches, self.lams, strict=True):
            if self.method == "rubberband" or len(bands) < 3:  # any baseline meets two points
                backend.rubberband(table, bands, self.positions, out)
            elif self.method == "snip":
                backend.snip(table, bands, min(self.half_window, (len(bands) - 1) // 2), out)
            else:
                backend.arpls(table, bands, lam, self.max_rounds, self.tol, out)


@dataclass(frozen=True)
class _OnKnots(_Subtracting):
    """Its stretches and positions are those of the knots."""

    onto_knots: Diagonals
    onto_bands: Diagonals

    def memory(self, backend: Backend) -> Memory:
        size = len(self.positions) * self.reader.decoding.gain.itemsize
        return super().memory(backend).plus(Memory(3 * size))

    def filter(self, backend: Backend, table: Array, out: Array) -> None:
        shape = len(table), len(self.positions)
        coarse, flat, above_hull = (backend.xp.empty(shape, table.dtype) for _ in range(3))
        backend.weigh(table, self.onto_knots, coarse)
        super().filter(backend, coarse, flat)
        if self.method == "snip":  # it dips below the hull only where a peak misleads it at an end
            for bands in self.stretches:
                backend.rubberband(coarse, bands, self.positions, above_hull)
            backend.xp.minimum(flat, above_hull, out=flat)
        flat -= coarse  # which leaves the baselines, negated
        backend.weigh(flat, self.onto_bands, out)
        out += table
