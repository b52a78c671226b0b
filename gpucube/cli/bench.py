"""`gpucube bench`: a table on the terminal, and JSON for benchmark suites."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpucube import backends
from gpucube.bench.jobs import core_jobs
from gpucube.bench.running import Subject, machine
from gpucube.cli import display
from gpucube.cli.job import finite
from gpucube.cli.screening import Screening
from gpucube.cube import Cube, identities
from gpucube.errors import InputError
from gpucube.io import output

_MOST_VALUES = 500_000_000  # of a user's cube: the checks hold them in memory


def run(cube: Cube | None, settings: dict[str, Any], out: Path | None, overwrite: bool) -> bool:
    """Return whether every result passed its check."""
    backend, options = backends.resolve(settings["backend"]), settings["options"]
    backends.select(backend, 1)
    names = [name.strip() for name in settings["methods"].split(",")]
    if unknown := set(names) - set(core_jobs(1)):
        raise InputError(f"--methods takes {', '.join(core_jobs(1))}, not {min(unknown)!r}.")
    inputs = () if cube is None else cube.paths
    output.check_free([out] if out else [], identities(inputs), overwrite)
    subject, about = _subject(cube, settings), machine(backend, options["n_jobs"])
    if resident := settings["resident"] and backend != "numpy":
        with backends.select(backend, 1) as device:
            subject = replace(subject, cube=device.xp.asarray(np.asarray(subject.cube)))
    shape, dtype = subject.cube.shape, subject.cube.dtype.name
    display.table(
        {
            "Cube": f"{' x '.join(map(str, shape))}, {dtype}, {len(subject.truth)} materials",
            "Backend": f"{backend} on {about['device']}, {about['threads']} threads",
        }
    )
    print(f"\n{'method':<8} {'seconds':>9} {'Mpixel/s':>9} {'error':>9} {'allowed':>9}  check")
    jobs, results = core_jobs(min(subject.table.shape)), {}
    for name in names:
        own = results[name] = subject.measured(jobs[name], backend, settings["rounds"], **options)
        verdict = "ok" if own["passed"] else "FAILED"
        print(
            f"{name:<8} {own['seconds']:9.4f} {own['pixels_per_second'] / 1e6:9.3f} "
            f"{own['error']:9.2g} {own['allowed_error']:9.2g}  {verdict}",
            flush=True,
        )
        own |= {key: finite(own[key]) for key in ("error", "allowed_error")}
    if out:
        source = {"source": settings["cube"], "shape": shape, "dtype": dtype, "resident": resident}
        report = {"machine": about, "cube": source, "options": options, "results": results}
        with output.drafted([out], inputs, overwrite) as (draft,):
            draft.write_text(json.dumps(report, indent=2, allow_nan=False) + "\n", "utf-8")
    return all(own["passed"] for own in results.values())


def _subject(cube: Cube | None, settings: dict[str, Any]) -> Subject:
    if cube is None:
        return Subject.synthetic(settings["side"], settings["bands"], settings["endmembers"] or 8)
    lines = max(1, _MOST_VALUES * len(cube) // max(1, cube.n_pixels * cube.n_bands))
    screening = Screening(settings["shared"])
    (middle,) = screening.cleaned([cube[max(0, len(cube) - lines) // 2 :][:lines]], [])
    display.table(screening.facts)
    return Subject.of(middle, settings["endmembers"])
