"""MCR-ALS from the command line: a map for each cube, and the spectra that they share."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpucube.cli import figures, misfit
from gpucube.cli.job import MODEL, Job, Stage
from gpucube.cli.report import Section
from gpucube.cli.sections import largest
from gpucube.cube import Cube
from gpucube.engine.parameters import check_choice
from gpucube.engine.spectra import Spectra
from gpucube.errors import InputError
from gpucube.unmixing.constraints import NORMS, Constraints
from gpucube.unmixing.library import sample_of
from gpucube.unmixing.mcr import MCRALS
from gpucube.unmixing.nnls import amounts_of

_SPECTRA = "spectra.csv"
_MOST_CUBES_SHOWN = 12


def stage(n_cubes: int) -> Stage:
    endings = [f"_{k + 1}" for k in range(n_cubes)] if n_cubes > 1 else [""]
    names = [f"concentrations{ending}" for ending in endings]
    return Stage((*names, _SPECTRA, MODEL), partial(_resolve, names))


def _model(settings: dict[str, Any]) -> MCRALS:
    for option, choices in (
        ("unimodal", ("concentrations", "spectra")),
        ("normalize", tuple(NORMS)),
    ):
        if settings[option] is not None:
            check_choice(f"--{option}", settings[option], choices)
    if settings["closure"] and settings["normalize"]:
        raise InputError("--closure and --normalize each set the components' scale: choose one.")
    return MCRALS(
        settings["components"],
        init=settings["init"],
        concentrations=Constraints(
            closure=settings["closure"], unimodal=settings["unimodal"] == "concentrations"
        ),
        spectra=Constraints(
            non_negative=None if (signed := settings["signed_spectra"]) is None else not signed,
            unimodal=settings["unimodal"] == "spectra",
            normalize=settings["normalize"],
        ),
        max_iter=settings["max_iter"],
        tol=settings["tol"],
        random_state=settings["seed"],
    )


def _resolve(names: list[str], job: Job, pixels: Spectra) -> None:
    model, others = _model(job.settings), job.cubes[1:]
    with (
        job.timed("resolution"),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        maps = model.fit_transform([pixels, *others], out=list(map(job.path, names)))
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
    source = "as asked" if job.settings["components"] else "estimated"
    ending = (
        "not converged: raise --max-iter"
        if model.stop_reason_ == "max_iter"
        else model.stop_reason_
    )
    job.facts |= {
        "Components": f"{model.n_components_} ({source})",
        "Lack of fit": f"{model.lack_of_fit_:.4g}% ({model.explained_variance_:.3f}% explained)",
        "Iterations": f"{model.n_iter_} ({ending})",
    }
    if dead:
        job.facts["Dead components"] = f"{', '.join(map(str, dead))}: no more than noise; try fewer"
    job.left_out(model)
    _illustrate(job, model, maps)
    if len(observed := sample_of(pixels, good := model.good_bands_)[:, good]):
        spectra = model.components_[:, good]
        fitted = amounts_of(spectra, observed, job.settings["closure"]) @ spectra
        job.sections += misfit.sections(job, observed, fitted, good)


def _illustrate(job: Job, model: MCRALS, maps: list[Cube]) -> None:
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
    text = "A closer fit need not give truer spectra."
    job.sections.append(Section("Convergence", text, partial(figures.history, model.history_)))
