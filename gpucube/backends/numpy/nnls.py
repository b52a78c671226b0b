"""Non-negative least squares for many points: principal pivoting on a table of supports."""

from typing import Any

import numpy as np

from gpucube.backends.host.least_squares import BLOCK_ROUNDS, TABLE_ROUNDS, UNSOLVED
from gpucube.backends.numpy import active_set, columns
from gpucube.backends.numpy.simd import (
    LANES,
    absolute,
    bits,
    compiled,
    element,
    fma,
    greater,
    inlined,
    load,
    lowest_bit,
    splat,
    square_on_stack,
    store,
    unpack,
    where,
)
from gpucube.backends.protocol import LeastSquares, Memory

_BATCH = 256


def nnls(points: np.ndarray, problem: LeastSquares, out: np.ndarray) -> None:
    if problem.table is None:
        out[:, 0] = UNSOLVED
    else:
        work = np.empty((3, _BATCH), np.intp), np.empty((2, (LANES + 1) * _BATCH), points.dtype)
        settings = problem.rescale, problem.n_summed, float(np.finfo(points.dtype).eps)
        if not _pivot(points, problem.table, *settings, *work, out):
            return
    active_set.solve_unsolved(points, problem, out)


def memory(problem: LeastSquares) -> Memory:
    return Memory(fixed=problem.gram.nbytes + 420 * _BATCH)


@inlined
def _on_support(points: Any, row: int, table: Any, zeros: int) -> Any:
    n_dimensions = points.shape[1]
    start = zeros * (n_dimensions + 1) * LANES
    result = load(table, start)
    for axis in range(n_dimensions):
        x = splat(element(points, row * n_dimensions + axis), points)
        result = fma(x, load(table, start + (axis + 1) * LANES), result)
    return result


@inlined
def _all_free(group: Any, operator: Any, eps: float, n_unknowns: int, results: Any) -> Any:
    """The first step, for a group of points. Return their floors, and what falls below as bits."""
    size = negative = splat(0, group)
    for axis in range(len(operator) - 1):
        size = greater(absolute(load(group, axis * LANES)), size)
    floors = size * splat(-eps, group)
    for unknown in range(n_unknowns):
        constant = splat(element(operator, unknown), group)
        values = columns.weighted_sum(group, len(operator) - 1, operator[1:], unknown, constant)
        store(results, unknown * LANES, values)
        negative = where(values < floors, negative + splat(1 << unknown, group), negative)
    return floors, negative


@inlined
def _exchange(points: Any, table: Any, queue: Any, n_waiting: int, floors: Any, out: Any) -> int:
    """Return how many stay in the queue.

    Each round takes one step for every unsolved point. The steps are independent and have no
    branch, so the CPU overlaps them.
    """
    waiting, held = queue[0], queue[1]
    for step in range(1, TABLE_ROUNDS):
        n_left = 0
        for position in range(n_waiting):
            i = element(waiting, position)
            zeros = element(held, i)
            solution = _on_support(points, i, table, zeros)
            store(out, i * LANES, solution)
            wrong = bits(solution < splat(element(floors, i), points))
            held[i] = zeros ^ (wrong if step < BLOCK_ROUNDS else wrong & -wrong)
            waiting[n_left] = i
            n_left += wrong != 0
        n_waiting = n_left
    return n_waiting


@inlined
def _finish(group: Any, rescale: Any, n_summed: int) -> None:
    whole = zero = splat(0, group)
    for unknown in range(len(rescale)):
        values = load(group, unknown * LANES)
        values = where(values <= zero, zero, values)
        whole = whole + values if unknown < n_summed else whole
        factor = 1.0 if unknown < n_summed else element(rescale, unknown)
        store(group, unknown * LANES, values * splat(factor, group))
    for unknown in range(n_summed):
        store(group, unknown * LANES, load(group, unknown * LANES) / whole)


@compiled
def _pivot(
    points: Any,
    table: Any,
    rescale: Any,
    n_summed: int,
    eps: float,
    queue: Any,
    room: Any,
    out: Any,
) -> int:
    """Return how many points stay unsolved."""
    (n_points, n_unknowns), group, n_unsolved = out.shape, square_on_stack(points), 0
    waiting, held, pivoted, zero = queue[0], queue[1], queue[2], splat(0, points)
    floors, negatives = room[0, :_BATCH], room[1, :_BATCH]
    results, solutions = room[0, _BATCH:], room[1, _BATCH:]  # in groups, and in rows
    for first in range(0, n_points, _BATCH):
        size, count = min(_BATCH, n_points - first), 0
        for at in range(0, size, LANES):
            inside = columns.turn(points, first + at, group)
            floor, negative = _all_free(group, table[0], eps, n_unknowns, results[at * LANES :])
            store(floors, at, floor)
            store(negatives, at, negative)
            wrong = bits(negative != zero) & inside
            while wrong:
                i = at + lowest_bit(wrong)
                waiting[count], pivoted[count], held[i] = i, i, int(element(negatives, i))
                count, wrong = count + 1, wrong & wrong - 1
        n_left = _exchange(points[first:], table, queue, count, floors, solutions)
        for position in range(count):
            i = element(pivoted, position)
            store(group, 0, where(unpack(element(held, i)), zero, load(solutions, i * LANES)))
            for unknown in range(n_unknowns):
                at = ((i & -LANES) + unknown) * LANES + (i & LANES - 1)
                results[np.uintp(at)] = element(group, unknown)
        for at in range(0, size, LANES):
            _finish(results[at * LANES :], rescale, n_summed)
            columns.turn_back(results[at * LANES :], first + at, out)
        for position in range(n_left):
            out[first + waiting[position], 0] = UNSOLVED
        n_unsolved += n_left
    return n_unsolved
