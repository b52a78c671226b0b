"""Least squares with columns that rise to one peak and then fall (Bro and Sidiropoulos, 1998)."""

import numpy as np

from gpucube.backends.host.jit import compiled


@compiled
def _rising(values: np.ndarray, known: np.ndarray, floor: float, out: np.ndarray) -> np.ndarray:
    """Pool adjacent violators into `out`, and return the error of the best fit to each prefix.

    A block that holds a known value takes that value. The errors leave out the sum of squares.
    """
    size = len(values)
    errors, levels, sums = np.full(size + 1, np.inf), np.empty(size), np.empty(size)
    starts, pins, top, errors[0] = np.empty(size + 1, np.intp), np.empty(size), -1, 0.0
    for i in range(size):
        top += 1
        starts[top], sums[top], pins[top] = i, values[i], known[i]
        while True:
            count = i + 1 - starts[top]
            levels[top] = max(sums[top] / count, floor) if np.isnan(pins[top]) else pins[top]
            if top == 0 or levels[top - 1] <= levels[top]:
                break
            if levels[top] < floor or not (np.isnan(pins[top]) or np.isnan(pins[top - 1])):
                return errors  # the known values fall here
            top -= 1
            sums[top] += sums[top + 1]
            pins[top] = pins[top + 1] if np.isnan(pins[top]) else pins[top]
        errors[i + 1] = errors[starts[top]] + levels[top] * (count * levels[top] - 2 * sums[top])
    starts[top + 1] = size
    for block in range(top + 1):
        for i in range(starts[block], starts[block + 1]):
            out[i] = levels[block]
    return errors


@compiled
def _peaked(values: np.ndarray, known: np.ndarray, floor: float, out: np.ndarray) -> bool:
    """The nearest unimodal profile, if the known values allow one."""
    size, backwards, known_backwards = len(values), values[::-1].copy(), known[::-1].copy()
    falling = np.empty(size)
    before, after = (
        _rising(values, known, floor, out),
        _rising(backwards, known_backwards, floor, falling),
    )
    peak = 0
    for i in range(size + 1):
        if before[i] + after[size - i] < before[peak] + after[size - peak]:
            peak = i
    _rising(values[:peak], known[:peak], floor, out)
    _rising(backwards[: size - peak], known_backwards[: size - peak], floor, falling)
    for i in range(peak, size):
        out[i] = falling[size - 1 - i]
    return before[peak] + after[size - peak] < np.inf


@compiled
def sweep(
    profiles: np.ndarray,
    gram: np.ndarray,
    products: np.ndarray,
    known: np.ndarray,
    floors: np.ndarray,
    unimodal: np.ndarray,
) -> int:
    """Lower tr(P.T @ gram @ P) - 2 tr(P.T @ products), by an exact step for each row of P in turn.

    Returns a row whose known values have two peaks, or -1.
    """
    n_profiles, size = profiles.shape
    target = np.empty(size)
    for j in range(n_profiles):
        per_weight = 1 / gram[j, j] if gram[j, j] > 0 else 0.0
        for i in range(size):
            slope = products[j, i]
            for k in range(n_profiles):
                slope -= gram[j, k] * profiles[k, i]
            target[i] = profiles[j, i] + slope * per_weight
        if not unimodal[j]:
            for i in range(size):
                profiles[j, i] = max(target[i], floors[j]) if np.isnan(known[j, i]) else known[j, i]
        elif not _peaked(target, known[j], floors[j], profiles[j]):
            return j
    return -1
