"""Products of amounts with what they leave unexplained: a strip of pixels, 16 bands at a time.

Missing pixels are known by their amounts, and bands never mix. So decoding needs no tests here:
the sums of the bands that are left out are discarded at the end.
"""

from typing import Any

import numpy as np

from gpucube.backends.numpy.decode import scratch
from gpucube.backends.numpy.lines import bring, fetch_plan, row_of, rows_and_source
from gpucube.backends.numpy.products import COLUMNS, add_columns
from gpucube.backends.numpy.simd import (
    LANES,
    compiled,
    convert,
    element,
    fma,
    inlined,
    load,
    load_first,
    prefetch,
    splat,
    store,
    store_rows,
)
from gpucube.backends.numpy.transfer import read_only
from gpucube.backends.protocol import Decoding, Memory, Tile, padded

_STRIP = 64
_AT_ONCE = 4


def residual_sums(
    tile: Tile, decoding: Decoding, amounts: np.ndarray, scales: np.ndarray, spectra: Any
) -> tuple[np.ndarray, np.ndarray]:
    (n_spectra,), real, used = scales.shape, scales.dtype, decoding.gain != 0
    values, source = rows_and_source(tile.values, _STRIP)
    shift, gain, offset = (
        padded(a, a.dtype) for a in (decoding.shift, decoding.gain, decoding.offset)
    )
    strip, panel = (scratch(_STRIP + _AT_ONCE, width, real) for width in (n_spectra, LANES))
    sums = scratch(n_spectra + COLUMNS, len(gain) + strip.shape[1], np.dtype(np.float64))
    work, squares = (np.zeros(len(strip), np.intp), strip, panel), np.zeros(len(gain))
    factors, stored = 1, panel[:0]
    if spectra is None and values.dtype == real and not (shift.any() or offset.any()):
        factors, gain, stored = decoding.gain, np.ones_like(gain), values  # the sums can be scaled
    spectra = np.empty((0, len(gain)), real) if spectra is None else -spectra
    model = read_only(amounts), padded(scales, real), spectra
    _add_strips(
        values, read_only(stored), source, (shift, gain, offset), *model, *work, sums, squares
    )
    products = np.where(used, sums[:n_spectra, : len(used)], 0) * factors
    gram = sums[:n_spectra, len(gain) : len(gain) + n_spectra]
    return np.hstack([products, gram]), squares[: len(used)][used].sum(keepdims=True)


def memory(n_spectra: int, n_bands: int) -> Memory:
    return Memory(0, 24 * (n_spectra + COLUMNS) * (n_bands + n_spectra + _STRIP))


@compiled
def _add_strips(
    values: Any,
    stored: Any,  # the values, if they need no decoding
    source: Any,
    coding: Any,
    amounts: Any,
    scales: Any,
    spectra: Any,
    starts: Any,
    strip: Any,
    panel: Any,
    sums: Any,
    squares: Any,
) -> None:
    (n_pixels, n_spectra), n_bands = amounts.shape, values.shape[1]
    pitch, width = spectra.shape[1], strip.shape[1]
    for first in range(0, n_pixels, _STRIP):
        size = 0
        for pixel in range(first, min(first + _STRIP, n_pixels)):
            for k in range(0, width, LANES):
                some = load_first(amounts, pixel * n_spectra + k, n_spectra - k)
                store(strip, size * width + k, some * load(scales, k))
            bring(values, pixel, source)
            starts[size] = row_of(pixel, source) * n_bands
            size += not np.isnan(element(amounts, pixel * n_spectra))
        for band in range(0, pitch + width, LANES):
            ahead, step = fetch_plan(values, first + _STRIP, _STRIP, band, source)
            if len(stored) and size == _STRIP and band + LANES <= n_bands:
                for k in range(0, n_spectra, COLUMNS):
                    at = k * sums.shape[1] + band
                    add_columns(strip, k, stored, starts[0] + band, size, ahead, step, sums, at)
                continue
            if band < pitch:
                job = values, coding, spectra, starts, strip, size, band, panel
                if band + LANES <= n_bands:  # two calls, so that each is compiled for its case
                    some = _residuals(job, ahead, step, True)
                else:
                    some = _residuals(job, ahead, step, False)
                store(squares, band, load(squares, band) + convert(some, squares))
            else:
                for row in range(size):
                    store(panel, row * LANES, load(strip, row * width + band - pitch))
            for k in range(0, n_spectra, COLUMNS):
                add_columns(strip, k, panel, 0, size, 0, 0, sums, k * sums.shape[1] + band)


@inlined
def _left(values: Any, at: int, coding: Any, band: int, model: Any, is_whole: bool) -> Any:
    shift, gain, _ = coding
    count = values.shape[1] - band
    stored = load(values, at + band) if is_whole else load_first(values, at + band, count)
    return fma(convert(convert(stored, shift) - load(shift, band), gain), load(gain, band), model)


@inlined
def _residuals(job: Any, ahead: int, step: int, is_whole: bool) -> Any:
    """Fill the panel and return its sum of squares. Fetch a part of the next strip meanwhile."""
    values, coding, spectra, starts, strip, size, band, panel = job
    (n_spectra, pitch), width, squares = spectra.shape, strip.shape[1], splat(0, panel)
    for row in range(0, size, _AT_ONCE):
        for i in range(_AT_ONCE):
            prefetch(values, ahead + (row + i) * step)
        a = b = c = d = load(coding[2], band)
        for k in range(n_spectra):
            spectrum, at = load(spectra, k * pitch + band), row * width + k
            a = fma(splat(element(strip, at), strip), spectrum, a)
            b = fma(splat(element(strip, at + width), strip), spectrum, b)
            c = fma(splat(element(strip, at + 2 * width), strip), spectrum, c)
            d = fma(splat(element(strip, at + 3 * width), strip), spectrum, d)
        a = _left(values, element(starts, row), coding, band, a, is_whole)
        b = _left(values, element(starts, row + 1), coding, band, b, is_whole)
        c = _left(values, element(starts, row + 2), coding, band, c, is_whole)
        d = _left(values, element(starts, row + 3), coding, band, d, is_whole)
        store_rows(panel, row * LANES, (a, b, c, d))
        if row + _AT_ONCE <= size:
            squares = fma(a, a, fma(b, b, fma(c, c, fma(d, d, squares))))
    for row in range(size - size % _AT_ONCE, size):
        squares = fma(load(panel, row * LANES), load(panel, row * LANES), squares)
    return squares
