"""Launches labelled.cu."""

from typing import Any

import cupy
import numpy as np

from gpucube.backends.cupy.launch import BLOCK, WARP, blocks_for, launch, tile_arguments
from gpucube.backends.protocol import Decoding, Tile

_STRETCH = 256


def label_sums(tile: Tile, decoding: Decoding, labels: Any, n_labels: int) -> Any:
    order, width = cupy.argsort(labels, kind="stable"), len(decoding.gain) + 1
    labels, n_stretches = labels[order], blocks_for(len(labels), _STRETCH)
    partials = cupy.empty((n_stretches + n_labels, width), np.float64)
    arguments = *tile_arguments(tile, decoding), order, labels, _STRETCH, partials
    grid = (blocks_for(n_stretches, BLOCK // WARP),)
    launch("labelled.sum_stretches", (tile.values.dtype,), grid, *arguments)
    out = cupy.empty((n_labels, width), np.float64)
    arguments = labels, np.int64(len(labels)), _STRETCH, partials, n_labels, width, out
    launch("labelled.sum_labels", (out.dtype,), (blocks_for(out.size, BLOCK),), *arguments)
    return out
