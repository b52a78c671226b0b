"""Checks the arrays that a user gives MCR-ALS, and puts them in the pixels' order."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpucube.alignment import aligned_image
from gpucube.backends.host.least_squares import MAX_UNKNOWNS
from gpucube.cube import Cube
from gpucube.engine.bands import choose_bands, probe
from gpucube.engine.parameters import aligned_spectra, numbers
from gpucube.engine.spectra import Spectra
from gpucube.engine.summation import frame_of
from gpucube.errors import InputError
from gpucube.unmixing.concentrations import Member
from gpucube.unmixing.constraints import Constraints, Rules, known_values
from gpucube.unmixing.rows import Knowns

_DEVIATIONS = 3  # by which a band's mean must lie below 0 to count
_MOST_NEGATIVE = 0.01  # of the mean spectrum's power: subtracting a baseline leaves less than this


def spectra(given: Any, cube: Cube) -> np.ndarray:
    rows = aligned_spectra(given, cube, "init")
    if rows.ndim != 2 or rows.shape[1] != cube.n_bands or not len(rows):
        raise InputError(
            f"init must have a spectrum of {cube.n_bands} bands in each row, not the shape "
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


def _image(pixels: Spectra, given: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    return numbers(aligned_image(given, pixels.cube, name), name, shape)


def aligned(cubes: list[Spectra], maps: list[Any], name: str) -> list[Any]:
    """Maps of concentrations with their components last, so that these can be counted."""
    images = [aligned_image(given, p.cube, name) for p, given in zip(cubes, maps, strict=True)]
    return [
        image[..., None] if isinstance(given, Cube) and given.n_bands == 1 else image
        for given, image in zip(maps, images, strict=True)
    ]


def with_signs(given: Constraints, cubes: list[Spectra], good: np.ndarray) -> Constraints:
    """By default, spectra are non-negative if the data could be mixtures of such spectra."""
    if given.non_negative is not None:
        return given
    sample = np.concatenate([probe(pixels, pixels.cube.good_bands) for pixels in cubes])[:, good]
    sample = np.nan_to_num(sample)
    mean = sample.sum(axis=0) / max(len(sample), 1)
    doubt = _DEVIATIONS * np.sqrt(np.sum((sample - mean) ** 2, axis=0)) / max(len(sample), 1)
    below = np.minimum(mean + doubt, 0)
    return replace(given, non_negative=bool(below @ below <= _MOST_NEGATIVE * (mean @ mean)))


def for_spectra(
    given: Constraints, count: int, good: np.ndarray, cube: Cube
) -> tuple[Rules, Knowns]:
    def read(values: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
        return aligned_spectra(values, cube, name, shape)

    rules = Rules.of(given, "spectra", count)
    known = known_values(given.known, "spectra.known", (count, len(good)), 0, read)
    return rules, Knowns(rules, None if known is None else known[:, good].T)


def members(
    cubes: list[Spectra],
    good: np.ndarray,
    rules: Rules,
    known: list[Any],
    presence: Any,
    noise: Any,
) -> list[Member]:
    shape = len(cubes), len(rules.closed)
    present = np.ones(shape) if presence is None else numbers(presence, "presence", shape)
    if not np.isin(present, (0, 1)).all():
        raise InputError("presence must hold only True and False, or 1 and 0.")
    unit = max(float(frame_of(pixels, good)[1].max()) for pixels in cubes)
    return [
        Member(pixels, good, unit, rules, _knowns(pixels, rules, given, row == 0), noise)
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
    shape = *order.shape, len(absent)
    known = known_values(given, "concentrations.known", shape, -1, partial(_image, pixels))
    return Knowns(rules, None if known is None else order.flat(known), absent)
