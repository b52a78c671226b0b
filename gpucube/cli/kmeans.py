"""k-means from the command line: a classification image and the clusters' mean spectra."""

import warnings
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpucube.cli.classes import cluster_names, write_classes
from gpucube.cli.job import MODEL, Job, Stage
from gpucube.cli.sections import mean_spectra, picture
from gpucube.cluster.kmeans import KMeans
from gpucube.cube import Cube
from gpucube.engine.spectra import Spectra

_FILES = ("labels", "clusters.csv")
_SMALL = 20_000_000  # values; one start misses a rare class more often than not
_SMALL_RESTARTS, _LEAST_RESTARTS = 20, 3


def default_restarts(cube: Cube) -> int:
    affordable = _SMALL_RESTARTS * _SMALL // (cube.n_pixels * cube.n_bands)
    return max(_LEAST_RESTARTS, min(affordable, _SMALL_RESTARTS))


def _cluster(model_file: str, job: Job, pixels: Spectra) -> None:
    settings, cube = job.settings, job.cube
    count, restarts = settings["clusters"], settings["restarts"] or default_restarts(cube)
    model = KMeans(count, n_init=restarts, metric=settings["metric"], random_state=settings["seed"])
    with (
        job.timed("clusters"),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        model.fit(pixels)
    model.labels_ = np.asarray(model.labels_)  # Dask's are computed once
    job.save(model, name=model_file)
    classes, colours = write_classes(job.path(_FILES[0]), cube, model.labels_, model)
    sizes = np.bincount(classes.ravel(), minlength=count + 1)[1:].tolist()
    job.write_spectra(_FILES[1], model.cluster_centers_, cluster_names(count))
    job.summary["clusters"] = {
        "sizes": sizes,
        "inertia": model.inertia_,
        "restarts": restarts,
        "iterations": model.n_iter_,
        "stop_reason": model.stop_reason_,
    }
    empty = f", of which {sizes.count(0)} are empty" if 0 in sizes else ""
    unfinished = ", not converged" if model.stop_reason_ == "max_iter" else ""
    job.facts["Clusters"] = f"{count}{empty} (the best run of {restarts}{unfinished})"
    job.left_out(model)

    kind = "shape, at unit length" if settings["metric"] == "cosine" else "spectrum"
    job.sections += [
        picture("Clusters", "Each pixel in the colour of its cluster", classes, colours, cube),
        mean_spectra(model.cluster_centers_, sizes, cube, kind),
    ]


def stage(model_file: str = MODEL) -> Stage:
    return Stage((*_FILES, model_file), partial(_cluster, model_file))
