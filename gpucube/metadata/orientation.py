"""Whether a table with headings has a spectrum in each row, or one in each column."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from gpucube.errors import InputError
from gpucube.metadata import headings as said
from gpucube.metadata import names, runs
from gpucube.metadata.axis import is_counter
from gpucube.metadata.columns import bands_named_by, named_axis
from gpucube.metadata.headings import Axis
from gpucube.metadata.series import runs_across, series_in

_ENDS = 8  # rows at either end, among which some may describe the bands


def either_way() -> InputError:
    return InputError(
        "The table's rows or its columns could be the spectra: pass band_axis=1 if each row is "
        "one, or band_axis=0 if each column is."
    )


def has_named_axis(headings: Sequence[str], column: Callable[[int], np.ndarray]) -> bool:
    if (place := named_axis(headings, column)) is None:
        return False
    across = [
        heading for heading in compress(headings, series_in(headings)) if heading[0].isdigit()
    ]
    if runs_across(headings) and len(across) > max(len(column(place)), runs.LONG):
        raise either_way()  # "Wavelength" may be meant for the many numbers beside it
    return True


def lists_bands(corner: str, cells: Any, headings: Sequence[str]) -> bool:
    """Whether a first column of text names bands, and not spectra."""
    if runs_across(headings) or said.is_condition(corner):
        return False
    if said.is_spectral(corner):
        return not np.isfinite(names.axis_in(headings)[0]).all()
    first = [str(cell) for cell in cells[: runs.LONG]]
    has_units = said.is_spectral_unit(bands_named_by(first).get("wavelength_units"))
    return len(first) > 2 and (has_units or all("band" in names.words(cell) for cell in first))


def has_unnamed_axis(
    headings: Sequence[str], first: np.ndarray, numbers: np.ndarray, is_explained: bool = False
) -> bool:
    """Whether the `first` column is the axis. `numbers` has some rows of all the columns.

    Under a heading that is not known it may be a time or a depth, unless it `is_explained`.
    """
    corner, n_places = headings[0], len({*map(names.direction, headings)} - {None})
    if len(headings) < 2 or n_places > (len(headings) == 2) + 1 or names.label_rank(corner):
        return False
    is_axis = runs.is_axis(numbers[:, 0], numbers.T[1:])
    if runs_across(headings):
        return is_axis and _is_down_rather_than_across(headings, first)
    is_index = not corner and not (first % 1).any() and 0 <= first[0] < runs.LONG
    is_member = series_in(headings)[0]  # a band that drifts, or pandas' name for the axis
    if is_axis and not is_index and not (is_member and runs.axis_among(numbers.T) != 0):
        if corner and not is_explained:
            raise either_way()
        return True
    check_no_axis(headings[int(is_index) :], numbers[:, int(is_index) :])
    return False


def check_no_axis(headings: Sequence[str], numbers: np.ndarray) -> None:
    """Refuse a column that runs like a spectral axis, under a heading that says nothing."""
    if len(headings) < 2 or runs_across(headings):
        return
    place = runs.axis_among(numbers.T)
    if place is None and len(numbers) >= runs.LONG:
        place = 0 if runs.may_be_axis(numbers[:, 0], numbers.T[1:]) else None
    if not (place is None or series_in(headings)[place] or said.is_condition(headings[place])):
        raise either_way()


def _is_down_rather_than_across(headings: Sequence[str], down: np.ndarray) -> bool:
    """Where the headings could be the spectral axis, and so could the first column."""
    is_band, corner = series_in(headings), headings[0]
    across, units = names.axis_in(np.array(headings)[is_band].tolist())
    if is_band[0] or not is_band[1] or said.is_condition(corner) or is_counter(down):
        return False
    if np.isnan(across).any() or said.is_spectral_unit(units) or runs.counts_spectra(down, across):
        return False
    are_names = len(down) > len(across) and not runs.is_regular(across)
    if are_names or runs.counts_spectra(across, down):
        return True
    if corner and len(across) >= len(down):
        return False
    raise either_way()


def axis_row(labels: Any, row: Callable[[int], np.ndarray]) -> int | None:
    """The row that is labelled as the wavelengths, if each of the others is a spectrum."""
    for k in _ends(len(labels)):
        if (claim := said.axis_claim(str(labels[k]))) >= Axis.LIKELY:
            values = row(k)
            if claim == Axis.SURE or runs.is_regular(values[np.isfinite(values)]):
                return k
    return None


def width_row(labels: Any) -> int | None:
    return next((k for k in _ends(len(labels)) if said.is_width(str(labels[k]))), None)


def _ends(count: int) -> list[int]:
    return sorted({*range(count)[:_ENDS], *range(count)[-_ENDS:]}) if count > 1 else []
