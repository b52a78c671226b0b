"""The start of a call: from a user's input to open pixels, with a backend and a budget."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from gpucube import backends, interop, io
from gpucube.backends.protocol import Backend
from gpucube.backends.threads import single_threaded_blas, thread_count
from gpucube.cube import Cube
from gpucube.engine.agreement import axis_problem, columns_problem, order_problem
from gpucube.engine.bands import empty_bands
from gpucube.engine.budget import Budget, parse_size
from gpucube.engine.deferred import computed
from gpucube.engine.joined import Joined, with_axis
from gpucube.engine.spectra import Spectra
from gpucube.errors import InputError
from gpucube.lazy import SLABS_AT_ONCE, Shelf

_SLABS_SHARE = 0.6  # of the free room


def is_multiset(X: Any) -> bool:
    """Whether X lists cubes. A list of spectra, or of lists, is one array."""
    return isinstance(X, list | tuple) and any(
        isinstance(item, str | os.PathLike | Spectra) or getattr(item, "ndim", 0) > 1
        for item in X[:1]
    )


def for_each(given: Any, name: str, n_cubes: int, as_list: bool) -> list[Any]:
    if given is None or not as_list:
        return [given] * n_cubes
    if not isinstance(given, list | tuple) or len(given) != n_cubes:
        raise InputError(f"{name} must be a list with an entry for each of the {n_cubes} cubes.")
    return list(given)


def as_cube(X: Any) -> Cube:
    """Take a Cube, a path or an array, and refuse what has no pixels or no bands."""
    if isinstance(X, Iterator) or (isinstance(X, list | tuple) and not X):
        raise InputError(f"Expected a cube or a list of cubes, and got {_named(X)}.")
    cube = io.open(X) if isinstance(X, str | os.PathLike) else X
    cube = cube if isinstance(cube, Cube) else Cube(cube)
    if cube.ndim < 2:
        raise InputError(
            f"Expected an array of spectra, got a 1D array of shape {cube.shape}: "
            "Reshape your data with array.reshape(1, -1) if it is one spectrum."
        )
    for count, what in ((cube.n_pixels, "sample(s)"), (cube.n_bands, "feature(s)")):
        if not count:
            raise InputError(
                f"The cube has 0 {what} (shape={cube.shape}) while a minimum of 1 is required."
            )
    return cube


def as_fitted(X: Any, model: Any) -> Any:
    """A table's bands are the columns that the model was fitted to, whatever their names say."""
    if not (found := interop.with_columns(X, getattr(model, "feature_names_in_", None))):
        return X
    cube = Cube(**found[0])
    cube.kind = found[1]
    return cube


def _named(X: Any) -> str:
    return "an iterator: pass sorted(...) or list(...)" if X else "an empty list: check its paths"


def matching(cubes: list[Cube]) -> list[Cube]:
    """Refuse a list of cubes whose bands differ."""
    lead = with_axis(cubes)
    for place, cube in enumerate(cubes, 1):
        if cube.n_bands != cubes[0].n_bands:
            raise InputError(
                f"Cube {place} of the list has {cube.n_bands} bands, and the first has "
                f"{cubes[0].n_bands}: all must hold the same bands."
            )
    named = [cube.kind.columns for cube in cubes if cube.kind.columns is not None]
    for place, cube in enumerate(cubes, 1):
        if problem := columns_problem(cube, named[0] if named else None):
            raise InputError(
                f"Table {place} of the list has other columns than those before it, with "
                f"{problem}: give all the same names in the same order."
            )
        if problem := axis_problem(cube, lead.wavelengths, lead.wavelength_units):
            raise InputError(
                f"Cube {place} of the list has other wavelengths than those before it, with "
                f"{problem}: resample them to one axis."
            )
        if problem := order_problem(cube, lead.band_names if lead.wavelengths is None else None):
            raise InputError(
                f"Cube {place} of the list has its bands in another order than those before it, "
                f"with {problem}: reorder them, or correct their names."
            )
    return cubes


@contextmanager
def open_spectra(
    X: Any,
    backend: str = "auto",
    memory_limit: Any = None,
    n_jobs: int | None = None,
    others: Sequence[Cube] = (),
) -> Iterator[Spectra]:
    """Start a call on some input. Methods that are given open `Spectra` share their passes.

    `others` are cubes that the same backend will read.
    """
    if isinstance(X, Spectra):
        yield X
        return
    limit, n_threads = parse_size(memory_limit), thread_count(n_jobs)
    cube = _joined(X, backend, limit, n_jobs) if is_multiset(X) else as_cube(X)
    sources = [source for own in (cube, *others) for source in _sources(own)]
    dtypes = [source.tile_dtype for source in sources]
    if len({own.device_array.device.id for own in sources if own.device_array is not None}) > 1:
        raise InputError("These cubes lie on different GPUs: move them to one.")
    here = backend if cube.blocks is None else "numpy"
    with ExitStack() as call:
        call.enter_context(cube.kind.stream())
        for source in sources[1:]:
            call.enter_context(source.kind.lent())
        chosen = call.enter_context(backends.select(here, n_threads, cube.device_array, dtypes))
        call.enter_context(single_threaded_blas())
        if cube.blocks is None:
            call.callback((budget := Budget(chosen, limit)).evict)  # for the backend to give back
            yield spectra_of(cube, chosen, budget)
            return
        from gpucube.engine.dask.blocks import Blocks
        from gpucube.engine.dask.workers import Workers

        yield Blocks(cube, chosen, Workers(chosen, backend, limit, n_jobs, dtypes))


def _sources(cube: Cube) -> Iterator[Cube]:
    """The cube, and all that it is joined or computed from."""
    yield cube
    for source in cube.members if isinstance(cube, Joined) else (cube.computation or ())[1:2]:
        yield from _sources(source)


def spectra_of(cube: Cube, backend: Backend, budget: Budget) -> Spectra:
    backends.decide(backend.name, cube.device_array, [cube.tile_dtype])  # no unchecked kernel runs
    if pixels := computed(cube, partial(spectra_of, backend=backend, budget=budget)):
        return pixels
    if cube.slab_bytes:
        shelf = Shelf(0)
        shelf.most_bytes = budget.reserve(shelf, cube.slab_bytes, SLABS_AT_ONCE, share=_SLABS_SHARE)
        cube = cube.shelved(shelf)
    return Spectra(cube, backend, budget)


def _joined(X: Any, *settings: Any) -> Cube:
    """A band that is empty in one cube is left out, since it would exclude all of that cube."""
    members = []
    for cube in matching([as_cube(item) for item in X]):
        with open_spectra(cube, *settings) as pixels:
            members.append(Cube(cube, good_bands=~empty_bands(pixels)))
    return Joined(members)
