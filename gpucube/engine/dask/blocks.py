"""The pixels of a Dask array, as the client sees them. Each verb becomes a task for each block."""

import copy
from collections.abc import Callable, Generator
from contextlib import closing
from functools import cached_property, partial
from operator import itemgetter
from typing import Any

import dask
import dask.array as da
import dask.multiprocessing
import numpy as np

from gpucube.backends import to_host
from gpucube.backends.protocol import Array, Backend, Tile
from gpucube.cube import Cube
from gpucube.engine.budget import Budget
from gpucube.engine.dask import tasks
from gpucube.engine.dask.tasks import BlockReader, Parcel, Settings, Slot, Task
from gpucube.engine.dask.workers import Workers, unique
from gpucube.engine.pixels import Numbers
from gpucube.engine.progress import report
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Mapping, Reduction, rebuilt
from gpucube.layout import runs

_MERGED_AT_ONCE = 16
_SHARE = 0.75  # of the workers' room, since blocks do not spread evenly


class _State:
    """Stands for a `PerPixel` or for `Notes`, whose parts lie with the blocks.

    Each pass makes new parts from the last ones, so Dask can recompute those of a lost worker.
    """

    def __init__(self, resume: Callable[..., Any], parts: Any = None) -> None:
        self.resume, self.parts, self.is_carried = resume, parts, parts is None


class _Changing(_State):
    def __init__(self, pixels: "Blocks", dtype: Any) -> None:
        self._pixels, self._dtype, self.is_carried = pixels, dtype, True
        self.fill(0)

    def fill(self, value: Any) -> None:
        self.resume, self.parts = partial(tasks.resume_changing, self._dtype, value), None

    def image(self, again: Mapping) -> Array:
        return self._pixels.lazy(again)[..., 0]


