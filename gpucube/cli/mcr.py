"""MCR-ALS from the command line: a map for each cube, and the spectra that they share."""

import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from gpucube.cli import figures, misfit
from gpucube.cli.job import MODEL, Job, Stage
from gpucube.cli.libraries import Libraries
from gpucube.cli.report import Section
from gpucube.cli.sections import largest
from gpucube.cli.steps import applied
from gpucube.cube import Cube
from gpucube.engine.parameters import check_choice
from gpucube.engine.spectra import Spectra
from gpucube.errors import InputError
from gpucube.unmixing.ambiguity import Ambiguity
from gpucube.unmixing.constraints import NORMS, Constraints
from gpucube.unmixing.library import sample_of
from gpucube.unmixing.mcr import MCRALS
from gpucube.unmixing.nnls import amounts_of

_SPECTRA = "spectra.csv"
_MOST_CUBES_SHOWN = 12
_MOST_FOR_AMBIGUITY = 8  # components, which take 2 s
_STARTS = ("auto", "vca", "simplisma")


def stage(settings: dict[str, Any]) -> Stage:
    n_cubes = len(settings["cubes"])
    endings = [f"_{k + 1}" for k in range(n_cubes)] if n_cubes > 1 else [""]
    images = [f"{name}{ending}" for name in ("concentrations", "residual") for ending in endings]
    if (start := settings["init"]) not in _STARTS and not Path(start).exists():
        raise InputError(f"--init must be {', '.join(_STARTS)} or a file, not {start!r}.")
    sources = {"init": None if start in _STARTS else start, "known": settings["known"]}
    reading = dict.fromkeys(("library_variable", "library_band_axis"))
    reading["library_scale"] = settings["library_scale"] and [settings["library_scale"]]
    given = {
        # Unless closure ties them to the cube, the spectra may have any scale.
        role: Libraries(reading | {"library": [path]}, needs_scale=settings["closure"])
        for role, path in sources.items()
        if path
    }

    def preprocess(job: Job) -> list[Cube]:
        for library in given.values():
            library.match(replace(job, raw=job.raw[:1], steps=clone(job.steps)))
        lacking = [np.isnan(library.found.spectra[0]) for library in given.values()]
        cubes = applied(job.steps, job.raw)
        return [Cube(own, good_bands=~np.any(lacking, axis=0)) for own in cubes] if given else cubes

    inputs = tuple(path for library in given.values() for path in library.paths)
    return Stage((*images, _SPECTRA, MODEL), partial(_resolve, endings, given), inputs, preprocess)


def _presence(text: str | None, n_cubes: int) -> np.ndarray | None:
    if text is None:
        return None
    rows = text.replace(" ", "").split(",")
    if len(rows) != n_cubes or len(set(map(len, rows))) > 1 or not set("".join(rows)) <= {"0", "1"}:
        raise InputError(
            f"--presence takes a 0 or 1 for each component in each of the {n_cubes} cubes, as in "
            f"011,111, not {text!r}."
        )
    return np.array([[flag == "1" for flag in row] for row in rows])


def _model(settings: dict[str, Any], given: dict[str, Libraries]) -> MCRALS:
    for option, choices in (
        ("unimodal", ("concentrations", "spectra")),
        ("normalize", tuple(NORMS)),
    ):
        if settings[option] is not None:
            check_choice(f"--{option}", settings[option], choices)
    if settings["closure"] and settings["normalize"]:
        raise InputError("--closure and --normalize each set the components' scale: choose one.")
    spectra = {role: library.found.spectra for role, library in given.items()}
    if "known" in spectra and settings["normalize"]:
        raise InputError("--known and --normalize each set the components' scale: choose one.")
    return MCRALS(
        settings["components"],
        init=spectra.get("init", settings["init"]),
        presence=_presence(settings["presence"], len(settings["cubes"])),
        concentrations=Constraints(
            closure=settings["closure"], unimodal=settings["unimodal"] == "concentrations"
        ),
        spectra=Constraints(
            non_negative=None if (signed := settings["signed_spectra"]) is None else not signed,
            unimodal=settings["unimodal"] == "spectra",
            normalize=settings["normalize"],
            known=dict(enumerate(spectra["known"])) if "known" in spectra else None,
        ),
        max_iter=settings["max_iter"],
        tol=settings["tol"],
        random_state=settings["seed"],
    )


