"""Tables of pixels that are read a tile at a time, and the two verbs: map and reduce."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from functools import partial
from typing import Any

import numpy as np

from gpucube.backends import to_host
from gpucube.backends.protocol import (
    Array,
    Backend,
    Decoding,
    Memory,
    Tile,
    real_dtype,
    shift_dtype,
)
from gpucube.caching import cached
from gpucube.cube import Cube
from gpucube.engine.budget import Budget, Plan
from gpucube.engine.computed import Computed
from gpucube.engine.passes import run_pass, with_room
from gpucube.engine.state import Notes, PerPixel
from gpucube.engine.steps import Mapping, Reduction, uploaded
from gpucube.layout import is_table, pieces, runs

Numbers = range | np.ndarray  # pixel numbers, in the order of `Cube.order`
# Of the free room. Some is left for smaller arrays derived later, which save more for each byte.
_SHARE, _DERIVED_SHARE = 0.75, 0.95
# Three copies of a tile that the link's slots hold twice, so the next can cross during its kernels.
_TRAVELLING_BYTES = 384 << 20


class Pixels(ABC):
    """A (pixels, width) table that belongs to a cube, for the length of one call."""

    first = 0  # the number that steps see for its first pixel: on a cluster, it is one block
    _most_pixels = Mapping.most_pixels
    _travels = False  # whether its values cross the link to a GPU

    def __init__(
        self, cube: Cube, backend: Backend, budget: Budget, width: int, dtype: np.dtype
    ) -> None:
        self.cube, self.backend, self.budget = cube, backend, budget
        self.width, self.dtype, self.real = width, dtype, real_dtype(dtype)
        self.reading = Memory(width * dtype.itemsize + 1)
        self.count = cube.n_pixels
        self._kept: Tile | None = None

    @property
    def backend_name(self) -> str:
        return self.backend.name

    @abstractmethod
    def _read(self, numbers: Numbers, as_table: bool = True) -> Tile: ...

    def tile(self, numbers: Numbers, as_table: bool = True) -> Tile:
        if self._kept and isinstance(numbers, range) and numbers.stop <= len(self._kept.values):
            values, valid, _ = self._kept
            rows = slice(numbers.start, numbers.stop)
            return Tile(values[rows], None if valid is None else valid[rows], numbers.start)
        return self._read(numbers, as_table)

    def plan(self, step: Memory, factor: int = 1) -> Plan:
        most = _TRAVELLING_BYTES if self._travels else 0
        return self.budget.plan(self.count, self.reading, step, factor, most)

    def reduce(self, step: Reduction) -> list[np.ndarray]:
        """Merge a step's partial results in tile order, and bring them to the host."""
        backend, ready = self.backend, self._ready(step)
        plan = self.plan(step.memory(backend), step.tile_factor)
        partials = self._run(
            step.label, lambda run: ready(backend, self.tile(run, step.needs_table)), plan
        )
        with closing(partials):
            total = next(partials)[1]
            for _, part in partials:
                total = ready.merge(backend, total, part)
        return [to_host(array) for array in total]

    def map(self, step: Mapping, *targets: Any) -> None:
        """Write a step's result to arrays of the cube's spatial shape, which share its columns."""
        self._map(step, [self.cube.order.arrange(target) for target in targets])

    def _map(self, step: Mapping, arranged: list[Any]) -> None:
        backend, ready, first = self.backend, self._ready(step), arranged[0]
        direct = (
            len(arranged) == 1 and backend.owns(first) and first.dtype == step.out_dtype(self.real)
        )
        direct = direct and first.ndim == 2 and first.flags.c_contiguous

        def job(run: range) -> None:
            if direct:
                return ready(backend, self.tile(run, step.needs_table), first[run.start : run.stop])
            table = ready.new(backend, self.tile(run, step.needs_table), self.real)
            for target in arranged:
                backend.store(table[:, : target.shape[-1]], pieces(target, run))
                table = table[:, target.shape[-1] :]

        deque(self._run(step.label, job, self.plan_mapping(step)), 0)

    def apply(self, step: Mapping, numbers: np.ndarray) -> np.ndarray:
        """A mapping's result for a few pixels, on the host."""
        ready = self._ready(step)
        return self._with_room(
            lambda: to_host(ready.new(self.backend, self.tile(numbers), self.real))
        )

    def collect(self, step: Mapping) -> np.ndarray:
        """A mapping's result as a table on the host."""
        table = np.empty((self.count, step.width), step.out_dtype(self.real))
        self._map(step, [table])
        return table

    def each(self, step: Mapping) -> Generator[tuple[slice, Array], None, None]:
        """Yield the rows of each tile in turn, with a mapping's result for them."""
        ready = self._ready(step)

        def job(run: range) -> Array:
            return ready.new(self.backend, self.tile(run, step.needs_table), self.real)

        with closing(self._run(step.label, job, self.plan_mapping(step))) as tables:
            for run, table in tables:
                yield slice(run.start, run.stop), table

    def plan_mapping(self, step: Mapping) -> Plan:
        result = Memory(step.width * step.out_dtype(self.real).itemsize)
        plan = self.plan(step.memory(self.backend).plus(result), step.tile_factor)
        return plan._replace(tile_pixels=min(plan.tile_pixels, step.most_pixels, self._most_pixels))

    def per_pixel(self, dtype: Any) -> PerPixel:
        """A value for each pixel, which steps change from pass to pass."""
        return PerPixel(self, dtype)

    def given(self, image: Array, dtype: Any) -> PerPixel:
        """An array of the cube's spatial shape, or with one more axis, for steps to read."""
        return PerPixel(self, dtype, image)

    def notes(self, bytes_per_pixel: int) -> Notes:
        owner = Notes(self, 0)
        owner.n_pixels = self.budget.reserve(owner, self.count, bytes_per_pixel)
        return owner

    def _with_room(self, call: Callable[[], Any]) -> Any:
        return with_room(self.backend, self.budget, call)

    def _ready(self, step: Any) -> Any:
        return self._with_room(partial(uploaded, step, self.backend))

    def _keep(self, label: str, plan: Plan, masked: bool, share: float = _SHARE) -> None:
        size = self.width * self.dtype.itemsize + masked
        count = self.budget.reserve(self, self.count, size, share=share)
        while count:
            with suppress(*self.backend.shortages):
                self._kept = self._first_pixels(count, label, plan, masked)
                return self.budget.may_evict(self)
            self.budget.restore_tiles()
            count //= 2

    def _first_pixels(self, count: int, label: str, plan: Plan, masked: bool) -> Tile:
        values = self.backend.xp.empty((count, self.width), self.dtype)
        valid = self.backend.xp.empty(count, bool) if masked else None

        def job(run: range) -> None:
            tile = self._read(run)
            values[run.start : run.stop] = tile.values
            if valid is not None:
                valid[run.start : run.stop] = tile.valid

        deque(run_pass(self.backend, self.budget, label, job, plan, count, is_optional=True), 0)
        return Tile(values, valid, 0)

    def forget(self) -> None:
        self._kept = None

    def _run(self, label: str, job: Callable[[range], Any], plan: Plan) -> Any:
        return run_pass(self.backend, self.budget, label, job, plan, self.count)

    def decoding(self, bands: np.ndarray, centre: Any = 0.0, unit: Any = 1.0) -> Decoding:
        """Make stored values read as `(value - centre) / unit` in the given bands."""
        scale, offset, nodata = self._meaning()
        centre, unit = np.where(bands, centre, 0.0), np.where(bands, unit, 1.0)
        wide = shift_dtype(self.dtype)
        shift = ((centre - offset) / np.where(scale, scale, 1.0)).astype(wide)
        gain = np.where(bands, scale / unit, 0.0).astype(self.real)
        rounding = ((shift * scale + offset - centre) / unit).astype(self.real)
        with np.errstate(over="ignore"):
            return Decoding(shift, gain, rounding, wide.type(np.nan if nodata is None else nodata))

    def _meaning(self) -> tuple[Any, Any, float | None]:
        return 1.0, 0.0, None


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
        parts, flags = self.cube.read(numbers)
        valid = None if flags is None else self.backend.load(flags, np.dtype(bool)).reshape(-1)
        values = None
        if not (as_table or self.cube.copies_on_read) and isinstance(numbers, range):
            values = self.backend.in_place(self._arranged, numbers, self.dtype)
        values = self.backend.load(parts, self.dtype) if values is None else values
        return Tile(values, valid, int(numbers[0]))

    @cached
    def _arranged(self) -> Any:
        return self.cube.order.arrange(self.cube.stored())

    def _meaning(self) -> tuple[Any, Any, float | None]:
        return self.cube.scale, self.cube.offset, self.cube.nodata

    def expect_passes(self) -> None:
        """Say that several passes follow, so that pixels cross the link to a GPU only once."""
        if self._travels and self._kept is None:
            self._keep("Uploading", self.plan(Memory()), self.cube.valid is not None)

    def keep(self) -> None:
        """Say that many passes follow, so that even rearranging the pixels each time would tell."""
        parts, _ = self.cube.read(range(self.count)) if not self.cube.copies_on_read else ([], None)
        if self._kept is None and (self._travels or not is_table(parts, self.dtype)):
            self._keep("Loading", self.plan(Memory()), self.cube.valid is not None)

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

    def without(self, step: Mapping) -> "Spectra":
        """Mask the pixels for which a step of width 1 gives anything but 0."""
        return _Masked(self, self.derive(step))

    def subset(self, numbers: np.ndarray) -> "Spectra":
        """Some of the pixels, as a table of their own. What fits stays resident."""
        return _Subset(self, numbers)

    def through(self, step: Mapping) -> "Spectra":
        """A mapping's result as a cube for another method. Each pass computes it afresh."""
        return _Derived(self, step)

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
    def __init__(self, source: Pixels, step: Mapping) -> None:
        cube = Computed(source.cube, step.width, source.real)
        Pixels.__init__(self, cube, source.backend, source.budget, step.width, source.real)
        self._source, self._step = source, source._ready(step)
        self.shared = {}
        self._piece, self._most_pixels = (
            source.plan_mapping(step).tile_pixels,
            min(source._most_pixels, step.most_pixels),
        )
        piece = source.reading.plus(step.memory(self.backend))
        self.reading = self.reading.plus(Memory(0, piece.per_pixel * self._piece + piece.fixed))

    def _read(self, numbers: Numbers, as_table: bool = True) -> Tile:
        out = self.backend.xp.empty((len(numbers), self.width), self.dtype)
        for part in runs(len(numbers), self._piece):
            rows = slice(part.start, part.stop)
            self._step(
                self.backend, self._source.tile(numbers[rows], self._step.needs_table), out[rows]
            )
        return Tile(out, None, int(numbers[0]))


