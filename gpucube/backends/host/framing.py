"""The sums over bands around a pass. In NumPy they would outweigh a small cube's own work."""

from typing import Any

import numpy as np

from gpucube.backends.host.jit import compiled

_UNIT_RANGE = 2.0**-40  # a band that looks smaller than this may yet reach the others' size
_SQUARE = 32  # of a matrix's rows and columns, which stay in the cache while they are mirrored


def signs_in(spectra: np.ndarray, bands: np.ndarray) -> np.ndarray:
    """Put NaN outside the bands. Return 1 for a spectrum, 0 for zeros, and -1 for nothing."""
    _mark_signs(spectra, np.array(bands), signs := np.empty(len(spectra), np.intp))
    return signs


@compiled
def _mark_signs(spectra: Any, bands: Any, signs: Any) -> None:
    for row in range(len(spectra)):
        has_value = has_more = False
        for band in range(len(bands)):
            value = spectra[row, band] if bands[band] else np.nan
            spectra[row, band] = value
            has_value, has_more = has_value | (value == value), has_more | (abs(value) > 0)
        signs[row] = has_value + has_more - 1


def frame(sample: np.ndarray, fill: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A centre that keeps float32 sums accurate, and powers of two that keep them in range."""
    telling, (centre, units) = np.zeros(len(sample), bool), np.empty((2, len(fill)))
    _mark_telling(np.ascontiguousarray(sample), fill, telling)
    ranked = (sample[telling] if telling.any() else np.vstack([sample, fill])).T.copy()
    ranked.sort()
    _frame(ranked, centre, units)
    return centre, units


@compiled
def _mark_telling(sample: Any, fill: Any, telling: Any) -> None:
    for row in range(len(sample)):
        has_value = differs = False
        for band in range(len(fill)):
            has_value |= abs(sample[row, band]) > 0
            differs |= abs(sample[row, band] - fill[band]) > 0
        telling[row] = has_value and differs


@compiled
def _frame(ranked: Any, centre: Any, units: Any) -> None:
    largest = peak = 0.0
    for band, values in enumerate(ranked):
        count = len(values)
        while count and np.isnan(values[count - 1]):
            count -= 1
        centre[band] = units[band] = 0
        if count:
            low, median, high = values[count // 4], values[count // 2], values[3 * count // 4]
            # Off the integers, since their squares' last bits would all round the same way.
            centre[band], units[band] = median + (high - low) / (10 * np.pi), max(-low, high)
            largest, peak = max(largest, units[band]), max(peak, -values[0], values[count - 1])
    largest = largest or peak or 1.0
    for band in range(len(units)):
        size = max(units[band], largest * _UNIT_RANGE) if units[band] else largest
        units[band] = np.exp2(np.rint(np.log2(size)))


@compiled
def fill_decoding(wanted: Any, shift: Any, rest: Any) -> None:
    """`rest` takes the gains and the offsets."""
    for band in range(len(shift)):
        is_used, centre, unit, scale, offset = wanted[:, band]
        centre, unit = (centre, unit) if is_used else (0.0, 1.0)
        shift[band] = (centre - offset) / (scale or 1.0)
        rest[0, band] = scale / unit if is_used else 0.0
        rest[1, band] = (shift[band] * scale + offset - centre) / unit


@compiled
def centre_products(products: Any, mean: Any, count: int, unit: Any) -> None:
    """Turn the upper triangle of sums of products into the whole scatter, in the bands' units."""
    size = len(mean)
    for top in range(0, size, _SQUARE):
        for left in range(top, size, _SQUARE):
            for i in range(top, min(top + _SQUARE, size)):
                for j in range(max(left, i), min(left + _SQUARE, size)):
                    centred = products[i, j] - mean[i] * mean[j] * count
                    products[i, j] = products[j, i] = centred * (unit[i] * unit[j])
