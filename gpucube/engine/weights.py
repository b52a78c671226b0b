"""`sample_weight` as users pass it."""

import math
from typing import Any

import numpy as np

from gpucube.alignment import aligned_image
from gpucube.backends import to_host
from gpucube.cube import Cube
from gpucube.engine.joined import Joined
from gpucube.errors import InputError


def image_of_weights(given: Any, cube: Cube) -> tuple[np.ndarray | None, float]:
    """Return weights of the spatial shape, and the power of two that was divided out of them."""
    if given is None:
        return None, 1.0
    if (
        isinstance(cube, Joined)
        and isinstance(given, list | tuple)
        and len(given) == len(cube.members)
    ):
        pairs = zip(given, cube.members, strict=True)
        given = np.concatenate([_shaped(*pair).reshape(-1) for pair in pairs])
    weights = _shaped(given, cube)
    if not 0 <= weights.min() <= weights.max() < np.inf:
        raise InputError("sample_weight must be finite and not negative.")
    unit = 2.0 ** (math.frexp(float(weights.max()))[1] - 1)
    return weights / unit, unit


def _shaped(given: Any, cube: Cube) -> np.ndarray:
    weights, spatial = to_host(aligned_image(given, cube, "sample_weight")), cube.shape[:-1]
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
