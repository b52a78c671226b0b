"""Steps: picklable functions of one tile, which the engine maps or reduces over a cube.

A step is a frozen dataclass. The engine moves its NumPy arrays to the backend once for each pass.
"""

import dataclasses
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, cast

import numpy as np

from gpucube.backends.protocol import Array, Backend, Decoding, Memory, Tile, padded
from gpucube.engine.tables import as_is, known_sum


class Step:
    label: ClassVar[str]  # for progress reports
    tile_factor: ClassVar[int] = 1  # for steps that do so little that they need larger tiles
    most_pixels = 2**62  # in a tile, for steps so slow that Ctrl-C would have to wait
    needs_table: ClassVar[bool] = False  # it reads the tile's values itself, not by operations

    def memory(self, backend: Backend) -> Memory:
        """What the step needs besides the tile and a mapping's output."""
        return Memory()


class Reduction(Step, ABC):
    @abstractmethod
    def __call__(self, backend: Backend, tile: Tile) -> tuple[Array, ...]:
        """Return the tile's partial result."""

    def merge(self, backend: Backend, total: Any, part: Any) -> Any:
        """Join the partial results of earlier tiles with the next one's."""
        return [operator.iadd(*pair) for pair in zip(total, part, strict=True)]  # scalars too


class Mapping(Step, ABC):
    width: int  # of the output
    is_costly: ClassVar[bool] = False  # its result is worth keeping for a few passes
    is_looked_up: ClassVar[bool] = False  # it holds one cube's result, and serves no other
    dtype: ClassVar[np.dtype | None] = None  # None: the one that the backend computes in

    def out_dtype(self, real: np.dtype) -> np.dtype:
        return real if self.dtype is None else self.dtype

    @abstractmethod
    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        """Write the tile's (pixels, width) result."""

    def new(self, backend: Backend, tile: Tile, real: np.dtype) -> Array:
        out = backend.xp.empty((len(tile.values), self.width), self.out_dtype(real))
        self(backend, tile, out)
        return out


class Portable:
    """A part of a step that takes a form of its own on each backend.

    It is no ABC, since each pass asks of all a step's parts whether they are one.
    """

    def on(self, backend: Backend) -> Any:
        raise NotImplementedError


def rebuilt[T](value: T, kind: Any, change: Callable[[Any], Any]) -> T:
    """A step with each part of some kind changed. What holds none is not copied."""
    if isinstance(value, kind):
        return change(value)
    if type(value) is tuple:
        return cast(T, tuple(rebuilt(item, kind, change) for item in cast(Any, value)))
    changes = {}
    for name in _fields(type(value)):  # type: ignore[arg-type]
        field = getattr(value, name)
        may_change = isinstance(field, kind) or type(field) is tuple or _fields(type(field))  # type: ignore[arg-type]
        if may_change and (new := rebuilt(field, kind, change)) is not field:
            changes[name] = new
    return dataclasses.replace(cast(Any, value), **changes) if changes else value


@cache
def _fields(kind: type) -> tuple[str, ...]:
    is_made_of_parts = dataclasses.is_dataclass(kind)
    return tuple(field.name for field in dataclasses.fields(kind)) if is_made_of_parts else ()


def uploaded[T](value: T, backend: Backend) -> T:
    """A step with all its arrays on the backend."""

    def upload(part: Any) -> Any:
        return backend.xp.asarray(part) if isinstance(part, np.ndarray) else part.on(backend)

    return rebuilt(value, Portable if backend.xp is np else (np.ndarray, Portable), upload)


@dataclass(frozen=True)
class Decoded(Mapping):
    """The bands that a decoding uses."""

    label = "Reading"
    decoding: Decoding
    bands: Array
    width: int

    @classmethod
    def of(cls, decoding: Decoding, bands: np.ndarray) -> "Decoded":
        return cls(decoding, np.flatnonzero(bands).astype(np.int32), int(bands.sum()))

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        backend.decode(tile, self.decoding, self.bands, out)


