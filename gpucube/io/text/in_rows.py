"""Tables with a spectrum in each row."""

from typing import Any

import numpy as np

from gpucube.cube import Cube
from gpucube.errors import InputError
from gpucube.io import grid
from gpucube.io.text.evidence import fill_a_grid
from gpucube.io.text.table import Table
from gpucube.metadata import headings as said
from gpucube.metadata import names, orientation, series
from gpucube.metadata.axis import is_counter


def cube_of(table: Table) -> Cube:
    numbers, about = table.numbers, dict[str, Any]()
    if any(table.headings):
        is_band, about = series.bands_in(table.headings)
        places = _places(table, is_band)
    else:
        is_band, places = _by_values(table)
    if not is_band.any():
        raise InputError("It has coordinates and no spectra: check its headings.")
    axis = names.axis_in(table.headings)[0][is_band]
    is_unitless = "wavelength_units" not in about and np.isfinite(axis).all()
    if is_unitless and not is_counter(axis) and said.axis_claim(table.corner) >= said.Axis.LIKELY:
        about = {"wavelengths": axis, "wavelength_units": names.units_in(table.corner)}
    spectra, labels = numbers if is_band.all() else numbers[:, is_band], _labels(table)
    if labels is not None and _is_total(labels[-1], spectra):
        spectra, labels, numbers = spectra[:-1], labels[:-1], numbers[:-1]
    if labels is not None and (row := orientation.width_row(labels)) is not None:
        about["fwhm"] = spectra[row]
        spectra, labels, numbers = (np.delete(a, row, axis=0) for a in (spectra, labels, numbers))
    cube = Cube(spectra, labels=labels, **about)
    return grid.on_grid(cube, {name: numbers[:, k] for name, k in places.items()})


def _is_total(label: str, spectra: np.ndarray) -> bool:
    """A spreadsheet's last row."""
    is_named = len(spectra) > 2 and bool(names.words(label) & {"total", "sum"})
    return is_named and np.allclose(spectra[-1], np.nansum(spectra[:-1], axis=0), 1e-2, 0, True)


def _labels(table: Table) -> Any:
    place = max(range(table.width), key=lambda k: names.label_rank(table.headings[k]))
    if (labels := table.best_labels()) is not None or not names.label_rank(table.headings[place]):
        return labels
    return [f"{number:.15g}" for number in table.numbers[:, place]]


def _places(table: Table, is_band: np.ndarray) -> dict[str, int]:
    places = series.places_in(table.headings)
    unnamed = [k for k, heading in enumerate(table.headings) if not heading]
    unnamed = [k for k in unnamed if not np.isnan(table.column(k)).all()]
    for k in (k for k in unnamed if is_band[:k].any() and is_band[k:].any()):
        raise InputError(f"The band after {table.headings[k - 1]} has no heading: give it one.")
    is_index = len(unnamed) == 1 and not (table.numbers[:, unnamed] % 1).any()
    if places or is_index or len(unnamed) > 3:
        return places
    return dict(zip("xyz", unnamed, strict=False))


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
