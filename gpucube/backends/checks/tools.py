"""What the checks share."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpucube.backends.protocol import Array, Backend

Pairs = Iterator[tuple[Any, Any]]  # what the backend found, and what was expected


def blank(backend: Backend, shape: Any, dtype: Any) -> Array:
    """An output that is wrong wherever nothing writes to it."""
    return backend.xp.asarray(np.full(shape, -12345, dtype))


def moved(backend: Backend, tables: Any) -> Any:
    """A dataclass with its arrays on the backend."""
    arrays = {name: own for name, own in vars(tables).items() if isinstance(own, np.ndarray)}
    return dataclasses.replace(tables, **{n: backend.xp.asarray(a) for n, a in arrays.items()})
