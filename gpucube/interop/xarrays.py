"""xarray's labelled arrays."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from gpucube.backends.host.centres import MISSING
from gpucube.errors import InputError
from gpucube.interop.kinds import Kind
from gpucube.metadata.conventions import meaning
from gpucube.metadata.nodata import is_fill
from gpucube.metadata.packing import RANGES, SCALING
from gpucube.metadata.variables import Variable


def unpacked(array: Any, band_axis: int | None) -> tuple[dict[str, Any], Kind]:
    if hasattr(array, "data_vars"):
        choices = ", ".join(f"dataset[{name!r}]" for name in array.data_vars) or "it has none"
        raise InputError(
            f"A Dataset may hold several cubes: pass one of its variables ({choices})."
        )
    grid_mapping = array.attrs.get("grid_mapping") or array.encoding.get("grid_mapping")
    mapping = {"grid_mapping": grid_mapping} if grid_mapping in array.coords else {}
    attrs = {key: value for key, value in array.attrs.items() if isinstance(key, str)} | mapping
    # Attributes outlive unpacking, be it xarray's or the user's own arithmetic.
    for key in RANGES + (SCALING if array.dtype.kind == "f" else ()):
        attrs.pop(key, None)
    main = Variable(str(array.name or ""), _values(array), tuple(map(str, array.dims)), attrs)
    others = [
        Variable(str(name), coordinate.values, tuple(map(str, coordinate.dims)), coordinate.attrs)
        for name, coordinate in array.coords.items()
        if coordinate.ndim < 2
    ]
    arguments = meaning(main, others, band_axis)
    band = array.dims[arguments["band_axis"]]
    spatial = {name: c.variable for name, c in array.coords.items() if band not in c.dims}
    dims = [dim for dim in array.dims if dim != band]
    paths = [Path(source)] if isinstance(source := array.encoding.get("source"), str) else []
    place = import_module("xarray").Dataset(coords=spatial)
    return arguments | {"paths": paths}, _Labelled(dims, place, mapping)


def masked(array: Any) -> np.ma.MaskedArray:
    """The values without their fill, and without the axis that rasters of one band come with."""
    values = np.asarray(array.squeeze("band") if array.sizes.get("band") == 1 else array)
    stated = (np.ravel(array.attrs.get(key, [])) for key in ("_FillValue", "missing_value"))
    fills: Any = np.concatenate([*stated]) if values.dtype.kind in "biuf" else []
    return np.ma.masked_array(values, np.any([is_fill(values, fill) for fill in fills], axis=0))


def _values(array: Any) -> Any:
    # No public attribute says whether `data` would load the whole file.
    return array.data if array.chunks or array.variable._in_memory else _Unread(array)


class _Unread:
    def __init__(self, array: Any) -> None:
        self._variable, self.shape, self.dtype = array.variable, array.shape, array.dtype
        sizes = array.encoding.get("preferred_chunks", {})
        self.chunks = tuple(sizes.get(dim, 1) for dim in array.dims)

    def __getitem__(self, key: Any) -> np.ndarray:
        return self._variable[key].values


class _Labelled(Kind):
    def __init__(self, dims: list[Any], place: Any, mapping: dict[str, Any]) -> None:
        self._dims, self._place, self._mapping = dims, place, mapping

    def wrap(self, values: Any, bands: Mapping[str, Any]) -> Any:
        dims, names, own = self._dims, bands["band names"], {}
        if values.ndim > len(dims):
            dim = "wavelength" if "wavelength" in bands else "component"
            while dim in dims:
                dim += "_"
            units = {"units": bands["wavelength units"]} if "wavelength units" in bands else {}
            dims, own = [*dims, dim], {dim: (dim, bands.get("wavelength", names), units)}
        name = None if own else names[0]
        coords = self._place.assign_coords(own).coords
        result = import_module("xarray").DataArray(values, coords, dims, name)
        result.encoding |= self._mapping
        return result if values.dtype.kind == "f" else result.assign_attrs(_FillValue=MISSING)

    def aligned(self, labelled: Any, name: str) -> Any:
        if not set(self._dims) <= set(labelled.dims):
            return labelled
        own = {dim: at for dim, at in self._place.indexes.items() if dim in labelled.indexes}
        try:
            places = {dim: at for dim, at in own.items() if not at.equals(labelled.indexes[dim])}
            return labelled.sel(places).transpose(*self._dims, ...)
        except (LookupError, ValueError):
            raise InputError(
                f"{name} has other coordinates than the cube: resample it, or pass its values."
            ) from None

    def sliced(self, spatial: Sequence[int | slice], bands: Any) -> Kind:
        parts = dict(zip(self._dims, spatial, strict=True))
        dims = [dim for dim, part in parts.items() if isinstance(part, slice)]
        return _Labelled(dims, self._place.isel(parts, missing_dims="ignore"), self._mapping)