@dataclass(frozen=True)
class Projection(Mapping):
    """Each decoded pixel times a matrix."""

    label = "Projecting"
    decoding: Decoding
    weights: Array
    width: int

    @classmethod
    def of(cls, decoding: Decoding, weights: np.ndarray) -> "Projection":
        """`weights` is (bands, outputs)."""
        return cls(decoding, padded(weights, decoding.gain.dtype), weights.shape[1])

    @classmethod
    def zero(cls, decoding: Decoding) -> "Projection":
        """It gives 0 for a valid pixel, and NaN for any other."""
        return cls.of(decoding, np.zeros((len(decoding.gain), 1)))

    @classmethod
    def plain(cls, weights: np.ndarray, real: np.dtype) -> "Projection":
        """For a table that another step has written."""
        return cls.of(as_is(np, len(weights), real), weights)

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        backend.project(tile, self.decoding, self.weights, out)


@dataclass(frozen=True)
class Affine(Mapping):
    """A projection, plus a number for each output."""

    label = "Projecting"
    product: Projection
    bias: Array
    width: int

    @classmethod
    def of(cls, product: Projection, bias: np.ndarray) -> "Affine":
        return cls(product, bias.astype(product.weights.dtype), product.width)

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        self.product(backend, tile, out)
        out += self.bias


@dataclass(frozen=True)
class Then(Mapping):
    """One mapping of another's result."""

    label = "Mapping"
    first: Mapping
    second: Mapping
    real: np.dtype
    width: int

    @classmethod
    def of(cls, first: Mapping, second: Mapping, real: np.dtype) -> "Then":
        return cls(first, second, real, second.width)

    def out_dtype(self, real: np.dtype) -> np.dtype:
        return self.second.out_dtype(real)

    def memory(self, backend: Backend) -> Memory:
        between = Memory(self.first.width * self.first.out_dtype(self.real).itemsize)
        return between.plus(self.first.memory(backend)).plus(self.second.memory(backend))

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        self.second(backend, Tile(self.first.new(backend, tile, self.real), None, tile.start), out)


@dataclass(frozen=True)
class WithResidual(Mapping):
    """Another mapping's amounts of some spectra, then the norm of what they leave unexplained."""

    label = "Measuring residuals"
    amounts: Mapping
    decoding: Decoding
    spectra: Array
    width: int

    @classmethod
    def of(cls, amounts: Mapping, decoding: Decoding, spectra: np.ndarray) -> "WithResidual":
        return cls(amounts, decoding, padded(spectra, decoding.gain.dtype), amounts.width + 1)

    def memory(self, backend: Backend) -> Memory:
        return self.amounts.memory(backend).plus(Memory(self.width * self.spectra.itemsize))

    def parts(self, backend: Backend, tile: Tile) -> tuple[Array, Array]:
        """Return the (pixels, spectra) amounts and the (pixels,) norms."""
        amounts = self.amounts.new(backend, tile, self.spectra.dtype)
        norms = backend.xp.empty(len(amounts), amounts.dtype)
        backend.residual_norms(tile, self.decoding, amounts, self.spectra, norms)
        return amounts, norms

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        out[:, :-1], out[:, -1] = self.parts(backend, tile)


@dataclass(frozen=True)
class Residual(Mapping):
    label = "Measuring residuals"
    width = 1
    both: WithResidual

    def memory(self, backend: Backend) -> Memory:
        return self.both.memory(backend)

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        out[:, 0] = self.both.parts(backend, tile)[1]


@dataclass(frozen=True)
class Total(Reduction):
    """The sum of a mapping's one column, and how many pixels have one."""

    label = "Summing"
    mapping: Mapping
    real: np.dtype

    def memory(self, backend: Backend) -> Memory:
        return self.mapping.memory(backend).plus(Memory(18))

    def __call__(self, backend: Backend, tile: Tile) -> tuple[Array, Array]:
        values = self.mapping.new(backend, tile, self.real).reshape(-1)
        return known_sum(backend.xp, values), (values == values).sum()


class Largest(Reduction):
    """Keeps the `count` rows of some columns in which the first is largest, in descending order."""

    count: int

    def top(self, xp: Any, *columns: Array) -> tuple[Array, ...]:
        rows = xp.argsort(-columns[0], kind="stable")[: self.count]
        return tuple(column[rows] for column in columns)

    def merge(self, backend: Backend, total: Any, part: Any) -> Any:
        return self.top(backend.xp, *map(backend.xp.concatenate, zip(total, part, strict=True)))
