"""A sheet without its padding, as the layouts take it."""

from dataclasses import dataclass

import numpy as np

from gpucube.io.text.sheet import Sheet
from gpucube.metadata import columns, names
from gpucube.metadata.runs import is_axis


@dataclass(frozen=True)
class Table:
    numbers: np.ndarray
    headings: list[str]  # of the numbers; "" for none
    units: list[str | None]  # the same
    labels: dict[str, np.ndarray]
    corner: str  # the heading of the first column, be it numbers or text
    starts_with_text: bool

    @classmethod
    def of(cls, sheet: Sheet) -> "Table":
        blank = [""] * (len(sheet.columns) + len(sheet.labels))
        headings, below, numbers = sheet.headings or blank, sheet.units or blank, sheet.numbers
        is_padding = [not headings[k] and k in sheet.empty for k in sheet.columns]
        used = np.flatnonzero(~(np.isnan(numbers[-1]) & is_padding))
        first, end = (used[0], used[-1] + 1) if len(used) else (0, len(is_padding))
        if not (np.isnan(numbers[:, :first]).all() and np.isnan(numbers[:, end:]).all()):
            first, end = 0, len(is_padding)
        kept, labels = sheet.columns[first:end], dict[str, np.ndarray]()
        for k, column in sheet.labels.items():
            labels.setdefault(headings[k] or str(k + 1), column)
        corner = min([kept[0], *sheet.labels])
        return cls(
            numbers[:, first:end],
            [headings[k] for k in kept],
            [(headings[k] and names.units_in(headings[k])) or below[k] or None for k in kept],
            labels,
            headings[corner],
            corner in sheet.labels,
        )

    @property
    def width(self) -> int:
        return self.numbers.shape[1]

    @property
    def starts_with_axis(self) -> bool:
        return self.width > 1 and is_axis(self.numbers[:, 0], self.numbers.T[1:])

    def first_labels(self) -> np.ndarray | None:
        return next(iter(self.labels.values())) if self.starts_with_text else None

    def best_labels(self) -> np.ndarray | None:
        best = columns.best_label(self.labels)
        return None if best is None else self.labels[best]

    def column(self, place: int) -> np.ndarray:
        return self.numbers[:, place]
