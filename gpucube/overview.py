"""A cube in a few lines, for the terminal, and with a picture for a notebook."""

import io
import math
from typing import Any

import numpy as np

from gpucube import notebook
from gpucube.metadata import georeference
from gpucube.metadata.proportions import pixel_aspect

_THUMBNAIL_SIDE = 160
_MOST_READ = 128 << 20  # bytes that may be decompressed for it


def facts(cube: Any) -> dict[str, str]:
    axis = "not given"
    if cube.wavelengths is not None and cube.n_bands:
        axis = f"{cube.wavelengths[0]:g} to {cube.wavelengths[-1]:g} {cube.wavelength_units or ''}"
    shape = " x ".join(map(str, cube.shape))
    found = {
        "Files": ", ".join(map(str, dict.fromkeys(cube.paths))),
        "Shape": f"{shape} ({cube.n_pixels:,} pixels, {cube.n_bands} bands)",
        "Stored as": f"{cube.dtype.name}, {_bytes(cube) / 1e6:,.1f} MB",
        "Wavelengths": axis,
        "Band names": "" if cube.band_names is None else _some(cube.band_names),
        "Bad bands": notebook.spans(np.flatnonzero(~cube.good_bands)),
        "No-data value": "none" if cube.nodata is None else f"{cube.nodata:g}",
        "Masked pixels": "" if cube.valid is None else f"{cube.n_pixels - cube.valid.sum():,}",
        "Scale": _range(cube.scale),
        "Offset": _range(cube.offset),
        "Positions": ", ".join(f"{k} {_range(v)}" for k, v in (cube.coordinates or {}).items()),
        "Labels": "" if cube.labels is None else _some(np.unique(cube.labels[cube.labels != ""])),
        "Map": georeference.summary(cube.georeference),
    }
    return {name: text for name, text in found.items() if text}


def _bytes(cube: Any) -> int:
    return cube.n_pixels * cube.n_bands * cube.dtype.itemsize


def _range(values: np.ndarray) -> str:
    return " to ".join(f"{x:g}" for x in sorted({*np.sort(values)[:1], *np.sort(values)[-1:]}))


def _some(names: np.ndarray) -> str:
    return ", ".join(names[:4]) + f" and {len(names) - 4:,} more" * (len(names) > 4)


def html(cube: Any) -> str:
    """The picture is left out where it would start a cluster's work, or decompress much."""
    is_cheap = cube.blocks is None and not (cube.slab_bytes and _bytes(cube) > _MOST_READ)
    is_image = cube.ndim == 3 and cube.n_pixels and cube.good_bands.any()
    return notebook.card(facts(cube), _thumbnail(cube) if is_cheap and is_image else "")


def _thumbnail(cube: Any) -> str:
    from matplotlib.image import imsave

    from gpucube.colours import false_colour, three_bands

    step = math.ceil(max(cube.shape[:2]) / _THUMBNAIL_SIDE)
    values = np.asarray(cube[::step, ::step])
    bands = three_bands(cube.good_bands & np.isfinite(values).any(axis=(0, 1)), cube.wavelengths)
    origin: Any = "lower" if cube.bottom_up else "upper"
    imsave(png := io.BytesIO(), false_colour(values[..., bands]), format="png", origin=origin)
    sides = np.array([cube.shape[0] * pixel_aspect(cube), cube.shape[1]])
    height, width = np.ceil(sides * 1.5 * _THUMBNAIL_SIDE / sides.max())
    style = f"height: {height:g}px; width: {width:g}px; image-rendering: pixelated"
    return notebook.image(
        png.getvalue(), f"bands {', '.join(map(str, bands))} in false colour", style
    )
