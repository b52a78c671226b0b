"""A value for each pixel that steps read or keep between passes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpucube.backends import on_device, to_host
from gpucube.backends.protocol import Array, Tile
from gpucube.engine.pixels import Pixels
from gpucube.layout import pieces


class PerPixel:
    """A table in the pixels' order. It stays on the backend if it fits, or travels by tile."""

    def __init__(self, pixels: Pixels, dtype: Any) -> None:
        self._backend, self._cube = pixels.backend, pixels.cube
        xp, count, self.dtype = pixels.backend.xp, pixels.cube.n_pixels, np.dtype(dtype)
        # Beside the input it is a result, or the caller's own, and no limit applies.
        beside_input = xp is np or pixels.cube.device_array is not None
        fits = beside_input or pixels.budget.reserve(self, count, self.dtype.itemsize) == count
        self.values = (xp if fits else np).empty(count, dtype)

    @classmethod
    def of(cls, pixels: Pixels, image: Array, dtype: Any) -> "PerPixel":
        """Take an array of the cube's spatial shape."""
        state = cls(pixels, dtype)
        flat = pixels.cube.order.flat(image).astype(dtype, copy=False)
        state.values = pixels.backend.xp.asarray(flat) if on_device(state.values) else to_host(flat)
        return state

    def read(self, tile: Tile) -> Array:
        rows = self.values[tile.start : tile.start + len(tile.values)]
        if self._backend.owns(rows):
            return rows
        return self._backend.load([rows[:, None]], self.dtype).reshape(-1)

    @contextmanager
    def update(self, tile: Tile) -> Iterator[Array]:
        rows = self.read(tile)
        yield rows
        if not self._backend.owns(self.values):
            run = range(tile.start, tile.start + len(rows))
            self._backend.store(rows[:, None], pieces(self.values[:, None], run))

    def image(self) -> Array:
        """The values in the cube's spatial shape, where the input lives."""
        on_host = self._cube.device_array is None
        return self._cube.order.image(to_host(self.values) if on_host else self.values)
