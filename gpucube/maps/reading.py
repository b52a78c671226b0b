"""Maps as users pass them: arrays of any backend, cubes or paths."""

import os
from typing import Any

import numpy as np

from gpucube import io
from gpucube.engine.opening import is_multiset
from gpucube.engine.parameters import numbers
from gpucube.errors import InputError


def as_list(maps: Any, least: int) -> list[Any]:
    """From a list, or from an array that stacks them along its first axis."""
    if (
        not (isinstance(maps, list | tuple) or (isinstance(maps, np.ndarray) and maps.ndim > 2))
        or len(maps) < least
    ):
        raise InputError(f"maps must be a list of at least {least} maps.")
    return list(maps)


def as_map(given: Any) -> np.ndarray:
    """In float64, with NaN for no-data."""
    if is_multiset(given):
        raise InputError("Expected one map, and got a list of them: pass one at a time.")
    given = io.open(given) if isinstance(given, str | os.PathLike) else given
    values = numbers(given, "A map", allow_infinity=True)
    if not values.size:
        raise InputError(f"A map must hold values, and this one has the shape {values.shape}.")
    return np.where(np.isfinite(values), values, np.nan)


def as_image(given: Any) -> tuple[np.ndarray, bool]:
    """A (rows, columns, components) map, and whether it came without the last axis."""
    values = as_map(given)
    if values.ndim not in (2, 3):
        raise InputError(
            f"A map must be (rows, columns) or (rows, columns, components), not {values.shape}."
        )
    return np.atleast_3d(values), values.ndim == 2
