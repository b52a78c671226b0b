"""MATLAB files. Before version 7.3 the cube's variable is loaded; from then on they are HDF5."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.io

from gpucube.cube import Cube
from gpucube.errors import FormatError
from gpucube.io import container, grid, hdf5
from gpucube.io.guards import check_claim, quiet, reading
from gpucube.lazy import LazyView
from gpucube.metadata.variables import text_of

_NUMERIC = {"single", "double", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64))}
_GRID = ("nRow", "nCol")  # the unmixing benchmarks store an image as a matrix and these two
_WAVELENGTHS = {"wavelength", "wavelengths", "wavenumber", "wavenumbers"}


class _Workspace(NamedTuple):
    shapes: dict[str, tuple[int, ...]]
    get: Callable[[str], Any]
    is_hdf5: bool


def read(path: Path, variable: str | None, band_axis: int | None) -> Cube:
    with reading(path, "MATLAB file"), _opened(path) as (shapes, get, is_hdf5):
        sizes = [np.asarray(get(name)).item() for name in _GRID if shapes.get(name) == (1, 1)]
        image = [int(size) for size in sizes if 1 <= size < np.inf]
        n_pixels = math.prod(image) if len(image) == 2 else None
        likely = [name for name, shape in shapes.items() if n_pixels in shape and min(shape) > 1]
        array = get(name := container.choose(path, shapes, variable, likely))
        axes = [name for name in shapes if name.lower() in _WAVELENGTHS]
        if array.ndim == 2 and n_pixels in array.shape:
            cube = _as_image(path, array, image, band_axis)
        else:
            if band_axis is None:  # the wavelengths may show which axis they belong to
                lengths = {math.prod(shapes[name]) for name in axes}
                fitting = [axis for axis, size in enumerate(array.shape) if size in lengths]
                band_axis = fitting[0] if len(fitting) == 1 else None
            if band_axis is None and is_hdf5 and array.ndim == 2:
                raise FormatError(
                    f"{path} holds {name} ({array.shape[0]} x {array.shape[1]}), whose spectra "
                    "could be its columns or its rows: pass band_axis=0 or band_axis=1."
                )
            cube = Cube(array, band_axis=band_axis)
        axes = [name for name in axes if math.prod(shapes[name]) == cube.n_bands]
        wavelengths = np.ravel(get(axes[0])) if len(axes) == 1 else None
        return Cube(cube, wavelengths, paths=[path.absolute()])


@contextmanager
def _opened(path: Path) -> Iterator[_Workspace]:
    with path.open("rb") as file, quiet():
        if scipy.io.matlab.matfile_version(file)[0] < 2:
            shapes = {n: shape for n, shape, kind in scipy.io.whosmat(file) if kind in _NUMERIC}
            yield _Workspace(shapes, lambda n: scipy.io.loadmat(file, variable_names=[n])[n], False)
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
        yield _Workspace(shapes, get, True)


def _as_image(path: Path, matrix: Any, image: list[int], band_axis: int | None) -> Cube:
    fitting = [axis for axis in (0, 1) if matrix.shape[1 - axis] == math.prod(image)]
    if band_axis is not None:
        fitting = [axis for axis in fitting if band_axis in (axis, axis - 2)]
    if len(fitting) != 1:
        raise FormatError(
            f"{path} holds a matrix of shape {matrix.shape} for {image[0]} x {image[1]} pixels: "
            "say which axis has the bands with band_axis=."
        )
    columns = grid.reshaped(Cube(matrix, band_axis=fitting[0]), image[::-1])
    return Cube(columns.unread().transpose(1, 0, 2))
