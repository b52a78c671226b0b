"""Tables with a spectrum in each column."""

import re
from itertools import compress
from typing import Any

import numpy as np

from gpucube.cube import Cube
from gpucube.errors import InputError
from gpucube.io import grid
from gpucube.io.text.lines import TEXT, kind_of
from gpucube.io.text.table import Table
from gpucube.metadata import columns, runs
from gpucube.metadata.axis import is_counter

POSITION = re.compile(r"\((-?\d+)/(-?\d+)\)$")  # as WITec ends a spectrum's name


def cube_of(table: Table) -> Cube:
    numbers, headings, about = table.numbers, table.headings, dict[str, Any]()
    is_spectrum = np.ones(table.width, bool)
    for heading, cells in list(table.labels.items())[table.starts_with_text :]:
        if columns.holds_values(heading, dict.fromkeys(cells)):
            odd = next((cell for cell in cells if kind_of(cell) == TEXT), "")
            raise InputError(
                f"Its column {heading!r} has {odd[:40]!r} in the place of a number: correct it "
                'or, if the column holds remarks, head it "Notes".'
            )
    if (place := _axis_of(table)) is not None:
        is_spectrum, about = columns.spectra_in(headings, numbers, place, table.units[place])
    first = next(iter(table.labels)) if table.starts_with_text and place is None else None
    about = columns.about_texts(table.labels, first) | about
    kept = [columns.unescaped(heading) for heading in compress(headings, is_spectrum)]
    spectra = np.ascontiguousarray(numbers.T[is_spectrum])
    cube = Cube(spectra, labels=kept if any(kept) else None, **about)
    if not all(places := [POSITION.search(heading) for heading in kept]):
        return cube
    x, y = np.array([found.groups() for found in places if found], float).T
    return grid.on_grid(cube, {"x": x, "y": y})


def _axis_of(table: Table) -> int | None:
    if (place := columns.named_axis(table.headings, table.column)) is not None:
        return place
    is_first = table.starts_with_axis and not table.starts_with_text
    if is_first and not is_counter(table.numbers[:, 0]):
        return 0
    place = runs.axis_among(table.numbers.T, any(table.headings))
    return 0 if place is None and is_first else place
