"""The part of non-negative least squares that all pixels share."""

import numpy as np

from gpucube.backends.host.small import qr
from gpucube.backends.protocol import LeastSquares, padded

MAX_UNKNOWNS = 1024  # a power of two, which the CUDA solver uses as a mask

# The CPU and the CUDA solver share these settings.
TABLE_UNKNOWNS = 10  # 2 ** 10 supports still fit in the cache
TABLE_CONDITION = 1e3  # beyond it, rounding the table would show in the residual
BLOCK_ROUNDS = 6  # exchanging all infeasible unknowns at once is fast, but can cycle
TABLE_ROUNDS = 64  # a point still unsolved then goes to the active-set solver
UNSOLVED = -1.0  # marks such a point, in its first unknown
NEGLIGIBLE = 1e-13  # relative size of a pivot or a gradient that is only rounding
STEPS_PER_UNKNOWN = 10  # ends a cycle of the active-set solver among equally good supports


def reduce_problem(
    spectra: np.ndarray, n_summed: int, real: np.dtype, tabulate: bool = True
) -> tuple[np.ndarray, np.ndarray, LeastSquares]:
    """Restate unmixing in an orthonormal basis of the spectra, which keeps its condition.

    Returns `origin`, `weights` and the problem to solve for `(pixel - origin) @ weights`.
    """
    norms, summed = _norms(spectra), np.arange(len(spectra)) < n_summed
    origin, moved, unit = np.zeros(spectra.shape[1]), spectra, 0.0
    if n_summed:  # such mixtures move with the origin, and smaller values round less
        origin = spectra[norms[summed].argmin()]
        moved = spectra - summed[:, None] * origin
        unit = _norms(moved[summed]).max()
    unit = unit or norms.max() or 1.0
    units = np.where(summed | (norms == 0), unit, norms)
    basis, triangle = qr((moved / units[:, None]).T)
    columns = np.ascontiguousarray(triangle.T)
    table = _support_table(columns, summed) if tabulate and len(columns) <= TABLE_UNKNOWNS else None
    gram = padded(columns @ triangle, np.float64)
    table = None if table is None else padded(table, real)
    return origin, basis / unit, LeastSquares(columns, gram, unit / units, n_summed, table)


def _norms(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def _support_table(columns: np.ndarray, summed: np.ndarray) -> np.ndarray | None:
    """Tabulate the solution on every support, or return None if that would be inaccurate.

    Bit j of `zeros` holds unknown j at 0. Entry j of `[1, point] @ table[zeros]` is then the value
    of a free unknown, or minus the value that a held one would take if it were freed. The support
    is optimal if no entry is negative.
    """
    n_unknowns, n_dimensions = columns.shape
    moves, start = np.eye(n_unknowns), np.zeros(n_unknowns)
    if summed.any():
        moves, start = np.linalg.svd(summed[None].astype(float))[2][1:], summed / summed.sum()
    if not 0 < len(moves) <= n_dimensions:
        return None
    left, strengths, right = np.linalg.svd(moves @ columns, full_matrices=False)
    if strengths[-1] * TABLE_CONDITION <= strengths[0]:
        return None
    solve = moves.T @ (left / strengths) @ right  # (unknowns, dimensions)
    constant = start - solve @ (start @ columns)
    # A tableau gives each unknown (or its multiplier) from the multipliers, 1 and the point.
    tableaux = np.column_stack([solve @ solve.T, constant, solve])[None]
    with np.errstate(all="ignore"):  # summing to one, some supports have no solution
        for unknown in range(n_unknowns):
            tableaux = np.concatenate([tableaux, _pivot(tableaux, unknown)])
        each = np.arange(n_unknowns)
        held = (np.arange(len(tableaux))[:, None] >> each) & 1
        table = tableaux[..., n_unknowns:] / np.where(held, tableaux[:, each, each], 1)[..., None]
    if summed.any():
        table[held[:, summed].all(axis=1)] = 0
    return table.transpose(0, 2, 1)


def _pivot(tableaux: np.ndarray, j: int) -> np.ndarray:
    """Exchange unknown j with its multiplier."""
    pivots = tableaux[:, j, j, None]
    row = -tableaux[:, j] / pivots
    row[:, j] = 1 / pivots[:, 0]
    result = tableaux + tableaux[:, :, j, None] * row[:, None]
    result[:, :, j] = tableaux[:, :, j] / pivots
    result[:, j] = row
    return result
