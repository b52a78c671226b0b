"""Which of a table's columns are bands, if each row is a spectrum."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from gpucube.errors import InputError
from gpucube.metadata import headings as said
from gpucube.metadata import names

_FEWEST, _FEWEST_OF_ANY_NAME = 3, 5
_NUMBERED = re.compile(r"(\D*?)(-?\d+(?:[.,]\d+)?)(.*)", re.DOTALL)
_BAND_STEM = re.compile(r"(.*[^a-z])?(b|band|bande|banda|ch|chan|channel|kanal)[\W_]*")
_COLOURS = re.compile(
    r"(coastal|aerosol|uv|violet|blue|green|yellow|orange|red|red.?edge|[nt]ir|[vsml]wir|vnir"
    r"|cirrus|pan|thermal|[a-z]{2}_b(?=\d))([\W_\d].*)?"
)


def series_in(headings: Sequence[str]) -> np.ndarray:
    """The columns whose headings are wavelengths, or count bands as "Band 1" and "V1" do."""
    return _series_in(tuple(headings)).copy()


@lru_cache(maxsize=4)
def _series_in(headings: tuple[str, ...]) -> np.ndarray:
    has_wavelength = np.isfinite(names.axis_in(headings)[0])
    measured, counted = _families(headings, has_wavelength), _families(headings, ~has_wavelength)
    named = [own for stem, own in counted.items() if _BAND_STEM.fullmatch(stem)]
    named = [own for own in named if len(own) >= _FEWEST]
    others = [own for own in counted.values() if len(own) >= _FEWEST_OF_ANY_NAME]
    others = [own for own in others if _count_on([headings[k] for k in own])]
    if has_wavelength.sum() >= max(_FEWEST, sum(map(len, named or others))):
        chosen = list(measured.values())
        if (
            2 * max(map(len, chosen), default=0) > has_wavelength.sum()
        ):  # so "Chl 665 nm" is not one of them
            chosen = [own for stem, own in measured.items() if len(own) > 2 or _is_plain(stem)]
    else:
        chosen = named or others * (2 * sum(map(len, others)) > len(headings))
    is_member = np.zeros(len(headings), bool)
    is_member[[k for own in chosen for k in own]] = True
    return is_member


def runs_across(headings: Sequence[str]) -> bool:
    """Whether most headings name bands. "1, 2, 3" or "Soil 1, Soil 2" may count spectra instead."""
    is_member = series_in(headings)
    if 2 * is_member.sum() <= len(headings):
        return False
    members = [heading for heading, own in zip(headings, is_member, strict=True) if own]
    axis, units = names.axis_in(members)
    if np.isfinite(axis).all():
        return bool(units) or names.wavelengths_or_none(axis) is not None
    return any(map(_BAND_STEM.fullmatch, _families(members, np.isnan(axis))))


def bands_in(headings: Sequence[str]) -> tuple[np.ndarray, dict[str, Any]]:
    """Which columns are bands, and a cube's arguments for those.

    Beside a series, the other columns are properties of the spectra. Without one, each column is
    a band unless its heading says what else it is.
    """
    axis, is_band = names.axis_in(headings)[0], series_in(headings)
    if is_band.any():
        _check_once(headings, is_band)
        is_alike = np.isfinite(axis) == np.isfinite(axis[is_band]).all()
        is_colour = np.array([bool(_COLOURS.fullmatch(h.lower())) for h in headings])
        is_band |= is_colour & (is_alike | (is_colour.sum() >= is_band.sum()))
    else:
        places = places_in(headings)
        is_band = np.array([not (h in places or _is_about_rows(h)) for h in headings], bool)
        if 2 * np.isfinite(axis).sum() >= is_band.sum():
            is_band = np.isfinite(axis)
    own = [heading for heading, kept in zip(headings, is_band, strict=True) if kept]
    if not np.isfinite(axis[is_band]).all():
        return is_band, {"band_names": own}
    if units := names.axis_in(own)[1]:
        return is_band, {"wavelengths": axis[is_band], "wavelength_units": units}
    return is_band, names.about_numbers(axis[is_band])


def places_in(headings: Sequence[str]) -> dict[str, int]:
    """The columns of positions. The filters g, r, i, z and the elements Fe, Y, Zr have none."""
    places = {heading: k for k, heading in enumerate(headings) if names.direction(heading)}
    others = [h for h in headings if not (h in places or _is_about_rows(h))]
    longest = max(map(len, others), default=0)
    are_symbols = all(map(str.isalpha, others)) and longest <= 2 and len(places) < len(headings)
    has_w = longest < 2 and "w" in map(str.lower, headings)
    if are_symbols and (has_w or "x" not in map(str.lower, places)):
        return {heading: k for heading, k in places.items() if len(heading) > 1}
    return places


def _is_about_rows(heading: str) -> bool:
    is_described = said.is_remark(heading) or said.is_time(heading)
    return not heading or bool(names.label_rank(heading)) or is_described


def _families(headings: Sequence[str], among: np.ndarray) -> dict[str, list[int]]:
    """Columns by the text before their heading's number."""
    families = defaultdict(list)
    for k in np.flatnonzero(among).tolist():
        found = _NUMBERED.fullmatch(headings[k].strip().lower())
        if found and not (found[3] and said.mentions_error(found[3])):
            families[found[1]].append(k)
    return families


def _count_on(family: list[str]) -> bool:
    """As "V1, V2, V3" do, unlike the markers "CD3, CD8, CD20"."""
    found = filter(None, (_NUMBERED.fullmatch(heading.strip()) for heading in family))
    steps = np.diff(np.sort([float(own[2].replace(",", ".")) for own in found]))
    return bool(steps.all() and 2 * np.isclose(steps, np.median(steps), 0.3).sum() > len(steps))


def _is_plain(stem: str) -> bool:
    return not names.words(stem) - {"x"} or said.is_spectral(stem)


def _check_once(headings: Sequence[str], is_band: np.ndarray) -> None:
    """Such as a mean and a deviation for each band."""
    series = defaultdict(list)
    for k in np.flatnonzero(is_band).tolist():
        if found := _NUMBERED.fullmatch(headings[k].strip()):
            series[found[1], found[3]].append((found[2], headings[k]))
    seen: dict[tuple[str, ...], str] = {}
    for members in (own for own in series.values() if len(own) >= _FEWEST):
        numbers, (first, *_) = zip(*members, strict=True)
        if (other := seen.setdefault(numbers, first)) != first:
            raise InputError(
                f"The table has two series of columns, from {other!r} and from {first!r}: keep "
                "the one that holds the spectra or, if each column is one, pass band_axis=0."
            )
