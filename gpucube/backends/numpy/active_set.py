"""Lawson and Hanson's active-set method, for any number of unknowns and any condition.

It works in float64 on the Gram matrix, and keeps the free unknowns eliminated in product form.
Each freed unknown adds one row of `factor`. For an unknown that was still held, that row has the
entry of the Cholesky factor; for one already free, that of the inverse factor. So one weighted
sum of rows (`_eliminate`) gives the free unknowns' values and the held ones' gradients together.

Summing to one is plain NNLS on the columns [column - w point, w γ] with the target [0, γ], where w
is 1 for the summed unknowns and 0 for the rest. Its solution is the right one up to a factor, and
its Gram matrix is `gram[j, k] + lift[j] w[k] + w[j] lift[k]`.
"""

from typing import Any, NamedTuple

import numpy as np

from gpucube.backends.host.least_squares import NEGLIGIBLE, STEPS_PER_UNKNOWN, UNSOLVED
from gpucube.backends.numpy.simd import (
    LANES,
    compiled,
    element,
    fma,
    inlined,
    load,
    splat,
    store,
    where,
)
from gpucube.backends.protocol import LeastSquares

_HELD = -1.0


class _Work(NamedTuple):
    target: Any  # right-hand side of the normal equations
    lift: Any
    feasible: Any  # the last solution without a negative value
    state: Any  # least-squares values of the free unknowns, and gradients of the held ones
    column: Any
    freed_at: Any  # each unknown's row of the factor, or _HELD
    steps: Any  # the target's weight for each row of the factor
    freed: Any  # the unknown of each row of the factor
    factor: Any


def solve_unsolved(points: np.ndarray, problem: LeastSquares, out: np.ndarray) -> None:
    rank, pitch = problem.rank, problem.gram.shape[1]
    work = _Work._make([*np.zeros((7, pitch)), np.zeros(rank, np.intp), np.zeros((rank, pitch))])
    _solve_all(points, problem.columns, problem.gram, problem.rescale, problem.n_summed, work, out)


@inlined
def _eliminate(work: Any, n_free: int, vector: Any, weights: Any, first: int, stride: int) -> None:
    """Turn a right-hand side into values for the free unknowns and gradients for the held."""
    pitch, zero = vector.size, splat(0, vector)
    for j in range(0, pitch, LANES):
        since = load(work.freed_at, j)
        result = where(since < zero, load(vector, j), zero)
        for row in range(n_free):
            entries = where(since <= splat(row, vector), load(work.factor, row * pitch + j), zero)
            result = fma(splat(-element(weights, first + row * stride), vector), entries, result)
        store(vector, j, result)


@inlined
def _free(work: Any, gram: Any, n_free: int, k: int) -> int:
    """Free unknown k, unless it depends on the free ones. Return how many are free then."""
    column, pitch = work.column, work.column.size
    for j in range(0, pitch, LANES):
        entries = fma(load(work.lift, j), splat(work.target[k], gram), load(gram, k * pitch + j))
        store(column, j, fma(load(work.target, j), splat(work.lift[k], gram), entries))
    whole = column[k]
    _eliminate(work, n_free, column, work.factor, k, pitch)
    if not column[k] > NEGLIGIBLE * whole:
        work.state[k] = work.feasible[k] = 0
        return n_free
    scale = 1 / np.sqrt(column[k])
    step = work.state[k] * scale
    column[k], work.state[k] = -1, 0
    for j in range(0, pitch, LANES):
        entries = load(column, j) * splat(scale, gram)
        store(work.factor, n_free * pitch + j, entries)
        store(work.state, j, fma(splat(-step, gram), entries, load(work.state, j)))
    work.steps[n_free], work.freed[n_free], work.freed_at[k] = step, k, n_free
    return n_free + 1


@inlined
def _hold(work: Any, gram: Any, n_free: int, row: int) -> int:
    """Hold the unknown of one row at 0: go back to before that row, and free the later ones."""
    work.feasible[work.freed[row]] = 0
    for later in range(row, n_free):
        work.freed_at[work.freed[later]] = _HELD
    for j in range(0, work.state.size, LANES):
        store(work.state, j, load(work.target, j))
    _eliminate(work, row, work.state, work.steps, 0, 1)
    for later in range(row + 1, n_free):
        row = _free(work, gram, row, work.freed[later])
    return row


@inlined
def _restore_feasibility(work: Any, gram: Any, n_free: int) -> int:
    """Move towards the least-squares values, holding each unknown that reaches 0 on the way."""
    while True:
        reach, blocking = np.inf, -1
        for row in range(n_free):
            now, goal = work.feasible[work.freed[row]], work.state[work.freed[row]]
            if goal < 0 and now / (now - goal) < reach:
                reach, blocking = now / (now - goal), row
        for row in range(n_free):
            j = work.freed[row]
            now, goal = work.feasible[j], work.state[j]
            work.feasible[j] = goal if blocking < 0 else max(now + reach * (goal - now), 0.0)
        if blocking < 0:
            return n_free
        n_free = _hold(work, gram, n_free, blocking)


@inlined
def _start(work: Any, point: Any, columns: Any, gram: Any, n_summed: int) -> float:
    """Set up one point's problem, and return the size of its right-hand side."""
    squared_norm, nearest = 0.0, np.inf
    for x in point:
        squared_norm += np.float64(x) ** 2
    for j in range(len(columns)):
        product = 0.0
        for axis in range(min(j + 1, point.size)):  # the columns are triangular
            product += columns[j, axis] * point[axis]
        work.target[j] = product
        if j < n_summed:
            nearest = min(nearest, squared_norm - 2 * product + gram[j, j])
    gamma_squared = squared_norm + max(nearest, 0.0) if squared_norm else 1.0
    for j in range(len(columns)):
        if n_summed:
            w, half = 1.0 if j < n_summed else 0.0, (squared_norm + gamma_squared) / 2
            work.lift[j], work.target[j] = w * half - work.target[j], w
        work.state[j], work.feasible[j], work.freed_at[j] = work.target[j], 0, _HELD
    return 1.0 if n_summed else np.sqrt(squared_norm)


@compiled
def _solve_all(
    points: Any, columns: Any, gram: Any, rescale: Any, n_summed: int, work: Any, out: Any
) -> None:
    n_unknowns = len(columns)
    for row in range(len(points)):
        if out[row, 0] != UNSOLVED:
            continue
        size, n_free = _start(work, points[row], columns, gram, n_summed), 0
        for _ in range(STEPS_PER_UNKNOWN * n_unknowns):
            steepest, k = NEGLIGIBLE * size, -1
            for j in range(n_unknowns):
                gradient = work.state[j] if work.freed_at[j] == _HELD else 0.0
                if gradient > steepest:
                    steepest, k = gradient, j
            if k < 0 or n_free == len(work.factor):
                break
            n_free = _restore_feasibility(work, gram, _free(work, gram, n_free, k))
        total = 0.0
        for j in range(n_summed):
            total += work.feasible[j]
        factor = np.nan if np.isnan(points[row, 0]) else 1 / total if n_summed else 1.0
        for j in range(n_unknowns):
            out[row, j] = work.feasible[j] * rescale[j] * factor
