"""A file as a Dask array, whose blocks the workers read for themselves."""

import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gpucube.cube import Cube
from gpucube.errors import BackendError, FormatError, InputError, cause_of

INSTALL = 'install gpucube with its "dask" extra'


class _Reopened:
    """Each block gets a memory map of its own, whose pages leave the worker when it is done."""

    def __init__(self, path: Path, reopen: Callable[[Path], Cube], cube: Cube) -> None:
        self._path, self._reopen = path.absolute(), reopen
        self.shape, self.dtype, self.ndim = cube.shape, cube.dtype, cube.ndim
        self.chunks = (*cube.chunk_shape, cube.n_bands) if cube.slab_bytes else None

    def __getitem__(self, key: Any) -> np.ndarray:
        try:
            cube = self._reopen(self._path)
        except FileNotFoundError:
            message = f"A worker cannot find {self._path}: all must see it under that name."
            raise FormatError(message) from None
        if (cube.shape, cube.dtype) != (self.shape, self.dtype):
            raise FormatError(f"{self._path} has changed since it was opened: open it again.")
        return np.asarray(cube.unread()[key if isinstance(key, tuple) else (key,)])


def in_blocks(cube: Cube, chunks: Any, path: Path, reopen: Callable[[Path], Cube] | None) -> Cube:
    """Without `reopen`, the values are in memory already, and travel from here."""
    try:
        import dask.array
    except ImportError:
        raise BackendError(f"chunks needs Dask: {INSTALL}.") from None
    if isinstance(chunks, tuple | list):
        sizes = [*chunks, -1][: cube.ndim]
    else:
        sizes = [chunks if axis in cube.order.axes[:1] else -1 for axis in range(cube.ndim)]
    try:
        array = dask.array.from_array(
            _Reopened(path, reopen, cube) if reopen else cube.stored(),
            tuple(sizes),
            name=f"gpucube_reading-{uuid.uuid4().hex}",
            fancy=False,
            meta=np.empty(0, cube.dtype),
            inline_array=True,
        )
    except (TypeError, ValueError, ZeroDivisionError) as error:
        raise InputError(
            f'chunks must be "auto", a size such as "64MB", a number of lines or a spatial shape, '
            f"not {chunks!r} ({cause_of(error)})."
        ) from None
    return cube.with_values(array)
