"""MATLAB files. Before version 7.3 the cube's variable is loaded; from then on they are HDF5."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.io

from gpucube.cube import Cube
from gpucube.errors import FormatError
from gpucube.io import container, grid, hdf5
from gpucube.io.guards import check_claim, quiet, reading
from gpucube.lazy import LazyView
from gpucube.metadata.variables import Variable, text_of

_NUMERIC = {"single", "double", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64))}
_GRID = ("nRow", "nCol")  # the unmixing benchmarks store an image as a matrix and these two


class _Workspace(NamedTuple):
    shapes: dict[str, tuple[int, ...]]
    get: Callable[[str], Any]


class _Vector:
    """It is read only if its name and length make it describe the bands."""

    dtype = np.dtype(float)

    def __init__(self, workspace: _Workspace, name: str) -> None:
        self.shape, self._read = workspace.shapes[name], partial(workspace.get, name)

    def __getitem__(self, key: Any) -> np.ndarray:
        return np.asarray(self._read())[key]


def read(path: Path, variable: str | None, band_axis: int | None) -> Cube:
    with reading(path, "MATLAB file"), _opened(path) as workspace:
        shapes, get = workspace
        sizes = [np.asarray(get(name)).item() for name in _GRID if shapes.get(name) == (1, 1)]
        image = [int(size) for size in sizes if 1 <= size < np.inf]
        n_pixels = math.prod(image) if len(image) == 2 else None
        likely = [name for name, shape in shapes.items() if n_pixels in shape and min(shape) > 1]
        array = get(name := container.choose(path, shapes, variable, likely))
        is_image = array.ndim == 2 and n_pixels in array.shape
        if is_image:
            band_axis = _band_axis(path, array.shape, image, band_axis)
        others = [Variable(other, _Vector(workspace, other)) for other in shapes if other != name]
        cube = container.cube_of(path, Variable(name, array), others, band_axis)
        if is_image:
            columns = grid.reshaped(cube, image[::-1])
            cube = columns.with_values(columns.unread().transpose(1, 0, 2))
        return cube


@contextmanager
def _opened(path: Path) -> Iterator[_Workspace]:
    with path.open("rb") as file, quiet():
        if scipy.io.matlab.matfile_version(file)[0] < 2:
            shapes = {n: shape for n, shape, kind in scipy.io.whosmat(file) if kind in _NUMERIC}
            yield _Workspace(shapes, lambda n: scipy.io.loadmat(file, variable_names=[n])[n])
            return
    with hdf5.opened(path) as archive:

        def get(name: str) -> Any:
            check_claim(path, archive[name].shape, archive[name].dtype.itemsize)
            values = hdf5.values_of(archive[name])
            values = values if isinstance(values, np.ndarray) else LazyView(values)
            return values.transpose(*range(values.ndim)[::-1])  # MATLAB is column-major

        shapes = {
            name: item.shape[::-1]
            for name, item in archive.items()
            if hasattr(item, "dims") and text_of(item.attrs.get("MATLAB_class", "")) in _NUMERIC
        }
        yield _Workspace(shapes, get)


def _band_axis(path: Path, shape: tuple[int, ...], image: list[int], given: int | None) -> int:
    fitting = [axis for axis in (0, 1) if shape[1 - axis] == math.prod(image)]
    if given is not None:
        fitting = [axis for axis in fitting if given in (axis, axis - 2)]
    if len(fitting) != 1:
        raise FormatError(
            f"{path} holds a matrix of shape {shape} for {image[0]} x {image[1]} pixels: "
            "say which axis has the bands with band_axis=."
        )
    return fitting[0]
