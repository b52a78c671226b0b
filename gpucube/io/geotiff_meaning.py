"""What a TIFF's tags, and ENVI's entries about it, say of its values, bands and place."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpucube.cube import Cube
from gpucube.io import envi_meaning
from gpucube.io.envi_header import Header
from gpucube.metadata import band_names, control, georeference
from gpucube.metadata.axis import nanometres

_RPC_AXES = ("line", "samp", "lat", "long", "height")
RPC = (  # rasterio's names, in ENVI's order
    *(f"{axis}_{part}" for part in ("off", "scale") for axis in _RPC_AXES),
    *(f"{axis}_{part}_coeff" for axis in _RPC_AXES[:2] for part in ("num", "den")),
)


def described(cube: Cube, file: Any, headers: Sequence[Header], n_bands: int) -> Cube:
    """The first bands. The headers give what the file's own tags do not."""
    for header in headers:
        cube = Cube(
            cube,
            **envi_meaning.bands(header, file.count),
            **envi_meaning.place(header, file.shape),
            paths=[header.path.absolute()] * (header.path.absolute() not in cube.paths),
        )
        cube = _with_values(cube, **envi_meaning.values(header, file.count))
    cube = _with_values(cube, file.nodata, np.array(file.scales), np.array(file.offsets))
    names = file.descriptions[:n_bands]
    cube = Cube(
        cube[..., :n_bands], band_names=names if all(names) else None, georeference=_place(file)
    )
    return _with_axis(cube, file)


def _with_values(cube: Cube, nodata: float | None, scale: np.ndarray, offset: np.ndarray) -> Cube:
    if (scale != 1).any():
        return Cube(cube, nodata=nodata, scale=scale, offset=offset)
    return Cube(cube, nodata=nodata, offset=offset * cube.scale if offset.any() else None)


def _with_axis(cube: Cube, file: Any) -> Cube:
    tags = [
        {key.lower(): text for key, text in (file.tags(k) | file.tags(k, "IMAGERY")).items()}
        for k in file.indexes[: cube.n_bands]
    ]

    def numbers(key: str) -> np.ndarray | None:
        return np.array([own[key] for own in tags], float) if all(key in t for t in tags) else None

    microns, widths = numbers("central_wavelength_um"), numbers("fwhm_um")
    if (axis := numbers("wavelength")) is not None:
        cube = Cube(cube, axis, wavelength_units=tags[0].get("wavelength_units"))
    if cube.wavelengths is None:
        rounded: Any = {"wavelengths": microns, "wavelength_units": "um"}
        cube = Cube(cube, **(band_names.axis_of(cube.band_names) if microns is None else rounded))
    if cube.fwhm is None and widths is not None and cube.wavelengths is not None:
        if size := nanometres(cube.wavelength_units):
            cube = Cube(cube, fwhm=widths * (1e3 / size))
        elif microns is not None and microns.all():
            cube = Cube(cube, fwhm=widths * np.median(cube.wavelengths / microns))
    for flags in map(numbers, ("bbl", "good_band")):
        cube = Cube(cube, good_bands=None if flags is None else flags != 0)
    return Cube(cube, fwhm=numbers("fwhm"))


def _place(file: Any) -> dict[str, str]:
    points, system = file.gcps
    entries = {}
    if not file.transform.is_identity:
        transform = np.reshape(file.transform[:6], (2, 3))
        entries = georeference.entries_of(transform, file.crs.to_wkt() if file.crs else None)
    elif points:
        entries = control.point_entries(np.array([(p.row, p.col, p.x, p.y, p.z) for p in points]))
        entries |= {georeference.WKT: system.to_wkt()} if system else {}
    if rpc := file.rpcs:
        entries |= control.rpc_entries(np.hstack([getattr(rpc, name) for name in RPC]))
    return entries
