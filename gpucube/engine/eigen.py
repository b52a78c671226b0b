"""The leading eigenvalues of a covariance, exact to rounding by whichever way is quicker."""

import numpy as np
import scipy.linalg
from scipy.linalg import blas, lapack

from gpucube.backends.host.small import eigh

_LARGE, _FEW = 600, 30  # rows; and rows for each eigenvalue
_TOLERANCE = 1e-13  # of the largest eigenvalue
_STEPS_BETWEEN_LOOKS = 8


def leading(square: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `count` eigenvalues from the largest down, and their vectors as columns."""
    size = len(square)
    if size >= max(_LARGE, _FEW * count) and (found := _lanczos(square, count)):
        return found
    if 4 * count <= size:
        values, vectors = scipy.linalg.eigh(square, subset_by_index=(size - count, size - 1))
    else:
        values, vectors = eigh(square)
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def _lanczos(square: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Or None, if it takes too long or cannot prove its result.

    ARPACK would restart from random vectors whose seed the whole process shares.
    """
    size, columns = len(square), np.ascontiguousarray(square).T
    basis, diagonal, beside = np.empty((size // 3, size)), list[float](), list[float]()
    vector = np.random.default_rng(0).normal(size=size)
    length = np.linalg.norm(vector)
    for step in range(1, len(basis) + 1):
        basis[step - 1], known = vector / length, basis[:step]
        vector = blas.dsymv(1.0, columns, known[-1])
        diagonal.append(known[-1] @ vector)
        vector -= diagonal[-1] * known[-1] + (length * known[-2] if step > 1 else 0)
        vector -= known @ vector @ known
        if not (length := np.linalg.norm(vector)) > _TOLERANCE * max(diagonal):
            return None
        if step > 2 * count and not step % _STEPS_BETWEEN_LOOKS:
            wanted = {"select": "i", "select_range": (step - count, step - 1)}
            values, turn = scipy.linalg.eigh_tridiagonal(diagonal, beside, **wanted)
            if length * np.abs(turn[-1]).max() <= _TOLERANCE * values[-1]:
                values, vectors = values[::-1], known.T @ turn[:, ::-1]
                return (values, vectors) if _is_complete(square, values, vectors) else None
        beside.append(float(length))
    return None


def _is_complete(square: np.ndarray, values: np.ndarray, vectors: np.ndarray) -> bool:
    """One start finds a repeated eigenvalue only once. So show that none is left above these."""
    rest = (vectors * values) @ vectors.T
    rest -= square
    rest[np.diag_indices_from(rest)] += values[-1] + _TOLERANCE * values[0]
    return lapack.dpotrf(rest.T, overwrite_a=True, clean=False)[1] == 0


def peak_signs(rows: np.ndarray) -> np.ndarray:
    """The signs that make each row's largest entry positive."""
    return np.where(rows[np.arange(len(rows)), np.abs(rows).argmax(axis=1)] < 0, -1.0, 1.0)
