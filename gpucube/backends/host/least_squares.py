"""The part of non-negative least squares that all pixels share."""

from functools import cache
from typing import Any

import numpy as np

from gpucube.backends.host.jit import compiled
from gpucube.backends.host.small import qr, svd
from gpucube.backends.protocol import PANEL, LeastSquares, padded

MAX_UNKNOWNS = 1024  # a power of two, which the CUDA solver uses as a mask

# The CPU and the CUDA solver share these settings.
TABLE_UNKNOWNS = 10  # 2 ** 10 supports still fit in the cache
TABLE_CONDITION = 1e3  # beyond it, rounding the table would show in the residual
BLOCK_ROUNDS = 6  # exchanging all infeasible unknowns at once is fast, but can cycle
TABLE_ROUNDS = 64  # a point still unsolved then goes to the active-set solver
UNSOLVED = -1.0  # marks such a point, in its first unknown
NEGLIGIBLE = 1e-13  # relative size of a pivot or a gradient that is only rounding
STEPS_PER_UNKNOWN = 10  # ends a cycle of the active-set solver among equally good supports
_POINTS_FOR_A_TABLE = 64  # and one more for each support: fewer are solved sooner without


def reduce_problem(
    spectra: np.ndarray, n_summed: int, real: np.dtype, n_points: float = np.inf
) -> tuple[np.ndarray, np.ndarray, LeastSquares]:
    """Restate unmixing in an orthonormal basis of the spectra, which keeps its condition.

    Returns `origin`, `weights` and the problem to solve for `(pixel - origin) @ weights`.
    """
    scaled, origin, rescale = (
        np.array(spectra, float, order="C"),
        *map(np.zeros, spectra.shape[::-1]),
    )
    unit = _normalise(scaled, n_summed, origin, rescale)
    basis, triangle = qr(scaled.T)
    columns, count = np.ascontiguousarray(triangle.T), len(spectra)
    is_worth_it = count <= TABLE_UNKNOWNS and n_points > _POINTS_FOR_A_TABLE + 2**count
    table = _support_table(columns, n_summed, real) if is_worth_it else None
    gram = padded(columns @ triangle, np.float64)
    return origin, basis / unit, LeastSquares(columns, gram, rescale, n_summed, table)


@compiled
def _normalise(spectra: Any, n_summed: int, origin: Any, rescale: Any) -> float:
    """In place: give the spectra unit length, and those that sum to one a unit that they share."""
    (count, n_bands), nearest, longest, unit = spectra.shape, 0, 0.0, 0.0
    for k in range(count):
        rescale[k] = _norm(spectra[k])
        nearest = k if k < n_summed and rescale[k] < rescale[nearest] else nearest
        longest = max(longest, rescale[k])
    for band in range(n_bands if n_summed else 0):
        origin[band] = spectra[nearest, band]  # such mixtures move with it, and then round less
        for k in range(n_summed):
            spectra[k, band] -= origin[band]
    for k in range(n_summed):
        unit = max(unit, _norm(spectra[k]))
    unit = unit or longest or 1.0
    for k in range(count):
        own = unit if k < n_summed or rescale[k] == 0 else rescale[k]
        rescale[k] = unit / own
        for band in range(n_bands):
            spectra[k, band] /= own
    return unit


@compiled
def _norm(row: Any) -> float:
    squares = 0.0
    for value in row:
        squares += value * value
    return np.sqrt(squares)


def _support_table(columns: np.ndarray, n_summed: int, real: np.dtype) -> np.ndarray | None:
    """Tabulate the solution on every support, or return None if that would be inaccurate.

    Bit j of `zeros` holds unknown j at 0. Entry j of `[1, point] @ table[zeros]` is then the value
    of a free unknown, or minus the value that a held one would take if it were freed. The support
    is optimal if no entry is negative.
    """
    n_unknowns, n_dimensions = columns.shape
    moves, start = _feasible(n_unknowns, n_summed)
    if not 0 < len(moves) <= n_dimensions:
        return None
    left, strengths, right = svd(moves @ columns)
    if strengths[-1] * TABLE_CONDITION <= strengths[0]:
        return None
    solve = moves.T @ (left / strengths) @ right  # (unknowns, dimensions)
    constant = start - solve @ (start @ columns) if n_summed else start
    # A tableau gives each unknown (or its multiplier) from the multipliers, 1 and the point.
    tableaux = np.empty((2**n_unknowns, n_unknowns, n_unknowns + 1 + n_dimensions))
    np.concatenate([solve @ solve.T, constant[:, None], solve], 1, tableaux[0])
    table = np.zeros((len(tableaux), 1 + n_dimensions, PANEL), real)
    _tabulate(tableaux, n_summed, table)
    return table


@cache
def _feasible(n_unknowns: int, n_summed: int) -> tuple[np.ndarray, np.ndarray]:
    """The directions that keep the sum, and a point that has it."""
    if not n_summed:
        return np.eye(n_unknowns), np.zeros(n_unknowns)
    summed = (np.arange(n_unknowns) < n_summed).astype(float)
    return np.linalg.svd(summed[None])[2][1:], summed / n_summed


@compiled
def _tabulate(tableaux: Any, n_summed: int, table: Any) -> None:
    n_unknowns, summed = tableaux.shape[1], (1 << n_summed) - 1
    for unknown in range(n_unknowns):
        for zeros in range(1 << unknown):
            _pivot(tableaux[zeros], unknown, tableaux[zeros + (1 << unknown)])
    for zeros in range(len(table)):
        if summed and zeros & summed == summed:  # such a support has no solution
            continue
        for unknown in range(n_unknowns):
            row = tableaux[zeros, unknown]
            factor = 1 / row[unknown] if zeros >> unknown & 1 else 1.0
            for term in range(table.shape[1]):
                table[zeros, term, unknown] = row[n_unknowns + term] * factor


@compiled
def _pivot(tableau: Any, j: int, out: Any) -> None:
    """Exchange unknown j with its multiplier."""
    inverse = 1 / tableau[j, j]
    for i in range(len(tableau)):
        factor = tableau[i, j] * inverse
        for k in range(tableau.shape[1]):
            out[i, k] = (
                -tableau[j, k] * inverse if i == j else tableau[i, k] - factor * tableau[j, k]
            )
        out[i, j] = inverse if i == j else factor
