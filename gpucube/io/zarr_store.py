"""Zarr stores: one array, or a group as xarray writes it."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gpucube.cube import Cube
from gpucube.io import container, geotiff, kept
from gpucube.io.guards import library, quiet, reading
from gpucube.layout import runs
from gpucube.metadata import georeference
from gpucube.metadata.conventions import BAND_DIMENSION
from gpucube.metadata.variables import Variable
from gpucube.version import __version__

_DIMS, _DATA, _SYSTEM = "_ARRAY_DIMENSIONS", "data", "spatial_ref"
_VECTORS = {"band names": "band_name", "wavelength": "wavelength", "bbl": "good_bands"}
_VECTORS |= {"fwhm": "fwhm"}
_PLAIN = {"compressors": None}  # floats hardly shrink, and not every GDAL has each codec
_WRITER = "gpucube version"
_CHUNK_BYTES = 4 << 20


def is_store(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


def is_ours(path: Path) -> bool:
    """Only such a store is ever replaced: another may hold anything, even the input."""
    return (path / ".zattrs").is_file() and f'"{_WRITER}"'.encode() in (
        path / ".zattrs"
    ).read_bytes()


def read(path: Path, variable: str | None, band_axis: int | None) -> Cube:
    zarr = library("zarr")
    with reading(path, "Zarr store"), quiet():
        root = zarr.open(zarr.storage.LocalStore(path.absolute(), read_only=True), mode="r")
        members = [(path.stem, root)] if hasattr(root, "shape") else root.members(None)
        found = [_variable(path, *member) for member in members if hasattr(member[1], "shape")]
        found.sort(key=lambda member: member.name)
        chosen = container.chosen(path, found, variable)
        cube = container.cube_of(path, chosen, found, band_axis)
        return kept.restored(cube, chosen.attrs.get)


def _variable(path: Path, name: str, array: Any) -> Variable:
    attrs = array.attrs.asdict()
    if _DIMS in attrs and array.metadata.fill_value is not None:  # version 2, as xarray reads it
        attrs.setdefault("_FillValue", array.metadata.fill_value)
    elif isinstance(fill := attrs.get("_FillValue"), str) and array.dtype.kind == "f":
        attrs["_FillValue"] = np.frombuffer(base64.b64decode(fill), "<f8")
    dims = attrs.get(_DIMS) or getattr(array.metadata, "dimension_names", None) or ()
    return Variable(name, _Array(path, array), tuple(dim or "" for dim in dims), attrs)


class _Array:
    def __init__(self, path: Path, array: Any) -> None:
        self._path, self._array = path, array
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, array.chunks

    def __getitem__(self, key: Any) -> np.ndarray:
        with reading(self._path, "Zarr store"):
            return self._array[key]


def entry(path: Path, key: str) -> str | None:
    with reading(path, "Zarr store"):
        return library("zarr").open_array(path / _DATA, mode="r").attrs.get(key)


def check_writable(like: Cube) -> None:
    library("zarr")
    _wkt(like)


def _wkt(like: Cube) -> str | None:
    return geotiff.wkt_of(like.georeference) if like.georeference else None


def write(path: Path, image: np.ndarray, like: Cube, entries: Mapping[str, Any]) -> None:
    """Version 2 with the bands first, which GDAL reads as well as xarray does."""
    zarr, spatial = library("zarr"), image.shape[:-1]
    group = zarr.open_group(path, mode="w", zarr_format=2, attributes={_WRITER: __version__})

    def add(name: str, values: Any, dims: list[str], **attrs: Any) -> None:
        values = np.asarray(values)
        options = {"shape": values.shape, "dtype": values.dtype, "fill_value": None, **_PLAIN}
        array = group.create_array(name, attributes={_DIMS: dims, **attrs}, **options)
        array[...] = values

    attrs = {key: v for key, v in entries.items() if key not in (*_VECTORS, "data ignore value")}
    attrs[BAND_DIMENSION] = "band"
    transform = georeference.transform_of(like.georeference) if len(spatial) == 2 else None
    attrs |= kept.entries_of(
        like, ["coordinates", *(() if transform is None else georeference.MAP_KEYS)]
    )
    coordinates = (
        like.coordinates if transform is None else georeference.centres(transform, spatial)
    )
    dims = [name.replace("/", " ").strip(". ") for name in coordinates or ()]
    dims = [dim + "_" * (dim in ("", "band", _DATA, _SYSTEM, *_VECTORS.values())) for dim in dims]
    dims = dims or [*(f"dim_{k}" for k in range(len(spatial) - 2)), "y", "x"][-len(spatial) :]
    for dim, values in zip(dims, (coordinates or {}).values(), strict=False):
        add(dim, values, [dim])
    extras = [name for key, name in _VECTORS.items() if key in entries]
    for key, name in _VECTORS.items():
        if key in entries:
            units = entries.get(f"{key} units")
            add(name, entries[key], ["band"], **({"units": units} if units else {}))
    if transform is not None:
        system = {"GeoTransform": " ".join(map(str, transform[:, [2, 0, 1]].ravel().tolist()))}
        if wkt := _wkt(like):
            system["crs_wkt"], attrs["_CRS"] = wkt, {"wkt": wkt}
        add(_SYSTEM, 0, [], **system)
        attrs |= {"grid_mapping": _SYSTEM}
        extras.append(_SYSTEM)
    n_lines = min(len(image), max(1, _CHUNK_BYTES // image[0].nbytes))
    data = group.create_array(
        _DATA,
        shape=(image.shape[-1], *spatial),
        chunks=(image.shape[-1], n_lines, *spatial[1:]),
        dtype=image.dtype,
        **_PLAIN,
        fill_value=image.dtype.type(entries["data ignore value"]),
        attributes={_DIMS: ["band", *dims], "coordinates": " ".join(extras), **attrs},
    )
    for run in runs(len(image), 8 * n_lines):
        data[:, run.start : run.stop] = np.moveaxis(image[run.start : run.stop], -1, 0)
    zarr.consolidate_metadata(group.store)
