"""Tells a table's layout: a spectrum in each row, one in each column, or a value in each row."""

from dataclasses import replace

import numpy as np

from gpucube.cube import Cube
from gpucube.errors import InputError
from gpucube.io.text import in_columns, in_rows, long_form
from gpucube.io.text.evidence import is_axis, may_be_axis
from gpucube.io.text.table import Table
from gpucube.metadata import names
from gpucube.metadata.axis import is_counter


def cube_of(table: Table, variable: str | None, band_axis: int | None) -> Cube:
    if band_axis not in (None, 0, 1, -1, -2):
        raise InputError(f"A table has no axis {band_axis}: pass band_axis=0 or band_axis=1.")
    if band_axis is None and (columns := long_form.columns_of(table)):
        return long_form.cube_of(table, *columns, variable)
    if variable is not None:
        raise InputError("Only a table in long form has variables: leave variable out.")
    table = table if any(table.headings) else _with_numeric_headings(table, band_axis)
    table = _with_numeric_headings(table, band_axis) if _is_axis_row(table) else table
    is_in_columns = _is_in_columns(table) if band_axis is None else band_axis in (0, -2)
    return (in_columns if is_in_columns else in_rows).cube_of(table)


def _is_axis_row(table: Table) -> bool:
    """Whether the first row is labelled as the wavelengths."""
    labels = table.first_labels()
    return len(table.numbers) > 1 and labels is not None and names.is_quantity(labels[0])


def _with_numeric_headings(table: Table, band_axis: int | None) -> Table:
    """Headings that are all numbers have been read as the first row."""
    first, rest = table.numbers[0], table.numbers[1:]
    known = np.flatnonzero(np.isfinite(first))
    if not len(rest) or not len(known) or len(known) <= known[-1] - known[0]:
        return table
    start, end = known[0], known[-1] + 1
    if table.width > 3 and first[0] == 0 and abs(first[1]) > 4 * abs(first[2] - first[1]):
        start += is_axis(first[1:], rest[:, 1:])  # the 0 only fills the corner
    is_open = start > 0 and np.isfinite(rest[:, :start]).all() and is_axis(rest[:, 0], rest.T[1:])
    texts = [column[0] for column in table.labels.values()]
    is_titled = any(names.label_rank(text) or names.is_spectral(text) for text in texts)
    if not (is_open or is_titled or is_axis(first[start:end], rest[:, start:end])):
        if may_be_axis(first, rest) and not (table.starts_with_axis or band_axis in (0, -2)):
            raise InputError(
                "Its first row could be wavelengths or a spectrum: give wavelengths their unit, "
                'as in "450 nm", or put a row of names above the spectra.'
            )
        return table
    if not (start or texts or is_counter(first)) and table.starts_with_axis:
        if band_axis is None:
            raise _either_way()
        if band_axis in (0, -2):
            return table
    headings = [repr(x) if start <= k < end else "" for k, x in enumerate(first.tolist())]
    labels = {column[0] or name: column[1:] for name, column in table.labels.items()}
    corner = texts[0] if table.starts_with_text else headings[0]
    return replace(table, numbers=rest, headings=headings, labels=labels, corner=corner)


def _either_way() -> InputError:
    return InputError(
        "Its rows or its columns could be the spectra: pass band_axis=1 if each row is one, "
        "or band_axis=0 if each column is."
    )


def _is_in_columns(table: Table) -> bool:
    headings, first = table.headings, table.numbers[:, 0]
    if in_columns.named_axis(table) is not None or (table.width == 1 and not table.labels):
        return True
    is_band = np.isfinite(axis := names.axis_in(headings)[0])
    if table.starts_with_text:
        return names.is_spectral(table.corner) and not is_band.all()
    if is_band[0] or len({*map(names.direction, headings)} - {None}) > (table.width == 2) + 1:
        return False
    if not any(headings):
        if in_rows.unnamed_positions(table):
            return False
        if is_counter(first) or may_be_axis(first, table.numbers.T[1:]):
            raise _either_way()
        return table.starts_with_axis
    has_axis = 2 * is_band.sum() > max(2, len(axis) - 3) and not is_counter(axis[is_band])
    is_index = names.label_rank(table.corner) or (is_counter(first) and not table.corner)
    if not table.starts_with_axis or is_index or (has_axis and table.corner):
        return False
    is_explained = table.units[0] or any(map(in_columns.POSITION.search, headings))
    if has_axis or (table.corner and table.width > 2 and not is_explained):
        raise _either_way()  # the first column may be a time, or a depth
    return True
