"""ENVI images and spectral libraries: a text header beside a raw array."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gpucube.cube import Cube
from gpucube.errors import FormatError
from gpucube.io.envi_header import Header, format_header
from gpucube.io.guards import refuse_options
from gpucube.metadata import georeference

DATA_SUFFIXES = (
    "",
    ".img",
    ".dat",
    ".raw",
    ".bin",
    ".bsq",
    ".bil",
    ".bip",
    ".sli",
    ".envi",
    ".cube",
)

_DTYPES = {1: "u1", 2: "i2", 3: "i4", 4: "f4", 5: "f8", 12: "u2", 13: "u4", 14: "i8", 15: "u8"}
_AXES = {"bsq": (2, 0, 1), "bil": (0, 2, 1), "bip": (0, 1, 2)}  # of (lines, samples, bands)
SPATIAL_SHAPE = "gpucube spatial shape"  # for tables and volumes, which ENVI has no words for
BOTTOM_UP = "gpucube bottom up"  # 1 where pictures have the first row at the bottom


def read(path: Path, variable: str | None, band_axis: int | None) -> Cube:
    why = "An ENVI file holds one image, and says where its bands are"
    refuse_options(path, why, variable=variable, band_axis=band_axis)
    header = Header(path if path.suffix.lower() == ".hdr" else headers_of(path)[0])
    array = _map(header, None if header.path == path else path)
    if "spectral library" in (header.text("file type") or "").lower() and array.shape[2] == 1:
        array, names, labels = array[..., 0], None, header.words("spectra names")
    else:
        names, labels = header.words("band names"), None
    if (spatial := header.numbers(SPATIAL_SHAPE)) is not None:
        is_whole = ((spatial >= 1) & (spatial <= array.size)).all() and not (spatial % 1).any()
        if not is_whole or spatial.prod() != array[..., 0].size:
            raise header.error(SPATIAL_SHAPE, "does not match the lines and samples")
        array = array.reshape(*spatial.astype(int), array.shape[-1])
    n_bands = array.shape[-1]
    fwhm = header.numbers("fwhm")
    flags = header.numbers("bbl", n_bands)
    return Cube(
        array,
        header.numbers("wavelength", n_bands),
        header.number("data ignore value"),
        good_bands=None if flags is None else flags != 0,
        wavelength_units=header.text("wavelength units"),
        fwhm=np.repeat(fwhm, n_bands)
        if fwhm is not None and len(fwhm) == 1
        else header.numbers("fwhm", n_bands),
        band_names=names if names and len(names) == n_bands else None,
        georeference={key: text for key in georeference.KEYS if (text := header.text(key))},
        labels=labels if labels and (len(labels),) == array.shape[:-1] else None,
        bottom_up=header.text(BOTTOM_UP) == "1",
        paths=[header.path.absolute()],
        **_scaling(header, n_bands),
    )


def entry(header: Path, key: str) -> str | None:
    return Header(header).text(key)


def data_files(header: Path) -> list[Path]:
    """The files that could be a header's data."""
    stem = header.with_suffix("")
    names = {
        Path(f"{stem}{cased}") for suffix in DATA_SUFFIXES for cased in (suffix, suffix.upper())
    }
    found = {path.stat().st_ino: path for path in sorted(names) if path.is_file()}
    return list(found.values())


def header_text(like: Cube, bands: Mapping[str, Any], dtype: np.dtype) -> str:
    """Describe a band-interleaved-by-pixel result that has a cube's spatial shape.

    `bands` holds the header's entries about them, with "band names" among them.
    """
    spatial = like.shape[:-1]
    samples = spatial[-1] if len(spatial) > 1 else 1
    entries: dict[str, Any] = {
        "samples": samples,
        "lines": like.n_pixels // samples,
        "bands": len(bands["band names"]),
        "header offset": 0,
        "file type": "ENVI Standard",
        "data type": next(code for code, name in _DTYPES.items() if name == dtype.str[1:]),
        "interleave": "bip",
        "byte order": int(dtype.str[0] == ">"),
        **bands,
    }
    if math.prod(spatial[:-2]) == 1:  # a volume's slices stand below each other
        entries |= {key: text.split(",") for key, text in (like.georeference or {}).items()}
    if len(spatial) != 2:
        entries[SPATIAL_SHAPE] = spatial
    return format_header(entries)


def headers_of(data: Path) -> list[Path]:
    """The files that could be a data file's header, the likeliest first."""
    names = [
        Path(f"{base}{end}") for base in (data, data.with_suffix("")) for end in (".hdr", ".HDR")
    ]
    return [name for name in names if name.is_file()]


def _map(header: Header, data: Path | None) -> np.ndarray:
    """Map the data as (lines, samples, bands)."""
    shape = [header.integer(key, least=1) for key in ("lines", "samples", "bands")]
    code, order = header.integer("data type"), header.integer("byte order", 0)
    interleave = (header.text("interleave") or ("bsq" if shape[2] == 1 else "")).lower()
    if code not in _DTYPES:
        raise header.error("data type", f"must be a real type ({', '.join(map(str, _DTYPES))})")
    if order > 1:
        raise header.error("byte order", "must be 0 or 1")
    if interleave not in _AXES:
        raise header.error("interleave", "must be bsq, bil or bip")
    for key in ("file compression", "major frame offsets", "minor frame offsets"):
        if (values := header.numbers(key)) is not None and values.any():
            raise FormatError(f"{header.path} uses '{key}': export the cube as plain ENVI data.")
    dtype, offset = np.dtype("<>"[order] + _DTYPES[code]), header.integer("header offset", 0)
    size = offset + math.prod(shape) * dtype.itemsize
    data = data or _data_of(header.path, size)
    actual = data.stat().st_size
    # Some cameras add a short trailer. A whole line more means that the header is wrong.
    if not size <= actual < size + max(shape[1] * shape[2] * dtype.itemsize, 1):
        raise FormatError(
            f"{data} has {actual} bytes, but its header describes {size}: "
            "the file is incomplete, or the header's sizes or data type are wrong."
        )
    axes = _AXES[interleave]
    stored = np.memmap(data, dtype, "r", offset, tuple(shape[axis] for axis in axes))
    return stored.transpose(np.argsort(axes))


def _data_of(header: Path, size: int) -> Path:
    found = data_files(header)
    found = [path for path in found if path.stat().st_size == size] or found
    if not found:
        raise FormatError(
            f"{header} has no data file beside it, such as {header.with_suffix('.img').name}: "
            "if it has another extension, open that file instead of the header."
        )
    if len(found) > 1:
        names = " and ".join(path.name for path in found)
        raise FormatError(f"{header} could describe {names}: open the data file that you mean.")
    return found[0]


def _scaling(header: Header, n_bands: int) -> dict[str, Any]:
    factor = header.number("reflectance scale factor")
    if factor is not None and not 0 < factor < math.inf:
        raise header.error("reflectance scale factor", "must be a positive number")
    if factor not in (None, 1):  # files that give both say the same thing twice
        return {"scale": 1 / float(factor or 1)}
    keys = {"scale": "data gain values", "offset": "data offset values"}
    scaling = {name: header.numbers(key, n_bands) for name, key in keys.items()}
    for name, values in scaling.items():
        if values is not None and not np.isfinite(values).all():
            raise header.error(keys[name], "must be finite")
    return scaling
