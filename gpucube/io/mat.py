"""MATLAB files up to version 7. They are usually compressed, so the cube's variable is loaded."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from gpucube.cube import Cube
from gpucube.errors import FormatError

_NUMERIC = {"single", "double", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64))}
_GRID = ("nRow", "nCol")  # the unmixing benchmarks store an image as a matrix and these two
_WAVELENGTHS = {"wavelength", "wavelengths", "wavenumber", "wavenumbers"}


def read(path: Path, variable: str | None, band_axis: int | None) -> Cube:
    listed = _parsed(scipy.io.whosmat, path)
    shapes = {name: shape for name, shape, kind in listed if kind in _NUMERIC}
    axis_names = [name for name in shapes if name.lower() in _WAVELENGTHS]
    small = _parsed(scipy.io.loadmat, path, variable_names=[*_GRID, *axis_names])
    grid = None
    if all(shapes.get(name) == (1, 1) and 1 <= small[name].item() < np.inf for name in _GRID):
        grid = tuple(int(small[name].item()) for name in _GRID)
    name = _choose(path, shapes, variable, grid)
    array = _parsed(scipy.io.loadmat, path, variable_names=[name])[name]
    if array.ndim == 2 and grid and math.prod(grid) in array.shape:
        array, band_axis = _as_image(path, array, grid, band_axis), -1
    if band_axis is None:  # the wavelengths may show which axis they belong to
        lengths = {small[name].size for name in axis_names}
        fitting = [axis for axis, size in enumerate(array.shape) if size in lengths]
        band_axis = fitting[0] if len(fitting) == 1 else None
    cube = Cube(array, band_axis=-1 if band_axis is None else band_axis, paths=[path.absolute()])
    axes = [small[name].ravel() for name in axis_names if small[name].size == cube.n_bands]
    return Cube(cube, wavelengths=axes[0] if len(axes) == 1 else None)


def _parsed(reader: Callable[..., Any], path: Path, **options: Any) -> Any:
    with path.open("rb") as file:
        try:
            if scipy.io.matlab.matfile_version(file)[0] < 2:
                return reader(file, **options)
        except Exception as error:  # SciPy has no one error for a damaged file
            message = f"{path} is damaged or no MATLAB file ({error}): save it again."
            raise FormatError(message) from error
    raise FormatError(f"{path} is a MATLAB 7.3 file: save it with MATLAB's -v7 option.")


def _choose(path: Path, shapes: dict[str, tuple[int, ...]], variable: str | None, grid: Any) -> str:
    tables = [name for name, shape in shapes.items() if min(shape) > 1 or len(shape) > 2]
    images = [
        name
        for name in tables
        if len(shapes[name]) > 2 or (grid and math.prod(grid) in shapes[name])
    ]
    candidates = (images or tables) if variable is None else [variable]
    if len(candidates) == 1 and candidates[0] in shapes:
        return candidates[0]
    if not tables:
        raise FormatError(
            f"{path} holds no numeric matrix outside structs and cells: "
            "save the cube as a variable of its own."
        )
    problem = "several arrays" if variable is None else f"no array named {variable!r}"
    choices = ", ".join(f"{name} ({' x '.join(map(str, shapes[name]))})" for name in tables)
    raise FormatError(f"{path} holds {problem}: choose with variable= among {choices}.")


def _as_image(path: Path, matrix: np.ndarray, grid: Any, band_axis: int | None) -> np.ndarray:
    fitting = [axis for axis in (0, 1) if matrix.shape[1 - axis] == math.prod(grid)]
    if band_axis is not None:
        fitting = [axis for axis in fitting if band_axis in (axis, axis - 2)]
    if len(fitting) != 1:
        raise FormatError(
            f"{path} holds a matrix of shape {matrix.shape} for {grid[0]} x {grid[1]} pixels: "
            "say which axis has the bands with band_axis=."
        )
    pixels = matrix.T if fitting[0] == 0 else matrix
    return pixels.reshape(grid[1], grid[0], -1).transpose(1, 0, 2)  # MATLAB is column-major
