"""pandas' tables. As in scikit-learn, results are NumPy's unless `set_output` asks for tables."""

import re
from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from gpucube.errors import InputError
from gpucube.interop.kinds import Kind
from gpucube.metadata import columns, names, orientation, runs, series
from gpucube.metadata import headings as said

_LEAST_WAVELENGTH = 100  # whole numbers from below it are what is left of pandas' own numbering
_LOOKED_AT = 256  # rows


def unpacked(frame: Any, band_axis: int | None) -> tuple[dict[str, Any], Kind]:
    if band_axis not in (None, 1, -1, 0, -2):
        raise InputError(f"A table has no axis {band_axis} for the bands.")
    frame = frame.infer_objects() if any(dtype.kind == "O" for dtype in frame.dtypes) else frame
    is_in_columns = _is_in_columns(frame) if band_axis is None else band_axis in (0, -2)
    return _from_columns(frame) if is_in_columns else _from_rows(frame)


def with_columns(frame: Any, wanted: list[str]) -> tuple[dict[str, Any], Kind] | None:
    """Just these columns as the bands, if the table has them in this order."""
    is_wanted = frame.columns.isin(wanted)
    if frame.columns[is_wanted].tolist() != wanted:
        return None
    return _from_rows(frame.infer_objects(), wanted)


def _headings(frame: Any) -> list[str]:
    """Without what pandas calls a column that has none."""
    return [re.sub(r"^Unnamed: \d+$", "", str(name)) for name in frame.columns]


def _from_rows(frame: Any, wanted: list[str] | None = None) -> tuple[dict[str, Any], Kind]:
    numbers, texts = _parted(frame)
    is_band, about = _bands(numbers)
    if wanted and numbers.columns[is_band].tolist() != wanted:
        is_band, about = numbers.columns.isin(wanted), {"band_names": wanted}
    spectra = numbers if is_band.all() else numbers.iloc[:, is_band]
    values, labels, own = _values(spectra), _row_names(numbers, texts), spectra.columns.tolist()
    index = frame.index
    if labels is not None:
        labels = np.asarray(labels)
        rows = {
            "wavelengths": orientation.axis_row(labels, lambda k: values[k].astype(float)),
            "fwhm": orientation.width_row(labels),
        }
        if rows := {name: row for name, row in rows.items() if row is not None}:
            about |= {name: values[row] for name, row in rows.items()}
            if "wavelengths" in rows:
                about["wavelength_units"] = names.units_in(labels[rows["wavelengths"]])
            values, labels = (np.delete(a, [*rows.values()], axis=0) for a in (values, labels))
            index = index.delete([*rows.values()])
    are_named = bool(own) and all(isinstance(name, str) for name in own)
    kind = _Table(np.array(own) if are_named else None, labels, index)
    return {"array": values, "band_axis": -1, **about}, kind


def _parted(frame: Any) -> tuple[Any, dict[str, np.ndarray]]:
    """The columns of numbers, and those of text."""
    headings, texts = _headings(frame), dict[str, np.ndarray]()
    is_text = np.array([dtype.kind not in "biufc" for dtype in frame.dtypes], bool)
    if is_text.any() and series.runs_across(headings):
        is_text &= ~series.series_in(headings)
    else:
        for k in np.flatnonzero(is_text):
            cells = frame.iloc[:, k].dropna().unique()
            is_text[k] = len(cells) > 0 and not columns.holds_values(headings[k], cells)
    if is_text.all() or not is_text.any():
        return frame, texts
    for k in np.flatnonzero(is_text):
        texts[headings[k]] = frame.iloc[:, k].to_numpy(object, na_value="")
    return frame.iloc[:, ~is_text], texts


def _bands(numbers: Any) -> tuple[np.ndarray, dict[str, Any]]:
    index, every = numbers.columns, np.ones(numbers.shape[1], bool)
    if names.is_quantity(index.name) and index.dtype.kind in "iuf":
        about = {"wavelengths": index.to_numpy(float)}
        return every, about | {"wavelength_units": names.units_in(str(index.name))}
    if not len(index) or (index.dtype.kind in "iu" and index.min() < _LEAST_WAVELENGTH):
        return every, {}
    is_band, about = series.bands_in(headings := _headings(numbers))
    if not is_band.any():
        return every, {"band_names": headings}
    if about.keys() == {"wavelengths"}:
        about["wavelength_units"] = names.units_in(str(index.name))
    return is_band, about


def _row_names(numbers: Any, texts: dict[str, np.ndarray]) -> Any:
    best = columns.best_label(texts)
    if numbers.index.dtype.kind == "O" and not (best and names.label_rank(best)):
        return numbers.index
    return None if best is None else texts[best]


