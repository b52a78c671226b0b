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
from gpucube.io.text.lines import BLANK, Line, cells_of, is_comment
from gpucube.io.text.rows import Form, Row

_WORTH_PANDAS = 1 << 16  # characters
_FEWEST_LINES = 100  # it takes as long to set a column up as Python takes to read these
_COMMENTS, _DECIMAL_COMMA = re.compile(r"(?m)^[ \t]*(%|#(?!\d|N/A))"), re.compile(r"\d,\d")


class _Part(NamedTuple):
    numbers: np.ndarray
    labels: np.ndarray
    remark: Line | None = None  # the first of the lines of text that end it


def parse(form: Form, head: list[Line], rest: Iterable[Line]) -> tuple[np.ndarray, np.ndarray]:
    """The numeric columns and the others. `rest` holds stretches of many lines."""
    threads = ThreadPoolExecutor(thread_count(None))
    try:
        later = threads.map(partial(_stretch, form), rest)
        parts = [_by_line(form, head), *(part for found in later for part in found)]
    finally:
        threads.shutdown(cancel_futures=True)
    last = max(k for k, part in enumerate(parts) if len(part.numbers) or not k)
    for remark in filter(None, (part.remark for part in parts[:last])):
        form.values(remark)  # text belongs only at the end, so this raises
    return np.concatenate([p.numbers for p in parts]), np.concatenate([p.labels for p in parts])


def _stretch(form: Form, stretch: Line) -> list[_Part]:
    first, text = stretch
    n_lines = text.count("\n") + (not text.endswith("\n"))
    if len(text) > _WORTH_PANDAS and n_lines > _FEWEST_LINES:
        if part := _at_once(form, text, n_lines):
            return [part]
        if middle := text.find("\n", len(text) // 2, -1) + 1:
            halves = (
                Line(first, text[:middle]),
                Line(first + text.count("\n", 0, middle), text[middle:]),
            )
            return [part for half in halves for part in _stretch(form, half)]
    return [_by_line(form, lines.filled(text.split("\n"), first))]


def _at_once(form: Form, text: str, n_lines: int) -> _Part | None:
    """None unless each line is plainly a whole row."""
    import pandas

    delimiter = form.delimiter
    if delimiter and text.count(delimiter) != n_lines * (form.width - 1):
        return None
    if ("#" in text or "%" in text) and _COMMENTS.search(text):
        return None
    has_commas = delimiter != "," and _DECIMAL_COMMA.search(text, 0, _WORTH_PANDAS)
    try:
        frame = pandas.read_csv(
            io.BytesIO(text.encode()),
            sep=delimiter or r"\s+",
            header=None,
            dtype={k: np.dtype(float if own else object) for k, own in enumerate(form.is_numeric)},
            decimal="," if has_commas else ".",
            na_values=["", "NA", "NaN", "nan", "#N/A"],
            keep_default_na=False,
            skipinitialspace=True,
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
    is_short = not delimiter and absent.any() and len(text.split()) != frame.size
    if is_short or absent.all(axis=1).any() or pandas.isna(labels).any():
        return None
    return _Part(numbers, np.frompyfunc(str.strip, 1, 1)(labels))


def _by_line(form: Form, source: Iterable[Line]) -> _Part:
    rows = [line for line in source if not is_comment(line.text)]
    remark = None
    while rows and _is_remark(form, rows[-1]):
        remark = rows.pop()
    numbers = np.array([form.values(line) for line in rows]).reshape(len(rows), len(form.columns))
    labels = np.empty((len(rows), (~form.is_numeric).sum()), object)
    for row, line in zip(labels, rows if labels.size else (), strict=False):
        row[:] = np.array([*cells_of(line.text, form.delimiter), ""], object)[: form.width][
            ~form.is_numeric
        ]
    return _Part(numbers, labels, remark)


def _is_remark(form: Form, line: Line) -> bool:
    row = Row.of(line, form.delimiter)
    return not (lines.has_numbers(line.text) or (form.fits(row) and BLANK in row.kinds))
