"""Galactic SPC files, through spc-io. They are loaded whole."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from gpucube.cube import Cube
from gpucube.errors import FormatError
from gpucube.io import grid
from gpucube.io.guards import library, reading, refuse_options

_UNITS = {"XWAVEN": "cm-1", "XRAMANS": "cm-1", "XUMETR": "um", "XNMETR": "nm", "XEV": "eV"}
_UNITS |= {"XHERTZ": "Hz", "XKHERTZ": "kHz", "XMHERTZ": "MHz", "XGHERTZ": "GHz", "XMUNITS": "m/z"}
_OLD_VERSIONS = (b"L", b"M")


class _Bytes(io.BytesIO):
    """The library logs a warning about whatever follows the last block."""

    def read(self, size: Any = 0) -> bytes:
        return super().read(size)


def read(path: Path, variable: str | None, band_axis: int | None) -> Cube:
    why = "An .spc file holds one measurement, and says where its bands are"
    refuse_options(path, why, variable=variable, band_axis=band_axis)
    parser, content = library("spc_io").SpcRaw, path.read_bytes()
    if content[1:2] in _OLD_VERSIONS:
        raise FormatError(f"{path} is in SPC's old or big-endian form: export it in the new one.")
    with reading(path, "Galactic .spc file"):
        file = parser.from_bytes_io(_Bytes(content))
        header = file.main_header
        if not header.ftflgs.TMULTI:  # the library takes the subfile's, which need not be set
            file.subs[0].header.subexp = header.fexp
        axis = _axis(path, file)
        table = Cube(
            np.stack([spectrum.yarray for spectrum in file.subs]),
            axis,
            wavelength_units=_UNITS.get(str(header.fxtype)),
            paths=[path.absolute()],
        )
        n_lines = header.fwplanes
    is_map = 1 < n_lines < len(table) and not len(table) % n_lines
    return grid.reshaped(table, (n_lines, len(table) // n_lines)) if is_map else table


def _axis(path: Path, file: Any) -> np.ndarray:
    header = file.main_header
    if header.ftflgs.TXYXYS:
        axis = file.subs[0].xarray
        if not all(np.array_equal(spectrum.xarray, axis) for spectrum in file.subs):
            raise FormatError(
                f"Each spectrum in {path} has an axis of its own, so they are no cube: "
                "resample them to one axis first."
            )
        return axis
    if header.ftflgs.TXVALS:
        return file.xarray
    return np.linspace(header.ffirst, header.flast, header.fnpts)
