"""Launches project.cu."""

from typing import Any

from gpucube.backends.cupy.launch import BLOCK, WARP, blocks_for, launch, tile_arguments
from gpucube.backends.protocol import PANEL, Decoding, Tile, shift_dtype


def _blocks(tile: Tile) -> int:
    """For kernels whose threads take PIXELS_OF pixels each."""
    is_slim = shift_dtype(tile.values.dtype).itemsize == 4
    return blocks_for(len(tile.values), BLOCK * (2 if is_slim else 1))


def decode(tile: Tile, decoding: Decoding, bands: Any, out: Any) -> None:
    arguments = *tile_arguments(tile, decoding), bands, len(bands), out
    launch(
        "project.decode", (tile.values.dtype,), (blocks_for(len(out), BLOCK // WARP),), *arguments
    )


def project(tile: Tile, decoding: Decoding, weights: Any, out: Any) -> None:
    width, pitch = out.shape[1], weights.shape[1]
    template = tile.values.dtype, blocks_for(min(width, PANEL), 4)
    grid = (_blocks(tile) * (pitch // PANEL),)
    arguments = *tile_arguments(tile, decoding), weights, pitch, width, out
    launch("project.project", template, grid, *arguments)


def residual_norms(tile: Tile, decoding: Decoding, amounts: Any, spectra: Any, out: Any) -> None:
    arguments = *tile_arguments(tile, decoding), amounts, spectra, *spectra.shape, out
    launch(
        "project.residual_norms", (tile.values.dtype,), (blocks_for(len(out), BLOCK),), *arguments
    )


def mahalanobis(tile: Tile, decoding: Decoding, means: Any, factors: Any, out: Any) -> None:
    arguments = *tile_arguments(tile, decoding), means, factors, *means.shape, out
    grid = (_blocks(tile) * len(means),)
    launch("project.mahalanobis", (tile.values.dtype,), grid, *arguments)
