"""Which stored values a no-data value stands for, given that headers round it."""

import math
from typing import Any

import numpy as np

_CLOSE = 4 * float(np.finfo(np.float32).eps)  # GDAL's tolerance, for float64 too
_PRINTED_WHOLE = 1 << 24  # a whole number below this is what it seems
_EXTREME = 1e35  # beyond this and its inverse lie only the ends of a type's range


def as_stored(nodata: float, dtype: np.dtype) -> float:
    """Rounded as the stored values were; or the type's limit, of which it is a rounded print."""
    nodata = float(nodata)
    if dtype.kind == "f" and math.isfinite(nodata):
        largest = float(np.finfo(dtype).max)
        return float(dtype.type(min(max(nodata, -largest), largest)))
    if dtype.kind in "iu" and abs(nodata) > _PRINTED_WHOLE:
        limit = np.iinfo(dtype).min if nodata < 0 else np.iinfo(dtype).max
        prints = [float(f"{limit:.{digits}g}") for digits in range(5, 10)]
        return float(limit) if nodata in (*prints, float(np.float32(limit))) else nodata
    return nodata


def span(nodata: float | None, dtype: np.dtype) -> tuple[float, float] | None:
    """The least and the greatest value that it stands for. None if that is itself alone."""
    if nodata is None or dtype.kind != "f" or not math.isfinite(nodata):
        return None
    if (size := abs(nodata)) < _PRINTED_WHOLE and not size % 1:
        return None
    factor = 1 + _CLOSE if 1 / _EXTREME < size < _EXTREME else 2
    ends = size / factor, min(size * factor, float(np.finfo(dtype).max))
    return ends if nodata > 0 else (-ends[1], -ends[0])


def is_fill(values: Any, nodata: float) -> Any:
    """For an array on any device."""
    nodata = as_stored(nodata, values.dtype)
    ends = span(nodata, values.dtype)
    return values == nodata if ends is None else (values >= ends[0]) & (values <= ends[1])
