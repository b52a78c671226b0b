"""Classification images: the numbers, names and colours of clusters and classes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpucube.backends.protocol import Array, Backend, Memory, Tile
from gpucube.cluster.selection import NOISE
from gpucube.cluster.space import Relabelled
from gpucube.colours import NOISE_COLOUR, palette
from gpucube.cube import Cube
from gpucube.engine.steps import Mapping
from gpucube.io import output
from gpucube.layout import runs
from gpucube.supervised.classifier import class_names

_LABELS_AT_ONCE = 1 << 20
_LARGEST_KEPT = 4095


def cluster_names(count: int) -> list[str]:
    return [f"cluster {k + 1}" for k in range(count)]


class Legend(NamedTuple):
    names: list[str]  # of the numbers from 1 on
    colours: np.ndarray
    numbers: np.ndarray  # of the model's own clusters or classes
    has_rest: bool  # whether the last number is for noise, or for rejected pixels


def legend_of(model: Any) -> Legend:
    """Classes keep their own numbers, where an ENVI classification can hold them."""
    if not hasattr(model, "classes_"):
        count = getattr(model, "n_clusters_", None)
        count, rest = (
            len(model.cluster_centers_) if count is None else count,
            ["noise"] * hasattr(model, "outlier_scores_"),
        )
        own, numbers = cluster_names(count), np.arange(1, count + 1)
    else:
        classes, own = model.classes_, class_names(model.classes_)
        rest = ["rejected"] * (hasattr(model, "_rejects") and model._rejects())
        are_numbers = (
            classes.dtype.kind in "iuf" and 0 < classes.min() <= classes.max() <= _LARGEST_KEPT
        )
        numbers = classes.astype(int) if are_numbers else np.arange(1, len(own) + 1)
    names, colours = (
        np.full(numbers.max(initial=0), "unused", object),
        np.zeros((numbers.max(initial=0), 3)),
    )
    names[numbers - 1], colours[numbers - 1] = own, palette(len(own))
    return Legend(
        [*names, *rest], np.vstack([colours, *[NOISE_COLOUR] * len(rest)]), numbers, bool(rest)
    )


def _entries(model: Any) -> dict[str, Any]:
    names, colours, *_ = legend_of(model)
    return {
        "band names": ["class" if hasattr(model, "classes_") else "cluster"],
        "file type": "ENVI Classification",
        "data ignore value": 0,
        "classes": len(names) + 1,
        "class names": ["Unclassified", *names],
        "class lookup": [0, 0, 0, *np.rint(colours * 255).astype(int).ravel().tolist()],
    }


def _numbered(xp: Any, labels: Array, n_classes: int) -> Array:
    """ENVI numbers its classes from 1, and keeps 0 for pixels that have none."""
    return xp.where(labels == NOISE, n_classes, xp.maximum(labels + 1, 0))


def write_classes(path: Path, cube: Cube, labels: Any, model: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the image as it is written, and the colours of its classes."""
    names, colours, *_ = legend_of(model)
    with output.create(path, cube, _entries(model), np.min_scalar_type(len(names)), False) as image:
        flat, labels = image.reshape(-1), np.asarray(labels).reshape(-1)
        for run in runs(len(flat), _LABELS_AT_ONCE):
            flat[run.start : run.stop] = _numbered(np, labels[run.start : run.stop], len(names))
    return image[..., 0], colours


def as_classes(labels: Mapping, model: Any) -> tuple[Mapping, dict[str, Any]]:
    """The step and the header's entries for the same image, from a step that gives clusters, or
    places in `classes_`."""
    entries = _entries(model)
    if hasattr(model, "classes_"):
        labels = Relabelled.of(labels, legend_of(model).numbers - 1)
    return _Classes(labels, entries["classes"] - 1), entries


@dataclass(frozen=True)
class _Classes(Mapping):
    label = "Labelling"
    width = 1
    labels: Mapping
    n_classes: int

    def out_dtype(self, real: np.dtype) -> np.dtype:
        return np.min_scalar_type(self.n_classes)

    def memory(self, backend: Backend) -> Memory:
        return self.labels.memory(backend).plus(Memory(20))

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        out[...] = _numbered(backend.xp, self.labels.new(backend, tile, out.dtype), self.n_classes)
