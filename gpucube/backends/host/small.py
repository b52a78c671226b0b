"""Algebra on matrices so small that NumPy's checks would take longer than LAPACK does."""

import numpy as np
from scipy.linalg import lapack


def qr(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The reduced factors, in float64."""
    rank = min(matrix.shape)
    if not 0 < rank <= 32:  # beyond, the blocked algorithm pays
        return np.linalg.qr(matrix)
    packed, reflectors, *_ = lapack.dgeqrf(matrix)
    basis = lapack.dorgqr(packed[:, :rank], reflectors)[0]
    return basis, packed[:rank] * (np.arange(rank)[:, None] <= np.arange(matrix.shape[1]))
