"""Non-negative least squares for many points: principal pivoting on a table of supports."""

from typing import Any

import numpy as np

from gpucube.backends.host.least_squares import BLOCK_ROUNDS, TABLE_ROUNDS, UNSOLVED
from gpucube.backends.numpy import active_set
from gpucube.backends.numpy.simd import (
    LANES,
    absolute,
    bits,
    compiled,
    element,
    fma,
    inlined,
    largest,
    load,
    load_first,
    splat,
    store,
    store_row,
    total,
    unpack,
    where,
)
from gpucube.backends.protocol import LeastSquares, Memory, padded

_BATCH = 256


def nnls(points: np.ndarray, problem: LeastSquares, out: np.ndarray) -> None:
    if problem.table is None:
        out[:, 0] = UNSOLVED
    else:
        real = points.dtype
        work = (
            np.empty((2, _BATCH), np.intp),
            np.empty(_BATCH, real),
            np.empty((_BATCH, LANES), real),
        )
        rescale, eps = padded(problem.rescale, real), np.finfo(real).eps
        if not _pivot(points, problem.table, rescale, problem.n_summed, eps, *work, out):
            return
    active_set.solve_unsolved(points, problem, out)


def memory(problem: LeastSquares) -> Memory:
    return Memory(fixed=problem.gram.nbytes + 200 * _BATCH)


@inlined
def _on_support(points: Any, row: int, table: Any, zeros: int) -> Any:
    n_dimensions = points.shape[1]
    start = zeros * (n_dimensions + 1) * LANES
    result = load(table, start)
    for axis in range(n_dimensions):
        x = splat(element(points, row * n_dimensions + axis), points)
        result = fma(x, load(table, start + (axis + 1) * LANES), result)
    return result


@compiled
def _pivot(
    points: Any,
    table: Any,
    rescale: Any,
    n_summed: int,
    eps: float,
    queue: Any,
    floors: Any,
    solutions: Any,
    out: Any,
) -> int:
    """Return how many points stay unsolved.

    Each round takes one step for every unsolved point of a batch. The steps are independent and
    have no branch, so the CPU overlaps them.
    """
    n_points, n_dimensions = points.shape
    waiting, held, zero = queue[0], queue[1], splat(0, points)
    n_unsolved, summed = 0, unpack((1 << n_summed) - 1)
    for first in range(0, n_points, _BATCH):
        n_waiting = size = min(_BATCH, n_points - first)
        for i in range(size):
            point = load_first(points, (first + i) * n_dimensions, n_dimensions)
            waiting[i], held[i], floors[i] = i, 0, -eps * largest(absolute(point))
        for step in range(TABLE_ROUNDS):
            n_left = 0
            for position in range(n_waiting):
                i = element(waiting, position)
                zeros = element(held, i)
                solution = _on_support(points, first + i, table, zeros)
                store(solutions, i * LANES, solution)
                wrong = bits(solution < splat(element(floors, i), points))
                held[i] = zeros ^ (wrong if step < BLOCK_ROUNDS else wrong & -wrong)
                waiting[n_left] = i
                n_left += wrong != 0
            n_waiting = n_left
        for i in range(size):
            solution = load(solutions, i * LANES)
            solution = where(unpack(held[i]) | (solution <= zero), zero, solution)
            factors = load(rescale, 0)
            if n_summed:
                share = 1 / total(where(summed, solution, zero))
                factors = where(summed, splat(share, points), factors)
            store_row(out, first + i, 0, solution * factors)
        for position in range(n_waiting):
            out[first + waiting[position], 0] = UNSOLVED
        n_unsolved += n_waiting
    return n_unsolved
