"""A variable as a cube: where its bands are, and what the variables around it say of them."""

from collections.abc import Callable, Sequence
from posixpath import commonpath
from typing import Any

import numpy as np

from gpucube.errors import InputError
from gpucube.metadata import band_names, names
from gpucube.metadata.axis import known_units
from gpucube.metadata.packing import packing
from gpucube.metadata.placing import place
from gpucube.metadata.variables import Variable, text_of

BAND_DIMENSION = "gpucube band dimension"
_MOST_READ = 1 << 24


def meaning(
    main: Variable,
    others: Sequence[Variable],
    band_axis: int | None,
    unnamed: Callable[[Variable], int] = lambda _: -1,
) -> dict[str, Any]:
    """The arguments of the `Cube` that a variable stands for.

    `unnamed` gives the band axis where no name and no vector shows it.
    """
    ndim = len(main.shape)
    main = main._replace(dims=main.dims or ("",) * ndim)
    vectors = _vectors(main, others)
    axis = _band_axis(main, vectors, unnamed) if band_axis is None else band_axis
    if not -ndim <= axis < ndim:
        raise InputError(f"An array of shape {main.shape} has no axis {axis} for the bands.")
    axis %= ndim
    return {
        "band_axis": axis,
        **packing(main),
        **_bands(main, [vector for vector in vectors if _lies_along(vector, main, axis)], axis),
        **place(main, others, axis),
    }


def describes_bands(attribute: str) -> bool:
    return names.is_quantity(attribute) or attribute.lower() in ("fwhm", "bbl")


def _vectors(main: Variable, others: Sequence[Variable]) -> list[Variable]:
    """What could describe an axis: the nearest in the file's tree first."""
    units = {"units": main.text("wavelength_units") or main.text("wavelength units") or ""}
    listed = [
        Variable(key, values, attrs=units)
        for key in main.attrs
        if describes_bands(key)
        if np.ndim(values := main.number(key)) == 1
    ]
    found = [v for v in others if v.shape and max(v.shape) == np.prod(v.shape, dtype=float)]
    found = [*found, *listed]
    return sorted(found, key=lambda vector: -_nearness(vector, main))


def _nearness(vector: Variable, main: Variable) -> int:
    return len(commonpath([f"/{vector.name}", f"/{main.name}"]))


def _lies_along(vector: Variable, main: Variable, axis: int) -> bool:
    if len(vector.dims) == 1 and vector.dims[0] and vector.dims[0] in main.dims:
        return vector.dims[0] == main.dims[axis] and vector.shape == (main.shape[axis],)
    return max(vector.shape) == main.shape[axis]


def _is_quantity(vector: Variable, main: Variable) -> bool:
    """By its name or, if it is one of the cube's axes, by its title or its units."""
    if names.is_quantity(vector.last) or vector.last not in main.dims:
        return names.is_quantity(vector.last)
    titles = (vector.text(key) or "" for key in ("long_name", "standard_name"))
    is_titled = any(map(names.is_quantity, titles)) and not names.is_spatial(vector.last)
    return is_titled or known_units(vector.units) not in (None, "length")


def _band_axis(main: Variable, vectors: list[Variable], unnamed: Callable[[Variable], int]) -> int:
    axes, shape = range(len(main.shape)), main.shape
    quantities = [v for v in vectors if v.is_numeric and _is_quantity(v, main)]
    quantities = [v for v in quantities if max(v.shape) in shape and _varies(v)]
    quantities = [v for v in quantities if _nearness(v, main) == _nearness(quantities[0], main)]
    if (stated := main.text(BAND_DIMENSION)) in main.dims:
        return main.dims.index(stated)
    is_table = len(shape) == 2 and not all(map(names.direction, main.dims))
    unplaced = [k for k in axes if is_table or not names.is_spatial(main.dims[k])]
    named = [k for k in axes if names.is_spectral(main.dims[k])]
    measured = [k for k in axes if any(_lies_along(v, main, k) for v in quantities)]
    candidates = list(axes)
    for clue in (named, measured, unplaced):
        candidates = [k for k in candidates if k in clue] or candidates
    if len(candidates) > 1:
        candidates = [k for k in candidates if shape[k] > 1 or k == axes[-1]] or candidates
    if len(candidates) == 1:
        return candidates[0]
    if not (named or measured) and axes[-1] in unplaced:
        return -1 if main.text("interpretation") == "spectrum" else unnamed(main)  # NeXus' word
    sizes = ", ".join(f"{dim} {size}".strip() for dim, size in zip(main.dims, shape, strict=True))
    raise InputError(
        f"Nothing says which axis of {main.name or 'the array'} ({sizes}) has the bands: "
        "say it with band_axis=."
    )


def _varies(vector: Variable) -> bool:
    return max(vector.shape) == 1 or max(vector.shape) > _MOST_READ or np.ptp(vector.read()) != 0


def _bands(main: Variable, vectors: list[Variable], axis: int) -> dict[str, Any]:
    def first(is_wanted: Callable[[Variable], Any], is_numeric: bool = True) -> Variable | None:
        return next((v for v in vectors if v.is_numeric == is_numeric and is_wanted(v)), None)

    def is_own(vector: Variable) -> bool:
        return vector.last == main.dims[axis]

    def is_measured(vector: Variable) -> bool:  # unlike the numbers of some bands
        return is_own(vector) and bool(vector.units or (vector.read() % 1).any())

    quantity = first(lambda v: is_own(v) and _is_quantity(v, main))
    quantity = (
        quantity or first(lambda v: names.is_quantity(v.last) and _varies(v)) or first(is_measured)
    )
    found = {
        "wavelengths": quantity,
        "fwhm": first(lambda v: "fwhm" in names.words(v.last)),
        "good_bands": first(lambda v: names.words(v.last) & {"good", "bbl"}),
        "band_names": first(lambda v: is_own(v) or names.is_spectral(v.last), is_numeric=False),
    }
    bands: dict[str, Any] = {key: vector.read() for key, vector in found.items() if vector}
    if "good_bands" in bands:
        bands["good_bands"] = bands["good_bands"] > 0
    titles = np.ravel(main.attrs.get("long_name", []))  # rioxarray's names for the bands
    if len(titles) == main.shape[axis] > 1:
        bands.setdefault("band_names", [text_of(title) for title in titles])
    if quantity:
        return bands | {"wavelength_units": quantity.units}
    return bands | band_names.axis_of(bands.get("band_names"))
