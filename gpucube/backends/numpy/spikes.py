"""Replaces runs of bands that tower over their neighbours, or over a model. See host/filters.py."""

from typing import Any

import numpy as np

from gpucube.backends.host.filters import (
    BOX_FLATNESS,
    GOOD_FIT,
    NOISE_BANDS,
    NOISE_CLIP,
    NOISE_PER_DIFFERENCE,
    NOISE_PER_RESIDUAL,
    NOISE_ROUNDS,
    NOISE_STEPS,
    RAY_FLANK,
    RAY_FOOT,
    RAY_RELIEF,
    RAY_REST,
    SPIKE_DOUBT,
    SPIKE_STEEPNESS,
    WIDE_SPIKE_STEEPNESS,
    WIDEST_BOX,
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
from gpucube.backends.protocol import Rays

_MARGIN = WIDEST_BOX


def despike(
    table: np.ndarray, bands: range, threshold: float, boxes: bool, out: np.ndarray
) -> None:
    row, sizes = scratch(2, len(bands) + 2 * LANES, table.dtype)
    widest = min(WIDEST_BOX if boxes else WIDEST_SPIKE, (len(bands) - 1) // 2)
    _despike(table, bands.start, len(bands), threshold, widest, row, sizes, np.empty(0), out)


@compiled
def _despike(
    table: Any,
    first: int,
    n: int,
    threshold: float,
    widest: int,
    row: Any,
    sizes: Any,
    wide: Any,
    out: Any,
) -> None:
    for pixel in range(len(table)):
        for i in range(n):
            row[_MARGIN + i] = out[pixel, first + i] = table[pixel, first + i]
        if widest < WIDEST_SPIKE:
            continue
        for i in range(1, _MARGIN + 1):  # past an end, the flank is that of the other side
            row[_MARGIN - i] = row[_MARGIN + n - 1 + i] = -np.inf
        x = row[_MARGIN:]
        noise = _noise(x, n, sizes, wide)
        for start in range(0, n, LANES):
            suspects = _suspects(row, _MARGIN + start, threshold * noise, widest)
            while suspects:
                i = start + lowest_bit(suspects)
                suspects &= suspects - 1
                if i < n:
                    out[pixel, first + i] = _mended(x, n, i, noise, threshold, widest)


@inlined
def _noise(x: Any, n: int, sizes: Any, wide: Any) -> float:
    for i in range(0, n - 2, LANES):
        middle = load(x, i + 1)
        store(sizes, i, absolute((load(x, i) - middle) + (load(x, i + 2) - middle)))
    mean = _clipped_mean(sizes, n - 2, wide)
    least, n_steps = splat(np.inf, sizes), 0
    for i in range(0, n - 2, LANES):
        is_step = splat(0, sizes) < load(sizes, i)
        least = where(is_step, lesser(load(sizes, i), least), least)
        n_steps += count_bits(bits(is_step))
    return max(NOISE_PER_DIFFERENCE * mean, smallest(least) / 2 if n_steps > NOISE_STEPS else 0.0)


@inlined
def _clipped_mean(values: Any, n: int, wide: Any) -> float:
    """Of their sizes."""
    values[n : n + LANES] = 0
    mean = np.inf
    for _ in range(NOISE_ROUNDS):
        sums, clip = splat(0, wide), splat(NOISE_CLIP * mean, values)
        for i in range(0, n, LANES):
            sums = sums + convert(lesser(absolute(load(values, i)), clip), wide)
        mean = total(sums) / n
    return mean


@inlined
def _suspects(row: Any, at: int, height: float, widest: int) -> int:
    """The bands that have a high one beside them, and lower ones near them on both sides."""
    own = top = left = right = load(row, at)
    for step in range(1, widest + 1):
        before, after = load(row, at - step), load(row, at + step)
        top = greater(greater(before, after), top) if step < WIDEST_SPIKE else top
        left, right = lesser(before, left), lesser(after, right)
    floor = greater(left, right)
    return bits(floor < own) & bits(splat(0.99 * height, row) <= top - floor)


@inlined
def _mended(x: Any, n: int, i: int, noise: float, threshold: float, widest: int) -> float:
    for width in range(widest, 0, -1):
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
            if not (high - flank > threshold * noise and low - flank > 2 * noise):
                continue
            is_box = widest > WIDEST_SPIKE and low - flank > BOX_FLATNESS * (high - flank)
            # Of the quieter side, since the other may hold a peak or another spike.
            near = min(_roughness(x, n, start - NOISE_BANDS), _roughness(x, n, end))
            own = max(noise, near) if near < np.inf else noise
            shoulder = max(rise, 0) + SPIKE_DOUBT * own
            steepness = WIDE_SPIKE_STEEPNESS if width == WIDEST_SPIKE else SPIKE_STEEPNESS
            is_steep = (width <= WIDEST_SPIKE and high - flank > steepness * shoulder) or (
                is_box and low - flank > SPIKE_STEEPNESS * shoulder
            )
            if is_steep and high - flank > threshold * own and low - flank > 2 * own:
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


def mend(
    table: np.ndarray, model: np.ndarray, rays: Rays, rest: np.ndarray, out: np.ndarray
) -> None:
    (z,) = scratch(1, table.shape[1] + LANES, table.dtype)
    _mend(table, model, *vars(rays).values(), rest, z, np.empty(0), out)


@compiled
def _mend(
    table: Any,
    model: Any,
    weights: Any,
    least: Any,
    threshold: float,
    widest: int,
    most: int,
    rest: Any,
    z: Any,
    wide: Any,
    out: Any,
) -> None:
    n = table.shape[1]
    for pixel in range(len(table)):
        x, fitted, result, count = table[pixel], model[pixel], out[pixel], 0
        for i in range(n - 2):
            z[i] = ((x[i] - x[i + 1]) + (x[i + 2] - x[i + 1])) * weights[i + 1]
        own = NOISE_PER_DIFFERENCE * _clipped_mean(z, n - 2, wide)
        for i in range(n):
            z[i] = (x[i] - fitted[i]) * weights[i]
        misfit = NOISE_PER_RESIDUAL * _clipped_mean(z, n, wide)
        noise = max(own, misfit)  # a model may have learnt this very spectrum, noise and all
        explained = threshold * noise if misfit < GOOD_FIT * own else -np.inf
        _copy(x, fitted, least, rest[pixel], z, explained, result)
        for panel in range(0, n, LANES):
            suspects = bits(splat(threshold * noise, z) < load(z, panel))
            while suspects:
                i = panel + lowest_bit(suspects)
                suspects &= suspects - 1
                if x[i] - fitted[i] <= least[i] or not _is_top(z, n, i, 2 * widest):
                    continue
                start, end, is_narrow = _foot(z, n, i, RAY_FOOT * noise, widest)
                level, spread, relief = _flanks(z, fitted, start, end)
                count += 1 if is_narrow else most
                is_high = x[i] - fitted[i] > RAY_RELIEF * relief
                if is_narrow and is_high and z[i] - level > threshold * spread:
                    for k in range(start, end):
                        result[k] = fitted[k] + level / weights[k]
        if count > most:
            _copy(x, fitted, least, rest[pixel], z, explained, result)


@inlined
def _copy(x: Any, fitted: Any, least: Any, rest: Any, z: Any, explained: float, out: Any) -> None:
    for i in range(len(x)):
        out[i] = x[i] if z[i] < explained or abs(x[i] - fitted[i]) <= least[i] else rest[i]


@inlined
def _is_top(z: Any, n: int, i: int, reach: int) -> bool:
    """Of equals, the first is."""
    for k in range(max(0, i - reach), min(n, i + reach + 1)):
        if z[k] > z[i] or (z[k] == z[i] and k < i):
            return False
    return True


@inlined
def _foot(z: Any, n: int, top: int, height: float, widest: int) -> tuple[int, int, bool]:
    """Grow a run from the top, on its higher side; and say whether it came to an end."""
    start, end = top, top + 1
    while True:
        left, right = z[start - 1] if start else -np.inf, z[end] if end < n else -np.inf
        if max(left, right) <= height or end - start == widest:
            return start, end, max(left, right) <= max(height, RAY_REST * z[top])
        start, end = (start - 1, end) if left > right else (start, end + 1)


@inlined
def _flanks(z: Any, fitted: Any, start: int, end: int) -> tuple[float, float, float]:
    """The mean and the standard deviation of the bands beside a run, and the model's range."""
    first, last = max(0, start - RAY_FLANK), min(len(fitted), end + RAY_FLANK)
    sums, squares, low, high = 0.0, 0.0, fitted[first], fitted[first]
    for k in range(first, last):
        low, high = min(low, fitted[k]), max(high, fitted[k])
        if not start <= k < end:
            sums, squares = sums + np.float64(z[k]), squares + np.float64(z[k]) ** 2
    count = last - first - (end - start)
    return sums / count, np.sqrt(max(squares / count - (sums / count) ** 2, 0.0)), high - low
