"""A sheet without its padding, as the layouts take it."""

from dataclasses import dataclass

import numpy as np

from gpucube.io.text.sheet import Sheet
from gpucube.metadata import names


@dataclass(frozen=True)
class Table:
    numbers: np.ndarray
    headings: list[str]  # of the numbers; "" for none
    labels: dict[str, np.ndarray]
    corner: str  # the heading of the first column, be it numbers or text
    starts_with_text: bool
    units: str | None  # below the corner

    @property
    def width(self) -> int:
        return self.numbers.shape[1]

    def best_labels(self) -> np.ndarray | None:
        return self.labels[max(self.labels, key=names.label_rank)] if self.labels else None


def tidied(sheet: Sheet) -> Table:
    everything = sheet.headings or [""] * (len(sheet.columns) + len(sheet.labels))
    headings, numbers = [everything[k] for k in sheet.columns], sheet.numbers
    # Columns that only pad the table have neither a heading nor a value.
    first, end = 0, len(headings)
    while end > first + 1 and not headings[end - 1] and np.isnan(numbers[:, end - 1]).all():
        end -= 1
    while end > first + 1 and not headings[first] and np.isnan(numbers[:, first]).all():
        first += 1
    labels = {everything[k] or str(k): column for k, column in reversed(sheet.labels.items())}
    corner = min([sheet.columns[first], *sheet.labels])
    units = names.units_in(everything[corner]) or (sheet.units and sheet.units[corner]) or None
    return Table(
        numbers[:, first:end],
        headings[first:end],
        dict(reversed(labels.items())),
        everything[corner],
        corner in sheet.labels,
        units,
    )
