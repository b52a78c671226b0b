"""Tells a table's layout: a spectrum in each row, one in each column, or a value in each row."""

from dataclasses import replace

import numpy as np

from gpucube.cube import Cube
from gpucube.errors import InputError
from gpucube.io.text import in_columns, in_rows, long_form
from gpucube.io.text.table import Table
from gpucube.metadata import headings as said
from gpucube.metadata import names, orientation, runs
from gpucube.metadata.axis import is_counter

_MOST_UNNAMED = 3  # columns of coordinates, over which a row of wavelengths has nothing


def cube_of(table: Table, variable: str | None, band_axis: int | None) -> Cube:
    if band_axis not in (None, 0, 1, -1, -2):
        raise InputError(f"A table has no axis {band_axis}: pass band_axis=0 or band_axis=1.")
    if band_axis is None and (found := long_form.columns_of(table)):
        return long_form.cube_of(table, *found, variable)
    if variable is not None:
        raise InputError("Only a table in long form has variables: leave variable out.")
    table = table if any(table.headings) else _with_numeric_headings(table, band_axis)
    if band_axis not in (0, -2) and (row := _axis_row(table)) is not None:
        table = _headed_by(table, row, np.isfinite(table.numbers[row]))
    is_in_columns = _is_in_columns(table) if band_axis is None else band_axis in (0, -2)
    return (in_columns if is_in_columns else in_rows).cube_of(table)


def _axis_row(table: Table) -> int | None:
    """A row that is labelled as the wavelengths, or that plainly holds them."""
    if (labels := table.first_labels()) is not None:
        return orientation.axis_row(labels, table.numbers.__getitem__)
    axis = names.axis_in(table.headings)[0]
    if table.labels or table.width < runs.LONG or (any(table.headings) and not is_counter(axis)):
        return None
    return None if table.starts_with_axis else runs.axis_among(table.numbers, are_named=False)


def _with_numeric_headings(table: Table, band_axis: int | None) -> Table:
    """Headings that are all numbers have been read as the first row."""
    first, rest = table.numbers[0], table.numbers[1:]
    known = np.flatnonzero(np.isfinite(first))
    if not len(rest) or not len(known):
        return table
    if len(known) <= known[-1] - known[0]:
        is_axis = len(known) > 2 and runs.is_axis(first[known], rest[:, known])
        return _headed_by(table, 0, np.isfinite(first)) if is_axis else table
    start, end = known[0] or _n_filling_zeros(first, rest), known[-1] + 1
    across = first[start:end]
    # An empty corner makes headings of the row if either it or the column below is an axis.
    is_open = start > 0 and np.isfinite(rest[:, :start]).all()
    is_across = start <= _MOST_UNNAMED and len(across) > 2 and runs.is_regular(across)
    is_open = is_open and (is_across or runs.is_axis(rest[:, 0], rest.T[1:]))
    texts = [column[0] for column in table.labels.values()]
    is_titled = any(names.label_rank(t) or said.is_spectral(t) or said.is_remark(t) for t in texts)
    if len(across) >= runs.LONG and (across % 1).any() and not _is_mostly_sorted(across):
        is_titled = False  # it is a spectrum that is called "Sample"
    if not (is_open or is_titled or runs.is_axis(across, rest[:, start:end])):
        if runs.may_be_axis(first, rest) and not (table.starts_with_axis or band_axis in (0, -2)):
            raise InputError(
                "Its first row could be wavelengths or a spectrum: give wavelengths their unit, "
                'as in "450 nm", or put a row of names above the spectra.'
            )
        return table
    if not (start or texts or is_counter(first)) and table.starts_with_axis:
        if band_axis is None:
            raise orientation.either_way()
        if band_axis in (0, -2):
            return table
    return _headed_by(table, 0, np.isin(range(table.width), range(start, end)))


def _is_mostly_sorted(values: np.ndarray) -> bool:
    return bool(abs(np.sign(np.diff(values)).mean()) > 0.8)


def _n_filling_zeros(first: np.ndarray, rest: np.ndarray) -> int:
    """Programs that write only numbers fill the corner with zeros."""
    count = int(np.argmax(first != 0))
    if not 0 < count <= min(_MOST_UNNAMED, len(first) - 3):
        return 0
    across = first[count:]
    is_apart = abs(across[0]) > 4 * abs(across[1] - across[0])
    is_axis = runs.is_axis(across, rest[:, count:]) or runs.may_be_axis(across, rest[:, count:])
    return count if is_apart and is_axis else 0


def _headed_by(table: Table, row: int, is_heading: np.ndarray) -> Table:
    """With a row of numbers as its headings. Positions keep theirs, if they have any."""
    headings = [
        repr(value) if own else heading
        for value, own, heading in zip(
            table.numbers[row].tolist(), is_heading, table.headings, strict=True
        )
    ]
    others = np.arange(len(table.numbers)) != row if row else slice(1, None)
    labels = {cells[row] or name: cells[others] for name, cells in table.labels.items()}
    first = table.first_labels()
    corner = headings[0] if first is None else first[row]
    numbers = table.numbers[others]
    return replace(table, numbers=numbers, headings=headings, labels=labels, corner=corner)


def _is_in_columns(table: Table) -> bool:
    headings, numbers = table.headings, table.numbers
    if orientation.has_named_axis(headings, table.column) or (
        table.width == 1 and not table.labels
    ):
        return True
    if (labels := table.first_labels()) is not None:
        if orientation.lists_bands(table.corner, labels, headings):
            return True
        orientation.check_no_axis(headings, numbers)
        return False
    if not any(headings):
        return not in_rows.unnamed_positions(table) and _has_bare_axis(table)
    is_explained = said.is_spectral_unit(table.units[0]) and not names.direction(table.corner)
    is_explained |= table.width == 2 or any(map(in_columns.POSITION.search, headings))
    return orientation.has_unnamed_axis(headings, table.column(0), numbers, is_explained)


def _has_bare_axis(table: Table) -> bool:
    first, (count, width) = table.column(0), table.numbers.shape
    place = 0 if table.starts_with_axis else runs.axis_among(table.numbers.T, are_named=False)
    if is_counter(first) or (place is None and runs.may_be_axis(first, table.numbers.T[1:])):
        raise orientation.either_way()
    if place is None:
        return False
    may_be_times = width > 2 and runs.counts_spectra(table.column(place), np.ones(width))
    if may_be_times or (place and count < width):
        raise orientation.either_way()
    return True
