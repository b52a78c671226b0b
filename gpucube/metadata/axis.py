"""The spectral axis: its units and its shape."""

import numpy as np

_LENGTHS = (
    dict.fromkeys(["nm", "nanometer", "nanometre"], 1.0)
    # Binary formats' text arrives with the µ of a Windows code page replaced.
    | dict.fromkeys(["um", "µm".casefold(), "\ufffdm", "micrometer", "micrometre", "micron"], 1e3)
    | dict.fromkeys(["angstrom", "å"], 0.1)
    | {"mm": 1e6, "millimeter": 1e6, "m": 1e9, "meter": 1e9}
)
_WAVENUMBERS = {"cm-1", "1/cm", "cm^-1", "cm⁻¹", "rel. 1/cm", "wavenumber"}
_OTHERS = {"ev", "kev", "hz", "khz", "mhz", "ghz", "thz", "m/s", "km/s"}
_GAP = 4  # usual steps


def _plain(units: str | None) -> str:
    text = (units or "").strip().casefold()
    return text.removesuffix("s") if len(text) > 5 else text


def nanometres(units: str | None) -> float | None:
    """The size of a unit of length."""
    return _LENGTHS.get(_plain(units))


def known_units(units: str | None) -> str | None:
    """One spelling for each unit that a spectral axis can have."""
    plain = _plain(units)
    if plain in _LENGTHS:
        return "length"
    return "cm-1" if plain in _WAVENUMBERS else plain if plain in _OTHERS else None


def is_counter(values: np.ndarray) -> bool:
    return len(values) > 0 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def breaks(axis: np.ndarray) -> np.ndarray:
    """The bands before which a spectral axis jumps or turns back."""
    steps = np.diff(axis)
    if len(steps) < 3:
        return np.empty(0, int)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(steps, 2, "reflect"), 5)
    usual = np.median(windows, axis=1)  # local, since band spacing changes along many axes
    return np.flatnonzero((steps * usual < 0) | (np.abs(steps) > _GAP * np.abs(usual))) + 1
