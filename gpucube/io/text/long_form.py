"""Tables with one value in each row, beside its position and its wavelength."""

from typing import Any

import numpy as np

from gpucube.cube import Cube
from gpucube.errors import InputError
from gpucube.io import grid
from gpucube.io.text.table import Table
from gpucube.metadata import headings as said
from gpucube.metadata import names
from gpucube.metadata.axis import is_counter
from gpucube.metadata.runs import is_regular
from gpucube.metadata.series import runs_across

_WIDEST = 12  # columns


def columns_of(table: Table) -> tuple[int, dict[str, int]] | None:
    """The column of the spectral axis, which repeats for each spectrum, and those of the places."""
    headings, numbers = table.headings, table.numbers
    if not 2 <= table.width <= _WIDEST or runs_across(headings):
        return None
    if any(headings):
        axes = [k for k, heading in enumerate(headings) if said.is_spectral(heading)]
        axes.sort(key=lambda k: -said.axis_claim(headings[k]))
        places = {heading: k for k, heading in enumerate(headings) if names.direction(heading)}
    else:
        axes, places = [table.width - 2], dict(zip("xyz", range(table.width - 2), strict=False))
    if not axes or 2 * (n_bands := _in_order(numbers[:, axes[0]]).max() + 1) > len(numbers) + 1:
        return None
    if any(headings):
        return (axes[0], places) if places or table.labels or axes[0] else None
    keys = _keys(table, places)
    n_cells = n_bands * (keys.max() + 1)
    is_long = table.width <= 5 and 0 < keys.max() < len(numbers) / 2 and n_cells < 2 * len(numbers)
    if not (is_long and n_bands > 2):
        return None
    n_filled = _in_order(keys * n_bands + _in_order(numbers[:, axes[0]])).max() + 1
    return (axes[0], places) if n_filled > 0.9 * len(numbers) else None


def _keys(table: Table, places: dict[str, int]) -> np.ndarray:
    """Which spectrum each row belongs to, counted in their order in the file."""
    columns: list[Any] = [table.numbers[:, k] for k in places.values()]
    keys = np.zeros(len(table.numbers), np.int64)
    labels = [
        cells for name, cells in table.labels.items() if all(cells) and not said.is_remark(name)
    ]
    for column in columns or labels:
        keys = _in_order(keys * len(keys) + _in_order(np.asarray(column)))
    return keys


def _in_order(values: np.ndarray) -> np.ndarray:
    """Number the distinct values as they first appear."""
    from pandas import factorize

    return factorize(values, use_na_sentinel=False)[0]


def cube_of(table: Table, axis: int, places: dict[str, int], variable: str | None) -> Cube:
    numbers, headings = table.numbers, table.headings
    if not (places or table.labels):  # a number for each spectrum, such as a time
        places = {headings[k] or "x": k for k in range(axis) if not is_counter(numbers[:, k])}
    others = [k for k in range(table.width) if k != axis and k not in places.values()]
    others = [k for k in others if headings[k] and not said.is_spectral(headings[k])] or others
    others = [k for k in others if not np.isnan(numbers[:, k]).all()]
    if len(chosen := [k for k in others if variable in (None, headings[k])]) != 1:
        choices = ", ".join(headings[k] for k in others) or "none"
        raise InputError(f"Choose the column of its values with variable= among: {choices}.")
    if not np.isfinite(numbers[:, [axis, *places.values()]]).all():
        raise InputError("It has a row with no position or no wavelength: fill it in or remove it.")
    pixels, bands = _keys(table, places), _in_order(numbers[:, axis])
    shape = int(pixels.max()) + 1, int(bands.max()) + 1
    if shape[0] * shape[1] > 2 * len(numbers):
        raise InputError("Its spectra have axes of their own: resample them to one first.")
    if np.bincount(pixels * shape[1] + bands).max() > 1:
        raise InputError("It has several values for one position and wavelength: keep one of them.")
    spectra, wavelengths = np.full(shape, np.nan), np.empty(shape[1])
    spectra[pixels, bands], wavelengths[bands] = numbers[:, chosen[0]], numbers[:, axis]
    own = wavelengths[bands[pixels == 0]]
    if len(own) < shape[1] or not is_regular(wavelengths):  # rows lack, or are shuffled
        order = np.argsort(wavelengths)[:: -1 if np.all(np.diff(own) < 0) else 1]
        spectra, wavelengths = spectra[:, order], wavelengths[order]
    firsts = np.searchsorted(np.maximum.accumulate(pixels), range(shape[0]))
    labels = table.best_labels()
    cube = Cube(
        np.ascontiguousarray(spectra),
        names.wavelengths_or_none(wavelengths, headings[axis]),
        wavelength_units=table.units[axis],
        labels=None if labels is None else labels[firsts],
    )
    return grid.on_grid(cube, {name: numbers[firsts, k] for name, k in places.items()})
