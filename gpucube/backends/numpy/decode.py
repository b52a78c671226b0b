"""From stored values to the numbers that the loops compute with."""

from typing import Any

import numpy as np

from gpucube.backends.numpy.lines import bring, located, rows_and_source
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
    store,
    store_row,
    where,
)
from gpucube.backends.numpy.transfer import aligned, read_only
from gpucube.backends.protocol import Decoding, Tile

_ALL_VALID = read_only(np.empty(0, bool))


def arguments(tile: Tile, decoding: Decoding, in_order: bool = True) -> tuple[Any, Any, Any]:
    """Return `values, valid, coding`, as the compiled loops take them."""
    valid = _ALL_VALID if tile.valid is None else read_only(tile.valid)
    values, source = rows_and_source(tile.values, in_order=in_order)
    return values, valid, (*decoding.in_panels, decoding.nodata, source)


def scratch(n_rows: int, n_bands: int, dtype: np.dtype) -> np.ndarray:
    """Make zeroed rows of whole vectors, none of which straddles two cache lines."""
    return aligned((n_rows, -(-n_bands // LANES) * LANES), dtype)


@inlined
def is_valid(valid: Any, pixel: int) -> bool:
    return valid.size == 0 or valid[pixel]


@inlined
def load_on(values: Any, at: int) -> Any:
    """Lanes past a row's end take the next row's values, which the caller must drop."""
    if at + LANES <= values.size:
        return load(values, at)
    return load_first(values, at, values.size - at)


@inlined
def next_pixel(values: Any, pixel: int, coding: Any) -> Any:
    """Where to read a pixel. Loops must ask for every one, in turn."""
    bring(values, pixel, coding[4])
    return located(values, pixel, coding[4])


@inlined
def shifted(values: Any, place: Any, band: int, coding: Any) -> Any:
    """Read a vector of bands less their shift, with NaN for the no-data value."""
    (shift, gain, _, nodata, _), (start, ahead, step) = coding, place
    prefetch(values, ahead + band * step)
    stored = convert(load_on(values, start + band), shift)
    difference = stored - load(shift, band)
    return convert(where(stored == splat(nodata, shift), splat(np.nan, shift), difference), gain)


@inlined
def in_use(vector: Any, band: int, coding: Any) -> Any:
    """Put 0 in bands that are left out, or lie past the last."""
    gain = coding[1]
    return where(load(gain, band) == splat(0, gain), splat(0, gain), vector)


@inlined
def scaled(difference: Any, band: int, coding: Any) -> Any:
    gain, offset = coding[1:3]
    return in_use(fma(difference, load(gain, band), load(offset, band)), band, coding)


@inlined
def decoded(values: Any, place: Any, band: int, coding: Any) -> Any:
    return scaled(shifted(values, place, band, coding), band, coding)


def decode(tile: Tile, decoding: Decoding, bands: np.ndarray, out: np.ndarray) -> None:
    if len(bands) == len(decoding.gain):  # they ascend, so these are all
        return _decode_all(*arguments(tile, decoding), out)
    _decode(*arguments(tile, decoding), bands, scratch(1, len(decoding.gain), out.dtype)[0], out)


@compiled
def _decode(values: Any, valid: Any, coding: Any, bands: Any, row: Any, out: Any) -> None:
    for pixel in range(len(out)):
        faults = zero = splat(0, row)
        place = next_pixel(values, pixel, coding)
        for band in range(0, row.size, LANES):
            vector = decoded(values, place, band, coding)
            store(row, band, vector)
            faults = fma(vector, zero, faults)  # NaN, unless all are finite
        present = is_valid(valid, pixel) and not bits(faults != zero)
        for column in range(bands.size):
            out[pixel, column] = element(row, element(bands, column)) if present else np.nan


@compiled
def _decode_all(values: Any, valid: Any, coding: Any, out: Any) -> None:
    for pixel in range(len(out)):
        faults = zero = splat(0, out)
        place = next_pixel(values, pixel, coding)
        for band in range(0, out.shape[1], LANES):
            vector = decoded(values, place, band, coding)
            store_row(out, pixel, band, vector)
            faults = fma(vector, zero, faults)
        if not is_valid(valid, pixel) or bits(faults != zero):
            out[pixel] = np.nan
