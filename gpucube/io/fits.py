"""FITS images, through Astropy. The spectral axis comes from the world coordinates."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gpucube.cube import Cube
from gpucube.errors import FormatError
from gpucube.io import container
from gpucube.io.guards import check_claim, library, quiet, reading, too_short
from gpucube.lazy import Converted
from gpucube.metadata import names

_DTYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
_SPECTRAL = ("FREQ", "ENER", "WAVN", "VRAD", "WAVE", "VOPT", "ZOPT", "AWAV", "VELO", "FELO", "BETA")
_SKY = ("RA", "DEC", "GLON", "GLAT", "ELON", "ELAT")
_NOT_LINEAR = re.compile(r"FELO|....-(LOG|TAB|GR[IA]|[FWAV]2[FWAV])")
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
            **_packing(_values(path, units, number), header),
            band_axis=axis,
            bottom_up=True,
            paths=[path.absolute()],
        )
        cube = Cube(cube, **_spectral_axis(units, header, len(shape) - axis % len(shape)))
    return container.squeezed(cube)


def _packing(values: Any, header: Any) -> dict[str, Any]:
    scale, offset, dtype = header.get("BSCALE", 1), header.get("BZERO", 0), values.dtype
    blank = header.get("BLANK") if dtype.kind != "f" else None
    if dtype.kind == "i" and (scale, offset) == (1, 1 << 8 * dtype.itemsize - 1):  # unsigned
        top_bit = np.array(offset, f"u{dtype.itemsize}")
        unsigned = Converted(values, lambda part: part.astype(top_bit.dtype) ^ top_bit)
        return {"array": unsigned, "nodata": None if blank is None else blank + offset}
    return {"array": values, "nodata": blank, "scale": scale, "offset": offset}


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
    """From this axis' cards alone, since WCSLIB refuses a header for any fault in the sky's."""
    if f"CRVAL{number}" not in header:
        return {}
    kind, stated = (str(header.get(f"{key}{number}", "")).strip() for key in ("CTYPE", "CUNIT"))
    step = header.get(f"CDELT{number}", 1) * header.get(f"PC{number}_{number}", 1)
    cards = {"CRVAL1": header[f"CRVAL{number}"], "CRPIX1": header.get(f"CRPIX{number}", 0)}
    cards["CDELT1"] = header.get(f"CD{number}_{number}", step)
    pixels = np.arange(header[f"NAXIS{number}"])
    values = cards["CRVAL1"] + cards["CDELT1"] * (pixels + 1.0 - cards["CRPIX1"])
    if _NOT_LINEAR.match(kind):
        unit = _unit(stated)
        cards |= {"CTYPE1": kind, "CUNIT1": unit.to_string("fits")}
        cards |= {key: header[key] for key in ("RESTFRQ", "RESTFREQ", "RESTWAV") if key in header}
        cards |= {
            f"{k[:2]}1{k[3:]}": header[k]
            for k in header
            if k[:4] in (f"PV{number}_", f"PS{number}_")
        }
        world = library("astropy.wcs").WCS(type(header)(cards), units)
        values = world.pixel_to_world_values(pixels)
        values = world.wcs.cunit[0].to(unit, values) if stated else values  # from SI
    elif header.get("DC-FLAG") == 1:  # as IRAF marks logarithms
        values = 10**values
    return {"wavelengths": values, "wavelength_units": stated}


def _unit(text: str) -> Any:
    parse = library("astropy.units").Unit
    spellings = (parse(s, parse_strict="silent") for s in (text, text.lower(), text.capitalize()))
    return next((unit for unit in spellings if unit.physical_type != "unknown"), parse(""))
