"""HDBSCAN from the command line: maps with and without noise, outlier scores and mean spectra."""

from typing import Any

import numpy as np

from gpucube.cli import figures
from gpucube.cli.classes import cluster_names, write_classes
from gpucube.cli.job import MODEL, Job, Stage
from gpucube.cli.report import Section
from gpucube.cli.sections import mean_spectra, picture
from gpucube.cluster.hdbscan import HDBSCAN
from gpucube.cube import Cube
from gpucube.engine.spectra import Spectra
from gpucube.errors import InputError
from gpucube.io import output

_LABELS, _FILLED, _SCORES, _MEANS = _FILES = (
    "labels",
    "labels_filled",
    "outlier_scores",
    "clusters.csv",
)
_USUAL_SHARE, _LEAST_SIZE = 0.01, 10
_MUCH_NOISE = 0.75
_SCORE = "outlier score"


def _model(settings: dict[str, Any]) -> HDBSCAN:
    size, components = settings["min_cluster_size"], settings["components"]
    if not (components.isdecimal() and int(components)) and components not in ("auto", "all"):
        raise InputError(f"--components takes a count, all or auto, not {components!r}.")
    return HDBSCAN(
        _USUAL_SHARE if size is None else int(size) if size.is_integer() else size,
        settings["min_samples"],
        cluster_selection_method=settings["selection"],
        cluster_selection_epsilon=settings["epsilon"],
        n_components={"auto": "auto", "all": None}[components]
        if components.isalpha()
        else int(components),
        max_samples=settings["max_samples"],
        random_state=settings["seed"],
    )


def _cluster(job: Job, pixels: Spectra) -> None:
    cube, model = job.cube, _model(job.settings)
    with job.timed("clusters"):
        n_valid = cube.n_pixels - model.fit(pixels).n_excluded_
        if job.settings["min_cluster_size"] is None and _USUAL_SHARE * n_valid < _LEAST_SIZE:
            model.reselect(pixels, min_cluster_size=_LEAST_SIZE)
    count = model.n_clusters_
    job.save(model)
    classes, colours = write_classes(job.path(_LABELS), cube, model.labels_, model)
    with job.timed("filling"):
        labels = np.asarray(model.predict(pixels, fill_noise=True))
    filled = write_classes(job.path(_FILLED), cube, labels, model)[0]
    scores, entries = model.outlier_scores_, {"band names": [_SCORE]}
    with output.create(job.path(_SCORES), cube, entries, scores.dtype, False) as image:
        image[..., 0] = scores
    job.write_spectra(_MEANS, model.cluster_centers_, cluster_names(count))

    sizes, filled_sizes = (
        np.bincount(c.ravel(), minlength=count + 2)[1:] for c in (classes, filled)
    )
    job.summary["clusters"] = {
        "sizes": sizes[:-1].tolist(),
        "filled_sizes": filled_sizes[:-1].tolist(),
        "noise_pixels": int(sizes[-1]),
        "noise_class": count + 1,
        "min_cluster_size": model.min_cluster_size,
        "components": model.n_components_,
        "fitted_pixels": model.n_samples_,
    }
    noise, hint = sizes[-1] / n_valid, "a lower --min-cluster-size or --min-samples may find more"
    job.facts["Clusters"] = f"{count}: {hint}" if noise > _MUCH_NOISE else str(count)
    job.facts["Noise"] = f"{sizes[-1]:,} pixels ({noise:.0%})"
    job.left_out(model)
    _illustrate(job, model, classes, filled, colours)


STAGE = Stage((*_FILES, MODEL), _cluster)


def _illustrate(job: Job, model: HDBSCAN, classes: Any, filled: Any, colours: Any) -> None:
    scores = Cube(job.cube.with_bands(model.outlier_scores_[..., None]), band_names=[_SCORE])
    if sizes := job.summary["clusters"]["sizes"]:
        job.sections += [
            picture(
                "Clusters", "Each in its colour, noise in light grey", classes, colours, job.cube
            ),
            picture(
                "Filled", "Noise in the colour of the nearest cluster", filled, colours, job.cube
            ),
            mean_spectra(model.cluster_centers_, sizes, job.cube, "spectrum"),
        ]
    job.sections += [
        Section(
            "Outlier scores",
            "From 0 at the densest point of a pixel's branch, to 1 far from it.",
            lambda: figures.maps(scores, least_top=1),
        ),
        Section(
            "Condensed tree",
            "As the distance falls, clusters shed pixels and split. The chosen ones are in colour.",
            lambda: figures.condensed_tree(model),
        ),
    ]
