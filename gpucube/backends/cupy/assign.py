"""Launches assign.cu."""

from typing import Any

import cupy
import numpy as np

from gpucube.backends.cupy.launch import BLOCK, WARP, blocks_for, launch, tile_arguments
from gpucube.backends.protocol import Centres, Decoding, Memory, Moves, Sketches, Tile

_ENOUGH_BLOCKS = 1024  # fixed, since it changes the rounding
_PIXELS_FOR_A_BLOCK = 4 * BLOCK  # at least, to be worth its own sums


def assign(
    tile: Tile,
    decoding: Decoding,
    centres: Centres,
    labels: Any,
    weights: Any = None,
    sketches: Sketches | None = None,
    distances: Any = None,
    with_sums: bool = True,
) -> Moves:
    (n_pixels, n_bands), n_clusters = tile.values.shape, len(centres.rows)
    stored, template = tile_arguments(tile, decoding), (tile.values.dtype,)
    if sketches and not sketches.ready:
        sketching = sketches.axes, centres.tolerance, centres.normalise, sketches.rows
        launch("assign.sketch", template, (blocks_for(n_pixels, BLOCK),), *stored, *sketching)
    n_blocks = min(blocks_for(n_pixels, _PIXELS_FOR_A_BLOCK), _ENOUGH_BLOCKS)
    partials = cupy.zeros((n_blocks, n_clusters, n_bands + 2), np.float64) if with_sums else None
    tallies = cupy.empty((n_blocks * BLOCK // WARP, 3), np.float64)
    tables = centres.rows, *centres.rows.shape, centres.columns, centres.columns.shape[1]
    bounds = centres.floors, centres.margins, centres.tolerance, centres.normalise
    results = labels, distances, partials, tallies
    shortcut = centres.sketch_table, sketches and sketches.rows
    arguments = *stored, *tables, *bounds, *shortcut, weights, *results
    launch("assign.assign", template, (n_blocks,), *arguments)
    sums = cupy.empty((0, n_bands + 2), np.float64) if partials is None else partials.sum(axis=0)
    return Moves(sums[:, :n_bands], sums[:, n_bands:], tallies.sum(axis=0))


def memory(n_clusters: int, n_bands: int) -> Memory:
    one_block = 8 * n_clusters * (n_bands + 2)
    return Memory(1 + one_block // _PIXELS_FOR_A_BLOCK, 3 * one_block)


def distances(tile: Tile, decoding: Decoding, centres: Centres, out: Any) -> None:
    table = centres.columns, centres.columns.shape[1], len(centres.rows), centres.normalise
    arguments = *tile_arguments(tile, decoding), *table, out
    launch("assign.distances", (tile.values.dtype,), (blocks_for(len(out), BLOCK),), *arguments)
