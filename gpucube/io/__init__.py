"""Reading cubes from files. Each format has its own module."""

import errno
import os
from functools import partial
from pathlib import Path
from typing import Any

from gpucube.cube import Cube
from gpucube.errors import FormatError, InputError
from gpucube.io import chunked, envi, mat, npy


def open(
    path: str | os.PathLike[str],
    *,
    variable: str | None = None,
    band_axis: int | None = None,
    nodata: float | None = None,
    chunks: Any = None,
) -> Cube:
    """Open an ENVI, `.npy` or MATLAB file. The first two are memory-mapped, not read.

    Parameters
    ----------
    path : path
        For ENVI, the header or the data file.
    variable : str, optional
        Which array of a MATLAB file is the cube, if it has several.
    band_axis : int, optional
        Where the bands are in a `.npy` or MATLAB array, if not last.
    nodata : number, optional
        The stored value that stands for "no value". It replaces the header's.
    chunks : "auto", size, int or tuple, optional
        Back the cube by a Dask array, so that calls run on the active client. A size such as
        "64MB" or a number gives blocks of whole lines, and a tuple their spatial shape.
    """
    path = Path(path).expanduser()
    if path.is_dir():
        raise FormatError(f"{path} is a folder: name the cube's file.")
    path.stat()  # raises for a missing file
    suffix = path.suffix.lower()
    if variable is not None and suffix != ".mat":
        raise InputError(f"Only MATLAB files have variables: leave variable out for {path}.")
    try:
        cube = _read(path, suffix, variable, band_axis)
    except OSError as error:
        if error.errno != errno.EMFILE:
            raise
        advice = "Too many open files, one for each cube: raise ulimit -n, or pass fewer at a time"
        raise OSError(error.errno, advice, str(path)) from None
    if chunks is not None:
        reopen = None if suffix == ".mat" else partial(open, band_axis=band_axis)
        cube = chunked.in_blocks(cube, chunks, path, reopen)
    return Cube(cube, nodata=nodata)


def _read(path: Path, suffix: str, variable: str | None, band_axis: int | None) -> Cube:
    if suffix == ".mat":
        return mat.read(path, variable, band_axis)
    if suffix == ".npy":
        return npy.read(path, band_axis)
    if band_axis is not None:
        raise InputError(
            f"An ENVI header says where its bands are: leave band_axis out for {path}."
        )
    return envi.read(path)
