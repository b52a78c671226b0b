"""What people call a cube's axes."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from gpucube.metadata.axis import is_counter, known_units

_QUANTITIES = {
    *("wavelength", "wavelengths", "wl", "wvl", "wave", "lambda", "nm", "wellenlänge"),
    *("wavenumber", "wavenumbers", "wn", "shift", "ramanshift", "wellenzahl"),
    *("frequency", "frequencies", "freq", "velocity", "energy", "energies"),
}
_INDICES = {"band", "bands", "nbands", "channel", "channels", "chan", "spectral", "component"}
_QUALITIES = {"good", "bad", "fwhm", "width", "mask", "flag", "error", "intensity", "excitation"}
_PLACES = {
    "x": {"x", "lon", "longitude", "easting", "col", "cols", "column", "columns", "ra", "glon"},
    "y": {"y", "lat", "latitude", "northing", "row", "rows", "dec", "glat"},
    "z": {"z", "depth"},
}
_OTHER_PLACES = {"line", "lines", "sample", "samples", "downtrack", "crosstrack", "pixel", "pixels"}
_AROUND_PLACES = {"map", "pos", "position", "stage", "sample", "coord", "coordinate", "pixel", "px"}
_LABELS = (
    *("name", "names", "label", "labels", "class", "material", "type", "sample"),
    *("id", "fid", "objectid", "index", "unnamed"),
)
_LEAST_PREFIXED = 100  # below it, "R7" only counts
_MANY = 4  # prefixed headings, beyond which they need not be the majority
_BRACKETED = re.compile(r"[(\[]([^()\[\]]*)[)\]]")
_HEADING = re.compile(r"(\D{0,20}?)(-?\d+(?:[.,_]\d+)?(?:[eE][-+]?\d+)?)\s*(\D{0,20}1?\W?)")
# Before a wavelength, as in "Band 2 (490 nm)".
_BAND_NUMBER = re.compile(r"(?i)^b(and)?[ _]?\d+a?[\W_]+(?=\D*[\d.,]+ ?(nm|[uµμ]m|cm))")
# As in "1 000", "1,000.5" and "1,000 nm".
_THOUSAND = re.compile(r"^([1-9]\d?)(?:[\s'](?=\d{3}\b)|,(?=\d{3}(?:\.\d| ?[nc]m))|\.(?=\d{3},\d))")
_GROUPED = re.compile(r"(?<![\d.,])[1-9][.,]\d{3}(?!\d)")


def words(name: object) -> set[str]:
    """Without the units in brackets, or the prefix that Orange gives a column."""
    bare = re.sub(r"^\w{1,2}#", "", _BRACKETED.sub("", str(name))).replace("λ", "lambda")
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", bare)
    return {*re.findall(r"[a-zä]+|\d+", spaced.lower())}


def is_quantity(name: object) -> bool:
    """Whether it names the values along a spectrum, such as wavelengths."""
    found = words(name)
    is_own = bool(found & _QUANTITIES) or found in ({"x", "axis"}, {"cm", "1"})
    return is_own and not found & _QUALITIES


def is_spectral(name: object) -> bool:
    """Whether it names the bands' axis. "Band 3" names one band."""
    found = words(name)
    if any(map(str.isdigit, found)) and not {"cm", "1"} <= found:
        return False
    return is_quantity(name) or bool(found & _INDICES and not found & _QUALITIES)


def direction(name: object) -> str | None:
    """ "x", "y" or "z", for the name of a coordinate."""
    found = words(name) - _AROUND_PLACES - {"um", "mm", "m"}
    return next((axis for axis, own in _PLACES.items() if len(found) == 1 and found <= own), None)


def is_spatial(name: object) -> bool:
    return direction(name) is not None or bool(words(name) & _OTHER_PLACES)


