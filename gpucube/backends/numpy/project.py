"""Pixels times a narrow matrix, and what such a model leaves over.

A pixel's result never depends on its neighbours, to the bit.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from gpucube.backends.numpy.decode import (
    arguments,
    decoded,
    is_valid,
    next_pixel,
    scratch,
)
from gpucube.backends.numpy.lines import bring, half_group_plan, row_of
from gpucube.backends.numpy.products import (
    ROWS,
    paired,
    rows_times_pairs,
    rows_times_panel,
)
from gpucube.backends.numpy.simd import (
    LANES,
    compiled,
    convert,
    element,
    fma,
    load,
    splat,
    store,
    store_row,
    total,
)
from gpucube.backends.numpy.transfer import read_only
from gpucube.backends.protocol import Decoding, Tile


def project(tile: Tile, decoding: Decoding, weights: np.ndarray, out: np.ndarray) -> None:
    block = scratch(ROWS, len(weights), weights.dtype)
    if is_direct := _only_scales(decoding, tile.values):
        weights = weights * decoding.gain[:, None]
        decoding = replace(decoding, gain=np.ones_like(decoding.gain))
    weights = paired(weights) if out.shape[1] <= LANES // 2 else weights
    values, valid, coding = arguments(tile, decoding)
    sources = values if is_direct else read_only(block[:0]), read_only(block)
    _project(values, valid, coding, weights, block, *sources, out)


def _only_scales(decoding: Decoding, values: np.ndarray) -> bool:
    """Whether the weights can do the decoding. They read the bands in pairs."""
    if values.dtype != decoding.gain.dtype or values.shape[1] % 2 or not np.isnan(decoding.nodata):
        return False
    return bool(decoding.gain.all() and not decoding.shift.any() and not decoding.offset.any())


def residual_norms(
    tile: Tile, decoding: Decoding, amounts: np.ndarray, spectra: np.ndarray, out: np.ndarray
) -> None:
    values, _, coding = arguments(tile, decoding)
    _residual_norms(values, coding, amounts, spectra, np.empty(0), out.reshape(-1))


@compiled
def _project(
    values: Any,
    valid: Any,
    coding: Any,
    weights: Any,
    block: Any,
    stored: Any,
    ready: Any,
    out: Any,
) -> None:
    """`stored` is the values if they need no decoding, and `ready` is the block."""
    (n_pixels, width), pitch, source = out.shape, block.shape[1], coding[4]
    in_pairs = width <= LANES // 2
    for first in range(0, n_pixels, ROWS):
        n_rows, rows, ahead, step = min(ROWS, n_pixels - first), ready, 0, 0
        if n_rows == ROWS and len(stored):
            bring(values, first, source)
            rows = stored[row_of(first, source) :]
            ahead, step = half_group_plan(values, first, 1 + in_pairs, source)
        else:
            for row in range(n_rows):
                place = next_pixel(values, first + row, coding)
                for band in range(0, pitch, LANES):
                    store(block, row * pitch + band, decoded(values, place, band, coding))
        for column in range(0, width, LANES):
            if in_pairs:
                sums = rows_times_pairs(rows, weights, 0, ahead, step)
            else:
                sums = rows_times_panel(rows, weights, column, ahead, step)
            for row in range(n_rows):
                nothing = splat(0 if is_valid(valid, first + row) else np.nan, block)
                result = fma(sums[row], nothing, sums[row])  # infinity becomes NaN too
                store_row(out, first + row, column, result)


@compiled
def _residual_norms(
    values: Any, coding: Any, amounts: Any, spectra: Any, wide: Any, out: Any
) -> None:
    n_spectra, pitch = spectra.shape
    for pixel in range(out.size):
        squares = splat(0, wide)  # in float64, since squares leave float32's range
        place = next_pixel(values, pixel, coding)
        for band in range(0, pitch, LANES):
            left = decoded(values, place, band, coding)
            for k in range(n_spectra):
                amount = splat(-element(amounts, pixel * n_spectra + k), spectra)
                left = fma(amount, load(spectra, k * pitch + band), left)
            squares = fma(convert(left, wide), convert(left, wide), squares)
        out[pixel] = np.sqrt(total(squares))
