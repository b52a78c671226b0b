"""NetCDF. Version 4 is HDF5, and SciPy maps the classic versions."""

from pathlib import Path

import numpy as np
from scipy.io import netcdf_file

from gpucube.cube import Cube
from gpucube.io import container, hdf5
from gpucube.io.guards import quiet, reading
from gpucube.mapping import mapped
from gpucube.metadata.packing import netcdf_fill
from gpucube.metadata.variables import Variable


def read(path: Path, variable: str | None, band_axis: int | None) -> Cube:
    with path.open("rb") as file:
        if file.read(3) != b"CDF":
            return hdf5.read(path, variable, band_axis)
    # SciPy warns that its map outlives the file, which it does only until this returns.
    with reading(path, "NetCDF file"), quiet(), netcdf_file(path, mmap=True) as file:
        found = [
            Variable(
                name,
                np.asarray(item.data),
                item.dimensions,
                netcdf_fill(item.data.dtype) | item._attributes,
            )
            for name, item in file.variables.items()
        ]
        main = container.chosen(path, found, variable)
        main = main._replace(values=_mapped_anew(path, main.values))
        return container.cube_of(path, main, found, band_axis)


def _mapped_anew(path: Path, view: np.ndarray) -> np.ndarray:
    """SciPy's own map of the whole file would keep it open."""
    whole = view
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    offset = view.ctypes.data - whole.ctypes.data
    return mapped(path, view.dtype, view.shape, offset, strides=view.strides)
