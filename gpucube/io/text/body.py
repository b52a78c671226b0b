"""A table's values. pandas reads the regular stretches, and the rest go line by line."""

import io
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from gpucube.backends.threads import thread_count
from gpucube.io.text import lines
from gpucube.io.text.form import Form, Row
from gpucube.io.text.lines import BLANK, Line, cells_of, is_comment

_WORTH_PANDAS = 1 << 16  # characters
_FEWEST_LINES = 100  # it takes as long to set a column up as Python takes to read these
_ABSENT = ("", "NA", "NaN", "nan", "#N/A")
_MARKED, _DECIMAL_COMMA = re.compile(r"(?m)^[ \t]*[#%].*"), re.compile(r"\d,\d")


class _Part(NamedTuple):
    numbers: np.ndarray
    labels: np.ndarray
    last: int  # the line of its last row
    remark: Line | None = None  # the first of the lines that follow that


def parse(form: Form, head: list[Line], rest: Iterable[Line]) -> tuple[np.ndarray, np.ndarray, int]:
    """The numeric columns, the others, and the last row's line. `rest` holds many lines each."""
    threads = ThreadPoolExecutor(thread_count(None))
    try:
        later = threads.map(partial(_stretch, form), rest)
        parts = [_by_line(form, head), *(part for found in later for part in found)]
    finally:
        threads.shutdown(cancel_futures=True)
    last = max(k for k, part in enumerate(parts) if len(part.numbers) or not k)
    for remark in filter(None, (part.remark for part in parts[:last])):
        form.values(remark)  # text belongs only at the end, so this raises
    return (
        np.concatenate([p.numbers for p in parts]),
        np.concatenate([p.labels for p in parts]),
        parts[last].last,
    )


def _stretch(form: Form, stretch: Line) -> list[_Part]:
    first, text = stretch
    n_lines = text.count("\n") + (not text.endswith("\n"))
    if len(text) > _WORTH_PANDAS and n_lines > _FEWEST_LINES:
        if part := _at_once(form, stretch, n_lines):
            return [part]
        if middle := text.find("\n", len(text) // 2, -1) + 1:
            halves = (
                Line(first, text[:middle]),
                Line(first + text.count("\n", 0, middle), text[middle:]),
            )
            return [part for half in halves for part in _stretch(form, half)]
    return [_by_line(form, lines.filled(text.split("\n"), first))]


def _at_once(form: Form, stretch: Line, n_lines: int) -> _Part | None:
    """None unless each line is plainly a whole row."""
    import pandas

    delimiter, text = form.delimiter, stretch.text
    if delimiter and text.count(delimiter) != n_lines * (form.width - 1):
        return None
    if ("#" in text or "%" in text) and any(map(is_comment, _MARKED.findall(text))):
        return None
    has_labels = not form.is_numeric.all()
    has_commas = "," not in (delimiter, form.group_mark) and (
        form.group_mark == "." or _DECIMAL_COMMA.search(text, 0, _WORTH_PANDAS)
    )
    try:
        frame = pandas.read_csv(
            io.BytesIO(text.encode()),
            sep=delimiter or r"\s+",
            header=None,
            dtype={k: np.dtype(float if own else object) for k, own in enumerate(form.is_numeric)},
            decimal="," if has_commas else ".",
            na_values=dict.fromkeys(form.columns, _ABSENT) if has_labels else _ABSENT,
            keep_default_na=False,
            skipinitialspace=" " in text,
            low_memory=False,
        )
    except ValueError:
        return None
    if frame.shape != (n_lines, form.width):
        return None
    numbers, labels = (
        frame.loc[:, kind].to_numpy() for kind in (form.is_numeric, ~form.is_numeric)
    )
    absent = np.isnan(numbers)
    is_short = not delimiter and (has_labels or absent.any()) and len(text.split()) != frame.size
    if is_short or pandas.isna(labels).any() or absent.all(axis=1).any():
        return None
    return _Part(numbers, np.frompyfunc(str.strip, 1, 1)(labels), stretch.number + n_lines - 1)


def _by_line(form: Form, source: Iterable[Line]) -> _Part:
    rows = [line for line in source if not is_comment(line.text)]
    end = _end_of_rows(form, rows)
    rows, remark = rows[:end], next(iter(rows[end:]), None)
    numbers = np.array([form.values(line) for line in rows]).reshape(len(rows), len(form.columns))
    labels = np.empty((len(rows), (~form.is_numeric).sum()), object)
    for row, line in zip(labels, rows if labels.size else (), strict=False):
        row[:] = np.array([*cells_of(line.text, form.delimiter), ""], object)[: form.width][
            ~form.is_numeric
        ]
    return _Part(numbers, labels, rows[-1].number if rows else 0, remark)


def _end_of_rows(form: Form, rows: list[Line]) -> int:
    """Closing remarks start with a line that has no number, and hold no row."""
    end = len(rows)
    for k in reversed(range(len(rows))):
        row = Row.of(rows[k], form.delimiter)
        if form.fits(row) and (row.n_numbers or BLANK in row.kinds):
            break
        end = end if lines.has_numbers(rows[k].text) else k
    return end
