"""Whether a cube has the same bands as another, or as a model."""

import re
from collections import Counter

import numpy as np

from gpucube.alignment import nearest
from gpucube.cube import Cube
from gpucube.errors import InputError
from gpucube.metadata.axis import is_counter, nanometres
from gpucube.metadata.columns import bands_named_by
from gpucube.metadata.names import axis_in

_SAME_AXIS = 0.1  # of the usual step between bands
# Programs count such names from 0 or from 1, and anew in a crop.
_PLACEHOLDER = re.compile(r"(band)?[ _]*\d*")


def _in_units(cube: Cube, units: str | None) -> np.ndarray:
    sizes = nanometres(cube.wavelength_units), nanometres(units)
    return np.asarray(cube.wavelengths) * (sizes[0] / sizes[1] if sizes[0] and sizes[1] else 1)


def axis_problem(cube: Cube, wavelengths: np.ndarray | None, units: str | None) -> str | None:
    """Say where a cube's spectral axis departs from another of its length, if both are known."""
    if cube.wavelengths is None or wavelengths is None:
        return None
    own = _in_units(cube, units)
    step = np.median(np.abs(np.diff(wavelengths))) if len(own) > 1 else 0.01 * abs(wavelengths[0])
    for band in np.flatnonzero(np.abs(own - wavelengths) > _SAME_AXIS * step)[:1]:
        return f"band {band} at {own[band]:g} rather than {wavelengths[band]:g}"
    return None


def columns_problem(cube: Cube, names: np.ndarray | None) -> str | None:
    """The same for a table's column names. Those that are wavelengths are compared as such."""
    if (own := cube.kind.columns) is None or names is None:
        return None
    if cube.wavelengths is not None and np.isfinite(axis_in(names.tolist())[0]).all():
        return None
    for band in np.flatnonzero(own != names)[:1]:
        return f"{str(own[band])!r} in the place of {str(names[band])!r}"
    return None


def places_of(names: np.ndarray | None) -> dict[str, int]:
    """Each band's place by its name, whatever the case. Names that repeat say nothing."""
    keys = [] if names is None else [name.strip().casefold() for name in names.tolist()]
    counts = Counter(keys)
    return {
        key: place
        for place, key in enumerate(keys)
        if counts[key] == 1 and not _PLACEHOLDER.fullmatch(key)
    }


def order_problem(cube: Cube, names: np.ndarray | None) -> str | None:
    """Name a band that both have, but in different places. Other names are free to differ."""
    own = {} if names is None else places_of(cube.band_names)
    for name, place in places_of(names).items():
        if own.get(name, place) != place:
            return f"{name!r} as band {own[name]} rather than {place}"
    return None


def bands_in(given: Cube, cube: Cube, name: str) -> np.ndarray | None:
    """For each of the cube's bands, its place in `given`; or None, if their numbers differ.

    A bad band of the cube that `given` lacks has -1.
    """
    given, cube = with_axis(given), with_axis(cube)
    if given.wavelengths is not None and cube.wavelengths is not None:
        own = _in_units(given, cube.wavelength_units)
        places = nearest(own, cube.wavelengths, _SAME_AXIS)
        for band in np.flatnonzero((places < 0) & cube.good_bands)[:1]:
            raise InputError(
                f"{name} has other wavelengths than the cube, and no band at "
                f"{cube.wavelengths[band]:g}: resample it with gpucube.preprocessing.Resample or, "
                "if they are the same bands, pass a plain array."
            )
        return places
    named, wanted = places_of(given.band_names), places_of(cube.band_names)
    if len(wanted) == cube.n_bands and wanted.keys() <= named.keys():
        return np.array([named[key] for key in wanted])
    if given.n_bands != cube.n_bands:
        return None
    if problem := order_problem(given, cube.band_names):
        raise InputError(
            f"{name} has its bands in another order than the cube, with {problem}: give each band "
            "the same name in both."
        )
    return _by_number(given, cube, name)


def with_axis(cube: Cube) -> Cube:
    """Bands may be named as "450 nm"."""
    if cube.wavelengths is not None or cube.band_names is None:
        return cube
    return Cube(cube, **bands_named_by(cube.band_names))


def _by_number(given: Cube, cube: Cube, name: str) -> np.ndarray:
    """Pair as many bands that are not named alike: by the numbers in their names, or in order."""
    if _is_unnamed(given):
        return np.arange(cube.n_bands)
    own = _band_numbers(given)
    if _is_unnamed(cube):
        is_shuffled = own is not None and is_counter(np.sort(own))
        return np.argsort(np.asarray(own)) if is_shuffled else np.arange(cube.n_bands)
    other = _band_numbers(cube)
    if own is not None and other is not None and sorted(own) == sorted(other):
        return np.argsort(own)[np.argsort(np.argsort(other))]
    is_numbered = any(numbers is not None and is_counter(numbers) for numbers in (own, other))
    if not (is_numbered or np.all(given.band_names == cube.band_names)):
        raise InputError(
            f"{name} has bands ({_first_names(given)}) with other names than the cube's "
            f"({_first_names(cube)}): give each band the same name in both, or give wavelengths."
        )
    return np.arange(cube.n_bands)


def _is_unnamed(cube: Cube) -> bool:
    return cube.band_names is None or len(set(cube.band_names)) == 1


def _band_numbers(cube: Cube) -> np.ndarray | None:
    found = [re.search(r"\d{1,9}", name) for name in np.asarray(cube.band_names)]
    numbers = [int(number[0]) for number in found if number]
    return np.array(numbers) if len(set(numbers)) == cube.n_bands else None


def _first_names(cube: Cube) -> str:
    return ", ".join(np.asarray(cube.band_names)[:3]) + ", ..." * (cube.n_bands > 3)
