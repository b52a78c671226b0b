"""From --method, --reduce and --set to fitted estimators."""

import ast
import warnings
from collections.abc import Mapping
from typing import Any

from sklearn.exceptions import ConvergenceWarning

import gpucube
from gpucube.cli.job import Job, finite
from gpucube.engine.bands import choose_bands
from gpucube.engine.results import LATER
from gpucube.engine.spectra import Spectra
from gpucube.errors import InputError
from gpucube.plot.models import facts_of

REDUCERS = {
    "pca": "PCA",
    "mnf": "MNF",
    "ica": "ICA",
    "sparse-pca": "SparsePCA",
    "band-groups": "BandGroups",
    "gaussians": "GaussianBasis",
}
_USUAL_COMPONENTS, _FEW_BANDS = 8, 16
_HAVE_OPTIONS = {
    "backend",
    "memory_limit",
    "n_jobs",
    "random_state",
    "unlabelled",
    "spectra",
    "names",
}


def estimator(job: Job, choices: Mapping[str, str], name: str, option: str = "--method") -> Any:
    if name not in choices:
        raise InputError(f"{option} must be one of {', '.join(choices)}, not {name!r}.")
    model = getattr(gpucube, choices[name])()
    if "random_state" in model.get_params():
        model.set_params(random_state=job.settings["seed"])
    return model


def reducer(job: Job, pixels: Spectra, name: str, option: str) -> Any:
    model, count = estimator(job, REDUCERS, name, option), job.settings["components"]
    count = count or min(_USUAL_COMPONENTS, _n_good(pixels), pixels.count)
    return model.set_params(**{"n_groups" if name == "band-groups" else "n_components": count})


def configured(job: Job, model: Any) -> Any:
    known, seen = sorted(set(model.get_params()) - _HAVE_OPTIONS), set[str]()
    for setting in job.settings["parameters"]:
        name, equals, text = (part.strip() for part in setting.partition("="))
        if (name := name.replace("-", "_")) not in known or not equals:
            raise InputError(
                f"{type(model).__name__} has no setting {setting!r}: --set takes NAME=VALUE, with "
                f"the names {', '.join(map(repr, known))}."
            )
        if name in seen:
            raise InputError(f"The setting {name!r} is given twice: give it one value.")
        seen.add(name)
        model.set_params(**{name: value_of(text)})
    return model


def value_of(text: str) -> Any:
    """A number, a list, True, False or None; and otherwise the word itself."""
    try:
        return ast.literal_eval(text.title() if text in ("true", "false", "none") else text)
    except (ValueError, SyntaxError, TypeError):
        return text


def reduced(job: Job, pixels: Spectra, is_needed: bool = False) -> tuple[list[Any], Spectra]:
    """The fitted reduction, if there is one, and the pixels after it."""
    settings = job.settings
    if not (
        settings["reduce"] or settings["components"] or (is_needed and _n_good(pixels) > _FEW_BANDS)
    ):
        return [], pixels
    model = fit(job, reducer(job, pixels, settings["reduce"] or "pca", "--reduce"), pixels)
    job.facts["Reduced"] = f"by {type(model).__name__}, to {model.n_components_} images"
    job.left_out(model)
    (fewer := pixels.through(model._transform(pixels, LATER, False).step)).keep()
    return [model], fewer


def fit(job: Job, model: Any, pixels: Spectra, y: Any = None) -> Any:
    name = type(model).__name__
    with job.timed(name), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        model.fit(pixels, y)
    for warning in (w for w in caught if w.category is ConvergenceWarning):
        job.facts[f"{name} warns"] = str(warning.message)
    return model


def describe(job: Job, model: Any) -> None:
    facts = facts_of(model)
    del facts["Backend"], facts["Bands"], facts["Bands left out"]
    facts.pop("No-data pixels", None)
    job.facts |= {"Method": type(model).__name__, **facts}
    numbers = {k: v for k, v in vars(model).items() if type(v) in (int, float, str) and k[0] != "_"}
    job.summary["model"] = {"class": type(model).__name__} | {
        name.rstrip("_"): finite(value) if isinstance(value, float) else value
        for name, value in numbers.items()
        if name.endswith("_")
    }


def _n_good(pixels: Spectra) -> int:
    return int(choose_bands(pixels, pixels.cube.good_bands).sum())
