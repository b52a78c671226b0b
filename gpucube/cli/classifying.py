"""Labelled pixels or a library go in; a map of classes or of amounts comes out."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpucube import io
from gpucube.cli import choices, figures, matching
from gpucube.cli.classes import as_classes, legend_of
from gpucube.cli.job import MODEL, Job, Stage, finite
from gpucube.cli.libraries import Libraries
from gpucube.cli.report import Section
from gpucube.cli.sections import largest, picture
from gpucube.cube import Cube
from gpucube.engine.bands import choose_bands
from gpucube.engine.results import Result, deliver
from gpucube.engine.spectra import Spectra
from gpucube.errors import InputError
from gpucube.supervised.classifier import class_names
from gpucube.supervised.targets import amounts_in
from gpucube.unmixing.library import sample_of

_BY_SPECTRA = {"nearest-mean": "NearestMean", "angle": "NearestMean"}
_CALIBRATIONS = {"pls": "PLS", "pcr": "PCR"}
_METHODS = {
    "lda": "LDA",
    "qda": "QDA",
    **_BY_SPECTRA,
    "curve": "LatentCurveDensity",
    **_CALIBRATIONS,
}
_LABELS, _AMOUNTS = "labels", "amounts"


def stage(cube: Cube, settings: dict[str, Any]) -> Stage:
    if settings["library"]:
        if (
            settings["labels"]
            or settings["reduce"]
            or settings["components"]
            or settings["method"] not in _BY_SPECTRA
        ):
            raise InputError(
                "--library goes with --method nearest-mean or angle, and without --labels, "
                "--reduce and --components."
            )
        libraries = Libraries(settings, needs_scale=settings["method"] != "angle")
        files = (_LABELS, *matching.FILES[settings["method"]], MODEL)
        return Stage(files, partial(_by_library, libraries), libraries.paths, libraries.match)
    if not settings["labels"] and cube.labels is None:
        raise InputError("This cube has no labels of its own: add --labels or --library.")
    y = io.open(Path(settings["labels"])) if settings["labels"] else cube.labels
    inputs = y.paths if isinstance(y, Cube) else ()
    if settings["method"] in _CALIBRATIONS:
        return Stage((_AMOUNTS, MODEL), partial(_calibrate, y), inputs)
    return Stage((_LABELS, MODEL), partial(_by_labels, y), inputs)


def _model(job: Job, **parameters: Any) -> Any:
    model = choices.estimator(job, _METHODS, job.settings["method"])
    parameters |= {"metric": "angle"} if job.settings["method"] == "angle" else {}
    return choices.configured(job, model.set_params(**parameters))


def _by_library(libraries: Libraries, job: Job, pixels: Spectra) -> None:
    spectra, names = libraries.found.spectra, libraries.found.names
    good = choose_bands(pixels, pixels.cube.good_bands & ~np.isnan(spectra).any(axis=0))
    sample = sample_of(pixels, good)[:, good]
    limit = matching.usual_limit(sample, job.settings["method"])
    model = choices.fit(job, _model(job, spectra=spectra, names=names, max_distance=limit), pixels)
    job.save(model)
    choices.describe(job, model)
    _map_classes(job, model, pixels)
    matching.write_matches(job, model, pixels, sample)
    libraries.describe(job, good)


def _by_labels(y: Any, job: Job, pixels: Spectra) -> None:
    ignored = job.settings["unlabelled"]
    if isinstance(y, Cube):
        ignored = choices.value_of(ignored or "0")
    model = _model(job, unlabelled=ignored)
    before, fewer = choices.reduced(job, pixels, job.settings["method"] == "curve")
    job.save(*before, choices.fit(job, model, fewer, y))
    _record(job, model, model.score(fewer, y), "accuracy", "{:.1%}")
    job.facts["Ignored label"] = "none" if ignored is None else str(ignored)
    _map_classes(job, model, fewer)


def _calibrate(y: Any, job: Job, pixels: Spectra) -> None:
    settings, names = job.settings, getattr(y, "band_names", None)
    y = amounts_in(y if isinstance(y, Cube) else y.astype(object), pixels.cube)[0]
    if (ignored := choices.value_of(settings["unlabelled"] or "none")) is not None:
        y = np.where((y == ignored).all(axis=-1, keepdims=True), np.nan, y)
    before, fewer = choices.reduced(job, pixels) if settings["reduce"] else ([], pixels)
    count = {} if before or not settings["components"] else {"n_components": settings["components"]}
    job.save(*before, model := choices.fit(job, _model(job, **count), fewer, y))
    _record(job, model, model.score(fewer, y), "R²", "{:.4f}")
    if names is None or len(names) != y.shape[-1]:
        names = [f"target {k + 1}" for k in range(y.shape[-1])]
    with job.timed("amounts"):
        (amounts,) = deliver(fewer, model._amounts(fewer), Result(list(names), job.path(_AMOUNTS)))
    job.left_out(model, int(np.isnan(amounts[..., 0]).sum()))
    shown, some = largest([amounts])
    text = f"As predicted.{some}{figures.remarks(amounts)}"
    job.sections.append(Section("Amounts", text, partial(figures.scores, amounts[..., shown])))


def _record(job: Job, model: Any, score: float, name: str, form: str) -> None:
    choices.describe(job, model)
    job.summary["training_score"] = finite(score)
    job.facts["Labelled pixels"] = f"{model.n_samples_:,}"
    job.facts[f"Training {name}"] = f"{form.format(score)}, on those same pixels: others fare worse"


def _map_classes(job: Job, model: Any, pixels: Spectra) -> None:
    legend, (step, entries) = legend_of(model), as_classes(model._places(pixels), model)
    with job.timed("classes"):
        (written,) = deliver(pixels, step, Result("class", job.path(_LABELS), entries))
    image = np.asarray(written.stored()).reshape(pixels.cube.shape[:-1])
    sizes = np.bincount(image.ravel(), minlength=len(legend.names) + 1)
    job.left_out(model, int(sizes[0]))
    job.summary["classes"] = [
        {"name": name, "number": int(number), "pixels": int(sizes[number])}
        for name, number in zip(class_names(model.classes_), legend.numbers, strict=True)
    ]
    job.facts["Classes"] = str(len(model.classes_))
    if legend.has_rest:
        job.facts["Rejected"] = f"{sizes[-1]:,} pixels ({sizes[-1] / max(sizes[1:].sum(), 1):.0%})"
        job.summary["rejected_pixels"] = int(sizes[-1])
    text = "Each pixel in the colour of its class"
    job.sections.append(picture("Classes", text, image, legend.colours, job.cube, legend.names))
