"""A cube's pixels as methods get them, and the tables that they make from those."""

import copy
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from gpucube.backends import to_host
from gpucube.backends.protocol import (
    Array,
    Backend,
    Memory,
    Tile,
)
from gpucube.cube import Cube
from gpucube.engine.budget import Budget
from gpucube.engine.computed import Computed
from gpucube.engine.pixels import Numbers, Pixels
from gpucube.engine.steps import Mapping
from gpucube.layout import is_table, runs

_DERIVED_SHARE = 0.95  # of the free room: such tables save the most for each byte


class Spectra(Pixels):
    """The cube's own pixels."""

    def __init__(self, cube: Cube, backend: Backend, budget: Budget, dtype: Any = None) -> None:
        super().__init__(cube, backend, budget, cube.n_bands, np.dtype(dtype or cube.tile_dtype))
        # Only a GPU has a link to cross. Behind it, a tile lands in slots and is then rearranged.
        self._travels = backend.xp is not np and cube.device_array is None
        n_copies = 2 if self._travels else int(cube.copies_on_read)
        self.reading = self.reading.plus(Memory(n_copies * cube.n_bands * self.dtype.itemsize))
        self.shared: dict[Any, Any] = {}  # what one method found and the next can use

    def _read(self, numbers: Numbers, as_table: bool = True) -> Tile:
        parts, valid = self.cube.read(numbers), self._flags_of(numbers)
        values = None
        if not (as_table or self.cube.copies_on_read) and isinstance(numbers, range):
            values = self.backend.in_place(self._arranged, numbers, self.dtype)
        values = self.backend.load(parts, self.dtype) if values is None else values
        return Tile(values, valid, int(numbers[0]))

    @cached_property
    def _arranged(self) -> Any:
        return self.cube.order.arrange(self.cube.stored())

    def expect_passes(self, are_few: bool = False) -> None:
        """Say that several passes follow, so that pixels are uploaded or decompressed once."""
        if (self._travels or self.cube.slab_bytes) and self._kept is None:
            label = "Uploading" if self._travels else "Loading"
            self._keep(label, self.plan(Memory()), self.cube.valid is not None)

    def keep(self) -> None:
        """Say that many passes follow, so that even rearranging the pixels each time would tell."""
        if self._kept is not None:
            return
        parts = [] if self.cube.copies_on_read else self.cube.read(range(self.count))
        if self._travels or not is_table(parts, self.dtype):
            self._keep("Loading", self.plan(Memory()), self.cube.valid is not None)
        elif (
            self.cube.valid is None and isinstance(parts[0], np.ndarray) and parts[0].flags.aligned
        ):
            self._kept = self._read(range(self.count))  # a view, which is quicker to slice

    def on_host(self, numbers: Numbers) -> np.ndarray:
        """Return a few pixels in float64, with NaN where there is no value."""
        tile = self._with_room(partial(self.tile, numbers))
        spectra = self.cube.physical(to_host(tile.values))
        if tile.valid is not None:
            spectra[~to_host(tile.valid)] = np.nan
        return spectra

    def in_float64(self) -> "Spectra":
        """The same pixels, for the few computations that float32 would spoil."""
        return self if self.dtype == np.float64 else _Widened(self)

    def divided(self, units: np.ndarray) -> "Spectra":
        """The same pixels, with each band divided by its unit. It costs nothing."""
        return _Rescaled(self, self._cube_in(units))

    def _cube_in(self, units: np.ndarray) -> Cube:
        cube = copy.copy(self.cube)
        cube.scale, cube.offset = cube.scale / units, cube.offset / units
        return cube

    def without(self, step: Mapping) -> "Spectra":
        """Mask the pixels for which a step of width 1 gives anything but 0."""
        return _Masked(self, self.derive(step))

    def subset(self, numbers: np.ndarray) -> "Spectra":
        """Some of the pixels, as a table of their own. What fits stays resident."""
        return _Subset(self, numbers)

    def through(self, step: Mapping, bands: Cube | None = None) -> "Spectra":
        """A mapping's result as a cube for another method. Each pass computes it afresh.

        `bands` describes the result's. If it is a cube that is computed so, it is that cube.
        """
        return _Derived(self, step, bands)

    def differences(self, step: Mapping, offset: tuple[int, ...]) -> "Spectra":
        """A mapping's result less that of the neighbour at an offset, in no particular order.

        The image must have room for one such pair.
        """
        return _Differences(self, step, offset)

    @property
    def stages(self) -> list[tuple[Mapping, np.dtype]]:
        """The steps that lead here from a stored cube, each with the dtype that it computes in."""
        return []

    def _flags_of(self, numbers: Numbers) -> Array | None:
        flags = self.cube.flags(numbers)
        return None if flags is None else self.backend.load(flags, np.dtype(bool)).reshape(-1)

    def derive(self, step: Mapping) -> "Spectra":
        """The same, but what fits stays resident."""
        derived = _Derived(self, step)
        derived._keep(step.label, self.plan_mapping(step), masked=False, share=_DERIVED_SHARE)
        return derived

    def lazy(self, step: Mapping) -> Any:
        """A mapping's result as a lazy array, where the input is one; or else None."""

    def with_table(self, step: Mapping, chosen: np.ndarray, function: Callable[..., Any]) -> Any:
        """Call `function(backend, table)` in one place. `table()` gives it what `gather` would."""
        return function(self.backend, partial(self.gather, step, chosen))

    def gather(self, step: Mapping, chosen: np.ndarray, layout: str = "C") -> Array:
        """A mapping's result for the flagged pixels, as one table on the backend."""
        xp, at = self.backend.xp, 0
        table = xp.empty((int(np.count_nonzero(chosen)), step.width), self.real, order=layout)
        with closing(self.each(step)) as tiles:
            for rows, part in tiles:
                if not chosen[rows].all():
                    part = part.take(xp.asarray(np.flatnonzero(chosen[rows])), axis=0)
                table[at : at + len(part)] = part
                at += len(part)
        return table


