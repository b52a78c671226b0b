"""Tables of pixels that are read a tile at a time, and the two verbs: map and reduce."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from gpucube.backends import to_host
from gpucube.backends.host.framing import fill_decoding
from gpucube.backends.protocol import (
    Array,
    Backend,
    Decoding,
    Memory,
    Tile,
    real_dtype,
    shift_dtype,
)
from gpucube.cube import Cube
from gpucube.engine.budget import Budget, Plan
from gpucube.engine.passes import run_pass, with_room
from gpucube.engine.state import Notes, PerPixel
from gpucube.engine.steps import Mapping, Reduction, uploaded
from gpucube.layout import pieces

Numbers = range | np.ndarray  # pixel numbers, in the order of `Cube.order`
# Of the free room. Some is left for smaller arrays derived later, which save more for each byte.
_SHARE = 0.75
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
        if not self._kept or _last(numbers) >= len(self._kept.values):
            return self._read(numbers, as_table)
        values, valid, *_ = self._kept
        rows = slice(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers
        return Tile(values[rows], None if valid is None else valid[rows], int(numbers[0]))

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
        self.budget.may_evict(owner)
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
        cube, wide, wanted = self.cube, shift_dtype(self.dtype), np.empty((5, len(bands)))
        shift, rest = np.empty(len(bands), wide), np.empty((2, len(bands)), self.real)
        for row, values in enumerate((bands, centre, unit, cube.scale, cube.offset)):
            wanted[row] = values
        fill_decoding(wanted, shift, rest)
        return Decoding(shift, rest[0], rest[1], self._nodata)

    @cached_property
    def _nodata(self) -> Any:
        with np.errstate(over="ignore"):
            nodata = self.cube.nodata
            return shift_dtype(self.dtype).type(np.nan if nodata is None else nodata)


def _last(numbers: Numbers) -> int:
    return numbers.stop - 1 if isinstance(numbers, range) else int(numbers.max())
