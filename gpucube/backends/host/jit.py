"""Numba, as all loops use it."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba


def digest(backends: Path) -> str:
    """Of all the source that loops may be made from."""
    files = [
        *backends.glob("host/*.py"),
        *backends.glob("numpy/*.py"),
        *backends.glob("protocol.py"),
    ]
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()[:10]


_SOURCE = digest(Path(__file__).parents[1])


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first use, cache on disk, and release the GIL."""
    # Numba names the cache after this. By itself it would miss an upgrade of a loop's helpers.
    function.__qualname__ += f"_{_SOURCE}"
    loop = numba.njit(function, nogil=True, error_model="numpy", **options)
    with suppress(RuntimeError):  # no folder can be written, so each process compiles anew
        loop.enable_caching()
    return loop
