"""From a sheet to a cube: a spectrum in each row, one in each column, or a value in each row."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from gpucube.cube import Cube
from gpucube.errors import InputError
from gpucube.io import grid
from gpucube.io.text import long_form
from gpucube.io.text.evidence import fill_a_grid, is_axis
from gpucube.io.text.sheet import Sheet
from gpucube.io.text.table import Table, tidied
from gpucube.metadata import names
from gpucube.metadata.axis import is_counter

_POSITION = re.compile(r"\((-?\d+)/(-?\d+)\)$")  # as WITec ends a spectrum's name


def cube_of(sheet: Sheet, variable: str | None, band_axis: int | None) -> Cube:
    if band_axis not in (None, 0, 1, -1, -2):
        raise InputError(f"A table has no axis {band_axis}: pass band_axis=0 or band_axis=1.")
    table = tidied(sheet)
    if band_axis is None and (columns := long_form.columns_of(table)):
        return long_form.cube_of(table, *columns, variable)
    if variable is not None:
        raise InputError("Only a table in long form has variables: leave variable out.")
    if not any(table.headings):
        table = _with_numeric_headings(table, band_axis)
    is_in_columns = _is_in_columns(table) if band_axis is None else band_axis in (0, -2)
    return _from_columns(table) if is_in_columns else _from_rows(table)


def _with_numeric_headings(table: Table, band_axis: int | None) -> Table:
    """Headings that are all numbers have been read as the first row."""
    first, rest = table.numbers[0], table.numbers[1:]
    known = np.flatnonzero(np.isfinite(first))
    if not len(rest) or not len(known):
        return table
    start, end = known[0], known[-1] + 1
    is_cornered = table.width > 3 and first[0] == 0 and not is_counter(first)
    start += is_cornered and not is_axis(first, rest) and is_axis(first[1:], rest[:, 1:])
    is_open = start > 0 and np.isfinite(rest[:, :start]).all() and is_axis(rest[:, 0], rest.T[1:])
    texts = [column[0] for column in table.labels.values()]
    is_titled = any(names.label_rank(text) or names.is_spectral(text) for text in texts)
    is_whole = np.isfinite(first[start:end]).all()
    if not (is_whole and (is_open or is_titled or is_axis(first[start:end], rest[:, start:end]))):
        return table
    if not (start or texts or is_counter(first)) and _starts_with_axis(table):
        if band_axis is None:
            raise _either_way()
        if band_axis in (0, -2):
            return table
    headings = [repr(x) if start <= k < end else "" for k, x in enumerate(first.tolist())]
    labels = {column[0] or name: column[1:] for name, column in table.labels.items()}
    corner = texts[0] if table.starts_with_text else headings[0]
    return replace(table, numbers=rest, headings=headings, labels=labels, corner=corner)


def _starts_with_axis(table: Table) -> bool:
    return table.width > 1 and is_axis(table.numbers[:, 0], table.numbers.T[1:])


def _either_way() -> InputError:
    return InputError(
        "Its rows or its columns could be the spectra: pass band_axis=1 if each row is one, "
        "or band_axis=0 if each column is."
    )


def _is_in_columns(table: Table) -> bool:
    is_band = np.isfinite(axis := names.axis_in(table.headings)[0])
    if names.is_spectral(table.corner):
        return True
    has_axis = 2 * is_band.sum() > max(2, len(axis) - 3) and not is_counter(axis[is_band])
    directions = {names.direction(heading) for heading in table.headings} - {None}
    if table.starts_with_text or is_band[0] or (len(directions) > 1 and table.width > 2):
        return False
    if not _starts_with_axis(table) or (
        has_axis and (table.corner or is_counter(table.numbers[:, 0]))
    ):
        return False
    if is_counter(table.numbers[:, 0]) and any(table.headings) and not table.corner:
        return False  # pandas' index
    if has_axis or is_counter(table.numbers[:, 0]) or (directions and table.width > 2):
        raise _either_way()
    is_named = table.corner and table.width > 2 and not names.units_in(table.corner)
    if is_named and not (table.units or any(map(_POSITION.search, table.headings))):
        raise _either_way()  # it may be a time, or a depth
    return not (not any(table.headings) and _unnamed_positions(table))


def _from_columns(table: Table) -> Cube:
    numbers, headings, about = table.numbers, table.headings, dict[str, Any]()
    if table.starts_with_text:
        about["band_names"] = list(map(_unescaped, next(iter(table.labels.values()))))
    elif table.width > 1 and (names.is_spectral(table.corner) or _starts_with_axis(table)):
        axis, numbers, headings = numbers[:, 0], numbers[:, 1:], headings[1:]
        if not np.isfinite(axis).all():
            raise InputError("Its first column, the spectral axis, has an empty cell: fill it in.")
        wavelengths = names.wavelengths_or_none(axis, table.corner)
        about = {"wavelengths": wavelengths, "wavelength_units": table.units}
        # Some programs repeat the axis before each spectrum.
        if any(repeats := (numbers == axis[:, None]).all(axis=0)):
            numbers, headings = numbers[:, ~repeats], np.array(headings)[~repeats].tolist()
        if any(h == table.corner and names.is_quantity(h) for h in headings):
            raise InputError("Its spectra have axes of their own: resample them to one first.")
    cube = Cube(
        np.ascontiguousarray(numbers.T),
        labels=list(map(_unescaped, headings)) if any(headings) else None,
        **about,
    )
    if not headings or not all(places := [_POSITION.search(heading) for heading in headings]):
        return cube
    x, y = np.array([place.groups() for place in places if place], float).T
    return grid.on_grid(cube, {"x": x, "y": y})


def _unescaped(name: str) -> str:
    """Without the mark that keeps a spreadsheet from reading it as a formula."""
    return re.sub(r"^'(?=\s*[-+=@])", "", name)


def _from_rows(table: Table) -> Cube:
    headings, numbers = table.headings, table.numbers
    axis, units = names.axis_in(headings)
    if any(headings):
        is_place = np.isnan(axis) & [names.direction(heading) is not None for heading in headings]
        is_band = np.isfinite(axis)
        if not 2 * is_band.sum() >= (~is_place & np.array(headings, bool)).sum():
            is_band = ~is_place & np.array(headings, bool)
        places = {headings[k]: k for k in np.flatnonzero(is_place).tolist()}
        unnamed = [k for k, heading in enumerate(headings) if not heading]
        if (
            not places
            and len(unnamed) <= 3
            and not (len(unnamed) == 1 and is_counter(numbers[:, unnamed[0]]))
        ):
            places = dict(zip("xyz", unnamed, strict=False))
    else:
        places = _unnamed_positions(table)
        is_band = ~np.isin(range(table.width), [*places.values()])
        is_band[0] &= bool(places) or not (_starts_with_axis(table) and is_counter(numbers[:, 0]))
    if not is_band.any():
        raise InputError("It has coordinates and no spectra: check its headings.")
    about: dict[str, Any] = {}
    if np.isfinite(axis[is_band]).all():
        about = {"wavelengths": names.wavelengths_or_none(axis[is_band]), "wavelength_units": units}
    elif any(headings):
        about = {"band_names": np.array(headings)[is_band]}
    spectra = numbers if is_band.all() else numbers[:, is_band]
    cube = Cube(spectra, labels=table.best_labels(), **about)
    return grid.on_grid(cube, {name: numbers[:, k] for name, k in places.items()})


def _unnamed_positions(table: Table) -> dict[str, int]:
    for count in (3, 2):
        for start in (0, table.width - count) if table.width > count else ():
            places = dict(zip("xyz", range(start, start + count), strict=False))
            columns = {name: table.numbers[:, k] for name, k in places.items()}
            is_varied = count == 2 or all(np.ptp(column) for column in columns.values())
            if is_varied and fill_a_grid(columns):
                return places
    return {}
