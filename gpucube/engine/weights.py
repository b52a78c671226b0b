"""`sample_weight` as users pass it."""

import math
from typing import Any

import numpy as np

from gpucube.backends import to_host
from gpucube.cube import Cube
from gpucube.errors import InputError


def image_of_weights(given: Any, cube: Cube) -> tuple[np.ndarray | None, float]:
    """Return weights of the spatial shape, and the power of two that was divided out of them."""
    if given is None:
        return None, 1.0
    if cube.part_shapes and isinstance(given, list | tuple) and len(given) == len(cube.part_shapes):
        pairs = zip(given, cube.part_shapes, strict=True)
        given = np.concatenate([_shaped(*pair).reshape(-1) for pair in pairs])
    weights = _shaped(given, cube.shape[:-1])
    if not 0 <= weights.min() <= weights.max() < np.inf:
        raise InputError("sample_weight must be finite and not negative.")
    unit = 2.0 ** (math.frexp(float(weights.max()))[1] - 1)
    return weights / unit, unit


def _shaped(given: Any, spatial: tuple[int, ...]) -> np.ndarray:
    weights = to_host(given)
    if weights.dtype.kind not in "biuf" or weights.shape not in (
        (),
        spatial,
        (math.prod(spatial),),
    ):
        raise InputError(
            f"sample_weight must be numbers of shape {spatial}, "
            f"not {weights.dtype} {weights.shape}."
        )
    return np.broadcast_to(weights.reshape(spatial if weights.ndim else ()), spatial)
