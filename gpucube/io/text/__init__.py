"""Text tables. They are loaded whole. docs/files.md describes how their layout is told."""

from pathlib import Path

import numpy as np

from gpucube.cube import Cube
from gpucube.io.guards import reading
from gpucube.io.text import layouts, sheet


def read(path: Path, variable: str | None, band_axis: int | None) -> Cube:
    with reading(path, "text table"), np.errstate(all="ignore"):
        cube = layouts.cube_of(sheet.read(path), variable, band_axis)
    return Cube(cube, paths=[path.absolute()])
