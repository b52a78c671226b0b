"""NumPy's `.npy` and `.npz` files."""

import json
import math
import os
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from gpucube.cube import Cube
from gpucube.errors import FormatError
from gpucube.io import container, kept, unnamed
from gpucube.io.guards import reading, refuse_options, too_short
from gpucube.mapping import mapped
from gpucube.metadata.variables import Variable

_DAMAGE = (ValueError, OverflowError, SyntaxError, TokenError, TypeError, EOFError)
_BANDS = "gpucube bands"
_ARGUMENTS = {"band_names": "band names", "wavelengths": "wavelength", "fwhm": "fwhm"}
_ARGUMENTS |= {"wavelength_units": "wavelength units", "good_bands": "bbl"}
_ARGUMENTS |= {"nodata": "data ignore value"}


def read(path: Path, variable: str | None, band_axis: int | None) -> Cube:
    refuse_options(path, "An .npy file has no variables", variable=variable)
    try:
        array, entries = _parts(path)
    except _DAMAGE as error:
        raise FormatError(
            f"{path} is not a whole .npy array of numbers ({error}): save it again with numpy.save."
        ) from error
    with reading(path, ".npy file"):
        if band_axis in (None, -1) and entries:  # a result
            about = json.loads(entries.get(_BANDS, "{}"))
            cube = Cube(array, **{name: about.get(key) for name, key in _ARGUMENTS.items()})
            return kept.restored(cube, entries.get)
        axis = unnamed.band_axis(Variable("", array)) if band_axis is None else band_axis
        cube = Cube(array, band_axis=axis)
        vars(cube)[container.BAND_AXIS] = axis
        return cube


def _parts(path: Path) -> tuple[np.ndarray, dict[str, str]]:
    """The array, and the entries that follow it in a result."""
    with path.open("rb") as file:
        shape, is_fortran, dtype = _header(file)
        array = mapped(path, dtype, shape, file.tell(), order="F" if is_fortran else "C")
        file.seek(array.nbytes, os.SEEK_CUR)
        with suppress(*_DAMAGE):
            shape, _, dtype = _header(file)
            if dtype.kind in "SU" and shape[1:] == (2,):
                pairs = mapped(path, dtype, shape, file.tell()).astype(str)
                return array, dict(pairs.tolist())
    return array, {}


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    layout = np.lib.format
    is_first = layout.read_magic(file) == (1, 0)
    return (layout.read_array_header_1_0 if is_first else layout.read_array_header_2_0)(file)


def append_entries(path: Path, entries: Mapping[str, str]) -> None:
    """As a second array, which `numpy.load` passes over."""
    with path.open("ab") as file:
        np.save(file, np.array([*entries.items()]))


def entries_of(like: Cube, bands: Mapping[str, Any]) -> dict[str, str]:
    """What the format has no room for. `bands` holds ENVI's entries, as for any result."""
    about = {key: np.asarray(bands[key]).tolist() for key in _ARGUMENTS.values() if key in bands}
    own = {key: str(value) for key, value in bands.items() if key.startswith("gpucube ")}
    return {_BANDS: json.dumps(about)} | own | kept.entries_of(like)


def entry(path: Path, key: str) -> str | None:
    with suppress(*_DAMAGE):
        return _parts(path)[1].get(key)
    return None


def read_archive(path: Path, variable: str | None, band_axis: int | None) -> Cube:
    with reading(path, ".npz archive"), zipfile.ZipFile(path) as archive:
        if "model.json" in archive.namelist():
            raise FormatError(f"{path} is a saved model, not a cube: read it with gpucube.load.")
        found = [
            Variable(name.removesuffix(".npy"), _Member(path, archive, name))
            for name in archive.namelist()
            if name.endswith(".npy")
        ]
        found = [member for member in found if not member.values.dtype.hasobject]
        main = container.chosen(path, found, variable)
        return container.cube_of(path, main._replace(values=main.values.array), found, band_axis)


class _Member:
    def __init__(self, path: Path, archive: zipfile.ZipFile, name: str) -> None:
        self._archive, self._name = archive, name
        with archive.open(name) as member:
            self.shape, _, self.dtype = _header(member)
        size, stored = math.prod(self.shape) * self.dtype.itemsize, archive.getinfo(name).file_size
        if size > stored and not self.dtype.hasobject:
            raise too_short(path, size, stored)

    @cached_property
    def array(self) -> np.ndarray:
        with self._archive.open(self._name) as member:
            return np.lib.format.read_array(member, allow_pickle=False)

    def __getitem__(self, key: Any) -> np.ndarray:
        return self.array[key]
