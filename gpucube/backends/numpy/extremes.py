"""Searches among reduced points: the farthest along directions, and the neighbours of a few."""

from typing import Any

import numpy as np

from gpucube.backends.numpy.simd import (
    LANES,
    absolute,
    bits,
    compiled,
    element,
    fma,
    load,
    lowest_bit,
    splat,
    store,
    where,
)
from gpucube.backends.protocol import padded


def extremes(
    points: np.ndarray, forms: np.ndarray, divisor: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    maxima, rows = np.empty(forms.shape[1], points.dtype), np.zeros(forms.shape[1], np.int64)
    _extremes(points, forms, divisor, maxima, rows)
    return maxima, rows


def squared_norms(points: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", points, points)


def ball_sums(points: np.ndarray, centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
    sums = np.zeros((len(centres), points.shape[1] + 1))
    _ball_sums(points, padded(centres.T, points.dtype), padded(radii**2, points.dtype), sums)
    return sums


@compiled
def _extremes(points: Any, forms: Any, divisor: Any, maxima: Any, rows: Any) -> None:
    (n_points, n_dimensions), pitch = points.shape, forms.shape[1]
    for column in range(0, pitch, LANES):
        best = splat(-1, points)
        for row in range(n_points):
            heights, weight = load(forms, n_dimensions * pitch + column), divisor[n_dimensions]
            for axis in range(n_dimensions):
                x = element(points, row * n_dimensions + axis)
                heights = fma(splat(x, points), load(forms, axis * pitch + column), heights)
                weight += x * element(divisor, axis)
            scores = absolute(heights * splat(points.dtype.type(1) / weight, points))
            better = bits(best < scores)
            if better and weight != 0:
                best = where(best < scores, scores, best)
                while better:
                    rows[column + lowest_bit(better)] = row
                    better &= better - 1
        store(maxima, column, best)


@compiled
def _ball_sums(points: Any, centres: Any, squared_radii: Any, sums: Any) -> None:
    (n_points, n_dimensions), pitch = points.shape, centres.shape[1]
    for column in range(0, pitch, LANES):
        real_lanes = (1 << min(LANES, len(sums) - column)) - 1
        for row in range(n_points):
            squares = splat(0, points)
            for axis in range(n_dimensions):
                x = splat(element(points, row * n_dimensions + axis), points)
                gaps = x - load(centres, axis * pitch + column)
                squares = fma(gaps, gaps, squares)
            inside = bits(squares <= load(squared_radii, column)) & real_lanes
            while inside:
                centre = column + lowest_bit(inside)
                for axis in range(n_dimensions):
                    sums[centre, axis] += points[row, axis] - centres[axis, centre]
                sums[centre, n_dimensions] += 1
                inside &= inside - 1
