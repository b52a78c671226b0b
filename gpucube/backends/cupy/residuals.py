"""Launches residuals.cu."""

from typing import Any

import cupy
import numpy as np

from gpucube.backends.cupy.launch import BLOCK, WARP, blocks_for, launch, tile_arguments
from gpucube.backends.protocol import CHUNK, Decoding, Memory, Tile

_GROUP = 8  # rows of the product for each warp


def residual_sums(
    tile: Tile, decoding: Decoding, amounts: Any, scales: Any, spectra: Any
) -> tuple[Any, Any]:
    (n_pixels, n_bands), n_spectra = tile.values.shape, len(scales)
    n_chunks, width = blocks_for(n_pixels, CHUNK), n_bands + n_spectra
    partials = cupy.empty((n_chunks, n_spectra + 1, width), np.float64)
    n_warps = n_chunks * blocks_for(width, WARP)
    grid = blocks_for(n_warps, BLOCK // WARP), blocks_for(n_spectra, _GROUP)
    model = amounts, scales, n_spectra, spectra, 0 if spectra is None else spectra.shape[1]
    arguments = *tile_arguments(tile, decoding), *model, partials
    launch("residuals.residual_sums", (tile.values.dtype,), grid, *arguments)
    sums = partials.sum(axis=0)
    return sums[:-1], sums[-1, :n_bands].sum().reshape(1)


def memory(n_spectra: int, n_bands: int) -> Memory:
    one_chunk = 8 * (n_spectra + 1) * (n_bands + n_spectra)
    return Memory(1 + one_chunk // CHUNK, 3 * one_chunk)