class _Subset(Spectra):
    def __init__(self, source: Spectra, numbers: np.ndarray) -> None:
        super().__init__(source.cube, source.backend, source.budget, source.dtype)
        self._source, self._numbers, self.count = source, numbers, len(numbers)
        self.reading = source.reading.plus(Memory(self.width * self.dtype.itemsize + 32))
        self._keep("Sampling", self.plan(Memory()), source.cube.valid is not None)

    def _read(self, numbers: Numbers, as_table: bool = True) -> Tile:
        rows = slice(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers
        return self._source.tile(self._numbers[rows])._replace(start=int(numbers[0]))


class _Widened(Spectra):
    def __init__(self, source: Spectra) -> None:
        super().__init__(source.cube, source.backend, source.budget, np.float64)
        self._source, self.reading = source, source.reading.plus(Memory(8 * self.width))

    def _read(self, numbers: Numbers, as_table: bool = True) -> Tile:
        values, valid, start = self._source.tile(numbers)
        return Tile(values.astype(np.float64), valid, start)


class _Masked(Spectra):
    def __init__(self, source: Spectra, flags: Pixels) -> None:
        super().__init__(source.cube, source.backend, source.budget)
        self._source, self._flags = source, flags
        self.reading = source.reading.plus(flags.reading)

    def _read(self, numbers: Numbers, as_table: bool = True) -> Tile:
        values, valid, start = self._source.tile(numbers, as_table)
        unflagged = self._flags.tile(numbers).values[:, 0] == 0
        return Tile(values, unflagged if valid is None else unflagged & valid, start)

    def expect_passes(self) -> None:
        self._source.expect_passes()
