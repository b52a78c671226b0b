"""Whether a cube has the same bands as another, or as a model."""

import re
from collections import Counter

import numpy as np

from gpucube.alignment import nearest
from gpucube.cube import Cube
from gpucube.errors import InputError
from gpucube.metadata.axis import nanometres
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
    """For each of the cube's bands, its place in `given`; or None, if only position can tell.

    A bad band of the cube that `given` lacks has -1.
    """
    if given.wavelengths is not None and cube.wavelengths is not None:
        own = _in_units(given, cube.wavelength_units)
        places = nearest(own, cube.wavelengths, _SAME_AXIS)
        for band in np.flatnonzero((places < 0) & cube.good_bands)[:1]:
            raise InputError(
                f"{name} has no band at the cube's wavelength {cube.wavelengths[band]:g}: resample "
                "with gpucube.Library(spectra).match(cube) or, if they are the same bands, pass a "
                "plain array."
            )
        return places
    named, wanted = places_of(given.band_names), places_of(cube.band_names)
    if len(wanted) == cube.n_bands and wanted.keys() <= named.keys():
        return np.array([named[key] for key in wanted])
    if problem := order_problem(given, cube.band_names):
        raise InputError(f"{name} has other bands than the cube, with {problem}: reorder them.")
    return None
