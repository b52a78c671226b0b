"""Several cubes in one call, with one backend, one budget and one spectral axis."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import Any

import numpy as np

from gpucube.engine.bands import choose_bands, no_valid_pixel, probe
from gpucube.engine.moments import Moments
from gpucube.engine.opening import as_cube, is_multiset, matching, open_spectra, spectra_of
from gpucube.engine.spectra import Spectra
from gpucube.engine.summation import measure, moments_of
from gpucube.errors import InputError


@contextmanager
def open_all(
    X: Any, backend: str, memory_limit: Any, n_jobs: int | None
) -> Iterator[list[Spectra]]:
    """As `open_spectra`, for one input or a multiset. Its cubes stay apart."""
    items = [x if isinstance(x, Spectra) else as_cube(x) for x in (X if is_multiset(X) else [X])]
    cubes = matching([x.cube if isinstance(x, Spectra) else x for x in items])
    with ExitStack() as calls:
        leads: dict[bool, Spectra] = {}  # one for the cubes on this machine, and one for Dask's
        for k in sorted(range(len(items)), key=lambda k: not _must_lead(items[k])):
            if lead := leads.get(is_here := cubes[k].blocks is None):
                opener = spectra_of if is_here else type(lead)
                items[k] = opener(cubes[k], lead.backend, lead.budget)
            else:
                call = open_spectra(items[k], backend, memory_limit, n_jobs, cubes)
                items[k] = leads[is_here] = calls.enter_context(call)
        yield items  # type: ignore[misc]


def _must_lead(item: Any) -> bool:
    return isinstance(item, Spectra) or item.device_array is not None


def pooled_moments(members: list[Spectra], good_bands: np.ndarray) -> Moments:
    parts = [moments_of(pixels) for pixels in members]
    parts = [
        part if np.array_equal(part.good_bands, good_bands) else measure(pixels, good_bands)
        for pixels, part in zip(members, parts, strict=True)
    ]
    if not all(part.count for part in parts):
        raise no_valid_pixel()
    return reduce(Moments.merged, parts)


def shared_bands(members: list[Spectra]) -> np.ndarray:
    """Choose the bands that are good in every cube that holds any value."""
    good = np.all([choose_bands(p, p.cube.good_bands) for p in with_values(members)], axis=0)
    if not good.any():
        raise InputError("No band is good in all the cubes: check good_bands.")
    return good


def with_values(members: list[Spectra]) -> list[Spectra]:
    if not (found := [p for p in members if len(probe(p, p.cube.good_bands))]):
        raise no_valid_pixel()
    return found
