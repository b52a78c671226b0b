"""The part of non-negative least squares that all pixels share."""

import numpy as np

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
    spectra: np.ndarray, sum_to_one: bool, real: np.dtype
) -> tuple[np.ndarray, np.ndarray, LeastSquares]:
    """Restate unmixing in an orthonormal basis of the spectra, which keeps its condition.

    Returns `origin`, `weights` and the problem to solve for `(pixel - origin) @ weights`.
    """
    norms = np.linalg.norm(spectra, axis=1)
    if sum_to_one:
        # Mixtures that sum to one move with the origin, and smaller values round less.
        origin = spectra[norms.argmin()]
        unit = np.linalg.norm(spectra - origin, axis=1).max() or norms.max() or 1.0
        scaled, rescale = (spectra - origin) / unit, np.ones(len(spectra))
    else:
        origin, unit = np.zeros(spectra.shape[1]), norms.max() or 1.0
        norms = np.where(norms > 0, norms, unit)
        scaled, rescale = spectra / norms[:, None], unit / norms
    basis, triangle = np.linalg.qr(scaled.T)
    columns = np.ascontiguousarray(triangle.T)
    table = _support_table(columns, sum_to_one) if len(columns) <= TABLE_UNKNOWNS else None
    gram = padded(columns @ triangle, np.float64)
    table = None if table is None else padded(table, real)
    return origin, basis / unit, LeastSquares(columns, gram, rescale, sum_to_one, table)


def _support_table(columns: np.ndarray, sum_to_one: bool) -> np.ndarray | None:
    """Tabulate the solution on every support, or return None if that would be inaccurate.

    Bit j of `zeros` holds unknown j at 0. Entry j of `[1, point] @ table[zeros]` is then the value
    of a free unknown, or minus the value that a held one would take if it were freed. The support
    is optimal if no entry is negative.
    """
    n_unknowns, n_dimensions = columns.shape
    moves, start = np.eye(n_unknowns), np.zeros(n_unknowns)
    if sum_to_one:
        moves = np.linalg.svd(np.ones((1, n_unknowns)))[2][1:]
        start += 1 / n_unknowns
    if not 0 < len(moves) <= n_dimensions:
        return None
    left, strengths, right = np.linalg.svd(moves @ columns, full_matrices=False)
    if strengths[-1] * TABLE_CONDITION <= strengths[0]:
        return None
    solve = moves.T @ (left / strengths) @ right  # (unknowns, dimensions)
    constant = start - solve @ (start @ columns)
    # A tableau gives each unknown (or its multiplier) from the multipliers, 1 and the point.
    tableaux = np.column_stack([solve @ solve.T, constant, solve])[None]
    with np.errstate(all="ignore"):  # summing to one, the empty support has no solution
        for unknown in range(n_unknowns):
            tableaux = np.concatenate([tableaux, _pivot(tableaux, unknown)])
        each = np.arange(n_unknowns)
        held = (np.arange(len(tableaux))[:, None] >> each) & 1
        table = tableaux[..., n_unknowns:] / np.where(held, tableaux[:, each, each], 1)[..., None]
    if sum_to_one:
        table[-1] = 0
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
