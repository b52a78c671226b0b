"""Subtracting fluorescence and other broad backgrounds."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from gpucube.backends.protocol import Array, Backend, Memory
from gpucube.cube import Cube
from gpucube.engine.parameters import check_choice, check_count, check_real
from gpucube.engine.saving import storable
from gpucube.preprocessing.base import Plan, Preprocessor, axis_of, bands_of, stretches_of
from gpucube.preprocessing.steps import AlongStretches

_STIFFEST = 1e13  # beyond it, float64 loses the weights beside the penalty
_MOST_ITERATIONS = 10_000


@storable
class Baseline(Preprocessor):
    """Subtracts each spectrum's baseline. Each stretch between gaps of the axis has its own.

    Parameters
    ----------
    method : {"arpls", "snip", "rubberband"}, default "arpls"
        Asymmetrically reweighted penalised least squares (Baek and others, 2015); iterative
        clipping of peaks (Ryan and others, 1988); or the lower convex hull along the axis.
    lam : float, default 1e5
        arPLS: the stiffness, up to 1e13. For the same curve it grows as the fourth power of the
        number of bands.
    half_window : int, default 40
        SNIP: about the widest peak's half width at its foot, in bands.
    max_rounds, tol : default 50 and 1e-3
        arPLS stops after so many new weightings, or once the weights change by less than `tol`.
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.
    """

    def __init__(
        self,
        method: str = "arpls",
        *,
        lam: float = 1e5,
        half_window: int = 40,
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
        check_real("lam", self.lam, _STIFFEST, least=1e-6)
        check_count("half_window", self.half_window)
        check_count("max_rounds", self.max_rounds, _MOST_ITERATIONS, least=0)
        check_real("tol", self.tol)

    def _plan(self, cube: Cube) -> Plan:
        steps = np.abs(np.diff(axis_of(cube)))
        steps = np.maximum(steps / (steps.max(initial=0) or 1), 1e-9)  # bands may share a place
        options = float(self.lam), int(self.half_window), int(self.max_rounds), float(self.tol)
        settings = stretches_of(cube), self.method, *options, np.append(0, np.cumsum(steps))
        return Plan(bands_of(cube), partial(_Subtracting.of, cube.good_bands, settings))


@dataclass(frozen=True)
class _Subtracting(AlongStretches):
    label = "Subtracting baselines"
    method: str
    lam: float
    half_window: int
    max_rounds: int
    tol: float
    positions: Array

    def memory(self, backend: Backend) -> Memory:
        return super().memory(backend).plus(backend.baseline_memory(self.reader.width))

    def filter(self, backend: Backend, table: Array, bands: range, out: Array) -> None:
        if self.method == "rubberband" or len(bands) < 3:  # any baseline meets two points
            backend.rubberband(table, bands, self.positions, out)
        elif self.method == "snip":
            backend.snip(table, bands, min(self.half_window, (len(bands) - 1) // 2), out)
        else:
            backend.arpls(table, bands, self.lam, self.max_rounds, self.tol, out)
