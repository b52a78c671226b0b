"""Pairs what users give for each pixel with a cube's pixels, by the axes that it carries."""

from typing import Any

import numpy as np

from gpucube.backends import to_host
from gpucube.errors import InputError
from gpucube.metadata import georeference, names
from gpucube.metadata.axis import is_counter

_SAME_PLACE = 0.75  # pixels: some tools take a pixel's centre for its corner
_SAME_POSITION = 0.25  # of the usual step

Axes = dict[str, np.ndarray | None]  # each spatial axis in order, with its positions if known


def aligned_image(given: Any, cube: Any, name: str) -> Any:
    """An xarray, a Cube or a pandas object, with its leading axes in the order of the cube's.

    A Cube comes back as an array with NaN for no-data. What carries no axes is paired by position.
    """
    if hasattr(given, "dims"):
        given = cube.kind.aligned(given, name)
        own = {str(d): given[d].values if d in given.coords else None for d in given.dims}
        order, places = _pairing(own, cube, name)
        picks = {given.dims[k]: at for k, at in zip(order, places, strict=True) if at is not None}
        return given.isel(picks).transpose(*(given.dims[k] for k in order), ...)
    if hasattr(given, "georeference"):
        return _aligned_cube(given, cube, name)
    if hasattr(given, "iloc") and cube.kind.index is not None:
        return _aligned_rows(given, cube.kind.index, name)
    return given


def aligned_bands(given: Any, wavelengths: np.ndarray | None) -> Any:
    """An xarray or a Series of one value a band, in their order if it has these wavelengths."""
    if wavelengths is None or np.ndim(given) != 1:
        return given
    if hasattr(given, "dims") or hasattr(given, "iloc"):
        own = np.asarray(given.index if hasattr(given, "iloc") else given[given.dims[0]])
        if len(own) and own.dtype.kind in "iuf" and not is_counter(own):
            places = nearest(own, wavelengths)
            return to_host(given)[places] if places.min() >= 0 else given
    return given


def _aligned_rows(given: Any, wanted: Any, name: str) -> Any:
    """By pandas' index. One that only numbers the rows anew says nothing of the other's order."""
    own = given.index
    if own.equals(wanted):
        return given
    is_found = own.is_unique and (places := own.get_indexer(wanted)).min() >= 0
    is_renumbered = any(i.dtype.kind in "iu" and is_counter(np.asarray(i)) for i in (own, wanted))
    if is_found and not (is_renumbered and len(own) == len(wanted)):
        return given.iloc[places]
    if is_renumbered and not is_found:
        return given
    raise InputError(
        f"{name} has another index than the table of spectra: pass {name}.loc[table.index] to pair "
        f"them by it, or {name}.to_numpy() if their rows are in the same order."
    )


def _aligned_cube(given: Any, cube: Any, name: str) -> np.ndarray:
    gap = georeference.pixels_apart(cube.georeference, given.georeference, cube.shape[:-1])
    if gap > _SAME_PLACE:
        raise InputError(
            f"{name} lies up to {gap:.3g} pixels from the cube on the map: resample it to the "
            "cube's grid or, if they match pixel for pixel, correct or remove its georeference."
        )
    stored = to_host(given.stored())
    values = np.where(np.isnan(np.asarray(given)), np.nan, given.physical(stored))  # in float64
    is_placed = given.georeference and cube.georeference
    order, places = _pairing({} if is_placed else given.coordinates or {}, cube, name)
    for axis, at in zip(order, places, strict=True):
        values = values if at is None else values.take(at, axis)
    values = np.moveaxis(values, order, range(len(order)))
    return values[..., 0] if given.n_bands == 1 else values


def _pairing(own: Axes, cube: Any, name: str) -> tuple[list[int], list[Any]]:
    """For each of the cube's axes: which of `own` it is, and the places to take along that."""
    wanted = _axes_of(cube)
    keys = [names.direction(axis) or axis.casefold() for axis in own]
    wanted_keys = [names.direction(axis) or axis.casefold() for axis in wanted]
    if len(set(keys) & set(wanted_keys)) < len(wanted):
        return [], []
    order, positions = [keys.index(key) for key in wanted_keys], list(own.values())
    pairs = zip(order, wanted.values(), strict=True)
    return order, [_places(positions[k], along, name) for k, along in pairs]


def _axes_of(cube: Any) -> Axes:
    if cube.coordinates:
        return cube.coordinates
    transform = georeference.transform_of(cube.georeference)
    if transform is None or cube.ndim != 3:
        return {}
    return dict(georeference.centres(transform, cube.shape[:-1]) or {})


def _places(own: np.ndarray | None, wanted: np.ndarray | None, name: str) -> np.ndarray | None:
    if own is None or wanted is None or own.dtype.kind not in "iuf":
        return None
    if (places := nearest(own, wanted)).min() >= 0:
        return places
    if is_counter(own) != is_counter(wanted):
        return None  # one of them only numbers its pixels
    raise InputError(
        f"{name} has other coordinates than the cube: resample it or, if they match pixel for "
        "pixel, pass a plain array."
    )


def nearest(own: np.ndarray, wanted: np.ndarray, share: float = _SAME_POSITION) -> np.ndarray:
    """For each wanted position, the place of the same one in `own`, or -1.

    The same means within a share of the usual step.
    """
    order = np.argsort(own, kind="stable")
    ranked, steps = own[order].astype(float), np.abs(np.diff(wanted))
    tolerance = share * np.median(steps) if len(steps) else 1e-6 * abs(wanted[0])
    if own.shape == wanted.shape and (np.abs(own - wanted) <= tolerance).all():
        return np.arange(len(own))  # also where positions repeat
    places = order[np.searchsorted((ranked[1:] + ranked[:-1]) / 2, wanted)]
    return np.where(np.abs(own[places] - wanted) <= tolerance, places, -1)