def _resolve(endings: list[str], given: dict[str, Libraries], job: Job, pixels: Spectra) -> None:
    model, others = _model(job.settings, given), job.cubes[1:]
    names, cubes = [f"concentrations{ending}" for ending in endings], [pixels, *others]
    with (
        job.timed("resolution"),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        maps = model.fit_transform(cubes, out=list(map(job.path, names)))
    with job.timed("residual"):
        outs = [job.path(f"residual{ending}") for ending in endings]
        residuals = [model.residual(cube, out=out) for cube, out in zip(cubes, outs, strict=True)]
    job.save(model)
    components, dead = maps[0].band_names.tolist(), (model.dead_components_ + 1).tolist()
    job.write_spectra(_SPECTRA, model.components_, components)
    job.summary["mcr"] = {
        "components": model.n_components_,
        "maps": {job.path(n).name: c for n, c in zip(names, job.settings["cubes"], strict=True)},
        "lack_of_fit_percent": model.lack_of_fit_,
        "cube_lack_of_fit_percent": model.cube_lack_of_fit_.tolist(),
        "explained_variance_percent": model.explained_variance_,
        "history_percent": model.history_.tolist(),
        "stop_reason": model.stop_reason_,
        "dead_components": dead,
    }
    if others:
        job.facts["Cube"] += f", and {len(others)} more"
    is_stated = job.settings["components"] or job.settings["presence"] or "init" in given
    source = "as asked" if is_stated else "estimated"
    ending = (
        "not converged: raise --max-iter"
        if model.stop_reason_ == "max_iter"
        else model.stop_reason_.replace("noise", "noise explains the rest")
    )
    job.facts |= {
        "Components": f"{model.n_components_} ({source})",
        "Lack of fit": f"{model.lack_of_fit_:.4g}% ({model.explained_variance_:.3f}% explained)",
        "Iterations": f"{model.n_iter_} ({ending})",
    }
    if dead:
        job.facts["Dead components"] = f"{', '.join(map(str, dead))}: no more than noise; try fewer"
    job.left_out(model)
    _illustrate(job, model, maps, residuals)
    if 1 < model.n_components_ <= _MOST_FOR_AMBIGUITY:
        with job.timed("ambiguity"):
            _report_ambiguity(job, model, model.ambiguity(cubes))
    if len(observed := sample_of(pixels, good := model.good_bands_)[:, good]):
        spectra = model.components_[:, good]
        fitted = amounts_of(spectra, observed, job.settings["closure"]) @ spectra
        job.sections += misfit.sections(job, observed, fitted, good)


def _illustrate(job: Job, model: MCRALS, maps: list[Cube], residuals: list[Cube]) -> None:
    shown, some = largest(maps, np.sqrt(np.nansum(model.components_**2, axis=1)))
    draw = partial(
        figures.spectra, model.components_[shown], maps[0][..., shown].band_names, job.cube
    )
    job.sections.append(Section("Spectra", f"The resolved pure spectra.{some}", draw))
    worst = np.sort(np.argsort(-model.cube_lack_of_fit_, kind="stable")[:_MOST_CUBES_SHOWN])
    parts = [maps[k][..., shown] for k in worst]
    tops = np.max([figures.tops(part) for part in parts], axis=0)
    why = f" It is among the {len(worst)} cubes that fit worst." * (len(worst) < len(maps))
    for k, part in zip(worst, parts, strict=True):
        number = f" {k + 1}" if len(maps) > 1 else ""
        text = (
            f"{job.settings['cubes'][k]}, with a lack of fit of {model.cube_lack_of_fit_[k]:.4g}%."
        )
        text += why + some + figures.remarks(part)
        job.sections.append(
            Section(f"Concentrations{number}", text, partial(figures.maps, part, scale_tops=tops))
        )
        text = f"Each pixel's distance from its mixture.{figures.remarks(residuals[k])}"
        draw = partial(figures.maps, residuals[k], "magma", least_top=0)
        job.sections.append(Section(f"Residual{number}", text, draw))
    if model.n_iter_ > 1:
        text = "A closer fit need not give truer spectra."
        job.sections.append(Section("Convergence", text, partial(figures.history, model.history_)))


def _report_ambiguity(job: Job, model: MCRALS, found: Ambiguity) -> None:
    job.summary["mcr"] |= {
        "ambiguity_radians": found.angles.tolist(),
        "least_fitted_and_greatest_shares": found.shares.tolist(),
    }
    angles = ", ".join(f"{angle:.2f}" for angle in found.angles)
    job.facts["Rotational ambiguity"] = f"{angles} rad, within which each spectrum fits as well"
    titles = [
        f"component {k}: {low:.0%} to {high:.0%} of the signal, fitted at {fitted:.0%}"
        for k, (low, fitted, high) in enumerate(found.shares, 1)
    ]
    text = (
        "Each fitted spectrum, between two that fit as well under the same constraints. Known "
        "spectra and absent components narrow these bands."
    )
    draw = partial(figures.bands, model.components_, found.spectra, titles, job.cube)
    job.sections.append(Section("Rotational ambiguity", text, draw))
