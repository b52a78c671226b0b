"""k-means from the command line: a classification image and the clusters' mean spectra."""

import warnings
from pathlib import Path

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpucube.cli import figures
from gpucube.cli.job import Job, Stage
from gpucube.cli.report import Section
from gpucube.cluster.kmeans import KMeans
from gpucube.cube import Cube
from gpucube.engine.pixels import Spectra
from gpucube.io import output

_FILES = ("labels.hdr", "clusters.csv")
_SMALL = 20_000_000  # values; one start misses a rare class more often than not
_SMALL_RESTARTS, _LEAST_RESTARTS = 20, 3


def default_restarts(cube: Cube) -> int:
    affordable = _SMALL_RESTARTS * _SMALL // (cube.n_pixels * cube.n_bands)
    return max(_LEAST_RESTARTS, min(affordable, _SMALL_RESTARTS))


def _cluster(job: Job, pixels: Spectra) -> None:
    settings, cube = job.settings, job.cube
    count, restarts = settings["clusters"], settings["restarts"] or default_restarts(cube)
    model = KMeans(count, n_init=restarts, metric=settings["metric"], random_state=settings["seed"])
    with (
        job.timed("clusters"),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        model.fit(pixels)
    names, colours = [f"cluster {k + 1}" for k in range(count)], figures.palette(count)
    classes = _write_classes(job.folder / _FILES[0], cube, model.labels_, names, colours)
    sizes = np.bincount(classes.ravel(), minlength=count + 1)[1:].tolist()
    job.write_spectra(_FILES[1], model.cluster_centers_, names)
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

    largest = np.sort(np.argsort(sizes)[::-1][: figures.MOST_PANELS])
    legend = [f"{names[k]} ({sizes[k]:,} pixels)" for k in largest]
    kind = "shape, at unit length" if settings["metric"] == "cosine" else "spectrum"
    some = f" The largest {len(largest)} are shown." if len(largest) < count else ""
    place = " This is the volume's middle slice." if cube.ndim > 3 else ""
    job.sections += [
        Section(
            "Clusters",
            f"Each pixel in the colour of its cluster, and no-data in black.{place}",
            lambda: figures.classes(classes, colours),
        ),
        Section(
            "Mean spectra",
            f"Each cluster's mean {kind}.{some}",
            lambda: figures.spectra(
                model.cluster_centers_[largest], legend, cube, colours[largest]
            ),
        ),
    ]


STAGE = Stage(_FILES, _cluster)


def _write_classes(
    path: Path, cube: Cube, labels: np.ndarray, names: list[str], colours: np.ndarray
) -> np.ndarray:
    """ENVI numbers its classes from 1, and keeps 0 for pixels that have none."""
    entries = {
        "band names": ["cluster"],
        "file type": "ENVI Classification",
        "data ignore value": 0,
        "classes": len(names) + 1,
        "class names": ["Unclassified", *names],
        "class lookup": [0, 0, 0, *np.rint(colours * 255).astype(int).ravel().tolist()],
    }
    dtype = np.min_scalar_type(len(names))
    with output.create(path, cube, entries, dtype, overwrite=False) as image:
        np.add(labels, 1, out=image[..., 0], where=labels >= 0, casting="unsafe")
    return image[..., 0]
