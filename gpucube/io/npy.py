"""NumPy's `.npy` and `.npz` files."""

import math
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from gpucube.cube import Cube
from gpucube.errors import FormatError
from gpucube.io import container
from gpucube.io.guards import reading, refuse_options, too_short
from gpucube.metadata.variables import Variable


def read(path: Path, variable: str | None, band_axis: int | None) -> Cube:
    refuse_options(path, "An .npy file has no variables", variable=variable)
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, OverflowError, SyntaxError, TokenError, TypeError) as error:
        raise FormatError(
            f"{path} is not a whole .npy array of numbers ({error}): save it again with numpy.save."
        ) from error
    with reading(path, ".npy file"):
        return Cube(array, band_axis=band_axis)


def append_entries(path: Path, entries: Mapping[str, str]) -> None:
    """As a second array, which `numpy.load` passes over."""
    with path.open("ab") as file:
        np.save(file, np.array([*entries.items()]))


def entry(path: Path, key: str) -> str | None:
    with suppress(ValueError, EOFError, TokenError), path.open("rb") as file:
        array = np.lib.format.open_memmap(path, mode="r")
        file.seek(array.offset + array.nbytes)
        return dict(np.load(file).tolist()).get(key)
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
        self._archive, self._name, layout = archive, name, np.lib.format
        with archive.open(name) as member:
            is_first = layout.read_magic(member) == (1, 0)
            parse = layout.read_array_header_1_0 if is_first else layout.read_array_header_2_0
            self.shape, _, self.dtype = parse(member)
        size, stored = math.prod(self.shape) * self.dtype.itemsize, archive.getinfo(name).file_size
        if size > stored and not self.dtype.hasobject:
            raise too_short(path, size, stored)

    @cached_property
    def array(self) -> np.ndarray:
        with self._archive.open(self._name) as member:
            return np.lib.format.read_array(member, allow_pickle=False)

    def __getitem__(self, key: Any) -> np.ndarray:
        return self.array[key]
