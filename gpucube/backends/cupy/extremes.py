"""Launches extremes.cu, and merges its warps' results."""

from typing import Any

import cupy
import numpy as np

from gpucube.backends.cupy.launch import BLOCK, WARP, blocks_for, launch
from gpucube.backends.protocol import CHUNK, PANEL


def extremes(points: Any, forms: Any, divisor: Any) -> tuple[Any, Any]:
    (n_points, n_dimensions), pitch = points.shape, forms.shape[1]
    n_warps = blocks_for(n_points, CHUNK)
    maxima, rows = (
        cupy.empty((n_warps, pitch), points.dtype),
        cupy.empty((n_warps, pitch), np.int64),
    )
    arguments = points, np.int64(n_points), n_dimensions, forms, pitch, divisor, maxima, rows
    grid = blocks_for(n_warps, BLOCK // WARP), pitch // PANEL
    launch("extremes.extremes", (points.dtype,), grid, *arguments)
    best = cupy.empty(pitch, points.dtype), cupy.empty(pitch, np.int64)
    grid = pitch * WARP // BLOCK, 1
    launch("extremes.best_of_warps", (points.dtype,), grid, maxima, rows, n_warps, pitch, *best)
    return best


def squared_norms(points: Any) -> Any:
    out, grid = cupy.empty(len(points), points.dtype), (blocks_for(len(points), BLOCK),)
    arguments = points, np.int64(len(points)), points.shape[1], out
    launch("extremes.squared_norms", (points.dtype,), grid, *arguments)
    return out


def ball_sums(points: Any, centres: Any, radii: Any) -> Any:
    n_points, n_dimensions = points.shape
    n_warps = blocks_for(n_points, CHUNK)
    partials = cupy.zeros((n_warps, len(centres), n_dimensions + 1), np.float64)
    balls = centres, len(centres), radii
    arguments = points, np.int64(n_points), n_dimensions, *balls, partials
    launch("extremes.ball_sums", (points.dtype,), (blocks_for(n_warps, BLOCK // WARP),), *arguments)
    return partials.sum(axis=0)
