"""What steps read, or keep from pass to pass, for each pixel. `Pixels` hands these out."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpucube.backends import beside, on_device, to_host
from gpucube.backends.protocol import Array, Backend, Memory, Tile
from gpucube.engine.steps import Mapping
from gpucube.layout import pieces

if TYPE_CHECKING:
    from gpucube.engine.pixels import Pixels


class PerPixel:
    """A value or a row for each pixel. It stays on the backend if it fits, or travels by tile."""

    def __init__(self, pixels: "Pixels", dtype: Any, image: Array | None = None) -> None:
        self._backend, self._cube, self._first = pixels.backend, pixels.cube, pixels.first
        self._dtype, xp = np.dtype(dtype), pixels.backend.xp
        row = () if image is None else image.shape[len(self._cube.order.shape) :]
        # Beside the input it is a result, or the caller's own, and no limit applies.
        fits = xp is np or self._cube.device_array is not None
        size = self._dtype.itemsize * (row[0] if row else 1)
        fits = fits or pixels.budget.reserve(self, pixels.count, size) == pixels.count
        try:
            self.values = self._made(xp if fits else np, image)
        except pixels.backend.shortages:
            self.values = self._made(np, image)

    def _made(self, xp: Any, image: Array | None) -> Array:
        if image is None:
            return xp.empty(self._cube.n_pixels, self._dtype)
        flat = self._cube.order.flat(image).astype(self._dtype, copy=False)
        return to_host(flat) if xp is np else xp.asarray(flat)

    def fill(self, value: Any) -> None:
        self.values.fill(value)

    def _run(self, tile: Tile) -> range:
        return range(tile.start - self._first, tile.start - self._first + len(tile.values))

    def read(self, tile: Tile) -> Array:
        run = self._run(tile)
        rows = self.values[run.start : run.stop]
        if self._backend.owns(rows):
            return rows
        return self._backend.load([rows.reshape(len(run), -1)], self._dtype).reshape(rows.shape)

    @contextmanager
    def update(self, tile: Tile) -> Iterator[Array]:
        """The tile's values change only if the block succeeds, so that it may be tried again."""
        rows = self.read(tile)
        draft = rows.copy() if on_device(self.values) else rows
        yield draft
        if not self._backend.owns(self.values):
            self._backend.store(draft[:, None], pieces(self.values[:, None], self._run(tile)))
        elif draft is not rows:
            rows[...] = draft

    def image(self, again: Mapping) -> Array:
        """The values in the cube's shape, where the input lives. `again` would compute them."""
        with beside(self._cube.device_array) as xp:
            return self._cube.order.image(
                xp.asarray(to_host(self.values) if xp is np else self.values)
            )


class Notes:
    """An array for each tile that the budget has room for. The first pass writes it for good."""

    def __init__(self, pixels: "Pixels", n_pixels: int, arrays: Any = None) -> None:
        self._backend, self.n_pixels = pixels.backend, n_pixels
        self.arrays: dict[tuple[int, int], Array] = dict(arrays or {})

    def of(self, tile: Tile, shape: tuple[int, ...], dtype: Any) -> tuple[Array, bool] | None:
        """The tile's array, and whether it has been written."""
        key = tile.start, len(tile.values)
        if sum(key) > self.n_pixels:
            return None
        is_written = key in self.arrays  # a pass visits each tile once
        if not is_written:
            try:
                self.arrays[key] = self._backend.xp.empty(shape, dtype)
            except self._backend.shortages:
                self.forget()
                return None
        return self.arrays[key], is_written

    def forget(self) -> None:
        self.arrays, self.n_pixels = {}, 0


@dataclass(frozen=True)
class LookedUp(Mapping):
    """A result that is known already."""

    label = "Writing"
    is_looked_up = True
    image: PerPixel
    width: int
    own_dtype: np.dtype

    def out_dtype(self, real: np.dtype) -> np.dtype:
        return self.own_dtype

    def memory(self, backend: Backend) -> Memory:
        return Memory(24 * self.width)

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        out[...] = self.image.read(tile)