class Blocks(Spectra):
    """`backend` is the client's own, for the few pixels that come to it."""

    def __init__(self, cube: Cube, backend: Backend, workers: Workers) -> None:
        super().__init__(cube, backend, workers)
        self._workers, self._order = workers, cube.order
        self._values = cube.blocks
        self._own_valid = None if cube.valid is None else self._spread(cube.valid[..., None])
        self._is_kept = False

    @property
    def backend_name(self) -> str:
        return self._workers.backend_name

    @cached_property
    def _valid(self) -> Any:
        return None if self._own_valid is None else self._own_valid.persist()

    def reduce(self, step: Reduction) -> list[np.ndarray]:
        partials = _each_of(self._tasks(tasks.reduced, step))
        merge = partial(tasks.merged, rebuilt(step, _State, lambda _: None))
        share = 1
        while len(partials) > _MERGED_AT_ONCE:
            groups = (partials[r.start : r.stop] for r in runs(len(partials), _MERGED_AT_ONCE))
            partials = [_task("merging", merge, *group) for group in groups]
            share *= _MERGED_AT_ONCE
        ends = [*self._order.starts[share:-1:share], self.count]
        return list(map(np.asarray, merge(*self._fetched(step.label, partials, ends))))

    def map(self, step: Mapping, *targets: Any) -> None:
        """The client writes: workers need not share its disks, and could not share a page."""
        boxes = self._order.boxes()
        if self._workers.client:
            for box, image in zip(boxes, self._images(step), strict=True):
                tasks.written(targets, box, image)
            return
        images = _each_of(self._tasks(tasks.mapped_on_host, step))
        writes = [
            _task("writing", partial(tasks.written, targets, box), image)
            for box, image in zip(boxes, images, strict=True)
        ]
        in_processes = (
            dask.base.get_scheduler() is dask.multiprocessing.get
        )  # they would write copies
        report(step.label, 0, self.count)
        dask.compute(*writes, scheduler="threads" if in_processes else None)
        report(step.label, self.count, self.count)

    def each(self, step: Mapping) -> Generator[tuple[slice, Array], None, None]:
        starts = self._order.starts.tolist()
        with closing(self._images(step)) as images:
            for start, stop, image in zip(starts, starts[1:], images, strict=False):
                yield slice(start, stop), image.reshape(-1, step.width)

    def collect(self, step: Mapping) -> np.ndarray:
        return np.concatenate([table for _, table in self.each(step)])

    def lazy(self, step: Mapping) -> Any:
        """It may be computed on another cluster, whose workers choose their own backend."""
        return self._mapped(step, self._workers.asked)

    def _mapped(self, step: Mapping, settings: Settings | None = None) -> Any:
        """It keeps no futures, so it stays valid after the cluster shuts down."""
        source = self._like(_values=self.cube.blocks, _valid=self._own_valid)
        return source._tasks(tasks.mapped, step, step.width, step.out_dtype(self.real), settings)

    def through(self, step: Mapping, bands: Cube | None = None) -> "Blocks":
        return Blocks(self.cube.with_bands(self._mapped(step), bands), self.backend, self._workers)

    def derive(self, step: Mapping) -> "Blocks":
        values = self._tasks(tasks.mapped_on_backend, step, step.width, self.real)
        derived = Blocks(Cube(values), self.backend, self._workers)
        derived._persist(values)
        return derived

    def differences(self, step: Mapping, offset: tuple[int, ...]) -> "Blocks":
        values = self._mapped(step)
        here = tuple(slice(max(-along, 0), -along if along > 0 else None) for along in offset)
        there = tuple(slice(max(along, 0), along if along < 0 else None) for along in offset)
        ahead = values[there].rechunk(values[here].chunks)
        return Blocks(Cube(values[here] - ahead), self.backend, self._workers)

    def without(self, step: Mapping) -> "Blocks":
        flags = self._tasks(tasks.mapped_on_host, step, 1, self.real)
        earlier = () if self._valid is None else (self._valid,)
        valid = da.map_blocks(tasks.unflagged, flags, *earlier, meta=np.empty(0, bool))
        return self._like(_valid=valid.persist(), shared={})

    def divided(self, units: np.ndarray) -> "Blocks":
        return self._like(cube=self._cube_in(units), shared={})

    def in_float64(self) -> "Blocks":
        wide = np.dtype(np.float64)
        return self if self.dtype == wide else self._like(dtype=wide, real=wide, shared={})

    def expect_passes(self, are_few: bool = False) -> None:
        if self.backend_name != "numpy":
            self.keep()

    def keep(self) -> None:
        if not (self._is_kept or (self.backend_name == "numpy" and _is_persisted(self._values))):
            self._persist(self._tasks(tasks.loaded, None, self.width, self.dtype))

    def subset(self, numbers: np.ndarray) -> Spectra:
        (values, valid, *_), own = self.tile(numbers), self.cube
        cube = Cube(values, nodata=own.nodata, valid=valid, scale=own.scale, offset=own.offset)
        return Spectra(cube, self.backend, Budget(self.backend, self._workers.limit))

    def with_table(self, step: Mapping, chosen: np.ndarray, function: Callable[..., Any]) -> Any:
        flags = self.given(self._order.image(chosen), bool)
        tables = _each_of(self._tasks(tasks.gathered, (step, flags)))
        whole = _task("whole", partial(tasks.with_whole, self._workers.settings, function), *tables)
        (result,) = self._fetched("Working on one worker", [whole], [self.count])
        return result

    def per_pixel(self, dtype: Any) -> Any:
        return _Changing(self, dtype)

    def given(self, image: Array, dtype: Any) -> Any:
        row = image.shape[len(self._order.shape) :]
        parts = self._spread(to_host(image).reshape(*self._order.shape, -1))
        return _State(partial(tasks.resume_given, dtype, row), parts.persist())

    def notes(self, bytes_per_pixel: int) -> Any:
        notes = _State(tasks.resume_notes)
        n_pixels = self.budget.reserve(notes, self.count, bytes_per_pixel)
        notes.resume = partial(tasks.resume_notes, n_pixels)
        return notes

    def _read(self, numbers: Numbers, as_table: bool = True) -> Tile:
        owners, within = self._order.locate(np.asarray(numbers))
        by_block = np.argsort(owners, kind="stable")
        wanted, firsts = np.unique(owners[by_block], return_index=True)
        blocks = _each_of(self._values)
        flags = [None] * len(blocks) if self._valid is None else _each_of(self._valid)
        picks = [
            _task("picking", tasks.picked, blocks[k], flags[k], own)
            for k, own in zip(wanted, np.split(within[by_block], firsts[1:]), strict=True)
        ]
        values, valid = map(np.concatenate, zip(*self._workers.results(picks), strict=True))
        back = np.argsort(by_block)
        return Tile(values[back].astype(self.dtype), valid[back], int(numbers[0]))

    def _like(self, **changes: Any) -> "Blocks":
        other = copy.copy(self)
        vars(other).update(changes)
        return other

    def _persist(self, values: Any) -> None:
        """Keep all the blocks or none. Dask recomputes the rest, or spills what it has to."""
        size = self.width * self.dtype.itemsize
        if self.budget.reserve(self, self.count, size, or_none=True, share=_SHARE):
            self._values, self._is_kept = values.persist(), True

    def _spread(self, image: np.ndarray) -> Any:
        chunks = (*self._values.chunks[:-1], -1)
        return da.from_array(image, chunks, name=unique("given"))

    def _images(self, step: Mapping) -> Generator[np.ndarray, None, None]:
        images = _each_of(self._tasks(tasks.mapped_on_host, step))
        return self._fetched(step.label, images, self._order.starts[1:])

    def _fetched(self, label: str, delayed: list[Any], ends: Any) -> Generator[Any, None, None]:
        report(label, 0, self.count)
        with closing(self._workers.results(delayed)) as results:
            for end, result in zip(ends, results, strict=True):
                report(label, int(end), self.count)
                yield result

    def _tasks(
        self,
        verb: Any,
        step: Any,
        width: int = 1,
        dtype: Any = object,
        settings: Settings | None = None,
    ) -> Any:
        """A Dask array with the verb's result for each block. It moves the step's state on."""
        states: list[_State] = []

        def slot(state: _State) -> Slot:
            states.append(state)
            return Slot(len(states) - 1, state.resume, state.is_carried)

        hollow = rebuilt(step, _State, slot)
        parts = {k: state.parts for k, state in enumerate(states) if state.parts is not None}
        reader = BlockReader(settings or self._workers.settings, self.dtype, self._order)
        like = self._values._meta if verb is tasks.mapped else np.empty(0)
        results = da.map_blocks(
            Task(verb, reader, list(parts)),
            self._workers.shared(hollow),
            *(self._values, self._valid, *parts.values()),
            name=unique(getattr(step, "label", verb.__name__)),
            chunks=(*self._values.chunks[:-1], (width,)),
            meta=(np.empty(0) if np.ma.isMaskedArray(like) else like).astype(dtype),
        )
        if not any(state.is_carried for state in states):
            return results
        results = results.persist()
        for k, state in enumerate(states):
            if state.is_carried:
                state.parts = _part_of(_part_of(results, 1), k)
        return _part_of(results, 0)


def _task(label: str, function: Callable[..., Any], *arguments: Any) -> Any:
    call = dask.delayed(Parcel(function), unique(label), traverse=False)
    return call(*arguments, dask_key_name=unique(label))


def _part_of(results: Any, key: int) -> Any:
    return results.map_blocks(itemgetter(key), name=unique("part"), meta=results._meta)


def _each_of(array: Any) -> list[Any]:
    return list(array.to_delayed().ravel())


def _is_persisted(array: Any) -> bool:
    return all(type(task).__name__ == "Future" for task in array.dask.values())
