"""Carries spectra onto evenly spaced knots and back, so that a filter sees any sampling alike."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline

_LEAST_REACH = 1.5  # bands: each knot then has two or more to draw its line through


def onto_knots(n_bands: int, n_knots: int, reach: float) -> Any:
    """A (knots, bands) matrix: the straight line that fits the bands within `reach` knots."""
    if n_bands < 3:
        return sparse.eye_array(n_bands)
    knots, step = np.linspace(0, n_bands - 1, n_knots, retstep=True)
    width = max(reach * step, _LEAST_REACH)
    near = np.ceil(knots - width).astype(int)[:, None] + np.arange(int(2 * width) + 1)
    offsets = near - knots[:, None]
    weights = (1 - np.abs(offsets) / width).clip(0) * ((near >= 0) & (near < n_bands))
    first, second = ((weights * offsets**power).sum(axis=1, keepdims=True) for power in (1, 2))
    weights *= second - first * offsets
    weights /= weights.sum(axis=1, keepdims=True)
    at = np.nonzero(weights)
    return sparse.coo_array((weights[at], (at[0], near[at])), (n_knots, n_bands))


def onto_bands(n_bands: int, n_knots: int) -> Any:
    """A (bands, knots) matrix that interpolates linearly."""
    if n_bands < 3:
        return sparse.eye_array(n_bands)
    knots = np.pad(np.linspace(0, n_bands - 1, n_knots), 1, "edge")
    return BSpline.design_matrix(np.arange(float(n_bands)), knots, 1)
