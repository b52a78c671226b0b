"""Algebra on matrices so small that NumPy's checks would take longer than LAPACK does."""

from functools import cache

import numpy as np
from scipy.linalg import lapack

_SMALL = 32  # beyond, blocked algorithms pay


def qr(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The reduced factors, in float64."""
    rank = min(matrix.shape)
    if not 0 < rank <= _SMALL or matrix.shape[1] > _SMALL:
        return np.linalg.qr(matrix)
    packed, reflectors, *_ = lapack.dgeqrf(matrix)
    basis = lapack.dorgqr(packed[:, :rank], reflectors)[0]
    return basis, packed[:rank] * _upper(rank, matrix.shape[1])


@cache
def _upper(*shape: int) -> np.ndarray:
    return np.triu(np.ones(shape))


def eigh(square: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if 0 < len(square) <= _SMALL and not (found := lapack.dsyevd(square, lower=1))[2]:
        return found[0], found[1]
    return np.linalg.eigh(square)


def svd(matrix: np.ndarray) -> tuple[np.ndarray, ...]:
    """The reduced factors."""
    *factors, failure = lapack.dgesdd(matrix, full_matrices=False)
    if failure:
        raise np.linalg.LinAlgError("SVD did not converge")
    return tuple(factors)


def pinv(matrix: np.ndarray) -> np.ndarray:
    left, strengths, right = svd(matrix)
    rank = np.count_nonzero(strengths > 1e-15 * strengths[0])
    return (right[:rank].T / strengths[:rank]) @ left[:, :rank].T
