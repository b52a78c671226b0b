"""An image's place on a map: ENVI's entries, to and from an affine transform.

A transform is a 2 × 3 matrix that takes (column, row, 1) of a pixel's corner to (x, y).
"""

import math
import re
from collections.abc import Mapping

import numpy as np

from gpucube.metadata import control, sky

WKT = "coordinate system string"
_EXACT = "gpucube transform"  # "map info" cannot hold a shear
MAP_KEYS = ("map info", WKT, "projection info", _EXACT)
ENVI_KEYS = (*MAP_KEYS, *control.KEYS)
KEYS = (*ENVI_KEYS, sky.SKY)
_ARCS = {"units=minutes": 60, "units=seconds": 3600}  # in a degree
_EVEN = 0.05  # of a pixel: float32 coordinates are that rough


def transform_of(entries: Mapping[str, str] | None) -> np.ndarray | None:
    """As GDAL reads it. None if there is none, or none that can be read."""
    entries = entries or {}
    try:
        if _EXACT in entries:
            return _numbers(entries[_EXACT].split(",")).reshape(2, 3)
        fields = entries["map info"].split(",")
        column, row, x, y, width, height = _numbers(fields[1:7])
        turn = re.search(r"rotation\s*=([^,]*)", entries["map info"])
        angle = _numbers([turn[1]])[0] if turn else 0.0
    except (KeyError, ValueError):
        return None
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    steps = [[width * cos, width * sin], [height * sin, -height * cos]]
    if abs(angle) == 180:  # GDAL's mark for an image whose first row is the southernmost
        steps = [[width, 0], [0, height]]
    corner = x - (column - 1) * width, y + (row - 1) * height
    return np.column_stack([steps, corner]) / max(_ARCS.get(_plain(f), 1) for f in fields)


def _plain(field: str) -> str:
    return field.replace(" ", "").lower()


def _numbers(texts: list[str]) -> np.ndarray:
    if not (np.abs(values := np.array(texts, float)) < 1e100).all():
        raise ValueError
    return values


def entries_of(transform: np.ndarray, wkt: str | None) -> dict[str, str]:
    name, system = "Arbitrary", []
    if zone := re.match(r'PROJ\w+\["WGS.(?:19)?84\W+UTM.zone.(\d+)([NS])"', wkt or "", re.I):
        name, system = "UTM", utm(int(zone[1]), zone[2] in "Nn")
    elif re.match(r'GEOG\w+\["(?:GCS_)?WGS.(?:19)?84"', wkt or ""):
        name, system = "Geographic Lat/Lon", ["WGS-84"]
    return placed(transform, name, system) | ({WKT: wkt} if wkt else {})


def utm(zone: int, is_north: bool) -> list[str]:
    return [str(zone), "North" if is_north else "South", "WGS-84"]


def placed(transform: np.ndarray, name: str, system: list[str]) -> dict[str, str]:
    """`name` and `system` are the fields of "map info" before and after its numbers."""
    (a, b, x), (d, e, y) = transform.tolist()
    angle, width, height = 0.0, a, -e
    if b or d:
        sign = math.copysign(1, a)  # so that the angle stays away from 180
        angle, width = math.degrees(math.atan2(sign * b, abs(a))), sign * math.hypot(a, b)
        height = math.copysign(math.hypot(d, e), sign * (b * d - a * e))
    fields = [name, 1, 1, x, y, width, height, *system]
    entries = {"map info": ", ".join(map(str, fields + [f"rotation={angle}"] * bool(angle)))}
    return entries | ({_EXACT: f"{a}, {b}, {x}, {d}, {e}, {y}"} if b or d else {})


def cropped(entries: Mapping[str, str], rows: range, columns: range) -> dict[str, str] | None:
    """For some of the image's rows and columns, whose centres stay where they are."""
    found = control.cropped(entries, rows, columns) | sky.cropped(entries, rows, columns)
    if (transform := transform_of(entries)) is not None and "map info" in entries:
        corner = [part.start + (1 - part.step) / 2 for part in (columns, rows)]
        inner = np.array([[columns.step, 0, corner[0]], [0, rows.step, corner[1]], [0, 0, 1]])
        name, *fields = (field.strip() for field in entries["map info"].split(","))
        system = [f for f in fields[6:] if not (f.startswith("rotation") or _plain(f) in _ARCS)]
        found |= placed(transform @ inner, name, system)
    system_keys = [key for key in (WKT, "projection info") if key in entries]
    return found | {key: entries[key] for key in system_keys} if found else None


def from_centres(x: np.ndarray, y: np.ndarray, x_first: bool) -> np.ndarray | None:
    """The transform of evenly spaced pixels. `x_first`: whether x runs down the rows."""
    transform = np.zeros((2, 3))
    for k, centres in enumerate((x, y)):
        if len(centres) < 2:
            return None
        even, step = np.linspace(centres[0], centres[-1], len(centres), retstep=True)
        if not np.abs(centres - even).max() < _EVEN * abs(step):
            return None
        transform[k, [k ^ x_first, 2]] = step, centres[0] - step / 2
    return transform


def centres(transform: np.ndarray, shape: tuple[int, ...]) -> dict[str, np.ndarray] | None:
    """The inverse of `from_centres`, for an image that is not turned."""
    (a, b, x), (d, e, y) = transform
    rows, columns = (np.arange(size) + 0.5 for size in shape)
    return None if b or d else {"y": y + e * rows, "x": x + a * columns}


def pixels_apart(
    one: Mapping[str, str] | None, other: Mapping[str, str] | None, shape: tuple[int, ...]
) -> float:
    """How far two images of one shape lie apart, at the worst corner; 0 unless both are mapped."""
    if gap := max(sky.pixels_apart(one, other), control.pixels_apart(one or {}, other or {})):
        return gap
    transforms = [transform_of(entries) for entries in (one, other) if _is_mapped(entries or {})]
    if len(transforms) < 2 or transforms[0] is None or transforms[1] is None or len(shape) < 2:
        return 0.0
    corners = np.array([[0, shape[-1], 0, shape[-1]], [0, 0, shape[-2], shape[-2]], [1, 1, 1, 1]])
    gaps = (transforms[1] - transforms[0]) @ corners
    return float(np.abs(np.linalg.pinv(transforms[0][:, :2]) @ gaps).max())


def summary(entries: Mapping[str, str] | None) -> str:
    """What places an image, in a few words."""
    if (entries := entries or {}).get("map info"):
        return entries["map info"]
    if (points := control.points_of(entries)) is not None:
        return f"{len(points)} control points"
    if cards := sky.cards_of(entries):
        return f"on the sky, in {cards.get('CTYPE1')} and {cards.get('CTYPE2')}"
    return "none" if control.rpc_of(entries) is None else "a sensor model (RPC)"


def _is_mapped(entries: Mapping[str, str]) -> bool:
    return WKT in entries or not entries.get("map info", "Arbitrary").startswith("Arbitrary")
