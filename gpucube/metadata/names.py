"""What people call a cube's axes."""

import re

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
_BRACKETED = re.compile(r"[(\[]([^()\[\]]*)[)\]]")
_HEADING = re.compile(r"(\D{0,20}?)(-?\d+(?:[.,_]\d+)?(?:[eE][-+]?\d+)?)\s*(\D{0,20}1?\W?)")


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
    return "cm-1" if units and "wavenumber" in units.lower() else units


def axis_in(headings: list[str]) -> tuple[np.ndarray, str | None]:
    """The wavelength in each heading such as "450.5", "450 nm" or "X450", or NaN; and the units."""
    values, units = np.full(len(headings), np.nan), None
    prefixed: dict[str, dict[int, float]] = {}
    for k, heading in enumerate(headings):
        if found := _HEADING.fullmatch(heading.strip()):
            before, after = (part.strip(" _.()[]=") for part in (found[1], found[3]))
            number = float(re.sub("[,_]", ".", found[2]))
            is_plain = before in ("", "X") and (before or "_" not in found[2])
            is_plain = is_plain or is_quantity(before) or known_units(before)
            if known_units(after) or (is_plain and not after):
                values[k], units = number, after or units_in(before)
            elif not after and not words(before) & {"b", "s", "v", "spectrum", *_INDICES, *_LABELS}:
                prefixed.setdefault(before, {})[k] = number
    for family in prefixed.values():  # such as R400, R410 and so on
        if len(family) > max(2, len(headings) / 2) and min(family.values()) >= _LEAST_PREFIXED:
            values[list(family)] = list(family.values())
    return values, units


def wavelengths_or_none(values: np.ndarray, name: object = "") -> np.ndarray | None:
    """0, 1, 2 and so on only count the bands."""
    return None if is_counter(values) and not is_quantity(name) else values
