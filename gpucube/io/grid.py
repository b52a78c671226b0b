"""Lays a table of spectra out as an image: by their positions, or in a given shape."""

import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from gpucube.cube import Cube
from gpucube.errors import InputError
from gpucube.lazy import SLAB_BYTES, LazyView, Shelf, Slabs
from gpucube.metadata.names import direction

_SPARSEST = 10  # cells for each spectrum, beyond which the positions are no grid
# What a reader leaves on its cube for `in_shape`.
_TABLE, HAS_EMPTY_ROWS = "_in_file_order", "_has_empty_rows"
_JITTER = 0.3  # of a step: a stage's readings of one position differ by less


def on_grid(
    table: Cube, positions: Mapping[str, np.ndarray], planned: Mapping[str, np.ndarray] = {}
) -> Cube:
    """The axes are z, y and x, each ascending; those that do not vary are dropped.

    Spectra that are scattered, or that share a position, stay a table. `planned` has positions
    that belong to the grid though nothing was measured there.
    """
    if len(positions) == 1:  # a depth or a time, which is no reason to move rows
        return Cube(table, coordinates=positions)
    if (found := grid_of(positions, planned)) is None:
        return table
    coordinates, cells = found
    rows = np.full(math.prod(map(len, coordinates.values())), -1)
    rows[cells] = np.arange(len(cells))
    shape = tuple(map(len, coordinates.values()))
    cube = Cube(_laid_out(table, shape, rows), coordinates=coordinates)
    vars(cube)[_TABLE] = table
    return cube


def in_shape(cube: Cube, shape: Any) -> Cube:
    """A shape that the user gives overrules the positions, which instruments can get wrong."""
    table, has_empty_rows = vars(cube).pop(_TABLE, cube), vars(cube).pop(HAS_EMPTY_ROWS, False)
    if shape is None or np.array_equal(shape, cube.shape[:-1]):
        return cube
    image = reshaped(table, shape)
    if has_empty_rows and image.n_pixels > table.n_pixels:
        raise InputError(
            "shape has room for more spectra than there are, and the table's empty rows could be "
            "those that lack: write NA in them, or remove them."
        )
    return Cube(image, paths=cube.paths)


def grid_of(
    positions: Mapping[str, np.ndarray], planned: Mapping[str, np.ndarray] = {}
) -> tuple[dict[str, np.ndarray], np.ndarray] | None:
    """The positions along each axis, and each spectrum's cell."""
    if not positions:
        return None
    order = sorted(positions, key=lambda name: direction(name) or "~", reverse=True)
    axes = {name: np.append(positions[name], planned.get(name, [])) for name in order}
    axes = {name: values for name, values in axes.items() if not (values == values[0]).all()}
    if not axes or not all((np.abs(values) < 1e100).all() for values in axes.values()):
        return None
    count = len(positions[order[0]])
    for lines_of in (_clustered_lines, _even_lines, _distinct_lines):
        lines = [lines_of(values) for values in axes.values()]
        shape = [len(along) for along, _ in lines]
        is_slanted_line = len(shape) > 1 and min(len(np.unique(at)) for _, at in lines) >= count > 1
        if (math.prod(shape) <= _SPARSEST * count or planned) and not is_slanted_line:
            cells = np.ravel_multi_index([places[:count] for _, places in lines], shape)
            if len(np.unique(cells)) == count:
                return dict(zip(axes, (along for along, _ in lines), strict=True)), cells
    return None


