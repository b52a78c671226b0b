"""What a user may ask of MCR-ALS's two factors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from gpucube.engine.parameters import chosen_components
from gpucube.engine.saving import storable
from gpucube.errors import InputError

NORMS: dict[str, Callable[[np.ndarray], float]] = {
    "l2": lambda profile: float(np.linalg.norm(profile)),
    "area": lambda profile: float(np.abs(profile).sum()),
    "max": lambda profile: float(np.abs(profile).max(initial=0)),
}


@storable
@dataclass(frozen=True)
class Constraints:
    """Constraints on the concentrations or on the spectra of `MCRALS`.

    Parameters
    ----------
    non_negative, closure, unimodal : bool, list of components, or list of bools
        True is for all components. Closure makes its components sum to `total`, in each pixel or
        band. A unimodal profile has one peak: along the bands, or along each table of pixels.
        By default a factor is non-negative, except for the spectra of signed data, such as
        derivatives.
    total : float, default 1
    normalize : "l2", "area", "max" or None, or a list with one for each component
        Give the profile a norm, a sum of absolute values or a peak of 1.
    known : array, or dict of component to array
        Values to hold fixed, with NaN for the others. The array has the factor's shape:
        (components, bands) or (..., components). For a multiset's concentrations, a list with one
        entry, or None, for each cube.
    function : callable, optional
        Takes the factor as a NumPy array of that shape, and returns a new one. The other
        constraints are then restored by the least change.
    pixel_function : callable, optional
        The same for concentrations, but inside the pass. It takes any (pixels, components) table
        of the backend's arrays, on any thread, and must treat each row by itself.
    """

    non_negative: bool | Sequence[int] | None = None
    closure: bool | Sequence[int] = False
    total: float = 1.0
    unimodal: bool | Sequence[int] = False
    normalize: str | Sequence[str | None] | None = None
    known: Any = None
    function: Callable[[np.ndarray], np.ndarray] | None = None
    pixel_function: Callable[[Any], Any] | None = None


@storable
@dataclass(frozen=True)
class Rules:
    """Constraints, checked, and spelt out for each component."""

    name: str
    non_negative: np.ndarray
    closed: np.ndarray
    total: float
    unimodal: np.ndarray
    norms: list[str | None]
    function: Any
    pixel_function: Any

    @classmethod
    def of(cls, given: Constraints, name: str, count: int) -> "Rules":
        given = replace(given, non_negative=True) if given.non_negative is None else given
        non_negative, closed, unimodal = (
            chosen_components(getattr(given, field), f"{name}.{field}", count)
            for field in ("non_negative", "closure", "unimodal")
        )
        if not (isinstance(given.total, Real) and 0 < float(given.total) < np.inf):
            raise InputError(f"{name}.total must be a number above 0, not {given.total!r}.")
        if given.total != 1 and not closed.any():
            raise InputError(f"{name}.total does nothing by itself: add closure=True.")
        norms: Any = given.normalize
        norms = list(norms) if isinstance(norms, list | tuple) else [norms] * count
        if len(norms) != count or any(norm not in (None, *NORMS) for norm in norms):
            raise InputError(
                f'{name}.normalize must be "l2", "area", "max" or None, or a list of {count} such.'
            )
        functions = given.function, given.pixel_function
        if not all(function is None or callable(function) for function in functions):
            raise InputError(f"{name}.function and pixel_function must be callable or None.")
        if name == "spectra" and given.pixel_function:
            raise InputError("pixel_function is for the concentrations: use spectra.function.")
        return cls(name, non_negative, closed, float(given.total), unimodal, norms, *functions)

    @property
    def normalized(self) -> np.ndarray:
        return np.array([norm is not None for norm in self.norms])

    @property
    def has_function(self) -> bool:
        return bool(self.function or self.pixel_function)

    @cached_property
    def runs_along(self) -> bool:
        """Whether a row of the factor depends on the others."""
        return bool(self.unimodal.any() or self.normalized.any() or self.function)

    def sizes(self, factor: np.ndarray) -> np.ndarray:
        """What to divide each column of a (rows, components) factor by."""
        if not any(self.norms):
            return np.ones(len(self.norms))
        columns = zip(self.norms, np.nan_to_num(factor).T, strict=True)
        return np.array([(norm and NORMS[norm](column)) or 1.0 for norm, column in columns])


def known_values(
    given: Any, name: str, shape: tuple[int, ...], axis: int, read: Callable[..., np.ndarray]
) -> np.ndarray | None:
    """`Constraints.known` as an array of the factor's shape, whose `axis` has the components."""
    if not isinstance(given, Mapping):
        return None if given is None else read(given, name, shape)
    values = np.full(shape, np.nan)
    chosen_components(list(given), f"The keys of {name}", shape[axis])
    for component, profile in given.items():
        target = np.moveaxis(values, axis, 0)[component]
        target[...] = read(
            profile, f"{name}[{component}]", target.shape if np.ndim(profile) else ()
        )
    return values
