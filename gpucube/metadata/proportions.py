"""The shape of an image's pixels, on the ground or on the stage."""

import math
import re
from typing import Any

import numpy as np

from gpucube.metadata import georeference, names, sky
from gpucube.metadata.axis import nanometres

_LATITUDES = {"lat", "latitude", "dec", "glat"}


def pixel_aspect(cube: Any) -> float:
    """The distance between rows over that between columns; 1 if the cube does not say."""
    down, across = _on_the_map(cube) or _on_the_sky(cube) or _on_the_stage(cube) or (1, 1)
    return down / across if down > 0 and across > 0 else 1


def _on_the_map(cube: Any) -> tuple[float, float] | None:
    if (transform := georeference.transform_of(entries := cube.georeference or {})) is None:
        return None
    steps, system = (
        transform[:, :2].copy(),
        entries.get(georeference.WKT) or entries.get("map info"),
    )
    if (system or "").strip().upper().startswith("GEOG"):  # meridians converge
        steps[0] *= math.cos(
            math.radians(transform[1] @ (cube.shape[-2] / 2, cube.shape[-3] / 2, 1))
        )
    across, down = np.hypot(*steps)
    return down, across


def _on_the_sky(cube: Any) -> tuple[float, float] | None:
    if (cards := sky.cards_of(cube.georeference)) is None:
        return None
    steps = [
        [cards.get(f"CDELT{i}", 1) * cards.get(f"PC{i}_{j}", i == j) for j in (1, 2)]
        for i in (1, 2)
    ]
    across, down = np.linalg.norm(steps, axis=0)
    return down, across


def _on_the_stage(cube: Any) -> tuple[float, float] | None:
    """Only two directions in space compare: a time or a temperature has no proportions."""
    axes = list((cube.coordinates or {}).items())[-2:]
    if len(axes) < 2 or not all(names.direction(name) and len(at) > 1 for name, at in axes):
        return None
    steps = np.array([np.ptp(at) / (len(at) - 1) for _, at in axes])
    if all(units := [_nanometres(name) for name, _ in axes]):
        steps *= units
    for k, (name, at) in enumerate(axes):
        if names.words(name) & _LATITUDES:
            steps[1 - k] *= math.cos(math.radians(at.mean()))
    return steps[0], steps[1]


def _nanometres(name: str) -> float:
    """The size of the unit that a name such as "x (mm)" ends in; or 0."""
    return nanometres(["", *re.findall(r"[^\W_]+", name)][-1]) or 0
