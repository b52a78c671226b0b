"""Starts for the quadtree's EM, from a sample of small patches."""

from typing import Any

import numpy as np

from gpucube.backends.protocol import Memory
from gpucube.cluster.kmeans import KMeans
from gpucube.cluster.markov import Markov, steadied
from gpucube.engine.gather import sample_of
from gpucube.engine.windows import Windows
from gpucube.layout import runs

_PATCHES, _PATCH_PIXELS = 4096, 16
_STAYING = 0.8  # the chance that a child has its parent's class
_RESTARTS = 5


def patches_of(windows: Windows, n_valid_in_all: int, random: Any) -> np.ndarray:
    """(patches, pixels, bands), with NaN for no-data. Each one's first pixel is valid."""
    pixels, order, valid = windows.pixels, windows.pixels.cube.order, windows.valid
    n_valid = windows.n_valid
    size = min(n_valid, -(-_PATCHES * n_valid // n_valid_in_all))
    corners = np.array(np.nonzero(order.image(sample_of(pixels, order.flat(valid), size, random))))
    is_long = np.array([len(span) > 1 for span in windows.spans])
    side = max(2, int(_PATCH_PIXELS ** (1 / max(is_long.sum(), 1))))
    places = corners[..., None] + np.indices(np.where(is_long, side, 1).tolist()).reshape(
        valid.ndim, 1, -1
    )
    inside = (places < np.reshape(valid.shape, (-1, 1, 1))).all(axis=0)
    numbers, step = order.numbers(tuple(places[:, inside])), windows.reader
    most = pixels.plan(Memory(8 * step.width + 48)).tile_pixels
    parts = [pixels.apply(step, numbers[run.start : run.stop]) for run in runs(len(numbers), most)]
    patches = np.full((*inside.shape, step.width), np.nan)
    patches[inside] = np.concatenate(parts)
    return patches


def starts(patches: np.ndarray, n_classes: int, random: Any) -> list[Markov]:
    """From k-means on the patches' means, which sees through noise; and on single pixels, which
    sees thin structures."""
    transitions = _STAYING * np.eye(n_classes) + (1 - _STAYING) / n_classes
    found, singles = [], patches[:, 0]
    for points in (np.nanmean(patches, axis=1), singles):
        model = KMeans(n_classes, n_init=_RESTARTS, random_state=random, backend="numpy", n_jobs=1)
        means = model._fit(points, None).cluster_centers_
        gaps = singles - means[model.labels_]
        found.append(Markov(means, steadied(gaps.T @ gaps / len(gaps), means), transitions))
    return found
