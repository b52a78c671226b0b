"""What an ENVI header says of the values, the bands and the place, whichever file holds them."""

import math
import re
from typing import Any

import numpy as np

from gpucube.io.envi_header import Header
from gpucube.metadata import georeference


def bands(header: Header, n_bands: int) -> dict[str, Any]:
    fwhm, flags = header.numbers("fwhm"), header.numbers("bbl", n_bands)
    names = header.words("band names")
    return {
        "wavelengths": header.numbers("wavelength", n_bands),
        "wavelength_units": header.text("wavelength units"),
        "fwhm": np.repeat(fwhm, n_bands)
        if fwhm is not None and len(fwhm) == 1
        else header.numbers("fwhm", n_bands),
        "good_bands": None if flags is None else flags != 0,
        "band_names": names if names and len(names) == n_bands else None,
    }


def values(header: Header, n_bands: int) -> dict[str, Any]:
    gain, offset = _calibration(header, "data", n_bands)
    if (gain == 1).all() and not offset.any():
        gain, offset = _calibration(header, "data reflectance", n_bands)
    factor = header.number("reflectance scale factor")
    if factor is not None and not 1e-100 < factor < math.inf:
        raise header.error("reflectance scale factor", "must be a positive number")
    if factor is None or np.allclose(gain, 1 / factor, 1e-4, 0):  # the same thing, said twice
        factor = 1
    nodata = header.number("data ignore value")
    return {"nodata": nodata, "scale": gain / factor, "offset": offset / factor}


def _calibration(header: Header, prefix: str, n_bands: int) -> list[np.ndarray]:
    found = []
    for key, default in ((f"{prefix} gain values", 1.0), (f"{prefix} offset values", 0.0)):
        numbers = header.numbers(key, n_bands)
        found.append(np.array([default]) if numbers is None else numbers)
        if not np.isfinite(found[-1]).all():
            raise header.error(key, "must be finite")
    return [np.broadcast_to(numbers, n_bands) for numbers in found]


def place(header: Header, shape: tuple[int, ...]) -> dict[str, Any]:
    """For an image of some spatial shape. Off the map, "pixel size" gives its positions."""
    entries = {key: text for key in georeference.ENVI_KEYS if (text := header.text(key))}
    sizes = re.findall(r"(?:^|,)\s*(\d*\.?\d+(?:[eE][-+]?\d+)?)", header.text("pixel size") or "")
    if entries or len(sizes) != 2 or len(shape) != 2 or not all(map(float, sizes)):
        return {"georeference": entries}
    steps = zip("yx", shape, map(float, sizes[::-1]), strict=True)
    return {"coordinates": {name: np.arange(count) * step for name, count, step in steps}}
