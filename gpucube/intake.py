"""Checks what a cube is made of."""

from pathlib import Path
from typing import Any

import numpy as np

from gpucube.backends import is_dask, on_device, to_host
from gpucube.errors import InputError
from gpucube.lazy import LazyView, is_chunked
from gpucube.mapping import mapped_files

_MOST_BANDS = 1 << 24


def bands_last(array: Any, band_axis: int) -> Any:
    if isinstance(array, str | Path):
        raise InputError("Cube takes an array: open a file with gpucube.open.")
    if hasattr(array, "tocsr"):
        raise InputError("Sparse input is not supported: convert it with toarray().")
    if is_dask(array) and np.isnan(array.shape).any():
        raise InputError("This Dask array's size is unknown: call its compute_chunk_sizes() first.")
    if is_chunked(array) and not (hasattr(array, "dims") or is_dask(array)):
        array = array if isinstance(array, LazyView) else LazyView(array)
    elif not (is_dask(array) or on_device(array) or np.ma.isMaskedArray(array)):
        array = np.asarray(array)
        if array.dtype == object:
            array = array.astype(np.float64)
    if array.dtype.kind == "c":
        raise InputError("Complex data not supported: pass its magnitude or its real part.")
    if array.dtype.kind not in "biuf":
        raise InputError(f"A cube holds numbers, not {array.dtype}: convert the array first.")
    axes = list(range(array.ndim))
    if not -len(axes) <= band_axis < len(axes):
        raise InputError(f"An array of shape {array.shape} has no axis {band_axis} for the bands.")
    if array.shape[band_axis] > _MOST_BANDS:
        raise InputError(
            f"An array of shape {array.shape} would have more than {_MOST_BANDS} bands: "
            "check its shape, and band_axis."
        )
    axes.append(axes.pop(band_axis))
    if is_dask(array) and axes == sorted(axes):
        return array  # so that a persisted one is still known as such
    return array.transpose(*axes)


def files_behind(array: Any) -> tuple[Path, ...]:
    """Those of a memory map, an HDF5 dataset or a Zarr array."""
    name = getattr(getattr(array, "file", None), "filename", None)
    name = name or getattr(getattr(array, "store", None), "root", None)
    return (Path(name),) if isinstance(name, str | Path) else mapped_files(array)


def checked(name: str, values: Any, shape: tuple[int, ...], kind: type) -> np.ndarray:
    array = to_host(values)
    if array.shape != shape:
        raise InputError(f"{name} has shape {array.shape}, but this cube needs {shape}.")
    if kind is bool and array.dtype != bool and not np.isin(array, (0, 1, 255)).all():
        raise InputError(f"{name} must be a mask of True and False, where True means: use it.")
    return array.astype(kind, copy=False)
