"""Subtracts each spectrum's baseline, over a stretch of its bands."""

from typing import Any

import numpy as np

from gpucube.backends.host.filters import LARGEST_POWER
from gpucube.backends.numpy.decode import scratch
from gpucube.backends.numpy.exponential import power_of_two
from gpucube.backends.numpy.simd import (
    LANES,
    compiled,
    convert,
    element,
    fma,
    greater,
    inlined,
    lesser,
    load,
    splat,
    store,
    where,
)
from gpucube.backends.numpy.transfer import aligned
from gpucube.backends.protocol import Memory

_N_TALLIES = 7


def memory(n_bands: int) -> Memory:
    return Memory(0, 6 * 8 * LANES * (n_bands + LANES))


def arpls(
    table: np.ndarray, bands: range, lam: float, max_rounds: int, tol: float, out: np.ndarray
) -> None:
    n = len(bands)
    narrow = aligned((3, n * LANES), table.dtype)
    factors = aligned((n, 3 * LANES), np.dtype(float))
    penalty = np.zeros((n, 2))  # of second differences: the diagonal, and the one beside it
    for k, (on, beside) in enumerate([(1, -2), (4, -2), (1, 0)]):
        penalty[k : n - 2 + k] += lam * np.array([on, beside])
    lanes, tallies = np.empty((2, LANES), np.intp), np.zeros((_N_TALLIES, LANES))
    settings = penalty, lam, max_rounds, tol
    _arpls(table, bands.start, *settings, *narrow, factors, lanes, tallies, out)


@compiled
def _arpls(
    table: Any,
    first: int,
    penalty: Any,
    lam: float,
    max_rounds: int,
    tol: float,
    y: Any,
    weights: Any,
    residuals: Any,
    factors: Any,
    lanes: Any,
    tallies: Any,
    out: Any,
) -> None:
    """Each lane iterates on a spectrum of its own, and takes the next as soon as that is done."""
    n, pixels, rounds, next_pixel = len(penalty), lanes[0], lanes[1], 0
    count, sums, squares, slope, knee, change, norm = (
        tallies[0], tallies[1], tallies[2], tallies[3], tallies[4], tallies[5], tallies[6]
    )  # fmt: skip
    pixels[:] = -1
    weights[:] = 1
    while True:
        n_busy = 0
        for lane in range(LANES):
            while pixels[lane] < 0 and next_pixel < len(table):
                origin = table[next_pixel, first]
                if origin == origin:
                    pixels[lane], rounds[lane] = next_pixel, 0
                    for i in range(n):
                        y[i * LANES + lane] = table[next_pixel, first + i] - origin
                        weights[i * LANES + lane] = 1
                else:
                    out[next_pixel, first : first + n] = np.nan
                next_pixel += 1
            n_busy += pixels[lane] >= 0
        if not n_busy:
            return
        _eliminate(y, weights, penalty, lam, factors)
        _substitute(y, factors, residuals, tallies)
        for lane in range(LANES):
            mean = sums[lane] / count[lane]
            spread = np.sqrt((squares[lane] - sums[lane] * mean) / (count[lane] - 1))
            is_open = count[lane] > 1 and spread > 0
            slope[lane] = 2 / np.log(2) / spread if is_open else 0
            knee[lane] = 2 * spread - mean if is_open else 0
        _reweigh(residuals, weights, tallies)
        for lane in range(LANES):
            is_settled = not slope[lane] or change[lane] < tol * tol * norm[lane]
            if pixels[lane] >= 0 and (is_settled or rounds[lane] == max_rounds):
                for i in range(n):
                    out[pixels[lane], first + i] = element(residuals, i * LANES + lane)
                pixels[lane] = -1
            rounds[lane] += 1


@inlined
def _eliminate(y: Any, weights: Any, penalty: Any, lam: float, factors: Any) -> None:
    """Factor the pentadiagonal matrix as L D Lᵀ, and solve L D g = weights * y."""
    one, outer = splat(1, factors), splat(lam, factors)
    # What the rows above take from this row's pivot, its neighbour and its right side; and from
    # the next row's pivot and right side.
    on = beside = side = next_on = next_side = splat(0, factors)
    for i in range(len(penalty)):
        weight = convert(load(weights, i * LANES), factors)
        inverse = one / (weight + splat(element(penalty, 2 * i), factors) - on)
        neighbour = splat(element(penalty, 2 * i + 1), factors) - beside
        right = weight * convert(load(y, i * LANES), factors) - side
        near, far = neighbour * inverse, outer * inverse
        on, side = fma(near, neighbour, next_on), fma(near, right, next_side)
        beside, next_on, next_side = near * outer, far * outer, far * right
        store(factors, 3 * i * LANES, near)
        store(factors, (3 * i + 1) * LANES, far)
        store(factors, (3 * i + 2) * LANES, right * inverse)


