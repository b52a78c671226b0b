"""Counts, sums and sums of products: decode a chunk of pixels, then hand it to BLAS."""

from typing import Any

import numpy as np

from gpucube.backends.numpy.blas import syrk, syrk_address
from gpucube.backends.numpy.decode import arguments, is_valid, scaled, scratch, shifted
from gpucube.backends.numpy.simd import LANES, bits, compiled, inlined, load, splat, store, where
from gpucube.backends.protocol import Decoding, Memory, Sums, Tile


def census(tile: Tile, decoding: Decoding) -> np.ndarray:
    return _sums(tile, decoding, 64, 0).census


def moments(tile: Tile, decoding: Decoding, chunk: int) -> Sums:
    return _sums(tile, decoding, chunk, tile.values.shape[1])


def memory(n_bands: int, real: np.dtype) -> Memory:
    return Memory((n_bands + LANES) * real.itemsize, n_bands**2 * (16 + real.itemsize))


def _sums(tile: Tile, decoding: Decoding, chunk: int, n_products: int) -> Sums:
    (n_pixels, n_bands), real = tile.values.shape, decoding.gain.dtype
    sums = Sums(np.zeros(n_bands + 1, np.int64), np.zeros(n_bands), np.zeros((n_products,) * 2))
    block, tallies = scratch(min(n_pixels, chunk), n_bands, real), scratch(2, n_bands, real)
    products = np.empty((n_products,) * 2, real)
    _add_chunks(*arguments(tile, decoding), block, tallies, products, syrk_address(real), *sums)
    return sums


@inlined
def _fill_row(values: Any, pixel: int, coding: Any, block: Any, row: int, present: Any) -> bool:
    """Decode a pixel into the block, count its values, and say whether it has all that it needs."""
    zero, one = splat(0, block), splat(1, block)
    poison = zero
    for band in range(0, block.shape[1], LANES):
        difference = shifted(values, pixel, band, coding)
        nan_if_absent = difference * zero
        store(present, band, load(present, band) + where(nan_if_absent == zero, one, zero))
        poison = poison + scaled(nan_if_absent, band, coding)
        store(block, row * block.shape[1] + band, scaled(difference, band, coding))
    return bits(poison != poison) == 0


@compiled
def _add_chunks(
    values: Any,
    valid: Any,
    coding: Any,
    block: Any,
    tallies: Any,
    chunk_products: Any,
    routine: int,
    counts: Any,
    sums: Any,
    products: Any,
) -> None:
    n_pixels, n_bands = values.shape
    present, chunk_sums, pitch = tallies[0], tallies[1], block.shape[1]
    for first in range(0, n_pixels, len(block)):
        size, n_rows = min(len(block), n_pixels - first), 0
        for pixel in range(first, first + size):
            if is_valid(valid, pixel) and _fill_row(values, pixel, coding, block, n_rows, present):
                for band in range(0, pitch, LANES):
                    store(
                        chunk_sums,
                        band,
                        load(chunk_sums, band) + load(block, n_rows * pitch + band),
                    )
                n_rows += 1
        counts[n_bands] += size - n_rows
        for band in range(n_bands):
            counts[band] += size - int(present[band])
            sums[band] += chunk_sums[band]
            present[band] = chunk_sums[band] = 0
        if n_rows and products.size:
            syrk(routine, block, n_rows, chunk_products)
            for band in range(n_bands):
                total, part = products[band, band:], chunk_products[band, band:]
                for other in range(total.size):
                    total[other] += part[other]
