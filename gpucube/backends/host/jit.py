"""Numba, as all loops use it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first use, cache on disk, and release the GIL."""
    loop = numba.njit(function, nogil=True, error_model="numpy", **options)
    with suppress(RuntimeError):  # no folder can be written, so each process compiles anew
        loop.enable_caching()
    return loop