def _is_in_columns(frame: Any) -> bool:
    """Each row is a spectrum, as in scikit-learn, unless the table shows otherwise."""
    if frame.empty:
        return False
    index, headings = frame.index, _headings(frame)
    is_described = any(said.is_spectral(str(name)) for name in index.names)
    numbers = _numeric(_with_index(frame) if is_described else frame)
    if orientation.has_named_axis(_headings(numbers), partial(_column, numbers)):
        return True
    if index.dtype.kind == "O" and orientation.lists_bands(str(index.name or ""), index, headings):
        return True
    if frame.dtypes.iloc[0].kind == "O":
        return orientation.lists_bands(headings[0], frame.iloc[:, 0].array, headings[1:])
    is_wide = series.runs_across(headings) and len(headings) >= runs.LONG
    if _may_be_axis(index) and not is_wide and _has_unnamed_axis(_numeric(_with_index(frame))):
        raise orientation.either_way()  # an index more often has times than wavelengths
    return frame.columns.dtype.kind not in "iu" and _has_unnamed_axis(numbers)


def _has_unnamed_axis(numbers: Any) -> bool:
    headings = _headings(numbers)
    if numbers.empty or (said.is_condition(headings[0]) and not names.direction(headings[0])):
        return False
    if headings[0] and len(numbers) < runs.LONG:  # a few rows are often in order
        return False
    some = _values(numbers.iloc[:_LOOKED_AT]).astype(float)
    return orientation.has_unnamed_axis(headings, _column(numbers, 0), some)


def _numeric(frame: Any) -> Any:
    is_numeric = np.array([dtype.kind in "iuf" for dtype in frame.dtypes])
    return frame if is_numeric.all() else frame.iloc[:, is_numeric]


def _may_be_axis(index: Any) -> bool:
    """Whole numbers are mostly what is left of pandas' own numbering."""
    if index.dtype.kind in "iu":
        return bool(index.min() >= 3 * _LEAST_WAVELENGTH and (np.abs(np.diff(index)) > 1).all())
    return index.dtype.kind == "f" and index[0] != 0 and not runs.counts_spectra(np.array(index))


def _with_index(frame: Any) -> Any:
    own = ["" if name is None else name for name in frame.index.names]
    return frame.reset_index(names=own, allow_duplicates=True)


def _column(numbers: Any, place: int) -> np.ndarray:
    return _values(numbers.iloc[:, [place]])[:, 0].astype(float)


def _from_columns(frame: Any) -> tuple[dict[str, Any], Kind]:
    is_numbered = frame.index.names == [None] and frame.index.dtype.kind in "iu"
    is_numbered = is_numbered and not frame.index.min() >= _LEAST_WAVELENGTH
    numbers, texts = _parted(frame if is_numbered else _with_index(frame))
    headings, values = _headings(numbers), _values(numbers)
    values = values if values.dtype.kind in "fc" else values.astype(float)
    is_spectrum, about = np.ones(len(headings), bool), dict[str, Any]()
    place = columns.named_axis(headings, partial(_column, numbers))
    if place is None:
        is_indexed = not is_numbered and frame.index.dtype.kind in "iuf"
        place = 0 if is_indexed else runs.axis_among(values.real.T)
    if place is not None:
        _check_once(headings[place], values[:, place])
        units = names.units_in(headings[place])
        is_spectrum, about = columns.spectra_in(headings, values, place, units)
    about = columns.about_texts(texts, next(iter(texts), None) if place is None else None) | about
    if not is_numbered:  # no level of the index is a spectrum
        is_spectrum[: _numeric(_with_index(frame.iloc[:0, :0])).shape[1]] = False
    spectra = numbers if is_spectrum.all() else numbers.iloc[:, is_spectrum]
    are_named = not all(isinstance(name, Integral) for name in spectra.columns)
    kind = _Table(
        None, np.array(_headings(spectra), object) if are_named else None, spectra.columns
    )
    return {"array": _values(spectra), "band_axis": 0, **about}, kind


def _check_once(heading: str, axis: np.ndarray) -> None:
    if 2 * len(np.unique(axis)) <= len(axis):
        raise InputError(
            f"The table has a value in each row, since {heading!r} repeats: pass "
            f"table.pivot(index=..., columns={heading!r}, values=...), which has a spectrum in "
            "each row, or band_axis=1 if its rows are spectra."
        )


def _values(frame: Any) -> np.ndarray:
    if all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in frame.dtypes):
        return frame.to_numpy()
    try:
        return frame.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError):
        name = next(name for name, dtype in frame.dtypes.items() if dtype.kind not in "biuf")
        raise InputError(
            f"The column {name!r} does not hold numbers: drop it, or make it the index."
        ) from None


class _Table(Kind):
    def __init__(self, columns: np.ndarray | None, rows: Any, index: Any) -> None:
        self.columns, self.rows, self.index = columns, rows, index

    def sliced(self, spatial: Sequence[int | slice], bands: Any) -> Kind:
        rows = None if self.rows is None else np.asarray(self.rows)[tuple(spatial)]
        is_table = self.index is not None and isinstance(spatial[0], slice)
        index = self.index[spatial[0]] if is_table else None
        return _Table(None if self.columns is None else self.columns[bands], rows, index)
