"""Anomaly scores, and the pixels that have the highest."""

from functools import partial

import numpy as np

from gpucube.cli import choices, figures
from gpucube.cli.job import MODEL, Job, Stage
from gpucube.cli.report import Section
from gpucube.cluster.rx import RX
from gpucube.cube import Cube
from gpucube.engine.spectra import Spectra
from gpucube.layout import runs

_SCORES, _LISTED, _DRAWN = "scores", 100, 6
_PIXELS_AT_ONCE = 1 << 20


def _detect(job: Job, pixels: Spectra) -> None:
    pixels.expect_passes(are_few=True)
    before, fewer = choices.reduced(job, pixels)
    model = choices.fit(
        job, RX(job.settings["ellipsoids"], random_state=job.settings["seed"]), fewer
    )
    with job.timed("scores"):
        scores = model.transform(fewer, out=job.path(_SCORES))
    job.save(*before, model)
    choices.describe(job, model)
    job.left_out(model)
    values, places = _highest(scores, job.cube.shape[:-1])
    job.summary["strangest"] = [
        {"pixel": p, "score": v} for p, v in zip(places, values, strict=True)
    ]
    job.facts["Ellipsoids"] = str(len(model.means_))
    job.facts["Highest score"] = f"{values[0]:.5g} at {tuple(places[0])}; usual is {model.rank_}"
    good = (before or [model])[0].good_bands_
    spectra = np.where(good, [np.asarray(job.cube[tuple(p)]) for p in places[:_DRAWN]], np.nan)
    names = [f"{tuple(p)}: {v:.4g}" for p, v in zip(places[:_DRAWN], values, strict=False)]
    text = (
        f"Each pixel's squared Mahalanobis distance from the background.{figures.remarks(scores)}"
    )
    job.sections += [
        Section("Anomaly scores", text, partial(figures.maps, scores, "magma", 0)),
        Section(
            "The strangest pixels",
            "With their places and scores.",
            partial(figures.spectra, spectra, names, job.cube),
        ),
    ]


def _highest(scores: Cube, shape: tuple[int, ...]) -> tuple[list[float], list[list[int]]]:
    values, numbers, per_row = np.empty(0), np.empty(0, np.int64), scores.n_pixels // len(scores)
    for run in runs(len(scores), max(1, _PIXELS_AT_ONCE // per_row)):
        strip = np.asarray(scores[run.start : run.stop]).ravel()
        own = np.flatnonzero(strip >= (values[-1] if len(values) == _LISTED else 0))
        values, numbers = (
            np.append(values, strip[own]),
            np.append(numbers, own + run.start * per_row),
        )
        order = np.argsort(-values, kind="stable")[:_LISTED]
        values, numbers = values[order], numbers[order]
    return values.tolist(), np.transpose(np.unravel_index(numbers, shape)).tolist()


STAGE = Stage((_SCORES, MODEL), _detect)
