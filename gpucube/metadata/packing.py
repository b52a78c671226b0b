"""How a variable's stored numbers stand for values, by the CF conventions and GDAL's."""

from functools import partial
from typing import Any

import numpy as np

from gpucube.lazy import Converted
from gpucube.metadata.nodata import is_fill
from gpucube.metadata.variables import Variable

_IGNORED = ("Data_Ignore_Value", "data ignore value", "data_ignore_value")
_NODATA = ("_FillValue", "missing_value", "MissingValue", "nodata", *_IGNORED)
_SCALES = ("scales", "scale_factor", "ScaleFactor", "_Scale")  # GDAL, CF, HDF-EOS, ECOSTRESS
_OFFSETS = ("offsets", "add_offset", "Offset", "_Offset")
_DIVISORS = ("Scale_Factor", "Scale Factor", "reflectance scale factor", "reflectance_scale_factor")
SCALING = (*_SCALES, *_OFFSETS, *_DIVISORS)
RANGES = ("valid_range", "valid_min", "valid_max")
# What NetCDF leaves where nothing was written.
_NETCDF_FILLS = {"i2": -32767, "u2": 65535, "i4": -2147483647, "u4": 4294967295}
_NETCDF_FILLS |= dict.fromkeys(["f4", "f8"], 15 << 119)


def netcdf_fill(dtype: np.dtype) -> dict[str, Any]:
    """The attribute that a NetCDF variable has unless it says otherwise."""
    fill = _NETCDF_FILLS.get(dtype.str[1:])
    return {} if fill is None else {"_FillValue": float(fill)}


def packing(main: Variable) -> dict[str, Any]:
    """The array, `nodata`, `scale` and `offset` of its cube."""
    array, dtype = main.values, main.values.dtype
    fills = np.concatenate([np.ravel(main.number(key, [])) for key in _NODATA])
    limits = np.array([main.number("valid_min", -np.inf), main.number("valid_max", np.inf)])
    limits = np.ravel(main.number("valid_range", limits))
    if dtype.kind == "i" and (main.text("_Unsigned") or "").lower() == "true":
        array = _through(array, partial(_unsigned, dtype.str.replace("i", "u")))
        fills, limits = (
            np.where((x < 0) & (x > -np.inf), x + 256.0**dtype.itemsize, x) for x in (fills, limits)
        )
    fills = np.unique(fills[np.isfinite(fills)])
    kinds = {np.asarray(main.attrs[key]).dtype.kind for key in RANGES if key in main.attrs}
    if "f" in kinds and dtype.kind != "f":  # it is meant for the unpacked values
        limits = np.array([-np.inf, np.inf])
    if len(fills) > 1 or np.isfinite(limits).any():
        array, fills = _through(array, partial(_with_nan, fills, limits)), fills[:0]
    return {"array": array, "nodata": fills[0] if len(fills) else None, **_scaling(main)}


def _scaling(main: Variable) -> dict[str, Any]:
    def first(keys: tuple[str, ...], default: float) -> Any:
        return next((x for x in map(main.number, keys) if x is not None), np.float64(default))

    scale, divisor = first(_SCALES, 1), first(_DIVISORS, 1)
    # NEON's and ENVI's divisor. A scale beside it says the same, and floats have had it.
    if divisor.ndim or not divisor > 0 or (scale != 1).any() or main.values.dtype.kind == "f":
        divisor = 1
    divisor = max(divisor, 1 / divisor)  # some store the multiplier under its name
    # HDF-EOS' "Offset" goes with its "ScaleFactor". Alone, it is more likely a position.
    offsets = tuple(key for key in _OFFSETS if key != "Offset" or "ScaleFactor" in main.attrs)
    return {"scale": scale / divisor, "offset": first(offsets, 0) / divisor}


def _through(array: Any, function: Any) -> Any:
    if hasattr(array, "map_blocks"):
        return array.map_blocks(function)
    return Converted(array, function)


def _unsigned(dtype: str, values: np.ndarray) -> np.ndarray:
    return values.astype(dtype)


def _with_nan(fills: np.ndarray, limits: np.ndarray, values: np.ndarray) -> np.ndarray:
    real = np.result_type(values.dtype, np.float32)
    with np.errstate(over="ignore"):
        low, high = limits.astype(real)
    missing = np.any([is_fill(values, fill) for fill in fills], axis=0)
    values = values.astype(real)
    values[missing | (values < low) | (values > high)] = np.nan
    return values
