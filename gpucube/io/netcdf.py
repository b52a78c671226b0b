"""NetCDF. Version 4 is HDF5, and SciPy maps the classic versions."""

from pathlib import Path

import numpy as np
from scipy.io import netcdf_file

from gpucube.cube import Cube
from gpucube.io import container, hdf5
from gpucube.io.guards import quiet, reading
from gpucube.metadata.packing import netcdf_fill
from gpucube.metadata.variables import Variable


def read(path: Path, variable: str | None, band_axis: int | None) -> Cube:
    with path.open("rb") as file:
        if file.read(3) != b"CDF":
            return hdf5.read(path, variable, band_axis)
    # SciPy warns that the map outlives the file, which is what is wanted.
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
        return container.cube_of(path, container.chosen(path, found, variable), found, band_axis)
