"""A cube goes in; a few images and the spectra behind them come out."""

from functools import partial

from gpucube.cli import choices, figures
from gpucube.cli.job import MODEL, Job, Stage
from gpucube.cli.report import Section
from gpucube.engine.spectra import Spectra

_SCORES, _SPECTRA = "scores", "components.csv"


def _reduce(job: Job, pixels: Spectra) -> None:
    pixels.expect_passes(are_few=True)
    model = choices.reducer(job, pixels, job.settings["method"], "--method")
    choices.fit(job, choices.configured(job, model), pixels)
    with job.timed("scores"):
        scores = model.transform(pixels, out=job.path(_SCORES))
    spectra = model.mixing_.T if hasattr(model, "mixing_") else model.components_
    job.write_spectra(_SPECTRA, spectra, scores.band_names)
    job.save(model)
    choices.describe(job, model)
    job.left_out(model)
    if hasattr(model, "groups_"):
        job.summary["groups"] = model.groups_.tolist()
    shown = scores[..., : figures.MOST_PANELS]
    draw = partial(figures.spectra, spectra[: shown.n_bands], shown.band_names.tolist(), job.cube)
    job.sections += [
        Section(
            "Images",
            f"Each pixel's scores.{figures.remarks(scores)}",
            partial(figures.scores, shown),
        ),
        Section("Components", "The spectrum that goes with each image.", draw),
    ]


STAGE = Stage((_SCORES, _SPECTRA, MODEL), _reduce)
