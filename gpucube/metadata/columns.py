"""Which of a table's columns is the spectral axis, and which are spectra."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gpucube.errors import InputError
from gpucube.metadata import headings as said
from gpucube.metadata import names, runs
from gpucube.metadata.axis import is_counter
from gpucube.metadata.headings import Axis
from gpucube.metadata.series import runs_across, series_in

# A number, one such as "<0.01" or "1.2*", or a spreadsheet's error.
_VALUE = re.compile(r"[<>~]? ?[-+]?[.,]?\d[\d.,' ]*([eE][-+]?\d+)?[%*]?|#[A-Z/0]+[!?]")


def named_axis(headings: Sequence[str], column: Callable[[int], np.ndarray]) -> int | None:
    """The column whose heading says that it is the spectral axis, if its values can be that."""
    if len(headings) < 2:
        return None
    is_band = series_in(headings) & runs_across(headings)
    across = names.axis_in(headings)[0][is_band]
    claims = {k: said.axis_claim(headings[k]) for k in np.flatnonzero(~is_band).tolist()}
    for k in sorted(filter(claims.get, claims), key=lambda k: claims[k] < Axis.LIKELY):
        claim, values = claims[k], column(k)
        if claim == Axis.LIKELY and len(across) and np.isnan(across).all():  # beside "Ch1", "Ch2"
            claim = Axis.SURE if said.is_spectral_unit(names.units_in(headings[k])) else claim
        if _is_axis_beside(values, claim, across) if len(across) else _is_axis(values, claim, k):
            return k
    for k in () if len(across) else claims:
        if said.names_bands(headings[k]) and (runs.is_regular(at := column(k)) or _are_whole(at)):
            return k
    return None


def _are_whole(values: np.ndarray) -> bool:
    return bool(np.isfinite(values).all()) and not (values % 1).any()


def _is_axis(values: np.ndarray, claim: Axis, place: int) -> bool:
    if claim == Axis.HINTED:
        return runs.is_regular(values) and (not place or len(values) >= runs.LONG)
    if claim == Axis.LIKELY:
        fewest = runs.RARELY_SORTED if place else 3
        return len(values) >= fewest and runs.is_regular(values[~np.isnan(values)])
    return not place or bool((values[1:] != values[:-1]).any())


def _is_axis_beside(values: np.ndarray, claim: Axis, across: np.ndarray) -> bool:
    """Its heading may be meant for the wavelengths beside it, or name a food's energy."""
    is_long = len(values) > min(len(across), runs.LONG)
    is_meant = claim == Axis.SURE or (claim == Axis.LIKELY and is_long)
    if not (is_meant and runs.is_regular(values)):
        return False
    return not (is_counter(values) or runs.counts_spectra(values, across))


def spectra_in(
    headings: Sequence[str], numbers: np.ndarray, place: int, units: str | None
) -> tuple[np.ndarray, dict[str, Any]]:
    """Which columns are spectra, and a cube's arguments from the others. `place` is the axis'."""
    if not np.isfinite(axis := numbers[:, place]).all():
        raise InputError("The table's spectral axis has an empty cell: fill it in.")
    about = {"wavelengths": axis, "wavelength_units": units}
    if not (said.axis_claim(headings[place]) or said.is_spectral_unit(units)):
        about |= names.about_numbers(axis)
    # Some programs repeat the axis before each spectrum.
    is_spectrum = ~(numbers == axis[:, None]).all(axis=0)
    if any(headings):  # an empty column may part two blocks
        is_spectrum &= (np.array(headings) != "") | ~np.isnan(numbers).all(axis=0)
    for k in np.flatnonzero(is_spectrum).tolist():
        heading, values = headings[k], numbers[:, k]
        if said.is_width(heading):
            about["fwhm"] = values
        elif said.is_good_band(heading) and np.isin(values, (0, 1)).all():
            about["good_bands"] = values > 0
        elif said.axis_claim(heading) >= Axis.LIKELY and runs.is_regular(values[~np.isnan(values)]):
            if _quantity(heading) == _quantity(headings[place]):  # and not another unit
                raise InputError("The spectra have axes of their own: resample them to one first.")
        elif not (said.is_error(heading) or said.is_remark(heading) or _counts(heading, values, k)):
            continue
        is_spectrum[k] = False
    if not is_spectrum.any():
        raise InputError("The table has a spectral axis and no spectra: check its headings.")
    return is_spectrum, about


def _quantity(heading: str) -> tuple[set[str], str | None]:
    return {word for word in names.words(heading) if not word.isdigit()}, names.units_in(heading)


def _counts(heading: str, values: np.ndarray, place: int) -> bool:
    """Whether it numbers the bands, or a detector's pixels."""
    if said.names_bands(heading) or (not place and len(values) > 2 and is_counter(values)):
        return True
    is_numbering = said.is_numbering(heading) and (bool(heading) or not place)
    return is_numbering and runs.is_regular(values) and _are_whole(values)


def holds_values(heading: str, cells: Iterable[Any]) -> bool:
    """A column of text is passed over, and one of values with text among them must not be."""
    if said.is_remark(heading) or names.label_rank(heading) or said.is_spectral(heading):
        return False
    return any(_VALUE.fullmatch(str(cell).strip()) for cell in cells)


def about_texts(texts: dict[str, np.ndarray], first: str | None) -> dict[str, Any]:
    """A cube's arguments from the column of text that names the bands, which may be `first`."""
    heading = next(filter(said.is_spectral, texts), first)
    return {} if heading is None or said.is_remark(heading) else bands_named_by(texts[heading])


def bands_named_by(cells: Iterable[Any]) -> dict[str, Any]:
    axis, units = names.axis_in(own := [unescaped(str(cell)) for cell in cells])
    if units and np.isfinite(axis).all():
        return {"wavelengths": axis, "wavelength_units": units}
    return {"band_names": own}


def unescaped(name: str) -> str:
    """Without the mark that keeps a spreadsheet from reading it as a formula."""
    return re.sub(r"^'(?=\s*[-+=@])", "", name)


def best_label(columns: dict[str, Any]) -> str | None:
    """The heading of the column of text that names the spectra. Remarks do not."""

    def merit(heading: str) -> tuple[int, bool, bool]:
        is_whole = all(isinstance(cell, str) and cell for cell in columns[heading][:1000])
        return names.label_rank(heading), is_whole, not said.is_time(heading)

    return max((h for h in columns if not said.is_remark(h)), key=merit, default=None)
