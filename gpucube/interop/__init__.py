"""Takes other libraries' arrays and tables apart into a cube's arguments."""

import sys
from typing import Any

from gpucube.backends.exchange import imported, library_of
from gpucube.interop import frames, xarrays
from gpucube.interop.kinds import Kind, Shared


def unpacked(array: Any, band_axis: int | None) -> tuple[dict[str, Any], Kind]:
    """The arguments hold at least the array and its band axis."""
    if _is_a(array, "xarray", "DataArray") or _is_a(array, "xarray", "Dataset"):
        return xarrays.unpacked(array, band_axis)
    if _is_a(array, "pandas", "DataFrame"):
        return frames.unpacked(array, band_axis)
    library = library_of(array)
    arguments = {"array": imported(array), "band_axis": -1 if band_axis is None else band_axis}
    return arguments, Kind() if library is None else Shared(library)


def with_columns(array: Any, names: Any) -> tuple[dict[str, Any], Kind] | None:
    """The same for a DataFrame that has these columns, which are then its bands."""
    is_table = names is not None and _is_a(array, "pandas", "DataFrame")
    return frames.with_columns(array, list(names)) if is_table else None


def _is_a(array: Any, module: str, name: str) -> bool:
    return isinstance(array, getattr(sys.modules.get(module), name, ()))
