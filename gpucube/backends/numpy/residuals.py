"""Products of amounts with what they leave unexplained: a strip of pixels, 16 bands at a time.

Missing pixels are known by their amounts, and bands never mix. So decoding needs no tests here:
the sums of the bands that are left out are discarded at the end.
"""

from typing import Any

import numpy as np

from gpucube.backends.numpy import columns
from gpucube.backends.numpy.decode import arguments, load_on, scratch
from gpucube.backends.numpy.lines import bring, fetch_plan, row_of, rows_and_source
from gpucube.backends.numpy.products import add_columns
from gpucube.backends.numpy.simd import (
    LANES,
    bits,
    compiled,
    convert,
    element,
    fma,
    inlined,
    load,
    load_first,
    prefetch,
    splat,
    square_on_stack,
    store,
    store_rows,
    total,
    unpack,
    where,
)
from gpucube.backends.numpy.transfer import read_only
from gpucube.backends.protocol import Decoding, Memory, Tile, is_narrow, padded

_STRIP = 64
_AT_ONCE = 4
_SPARE_ROWS = 3  # for `add_columns`


def residual_sums(
    tile: Tile, decoding: Decoding, amounts: np.ndarray, scales: np.ndarray, spectra: Any
) -> tuple[np.ndarray, np.ndarray]:
    (n_spectra,), real, used = scales.shape, scales.dtype, decoding.gain != 0
    if is_narrow(len(used)) and is_narrow(n_spectra):
        return _narrow_sums(tile, decoding, amounts, scales, spectra)
    values, source = rows_and_source(tile.values, _STRIP)
    shift, gain, offset = decoding.in_panels
    strip, panel = (scratch(_STRIP + _AT_ONCE, width, real) for width in (n_spectra, LANES))
    sums = scratch(n_spectra + _SPARE_ROWS, len(gain) + strip.shape[1], np.dtype(np.float64))
    work, squares = (np.zeros(len(strip), np.intp), strip, panel), np.zeros(len(gain))
    factors, stored = 1, panel[:0]
    if spectra is None and values.dtype == real and decoding.only_scales:
        factors, gain, stored = decoding.gain, np.ones_like(gain), values  # the sums can be scaled
    spectra = np.empty((0, len(gain)), real) if spectra is None else -spectra
    model = read_only(amounts), padded(scales, real), spectra
    _add_strips(
        values, read_only(stored), source, (shift, gain, offset), *model, *work, sums, squares
    )
    products = np.where(used, sums[:n_spectra, : len(used)], 0) * factors
    gram = sums[:n_spectra, len(gain) : len(gain) + n_spectra]
    return np.concatenate([products, gram], 1), squares[: len(used)][used].sum(keepdims=True)


def _narrow_sums(
    tile: Tile, decoding: Decoding, amounts: np.ndarray, scales: np.ndarray, spectra: Any
) -> tuple[np.ndarray, np.ndarray]:
    (values, _, coding), real = arguments(tile, decoding), scales.dtype
    sums = np.zeros((len(scales) + 1, values.shape[1] + len(scales)))
    partials = scratch(len(sums), sums.shape[1] * LANES, real)
    spectra = np.empty((0, LANES), real) if spectra is None else -spectra
    _add_groups(values, coding, read_only(amounts), scales, spectra, partials, sums)
    return sums[:-1], sums[-1, :1]


def memory(n_spectra: int, n_bands: int) -> Memory:
    return Memory(0, 24 * (n_spectra + _SPARE_ROWS) * (n_bands + n_spectra + _STRIP))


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
                some = load_on(amounts, pixel * n_spectra + k)  # later lanes' sums are discarded
                store(strip, size * width + k, some * load(scales, k))
            bring(values, pixel, source)
            starts[size] = row_of(pixel, source) * n_bands
            size += not np.isnan(element(amounts, pixel * n_spectra))
        for band in range(0, pitch + width, LANES):
            ahead, step = fetch_plan(values, first + _STRIP, _STRIP, band, source)
            if size == _STRIP and band < pitch and starts[size - 1] + band + LANES <= stored.size:
                add_columns(
                    strip, n_spectra, (stored, starts[0] + band, size, ahead, step), sums, band
                )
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
            add_columns(strip, n_spectra, (panel, 0, size, 0, 0), sums, band)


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


@compiled
def _add_groups(
    values: Any, coding: Any, amounts: Any, scales: Any, spectra: Any, partials: Any, sums: Any
) -> None:
    """The same for a narrow table. The last row of the sums starts with the squares."""
    (n_pixels, n_spectra), n_bands = amounts.shape, values.shape[1]
    stored, left, shares = square_on_stack(values), square_on_stack(scales), square_on_stack(scales)
    for start in range(0, n_pixels, _STRIP * LANES):
        squares = splat(0, sums)
        for first in range(start, min(start + _STRIP * LANES, n_pixels), LANES):
            columns.decode_group(values, first, coding, stored, left)
            present = columns.turn(amounts, first, shares) & bits(
                load(shares, 0) == load(shares, 0)
            )
            for k in range(n_spectra):
                store(shares, k * LANES, load(shares, k * LANES) * splat(scales[k], scales))
            some = splat(0, left)
            for band in range(n_bands):
                gap = load(left, band * LANES)
                if coding[1][band]:
                    gap = columns.weighted_sum(shares, len(spectra), spectra, band, gap)
                store(left, band * LANES, gap)
                some = fma(gap, gap, some)
            squares = squares + convert(where(unpack(present), some, splat(0, left)), sums)
            columns.keep_only(left, n_bands, present)
            columns.keep_only(shares, n_spectra, present)
            for k in range(n_spectra):
                share = load(shares, k * LANES)
                columns.add_products(share, left, range(n_bands), partials, k, 0)
                columns.add_products(share, shares, range(n_spectra), partials, k, n_bands)
        sums[n_spectra, 0] += total(squares)
        for k in range(n_spectra):
            columns.flush(partials, k, range(n_bands + n_spectra), sums)
