"""What stands between a format's library and the user: its absence, its errors, its warnings."""

import math
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from gpucube.errors import BackendError, FormatError, GpucubeError, InputError, cause_of

_EXTRAS = {
    "astropy": "fits",
    "h5py": "hdf5",
    "rasterio": "geotiff",
    "renishawWiRE": "raman",
    "spc_io": "raman",
    "zarr": "zarr",
}
# A file may be sparse or well compressed, but one of megabytes does not hold this many bytes.
_ABSURD, _MOST_COMPRESSION = 10**13, 10_000
_WARNINGS = threading.RLock()


def library(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        if package == "h5py" and sys.version_info >= (3, 15):
            raise BackendError(
                "This file is HDF5, which needs h5py, and h5py has no build for Python 3.15 yet: "
                'use Python 3.14 with gpucube\'s "hdf5" extra, or convert the file.'
            ) from None
        raise BackendError(
            f"This format needs {package} ({cause_of(error)}): install gpucube with its "
            f'"{_EXTRAS[package]}" extra, or run pip install {package}.'
        ) from None


@contextmanager
def quiet() -> Iterator[None]:
    """Python's filters belong to the process, so two threads must not swap them at once."""
    with _WARNINGS, warnings.catch_warnings(action="ignore"):
        yield


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Few libraries have one error for a damaged file."""
    try:
        yield
    except Exception as error:
        if type(error) is InputError:
            raise FormatError(f"{path}: {error}") from None
        is_the_systems = isinstance(error, OSError) and error.errno not in (None, 0, 22)
        if is_the_systems or isinstance(error, GpucubeError):
            raise
        raise FormatError(
            f"{path} is damaged, or is no {kind} ({cause_of(error.__cause__ or error)}): "
            "copy or export it again."
        ) from error


def check_claim(path: Path, shape: tuple[int, ...], itemsize: int) -> None:
    """For formats in which what was never written reads as a fill value."""
    if (claimed := math.prod(shape) * itemsize) < _ABSURD:
        return
    stored = 0
    for file in files_in(path):
        if (stored := stored + file.stat().st_size) * _MOST_COMPRESSION > claimed:
            return
    raise too_short(path, claimed, stored)


def too_short(path: Path, claimed: int, stored: int) -> FormatError:
    return FormatError(
        f"{path} has {stored} bytes, but its header describes {claimed}: "
        "the file is incomplete, or the header is damaged."
    )


def files_in(path: Path) -> Iterator[Path]:
    """A file itself, or those of a store."""
    return filter(Path.is_file, path.rglob("*")) if path.is_dir() else iter([path])


def refuse_options(path: Path, why: str, **options: Any) -> None:
    for name, value in options.items():
        if value is not None:
            raise InputError(f"{why}: leave {name} out for {path}.")
