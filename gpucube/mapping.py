"""Memory maps that hold no file open, so that thousands of cubes can be mapped at once."""

import math
import mmap
import sys
from pathlib import Path
from typing import IO, Any

import numpy as np

_CAN_LET_GO = sys.version_info >= (3, 15) or (
    sys.version_info >= (3, 13) and sys.platform != "win32"
)


class _Map(mmap.mmap):
    filename: Path | None = None


def mapped(
    path: Path, dtype: Any, shape: tuple[int, ...], offset: int = 0, **layout: Any
) -> np.ndarray:
    """Read-only. `layout` is the `order` or the `strides` of `numpy.ndarray`."""
    with path.open("rb") as file:
        whole = _whole(file, mmap.ACCESS_READ)
    whole.filename = path.resolve()
    if offset + math.prod(shape) * np.dtype(dtype).itemsize > len(whole):
        raise ValueError(f"its {len(whole)} bytes are too few for the shape {shape}")
    if np.dtype(dtype).hasobject or min(shape, default=0) < 0:
        raise ValueError(f"it holds {np.dtype(dtype)} in the shape {shape}")
    return np.ndarray(shape, dtype, whole, offset, **layout)


def scratch(file: IO[bytes], dtype: Any, shape: tuple[int, ...]) -> np.ndarray:
    """To write to. It outlives the file's name and descriptor."""
    file.truncate(math.prod(shape) * np.dtype(dtype).itemsize)
    return np.ndarray(shape, dtype, _whole(file, mmap.ACCESS_WRITE))


def _whole(file: IO[bytes], access: int) -> _Map:
    options: Any = {"trackfd": False} if _CAN_LET_GO else {}
    return _Map(file.fileno(), 0, access=access, **options)


def mapped_files(array: Any) -> tuple[Path, ...]:
    while isinstance(array, np.ndarray | _Map):
        if isinstance(array, np.memmap | _Map) and array.filename:
            return (Path(array.filename),)
        array = getattr(array, "base", None)
    return ()
