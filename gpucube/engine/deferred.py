"""A cube whose values a step computes from another's, inside whichever call reads it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpucube.backends.protocol import Array, Backend, Memory, Tile
from gpucube.cube import Cube
from gpucube.engine.joined import Joined
from gpucube.engine.pixels import Numbers
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Decoded, Mapping

Part = tuple[range | int, ...]  # which of the whole cube's pixels, along each spatial axis
Recipe = Callable[[Spectra, Part], Mapping]


def whole(cube: Cube) -> tuple[range, ...]:
    return tuple(map(range, cube.shape[:-1]))


@dataclass(frozen=True)
class Computation:
    """Stands behind a `LazyView`. The engine runs it on tiles, and NumPy on what it asks for."""

    origin: Cube
    recipe: Recipe
    shape: tuple[int, ...]
    dtype: np.dtype
    opening: Callable[[Cube], Any]  # for NumPy: with the transformer's own settings
    derivative: int | None = None  # if it smooths along the bands: 0, or the derivative's order
    only_scales: bool = False

    def __getitem__(self, key: tuple[Any, ...]) -> np.ndarray:
        # The engine wants a spatial axis, so single places are dropped only afterwards.
        kept = tuple(p if isinstance(p, slice) else slice(p, p + 1) for p in key[:-1])
        part = tuple(along[p] for along, p in zip(whole(self.origin), kept, strict=True))
        with self.opening(self.origin[kept]) as pixels:
            image = np.empty((*pixels.cube.shape[:-1], self.shape[-1]), self.dtype)
            pixels.map(self.recipe(pixels, part), image)
        return image[(*(np.s_[:] if isinstance(p, slice) else 0 for p in key[:-1]), key[-1])]


def before_smoothing(cube: Cube) -> tuple[Cube, int | None]:
    """What a smoothed cube was computed from, and which derivative it is; or it and None."""
    if cube.computation:
        computation, source, _, bands = cube.computation
        if computation.derivative is not None or computation.only_scales:
            source = Cube(source[..., bands], valid=cube.valid, good_bands=cube.good_bands)
            source, earlier = before_smoothing(source)
            if (earlier, computation.derivative) != (None, None):
                return source, (earlier or 0) + (computation.derivative or 0)
    return cube, None


def computed(cube: Cube, open_source: Callable[[Cube], Spectra]) -> Spectra | None:
    """The pixels of a cube that is computed, or of a list with such; otherwise None."""
    if isinstance(cube, Joined):
        if not any(member.computation for member in cube.members):
            return None
        members = [open_source(member) for member in cube.members]
        return _Concatenated(
            cube, members if cube.is_alike else [_physical(m, cube) for m in members]
        )
    if not cube.computation:
        return None
    computation, source, part, bands = cube.computation
    source = Cube(source)
    vars(source)["order"] = cube.order
    pixels = open_source(source)
    step = computation.recipe(pixels, part)
    if not np.array_equal(bands, range(step.width)):
        step = _SomeBands(step, bands, len(bands))
    return pixels.through(step, cube)


def _physical(pixels: Spectra, joined: Cube) -> Spectra:
    pixels, good = pixels.in_float64() if joined.dtype == np.float64 else pixels, joined.good_bands
    return pixels.through(Decoded.of(pixels.decoding(good), np.ones_like(good)))


@dataclass(frozen=True)
class _SomeBands(Mapping):
    label = "Choosing bands"
    whole: Mapping
    bands: Array
    width: int

    @property
    def is_costly(self) -> bool:  # type: ignore[override]
        return self.whole.is_costly

    def memory(self, backend: Backend) -> Memory:
        return self.whole.memory(backend).plus(Memory(8 * (self.whole.width + self.width)))

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        out[...] = self.whole.new(backend, tile, out.dtype).take(self.bands, axis=1)


class _Concatenated(Spectra):
    def __init__(self, cube: Joined, members: list[Spectra]) -> None:
        super().__init__(cube, members[0].backend, members[0].budget)
        self._joined, self._members, self._travels = cube, members, False
        self.reading = self.reading.plus(Memory(*np.max([m.reading for m in members], 0).tolist()))

    def _read(self, numbers: Numbers, as_table: bool = True) -> Tile:
        parts = [self._members[k].tile(own).values for k, own in self._joined.shares(numbers)]
        values = parts[0] if len(parts) == 1 else self.backend.xp.concatenate(parts)
        return Tile(values, self._flags_of(numbers), int(numbers[0]))

    @property
    def stages(self) -> list[tuple[Mapping, np.dtype]]:
        return max((member.stages for member in self._members), key=len)

    def expect_passes(self, are_few: bool = False) -> None:
        for member in self._members:
            member.expect_passes(are_few)

    def keep(self) -> None:
        for member in self._members:
            member.keep()
