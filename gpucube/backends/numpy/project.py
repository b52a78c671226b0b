"""Pixels times a narrow matrix, and what such a model leaves over.

A pixel's result never depends on its neighbours, to the bit.
"""

from typing import Any

import numpy as np

from gpucube.backends.numpy.decode import arguments, decoded, is_valid, scratch
from gpucube.backends.numpy.products import ROWS, rows_times_panel
from gpucube.backends.numpy.simd import (
    LANES,
    compiled,
    convert,
    element,
    fma,
    load,
    splat,
    store,
    store_first,
    total,
)
from gpucube.backends.protocol import Decoding, Tile


def project(tile: Tile, decoding: Decoding, weights: np.ndarray, out: np.ndarray) -> None:
    block = scratch(ROWS, len(weights), weights.dtype)
    _project(*arguments(tile, decoding), weights, block, out)


def residual_norms(
    tile: Tile, decoding: Decoding, amounts: np.ndarray, spectra: np.ndarray, out: np.ndarray
) -> None:
    values, _, coding = arguments(tile, decoding)
    _residual_norms(values, coding, amounts, spectra, np.empty(0), out.reshape(-1))


@compiled
def _project(values: Any, valid: Any, coding: Any, weights: Any, block: Any, out: Any) -> None:
    (n_pixels, width), pitch = out.shape, block.shape[1]
    for first in range(0, n_pixels, ROWS):
        n_rows = min(ROWS, n_pixels - first)
        for row in range(n_rows):
            for band in range(0, pitch, LANES):
                store(block, row * pitch + band, decoded(values, first + row, band, coding))
            if not is_valid(valid, first + row):
                block[row, 0] = np.nan
        for column in range(0, width, LANES):
            sums = rows_times_panel(block, weights, column)
            for row in range(n_rows):
                result = fma(sums[row], splat(0, block), sums[row])  # infinity becomes NaN
                store_first(out, (first + row) * width + column, width - column, result)


@compiled
def _residual_norms(
    values: Any, coding: Any, amounts: Any, spectra: Any, wide: Any, out: Any
) -> None:
    n_spectra, pitch = spectra.shape
    for pixel in range(out.size):
        squares = splat(0, wide)  # in float64, since squares leave float32's range
        for band in range(0, pitch, LANES):
            left = decoded(values, pixel, band, coding)
            for k in range(n_spectra):
                amount = splat(-element(amounts, pixel * n_spectra + k), spectra)
                left = fma(amount, load(spectra, k * pitch + band), left)
            squares = fma(convert(left, wide), convert(left, wide), squares)
        out[pixel] = np.sqrt(total(squares))
