"""The meaning of one array among others, by the conventions of NetCDF, Zarr and xarray."""

from collections.abc import Callable, Mapping, Sequence
from posixpath import commonpath
from typing import Any, NamedTuple

import numpy as np

from gpucube.errors import InputError
from gpucube.lazy import Refilled
from gpucube.metadata import georeference, names

_NODATA = ("_FillValue", "missing_value", "nodata", "Data_Ignore_Value", "data ignore value")
MAP_ENTRIES = "gpucube map entries"


class Variable(NamedTuple):
    name: str
    values: Any  # has a shape and a dtype, and reads when it is sliced
    dims: tuple[str, ...] = ()  # "" for an axis with no name
    attrs: Mapping[str, Any] = {}

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape or ())

    @property
    def is_numeric(self) -> bool:
        return getattr(self.values.dtype, "kind", "O") in "biuf"

    def read(self) -> np.ndarray:
        """As a vector, unpacked."""
        values = np.asarray(self.values[...]).reshape(-1)
        if not self.is_numeric:
            return np.array([text_of(item) for item in values])
        return values.astype(float) * self.number("scale_factor", 1) + self.number("add_offset", 0)

    def text(self, key: str) -> str | None:
        return text_of(self.attrs.get(key, "")) or None

    def number(self, key: str, default: Any = None) -> Any:
        value = np.asarray(self.attrs.get(key, "")).squeeze()
        return value.astype(float) if value.dtype.kind in "iuf" else default


def text_of(value: Any) -> str:
    parts = np.ravel(value).tolist()
    return "".join(p.decode(errors="replace") if isinstance(p, bytes) else str(p) for p in parts)


def meaning(main: Variable, others: Sequence[Variable], band_axis: int | None) -> dict[str, Any]:
    """The arguments of the `Cube` that a variable stands for."""
    ndim = len(main.shape)
    main = main._replace(dims=main.dims or ("",) * ndim)
    vectors = _vectors(main, others)
    axis = _band_axis(main, vectors) if band_axis is None else band_axis
    if not -ndim <= axis < ndim:
        raise InputError(f"An array of shape {main.shape} has no axis {axis} for the bands.")
    axis %= ndim
    fills = [float(x) for key in _NODATA for x in np.ravel(main.number(key, [])) if np.isfinite(x)]
    return {
        "array": Refilled(main.values, fills) if len(set(fills)) > 1 else main.values,
        "band_axis": axis,
        "nodata": fills[0] if fills else None,
        "scale": main.number("scale_factor"),
        "offset": main.number("add_offset"),
        **_bands(main, [vector for vector in vectors if _lies_along(vector, main, axis)], axis),
        **_place(main, others, axis),
    }


def _vectors(main: Variable, others: Sequence[Variable]) -> list[Variable]:
    """What could describe an axis: the nearest in the file's tree first."""
    units = {"units": main.text("wavelength_units") or main.text("wavelength units") or ""}
    listed = [
        Variable(key, values, attrs=units)
        for key in main.attrs
        if names.is_quantity(key) or key in ("fwhm", "bbl")
        if np.ndim(values := main.number(key)) == 1
    ]
    found = [v for v in others if v.shape and max(v.shape) == np.prod(v.shape, dtype=float)]
    found.sort(key=lambda v: -len(commonpath([f"/{v.name}", f"/{main.name}"])))
    return [*found, *listed]


def _lies_along(vector: Variable, main: Variable, axis: int) -> bool:
    if len(vector.dims) == 1 and vector.dims[0] and vector.dims[0] in main.dims:
        return vector.dims[0] == main.dims[axis] and vector.shape == (main.shape[axis],)
    return max(vector.shape) == main.shape[axis]


