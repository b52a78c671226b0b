"""From what users pass to what is drawn."""

import math
import os
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gpucube import io
from gpucube.cube import Cube
from gpucube.errors import InputError

_STRIP_VALUES = 1 << 20
_LONGEST_NAME = 40


def as_cube(given: Any, is_one_image: bool = False) -> Cube:
    """`is_one_image`: whether an array of two axes has no bands."""
    if isinstance(given, str | os.PathLike):
        given = io.open(given)
    elif not isinstance(given, Cube):
        given = given if hasattr(given, "ndim") else np.asarray(given)
        dims = getattr(given, "dims", ())
        if is_one_image and given.ndim <= 2 and "component" not in dims:
            names = [str(given.name or "")] if dims else None
            given = Cube(given.expand_dims("band") if dims else given[..., None], band_names=names)
    cube = Cube(given)
    if not cube.n_pixels * cube.n_bands:
        raise InputError(f"There is nothing to draw in an array of shape {cube.shape}.")
    return cube


def plane(cube: Cube) -> Cube:
    """An image, a line or one spectrum. Of a volume, the middle slice."""
    cube = cube[tuple(0 if size == 1 else slice(None) for size in cube.shape[:-1])]
    while cube.ndim > 3:
        cube = cube[len(cube) // 2]
    return cube


def block_maxima(cube: Cube, most: int) -> np.ndarray:
    """Shrink a map a strip at a time. Skipping or averaging would hide small targets."""
    steps = [math.ceil(size / most) for size in cube.shape[:-1]]
    if not steps:
        return np.asarray(cube)[None]
    n_values = cube.n_pixels * cube.n_bands
    height = steps[0] * max(1, _STRIP_VALUES * len(cube) // n_values // steps[0])
    strips = []
    for top in range(0, len(cube), height):
        strip = np.asarray(cube[top : top + height])
        for axis, step in enumerate(steps):
            strip = np.fmax.reduceat(strip, np.arange(0, strip.shape[axis], step), axis)
        strips.append(strip)
    return np.concatenate(strips)


def names_of(given: Any, own: Any, count: int, word: str) -> list[str]:
    found = own if given is None else [given] if isinstance(given, str) else given
    names = [f"{word} {k + 1}" for k in range(count)] if found is None else list(found)
    if len(names) != count:
        raise InputError(f"names must have {count} entries, not {len(names)}.")
    return [as_text(name) for name in names]


def as_text(name: Any) -> str:
    """Matplotlib reads $ as mathematics, and leaves a name that starts with _ out of legends."""
    text = "".join(c if c.isprintable() else " " for c in str(name))
    text = text if len(text) <= _LONGEST_NAME else f"{text[:24]}…{text[-15:]}"
    return " " * text.startswith("_") + text.replace("$", r"\$")


def axes_for(ax: Axes | None, size: tuple[float, float] = (8, 4)) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=size, layout="constrained")[1]


def legend(ax: Axes, handles: list[Any], title: str | None = None) -> None:
    columns = math.ceil(len(handles) / 16)
    place: Any = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "borderaxespad": 0}
    ax.legend(handles=handles, title=title, frameon=False, fontsize="small", ncols=columns, **place)
