"""Unmixing with a library's spectra."""

from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np

from gpucube.cli import figures
from gpucube.cli.job import MODEL, Job, Stage
from gpucube.cli.report import Section
from gpucube.cli.sections import abundance_sections
from gpucube.cli.steps import SHAPING, applied
from gpucube.cube import Cube
from gpucube.engine.opening import open_spectra
from gpucube.engine.results import Result, deliver
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Projection
from gpucube.errors import FormatError
from gpucube.metadata.resampling import span_of
from gpucube.notebook import spans
from gpucube.preprocessing import Normalize
from gpucube.unmixing.library import Endmembers, Library, sample_of
from gpucube.unmixing.nnls import NNLS

_ABUNDANCES, _RESIDUAL, _SUMS = "abundances", "residual", "abundances_by_name"
_SPECTRA = "endmembers.csv"


def stage(path: Path, variable: str | None, band_axis: int | None) -> Stage:
    try:
        library = Library(path, variable=variable, band_axis=band_axis)
    except FormatError as error:
        message = str(error).replace("variable=", "--library-variable ")
        raise FormatError(message.replace("band_axis=", "--library-band-axis ")) from None
    is_summed = len(set(library.names)) < len(library.names)
    images = (_ABUNDANCES, _RESIDUAL, *[_SUMS] * is_summed)
    matched: list[Endmembers] = []
    unmix, matching = partial(_unmix, library, matched), partial(match, library, matched)
    return Stage((*images, _SPECTRA, MODEL), unmix, library.table.paths, matching)


def match(library: Library, matched: list[Endmembers], job: Job) -> list[Cube]:
    """Steps that change a spectrum's shape apply to the library too, over the same bands."""
    shaping = [step for step in job.steps if type(step).__name__ in SHAPING]
    (cube,) = applied([step for step in job.steps if step not in shaping], job.raw)
    scale = job.settings["library_scale"]
    if scale is None and any(isinstance(step, Normalize) for step in shaping):
        scale = 1
    with job.timed("library"), open_spectra(cube, *job.computing) as pixels:
        found = library.match(pixels, library_scale=scale)
    spectra = found.spectra
    if shaping:
        (cube,) = applied(shaping, [Cube(cube, good_bands=~np.isnan(spectra).any(axis=0))])
        spectra = reduce(lambda values, step: step.transform(values), shaping, spectra)
    matched.append(replace(found, spectra=spectra))
    return [cube]


def _unmix(library: Library, matched: list[Endmembers], job: Job, pixels: Spectra) -> None:
    (found,) = matched
    with job.timed("abundances"):
        model = NNLS(found.spectra, names=found.names, sum_to_one=job.settings["sum_to_one"])
        outs: Any = {"out": job.path(_ABUNDANCES), "residual_out": job.path(_RESIDUAL)}
        abundances, residual = model.fit(pixels).unmix(pixels, **outs)
        sums = _summed(job, abundances, found) if len(found.groups) < len(found.names) else None
    job.save(model)
    job.write_spectra(_SPECTRA, found.spectra, found.names)
    is_resampled = library.table.wavelengths is not None and job.cube.wavelengths is not None
    axes = f"{span_of(library.table)}, onto the cube's {span_of(job.cube)}"
    job.facts["Library"] = (
        axes if is_resampled else "paired with the cube's bands by name, or else in order"
    )
    if job.settings["preprocessing"].get("absorbance"):
        job.facts["Library"] += "; taken to be absorbance already"
    _record(job, found, model, sample_of(pixels, model.good_bands_))
    shown = slice(figures.MOST_PANELS)
    draw = partial(figures.spectra, found.spectra[shown], found.names[shown], job.cube)
    job.sections.append(Section("Endmember spectra", "The library on the cube's bands.", draw))
    if sums is not None:
        text = "The abundances of the spectra that share a name, added up."
        job.sections.append(Section("By name", text, partial(figures.maps, sums[..., shown])))
    job.sections += abundance_sections(job, abundances, residual)


def _summed(job: Job, abundances: Cube, found: Endmembers) -> Cube:
    weights = np.array([np.isin(range(len(found.names)), own) for own in found.groups.values()])
    with open_spectra(job.cube.with_bands(abundances), "numpy", *job.computing[1:]) as pixels:
        step = Projection.of(pixels.decoding(pixels.cube.good_bands), weights.T.astype(float))
        return deliver(pixels, step, Result(list(found.groups), job.path(_SUMS)))[0]


def _record(job: Job, found: Endmembers, model: NNLS, sample: np.ndarray) -> None:
    good = model.good_bands_
    job.summary |= {
        "endmembers": found.names,
        "left_out": {
            "bands": np.flatnonzero(~good).tolist(),
            "outside_the_library": found.outside.tolist(),
            "missing_in_the_library": found.missing.tolist(),
        },
    }
    job.facts |= {
        "Endmembers": f"{len(found.names)} (distinct names: {len(found.groups)})",
        "Bands used": f"{good.sum()}",
        "Bands left out": spans(np.flatnonzero(~good)),
        "  outside the library": spans(found.outside),
        "  missing in it": spans(found.missing),
    }
    if not len(sample):
        return
    on_the_cpu = NNLS(found.spectra, sum_to_one=model.sum_to_one, backend="numpy")
    amounts, distances = on_the_cpu.unmix(sample)
    misfit = float(np.median(distances / np.linalg.norm(sample[:, good], axis=1)))
    total = float(amounts.sum(axis=1).mean())
    job.summary |= {"median_relative_residual": misfit, "mean_abundance_sum": total}
    of = f"of {len(sample)} pixels)"
    job.facts |= {
        "Relative residual": f"{misfit:.1%} (the median {of}",
        "Abundances' sum": f"{total:.3g} (the mean {of}",
    }
