"""Launches nnls.cu."""

from typing import Any

import cupy
import numpy as np

from gpucube.backends.cupy.launch import BLOCK, WARP, blocks_for, launch
from gpucube.backends.host.least_squares import UNSOLVED
from gpucube.backends.protocol import LeastSquares, Memory

_WARPS = BLOCK // WARP
_SHARED_BYTES = 48 << 10  # what every GPU gives a block without being asked
_SHARE = 2 * WARP  # points for each warp of the active-set solver


def nnls(points: Any, problem: LeastSquares, out: Any) -> None:
    (n_points, n_unknowns), real = out.shape, points.dtype
    sizes = points, np.int64(n_points), points.shape[1], n_unknowns
    ending = problem.rescale, problem.n_summed
    if problem.table is None:
        out[:, 0] = UNSOLVED
    else:
        pivoting = *sizes, problem.table, *ending, np.finfo(real).eps, out
        template = real, blocks_for(n_unknowns, 4)
        launch("nnls.pivot", template, (blocks_for(n_points, BLOCK),), *pivoting)
    # Launched even after the table: asking whether it left anything would wait for the device.
    n_blocks, work = blocks_for(n_points, _WARPS * _SHARE), _block_bytes(problem)
    spill = None if work <= _SHARED_BYTES else cupy.empty(n_blocks * work // 8, np.float64)
    matrices = problem.columns, problem.gram, problem.gram.shape[1]
    arguments = *sizes, *matrices, *ending, problem.rank, _SHARE, spill, out
    shared_bytes = work if spill is None else 0
    launch(
        "nnls.active_set",
        (real, int(n_unknowns <= WARP)),
        (n_blocks,),
        *arguments,
        shared_bytes=shared_bytes,
    )


def memory(problem: LeastSquares) -> Memory:
    work = _block_bytes(problem)
    return Memory() if work <= _SHARED_BYTES else Memory(blocks_for(work, _WARPS * _SHARE), work)


def _block_bytes(problem: LeastSquares) -> int:
    return 8 * _WARPS * len(problem.columns) * (7 + problem.rank)
