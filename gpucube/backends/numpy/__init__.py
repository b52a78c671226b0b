"""The CPU backend: BLAS and Numba loops, one tile to a thread."""
