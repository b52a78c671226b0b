"""FITS images, through Astropy."""

import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from gpucube.cube import Cube
from gpucube.errors import FormatError
from gpucube.io import container, fits_world
from gpucube.io.fits_world import SPECTRAL
from gpucube.io.guards import check_claim, library, quiet, reading, too_short
from gpucube.io.text.lines import OPENERS
from gpucube.lazy import Converted
from gpucube.mapping import mapped
from gpucube.metadata import names

_DTYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
_SKY = ("RA", "DEC", "GLON", "GLAT", "ELON", "ELAT")
_MOST_AXES = 8
_BLOCK, _CARD = 2880, 80
_COUNT = re.compile(rb"(BITPIX|Z?NAXIS\d*|TFIELDS|[PG]COUNT) *= *([-+]?\d+)", re.IGNORECASE)
_MOST_COUNTED = 999  # axes and columns, by the standard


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
    with reading(path, "FITS file"):
        size = _checked_size(path)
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
            **_packing(_values(path, units, number, size), header),
            band_axis=axis,
            bottom_up=True,
            paths=[path.absolute()],
        )
        cards, axes = fits_world.cards_of(header), list(range(len(shape), 0, -1))
        cube = Cube(cube, **fits_world.spectral_axis(cards, axes.pop(axis), cube.n_bands, units))
        while len(axes) > 2 and 1 in cube.shape[:-1]:
            del axes[cube.shape.index(1)]
            cube = container.squeezed(cube, cube.ndim - 1)
        return Cube(cube, **fits_world.place(cards, axes, cube.shape[:-1]))


def _checked_size(path: Path) -> int:
    """Of the unpacked file. Astropy would loop over any count that a header claims."""
    with OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
        if not file.peek(6).startswith(b"SIMPLE"):  # Astropy unpacks it, or says what it is
            return sys.maxsize
        while counts := _counts(file):
            for key, count in counts.items():
                is_limited = key in ("NAXIS", "ZNAXIS", "TFIELDS")
                if (count < 0 and key != "BITPIX") or (is_limited and count > _MOST_COUNTED):
                    raise ValueError(f"its header has {key} = {count}")
            sizes = [counts.get(f"NAXIS{k}", 0) for k in range(1, counts.get("NAXIS", 0) + 1)]
            n_values = (math.prod(sizes) if sizes else 0) + counts.get("PCOUNT", 0)
            n_bytes = n_values * counts.get("GCOUNT", 1) * abs(counts.get("BITPIX", 8)) // 8
            file.seek(min(n_bytes + -n_bytes % _BLOCK, 1 << 43), os.SEEK_CUR)
        return file.seek(0, os.SEEK_END)


def _counts(file: IO[bytes]) -> dict[str, int]:
    """Those of the header that follows, if one does."""
    counts, block = dict[str, int](), file.read(_BLOCK)
    while block.startswith((b"SIMPLE", b"XTENSION")) or (counts and block):
        for at in range(0, len(block), _CARD):
            if block[at : at + 8] == b"END     ":
                return counts
            if found := _COUNT.match(block, at, at + _CARD):
                counts.setdefault(found[1].decode().upper(), int(found[2]))
        block = file.read(_BLOCK)
    return counts


def _packing(values: Any, header: Any) -> dict[str, Any]:
    scale, offset, dtype = header.get("BSCALE", 1), header.get("BZERO", 0), values.dtype
    blank = header.get("BLANK") if dtype.kind != "f" else None
    if dtype.kind == "i" and (scale, offset) == (1, 1 << 8 * dtype.itemsize - 1):  # unsigned
        top_bit = np.array(offset, f"u{dtype.itemsize}")
        unsigned = Converted(values, lambda part: part.astype(top_bit.dtype) ^ top_bit)
        return {"array": unsigned, "nodata": None if blank is None else blank + offset}
    return {"array": values, "nodata": blank, "scale": scale, "offset": offset}


def _values(path: Path, units: Any, number: int, stored: int) -> Any:
    unit = units[number]
    dtype = np.dtype(_DTYPES[unit.header["BITPIX"]])
    check_claim(path, unit.shape, dtype.itemsize)
    if hasattr(unit, "tile_shape"):
        return _Tiles(path, number, unit)
    place = unit.fileinfo()
    if (size := place["datLoc"] + math.prod(unit.shape) * dtype.itemsize) > stored:
        raise too_short(path, size, stored)
    if place["file"].compression:
        return unit.data
    return mapped(path, dtype, unit.shape, place["datLoc"])


class _Tiles:
    def __init__(self, path: Path, number: int, unit: Any) -> None:
        self._path, self._number = path.absolute(), number
        self.shape, self.dtype, self.chunks = unit.shape, unit.section.dtype, unit.tile_shape

    def __getitem__(self, key: Any) -> np.ndarray:
        with _opened(self._path) as units:
            return units[self._number].section[key]


def _band_axis(path: Path, types: list[str], shape: tuple[int, ...]) -> int:
    kinds = [text.upper().partition("-")[0] for text in types]
    found = [k for k, kind in enumerate(kinds) if kind in SPECTRAL or names.is_spectral(kind)]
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
