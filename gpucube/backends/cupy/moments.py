"""Launches moments.cu."""

from typing import Any

import cupy
import numpy as np

from gpucube.backends.cupy.launch import BLOCK, blocks_for, launch, tile_arguments
from gpucube.backends.protocol import CHUNK, Decoding, Memory, Sums, Tile

_SIDE = 64  # of a block's square of products
_ENOUGH_BLOCKS = 2048  # two waves on the largest GPUs; fixed, since it changes the rounding


def census(tile: Tile, decoding: Decoding, fill: Any) -> Any:
    return _census(tile, decoding, fill)[0]


def moments(tile: Tile, decoding: Decoding, fill: Any, chunk: int) -> Sums:
    n_pixels, n_bands = tile.values.shape
    counts, usable = _census(tile, decoding, fill)
    across = blocks_for(n_bands, _SIDE)
    n_squares, pitch = across * (across + 1) // 2, across * _SIDE
    n_slices = min(blocks_for(n_pixels, CHUNK), blocks_for(_ENOUGH_BLOCKS, n_squares))
    partials = cupy.zeros((n_slices, pitch + 1, pitch), np.float64)
    arguments = *tile_arguments(tile, decoding), usable, chunk, pitch, partials
    grid = n_squares, n_slices
    launch("moments.sum_products", (tile.values.dtype,), grid, *arguments, block=_SIDE)
    total = partials.sum(axis=0)
    return Sums(counts, total[pitch, :n_bands], total[:n_bands, :n_bands])


def memory(n_bands: int, real: np.dtype) -> Memory:
    pitch = blocks_for(n_bands, _SIDE) * _SIDE
    one_slice = 8 * (pitch + 1) * pitch
    return Memory(1 + blocks_for(one_slice, CHUNK), 3 * one_slice)


def _census(tile: Tile, decoding: Decoding, fill: Any) -> tuple[Any, Any]:
    n_pixels, n_bands = tile.values.shape
    counts, usable = cupy.zeros(n_bands + 2, np.int64), cupy.empty(n_pixels, bool)
    arguments = *tile_arguments(tile, decoding), fill, usable, counts
    launch("moments.census", (tile.values.dtype,), (blocks_for(n_pixels, BLOCK),), *arguments)
    return counts, usable
