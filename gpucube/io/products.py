"""HDF5 products that describe their cubes in words of their own: NEON's and PRISMA's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpucube.cube import Cube
from gpucube.metadata import georeference
from gpucube.metadata.variables import Variable, text_of

_NEON_MAP = {"Map_Info": "map info", "Coordinate_System_String": georeference.WKT}
_NEON_WINDOWS = ("Band_Window_1_Nanometers", "Band_Window_2_Nanometers")  # of water vapour
_PRISMA = {"VNIR_Cube": "Vnir", "SWIR_Cube": "Swir"}


def cubes(found: Sequence[Variable]) -> list[str]:
    """Unlike the quality images and the errors beside them."""
    return [v.name for v in found if v.last in ("Reflectance_Data", *_PRISMA)]


def attributes(dataset: Any) -> dict[str, Any]:
    """What PRISMA says at the file's root, in the usual words."""
    root, part = dataset.file.attrs, _PRISMA.get(dataset.name.rpartition("/")[2])
    if f"List_Cw_{part}" not in root:
        return {}
    axis = root[f"List_Cw_{part}"]
    found = {
        "wavelength": axis,
        "wavelength_units": "nm",
        "fwhm": root.get(f"List_Fwhm_{part}", ""),
    }
    found["bbl"] = (axis > 0) * np.asarray(root.get(f"List_Cw_{part}_Flags", 1), int)
    if f"L2Scale{part}Max" in root:
        low, high = (np.float64(root[f"L2Scale{part}{end}"]) for end in ("Min", "Max"))
        return found | {"scale_factor": (high - low) / 65535, "add_offset": low}
    gain, offset = root.get(f"ScaleFactor_{part}", 1), root.get(f"Offset_{part}", 0)
    return found | {"scale_factor": 1 / np.float64(gain), "add_offset": -np.float64(offset)}


def completed(cube: Cube, dataset: Any) -> Cube:
    """With the product's place on the map, and without the bands that it disowns."""
    for key in _NEON_WINDOWS:
        if key in dataset.parent.attrs and (axis := cube.wavelengths) is not None:
            low, high = np.ravel(dataset.parent.attrs[key]).astype(float)
            cube = Cube(cube, good_bands=(axis < low) | (axis > high))
    if cube.georeference or cube.ndim != 3:
        return cube
    return Cube(cube, georeference=_neon_map(dataset.parent) or _prisma_map(dataset, cube.shape))


def _neon_map(group: Any) -> dict[str, str]:
    system = group.get("Metadata/Coordinate_System", {})
    return {key: text_of(system[own][()]) for own, key in _NEON_MAP.items() if own in system}


def _prisma_map(dataset: Any, shape: tuple[int, ...]) -> dict[str, str] | None:
    """Level 2D lies on a UTM grid, and gives the centres of its corner pixels."""
    root = dataset.file.attrs
    if "PRS_L2D" not in dataset.name or "Epsg_Code" not in root:
        return None
    system, zone = divmod(np.asarray(root["Epsg_Code"], int).item(), 100)
    centres = []
    for name, count in zip(("northing", "easting"), shape, strict=False):
        first, last = (np.asarray(root[f"Product_{c}corner_{name}"]).item() for c in ("UL", "LR"))
        centres.append(np.linspace(first, last, count))
    y, x = centres
    if system not in (326, 327) or (transform := georeference.from_centres(x, y, False)) is None:
        return None
    return georeference.placed(transform, "UTM", georeference.utm(zone, system == 326))