@inlined
def _substitute(y: Any, factors: Any, residuals: Any, tallies: Any) -> None:
    """Solve Lᵀ z = g, and sum the negative residuals."""
    zero = last = before_last = sums = squares = splat(0, factors)
    count = nothing = splat(0, y)
    for i in range(len(factors) - 1, -1, -1):
        near, far = load(factors, 3 * i * LANES), load(factors, (3 * i + 1) * LANES)
        z = load(factors, (3 * i + 2) * LANES) - far * before_last - near * last
        last, before_last = z, last
        residual = convert(load(y, i * LANES), factors) - z
        store(residuals, i * LANES, convert(residual, y))
        negative = lesser(residual, zero)
        count = count + where(convert(residual, y) < nothing, splat(1, y), nothing)
        sums, squares = sums + negative, fma(negative, negative, squares)
    store(tallies, 0, convert(count, tallies))
    store(tallies, LANES, sums)
    store(tallies, 2 * LANES, squares)


@inlined
def _reweigh(residuals: Any, weights: Any, tallies: Any) -> None:
    slope = convert(load(tallies, 3 * LANES), weights)
    knee = convert(load(tallies, 4 * LANES), weights)
    one, change, norm = splat(1, weights), splat(0, weights), splat(0, weights)
    for at in range(0, weights.size, LANES):
        power = lesser((load(residuals, at) - knee) * slope, splat(LARGEST_POWER, weights))
        new = one / (one + power_of_two(greater(power, splat(-LARGEST_POWER, weights))))
        old = load(weights, at)
        store(weights, at, new)
        change, norm = fma(new - old, new - old, change), fma(old, old, norm)
    store(tallies, 5 * LANES, convert(change, tallies))
    store(tallies, 6 * LANES, convert(norm, tallies))


def snip(table: np.ndarray, bands: range, half_window: int, out: np.ndarray) -> None:
    rows = scratch(2, len(bands) + 2 * half_window + LANES, table.dtype)
    _snip(table, bands.start, len(bands), half_window, *rows, out)


@compiled
def _snip(table: Any, first: int, n: int, half: int, row: Any, clipped: Any, out: Any) -> None:
    for pixel in range(len(table)):
        y = table[pixel, first : first + n]
        for i in range(n):
            row[half + i] = y[i]
        _extend(y, half, row)
        for step in range(1, half + 1):
            end = n + 2 * half - step
            for i in range(step, end, LANES):
                mean = (load(row, i - step) + load(row, i + step)) * splat(0.5, row)
                store(clipped, i, lesser(mean, load(row, i)))
            for i in range(step, end):
                row[i] = element(clipped, i)
        for i in range(n):
            out[pixel, first + i] = y[i] - row[half + i]


@inlined
def _extend(y: Any, half: int, row: Any) -> None:
    """Continue both ends along the lines that fit their last `half` bands."""
    n, middle = len(y), (half - 1) / 2
    for end, way in ((0, 1), (n - 1, -1)):
        mean = slope = 0.0
        for k in range(half):
            mean += y[end + way * k] / half
            slope += y[end + way * k] * (k - middle) * 12 / max(half * (half * half - 1), 1)
        for k in range(1, half + 1):
            row[half + end - way * k] = mean - slope * (k + middle)


def rubberband(table: np.ndarray, bands: range, positions: np.ndarray, out: np.ndarray) -> None:
    corners = np.empty(len(bands), np.intp)
    _rubberband(table, bands.start, positions[bands.start : bands.stop], corners, out)


@compiled
def _rubberband(table: Any, first: int, x: Any, corners: Any, out: Any) -> None:
    """The lower convex hull, by Andrew's monotone chain."""
    for pixel in range(len(table)):
        y, result, count = table[pixel, first:], out[pixel, first:], 0
        for i in range(len(x)):
            while count > 1:
                a, b = element(corners, count - 2), element(corners, count - 1)
                left, base = element(x, a), np.float64(element(y, a))
                rises = element(y, b) - base, element(y, i) - base
                if rises[0] * (element(x, i) - left) < rises[1] * (element(x, b) - left):
                    break
                count -= 1
            corners[count] = i
            count += 1
        result[0] = y[0] * 0
        for k in range(1, count):
            a, b = corners[k - 1], corners[k]
            slope = (np.float64(y[b]) - y[a]) / (x[b] - x[a])
            for i in range(a + 1, b):
                result[i] = np.float64(element(y, i)) - y[a] - slope * (element(x, i) - x[a])
            result[b] = y[b] * 0
