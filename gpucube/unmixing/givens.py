"""Checks the arrays that a user gives MCR-ALS, and puts them in the pixels' order."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpucube.backends.host.least_squares import MAX_UNKNOWNS
from gpucube.engine.bands import choose_bands
from gpucube.engine.parameters import numbers
from gpucube.engine.spectra import Spectra
from gpucube.engine.summation import frame_of
from gpucube.errors import InputError
from gpucube.unmixing.concentrations import Member
from gpucube.unmixing.constraints import Constraints, Rules, known_values
from gpucube.unmixing.rows import Knowns


def spectra(given: Any, pixels: Spectra) -> np.ndarray:
    rows = numbers(given, "init")
    if rows.ndim != 2 or rows.shape[1] != pixels.width or not len(rows):
        raise InputError(
            f"init must have a spectrum of {pixels.width} bands in each row, not the shape "
            f"{rows.shape}: concentrations go in initial_concentrations."
        )
    return rows


def concentrations(cubes: list[Spectra], maps: list[Any], count: int) -> list[np.ndarray]:
    tables = []
    for pixels, given in zip(cubes, maps, strict=True):
        shape = *pixels.cube.order.shape, count
        image = (
            np.full(shape, np.nan)
            if given is None
            else numbers(given, "initial_concentrations", shape)
        )
        tables.append(pixels.cube.order.flat(image))
    return tables


def count(stated: int | None, by_row: list[Any], by_column: list[Any]) -> int | None:
    """The number of components, as stated or as tables imply. `by_row` starts with init."""
    tables = [*((table, 0) for table in by_row), *((table, -1) for table in by_column)]
    shapes = [(np.shape(table), axis) for table, axis in tables if not isinstance(table, Mapping)]
    found = stated or next((shape[axis] for shape, axis in shapes if len(shape) > 1), None)
    if by_row[0] is not None and len(by_row[0]) != found:
        raise InputError(
            f"init has {len(by_row[0])} spectra, and n_components={found}: match them."
        )
    if (found or 0) > MAX_UNKNOWNS:
        raise InputError(f"n_components must be at most {MAX_UNKNOWNS}, not {found}.")
    return found


def for_spectra(given: Constraints, count: int, good: np.ndarray) -> tuple[Rules, Knowns]:
    rules = Rules.of(given, "spectra", count)
    known = known_values(given.known, "spectra.known", (count, len(good)), 0)
    return rules, Knowns(rules, None if known is None else known[:, good].T)


def members(
    cubes: list[Spectra], good: np.ndarray, rules: Rules, known: list[Any], presence: Any
) -> list[Member]:
    shape = len(cubes), len(rules.closed)
    present = np.ones(shape) if presence is None else numbers(presence, "presence", shape)
    if not np.isin(present, (0, 1)).all():
        raise InputError("presence must hold only True and False, or 1 and 0.")
    unit = max(float(frame_of(pixels, good)[1].max()) for pixels in cubes)
    return [
        Member(pixels, good, unit, rules, _knowns(pixels, rules, given, row == 0))
        for pixels, given, row in zip(cubes, known, present, strict=True)
    ]


def shared_bands(cubes: list[Spectra], start: np.ndarray | None) -> np.ndarray:
    good = np.all([pixels.cube.good_bands for pixels in cubes], axis=0)
    if start is not None and not (good := good & ~np.isnan(start).any(axis=0)).any():
        raise InputError("Every good band is NaN in some spectrum of init: remove the empty ones.")
    for pixels in cubes:
        good = choose_bands(pixels, good)
    return good


def _knowns(pixels: Spectra, rules: Rules, given: Any, absent: np.ndarray) -> Knowns:
    order = pixels.cube.order
    if rules.unimodal.any() and sum(size > 1 for size in order.shape) > 1:
        raise InputError(
            "concentrations.unimodal needs pixels along one axis, such as time: pass a table, "
            "or a list with one for each run."
        )
    known = known_values(given, "concentrations.known", (*order.shape, len(absent)), -1)
    return Knowns(rules, None if known is None else order.flat(known), absent)
