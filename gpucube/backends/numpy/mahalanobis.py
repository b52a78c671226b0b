"""Squared distances from ellipsoids. A strip of pixels meets each factor while that is in cache."""

from typing import Any

import numpy as np

from gpucube.backends.numpy.decode import arguments, decoded, is_valid, next_pixel, scratch
from gpucube.backends.numpy.products import ROWS, rows_times_panel
from gpucube.backends.numpy.simd import LANES, compiled, fma, inlined, load, splat, store, total
from gpucube.backends.protocol import STRIP, Decoding, Tile


def mahalanobis(
    tile: Tile, decoding: Decoding, means: np.ndarray, factors: np.ndarray, out: np.ndarray
) -> None:
    strip, block = (scratch(height, means.shape[1], out.dtype) for height in (STRIP, ROWS))
    squares = scratch(ROWS, LANES, out.dtype)
    _mahalanobis(*arguments(tile, decoding), means, factors, strip, block, squares, out)


@inlined
def _add_squares(block: Any, panels: Any, n_bands: int, squares: Any) -> None:
    for panel in range(len(panels)):
        sums = rows_times_panel(block, panels[panel, : min((panel + 1) * LANES, n_bands)], 0, 0, 0)
        for row in range(ROWS):
            earlier = load(squares, row * LANES) if panel else splat(0, squares)
            store(squares, row * LANES, fma(sums[row], sums[row], earlier))


@compiled
def _mahalanobis(
    values: Any,
    valid: Any,
    coding: Any,
    means: Any,
    factors: Any,
    strip: Any,
    block: Any,
    squares: Any,
    out: Any,
) -> None:
    (n_pixels, n_means), pitch = out.shape, strip.shape[1]
    for first in range(0, n_pixels, STRIP):
        size = min(STRIP, n_pixels - first)
        for row in range(size):
            place = next_pixel(values, first + row, coding)
            for band in range(0, pitch, LANES):
                store(strip, row * pitch + band, decoded(values, place, band, coding))
        for which in range(n_means):
            for top in range(0, size, ROWS):
                for row in range(ROWS):
                    for band in range(0, pitch, LANES):
                        mean = load(means, which * pitch + band)
                        gap = load(strip, (top + row) * pitch + band) - mean
                        store(block, row * pitch + band, gap)
                _add_squares(block, factors[which], values.shape[1], squares)
                for row in range(min(ROWS, size - top)):
                    pixel, distance = first + top + row, total(load(squares, row * LANES))
                    is_known = distance < np.inf and is_valid(valid, pixel)
                    out[pixel, which] = distance if is_known else np.nan
