"""A list of cubes as one table of all their pixels."""

import math
from typing import Any

import numpy as np

from gpucube.backends import to_host
from gpucube.cube import Cube
from gpucube.lazy import Shelf


class Joined(Cube):
    """The cubes follow each other, each in row-major order. They must have the same bands.

    Cubes that store their values alike are read as they are, and others are converted first.
    """

    def __init__(self, members: list[Cube], shelf: Shelf | None = None) -> None:
        first, real = members[0], np.result_type(np.float32, *(m.tile_dtype for m in members))
        self.is_alike = all(_stores_alike(member, first) for member in members)
        self.members = [member.in_row_order() for member in members]
        if shelf:
            self.members = [member.shelved(shelf) for member in self.members]
        self._starts = np.cumsum([0, *(member.n_pixels for member in members)])
        shape, lead = (int(self._starts[-1]), first.n_bands), with_axis(members)
        meaning: Any = {"nodata": first.nodata, "scale": first.scale, "offset": first.offset}
        super().__init__(
            self._values(shape, first.tile_dtype if self.is_alike else real),
            lead.wavelengths,
            good_bands=np.all([member.good_bands for member in members], axis=0),
            wavelength_units=lead.wavelength_units,
            band_names=lead.band_names,
            **(meaning if self.is_alike else {}),
        )
        self.kind = max(members, key=lambda member: member.device_array is not None).kind
        self.part_shapes = [member.shape[:-1] for member in members]
        if any(member.valid is not None for member in members):
            self.valid = np.concatenate([_flags(member).reshape(-1) for member in members])

    def _values(self, shape: tuple[int, int], dtype: np.dtype) -> Any:
        """With Dask, a real table. Otherwise `read` goes to the cubes, and this is a blank."""
        if all(member.blocks is None for member in self.members):
            return np.broadcast_to(np.zeros((), dtype), shape)
        import dask.array

        tables = []
        for member in self.members:
            blocks = dask.array.asarray(_stored(member))
            if not self.is_alike or np.ma.isMaskedArray(blocks._meta):
                meaning = Cube(np.empty((0, shape[1]), member.dtype), nodata=member.nodata)
                if not self.is_alike:
                    meaning = Cube(meaning, scale=member.scale, offset=member.offset)
                blocks = blocks.map_blocks(_converted, meaning, dtype, meta=np.empty(0, dtype))
            tables.append(blocks.astype(dtype).reshape(-1, shape[1]))
        return dask.array.concatenate(tables)

    @property
    def device_array(self) -> Any:
        return next((m.device_array for m in self.members if m.device_array is not None), None)

    @property
    def copies_on_read(self) -> bool:
        return not self.is_alike or any(member.copies_on_read for member in self.members)

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        return (max(math.prod(member.chunk_shape) for member in self.members),)

    @property
    def pixel_cost(self) -> int:
        return max(member.pixel_cost for member in self.members)

    @property
    def slab_bytes(self) -> int:
        return max(member.slab_bytes for member in self.members)

    def shelved(self, shelf: Shelf) -> "Joined":
        return Joined(self.members, shelf)

    def read(self, numbers: range | np.ndarray) -> list[Any]:
        return [
            part if self.is_alike else self.members[k].physical(to_host(part), self.dtype)
            for k, own in self.shares(numbers)
            for part in self.members[k].read(own)
        ]

    def shares(self, numbers: range | np.ndarray) -> list[tuple[int, Any]]:
        """Each stretch of the numbers that lies in one cube: which, and counted within that."""
        starts = self._starts
        if isinstance(numbers, range):
            first, last = np.searchsorted(starts, [numbers[0], numbers[-1]], "right") - 1
            edges = np.clip(starts[first : last + 2], numbers.start, numbers.stop)
            return [
                (k, range(start - starts[k], stop - starts[k]))
                for k, start, stop in zip(range(first, last + 1), edges, edges[1:], strict=False)
            ]
        owners = np.searchsorted(starts, numbers, "right") - 1
        firsts = np.flatnonzero(np.diff(owners, prepend=-1))
        stretches = zip(owners[firsts], np.split(numbers, firsts[1:]), strict=True)
        return [(k, own - starts[k]) for k, own in stretches]


def with_axis(cubes: list[Cube]) -> Cube:
    """The first cube that has wavelengths, or else the first."""
    return max(cubes, key=lambda cube: cube.wavelengths is not None)


def split(values: Any, shapes: list[tuple[int, ...]] | None) -> Any:
    """Turn a value for each pixel of a list of cubes into a list of images."""
    if shapes is None:
        return values
    ends = np.cumsum([np.prod(shape) for shape in shapes]).tolist()
    parts = zip([0, *ends], ends, shapes, strict=False)
    return [values[start:end].reshape(shape) for start, end, shape in parts]


def _stores_alike(a: Cube, b: Cube) -> bool:
    fill_a, fill_b = (np.nan if cube.nodata is None else cube.nodata for cube in (a, b))
    meanings = np.hstack([a.scale, a.offset, fill_a]), np.hstack([b.scale, b.offset, fill_b])
    return a.tile_dtype == b.tile_dtype and np.array_equal(*meanings, equal_nan=True)


def _flags(cube: Cube) -> np.ndarray:
    return np.ones(cube.shape[:-1], bool) if cube.valid is None else cube.valid


def _stored(cube: Cube) -> Any:
    return cube.stored() if cube.blocks is None else cube.blocks


def _converted(block: Any, meaning: Cube, dtype: np.dtype) -> np.ndarray:
    return meaning.physical(to_host(Cube(block).stored()), dtype)
