"""Removing cosmic-ray spikes."""

from dataclasses import dataclass
from functools import partial

from gpucube.backends.protocol import Array, Backend
from gpucube.cube import Cube
from gpucube.engine.parameters import check_real
from gpucube.engine.saving import storable
from gpucube.preprocessing.base import Plan, Preprocessor, bands_of, stretches_of
from gpucube.preprocessing.steps import AlongStretches


@storable
class Despike(Preprocessor):
    """Replaces spikes by the line between their neighbours, and leaves all else as it is.

    A spike is one to three bands that tower over neighbours which do not rise towards it; one
    of three bands has to be several times higher than `threshold`. A real
    peak has such shoulders if it is at least two bands wide at half its height.

    Parameters
    ----------
    threshold : float, default 8
        The least height of a spike, in standard deviations of the noise: that of its spectrum, or
        that near it if it is larger.
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.
    """

    def __init__(
        self,
        threshold: float = 8.0,
        *,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.threshold = threshold
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def _check_parameters(self) -> None:
        check_real("threshold", self.threshold)

    def _plan(self, cube: Cube) -> Plan:
        settings = stretches_of(cube), float(self.threshold)
        return Plan(bands_of(cube), partial(_Despiking.of, cube.good_bands, settings))


@dataclass(frozen=True)
class _Despiking(AlongStretches):
    label = "Removing spikes"
    threshold: float

    def filter(self, backend: Backend, table: Array, out: Array) -> None:
        for bands in self.stretches:
            backend.despike(table, bands, self.threshold, out)
