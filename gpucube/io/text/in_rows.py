"""Tables with a spectrum in each row."""

from typing import Any

import numpy as np

from gpucube.cube import Cube
from gpucube.errors import InputError
from gpucube.io import grid
from gpucube.io.text.evidence import fill_a_grid
from gpucube.io.text.table import Table
from gpucube.metadata import names
from gpucube.metadata.axis import is_counter


def cube_of(table: Table) -> Cube:
    headings, numbers = table.headings, table.numbers
    axis, units = names.axis_in(headings)
    is_band, places = _by_headings(table, axis) if any(headings) else _by_values(table)
    if not is_band.any():
        raise InputError("It has coordinates and no spectra: check its headings.")
    about: dict[str, Any] = {}
    if np.isfinite(axis[is_band]).all():
        units = units or (names.units_in(table.corner) if names.is_quantity(table.corner) else None)
        about = {"wavelengths": names.wavelengths_or_none(axis[is_band]), "wavelength_units": units}
    elif any(headings):
        about = {"band_names": np.array(headings)[is_band]}
    spectra = numbers if is_band.all() else numbers[:, is_band]
    cube = Cube(spectra, labels=_labels(table), **about)
    if len(cube) > 1 and cube.labels is not None and names.words(cube.labels[0]) == {"fwhm"}:
        cube, numbers = Cube(cube[1:], fwhm=spectra[0]), numbers[1:]
    return grid.on_grid(cube, {name: numbers[:, k] for name, k in places.items()})


def _labels(table: Table) -> Any:
    place = max(range(table.width), key=lambda k: names.label_rank(table.headings[k]))
    if table.labels or not names.label_rank(table.headings[place]):
        return table.best_labels()
    return [f"{number:.15g}" for number in table.numbers[:, place]]


def _by_headings(table: Table, axis: np.ndarray) -> tuple[np.ndarray, dict[str, int]]:
    """Which columns are bands, and which are positions."""
    others = {k: table.headings[k] for k in np.flatnonzero(np.isnan(axis)).tolist()}
    places = {heading: k for k, heading in others.items() if names.direction(heading)}
    unnamed = [k for k, heading in others.items() if not heading]
    named = [k for k, h in others.items() if h and not (h in places or names.label_rank(h))]
    is_band = np.isfinite(axis)
    if is_band.sum() < len(named):
        is_band[named] = True
    is_index = len(unnamed) == 1 and not (table.numbers[:, unnamed] % 1).any()
    if not (places or is_index) and len(unnamed) <= 3:
        places = dict(zip("xyz", unnamed, strict=False))
    return is_band, places


def _by_values(table: Table) -> tuple[np.ndarray, dict[str, int]]:
    places = unnamed_positions(table)
    is_band = ~np.isin(range(table.width), [*places.values()])
    is_band[0] &= not (table.starts_with_axis and is_counter(table.numbers[:, 0]))
    return is_band, places


def unnamed_positions(table: Table) -> dict[str, int]:
    for count in (3, 2):
        for start in (0, table.width - count) if table.width > count else ():
            places = dict(zip("xyz", range(start, start + count), strict=False))
            columns = {name: table.numbers[:, k] for name, k in places.items()}
            is_varied = count == 2 or all(np.ptp(column) for column in columns.values())
            if is_varied and fill_a_grid(columns) and not _are_like_the_rest(table, places):
                return places
    return {}


def _are_like_the_rest(table: Table, places: dict[str, int]) -> bool:
    """Four neighbouring pixels now and then have values that make a scan of 2 by 2."""
    if len(table.numbers) > 4:
        return False
    own, rest = (
        table.numbers[:, [*places.values()]],
        np.delete(table.numbers, [*places.values()], 1),
    )
    return bool(rest.min() / 2 < own.min() and own.max() < 2 * rest.max() and own.min() > 1)
