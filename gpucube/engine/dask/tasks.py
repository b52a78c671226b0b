"""What runs on a worker: it opens one block as a cube of its own, and applies a verb to it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from gpucube import backends
from gpucube.backends import to_host
from gpucube.backends.protocol import Array, Backend, Tile
from gpucube.backends.threads import single_threaded_blas, thread_count
from gpucube.cube import Cube
from gpucube.engine.budget import Budget
from gpucube.engine.pixels import Numbers
from gpucube.engine.spectra import Spectra
from gpucube.engine.state import Notes, PerPixel
from gpucube.engine.steps import Mapping, Reduction, rebuilt
from gpucube.layout import BlockOrder


class Settings(NamedTuple):
    """What a worker opens its backend with. `dtypes` are those of the stored pixels."""

    backend: str
    limit: int | None
    n_jobs: int | None
    dtypes: tuple[np.dtype, ...]

    @contextmanager
    def opened(self, device_array: Any = None) -> Iterator[tuple[Backend, Budget]]:
        name = backends.resolve(self.backend, device_array, self.dtypes)
        usual = 1 if name == "numpy" else -1  # Dask gives each CPU thread a task of its own
        n_threads = thread_count(self.n_jobs or usual)
        backend = backends.select(name, n_threads, device_array, self.dtypes)
        with backend, single_threaded_blas():
            yield backend, Budget(backend, self.limit)


class Slot(NamedTuple):
    """Stands in a step for some state, of which each task gets its block's part."""

    place: int
    resume: Callable[[Spectra, Any], Any]
    is_carried: bool


def resume_given(dtype: Any, shape: tuple[int, ...], pixels: Spectra, part: Any) -> PerPixel:
    return PerPixel(pixels, dtype, part.reshape(pixels.cube.order.shape + shape))


def resume_changing(dtype: Any, value: Any, pixels: Spectra, part: Any) -> PerPixel:
    if part is not None:  # a task that runs again must find its input as it was
        return resume_given(dtype, (), pixels, part.copy())
    state = PerPixel(pixels, dtype)
    state.fill(value)
    return state


def resume_notes(n_pixels: int, pixels: Spectra, part: Any) -> Notes:
    return Notes(pixels, n_pixels, part)


class _Block(Spectra):
    def tile(self, numbers: Numbers, as_table: bool = True) -> Tile:
        tile = super().tile(numbers, as_table)
        return tile._replace(start=tile.start + self.first)


class Parcel:
    """Something that Dask must neither search nor rebuild. A function stays callable."""

    def __init__(self, content: Any) -> None:
        self.content = content

    def __call__(self, *arguments: Any) -> Any:
        return self.content(*arguments)


class Task:
    """Called on a step, a block, its flags if it has any, and the parts that some slots have."""

    def __init__(
        self, verb: Callable[..., Any], block: "BlockReader", filled: Sequence[int]
    ) -> None:
        self._verb, self._block, self._filled = verb, block, filled

    def __call__(
        self, step: Parcel, values: Any, valid: Any, *parts: Any, block_id: Any = None
    ) -> Any:
        given, states = dict(zip(self._filled, parts, strict=True)), dict[Slot, Any]()
        with self._block.opened(values, valid, block_id[:-1]) as pixels:

            def resumed(slot: Slot) -> Any:
                states[slot] = slot.resume(pixels, given.get(slot.place))
                return states[slot]

            result = self._verb(pixels, rebuilt(step.content, Slot, resumed))
        backends.trim_pool_after(result)
        carried = {
            slot.place: state.arrays if isinstance(state, Notes) else state.values
            for slot, state in states.items()
            if slot.is_carried
        }
        return (result, carried) if carried else result


@dataclass(frozen=True)
class BlockReader:
    settings: Settings
    dtype: np.dtype
    order: BlockOrder

    @contextmanager
    def opened(self, values: Any, valid: Any, place: tuple[int, ...]) -> Iterator[Spectra]:
        cube = Cube(values, valid=None if valid is None else valid[..., 0]).in_row_order()
        with self.settings.opened(cube.device_array) as (backend, budget):
            pixels = _Block(cube, backend, budget, self.dtype)
            pixels.first = self.order.start_of(place)
            yield pixels


def reduced(pixels: Spectra, step: Reduction) -> list[np.ndarray]:
    return pixels.reduce(step)


def mapped(pixels: Spectra, step: Mapping, xp: Any = None) -> Array:
    """Where the block lies."""
    with backends.beside(pixels.cube.device_array) as own:
        shape = (*pixels.cube.order.shape, step.width)
        image = (xp or own).empty(shape, step.out_dtype(pixels.real))
    pixels.map(step, image)
    return image


def mapped_on_host(pixels: Spectra, step: Mapping) -> Array:
    return mapped(pixels, step, np)


def mapped_on_backend(pixels: Spectra, step: Mapping) -> Array:
    return mapped(pixels, step, pixels.backend.xp)


def loaded(pixels: Spectra, step: None) -> Array:
    return pixels.tile(range(pixels.count)).values.reshape(pixels.cube.shape)


def gathered(pixels: Spectra, job: tuple[Mapping, PerPixel]) -> np.ndarray:
    step, chosen = job
    return to_host(pixels.gather(step, to_host(chosen.values)))


def picked(values: Any, valid: Any, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some of a block's pixels as they are stored, and their flags."""
    cube = Cube(values).in_row_order()
    flags = np.ones(len(numbers), bool) if valid is None else to_host(valid).reshape(-1)[numbers]
    return to_host(cube.read(numbers)[0]), flags


def written(targets: Sequence[Any], box: tuple[slice, ...], image: np.ndarray) -> None:
    for target in targets:
        target[box], image = image[..., : target.shape[-1]], image[..., target.shape[-1] :]


def unflagged(flags: Any, valid: Any = True) -> np.ndarray:
    return (to_host(flags) == 0) & valid


def merged(step: Reduction, *partials: Any) -> Any:
    """Merging adds to its first argument, which Dask may need again."""
    with backends.select("numpy", 1) as host:
        first = tuple(np.array(array) for array in partials[0])
        return reduce(lambda total, part: step.merge(host, total, part), partials[1:], first)


def with_whole(settings: Settings, function: Callable[..., Any], *tables: np.ndarray) -> Any:
    with settings.opened() as (backend, _):
        return function(backend, lambda: backend.xp.asarray(np.concatenate(tables)))