class _Derived(Spectra):
    def __init__(self, source: Spectra, step: Mapping, bands: Cube | None = None) -> None:
        is_itself = bands is not None and bands.computation
        cube = (
            bands
            if bands is not None and is_itself
            else Computed(source.cube, step.width, source.real, bands)
        )
        Pixels.__init__(self, cube, source.backend, source.budget, step.width, source.real)
        self._source, self._step = source, source._ready(step)
        self.shared, self._most_pixels = {}, min(source._most_pixels, step.most_pixels)
        self._piece = source.plan_mapping(step).tile_pixels
        piece = source.reading.plus(step.memory(self.backend))
        self.reading = self.reading.plus(Memory(0, piece.per_pixel * self._piece + piece.fixed))

    def _read(self, numbers: Numbers, as_table: bool = True) -> Tile:
        out = self.backend.xp.empty((len(numbers), self.width), self.dtype)
        for part in runs(len(numbers), self._piece):
            rows = slice(part.start, part.stop)
            tile = self._source.tile(own := numbers[rows], self._step.needs_table)
            tile = tile if isinstance(own, range) else tile._replace(numbers=own)
            self._step(self.backend, tile, out[rows])
        return Tile(out, self._flags_of(numbers), int(numbers[0]))

    @property
    def stages(self) -> list[tuple[Mapping, np.dtype]]:
        return [*self._source.stages, (self._step, self.dtype)]

    def expect_passes(self, are_few: bool = False) -> None:
        if not are_few and any(step.is_costly for step, _ in self.stages):
            self.keep()
        else:
            self._source.expect_passes(are_few)

    def keep(self) -> None:
        if self._kept is None:
            self._keep(self._step.label, self.plan(Memory()), self.cube.valid is not None)


class _Differences(_Derived):
    """All pairs are equally far apart in their numbers. Those that cross an edge are not valid."""

    def __init__(self, source: Spectra, step: Mapping, offset: tuple[int, ...]) -> None:
        super().__init__(source, step)
        ends = np.array([np.maximum(offset, 0), np.maximum(np.negative(offset), 0)])
        there, here = source.cube.order.numbers(tuple(ends.T)).tolist()
        self._offset = offset if there > here else tuple(-along for along in offset)
        self._gap = abs(there - here)
        self.count -= self._gap
        self.reading = self.reading.plus(Memory(self.width * self.dtype.itemsize + 48))

    def _read(self, numbers: Numbers, as_table: bool = True) -> Tile:
        assert isinstance(numbers, range)
        xp, order = self.backend.xp, self.cube.order
        values = super()._read(numbers).values
        values -= super()._read(range(numbers.start + self._gap, numbers.stop + self._gap)).values
        inside = xp.full(len(numbers), True, bool)
        places = order.coordinates(xp.arange(len(numbers)) + numbers.start)
        for place, along, size in zip(places, self._offset, order.shape, strict=True):
            inside &= (place >= -along) & (place < size - along)
        return Tile(values, inside, numbers.start)


class _Subset(Spectra):
    def __init__(self, source: Spectra, numbers: np.ndarray) -> None:
        super().__init__(source.cube, source.backend, source.budget, source.dtype)
        self._source, self._numbers, self.count = source, numbers, len(numbers)
        self.reading = source.reading.plus(Memory(self.width * self.dtype.itemsize + 32))
        self._keep("Sampling", self.plan(Memory()), source.cube.valid is not None)

    def _read(self, numbers: Numbers, as_table: bool = True) -> Tile:
        rows = slice(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers
        return self._source.tile(self._numbers[rows])._replace(start=int(numbers[0]))


class _Rescaled(Spectra):
    def __init__(self, source: Spectra, cube: Cube) -> None:
        super().__init__(cube, source.backend, source.budget, source.dtype)
        self._source, self.reading, self._most_pixels = source, source.reading, source._most_pixels

    def _read(self, numbers: Numbers, as_table: bool = True) -> Tile:
        return self._source.tile(numbers, as_table)

    def expect_passes(self, are_few: bool = False) -> None:
        self._source.expect_passes(are_few)


class _Widened(Spectra):
    def __init__(self, source: Spectra) -> None:
        super().__init__(source.cube, source.backend, source.budget, np.float64)
        self._source, self.reading = source, source.reading.plus(Memory(8 * self.width))

    def _read(self, numbers: Numbers, as_table: bool = True) -> Tile:
        values, valid, start, _ = self._source.tile(numbers)
        return Tile(values.astype(np.float64), valid, start)

    @property
    def stages(self) -> list[tuple[Mapping, np.dtype]]:
        return [*self._source.stages, (_Copy(self.width), self.dtype)]


@dataclass(frozen=True)
class _Copy(Mapping):
    needs_table = True
    width: int

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        out[...] = tile.values


class _Masked(Spectra):
    def __init__(self, source: Spectra, flags: Pixels) -> None:
        super().__init__(source.cube, source.backend, source.budget)
        self._source, self._flags = source, flags
        self.reading = source.reading.plus(flags.reading)

    def _read(self, numbers: Numbers, as_table: bool = True) -> Tile:
        values, valid, start, _ = self._source.tile(numbers, as_table)
        unflagged = self._flags.tile(numbers).values[:, 0] == 0
        return Tile(values, unflagged if valid is None else unflagged & valid, start)

    def expect_passes(self, are_few: bool = False) -> None:
        self._source.expect_passes(are_few)
