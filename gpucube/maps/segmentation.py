"""Classes of like composition."""

from typing import Any, NamedTuple

import numpy as np

from gpucube.cluster.kmeans import KMeans
from gpucube.cluster.space import by_size
from gpucube.engine.opening import is_multiset
from gpucube.engine.parameters import chosen_components
from gpucube.errors import InputError
from gpucube.maps.reading import as_map

_STARTS = 10


class Segmentation(NamedTuple):
    labels: Any  # an int32 image, or a list of them; 0 is the largest class, and -2 no-data
    centres: np.ndarray  # (classes, components): the mean amounts, of all the components
    compositions: np.ndarray  # the centres as shares of their sums
    shares: np.ndarray  # (maps, classes): the part of each map's valid pixels in each class


def segment(
    maps: Any,
    n_classes: int,
    *,
    components: Any = True,
    autoscale: bool = False,
    random_state: Any = 0,
) -> Segmentation:
    """Group the pixels of one map, or of a list of maps together, by k-means.

    Parameters
    ----------
    maps : (..., components) array, Cube or path, or a list of them
    n_classes : int
    components : list of int, default all
        Those that decide the classes. Leave out a background, for one.
    autoscale : bool, default False
        Give each of them unit variance over all the maps, so that minor ones count as much.
    random_state : int, RandomState or None, default 0
    """
    images = [as_map(item) for item in (maps if is_multiset(maps) else [maps])]
    if any(image.ndim < 2 or image.shape[-1] != images[0].shape[-1] for image in images):
        raise InputError("Each map must be (..., components), with the same components.")
    table = np.concatenate([image.reshape(-1, image.shape[-1]) for image in images])
    chosen = chosen_components(components, "components", table.shape[1])
    if not chosen.any():
        raise InputError("components must name at least one.")
    valid = ~np.isnan(table).any(axis=1)
    if not valid.any():
        raise InputError("No pixel of the maps has a value for every component.")
    amounts = table[valid]
    points = amounts[:, chosen]
    if autoscale:
        spreads = points.std(axis=0)
        varies = spreads > 1e-6 * np.abs(points).max(axis=0)  # or rounding would count as much
        points = points / np.where(varies, spreads, np.inf)
    model = KMeans(n_classes, n_init=_STARTS, random_state=random_state, backend="numpy")
    found = model.fit_predict(points)
    ranks = by_size(np.bincount(found, minlength=n_classes))
    labels = np.full(len(table), -2, np.int32)
    labels[valid] = found = ranks[found]
    parts = np.split(labels, np.cumsum([image[..., 0].size for image in images])[:-1])
    counts = np.array([np.bincount(part[part >= 0], minlength=n_classes) for part in parts])
    sums = np.column_stack([np.bincount(found, column, n_classes) for column in amounts.T])
    shaped = [part.reshape(image.shape[:-1]) for part, image in zip(parts, images, strict=True)]
    with np.errstate(invalid="ignore", divide="ignore"):  # an empty class or map has no mean
        centres, shares = sums / counts.sum(axis=0)[:, None], counts / counts.sum(axis=1)[:, None]
        compositions = centres / centres.sum(axis=1, keepdims=True)
    return Segmentation(shaped if is_multiset(maps) else shaped[0], centres, compositions, shares)
