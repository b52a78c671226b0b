"""pandas' tables. As in scikit-learn, results are NumPy's unless `set_output` asks for tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpucube.errors import InputError
from gpucube.interop.kinds import Kind
from gpucube.metadata import names

_LEAST_WAVELENGTH = 100  # whole numbers from below it are what is left of pandas' own numbering


def unpacked(frame: Any, band_axis: int | None) -> tuple[dict[str, Any], Kind]:
    if band_axis not in (None, 1, -1, 0, -2):
        raise InputError(f"A table has no axis {band_axis} for the bands.")
    if band_axis in (0, -2):
        frame = (frame.set_index(frame.columns[0]) if _starts_with_axis(frame) else frame).T
    frame = frame.infer_objects() if any(dtype.kind == "O" for dtype in frame.dtypes) else frame
    axis, units = names.axis_in([str(name) for name in frame.columns])
    is_band, rows = np.isfinite(axis), frame.index
    wavelengths = _wavelengths(frame.columns, axis[is_band])
    if wavelengths is not None and 2 * is_band.sum() > len(axis):
        if not is_band.all():  # positions and labels stand beside the spectra
            others = frame.iloc[:, ~is_band]
            best = max(range(others.shape[1]), key=lambda k: names.label_rank(others.columns[k]))
            rows = others.iloc[:, best] if others.dtypes.iloc[best].kind == "O" else rows
            frame = frame.iloc[:, is_band]
        units = units or names.units_in(str(frame.columns.name))
        arguments = {"wavelengths": wavelengths, "wavelength_units": units}
    elif band_axis is None and (_starts_with_axis(frame) or _is_axis(rows.name, rows)):
        raise InputError(
            "This table's rows seem to be bands: pass Cube(table, band_axis=0), or band_axis=1 "
            "if each row is a spectrum."
        )
    else:
        arguments = {}
    columns = frame.columns.tolist()
    are_named = bool(columns) and all(isinstance(name, str) for name in columns)
    if are_named and not arguments:
        arguments = {"band_names": columns}
    kind = _Table(
        np.array(columns) if are_named else None, rows if rows.dtype.kind == "O" else None
    )
    return {"array": _values(frame), "band_axis": -1, **arguments}, kind


def _starts_with_axis(frame: Any) -> bool:
    return frame.shape[1] > 1 and _is_axis(frame.columns[0], frame.iloc[:, 0])


def _is_axis(name: Any, values: Any) -> bool:
    if not (names.is_quantity(name) and values.dtype.kind in "iuf" and len(values) > 2):
        return False
    return values.is_unique and (values.is_monotonic_increasing or values.is_monotonic_decreasing)


def _wavelengths(columns: Any, axis: np.ndarray) -> np.ndarray | None:
    if not len(axis) or names.is_quantity(columns.name):
        return axis if len(axis) else None
    return None if not (axis % 1).any() and axis.min() < _LEAST_WAVELENGTH else axis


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
    def __init__(self, columns: np.ndarray | None, rows: Any = None) -> None:
        self.columns, self.rows = columns, rows

    def sliced(self, spatial: Sequence[int | slice], bands: Any) -> Kind:
        rows = None if self.rows is None else np.asarray(self.rows)[tuple(spatial)]
        return _Table(None if self.columns is None else self.columns[bands], rows)