def _band_axis(main: Variable, vectors: list[Variable]) -> int:
    axes, shape = range(len(main.shape)), main.shape
    quantities = [v for v in vectors if v.is_numeric and names.is_quantity(v.name)]
    unplaced = [k for k in axes if not names.is_spatial(main.dims[k])]
    named = [k for k in axes if names.is_spectral(main.dims[k])]
    measured = [k for k in axes if any(_lies_along(v, main, k) for v in quantities)]
    candidates = list(axes)
    for clue in (named, measured, unplaced):
        candidates = [k for k in candidates if k in clue] or candidates
    if len(candidates) > 1:
        candidates = [k for k in candidates if shape[k] > 1 or k == axes[-1]] or candidates
    # Where nothing is said, the bands are last; unless it looks like a stack of square images.
    is_stack = len(shape) == 3 and shape[0] != shape[1] == shape[2] and not all(main.dims)
    is_unsaid = not (named or measured or is_stack) and axes[-1] in unplaced
    if is_unsaid or len(candidates) == 1:
        return axes[-1] if is_unsaid else candidates[0]
    sizes = ", ".join(f"{dim} {size}".strip() for dim, size in zip(main.dims, shape, strict=True))
    raise InputError(
        f"Nothing says which axis of {main.name or 'the array'} ({sizes}) has the bands: "
        "say it with band_axis=."
    )


def _bands(main: Variable, vectors: list[Variable], axis: int) -> dict[str, Any]:
    def first(is_wanted: Callable[[Variable], Any], is_numeric: bool = True) -> Variable | None:
        return next((v for v in vectors if v.is_numeric == is_numeric and is_wanted(v)), None)

    def is_own(vector: Variable) -> bool:
        return vector.name.rpartition("/")[2] == main.dims[axis]

    def is_measured(vector: Variable) -> bool:  # unlike the numbers of some bands
        return is_own(vector) and bool(vector.text("units") or (vector.read() % 1).any())

    quantity = first(lambda v: is_own(v) and names.is_quantity(v.name))
    quantity = quantity or first(lambda v: names.is_quantity(v.name)) or first(is_measured)
    found = {
        "wavelengths": quantity,
        "fwhm": first(lambda v: "fwhm" in names.words(v.name)),
        "good_bands": first(lambda v: names.words(v.name) & {"good", "bbl"}),
        "band_names": first(lambda v: is_own(v) or names.is_spectral(v.name), is_numeric=False),
    }
    bands: dict[str, Any] = {key: vector.read() for key, vector in found.items() if vector}
    if "good_bands" in bands:
        bands["good_bands"] = bands["good_bands"] > 0
    if quantity:
        bands["wavelength_units"] = quantity.text("units") or quantity.text("Units")
    return bands


def _place(main: Variable, others: Sequence[Variable], band_axis: int) -> dict[str, Any]:
    folder = main.name.rpartition("/")[0]
    near = {v.name.rpartition("/")[2]: v for v in others if "/" not in v.name}
    near |= {v.name.rpartition("/")[2]: v for v in others if v.name.rpartition("/")[0] == folder}
    sizes = {main.dims[k]: size for k, size in enumerate(main.shape) if k != band_axis}
    coordinates = {
        dim: near[dim].read()
        for dim, size in sizes.items()
        if dim in near and near[dim].is_numeric and near[dim].shape == (size,)
    }
    if len(coordinates) != len(main.shape) - 1:
        coordinates = {}
    system = near.get(main.text("grid_mapping") or "spatial_ref") or near.get("crs")
    entries = main.attrs.get(MAP_ENTRIES) or _entries(coordinates, system, len(sizes))
    return {"coordinates": coordinates or None, "georeference": entries}


def _entries(coordinates: dict[str, Any], system: Variable | None, ndim: int) -> Any:
    wkt = system and (system.text("crs_wkt") or system.text("spatial_ref"))
    centres = {names.direction(dim): values for dim, values in coordinates.items()}
    if not wkt and all(
        names.words(d) & {"lat", "lon", "latitude", "longitude"} for d in coordinates
    ):
        wkt = _LATITUDE_LONGITUDE if coordinates else None
    stated = (system and system.text("GeoTransform")) or ""
    transform = np.array(stated.split(), float)[[[1, 2, 0], [4, 5, 3]]] if stated else None
    # A crop changes the coordinates, and not the stated transform.
    if set(centres) == {"x", "y"} and (transform is None or not transform[[0, 1], [1, 0]].any()):
        transform = georeference.from_centres(
            centres["x"], centres["y"], next(iter(centres)) == "x"
        )
    if transform is None or ndim != 2 or not (wkt or stated):
        return None
    return georeference.entries_of(transform, wkt)


_LATITUDE_LONGITUDE = (
    'GEOGCS["WGS 84",DATUM["WGS_1984",SPHEROID["WGS 84",6378137,298.257223563]],'
    'PRIMEM["Greenwich",0],UNIT["degree",0.0174532925199433],AUTHORITY["EPSG","4326"]]'
)
