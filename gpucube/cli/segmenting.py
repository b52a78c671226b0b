"""The quadtree, the hierarchical tree and the self-organising map from the command line."""

import math
from functools import partial
from typing import Any

import numpy as np

from gpucube.backends import to_host
from gpucube.cli import choices, figures
from gpucube.cli.classes import cluster_names, write_classes
from gpucube.cli.job import MODEL, Job, Stage
from gpucube.cli.report import Section
from gpucube.cli.sections import mean_spectra, picture
from gpucube.cluster import space
from gpucube.engine.spectra import Spectra

_METHODS = {"quadtree": "QuadtreeSegmenter", "hierarchical": "HierarchicalClustering", "som": "SOM"}
_LABELS, _MEANS = "labels", "clusters.csv"


def _model(job: Job) -> Any:
    model, count = (
        choices.estimator(job, _METHODS, job.settings["method"]),
        job.settings["clusters"],
    )
    if job.settings["method"] == "som":
        rows = max(n for n in range(1, math.isqrt(min(count, 1 << 20)) + 1) if count % n == 0)
        return choices.configured(job, model.set_params(shape=(rows, count // rows)))
    return choices.configured(job, model.set_params(n_clusters=count))


def _segment(job: Job, pixels: Spectra) -> None:
    model, cube, method = _model(job), job.cube, job.settings["method"]
    before, fewer = choices.reduced(job, pixels, method == "quadtree")
    model.labels_ = labels = to_host(choices.fit(job, model, fewer).labels_)
    job.save(*before, model)
    classes, colours = write_classes(job.path(_LABELS), cube, labels, model)
    count, good = len(colours), (before or [model])[0].good_bands_
    means = space.mean_spectra(pixels, space.Space.of(pixels, good, False), labels, count)
    sizes = np.bincount(classes.ravel(), minlength=count + 1)[1:].tolist()
    job.write_spectra(_MEANS, means, cluster_names(count))
    choices.describe(job, model)
    job.summary["clusters"], job.facts["Clusters"] = {"sizes": sizes}, str(count)
    job.left_out(model)
    job.sections += [
        picture("Clusters", "Each pixel in the colour of its cluster", classes, colours, cube),
        mean_spectra(means, sizes, cube, "spectrum"),
    ]
    if method == "hierarchical":
        text = "The last merges. Clusters that join high up differ most."
        job.sections.append(Section("Dendrogram", text, partial(figures.dendrogram, model)))
    elif method == "som":
        text = (
            "Each unit's colour, pixels and distance from its neighbours; then some bands' planes."
        )
        job.sections.append(Section("The map", text, partial(figures.som, model, colours)))


STAGE = Stage((_LABELS, _MEANS, MODEL), _segment)
