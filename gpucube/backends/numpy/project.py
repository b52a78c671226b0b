"""Pixels times a narrow matrix, and what such a model leaves over.

A pixel's result never depends on its neighbours, to the bit.
"""

import math
from typing import Any

import numpy as np

from gpucube.backends.numpy import columns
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
    rows_times_odd_pairs,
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
    square_on_stack,
    store,
    store_row,
    total,
    unpack,
    where,
)
from gpucube.backends.numpy.transfer import read_only
from gpucube.backends.protocol import Decoding, Tile, is_narrow


def project(tile: Tile, decoding: Decoding, weights: np.ndarray, out: np.ndarray) -> None:
    if is_narrow(len(weights)) and out.shape[1] <= LANES:
        return _project_groups(*arguments(tile, decoding), weights, out)
    block = scratch(ROWS, len(weights), weights.dtype)
    values, valid, coding = arguments(tile, decoding)
    if is_direct := _needs_no_decoding(decoding, tile.values):
        weights = weights * decoding.gain[:, None]
        coding = coding[0], np.abs(np.sign(coding[1])), *coding[2:]
    weights = paired(weights) if out.shape[1] <= LANES // 2 else weights
    sources = values if is_direct else read_only(block[:0]), read_only(block)
    _project(values, valid, coding, weights, block, *sources, out)


def _needs_no_decoding(decoding: Decoding, values: np.ndarray) -> bool:
    """Whether the weights can do it."""
    if values.dtype != decoding.gain.dtype or not math.isnan(decoding.nodata):
        return False
    return decoding.only_scales and np.count_nonzero(decoding.gain) == len(decoding.gain)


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
            if in_pairs and values.shape[1] % 2:
                sums = rows_times_odd_pairs(rows, weights, values.shape[1], ahead, step)
            elif in_pairs:
                sums = rows_times_pairs(rows, weights, 0, ahead, step)
            else:
                sums = rows_times_panel(rows, weights, column, ahead, step)
            for row in range(n_rows):
                nothing = splat(0 if is_valid(valid, first + row) else np.nan, block)
                result = fma(sums[row], nothing, sums[row])  # infinity becomes NaN too
                store_row(out, first + row, column, result)


@compiled
def _project_groups(values: Any, valid: Any, coding: Any, weights: Any, out: Any) -> None:
    stored, group, results = square_on_stack(values), square_on_stack(out), square_on_stack(out)
    zero = splat(0, out)
    for first in range(0, len(out), LANES):
        columns.decode_group(values, first, coding, stored, group)
        nothing = where(unpack(columns.valid_lanes(valid, first)), zero, splat(np.nan, out))
        for column in range(out.shape[1]):
            sums = columns.weighted_sum(group, len(weights), weights, column, zero)
            store(results, column * LANES, fma(sums, nothing, sums))
        columns.turn_back(results, first, out)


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
