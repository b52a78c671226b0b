"""The form that a table's rows share."""

from collections import Counter
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpucube.errors import FormatError, InputError
from gpucube.io.text import lines, marks
from gpucube.io.text.lines import BLANK, NUMBER, TEXT, Line, cells_of, is_comment


class Row(NamedTuple):
    line: Line
    cells: list[str]
    kinds: np.ndarray

    @classmethod
    def of(cls, line: Line, delimiter: str | None) -> "Row":
        text = line.text.lstrip("#% ") if is_comment(line.text) else line.text
        cells = cells_of(text, delimiter)
        return cls(line, cells, np.array([lines.kind_of(cell) for cell in cells], int))

    @property
    def n_numbers(self) -> int:
        return int(np.count_nonzero(self.kinds == NUMBER))


class Form:
    """It follows the later rows of the file's head, which are past any titles."""

    def __init__(self, path: Path, delimiter: str | None, head: list[Row]) -> None:
        self.path, self.delimiter = path, delimiter
        self.group_mark: str | None = None
        rows = [row for row in head if row.n_numbers and not is_comment(row.line.text)]
        if not rows:
            raise FormatError(f"{path} has no columns of numbers: part them by tabs or commas.")
        early, rows = rows[: len(rows) // 2], rows[len(rows) // 2 :]
        widths = Counter(len(row.cells) for row in rows)
        self.width = max(widths, key=lambda width: (widths[width], width))
        rows = [row for row in rows if len(row.cells) == self.width]
        kinds = np.array([row.kinds for row in rows])
        self.is_numeric = (kinds == TEXT).sum(axis=0) <= (kinds == NUMBER).sum(axis=0)
        self.empty = {k for k in range(self.width) if not any(row.cells[k] for row in rows)}
        self.n_blank = int((kinds == BLANK).all(axis=0).sum())
        for row in early:  # remarks on a few rows
            if len(row.cells) == self.width and self._has_remarks(row):
                self.is_numeric &= row.kinds != TEXT
        # Some programs end each line with a delimiter.
        self.least_width = self.width - (self.width - 1 in self.empty)

    def _has_remarks(self, row: Row) -> bool:
        misplaced = np.flatnonzero((row.kinds == TEXT) & self.is_numeric)
        return self.is_full(row) and self.empty.issuperset(misplaced.tolist())

    @property
    def columns(self) -> list[int]:
        return np.flatnonzero(self.is_numeric).tolist()

    def fits(self, row: Row) -> bool:
        """Whether it could be one of the table's rows."""
        if not self._is_as_wide(row.cells) or is_comment(row.line.text):
            return False
        return TEXT not in row.kinds[: self.width][self.is_numeric[: len(row.cells)]]

    def is_full(self, row: Row) -> bool:
        """Whether it has too many numbers for a title."""
        return 2 * row.n_numbers > self.is_numeric.sum() - self.n_blank

    def _is_as_wide(self, cells: list[str]) -> bool:
        return len(cells) >= self.least_width and not any(cells[self.width :])

    def learn_marks(self, rows: list[Row]) -> None:
        rows = [row for row in rows if self.fits(row)]
        columns = [[row.cells[k] for row in rows] for k in self.columns if k < self.least_width]
        try:
            self.group_mark = marks.group_mark(columns, self.delimiter)
        except InputError as error:
            raise FormatError(f"In {self.path}, {error}") from None

    def number(self, cell: str) -> float:
        return lines.number(marks.ungrouped(cell, self.group_mark))

    def values(self, line: Line) -> np.ndarray:
        cells = cells_of(line.text, self.delimiter)
        if not self._is_as_wide(cells):
            raise self.error(line, f"has {len(cells)} cells, where the others have {self.width}")
        number = self.number if self.group_mark else lines.number
        try:
            return np.array([*map(number, compress([*cells, ""], self.is_numeric.tolist()))])
        except ValueError as error:
            raise self.error(line, f"has {str(error)[:40]!r} in the place of a number") from None

    def error(self, line: Line, problem: str) -> FormatError:
        return FormatError(f"Line {line.number} of {self.path} {problem}: correct or remove it.")
