"""pandas' tables. As in scikit-learn, results are NumPy's unless `set_output` asks for tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpucube.errors import InputError
from gpucube.interop.kinds import Kind
from gpucube.metadata import names


def unpacked(frame: Any, band_axis: int | None) -> tuple[dict[str, Any], Kind]:
    if band_axis not in (None, 1, -1, 0, -2):
        raise InputError(f"A table has no axis {band_axis} for the bands.")
    frame = frame.T if band_axis in (0, -2) else frame
    frame = frame.infer_objects() if any(dtype.kind == "O" for dtype in frame.dtypes) else frame
    headings = [str(name) for name in frame.columns]
    axis, units = names.axis_in(headings)
    is_text = np.array([dtype.kind not in "biufc" for dtype in frame.dtypes], bool)
    if np.isfinite(axis).sum() > len(axis) / 2:  # positions and labels may stand beside spectra
        places = [
            np.isnan(x) and bool(names.direction(h)) for x, h in zip(axis, headings, strict=True)
        ]
        if (aside := places | (is_text & np.isnan(axis))).any():
            frame, axis = frame.iloc[:, ~aside], axis[~aside]
    arguments = {"array": _values(frame), "band_axis": -1}
    columns = frame.columns.tolist()
    are_named = bool(columns) and all(isinstance(name, str) for name in columns)
    if len(axis) and np.isfinite(axis).all():
        arguments |= {"wavelengths": _wavelengths(axis, are_named), "wavelength_units": units}
    elif are_named:
        arguments["band_names"] = columns
    return arguments, _Table(np.array(columns) if are_named else None)


def _wavelengths(axis: np.ndarray, are_named: bool) -> np.ndarray | None:
    """Whole numbers that are near 0 are what is left of pandas' own numbering."""
    is_numbering = not are_named and not (axis % 1).any() and axis.min() < len(axis) / 10 + 2
    return None if is_numbering else names.wavelengths_or_none(axis)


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
    def __init__(self, columns: np.ndarray | None) -> None:
        self.columns = columns

    def sliced(self, spatial: Sequence[int | slice], bands: Any) -> Kind:
        return self if self.columns is None else _Table(self.columns[bands])
