"""HDF5, with what NetCDF-4, NeXus and USID (Photothermal's `.ptir`) say of their arrays."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gpucube.cube import Cube
from gpucube.io import container, grid, nexus, products
from gpucube.io.guards import library, reading, refuse_options
from gpucube.mapping import mapped
from gpucube.metadata.conventions import describes_bands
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
        found, fields = _variables(file, variable)
        tables = [v.name for v in found if all(key in v.attrs for key in _USID)]
        signals = nexus.signals(file, fields)
        default = nexus.in_default_group(file, signals)
        one_name_each = {v.values.id: v.name for v in found if v.name in signals}.values()
        preferred = [products.cubes(found), signals, default, [*fields], [*one_name_each]]
        main = container.chosen(path, found, variable, tables, preferred)
        dataset, group = main.values, file[main.name.rpartition("/")[0] or "/"]
        if main.name in tables:
            refuse_options(path, "This file says where its bands are", band_axis=band_axis)
            return _usid(path, dataset)
        dims = names if any(names := _scales(dataset)) else nexus.dims(dataset, group)
        attrs = _attributes(dataset, group)
        if main.name in fields:
            attrs |= nexus.scaling(group, main.last, main.name in signals)
        main = Variable(main.name, values_of(dataset), dims, attrs)
        others = [
            _as_axis(v, main, group) if v.name in fields else v._replace(dims=_own_dims(v.values))
            for v in found
            if "not a netCDF variable" not in (v.text("NAME") or "")
        ]
        return products.completed(container.cube_of(path, main, others, band_axis), dataset)


def _variables(file: Any, variable: str | None) -> tuple[list[Variable], Collection[str]]:
    """All the datasets, and the names of those in NeXus' groups."""
    found: dict[str, Any] = {}
    file.visititems(found.__setitem__)
    fields = nexus.fields([file, *(item for item in found.values() if hasattr(item, "items"))])
    found |= fields
    if variable and variable in file:  # a link, which a visit passes by
        found[variable.strip("/")] = file[variable]
    datasets = {name: item for name, item in found.items() if hasattr(item, "dims")}
    return [Variable(name, item, (), item.attrs) for name, item in datasets.items()], fields


def _attributes(dataset: Any, group: Any) -> dict[str, Any]:
    """Its own, and what the file and its group say of the bands."""
    attrs = netcdf_fill(dataset.dtype)
    attrs = attrs if attrs.get("_FillValue") == float(dataset.fillvalue) else {}
    for around in (dataset.file.attrs, group.attrs):
        attrs |= {key: around[key] for key in around if describes_bands(key)}
    attrs |= {key: dataset.attrs[key] for key in dataset.attrs if not key.endswith("_LIST")}
    return attrs | products.attributes(dataset)


def _as_axis(field: Variable, main: Variable, group: Any) -> Variable:
    """A NeXus axis has a scale of its own, and may list the edges of its bins."""
    if field.last not in main.dims or len(field.shape) != 1 or not field.is_numeric:
        return field._replace(dims=_own_dims(field.values))
    values = field.values
    if field.shape[0] == main.shape[main.dims.index(field.last)] + 1:
        values = np.convolve(values[...], [0.5, 0.5], "valid")
    attrs = {**field.attrs, **nexus.scaling(group, field.last, False)}
    return Variable(field.name, values, (field.last,), attrs)


def values_of(dataset: Any) -> Any:
    """A memory map where the values lie in one piece."""
    offset = None if dataset.external or dataset.chunks else dataset.id.get_offset()
    home = Path(dataset.file.filename).absolute()
    is_plain = dataset.id.get_type() == library("h5py").h5t.py_create(dataset.dtype)
    if offset is None or not is_plain or not dataset.id.get_storage_size():
        return _Dataset(home, dataset)
    return mapped(home, dataset.dtype, dataset.shape, offset)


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


def _usid(path: Path, dataset: Any) -> Cube:
    positions, axis = (dataset.file[dataset.attrs[key]] for key in _USID)
    table = Cube(values_of(dataset), paths=[path.absolute()])
    if axis.shape == (1, table.n_bands):
        table = Cube(table, axis[0], wavelength_units=text_of(axis.attrs.get("units", "")))
    if table.ndim != 2 or len(positions) != len(table):
        raise ValueError("its positions do not match its spectra")
    names = [text_of(name) for name in np.ravel(positions.attrs["labels"])]
    return grid.on_grid(table, dict(zip(names, positions[...].T.astype(float), strict=True)))
