"""Removing cosmic-ray spikes."""

from functools import partial

import numpy as np

from gpucube.cube import Cube
from gpucube.engine.parameters import check_choice, check_real
from gpucube.engine.saving import storable
from gpucube.engine.spectra import Spectra
from gpucube.preprocessing import rays
from gpucube.preprocessing.base import Plan, Preprocessor, bands_of, stretches_of
from gpucube.preprocessing.lines import changes_by, line_heights


@storable
class Despike(Preprocessor):
    """Replaces cosmic rays, and leaves all else as it is.

    A ray is a narrow peak that the cube's other spectra do not explain. `fit` learns their
    subspace from a sample, and looks through all of them for real lines: narrow peaks that recur
    in the same band, in neighbouring pixels or anywhere, more often than chance allows. Without
    `fit`, `transform` learns the same from the spectra that it is given.

    Among fewer than 20 spectra, and in one that is unlike the others, only the shape tells: a
    spike is up to six bands that tower over neighbours which do not rise towards it. A real peak
    has such shoulders if it is at least two bands wide at half its height.

    Parameters
    ----------
    threshold : float, default 8
        The least height of a spike, in standard deviations of the noise: that of its spectrum, or
        that near it if it is larger.
    method : {"subspace", "narrow"}, default "subspace"
        "narrow" learns nothing. It removes every spike of up to three bands that has no shoulders,
        even one that all spectra have.
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.

    Attributes
    ----------
    n_spikes_ : int
        How many spikes it removes from the fitted spectra.
    line_heights_ : (bands,) array
        The height up to which a narrow peak is a real line; 0 in most bands.
    """

    _subspace: rays.RaySubspace | None

    def __init__(
        self,
        threshold: float = 8.0,
        *,
        method: str = "subspace",
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.threshold = threshold
        self.method = method
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def _check_parameters(self) -> None:
        check_real("threshold", self.threshold)
        check_choice("method", self.method, ("subspace", "narrow"))

    def _study(self, pixels: Spectra, cube: Cube, is_fit: bool) -> None:
        good = cube.good_bands
        self.line_heights_, self._subspace = np.zeros(len(good)), None
        pixels.expect_passes(are_few=True)
        if self.method == "subspace" and (sample := rays.sample_from(pixels, good)) is not None:
            self._learn_from(sample, cube)
            changes = changes_by(self._step(cube, pixels, is_lenient=True), pixels)
            found = line_heights(changes, good.sum(), pixels.cube.order)
            self.line_heights_[good] = np.maximum(self.line_heights_[good], found)
        if is_fit:
            self.n_spikes_ = changes_by(self._step(cube, pixels), pixels).n_runs

    def _learn_from(self, sample: Spectra, cube: Cube) -> None:
        good = cube.good_bands
        # Lines that look like spikes have to be known first, or the subspace would lack them.
        changes = changes_by(self._step(cube, sample, is_lenient=True), sample)
        self.line_heights_[good] = line_heights(changes, good.sum())
        table = sample.collect(self._step(cube, sample))[:, good]
        self._subspace = rays.subspace_of(rays.without_rare_peaks(table))
        for _ in range(2 if self._subspace else 0):
            self._subspace = rays.subspace_of(sample.collect(self._step(cube, sample))[:, good])

    def _step(self, cube: Cube, pixels: Spectra, is_lenient: bool = False) -> rays.Despiking:
        return rays.step(cube.good_bands, self._settings(cube), pixels, is_lenient=is_lenient)

    def _settings(self, cube: Cube) -> rays.Settings:
        settings = rays.Settings(stretches_of(cube), float(self.threshold))
        if self.method == "narrow":
            return settings
        lines = self.line_heights_[cube.good_bands]
        return settings._replace(boxes=True, lines=lines, subspace=self._subspace)

    def _plan(self, cube: Cube) -> Plan:
        return Plan(bands_of(cube), partial(rays.step, cube.good_bands, self._settings(cube)))
