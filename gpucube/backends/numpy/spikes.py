"""Replaces runs of up to three bands that tower over their neighbours. See host/filters.py."""

from typing import Any

import numpy as np

from gpucube.backends.host.filters import (
    NOISE_BANDS,
    NOISE_CLIP,
    NOISE_PER_DIFFERENCE,
    NOISE_ROUNDS,
    NOISE_STEPS,
    SPIKE_DOUBT,
    SPIKE_STEEPNESS,
    WIDE_SPIKE_STEEPNESS,
    WIDEST_SPIKE,
)
from gpucube.backends.numpy.decode import scratch
from gpucube.backends.numpy.simd import (
    LANES,
    absolute,
    bits,
    compiled,
    convert,
    count_bits,
    greater,
    inlined,
    lesser,
    load,
    lowest_bit,
    smallest,
    splat,
    store,
    total,
    where,
)

_MARGIN = 2 * WIDEST_SPIKE


def despike(table: np.ndarray, bands: range, threshold: float, out: np.ndarray) -> None:
    row, sizes = scratch(2, len(bands) + 2 * LANES, table.dtype)
    _despike(table, bands.start, len(bands), threshold, row, sizes, np.empty(0), out)


@compiled
def _despike(
    table: Any, first: int, n: int, threshold: float, row: Any, sizes: Any, wide: Any, out: Any
) -> None:
    for pixel in range(len(table)):
        for i in range(n):
            row[_MARGIN + i] = out[pixel, first + i] = table[pixel, first + i]
        if n < _MARGIN + 1:
            continue
        for i in range(1, _MARGIN + 1):  # past an end, the flank is that of the other side
            row[_MARGIN - i] = row[_MARGIN + n - 1 + i] = -np.inf
        x = row[_MARGIN:]
        noise = _noise(x, n, sizes, wide)
        for start in range(0, n, LANES):
            suspects = _suspects(row, _MARGIN + start, threshold * noise)
            while suspects:
                i = start + lowest_bit(suspects)
                suspects &= suspects - 1
                if i < n:
                    out[pixel, first + i] = _mended(x, n, i, noise, threshold)


@inlined
def _noise(x: Any, n: int, sizes: Any, wide: Any) -> float:
    for i in range(0, n - 2, LANES):
        middle = load(x, i + 1)
        store(sizes, i, absolute((load(x, i) - middle) + (load(x, i + 2) - middle)))
    sizes[n - 2 : n - 2 + LANES] = 0
    mean = np.inf
    for _ in range(NOISE_ROUNDS):
        sums, clip = splat(0, wide), splat(NOISE_CLIP * mean, sizes)
        for i in range(0, n - 2, LANES):
            sums = sums + convert(lesser(load(sizes, i), clip), wide)
        mean = total(sums) / (n - 2)
    least, n_steps = splat(np.inf, sizes), 0
    for i in range(0, n - 2, LANES):
        is_step = splat(0, sizes) < load(sizes, i)
        least = where(is_step, lesser(load(sizes, i), least), least)
        n_steps += count_bits(bits(is_step))
    return max(NOISE_PER_DIFFERENCE * mean, smallest(least) / 2 if n_steps > NOISE_STEPS else 0.0)


@inlined
def _suspects(row: Any, at: int, height: float) -> int:
    """The bands that have a high one beside them, and lower ones near them on both sides."""
    own = top = left = right = load(row, at)
    for step in range(1, WIDEST_SPIKE + 1):
        before, after = load(row, at - step), load(row, at + step)
        top = greater(greater(before, after), top) if step < WIDEST_SPIKE else top
        left, right = lesser(before, left), lesser(after, right)
    floor = greater(left, right)
    return bits(floor < own) & bits(splat(0.99 * height, row) <= top - floor)


@inlined
def _mended(x: Any, n: int, i: int, noise: float, threshold: float) -> float:
    for width in range(WIDEST_SPIKE, 0, -1):
        for start in range(max(0, i - width + 1), min(i, n - width) + 1):
            end = start + width
            near_left, near_right = start - 1 if start else end, end if end < n else start - 1
            far_left = start - 2 if start > 1 else end + 1
            far_right = end + 1 if end + 1 < n else start - 2
            left, right = np.float64(x[near_left]), np.float64(x[near_right])
            low = high = np.float64(x[start])
            for k in range(start + 1, end):
                low, high = min(low, x[k]), max(high, x[k])
            flank, rise = max(left, right), (left + right - x[far_left] - x[far_right]) / 2
            steepness = WIDE_SPIKE_STEEPNESS if width == WIDEST_SPIKE else SPIKE_STEEPNESS
            if not (high - flank > threshold * noise and low - flank > 2 * noise):
                continue
            # Of the quieter side, since the other may hold a peak or another spike.
            near = min(_roughness(x, n, start - NOISE_BANDS), _roughness(x, n, end))
            own = max(noise, near) if near < np.inf else noise
            least = max(threshold * own, steepness * (max(rise, 0) + SPIKE_DOUBT * own))
            if high - flank > least and low - flank > 2 * own:
                return left + (right - left) * (i - start + 1) / (width + 1)
    return np.float64(x[i])


@inlined
def _roughness(x: Any, n: int, first: int) -> float:
    if first < 0 or first + NOISE_BANDS > n:
        return np.inf
    sizes = 0.0
    for k in range(first, first + NOISE_BANDS - 4):
        sizes += abs((x[k] - x[k + 2]) + (x[k + 4] - x[k + 2]))
    return NOISE_PER_DIFFERENCE * sizes / (NOISE_BANDS - 4)
