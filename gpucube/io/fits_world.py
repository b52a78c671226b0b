"""A FITS image's world coordinates: its spectral axis, its place on the sky, or its positions.

Each is read from its own cards alone, since WCSLIB refuses a whole header for one fault.
"""

import re
from typing import Any

import numpy as np

from gpucube.io.guards import library
from gpucube.metadata import sky

SPEEDS = ("VRAD", "VOPT", "VELO", "FELO")
# The standard's spectral types, with the units that they have unless CUNIT says otherwise.
SPECTRAL = dict.fromkeys(SPEEDS, "m/s") | {"FREQ": "Hz", "ENER": "J", "WAVN": "m-1"}
SPECTRAL |= {"WAVE": "m", "AWAV": "m", "ZOPT": "", "BETA": ""}
_LONGEST_WAVE = 0.3  # m; larger numbers without a CUNIT are in a unit that nobody wrote down
_NOT_LINEAR = re.compile(r"FELO|....-(LOG|TAB|GR[IA]|[FWAV]2[FWAV])")
_RESTS = ("RESTFRQ", "RESTFREQ", "RESTWAV")
_OLD_MATRIX = re.compile(r"(PC|CD)(?:00(\d)00(\d)|0*(\d)_0*(\d))")
_OF_AXES = re.compile(r"(C(?:TYPE|UNIT|RVAL|RPIX|DELT|ROTA)|P[VS]|PC|CD)(\d)(?:_(\d+))?")
_OF_SKY = re.compile(r"LONPOLE|LATPOLE|RADE(C?)SYS|EQUINOX|EPOCH|PROJP\d|[AB]P?_(ORDER|\d_\d)")


def cards_of(header: Any) -> dict[str, Any]:
    """Those that can be read, with PC003003 and PC03_03 spelt PC3_3."""
    cards = {}
    for card in header.cards:
        key, old = card.keyword, _OLD_MATRIX.fullmatch(card.keyword)
        key = f"{old[1]}{old[2] or old[4]}_{old[3] or old[5]}" if old else key
        if _OF_AXES.fullmatch(key) or _OF_SKY.fullmatch(key) or key in (*_RESTS, "DC-FLAG"):
            card.verify("silentfix+ignore")
            if isinstance(card.value, str | int | float):
                cards[key] = card.value
    return cards


def spectral_axis(cards: dict[str, Any], number: int, count: int, units: Any) -> dict[str, Any]:
    """`units` is the open file, which may hold the axis as a table."""
    kind, stated = (str(cards.get(f"{key}{number}", "")).strip() for key in ("CTYPE", "CUNIT"))
    if (values := positions(cards, number, count)) is None and not kind.endswith("-TAB"):
        return {}
    if _NOT_LINEAR.match(kind):
        values = _through_wcslib(cards, number, count, units)
    elif cards.get("DC-FLAG") == 1:  # as IRAF marks logarithms
        values = 10**values
    usual = SPECTRAL.get(kind.partition("-")[0])
    is_unknown = usual == "m" and np.max(values) > _LONGEST_WAVE
    return {"wavelengths": values, "wavelength_units": stated or (None if is_unknown else usual)}


def positions(cards: dict[str, Any], number: int, count: int) -> Any:
    """Along a linear axis. None if the header gives it neither a start nor a step."""
    if not any(f"{key}{number}" in cards for key in ("CRVAL", "CDELT", f"CD{number}_")):
        return None
    start, at, step = _linear(cards, number).values()
    return start + step * (np.arange(count) + 1.0 - at)


def _linear(cards: dict[str, Any], number: int) -> dict[str, float]:
    step = float(cards.get(f"CDELT{number}", 1)) * float(cards.get(f"PC{number}_{number}", 1))
    has_step = f"CDELT{number}" in cards or f"PC{number}_{number}" in cards
    if not (has_step and any(key.startswith("PC") for key in cards)):  # WCSLIB prefers PC to CD
        step = float(cards.get(f"CD{number}_{number}", step))
    start, at = (float(cards.get(f"{key}{number}", 0)) for key in ("CRVAL", "CRPIX"))
    return {"CRVAL1": start, "CRPIX1": at, "CDELT1": step}


def _through_wcslib(cards: dict[str, Any], number: int, count: int, units: Any) -> np.ndarray:
    kind, stated = (str(cards.get(f"{key}{number}", "")).strip() for key in ("CTYPE", "CUNIT"))
    unit, rest = _unit(stated), {key: cards[key] for key in _RESTS if cards.get(key)}
    if not rest and kind[:4] in (*SPEEDS, "ZOPT", "BETA"):
        rest = {"RESTFRQ": 1e9}  # WCSLIB asks for one, though it cancels out of a velocity
    own = {key: v for key, v in _of_axes(cards, [number]).items() if key[:2] in ("PV", "PS")}
    own |= _linear(cards, number) | rest | {"CTYPE1": kind, "CUNIT1": unit.to_string("fits")}
    world = library("astropy.wcs").WCS(library("astropy.io.fits").Header(own), units)
    values = world.pixel_to_world_values(np.arange(count))
    return world.wcs.cunit[0].to(unit, values) if stated else values  # from SI


def _unit(text: str) -> Any:
    parse = library("astropy.units").Unit
    spellings = (parse(s, parse_strict="silent") for s in (text, text.lower(), text.capitalize()))
    return next((unit for unit in spellings if unit.physical_type != "unknown"), parse(""))


def _of_axes(cards: dict[str, Any], numbers: list[int]) -> dict[str, Any]:
    """The cards of some axes, which are numbered anew from 1."""
    places, found = {str(old): new for new, old in enumerate(numbers, 1)}, {}
    for key, value in cards.items():
        if (parts := _OF_AXES.fullmatch(key)) and parts[2] in places:
            second = places.get(parts[3]) if parts[1] in ("PC", "CD") else parts[3] or ""
            if second is not None:
                found[f"{parts[1]}{places[parts[2]]}_{second}".rstrip("_")] = value
    return found


def place(cards: dict[str, Any], numbers: list[int], shape: tuple[int, ...]) -> dict[str, Any]:
    """For the spatial axes, whose numbers fall as the cube's axes follow each other."""
    if len(numbers) > 1 and (on_sky := _sky(cards, numbers[:-3:-1])):
        return {"georeference": sky.entries_of(on_sky)}
    kinds = [str(cards.get(f"CTYPE{number}", "")).strip() for number in numbers]
    along = [positions(cards, number, size) for number, size in zip(numbers, shape, strict=True)]
    if any(values is None for values in along) or any(kind[4:5] == "-" for kind in kinds):
        return {}
    names = [kind.lower() for kind in kinds]
    if "" in names or len(set(names)) < len(names):
        names = [*(f"dim_{k}" for k in range(len(shape) - 2)), "y", "x"][-len(shape) :]
    return {"coordinates": dict(zip(names, along, strict=True))}


def _sky(cards: dict[str, Any], numbers: list[int]) -> dict[str, Any] | None:
    """In the standard's present words, and in degrees. None if WCSLIB sees no sky in them."""
    own = _of_axes(cards, numbers) | {k: v for k, v in cards.items() if _OF_SKY.fullmatch(k)}
    try:
        world = library("astropy.wcs").WCS(library("astropy.io.fits").Header(own), naxis=2)
        found = world.to_header(relax=True) if world.has_celestial else {}
    except (ValueError, KeyError, MemoryError, RuntimeError):  # the last two for a wrong SIP
        return None
    return {k: found[k] for k in found if _OF_AXES.fullmatch(k) or _OF_SKY.fullmatch(k)} or None
