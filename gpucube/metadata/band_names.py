"""Wavelengths that a file gives only in its bands' names."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpucube.metadata import names

_LEAST_WHOLE = 100  # whole numbers below it, without a unit, are those of bands or classes


def axis_of(band_names: Sequence[str] | np.ndarray | None) -> dict[str, Any]:
    """A cube's arguments, from names such as "450.5 nm" or "Band 1 (450.5 Nanometers)"."""
    if band_names is None or not len(band_names):
        return {}
    axis, units = names.axis_in([str(name).rpartition("(")[2] for name in band_names])
    if not np.isfinite(axis).all() or len(np.unique(axis)) < len(axis):
        return {}
    is_count = not (axis % 1).any() and axis.min() < _LEAST_WHOLE
    is_ordered = abs(np.sign(np.diff(axis)).sum()) > 0.8 * (len(axis) - 1)  # detectors overlap
    if not units and (is_count or not is_ordered):
        return {}
    return {"wavelengths": axis, "wavelength_units": units}
