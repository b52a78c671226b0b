"""Reading cubes from files. Each format has its own module."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from gpucube.cube import Cube
from gpucube.io import chunked, container, formats, grid


def open(
    path: str | os.PathLike[str],
    *,
    variable: str | None = None,
    band_axis: int | None = None,
    shape: Sequence[int] | None = None,
    nodata: float | None = None,
    chunks: Any = None,
) -> Cube:
    """Open a cube's file. Where its format allows, the pixels stay on the disk.

    The extension, or else the content, gives the format: ENVI, GeoTIFF, HDF5, NetCDF, Zarr, FITS,
    MATLAB, NumPy, Renishaw `.wdf`, Galactic `.spc` or a text table.

    Parameters
    ----------
    path : path
        For ENVI, the header or the data file.
    variable : str, optional
        Which array is the cube, if the file has several.
    band_axis : int, optional
        Where the bands are in the stored array, if the file does not show it.
    shape : (rows, columns), optional
        Make an image of a table of spectra, line after line, whatever positions it gives.
    nodata : number, optional
        The stored value that stands for "no value". It replaces the file's.
    chunks : "auto", size, int or tuple, optional
        Back the cube by a Dask array, so that calls run on the active client. A size such as
        "64MB" or a number gives blocks of whole lines, and a tuple their spatial shape.
    """
    path = Path(path).expanduser()
    path.stat()  # raises for a missing file
    cube = formats.reader_of(path)(path, variable, band_axis)
    band_axis = vars(cube).pop(container.BAND_AXIS, band_axis)
    cube = grid.in_shape(cube, shape)
    if chunks is not None:
        reopen = partial(open, variable=variable, band_axis=band_axis, shape=shape)
        cube = chunked.in_blocks(cube, chunks, path, reopen if cube.is_lazy else None)
    return Cube(cube, nodata=nodata)
