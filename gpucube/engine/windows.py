"""An image in square windows, for methods that work on a pyramid of it."""

import math
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from gpucube.backends.protocol import Array, Memory
from gpucube.engine.bands import no_valid_pixel
from gpucube.engine.budget import Budget, Plan
from gpucube.engine.gather import flag_valid, sample_of
from gpucube.engine.passes import run_pass
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Decoded, uploaded

_SAMPLE, _CLIPPED = 2048, 200  # pixels, of which one in so many is clipped at either end
_TILE_FACTOR = 4  # a pyramid's upper levels are small, and cost calls all the same


class Shelf:
    """Keeps what is made for as many windows as the budget has room for."""

    def __init__(self, budget: Budget, count: int, bytes_for_each: int) -> None:
        self._room = budget.reserve(self, count, bytes_for_each)
        self._kept: dict[int, Any] = {}
        budget.may_evict(self)

    def get(self, number: int, make: Callable[[], Any]) -> Any:
        if (found := self._kept.get(number)) is None:
            found = make()
            if number < self._room:
                self._kept[number] = found
        return found

    def forget(self) -> None:
        self._room, self._kept = 0, {}


class Windows:
    """Boxes of 2**n_levels pixels a side. They start where the valid pixels do, so that a border
    of no-data changes nothing.

    `memory` is what a job needs. The boxes shrink to `least_levels` for it, but no further.
    """

    def __init__(
        self, pixels: Spectra, reader: Decoded, memory: Memory, least_levels: int = 0
    ) -> None:
        self.pixels, self.reader = pixels, reader
        self._ready = uploaded(reader, pixels.backend)
        self.valid = pixels.cube.order.image(flag_valid(pixels, reader.decoding))
        self.n_valid = int(np.count_nonzero(self.valid))
        self.spans = _spans(self.valid)
        sizes = [len(span) for span in self.spans]
        self.depth = max(max(sizes) - 1, 0).bit_length()  # of the whole pyramid
        one_pixel = reader.width * pixels.real.itemsize
        plan = pixels.plan(memory.plus(Memory(2 * one_pixel + 48)), _TILE_FACTOR)
        self.n_levels, self._n_workers = max(self.depth, least_levels), plan.n_workers
        while self.n_levels > least_levels and _area(sizes, self.n_levels) > plan.tile_pixels:
            self.n_levels -= 1
        side = 1 << self.n_levels
        cuts = [[slice(at, min(at + side, s.stop)) for at in s[::side]] for s in self.spans]
        self.grid, self.boxes = tuple(map(len, cuts)), list(product(*cuts))
        # Dask's pixels come to the client, whose room the workers' budget does not tell.
        here = pixels.cube.blocks is None
        self._budget = pixels.budget if here else Budget(pixels.backend, pixels.budget.limit)
        self._area, self._images = _area(sizes, self.n_levels), Shelf(self._budget, 0, 1)

    def keep(self) -> None:
        """Say that many passes follow."""
        self._images = self.shelf(self.reader.width * self.pixels.real.itemsize)

    def shelf(self, bytes_per_pixel: int) -> Shelf:
        return Shelf(self._budget, len(self.boxes), max(1, self._area * bytes_per_pixel))

    def each(self, label: str, job: Callable[[int, Array], Any]) -> Generator[Any, None, None]:
        """Yield `job(number, image)` for each box. The image is (bands, ...), NaN for no-data."""
        backend, plan = self.pixels.backend, Plan(1, self._n_workers)

        def on_one(run: range) -> Any:
            return job(run.start, self._images.get(run.start, partial(self._image, run.start)))

        with closing(run_pass(backend, self._budget, label, on_one, plan, len(self.boxes))) as done:
            yield from (result for _, result in done)

    def _image(self, number: int) -> Array:
        pixels, places = self.pixels, np.mgrid[self.boxes[number]]
        numbers = pixels.cube.order.numbers(tuple(places.reshape(len(places), -1)))
        table = self._ready.new(pixels.backend, pixels.tile(numbers), pixels.real)
        return table.transpose().copy().reshape(-1, *places.shape[1:])


def usual_frame(members: list[Spectra], good: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The good bands' means and spreads, which a fill or a hot pixel does not move."""
    samples, size = [], max(_SAMPLE // len(members), 64)
    for pixels in members:
        order, valid = pixels.cube.order, flag_valid(pixels, pixels.decoding(good))
        if count := min(size, int(np.count_nonzero(valid))):
            chosen = order.image(sample_of(pixels, valid, count, np.random.RandomState(0)))
            numbers = order.numbers(np.nonzero(chosen))
            samples += [
                pixels.on_host(part)[:, good] for part in np.array_split(numbers, -(-count // 64))
            ]
    if not samples:
        raise no_valid_pixel()
    rows = np.concatenate(samples)
    rows = rows[list({row.tobytes(): k for k, row in enumerate(rows)}.values())]
    ranked, cut = np.sort(rows, axis=0), -(-len(rows) // _CLIPPED) * (len(rows) > 8)
    rows = rows.clip(ranked[cut], ranked[-1 - cut])
    spreads = np.where(np.ptp(rows, axis=0), rows.std(axis=0), np.abs(ranked[[0, -1]]).max(axis=0))
    return rows.mean(axis=0), np.where(spreads, spreads, spreads.max() or 1)


def _spans(valid: np.ndarray) -> list[range]:
    axes = range(valid.ndim)
    used = [np.flatnonzero(valid.any(axis=tuple(a for a in axes if a != own))) for own in axes]
    return [range(along[0], along[-1] + 1) if len(along) else range(0) for along in used]


def _area(sizes: list[int], n_levels: int) -> int:
    return math.prod(min(size, 1 << n_levels) for size in sizes)


def pooled(image: Array, combine: Callable[[Array, Array], Any]) -> Array:
    """The next level of a (bands, ...) image. `combine` takes its second into its first."""
    for axis in range(1, image.ndim):
        before = (slice(None),) * axis
        odd, image = image[(*before, slice(1, None, 2))], image[(*before, slice(0, None, 2))].copy()
        combine(image[(*before, slice(odd.shape[axis]))], odd)
    return image


def spread(xp: Any, image: Array, shape: tuple[int, ...]) -> Array:
    """Give each node of the level below, which has this spatial shape, its parent's values."""
    for axis in range(len(shape), 0, -1):
        image = image.take(xp.arange(shape[axis - 1]) // 2, axis=axis)
    return image
