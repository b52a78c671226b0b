"""Text tables. They are loaded whole. docs/tables.md describes how their layout is told."""

from pathlib import Path

import numpy as np

from gpucube.cube import Cube
from gpucube.io import grid
from gpucube.io.guards import reading
from gpucube.io.text import layouts, sheet
from gpucube.io.text.table import Table


def read(path: Path, variable: str | None, band_axis: int | None) -> Cube:
    with reading(path, "text table"), np.errstate(all="ignore"):
        found = sheet.read(path)
        cube = Cube(layouts.cube_of(Table.of(found), variable, band_axis), paths=[path.absolute()])
    vars(cube)[grid.HAS_EMPTY_ROWS] = found.has_empty_rows
    return cube
