"""Renishaw WiRE files, through renishawWiRE."""

import struct
from pathlib import Path
from typing import Any

import numpy as np

from gpucube.cube import Cube
from gpucube.io import grid
from gpucube.io.guards import library, reading, refuse_options, too_short
from gpucube.mapping import mapped

_BLOCK = struct.Struct("<4sIQ")  # name, number, size


def read(path: Path, variable: str | None, band_axis: int | None) -> Cube:
    why = "A .wdf file holds one measurement, and says where its bands are"
    refuse_options(path, why, variable=variable, band_axis=band_axis)
    reader = _reader()
    with reading(path, "Renishaw .wdf file"):
        _check_blocks(path)
        file = reader.__new__(reader)
        try:
            file.__init__(path)
        finally:
            file.file_obj.close()
        units = str(file.xlist_unit)
        table = Cube(file.table, file.xdata, wavelength_units=units.replace("1/cm", "cm-1"))
        positions = {name: getattr(file, f"{name}pos") for name in "xyz" if hasattr(file, "xpos")}
        return grid.on_grid(table, positions, _planned(file))


def _reader() -> Any:
    class Reader(library("renishawWiRE").WDFReader):  # type: ignore[misc]
        """It maps the spectra rather than load them, and skips the camera's picture."""

        def _parse_spectra(self) -> None:
            _, start, size = self.block_info["DATA"]
            shape, name = (self.count, self.point_per_spectrum), self.file_obj.name
            if not 0 < 4 * self.count * shape[1] <= 4 * self.capacity * shape[1] <= size:
                raise ValueError(f"its header describes {self.count} of {self.capacity} spectra")
            if (
                max(self.xlist_length, self.ylist_length, 1000 * (self.data_origin_count - 64))
                > size
            ):
                raise ValueError("its header describes more than it holds")
            self.table = mapped(Path(name), "<f4", shape, start + _BLOCK.size)
            self.spectra = self.table.reshape(-1)

        def _parse_img(self) -> None:
            pass

    return Reader


def _check_blocks(path: Path) -> None:
    """The library would go round for ever on a block of no size."""
    at, end = 0, path.stat().st_size
    with path.open("rb") as file:
        while at + _BLOCK.size <= end:
            file.seek(at)
            name, _, size = _BLOCK.unpack(file.read(_BLOCK.size))
            if size < _BLOCK.size or (not at and name != b"WDF1"):
                raise ValueError(f"it has no block at byte {at}")
            at += size
    if at > end:
        raise too_short(path, at, end)


def _planned(file: Any) -> dict[str, np.ndarray]:
    """All the positions of a map that was cut short."""
    columns, rows = getattr(file, "map_shape", (1, 1))
    if file.is_completed or min(columns, rows) < 2 or columns * rows != file.capacity:
        return {}
    return {
        name: getattr(file, f"{name}pos")[0] + file.map_info[f"{name}_pad"] * np.arange(count)
        for name, count in (("x", columns), ("y", rows))
    }
