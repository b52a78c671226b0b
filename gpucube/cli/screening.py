"""The step that every command takes first: leave out undeclared fills and bands without signal."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpucube.cli.dead_bands import find_dead_bands
from gpucube.cli.fills import Fills, find_fills
from gpucube.cli.options import Shared
from gpucube.cli.steps import is_calibration, without_cropped
from gpucube.cube import Cube
from gpucube.engine.opening import open_spectra
from gpucube.notebook import spans


@dataclass
class Screening:
    """It works on the CPU, and adds up what it finds in several cubes."""

    shared: Shared
    fills: list[float] = field(default_factory=list)
    n_filled: int = 0
    suspected: float | None = None
    bands: list[int] = field(default_factory=list)
    _like: Cube | None = None

    def cleaned(self, cubes: list[Cube], steps: list[Any]) -> list[Cube]:
        calibrate = next((step.fit_transform for step in steps if is_calibration(step)), None)
        found = [self.examined(cube, calibrate) for cube in without_cropped(steps, cubes)]
        if len({cube.n_bands for cube in cubes}) == 1:
            in_any = np.any([dead for _, dead in found], axis=0)
            found = [(cube, in_any) for cube, _ in found]
        return [Cube(cube, good_bands=~dead) for cube, dead in found]

    def examined(
        self, cube: Cube, calibrate: Callable[[Cube], Cube] | None
    ) -> tuple[Cube, np.ndarray]:
        """The cube without its fills, and flags for its bands without signal.

        Those are judged after any calibration, which mends some bands and makes noise of others.
        """
        dead = np.zeros(cube.n_bands, bool)
        with ExitStack() as stack:
            pixels = stack.enter_context(self._opened(stored := cube))
            if not self.shared.keep_fill:
                pixels.expect_passes(are_few=True)
                cube = self._without(find_fills(pixels), cube)
            if not self.shared.keep_bands:
                if (judged := calibrate(cube) if calibrate else cube) is not stored:
                    pixels = stack.enter_context(self._opened(judged))
                dead = self._noted(cube, find_dead_bands(pixels))
        return cube, dead

    def _without(self, fills: Fills, cube: Cube) -> Cube:
        values, bands, valid, suspected = fills
        self.suspected = self.suspected if suspected is None else suspected
        if not values:
            return cube
        self.fills = list(dict.fromkeys(self.fills + values))
        self.n_filled += 0 if valid is None else int(valid.size - np.count_nonzero(valid))
        return Cube(cube, valid=valid, good_bands=~self._noted(cube, bands))

    def _opened(self, cube: Cube) -> Any:
        return open_spectra(cube, "numpy", self.shared.memory_limit, self.shared.jobs)

    def _noted(self, cube: Cube, bands: np.ndarray) -> np.ndarray:
        if bands.any():
            self._like = cube
            self.bands = sorted({*self.bands, *np.flatnonzero(bands).tolist()})
        return bands

    @property
    def named_bands(self) -> str:
        text, cube = spans(self.bands), self._like
        if cube is None or cube.wavelengths is None or self.bands[-1] >= cube.n_bands:
            return text
        runs = np.split(cube.wavelengths[self.bands], np.flatnonzero(np.diff(self.bands) > 1) + 1)
        ends = ("-".join(dict.fromkeys(f"{x:.4g}" for x in run[[0, -1]])) for run in runs)
        return f"{text} ({', '.join(ends)} {cube.wavelength_units or 'on the axis'})"

    @property
    def about_fills(self) -> dict[str, str]:
        facts = {}
        if self.fills:
            values = " and ".join(f"{value:.9g}" for value in self.fills)
            count = f"{self.n_filled:,} pixel{'s' * (self.n_filled != 1)}"
            facts["Undeclared fill"] = (
                f"{count if self.n_filled else 'whole bands'} left out, as with --nodata {values}; "
                "--keep-fill keeps them"
            )
        if self.suspected is not None:
            facts["Warning"] = (
                f"part of the cube holds {self.suspected:g} in every band: if that means no data, "
                f"run again with --nodata {self.suspected:.9g}"
            )
        return facts

    @property
    def facts(self) -> dict[str, str]:
        text = f"{self.named_bands} left out; --keep-bands keeps them"
        return self.about_fills | ({"Bands without signal": text} if self.bands else {})

    @property
    def summary(self) -> dict[str, Any]:
        return {
            "suspected_nodata": next(iter(self.fills), self.suspected),
            "undeclared_fill": {"values": self.fills, "pixels": self.n_filled},
            "bands_without_signal": self.bands,
        }
