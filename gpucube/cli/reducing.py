"""A cube goes in; a few images and the spectra behind them come out."""

from functools import partial

import numpy as np

from gpucube.cli import choices, figures
from gpucube.cli.job import MODEL, Job, Stage
from gpucube.cli.report import Section
from gpucube.cli.sections import largest
from gpucube.engine.spectra import Spectra

_SCORES, _SPECTRA = "scores", "components.csv"
_RANKED = ("pca", "mnf")  # their first components matter most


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
    shown = np.arange(min(scores.n_bands, figures.MOST_PANELS))
    some = f" The leading {len(shown)} are shown." * (len(shown) < scores.n_bands)
    if job.settings["method"] not in _RANKED:
        # ICA's sources have unit variance, and their size is in their spectra.
        weights = np.nansum(spectra**2, axis=1) if hasattr(model, "mixing_") else 1
        shown, some = largest([scores], weights, power=2)
    draw = partial(figures.spectra, spectra[shown], scores.band_names[shown], job.cube)
    job.sections += [
        Section(
            "Images",
            f"Each pixel's scores.{some}{figures.remarks(scores)}",
            partial(figures.scores, scores[..., shown]),
        ),
        Section("Components", "The spectrum that goes with each image.", draw),
    ]


STAGE = Stage((_SCORES, _SPECTRA, MODEL), _reduce)
