"""A variable's coordinates, and its place on a map."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpucube.metadata import georeference, names
from gpucube.metadata.variables import Variable

_DEGREES = {"lat", "lon", "latitude", "longitude"}
_ANGLE = re.compile(r"degrees?_?[nNeE]")  # CF's units of latitude and longitude
_LATITUDE_LONGITUDE = (
    'GEOGCS["WGS 84",DATUM["WGS_1984",SPHEROID["WGS 84",6378137,298.257223563]],'
    'PRIMEM["Greenwich",0],UNIT["degree",0.0174532925199433],AUTHORITY["EPSG","4326"]]'
)


def place(main: Variable, others: Sequence[Variable], band_axis: int) -> dict[str, Any]:
    folder = main.name.rpartition("/")[0]
    near = {v.last: v for v in others if "/" not in v.name}
    near |= {v.last: v for v in others if v.name.rpartition("/")[0] == folder}
    spatial = [
        axis for k, axis in enumerate(zip(main.dims, main.shape, strict=True)) if k != band_axis
    ]
    along = {
        dim: near[dim]
        for dim, size in spatial
        if dim in near and near[dim].is_numeric and near[dim].shape == (size,)
    }
    system = near.get(main.text("grid_mapping") or "spatial_ref") or near.get("crs")
    dims = [dim for dim, _ in spatial[-2:]]
    return {
        "coordinates": {d: v.read() for d, v in along.items()}
        if len(along) == len(spatial)
        else None,
        "georeference": _entries(dims, along, system) if len(dims) == 2 else None,
    }


def _entries(dims: list[str], along: dict[str, Variable], system: Variable | None) -> Any:
    wkt = system and (system.text("crs_wkt") or system.text("spatial_ref"))
    units = {dim: along[dim].units or "" for dim in along}
    if not wkt and all(
        names.words(dim) & _DEGREES or _ANGLE.match(units.get(dim, "")) for dim in dims
    ):
        wkt = _LATITUDE_LONGITUDE
    if not (wkt or system):
        return None
    x_first, transform = names.direction(dims[0]) == "x", _stated(system)
    if transform is not None and x_first:
        transform = transform[:, [1, 0, 2]]
    is_turned = transform is not None and np.count_nonzero(transform[:, :2]) > 2
    if not is_turned and all(dim in along for dim in dims):
        y, x = (_in_map_units(along[dim], wkt) for dim in (dims[::-1] if x_first else dims))
        found = georeference.from_centres(x, y, x_first)
        # A crop changes the coordinates, and not the stated transform, which is the more exact.
        if found is None or transform is None or not _agree(found, transform):
            transform = found
    if transform is None or (not wkt and np.array_equal(transform, np.eye(2, 3))):
        return None
    return georeference.entries_of(transform, wkt)


def _stated(system: Variable | None) -> np.ndarray | None:
    fields = (system.text("GeoTransform") or "").split() if system else []
    return np.array(fields, float)[[[1, 2, 0], [4, 5, 3]]] if len(fields) == 6 else None


def _agree(a: np.ndarray, b: np.ndarray) -> bool:
    return bool(np.abs(a - b).max() < 1e-4 * np.abs(a[:, :2]).max())


def _in_map_units(coordinate: Variable, wkt: str | None) -> np.ndarray:
    in_km = (coordinate.text("units") or "").lower().startswith(("km", "kilomet"))
    return coordinate.read() * (1000 if in_km and "kilomet" not in (wkt or "").lower() else 1)
