"""Launches splitting.cu, and sorts by its keys: once for each level of the k-d tree."""

from typing import Any

import cupy
import numpy as np

from gpucube.backends.cupy.extremes import squared_norms
from gpucube.backends.cupy.launch import BLOCK, WARP, blocks_for, launch

_SMALLEST_SHIFT = 4  # cells of 16


def tree_order(points: Any) -> Any:
    (n_points, n_axes), template = points.shape, (points.dtype,)
    # Copies start side by side, and stable sorts leave them so.
    elsewhere = cupy.asarray((1 / (np.arange(n_axes) + np.pi)).astype(points.dtype))
    order = cupy.argsort(squared_norms(points - elsewhere), kind="stable").astype(np.int32)
    keys = cupy.empty(n_points, np.int64)
    for shift in range((n_points - 1).bit_length(), _SMALLEST_SHIFT, -1):
        axes = cupy.empty(blocks_for(n_points, 1 << shift), np.int32)
        cells = points, np.int64(n_points), n_axes, order, shift, axes
        launch("splitting.widest_axes", template, (blocks_for(len(axes), BLOCK // WARP),), *cells)
        launch("splitting.split_keys", template, (blocks_for(n_points, BLOCK),), *cells, keys)
        order = order[cupy.argsort(keys, kind="stable")]
    return order
