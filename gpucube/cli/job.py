"""What all commands that write a folder of results share."""

import csv
import json
import math
import platform
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.pipeline import make_pipeline

from gpucube import __version__
from gpucube.cli import folder, report
from gpucube.cli.options import SUFFIXES, Shared
from gpucube.cli.screening import Screening
from gpucube.cli.steps import applied
from gpucube.cube import Cube
from gpucube.engine.opening import open_spectra
from gpucube.engine.spectra import Spectra
from gpucube.io import output
from gpucube.notebook import spans
from gpucube.pipelines.models import save

MODEL = "model.npz"
NODATA = "_nodata_option"  # the attribute in which a saved model keeps --nodata, for `apply`


@dataclass
class Job:
    """What the stages of a command find, and the hidden folder that they write to."""

    raw: list[Cube]
    steps: list[Any]  # of preprocessing
    settings: dict[str, Any]
    folder: Path
    screening: Screening
    cubes: list[Cube] = field(default_factory=list)  # preprocessed
    summary: dict[str, Any] = field(default_factory=dict)
    facts: dict[str, str] = field(default_factory=dict)  # for the terminal and the report
    sections: list[report.Section] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def cube(self) -> Cube:
        return self.cubes[0]

    @property
    def computing(self) -> tuple[Any, ...]:
        return tuple(self.settings[key] for key in ("backend", "memory_limit", "jobs"))

    def path(self, name: str) -> Path:
        return self.folder / _with_suffix(name, self.settings)

    @contextmanager
    def timed(self, part: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[part] = round(time.perf_counter() - start, 4)

    def save(self, *models: Any, name: str = MODEL) -> None:
        steps = [*self.steps, *models]
        if (nodata := self.settings["nodata"]) is not None:
            setattr(steps[0], NODATA, nodata)
        save(make_pipeline(*steps) if len(steps) > 1 else steps[0], self.folder / name)

    def left_out(self, model: Any, n_missing: int | None = None, **more: int) -> None:
        """Record what the first stage left out. A fit to labels has counted only those pixels."""
        n_missing = model.n_excluded_ if n_missing is None else n_missing
        bands = np.flatnonzero(~model.good_bands_).tolist()
        if "left_out" not in self.summary:
            self.summary["left_out"] = {"bands": bands, "nodata_pixels": n_missing, **more}
            self.facts["Bands left out"] = spans(bands)
            self.facts["No-data pixels"] = f"{n_missing:,}"

    def write_spectra(self, name: str, spectra: np.ndarray, names: Sequence[str]) -> None:
        """Write a table of one row for each band."""
        cube = self.cube
        corner, cells = "band", list[Any]([range(cube.n_bands)])
        if cube.wavelengths is not None:
            units = f" ({cube.wavelength_units})" if cube.wavelength_units else ""
            corner, cells = f"wavelength{units}", [cube.wavelengths.tolist()]
        elif cube.band_names is not None:
            cells = [[_as_text(band) for band in cube.band_names]]
        for spectrum in spectra:
            cells.append(["" if np.isnan(x) else f"{x:.9g}" for x in spectrum])
        with (self.folder / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([[corner, *map(_as_text, names)], *zip(*cells, strict=True)])


class Stage(NamedTuple):
    files: tuple[str, ...]  # an image's name has no extension, since --format gives that
    run: Callable[[Job, Spectra], None]
    inputs: tuple[Path, ...] = ()  # besides the cubes
    preprocess: Callable[[Job], list[Cube]] = lambda job: applied(job.steps, job.raw)


def run(
    cubes: list[Cube], settings: dict[str, Any], stages: Sequence[Stage], out: Path, shared: Shared
) -> Job:
    """Write everything into a hidden folder, and move it into place only once it is complete."""
    settings, steps = settings | shared.settings, shared.transformers()
    # The summary goes last, and so marks a whole result.
    names = [_with_suffix(name, settings) for stage in stages for name in stage.files]
    names += ["report.html", folder.SUMMARY]
    inputs = [*(p for cube in cubes for p in cube.paths), *(p for s in stages for p in s.inputs)]
    for name in names:
        output.check_writable(out / name, cubes[0])
    with folder.replacing(out, names, inputs + shared.steps.files, shared.overwrite) as draft:
        job = Job(cubes, steps, settings, draft, Screening(shared))
        job.summary["files"] = [path.name for path in folder.files_of(out, names)]
        _work(job, stages)
    return job


def _with_suffix(name: str, settings: dict[str, Any]) -> str:
    return name if "." in name else name + SUFFIXES[settings["format"]]


def _work(job: Job, stages: Sequence[Stage]) -> None:
    with job.timed("screening"):
        job.raw = job.screening.cleaned(job.raw, job.steps)
    job.summary |= job.screening.summary
    job.cubes = stages[0].preprocess(job)
    cube, settings = job.cube, job.settings
    with open_spectra(cube, *job.computing) as pixels:
        backend = pixels.backend_name
        job.facts |= {"Cube": " x ".join(map(str, job.raw[0].shape)), "Backend": backend}
        job.facts |= job.screening.facts
        _describe_steps(job)
        for stage in stages:
            stage.run(job, pixels)
    with job.timed("report"):
        page = report.page(settings["cube"], job.facts, job.sections)
        (job.folder / "report.html").write_text(page, "utf-8")
    packages = ["numpy", "scipy", "sklearn", "numba"]
    packages += {"numpy": [], "cupy": ["cupy"], "cuml": ["cupy", "cuml"]}[backend]
    versions = {name: import_module(name).__version__ for name in packages}
    summary = {
        "settings": settings | {"nodata": finite(job.raw[0].nodata)},
        "versions": {"gpucube": __version__, "python": platform.python_version(), **versions},
        "backend": backend,
        "shape": cube.shape,
        **job.summary,
        "timings_seconds": job.seconds,
    }
    (job.folder / folder.SUMMARY).write_text(json.dumps(summary, indent=2, allow_nan=False) + "\n")


def _describe_steps(job: Job) -> None:
    if job.steps:
        names = ", ".join(type(step).__name__ for step in job.steps)
        job.facts["Preprocessing"] = f"{names}, to {job.cube.n_bands} bands"
    for count in (step.n_spikes_ for step in job.steps if hasattr(step, "n_spikes_")):
        job.facts["Spikes removed"], job.summary["spikes_removed"] = f"{count:,}", int(count)
    for dead in (step.dead_ for step in job.steps if hasattr(step, "dead_")):
        job.facts["Dead elements"] = f"{dead.sum():,} of the references' {dead.size:,}"
        job.summary["dead_elements"] = {
            "count": int(dead.sum()),
            "first": np.argwhere(dead)[:100].tolist(),
        }


def finite(number: float | None) -> float | None:
    """JSON has no infinity and no NaN."""
    return number if number is not None and math.isfinite(number) else None


def _as_text(name: str) -> str:
    """Keep a spreadsheet from reading a name as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
