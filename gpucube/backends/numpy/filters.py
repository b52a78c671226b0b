"""What is done to each spectrum in one or two sweeps: calibrating, weighting and normalising."""

from typing import Any

import numpy as np

from gpucube.backends.host.filters import AREA, PEAK, SNV
from gpucube.backends.numpy.decode import scratch
from gpucube.backends.numpy.simd import (
    LANES,
    absolute,
    bits,
    compiled,
    convert,
    element,
    fma,
    greater,
    inlined,
    largest,
    load,
    load_first,
    splat,
    store,
    store_first,
    store_row,
    total,
    where,
)
from gpucube.backends.protocol import Diagonals, References


@inlined
def _get(table: Any, row: int, band: int) -> Any:
    width = table.shape[1]
    if band + LANES <= width:
        return load(table, row * width + band)
    return load_first(table, row * width + band, width - band)


@inlined
def _put(table: Any, row: int, band: int, values: Any) -> None:
    width = table.shape[1]
    if band + LANES <= width:
        store(table, row * width + band, values)
    else:
        store_first(table, row * width + band, width - band, values)


def calibrate(table: np.ndarray, references: References, places: np.ndarray) -> None:
    r = references
    limits = r.ceiling[None], r.full_scale[None], r.slack
    _calibrate(table, places, r.dark, r.gain, *limits, r.starts, r.mends, r.shares)


@compiled
def _calibrate(
    table: Any,
    places: Any,
    dark: Any,
    gain: Any,
    ceiling: Any,
    full_scale: Any,
    slack: float,
    starts: Any,
    mends: Any,
    shares: Any,
) -> None:
    zero = splat(0, table)
    for pixel in range(len(table)):
        place, excess, highest = element(places, pixel), splat(-1, table), splat(-np.inf, table)
        for band in range(0, table.shape[1], LANES):
            values, gains = _get(table, pixel, band), _get(gain, place, band)
            over = where(gains == zero, excess, values - _get(ceiling, 0, band))
            excess = greater(over, excess)
            over = where(gains == zero, highest, values - _get(full_scale, 0, band))
            highest = greater(over, highest)
            _put(table, pixel, band, (values - _get(dark, place, band)) * gains)
        if bits(zero <= excess) or abs(largest(highest)) < slack:
            table[pixel] = np.nan
        for k in range(starts[place], starts[place + 1]):
            left, right = table[pixel, mends[k, 1]], table[pixel, mends[k, 2]]
            table[pixel, mends[k, 0]] = left + shares[k] * (right - left)


def weigh(table: np.ndarray, matrix: Diagonals, out: np.ndarray) -> None:
    row = scratch(1, table.shape[1] + 2 * LANES, table.dtype)
    _weigh(table, matrix.starts, matrix.offsets, matrix.weights, row, out)


@compiled
def _weigh(table: Any, starts: Any, offsets: Any, weights: Any, row: Any, out: Any) -> None:
    for pixel in range(len(table)):
        for band in range(0, table.shape[1], LANES):
            store(row, LANES + band, _get(table, pixel, band))
        for panel in range(len(starts) - 1):
            sums = splat(0, row)
            for k in range(element(starts, panel), element(starts, panel + 1)):
                sums = fma(load(row, LANES + element(offsets, k)), load(weights, k * LANES), sums)
            store_row(out, pixel, panel * LANES, sums)


def normalize(table: np.ndarray, kind: int, weights: np.ndarray, anchor: int) -> None:
    _normalize(table, kind, weights[None], anchor, float(weights.sum()), np.finfo(table.dtype).max)


@compiled
def _normalize(table: Any, kind: int, weights: Any, anchor: int, count: float, most: Any) -> None:
    for pixel in range(len(table)):
        # In float64, since squares leave float32's range.
        sums = squares = splat(0, weights)
        origin = table[pixel, anchor] if kind == SNV else table[pixel, anchor] * 0
        for band in range(0, table.shape[1], LANES):
            values = _get(table, pixel, band)
            if kind == PEAK:
                sums = greater(absolute(convert(values, weights)), sums)
            elif kind == AREA:
                sums = fma(absolute(convert(values, weights)), _get(weights, 0, band), sums)
            elif kind == SNV:
                wide = (convert(values, weights) - splat(origin, weights)) * _get(weights, 0, band)
                sums, squares = sums + wide, fma(wide, wide, squares)
            else:
                squares = fma(convert(values, weights), convert(values, weights), squares)
        mean = 0.0
        if kind == SNV:
            mean = total(sums) / count
            size = np.sqrt(max(total(squares) / count - mean * mean, 0.0))
        else:
            size = largest(sums) if kind == PEAK else total(sums) + np.sqrt(total(squares))
        factor = splat(1 / size if size * most > 1 else 0, table)
        for band in range(0, table.shape[1], LANES):
            centred = _get(table, pixel, band) - splat(origin, table) - splat(mean, table)
            _put(table, pixel, band, centred * factor)
