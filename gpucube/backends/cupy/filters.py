"""Launches filters.cu and baselines.cu."""

from typing import Any

import cupy
import numpy as np

from gpucube.backends.cupy.launch import BLOCK, WARP, blocks_for, launch
from gpucube.backends.protocol import Diagonals, Memory, Rays, References


def _launch(kernel: str, per_block: int, table: Any, *arguments: Any) -> None:
    sizes, grid = (np.int64(len(table)), table.shape[1]), (blocks_for(len(table), per_block),)
    launch(kernel, (table.dtype,), grid, table, *sizes, *arguments)


def _by_warp(kernel: str, table: Any, *arguments: Any) -> None:
    _launch(kernel, BLOCK // WARP, table, *arguments)


def _columns(table: Any, length: int, dtype: Any) -> Any:
    return cupy.empty((blocks_for(len(table), WARP) * WARP, length), dtype)


def calibrate(table: Any, references: References, places: Any) -> None:
    *tables, slack = vars(references).values()
    _by_warp("filters.calibrate", table, places, *tables, np.float64(slack))


def weigh(table: Any, matrix: Diagonals, out: Any) -> None:
    _by_warp("filters.weigh", table, *vars(matrix).values(), out.shape[1], out)


def normalize(table: Any, kind: int, weights: Any, anchor: int) -> None:
    most = np.float64(np.finfo(table.dtype).max)
    _by_warp("filters.normalize", table, kind, weights, anchor, most)


def despike(table: Any, bands: range, threshold: float, boxes: bool, out: Any) -> None:
    _by_warp("filters.despike", table, bands.start, len(bands), np.float64(threshold), boxes, out)


def mend(table: Any, model: Any, rays: Rays, rest: Any, out: Any) -> None:
    settings = np.float64(rays.threshold), rays.widest, rays.most
    _by_warp("filters.mend", table, model, rays.weights, rays.least, *settings, rest, out)


def baseline_memory(n_bands: int) -> Memory:
    return Memory(6 * 8 * n_bands, 6 * 8 * n_bands * WARP)


def arpls(table: Any, bands: range, lam: float, max_rounds: int, tol: float, out: Any) -> None:
    settings = np.float64(lam), max_rounds, np.float64(tol)
    scratch = (_columns(table, 3 * len(bands), dtype) for dtype in (table.dtype, np.float64))
    _launch("baselines.arpls", BLOCK, table, bands.start, len(bands), *settings, *scratch, out)


def snip(table: Any, bands: range, half_window: int, out: Any) -> None:
    scratch = cupy.empty((len(table), 2 * (len(bands) + 2 * half_window)), table.dtype)
    _by_warp("baselines.snip", table, bands.start, len(bands), half_window, scratch, out)


def rubberband(table: Any, bands: range, positions: Any, out: Any) -> None:
    scratch = _columns(table, len(bands), np.int32)
    _launch("baselines.rubberband", BLOCK, table, bands.start, len(bands), positions, scratch, out)
