"""A text file as columns of numbers and of labels: past its titles, and under its headings."""

import re
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpucube.errors import FormatError
from gpucube.io.text import body, lines
from gpucube.io.text.form import Form, Row
from gpucube.io.text.lines import BLANK, NUMBER, TEXT, Line, is_comment
from gpucube.metadata import headings as said
from gpucube.metadata import names
from gpucube.metadata.axis import known_units
from gpucube.metadata.series import runs_across, series_in

_MOST_TITLES, _LEAST_ROWS = 2000, 5
_SAMPLE = 9  # rows, from the end of the head
_MOST_UNNAMED = 3  # columns of coordinates before a heading of wavelengths


class Sheet(NamedTuple):
    headings: list[str] | None  # of all the columns
    units: list[str] | None  # the row below them
    columns: list[int]  # those that are in `numbers`
    numbers: np.ndarray
    labels: dict[int, np.ndarray]
    empty: set[int]  # columns with nothing in their first cells, not even NA
    has_empty_rows: bool


def read(path: Path) -> Sheet:
    with closing(lines.stretches(path)) as source:
        head = _head(source)
        if not (numeric := [line.text for line in head if lines.has_numbers(line.text)]):
            raise _no_table(path)
        delimiter = lines.delimiter_of(numeric[len(numeric) // 2 :][-_SAMPLE:])
        rows = [Row.of(line, delimiter) for line in head]
        form = Form(path, delimiter, rows)
        start, headings, units = _beginning(form, rows)
        undecided = _follow(form, headings) if headings else []
        form.learn_marks(rows[start:])
        numbers, texts, last = body.parse(form, head[start:], source)
    labels = dict(zip(np.flatnonzero(~form.is_numeric).tolist(), texts.T, strict=True))
    found = {}
    for k in undecided:
        with suppress(ValueError):
            found[k] = np.array([*map(form.number, labels[k])])
            del labels[k]
    if found:
        places = np.searchsorted(form.columns, list(found))
        numbers = np.insert(numbers, places, np.column_stack(list(found.values())), axis=1)
    if numbers.size < 2:  # such as the one of "Band 1"
        raise _no_table(path)
    columns = sorted([*form.columns, *found])
    has_empty_rows = last - head[start].number >= len(numbers)
    return Sheet(headings, units, columns, numbers, labels, form.empty, has_empty_rows)


def _no_table(path: Path) -> FormatError:
    return FormatError(
        f"{path} holds no table of numbers: export the spectra as one or, if it is ENVI data, put "
        "its header beside it."
    )


def _head(source: Iterator[Line]) -> list[Line]:
    head: list[Line] = []
    for first, text in source:
        head += lines.filled(text.split("\n"), first)
        if len(head) > _MOST_TITLES or sum(lines.has_numbers(t) for _, t in head) >= _LEAST_ROWS:
            break
    return head


def _beginning(form: Form, rows: list[Row]) -> tuple[int, list[str] | None, list[str] | None]:
    """The table's first row, its headings, and the row below those."""
    full = [k for k, row in enumerate(rows) if form.fits(row) and form.is_full(row)]
    full = full or [k for k, row in enumerate(rows) if form.fits(row) and row.n_numbers]
    if not full:
        form.values(next(row.line for row in rows[::-1] if row.n_numbers))
        raise _no_table(form.path)
    start = full[0]
    if len(full) > 1 and not (rows[start + 1].n_numbers or form.fits(rows[start + 1])):
        start = full[1] if not is_comment(rows[start + 1].line.text) else start  # it was a heading
    found = {k: cells for k, row in enumerate(rows[:start]) if (cells := _aligned(form, row))}
    found = {k: cells for k, cells in found.items() if k == full[0] or not form.fits(rows[k])}
    best = max(found, key=lambda k: (_merit(found[k], form.is_full(rows[k])), k), default=None)
    while start and start - 1 != best and _is_sparse_row(form, rows[start - 1], start - 2 == best):
        start -= 1
    for k, row in enumerate(rows[:start]):
        is_numeric = form.is_full(row) and row.n_numbers > 2 and not is_comment(row.line.text)
        if is_numeric and (k != best or _is_broken(row)):
            form.values(row.line)  # a spectrum with a fault in it must not pass for a title
            raise form.error(row.line, "is a second row of numbers above the table")
    if best is None:
        return start, None, None
    return start, found[best], found.get(best + 1)


def _merit(cells: list[str], is_numeric: bool) -> tuple[bool, int, int]:
    """Headings are words before they are numbers, differ from each other, and are not units."""
    known = [cell for cell in cells[:4] if names.is_spectral(cell) or names.direction(cell)]
    n_distinct = len(set(cells))
    are_words = not is_numeric and (2 * n_distinct > len(cells) or bool(known))
    return are_words, n_distinct, sum(not known_units(cell) for cell in known)


def _is_sparse_row(form: Form, row: Row, follows_headings: bool) -> bool:
    is_marked = any(compress(row.cells, row.kinds == BLANK))  # as NA
    return form.fits(row) and (follows_headings or is_marked or row.n_numbers > 1)


def _is_broken(row: Row) -> bool:
    """Wavelengths stand together, with no text among them."""
    at = np.flatnonzero(row.kinds == NUMBER)
    return bool(TEXT in row.kinds[at[0] : at[-1]])


def _aligned(form: Form, row: Row) -> list[str] | None:
    """A row's cells over the table's columns, if it could be their headings."""
    cells, width = row.cells, form.width
    if len(cells) > width and form.delimiter:
        cells = [cell for cell in cells if cell] if any(cells[width:]) else cells[:width]
    elif len(cells) > width:  # "Wavelength (nm)" was cut in two
        cells = re.findall(r"\S+(?:\s[(\[][^()\[\]]*[)\]])?", " ".join(cells))
    if cells and cells[0].endswith(("=", ":")):  # a setting, with its value
        return None
    if len(cells) == form.least_width < width:
        cells = [*cells, ""]
    lacking, n_filled = width - len(cells), sum(map(bool, cells))
    if 2 * n_filled <= form.least_width and (cells[:1] != [""] or width > 3):
        return None
    # R leaves out the heading of its row names, and spectrometers those of the coordinates.
    may_lack = _MOST_UNNAMED if form.is_full(row) else int(width > 2 and not form.is_numeric[0])
    may_lack = max(may_lack, int(row.line.text.startswith('"')))
    return [""] * lacking + cells if 0 <= lacking <= may_lack else None


def _follow(form: Form, headings: list[str]) -> list[int]:
    """Say which columns may hold text, and return those of them that may yet be all numbers.

    Beside a series of bands, other columns may hold anything. So may one that starts empty.
    """
    is_across = runs_across(headings)
    is_band = series_in(headings) & is_across
    has_axis = any(map(said.is_spectral, np.array(headings)[~is_band]))
    form.is_numeric |= is_band
    undecided = []
    for k in np.flatnonzero(~is_band & form.is_numeric).tolist():
        if not (heading := headings[k]) or names.direction(heading) or said.is_spectral(heading):
            continue
        if said.is_remark(heading) or (is_across and not has_axis and names.label_rank(heading)):
            form.is_numeric[k] = False
        elif k in form.empty or (is_across and not has_axis):
            undecided.append(k)
    if len(undecided) < len(form.columns):
        form.is_numeric[undecided] = False
        return undecided
    return []