def _distinct_lines(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.unique(values, return_inverse=True)


def _even_lines(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With the lines put in that evenly spaced ones lack."""
    lines, places = _distinct_lines(values)
    if (counts := _steps(lines)) is None:
        return lines, places
    numbers = np.append(0, np.cumsum(counts)).astype(int)
    return np.interp(np.arange(numbers[-1] + 1), numbers, lines), numbers[places]


def _steps(lines: np.ndarray) -> np.ndarray | None:
    """How many steps each gap has, if the lines are evenly spaced but for some that lack."""
    gaps = np.diff(lines)
    steps = gaps / np.sort(gaps)[(len(gaps) - 1) // 2]
    counts = np.rint(steps)
    is_even = counts.min() >= 1 and np.abs(steps - counts).max() < _JITTER / 2
    return counts if is_even and counts.sum() <= 2 * len(gaps) else None


def _clustered_lines(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With the readings of one position taken together."""
    lines, places = _distinct_lines(values)
    gaps = np.sort(np.diff(lines))
    step = gaps[np.searchsorted(np.cumsum(gaps), gaps.sum() / 2)]  # most of the range is in steps
    groups = np.append(0, np.cumsum(np.diff(lines) > _JITTER * step))
    means = (np.bincount(groups, lines) / np.bincount(groups))[groups]
    is_tight = np.abs(means - lines).max() < _JITTER / 2 * step
    return _even_lines(
        means[places] if is_tight and _steps(np.unique(means)) is not None else values
    )


def reshaped(table: Cube, shape: Any) -> Cube:
    """Line after line. A map that was cut short ends in no-data."""
    sizes = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if not sizes or not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
        raise InputError(f"shape must be the image's rows and columns, not {shape!r}.")
    sizes = tuple(map(int, sizes))
    if sizes == table.shape[:-1]:
        return table
    if table.ndim != 2:
        raise InputError(f"This is already an image of {table.shape[:-1]} pixels: leave shape out.")
    if not len(table) <= math.prod(sizes) <= 2 * len(table):
        raise InputError(
            f"shape has room for {math.prod(sizes)} spectra, and there are {len(table)}: "
            "give the rows and columns, without the bands."
        )
    return _laid_out(table, sizes, None)


def _laid_out(table: Cube, shape: tuple[int, ...], rows: np.ndarray | None) -> Cube:
    """`rows` has the table's row for each cell, or -1. None means that they follow each other."""
    count, n_cells = len(table), math.prod(shape)
    if rows is None and n_cells > count:
        rows = np.append(np.arange(count), np.full(n_cells - count, -1))
    values = table.unread()
    if rows is not None and n_cells == count and np.array_equal(rows, np.arange(count)):
        rows = None
    if rows is None and isinstance(values, np.ndarray):
        image: Any = values.reshape(*shape, table.n_bands)
    else:
        image = LazyView(_Gridded(values, shape, rows))
        image = image if table.is_lazy else np.asarray(image)

    def spread(each: np.ndarray, blank: Any) -> np.ndarray:
        return (each if rows is None else np.append(each, blank)[rows]).reshape(shape)

    cube = table.with_values(image)
    cube.coordinates = cube.georeference = None
    cube.labels = None if table.labels is None else spread(table.labels, "")
    if n_cells > count or table.valid is not None:
        cube.valid = spread(np.ones(count, bool) if table.valid is None else table.valid, False)
    return cube


class _Gridded:
    def __init__(self, table: Any, shape: tuple[int, ...], rows: np.ndarray | None) -> None:
        self._table, self._rows = table, rows
        self.shape, self.dtype = (*shape, table.shape[1]), table.dtype
        n_rows = table.chunks[0] if isinstance(table, LazyView) else 1
        lines = [min(size, -(-n_rows // math.prod(shape[k + 1 :]))) for k, size in enumerate(shape)]
        self.chunks = (*lines, table.shape[1])

    def __getitem__(self, key: Any) -> np.ndarray:
        along = [np.arange(size)[part] for size, part in zip(self.shape[:-1], key, strict=False)]
        cells = np.ravel_multi_index(np.ix_(*map(np.atleast_1d, along)), self.shape[:-1])
        rows = (cells if self._rows is None else self._rows[cells]).reshape(-1)
        rows = np.where(rows < 0, max(rows.max(), 0), rows)  # any will do under the mask
        table = self._table[(slice(rows.min(), rows.max() + 1),)]
        if isinstance(table, np.ndarray):
            values = table[rows - rows.min()]
        elif np.array_equal(rows - rows.min(), np.arange(table.shape[0])):
            values = np.asarray(table)
        else:
            values = Slabs(table, Shelf(SLAB_BYTES)).some(rows - rows.min())
        return values.reshape(*(len(a) for a in along if a.ndim), self.shape[-1])[..., key[-1]]
