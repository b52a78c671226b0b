"""Finds values that stand for "no data" though the file does not say so, such as -9999."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpucube.backends.protocol import Array, Backend, Memory, Tile
from gpucube.cli.sampling import stored_sample
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Mapping

_NINES = [10.0**digits - rest for digits in range(3, 10) for rest in (1, 0.1, 0.01)]
_CUSTOMARY = np.array([*_NINES, *np.negative(_NINES), -32768, -32767, -(2**31), 1 - 2**31])
_HUGE = 1e9  # times the usual values
_MOST_VALUES = 16  # that are kept in mind
_FEWEST_PIXELS = 4
_MANY_BANDS = 8  # with fewer, a real spectrum may be flat


class Fills(NamedTuple):
    values: list[float]  # as they are stored
    bands: np.ndarray  # flags for those that hold one in most pixels
    valid: np.ndarray | None  # false for the pixels that hold one in other bands
    suspected: float | None  # a value that fills whole pixels, but may be measured


def find_fills(pixels: Spectra) -> Fills:
    """It takes one pass on the CPU, and a second if there is a fill.

    A fill takes all of a pixel's bands, and is 0, customary or far from all other values; or it
    takes some bands, and is both customary and far.
    """
    (used, sample), bands = stored_sample(pixels), np.zeros(pixels.width, bool)
    if not used.any():
        return Fills([], bands, None, None)
    usual = (
        np.quantile(np.abs(sample[:: len(sample) // 64 + 1]), 0.5, method="lower")
        if sample.size
        else 0
    )
    customary = _Customary(pixels.dtype, _HUGE * (usual or np.inf))
    in_bands, bands[used] = _in_most_pixels(sample, customary)
    sample, used = sample[:, ~bands[used]], used & ~bands
    flat, partial, ends = _survey(pixels, used, customary)
    whole, doubtful = _judged(flat, ends, sample, customary, pixels.count)
    partial_fills, valid = [value for value in partial if _is_far(value, *ends)], None
    if whole or partial_fills:
        valid = np.empty(pixels.count, bool)
        for rows, lows, highs in _ends(pixels, used, customary):
            is_fill = (lows == highs) & np.isin(lows, whole + partial_fills)
            valid[rows] = ~(is_fill | np.isin([lows, highs], partial_fills).any(axis=0))
        valid = pixels.cube.order.image(valid)
    values = list(dict.fromkeys([*whole, *partial_fills, *in_bands]))
    return Fills(values, bands, valid, next(iter(doubtful), None))


@dataclass(frozen=True)
class _Customary:
    dtype: np.dtype
    huge: float

    def __call__(self, values: Array) -> np.ndarray:
        stored = _CUSTOMARY.astype(self.dtype) if self.dtype.kind == "f" else _CUSTOMARY
        found, sizes = np.zeros(np.shape(values), bool), np.abs(np.asarray(values, float))
        if (sizes >= _NINES[0]).any():
            found = np.isin(values, stored)
        return found | (sizes > self.huge)


def _is_far(value: float, low: float, high: float) -> bool:
    return bool(low <= high and max(low - value, value - high) > (high - low) / 2)


def _in_most_pixels(sample: np.ndarray, customary: _Customary) -> tuple[list[float], np.ndarray]:
    """The fills that take most of a band, and flags for those bands."""
    if len(sample) < _FEWEST_PIXELS or not customary(sample).any():
        return [], np.zeros(sample.shape[1], bool)
    middles = np.quantile(sample, 0.5, axis=0, method="lower")
    suspects = customary(middles) & (2 * (sample == middles).sum(axis=0) > len(sample))
    others = sample[:, ~suspects]
    others = others[~np.isin(others, middles[suspects])]
    low, high = np.quantile(others, [0.01, 0.99]) if others.size else (np.inf, -np.inf)
    suspects[suspects] = [_is_far(value, low, high) for value in middles[suspects]]
    return np.unique(middles[suspects]).tolist(), suspects


def _judged(
    flat: Counter[float],
    ends: tuple[float, float],
    sample: np.ndarray,
    customary: _Customary,
    n_pixels: int,
) -> tuple[list[float], list[float]]:
    """Of the values of flat pixels: those that are fills, and those that may be."""
    (low, high), n_bands, dtype = ends, sample.shape[1], customary.dtype
    fills, doubtful, has_many_bands = [], [], n_bands >= _MANY_BANDS
    quarter = max(1, n_bands // 4)
    for value, count in flat.most_common() if low <= high else ():
        is_far = _is_far(value, low, high)
        # In sparse counts or clipped data, flat pixels are the last of many that are nearly flat.
        others, expected = (sample != value).sum(axis=1), len(sample) * count / n_pixels
        n_near, n_alike = ((others <= most).sum() for most in (min(quarter, 8), quarter))
        stands_apart = n_bands > 2 and n_near <= expected / 10 and n_alike <= 20 * expected
        is_limit = dtype.kind != "f" and value == np.iinfo(dtype).max and has_many_bands
        is_usual = value == 0 or value < 0 <= low or is_limit or customary(value)
        is_plain = is_far and (has_many_bands or customary(value))
        if is_plain or (stands_apart and (is_far or is_usual)):
            fills.append(value)
        elif stands_apart and (has_many_bands or count > 0.01 * n_pixels):
            doubtful.append(value)
    return fills, doubtful


def _survey(
    pixels: Spectra, used: np.ndarray, customary: _Customary
) -> tuple[Counter[float], Counter[float], tuple[float, float]]:
    """The values of flat pixels, the customary ones in others, and the range of the rest."""
    flat, partial, low, high = Counter[float](), Counter[float](), np.inf, -np.inf
    for _, lows, highs in _ends(pixels, used, customary):
        is_flat = lows == highs
        flat = _tallied(flat, lows[is_flat])
        ends = np.array([lows[~is_flat], highs[~is_flat]])
        partial = _tallied(partial, ends[is_customary := customary(ends)])
        low = np.fmin.reduce(ends[~is_customary], initial=low)
        high = np.fmax.reduce(ends[~is_customary], initial=high)
    return flat, partial, (low, high)


def _tallied(tally: Counter[float], values: np.ndarray) -> Counter[float]:
    """Keep the commonest values, and the two extremes."""
    if not len(values):
        return tally
    distinct, counts = np.unique(values, return_counts=True)
    tally.update(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))
    kept = [min(tally), max(tally), *dict(tally.most_common(_MOST_VALUES))]
    return Counter({value: tally[value] for value in kept})


def _ends(
    pixels: Spectra, used: np.ndarray, customary: _Customary
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Each tile's rows, and their least and greatest stored values; NaN if they are no-data."""
    nodata = np.nan if pixels.cube.nodata is None else pixels.cube.nodata
    for rows, ends in pixels.each(_Ends(np.flatnonzero(used), customary, nodata)):
        is_known = np.isfinite(ends) & (ends != nodata)
        lows, highs = np.where(is_known[:, 0] & is_known[:, 1], ends.T, np.nan)
        yield rows, lows, highs


@dataclass(frozen=True)
class _Ends(Mapping):
    label = "Looking for fill values"
    tile_factor = 4
    width = 2
    dtype = np.dtype(np.float64)
    needs_table = True
    bands: Array
    customary: _Customary
    nodata: float

    def memory(self, backend: Backend) -> Memory:
        return Memory(8 * len(self.bands) + 96)

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        values = tile.values
        values = values if len(self.bands) == values.shape[1] else values.take(self.bands, axis=1)
        if (ends := self._shared_ends(values) if tile.valid is None else None) is not None:
            out[:] = ends
        else:
            out[:, 0], out[:, 1] = values.min(axis=1), values.max(axis=1)
        if tile.valid is not None:
            out[~tile.valid] = np.nan

    def _shared_ends(self, values: Array) -> Array | None:
        """A tile's own ends are much quicker to find. Without a suspect, they serve its pixels."""
        first, middle, last = (values[:, k] for k in (0, values.shape[1] // 2, -1))
        if ((first == middle) & (first == last)).any():
            return None
        ends = np.array([values.min(), values.max()], float)
        return (
            None
            if (~np.isfinite(ends) | self.customary(ends) | (ends == self.nodata)).any()
            else ends
        )
