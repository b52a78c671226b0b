"""Checks of the parameters that users pass."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from gpucube.backends import to_host
from gpucube.cube import Cube
from gpucube.engine.agreement import bands_in
from gpucube.engine.moments import Moments
from gpucube.errors import InputError


def is_count(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1


def is_auto(value: Any) -> bool:
    """An array would compare element by element."""
    return isinstance(value, str) and value == "auto"


def _is_finite(value: Any) -> bool:
    try:
        return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    except OverflowError:  # an integer beyond float64
        return False


def check_count(
    name: str, value: Any, most: float = np.inf, or_none: bool = False, least: int = 1
) -> None:
    is_whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not ((or_none and value is None) or (is_whole and least <= value <= most)):
        what = "a count" if (least, most) == (1, np.inf) else f"a count {_span(least, most)}"
        raise InputError(f"{name} must be {what}{' or None' * or_none}, not {value!r}.")


def check_real(
    name: str, value: Any, most: float = np.inf, or_none: bool = False, least: float = 0
) -> None:
    if not ((or_none and value is None) or (_is_finite(value) and least <= value <= most)):
        what = f"a number {_span(least, most)}"
        raise InputError(f"{name} must be {what}{' or None' * or_none}, not {value!r}.")


def _span(least: float, most: float) -> str:
    ends = [f"{end:g}" if isinstance(end, float) else str(end) for end in (least, most)]
    return f"from {ends[0]} up" if most == np.inf else f"from {ends[0]} to {ends[1]}"


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        raise InputError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")


def check_enough(name: str, wanted: int, moments: Moments) -> None:
    if wanted > min(moments.count, len(moments.mean)):
        raise InputError(
            f"{name}={wanted} is more than this cube allows, with its n_samples={moments.count} "
            f"valid pixels and n_features={len(moments.mean)} good bands: ask for fewer."
        )


def chosen_components(given: Any, name: str, count: int) -> np.ndarray:
    """Flags, from True for all, False for none, or a list."""
    if isinstance(given, bool | np.bool_):
        return np.full(count, given)
    chosen = np.asarray(given)
    if chosen.dtype == bool and chosen.shape == (count,):
        return chosen.copy()
    is_list = chosen.ndim == 1 and (chosen.dtype.kind in "iu" or not chosen.size)
    if not (is_list and np.isin(chosen, range(count)).all()):
        raise InputError(
            f"{name} must be True, False or a list of components from 0 to {count - 1}, "
            f"not {given!r}."
        )
    if len(np.unique(chosen)) < len(chosen):
        raise InputError(
            f"{name} repeats a component: for a mask, write True and False, not 1 and 0."
        )
    return np.isin(range(count), chosen)


def numbers(
    given: Any, name: str, shape: tuple[int, ...] | None = None, allow_infinity: bool = False
) -> np.ndarray:
    """An array in float64, in which NaN stands for no value."""
    try:
        values = to_host(given).astype(np.float64, casting="same_kind")
        values[np.ma.getmask(given)] = np.nan
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers ({error}).") from None
    if shape is not None and values.shape != shape:
        raise InputError(f"{name} must have the shape {shape}, not {values.shape}.")
    if not allow_infinity and np.isinf(values).any():
        raise InputError(f"{name} holds infinity: put NaN where there is no value.")
    return values


def aligned_spectra(
    given: Any, cube: Cube, name: str, shape: tuple[int, ...] | None = None, **options: Any
) -> np.ndarray:
    """As `numbers`, for spectra. Those with wavelengths or names come back on the cube's bands."""
    if isinstance(given, list | tuple) and any(map(_has_axes, given[:1])):
        given = [aligned_spectra(spectrum, cube, name, **options) for spectrum in given]
    if hasattr(given, "to_frame"):  # a pandas Series is one spectrum
        return aligned_spectra(given.to_frame().T, cube, name, shape and (1, *shape), **options)[0]
    if _has_axes(given):
        own = Cube(given)
        given = np.where(own.good_bands, own.physical(to_host(own.stored())), np.nan)
        if (places := bands_in(own, cube, name)) is not None:
            given = np.where(places >= 0, given[..., places], np.nan)
    return numbers(given, name, shape, **options)


def count_of_spectra(given: Any) -> int:
    return len(Cube(given) if _has_axes(given) else given)  # its bands may come first


def _has_axes(given: Any) -> bool:
    return isinstance(given, Cube) or hasattr(given, "dims") or hasattr(given, "iloc")


def random_state_of(seed: Any) -> np.random.RandomState:
    try:  # scikit-learn would take None to mean NumPy's global generator, and advance it
        return (
            np.random.RandomState(np.random.PCG64()) if seed is None else check_random_state(seed)
        )
    except ValueError:
        raise InputError(
            f"random_state must be None, 0 to 2**32 - 1 or a RandomState, not {seed!r}."
        ) from None