def label_rank(name: object) -> int:
    """How well a column names its rows: 0 for not at all."""
    found = words(name) - {"spectrum", "spectra", "file", "no", "number"}
    found = {"unnamed"} if "unnamed" in found else found  # what pandas makes of an index
    ranks = (len(_LABELS) - k for k, word in enumerate(_LABELS) if word in found)
    return next(ranks, 0) if found <= set(_LABELS) else 0


def units_in(heading: str) -> str | None:
    """From "Wavelength (nm)", "wavelength_nm" or "rel. 1/cm"."""
    if found := _BRACKETED.search(heading):
        return found[1].strip() or None
    parts = filter(known_units, [heading.strip(), *re.split(r"[\s_/]+", heading)[::-1]])
    units = next(parts, None)
    is_wavenumber = "wavenumber" in (units or "").lower() or words(heading) == {"raman", "shift"}
    return "cm-1" if is_wavenumber else units


def axis_in(headings: Iterable[str]) -> tuple[np.ndarray, str | None]:
    """The wavelength in each heading such as "450.5", "450 nm" or "X450", or NaN; and the units."""
    values, units = _axis_in(tuple(headings))
    return values.copy(), units


@lru_cache(maxsize=4)  # a wide table is asked about many times
def _axis_in(headings: tuple[str, ...]) -> tuple[np.ndarray, str | None]:
    values, units = np.full(len(headings), np.nan), None
    prefixed: dict[str, dict[int, float]] = {}
    for k, heading in enumerate(headings):
        if found := _HEADING.fullmatch(_THOUSAND.sub(r"\1", _BAND_NUMBER.sub("", heading.strip()))):
            before, after = (part.strip(" _.()[]=") for part in (found[1], found[3]))
            number = float(re.sub("[,_]", ".", found[2]))
            is_plain = before in ("", "X") and (before or "_" not in found[2])
            is_plain = is_plain or is_quantity(before) or known_units(before)
            if known_units(after) or (is_plain and not after):
                values[k], units = number, after or (units_in(before) if before else None)
            elif not after and not words(before) & {"s", "v", "spectrum", "component", *_LABELS}:
                prefixed.setdefault(before, {})[k] = number
    for before, family in prefixed.items():  # such as R400, R410 and so on
        own = np.array(list(family.values()))
        is_many = len(own) > min(_MANY, max(2, len(headings) / 2))
        if is_many and own.min() >= _LEAST_PREFIXED and not _count_bands(before, own):
            values[list(family)] = own
    is_grouped = np.array([bool(_GROUPED.search(heading)) for heading in headings], bool)
    others = values[~is_grouped & np.isfinite(values)]
    if len(others) and others.min() >= _LEAST_PREFIXED:  # "1,000" follows "990"
        values[is_grouped & (values < 10)] *= 1000
    return values, units


def _count_bands(prefix: str, numbers: np.ndarray) -> bool:
    """As "Band 101, Band 102" do, unlike "Band 450, Band 455"."""
    return bool(words(prefix) & {"b", *_INDICES}) and (numbers.min() < 300 or _are_ranks(numbers))


def _are_ranks(numbers: np.ndarray) -> bool:
    return len(numbers) > 1 and not (numbers % 1).any() and np.median(np.abs(np.diff(numbers))) == 1


def wavelengths_or_none(values: np.ndarray, name: object = "") -> np.ndarray | None:
    """0, 1, 2 and so on only count the bands, also where some are left out."""
    if is_quantity(name) or not len(values):
        return values
    is_small = not (values % 1).any() and 0 <= values.min() < _LEAST_PREFIXED
    is_counted = values.max() < _LEAST_PREFIXED or (values.max() < 500 and _are_ranks(values))
    return None if is_counter(values) or (is_small and is_counted) else values


def about_numbers(values: np.ndarray) -> dict[str, Any]:
    """A cube's arguments for bands that have these numbers, and no unit."""
    if (wavelengths := wavelengths_or_none(values)) is not None or is_counter(values):
        return {"wavelengths": wavelengths}
    return {"wavelengths": None, "band_names": [f"Band {number:g}" for number in values]}
