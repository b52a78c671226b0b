"""FITS images, through Astropy. The spectral axis comes from the world coordinates."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gpucube.cube import Cube
from gpucube.errors import FormatError
from gpucube.io import container
from gpucube.io.guards import check_claim, library, quiet, reading, too_short
from gpucube.metadata import names

_DTYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
_SPECTRAL = ("FREQ", "ENER", "WAVN", "VRAD", "WAVE", "VOPT", "ZOPT", "AWAV", "VELO", "FELO", "BETA")
_SKY = ("RA", "DEC", "GLON", "GLAT", "ELON", "ELAT")
_MOST_AXES = 8


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    fits = library("astropy.io.fits")
    with (
        reading(path, "FITS file"),
        quiet(),
        path.open("rb") as file,
        fits.open(file, memmap=False, do_not_scale_image_data=True) as units,
    ):
        yield units


def read(path: Path, variable: str | None, band_axis: int | None) -> Cube:
    with _opened(path) as units:
        images = {k: unit for k, unit in enumerate(units) if unit.is_image and unit.shape}
        own = [unit.name for unit in images.values()]
        numbers = {
            u.name if u.name and own.count(u.name) == 1 else str(k): k for k, u in images.items()
        }
        wanted = str(variable).upper()
        wanted = next((name for name, k in numbers.items() if str(k) == wanted), wanted)
        shapes = {name: images[k].shape for name, k in numbers.items()}
        number = numbers[container.choose(path, shapes, None if variable is None else wanted)]
        header, shape = units[number].header, units[number].shape
        if len(shape) > _MOST_AXES or min(shape) < 1:
            raise ValueError(f"its image has the shape {shape}")
        types = [str(header.get(f"CTYPE{k}", "")).strip() for k in range(len(shape), 0, -1)]
        axis = _band_axis(path, types, shape) if band_axis is None else band_axis
        cube = Cube(
            _values(path, units, number),
            nodata=header.get("BLANK") if header["BITPIX"] > 0 else None,
            band_axis=axis,
            scale=header.get("BSCALE", 1),
            offset=header.get("BZERO", 0),
            bottom_up=True,
            paths=[path.absolute()],
        )
        cube = Cube(cube, **_spectral_axis(units, header, len(shape) - axis % len(shape)))
    while cube.ndim > 3 and 1 in cube.shape[:-1]:  # such as one Stokes parameter
        cube = cube[(*[slice(None)] * cube.shape.index(1), 0)]
    return cube


def _values(path: Path, units: Any, number: int) -> Any:
    unit = units[number]
    dtype = np.dtype(_DTYPES[unit.header["BITPIX"]])
    check_claim(path, unit.shape, dtype.itemsize)
    if hasattr(unit, "tile_shape"):
        return _Tiles(path, number, unit)
    place = unit.fileinfo()
    if place["file"].compression:
        return unit.data
    if (size := place["datLoc"] + math.prod(unit.shape) * dtype.itemsize) > path.stat().st_size:
        raise too_short(path, size, path.stat().st_size)
    return np.memmap(path, dtype, "r", place["datLoc"], unit.shape)


class _Tiles:
    def __init__(self, path: Path, number: int, unit: Any) -> None:
        self._path, self._number = path.absolute(), number
        self.shape, self.dtype, self.chunks = unit.shape, unit.section.dtype, unit.tile_shape

    def __getitem__(self, key: Any) -> np.ndarray:
        with _opened(self._path) as units:
            return units[self._number].section[key]


def _band_axis(path: Path, types: list[str], shape: tuple[int, ...]) -> int:
    kinds = [text.upper().partition("-")[0] for text in types]
    found = [k for k, kind in enumerate(kinds) if kind in _SPECTRAL or names.is_spectral(kind)]
    if not found and sum(kind in _SKY for kind in kinds) == 2:
        found = [
            k for k, kind in enumerate(kinds) if kind not in (*_SKY, "STOKES") and shape[k] > 1
        ]
    if len(found) != 1:
        raise FormatError(
            f"No CTYPE in {path} says which axis of its {shape} array has the bands: say it with "
            "band_axis=, which counts from 0 for the last NAXIS."
        )
    return found[0]


def _spectral_axis(units: Any, header: Any, number: int) -> dict[str, Any]:
    """In the header's own units, where WCSLIB gives SI."""
    if f"CRVAL{number}" not in header:
        return {}
    world = library("astropy.wcs").WCS(header, units).sub([number])
    values = world.pixel_to_world_values(np.arange(header[f"NAXIS{number}"]))
    given, stated = world.wcs.cunit[0], str(header.get(f"CUNIT{number}", "")).strip()
    wanted = library("astropy.units").Unit(stated, parse_strict="silent")
    if stated and wanted.is_equivalent(given):
        return {"wavelengths": given.to(wanted, values), "wavelength_units": stated}
    return {"wavelengths": values, "wavelength_units": str(given).replace(" ", "") or stated}
