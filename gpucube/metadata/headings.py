"""What a table's heading says of its column.

The whole heading has to say it: "High energy" and "Leaf high resolution" name spectra.
"""

import re
from enum import IntEnum

from gpucube.metadata import names
from gpucube.metadata.axis import known_units

# A table of samples may have a column of one of these, which is then no spectral axis.
_AMBIGUOUS = {"shift", "wave", "frequency", "frequencies", "freq", "velocity", "energy", "energies"}
_AROUND_AXES = {
    *("raman", "rel", "relative", "photon", "binding", "kinetic", "loss", "emission"),
    *("center", "centre", "central", "band", "spectral", "x", "axis", "number", "length"),
    *("vacuum", "air", "rest", "observed", "in", "of", "cm"),
}
_BANDS = {"band", "bands", "channel", "channels", "chan"}
_NUMBERING = {"no", "nr", "n", "number", "id", "index", "pixel", "px", "point", "row", "unnamed"}
_WIDTHS = {"fwhm", "bandwidth", "resolution"}
_ERRORS = {"error", "uncertainty", "stdev", "stddev", "dev", "deviation"}
_REMARKS = {"note", "notes", "remark", "remarks", "comment", "comments", "bemerkung", "kommentar"}
_TIMES = {"time", "date", "timestamp", "datetime", "elapsed"}
_CONDITIONS = {*_TIMES, "t", "temperature", "temp", "concentration", "conc", "ph", "angle"}
_TIME_UNITS = {"s", "ms", "sec", "min", "h"}
_OF_SAMPLES = ("m", "mm", "meter", "millimeter")  # lengths that are seldom wavelengths


class Axis(IntEnum):
    """How surely a heading names the spectral axis."""

    NO = 0
    HINTED = 1  # "Peak wavelength", "Longueur d'onde (nm)"
    LIKELY = 2  # "Energy"
    SURE = 3  # "Wavelength (nm)"


def axis_claim(heading: str) -> Axis:
    if heading.isdigit():  # as are thousands of a wide table's
        return Axis.NO
    found = names.words(heading)
    if names.direction(heading) or any(word.isdigit() and len(word) > 1 for word in found):
        return Axis.NO
    own = {word for word in found if not word.isdigit()}
    quantities = {word for word in own if names.is_quantity(word)}
    is_sure = bool(quantities - _AMBIGUOUS) or "raman" in own or not quantities
    if names.is_quantity(heading) and _without_units(own) <= quantities | _AROUND_AXES:
        return Axis.SURE if is_sure else Axis.LIKELY
    is_hinted = names.is_quantity(heading) and is_sure
    return Axis(is_hinted or is_spectral_unit(names.units_in(heading)))


def is_spectral_unit(units: str | None) -> bool:
    return known_units(units) is not None and str(units).lower() not in _OF_SAMPLES


def names_bands(heading: str) -> bool:
    """Such as "Band" or "Channel number", over the bands' numbers or names."""
    return _says_only(heading, _BANDS, {"name", "spectral", *_NUMBERING}, has_digits=False)


def is_spectral(heading: str) -> bool:
    return axis_claim(heading) >= Axis.LIKELY or names_bands(heading)


def is_numbering(heading: str) -> bool:
    return not names.words(heading) or _says_only(heading, _BANDS | _NUMBERING, {"ccd"})


def is_width(heading: str) -> bool:
    joined = re.sub("(?i)band.width|full.width.*half.max\\w*", "fwhm", heading)
    return _says_only(joined, _WIDTHS, {"band", "spectral"})


def is_good_band(heading: str) -> bool:
    return _says_only(heading, {"bbl", "good"}, {"wavelengths", *_BANDS}, has_digits=False)


def is_error(heading: str) -> bool:
    return _says_only(heading, _ERRORS, {"std", "standard"}, has_digits=False)


def mentions_error(heading: str) -> bool:
    return bool(names.words(heading) & {*_ERRORS, "err", "sd", "std"})


def is_remark(heading: str) -> bool:
    return _says_only(heading, _REMARKS, set())


def is_time(heading: str) -> bool:
    return _says_only(heading, _TIMES, _TIME_UNITS)


def is_condition(heading: str) -> bool:
    """What differs from one spectrum of a series to the next."""
    is_named = names.direction(heading) or names.label_rank(heading)
    return bool(is_named) or _says_only(heading, _CONDITIONS, {"c", "k", *_TIME_UNITS})


def _says_only(heading: str, wanted: set[str], around: set[str], has_digits: bool = True) -> bool:
    found = _without_units(names.words(heading))
    found = {word for word in found if not (has_digits and re.fullmatch(r"\d", word))}
    return bool(found & wanted) and found <= wanted | around


def _without_units(found: set[str]) -> set[str]:
    return {word for word in found if not known_units(word)}
