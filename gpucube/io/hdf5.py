"""HDF5, with what NetCDF-4, NeXus and USID (Photothermal's `.ptir`) say of their arrays."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gpucube.cube import Cube
from gpucube.io import container, grid
from gpucube.io.guards import library, reading, refuse_options
from gpucube.metadata.packing import netcdf_fill
from gpucube.metadata.variables import Variable, text_of

_USID = ("Position_Values", "Spectroscopic_Values")


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    h5py = library("h5py")
    with reading(path, "HDF5 file"), h5py.File(path, "r") as file:
        yield file


def read(path: Path, variable: str | None, band_axis: int | None) -> Cube:
    with opened(path) as file:
        found = [Variable(name, data, (), data.attrs) for name, data in _datasets(file, variable)]
        tables = [v.name for v in found if all(key in v.attrs for key in _USID)]
        main = container.chosen(path, found, variable, tables)
        dataset = main.values
        if main.name in tables:
            refuse_options(path, "This file says where its bands are", band_axis=band_axis)
            return _usid(path, dataset)
        attrs = netcdf_fill(dataset.dtype)
        attrs = attrs if attrs.get("_FillValue") == float(dataset.fillvalue) else {}
        attrs |= {key: dataset.attrs[key] for key in dataset.attrs if not key.endswith("_LIST")}
        others = [
            v._replace(dims=_own_dims(v.values))
            for v in found
            if not v.text("NAME") or "not a netCDF variable" not in str(v.text("NAME"))
        ]
        main = Variable(main.name, values_of(dataset), _dims(dataset), attrs)
        return container.cube_of(path, main, others, band_axis)


def _datasets(file: Any, variable: str | None) -> list[tuple[str, Any]]:
    found: dict[str, Any] = {}
    file.visititems(found.__setitem__)
    if variable and variable in file:  # a link, which a visit passes by
        found[variable.strip("/")] = file[variable]
    return [(name, item) for name, item in found.items() if hasattr(item, "dims")]


def values_of(dataset: Any) -> Any:
    """A memory map where the values lie in one piece."""
    offset = None if dataset.external or dataset.chunks else dataset.id.get_offset()
    home = Path(dataset.file.filename).absolute()
    is_plain = dataset.id.get_type() == library("h5py").h5t.py_create(dataset.dtype)
    if offset is None or not is_plain or not dataset.id.get_storage_size():
        return _Dataset(home, dataset)
    return np.memmap(home, dataset.dtype, "r", offset, dataset.shape)


class _Dataset:
    """It holds no file open between readings."""

    def __init__(self, path: Path, dataset: Any) -> None:
        self._path, self._name = path, dataset.name
        self.shape, self.dtype, self.chunks = dataset.shape, dataset.dtype, dataset.chunks

    def __getitem__(self, key: Any) -> np.ndarray:
        with opened(self._path) as file:
            return file[self._name][key]


def _last(dataset: Any) -> str:
    return dataset.name.rpartition("/")[2]


def _own_dims(vector: Any) -> tuple[str, ...]:
    if vector.ndim != 1:
        return ()
    return (_last(vector),) if vector.is_scale or "axis" in vector.attrs else _scales(vector)


def _scales(dataset: Any) -> tuple[str, ...]:
    return tuple(_last(dim[0]) if len(dim) else dim.label for dim in dataset.dims)


def _dims(dataset: Any) -> tuple[str, ...]:
    """From dimension scales, or from any of NeXus' three ways."""
    if any(names := _scales(dataset)):
        return names
    stated = dataset.attrs.get("axes", dataset.parent.attrs.get("axes", []))
    axes = [name for part in np.ravel(stated) for name in re.split("[:,]", text_of(part))]
    if len(axes) == dataset.ndim:
        return tuple(name.strip(" .") for name in axes)
    numbered = {
        text_of(sibling.attrs["axis"]): _last(sibling)
        for sibling in dataset.parent.values()
        if sibling is not None and "axis" in sibling.attrs
    }
    return tuple(numbered.get(str(k + 1), "") for k in range(dataset.ndim))


def _usid(path: Path, dataset: Any) -> Cube:
    positions, axis = (dataset.file[dataset.attrs[key]] for key in _USID)
    table = Cube(values_of(dataset), paths=[path.absolute()])
    if axis.shape == (1, table.n_bands):
        table = Cube(table, axis[0], wavelength_units=text_of(axis.attrs.get("units", "")))
    if table.ndim != 2 or len(positions) != len(table):
        raise ValueError("its positions do not match its spectra")
    names = [text_of(name) for name in np.ravel(positions.attrs["labels"])]
    return grid.on_grid(table, dict(zip(names, positions[...].T.astype(float), strict=True)))
