"""Unmixing with a library's spectra."""

from functools import partial
from typing import Any

import numpy as np

from gpucube.cli import figures
from gpucube.cli.job import MODEL, Job, Stage
from gpucube.cli.libraries import Libraries
from gpucube.cli.misfit import mixture_sections
from gpucube.cli.report import Section
from gpucube.cli.sections import abundance_sections, largest
from gpucube.cube import Cube
from gpucube.engine.opening import open_spectra
from gpucube.engine.results import Result, deliver
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Projection
from gpucube.unmixing.library import Matched
from gpucube.unmixing.nnls import NNLS

_ABUNDANCES, _RESIDUAL, _SUMS = "abundances", "residual", "abundances_by_name"
_SPECTRA = "endmembers.csv"


def stage(settings: dict[str, Any]) -> Stage:
    libraries = Libraries(settings)
    is_summed = len(set(libraries.names)) < len(libraries.names)
    files = (_ABUNDANCES, _RESIDUAL, *[_SUMS] * is_summed, _SPECTRA, MODEL)
    return Stage(files, partial(_unmix, libraries), libraries.paths, libraries.match)


def _unmix(libraries: Libraries, job: Job, pixels: Spectra) -> None:
    found = libraries.found
    with job.timed("abundances"):
        model = NNLS(found.spectra, names=found.names, sum_to_one=job.settings["sum_to_one"])
        outs: Any = {"out": job.path(_ABUNDANCES), "residual_out": job.path(_RESIDUAL)}
        abundances, residual = model.fit(pixels).unmix(pixels, **outs)
        sums = _summed(job, abundances, found) if len(found.groups) < len(found.names) else None
    job.save(model)
    job.write_spectra(_SPECTRA, found.spectra, found.names)
    job.summary["endmembers"] = found.names
    job.facts["Endmembers"] = f"{len(found.names)} (distinct names: {len(found.groups)})"
    libraries.describe(job, model.good_bands_)
    shown, some = largest([abundances])
    draw = partial(figures.spectra, found.spectra[shown], abundances.band_names[shown], job.cube)
    job.sections.append(
        Section("Endmember spectra", f"The library on the cube's bands.{some}", draw)
    )
    if sums is not None:
        own, remark = largest([sums])
        text = f"The abundances of the spectra that share a name, added up.{remark}"
        job.sections.append(Section("By name", text, partial(figures.maps, sums[..., own])))
    job.sections += abundance_sections(job, abundances[..., shown], some, residual)
    job.sections += mixture_sections(
        job, pixels, found.spectra, model.good_bands_, model.sum_to_one
    )


def _summed(job: Job, abundances: Cube, found: Matched) -> Cube:
    weights = np.array([np.isin(range(len(found.names)), own) for own in found.groups.values()])
    with open_spectra(job.cube.with_bands(abundances), "numpy", *job.computing[1:]) as pixels:
        step = Projection.of(pixels.decoding(pixels.cube.good_bands), weights.T.astype(float))
        return deliver(pixels, step, Result(list(found.groups), job.path(_SUMS)))[0]
