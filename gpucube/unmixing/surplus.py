"""Which components of an MCR-ALS fit the data do not support."""

import numpy as np

from gpucube.decomposition.noise import noise_edge
from gpucube.unmixing.als import Iterate

_MARGIN = 1.5


def dead_components(
    fit: Iterate, is_given: np.ndarray, weights: np.ndarray, least_misfit: float
) -> np.ndarray:
    """Those that carry nothing, and those that add no more to the others than noise would.

    A fit that was held back leaves more than the noise, which `least_misfit` then gives.
    """
    sums, (count, n_bands) = fit.sums, fit.base.shape
    overlaps = (fit.base * weights**2) @ fit.base.T
    freedom = max(sums.n_pixels - count, 1) * max(n_bands - count, 1)
    noise = sums.n_pixels * noise_edge(
        min(sums.error, least_misfit**2 * sums.power) / freedom, n_bands, sums.n_pixels
    )
    floor = max(_MARGIN * noise, 4 * fit.eps * sums.power)
    n_needed = int(np.sum(np.linalg.eigvals(sums.gram @ overlaps).real > floor))
    # A spectrum of zeros is in use if closure gives it amounts, but it adds no direction either.
    alive = sums.gram.diagonal() * overlaps.diagonal() > 0
    while alive.sum() > n_needed and (alive & ~is_given).any():
        own = _own_parts(sums.gram, alive, fit.eps) * _own_parts(overlaps, alive, fit.eps)
        alive[np.flatnonzero(alive)[np.where(is_given[alive], np.inf, own).argmin()]] = False
    return np.flatnonzero(~alive)


def _own_parts(gram: np.ndarray, chosen: np.ndarray, eps: float) -> np.ndarray:
    """The squared length of each chosen vector that the others do not span."""
    gram = gram[np.ix_(chosen, chosen)]
    sizes = np.sqrt(gram.diagonal())
    inverse = np.linalg.inv(gram / np.outer(sizes, sizes) + 16 * eps * np.eye(len(gram)))
    return sizes**2 / inverse.diagonal()
