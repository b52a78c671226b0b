"""Counts, sums and sums of products: decode a chunk of pixels into panels of 16 bands, and multiply
the panels while they are in the cache."""

from typing import Any

import numpy as np

from gpucube.backends.numpy import columns
from gpucube.backends.numpy.decode import (
    arguments,
    in_use,
    is_valid,
    next_pixel,
    scaled,
    scratch,
    shifted,
)
from gpucube.backends.numpy.lines import n_pixels_of
from gpucube.backends.numpy.products import add_square
from gpucube.backends.numpy.simd import (
    LANES,
    bits,
    compiled,
    convert,
    count_bits,
    fma,
    inlined,
    load,
    splat,
    square_on_stack,
    store,
    where,
)
from gpucube.backends.protocol import Decoding, Memory, Sums, Tile, is_narrow

_SHORT_CHUNK = 256  # two such panels stay in the first-level cache
_CACHED_BANDS = 512  # with more, the float64 sums leave the cache, and longer chunks pay


def census(tile: Tile, decoding: Decoding, fill: np.ndarray) -> np.ndarray:
    return _sums(tile, decoding, fill, _SHORT_CHUNK, with_products=False).census


def moments(tile: Tile, decoding: Decoding, fill: np.ndarray, chunk: int) -> Sums:
    chunk = min(chunk, _SHORT_CHUNK) if tile.values.shape[1] <= _CACHED_BANDS else chunk
    return _sums(tile, decoding, fill, chunk, with_products=True)


def memory(n_bands: int, real: np.dtype) -> Memory:
    if is_narrow(n_bands):
        return Memory(0, 16 * LANES * n_bands**2)
    return Memory((n_bands + LANES) * real.itemsize, 16 * (n_bands + LANES) ** 2)


def _sums(
    tile: Tile, decoding: Decoding, fill: np.ndarray, chunk: int, with_products: bool
) -> Sums:
    (n_pixels, n_bands), real = tile.values.shape, decoding.gain.dtype
    counts = np.zeros(n_bands + 2, np.int64)
    if is_narrow(n_bands):
        partials, sums = scratch(n_bands, n_bands * LANES, real), np.zeros((n_bands, LANES))
        products, fill = np.zeros((n_bands, n_bands)), (fill - decoding.shift).astype(real)
        _add_groups(*arguments(tile, decoding), fill, chunk, partials, counts, sums, products)
        return Sums(counts, sums.sum(axis=1), products)
    present, shifted_fill = scratch(2, n_bands, real)
    shifted_fill[:n_bands] = fill - decoding.shift
    pitch = len(present)
    # The spare row keeps the panels' starts out of each other's cache sets.
    block = scratch(pitch // LANES, (min(n_pixels, chunk) + 1) * LANES, real)
    sums = np.zeros(pitch)
    products = scratch(pitch if with_products else 0, pitch, np.dtype(np.float64))
    _add_chunks(*arguments(tile, decoding), shifted_fill, block, present, counts, sums, products)
    return Sums(counts, sums[:n_bands], products[:n_bands, :n_bands])


@inlined
def _add_row(
    values: Any, place: Any, coding: Any, fill: Any, block: Any, row: int, present: Any
) -> tuple[bool, bool]:
    """Decode a pixel into the block and count its values. Say if it is whole, and if filled."""
    zero, one = splat(0, block), splat(1, block)
    distance = zero  # from the fill; NaN if a value is absent
    for panel in range(len(block)):
        band = panel * LANES
        difference = shifted(values, place, band, coding)
        store(present, band, load(present, band) + where(difference * zero == zero, one, zero))
        gap = fma(difference, zero, where(difference == load(fill, band), zero, one))
        distance = distance + in_use(gap, band, coding)
        store(block, panel * block.shape[1] + row * LANES, scaled(difference, band, coding))
    return bits(distance != distance) == 0, bits(distance != zero) == 0


@compiled
def _add_chunks(
    values: Any,
    valid: Any,
    coding: Any,
    fill: Any,
    block: Any,
    present: Any,
    counts: Any,
    sums: Any,
    products: Any,
) -> None:
    n_pixels, n_bands, (n_panels, panel_size) = n_pixels_of(coding[4]), values.shape[1], block.shape
    chunk, pitch = panel_size // LANES - 1, present.size
    for first in range(0, n_pixels, chunk):
        size, n_rows, n_filled = min(chunk, n_pixels - first), 0, 0
        for pixel in range(first, first + size):
            place = next_pixel(values, pixel, coding)
            if is_valid(valid, pixel):
                whole, filled = _add_row(values, place, coding, fill, block, n_rows, present)
                n_rows += whole and not filled
                n_filled += whole and filled
        for down in range(n_panels if products.size else 0):
            left, total = down * panel_size, load(sums, down * LANES)
            for row in range(n_rows):
                total = total + convert(load(block, left + row * LANES), sums)
            store(sums, down * LANES, total)
            for across in range(down, n_panels):
                corner = (down * pitch + across) * LANES
                add_square(block, left, across * panel_size, n_rows, products, corner, pitch)
        counts[n_bands] += size - n_rows - n_filled
        counts[n_bands + 1] += n_filled
        for band in range(n_bands):
            counts[band] += size - int(present[band])
            present[band] = 0


@compiled
def _add_groups(
    values: Any,
    valid: Any,
    coding: Any,
    fill: Any,
    chunk: int,
    partials: Any,
    counts: Any,
    sums: Any,
    products: Any,
) -> None:
    """The same for a narrow table."""
    (n_pixels, n_bands), gain = values.shape, coding[1]
    stored, group = square_on_stack(values), square_on_stack(gain)
    for start in range(0, n_pixels, chunk):
        for first in range(start, min(start + chunk, n_pixels), LANES):
            inside = columns.turn(values, first, stored)
            whole = filled = usable = inside & columns.valid_lanes(valid, first)
            for band in range(n_bands):
                difference = columns.shifted_column(stored, band, coding)
                present = usable & columns.finite_lanes(difference, gain)
                counts[band] += count_bits(inside ^ present)
                if gain[band]:
                    whole &= present
                    filled &= bits(difference == splat(fill[band], gain))
                store(group, band * LANES, columns.scaled_column(difference, band, coding))
            counts[n_bands] += count_bits(inside ^ whole)
            counts[n_bands + 1] += count_bits(whole & filled)
            columns.keep_only(group, n_bands, whole & ~filled)
            for band in range(n_bands):
                column = load(group, band * LANES)
                store(sums, band * LANES, load(sums, band * LANES) + convert(column, sums))
                columns.add_products(column, group, range(band, n_bands), partials, band, 0)
        for band in range(n_bands):
            columns.flush(partials, band, range(band, n_bands), products)
