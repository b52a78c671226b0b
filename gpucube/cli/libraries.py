"""The spectra of each --library, stacked on the cube's bands."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np

from gpucube.cli.dead_bands import find_dead_bands
from gpucube.cli.job import Job
from gpucube.cli.steps import SHAPING, applied
from gpucube.cube import Cube
from gpucube.engine.opening import open_spectra
from gpucube.engine.spectra import Spectra
from gpucube.errors import FormatError, InputError
from gpucube.metadata.resampling import span_of
from gpucube.notebook import spans
from gpucube.preprocessing import Normalize
from gpucube.unmixing.library import Library, Matched, numbered


class Libraries:
    found: Matched  # after `match`

    def __init__(self, settings: dict[str, Any], needs_scale: bool = True) -> None:
        self._sources, self._needs_scale = settings["library"], needs_scale
        self._scales, *options = (
            _one_each(settings[f"library_{name}"], name, len(self._sources))
            for name in ("scale", "variable", "band_axis")
        )
        self._each = [_opened(*own) for own in zip(self._sources, *options, strict=True)]
        self.names = [name for library in self._each for name in library.names]
        self.paths = tuple(path for library in self._each for path in library.table.paths)

    def match(self, job: Job) -> list[Cube]:
        """Steps that change a spectrum's shape apply to the libraries too, over the same bands."""
        shaping = [step for step in job.steps if type(step).__name__ in SHAPING]
        (cube,) = applied([step for step in job.steps if step not in shaping], job.raw)
        is_relative = not self._needs_scale or any(isinstance(s, Normalize) for s in shaping)
        with job.timed("library"), open_spectra(cube, *job.computing) as pixels:
            parts = list(self._matched(pixels, is_relative, job.settings["keep_bands"]))
        spectra = np.vstack([part.spectra for part in parts])
        if not (shared := ~np.isnan(spectra).any(axis=0)).any():
            raise InputError("The libraries have no band of the cube in common: leave one out.")
        spectra[:, ~shared] = np.nan
        if shaping:
            (cube,) = applied(shaping, [Cube(cube, good_bands=shared)])
            spectra = reduce(lambda values, step: step.transform(values), shaping, spectra)
        groups: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            groups.setdefault(name, []).append(place)
        outside = reduce(np.union1d, (part.outside for part in parts))
        missing = np.setdiff1d(np.concatenate([part.missing for part in parts]), outside)
        self.found = Matched(spectra, numbered(self.names), groups, outside, missing)
        return [cube]

    def _matched(self, pixels: Spectra, is_relative: bool, keep: bool) -> Iterator[Matched]:
        for source, library, scale in zip(self._sources, self._each, self._scales, strict=True):
            if not keep:  # field spectra have water-vapour gaps too
                with open_spectra(library.table, "numpy") as own:
                    library.table = Cube(library.table, good_bands=~find_dead_bands(own))
            with _named(source if len(self._sources) > 1 else None):
                yield library.match(
                    pixels, library_scale=1 if scale is None and is_relative else scale
                )

    def describe(self, job: Job, good: np.ndarray) -> None:
        for number, table in enumerate((library.table for library in self._each), 1):
            text = "paired with the cube's bands by name, or else in order"
            if table.wavelengths is not None and job.cube.wavelengths is not None:
                text = f"{span_of(table)}, onto the cube's {span_of(job.cube)}"
            if job.settings["preprocessing"].get("absorbance"):
                text += "; taken to be absorbance already"
            job.facts[f"Library {number}" if len(self._each) > 1 else "Library"] = text
        job.facts |= {
            "Bands used": f"{good.sum()}",
            "Bands left out": spans(np.flatnonzero(~good)),
            "  outside the library": spans(self.found.outside),
            "  missing in it": spans(self.found.missing),
        }
        job.summary["left_out"] = job.summary.get("left_out", {}) | {
            "bands": np.flatnonzero(~good).tolist(),
            "outside_the_library": self.found.outside.tolist(),
            "missing_in_the_library": self.found.missing.tolist(),
        }


def _one_each(given: Sequence[Any] | None, name: str, count: int) -> list[Any]:
    if len(values := list(given or [None])) not in (1, count):
        raise InputError(
            f"--library-{name.replace('_', '-')} is given {len(values)} times: give it once, or "
            "once for each --library in their order."
        )
    return values * (count // len(values))


def _opened(path: str, variable: str | None, band_axis: int | None) -> Library:
    try:
        return Library(path, variable=variable or None, band_axis=band_axis)
    except FormatError as error:
        message = str(error).replace("variable=", "--library-variable ")
        raise FormatError(message.replace("band_axis=", "--library-band-axis ")) from None


@contextmanager
def _named(source: str | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}" if source else str(error)) from None
