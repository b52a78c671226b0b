"""Tables with a spectrum in each column."""

import re
from typing import Any

import numpy as np

from gpucube.cube import Cube
from gpucube.errors import InputError
from gpucube.io import grid
from gpucube.io.text.evidence import is_regular
from gpucube.io.text.table import Table
from gpucube.metadata import names
from gpucube.metadata.axis import is_counter

POSITION = re.compile(r"\((-?\d+)/(-?\d+)\)$")  # as WITec ends a spectrum's name
_LEADING = 4  # columns, among which the spectral axis stands


def named_axis(table: Table) -> int | None:
    """The column whose heading says that it is the spectral axis."""
    headings, numbers = table.headings, table.numbers
    is_band = np.isfinite(names.axis_in(headings)[0])
    is_across = 2 * is_band.sum() > table.width
    leading = [k for k in range(min(_LEADING, table.width - 1)) if not (is_across and is_band[k])]
    for k in leading:
        is_first = not (k or table.starts_with_text)
        if names.is_quantity(headings[k]) and (is_first or is_regular(numbers[:, k])):
            return k
    return 0 if 0 in leading and names.is_spectral(headings[0]) else None


def cube_of(table: Table) -> Cube:
    numbers, headings, about = table.numbers, table.headings, dict[str, Any]()
    place = named_axis(table)
    place = 0 if place is None and table.starts_with_axis and not table.starts_with_text else place
    is_spectrum = np.ones(table.width, bool)
    for heading in list(table.labels)[table.starts_with_text :][:1]:
        raise InputError(f"Its column {heading!r} holds text, not a spectrum: remove it.")
    if place is not None:
        is_spectrum, about = _about_bands(table, place)
    elif (labels := table.first_labels()) is not None:
        about["band_names"] = list(map(_unescaped, labels))
    if not is_spectrum.any():
        raise InputError("It has a spectral axis and no spectra: check its headings.")
    kept = [_unescaped(heading) for heading, own in zip(headings, is_spectrum, strict=True) if own]
    spectra = np.ascontiguousarray(numbers.T[is_spectrum])
    cube = Cube(spectra, labels=kept if any(kept) else None, **about)
    if not all(places := [POSITION.search(heading) for heading in kept]):
        return cube
    x, y = np.array([found.groups() for found in places if found], float).T
    return grid.on_grid(cube, {"x": x, "y": y})


def _about_bands(table: Table, place: int) -> tuple[np.ndarray, dict[str, Any]]:
    """Which columns are spectra, and what the others say."""
    numbers, headings, axis = table.numbers, table.headings, table.numbers[:, place]
    if not np.isfinite(axis).all():
        raise InputError("Its spectral axis has an empty cell: fill it in.")
    wavelengths = names.wavelengths_or_none(axis, headings[place])
    about = {"wavelengths": wavelengths, "wavelength_units": table.units[place]}
    # Some programs repeat the axis before each spectrum.
    is_spectrum = ~(numbers == axis[:, None]).all(axis=0)
    for k in np.flatnonzero(is_spectrum):
        words = names.words(headings[k])
        if words & {"fwhm", "bandwidth", "resolution"}:
            about["fwhm"], is_spectrum[k] = numbers[:, k], False
        elif words == {"bbl"}:
            about["good_bands"], is_spectrum[k] = numbers[:, k] > 0, False
        elif len(axis) > 2 and is_counter(numbers[:, k]):
            is_spectrum[k] = False
        elif k > place and names.is_quantity(headings[k]) and is_regular(numbers[:, k]):
            raise InputError("Its spectra have axes of their own: resample them to one first.")
        elif k < place:
            is_spectrum[k] = not is_regular(numbers[:, k])  # a detector's pixel, or another unit
    return is_spectrum, about


def _unescaped(name: str) -> str:
    """Without the mark that keeps a spreadsheet from reading it as a formula."""
    return re.sub(r"^'(?=\s*[-+=@])", "", name)
