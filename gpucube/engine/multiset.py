"""Several cubes in one call, with one backend, one budget and one spectral axis."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np

from gpucube.engine.bands import axis_problem, no_valid_pixel
from gpucube.engine.moments import Moments
from gpucube.engine.pixels import Spectra, as_cube, open_spectra
from gpucube.engine.summation import measure, moments_of
from gpucube.errors import InputError


def is_multiset(X: Any) -> bool:
    """Whether X lists cubes. A list of spectra, or of lists, is one array."""
    return isinstance(X, list | tuple) and any(
        isinstance(item, str | os.PathLike | Spectra) or getattr(item, "ndim", 0) > 1
        for item in X[:1]
    )


@contextmanager
def open_all(
    X: Any, backend: str, memory_limit: Any, n_jobs: int | None
) -> Iterator[list[Spectra]]:
    """As `open_spectra`, for one input or a multiset."""
    items = [x if isinstance(x, Spectra) else as_cube(x) for x in (X if is_multiset(X) else [X])]
    lead = max(items, key=lambda x: isinstance(x, Spectra) or x.device_array is not None)
    with open_spectra(lead, backend, memory_limit, n_jobs) as first:
        members = [
            x if isinstance(x, Spectra) else Spectra(x, first.backend, first.budget) for x in items
        ]
        _check_axes(members)
        yield members


def with_axis(members: list[Spectra]) -> Spectra:
    """The first member that has wavelengths, or else the first."""
    return max(members, key=lambda pixels: pixels.cube.wavelengths is not None)


def _check_axes(members: list[Spectra]) -> None:
    for place, pixels in enumerate(members, 1):
        if pixels.width != members[0].width:
            raise InputError(
                f"Cube {place} of the list has {pixels.width} bands, and the first has "
                f"{members[0].width}: all must hold the same bands."
            )
    first = with_axis(members).cube
    for place, pixels in enumerate(members, 1):
        if problem := axis_problem(pixels.cube, first.wavelengths, first.wavelength_units):
            raise InputError(
                f"Cube {place} of the list has other wavelengths than those before it, with "
                f"{problem}: resample them to one axis."
            )


def pooled_moments(members: list[Spectra], good_bands: np.ndarray) -> Moments:
    parts = [moments_of(pixels) for pixels in members]
    parts = [
        part if np.array_equal(part.good_bands, good_bands) else measure(pixels, good_bands)
        for pixels, part in zip(members, parts, strict=True)
    ]
    if not all(part.count for part in parts):
        raise no_valid_pixel()
    return reduce(Moments.merged, parts)
