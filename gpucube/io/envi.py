"""ENVI images and spectral libraries: a text header beside a raw array."""

import glob
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from gpucube.cube import Cube
from gpucube.errors import FormatError
from gpucube.io import envi_meaning, kept
from gpucube.io.envi_header import Header, format_header
from gpucube.io.guards import reading, refuse_options
from gpucube.mapping import mapped
from gpucube.metadata import band_names, georeference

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
BOTTOM_UP = kept.BOTTOM_UP
_NO_DATA_FILES = {".hdr", ".sta", ".enp", ".ovr", ".xml", ".tif", ".tiff", ".npy", ".png", ".jpg"}
_NO_DATA_FILES |= {".bak", ".old", ".orig"}


def read(path: Path, variable: str | None, band_axis: int | None) -> Cube:
    why = "An ENVI file holds one image, and says where its bands are"
    refuse_options(path, why, variable=variable, band_axis=band_axis)
    header = Header(path if path.suffix.lower() == ".hdr" else headers_of(path)[0])
    array = _map(header, None if header.path == path else path)
    kind, labels = (header.text("file type") or "").lower(), None
    if is_library := "spectral library" in kind and array.shape[2] == 1:
        array, labels = array[..., 0], header.words("spectra names")
    if (spatial := header.numbers(SPATIAL_SHAPE)) is not None:
        is_whole = ((spatial >= 1) & (spatial <= array.size)).all() and not (spatial % 1).any()
        if not is_whole or spatial.prod() != array[..., 0].size:
            raise header.error(SPATIAL_SHAPE, "does not match the lines and samples")
        array = array.reshape(*spatial.astype(int), array.shape[-1])
    with reading(path, "ENVI file"):
        cube = Cube(array, paths=[header.path.absolute()])
    bands = envi_meaning.bands(header, cube.n_bands)
    if is_library:
        del bands["band_names"]
    elif bands["wavelengths"] is None:
        bands |= {k: v for k, v in band_names.axis_of(bands["band_names"]).items() if v is not None}
    cube = Cube(
        cube,
        labels=labels if labels and (len(labels),) == array.shape[:-1] else None,
        **bands,
        **envi_meaning.values(header, cube.n_bands),
        **envi_meaning.place(header, cube.shape[:-1]),
    )
    return kept.restored(cube, header.text)


def is_for_tiff(header: Header) -> bool:
    """ENVI keeps what a TIFF has no tags for in a header beside it."""
    return "tif" in (header.text("file type") or "").lower()


def is_described(data: Path) -> bool:
    """Whether a header beside it gives its size."""
    with suppress(FormatError, IndexError):
        return _map(Header(headers_of(data)[0]), data) is not None
    return False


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
    # A volume's slices stand below each other, which is no image of the map.
    own = georeference.ENVI_KEYS if math.prod(spatial[:-2]) == 1 else ()
    place = {key: text for key, text in (like.georeference or {}).items() if key in own}
    entries |= {key: text.split(",") for key, text in (place | kept.entries_of(like, own)).items()}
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
    # Some cameras add a short trailer. A whole line more means that the header is wrong.
    sizes = range(size, size + shape[1] * shape[2] * dtype.itemsize)
    data = data or _data_of(header, sizes)
    if (actual := data.stat().st_size) not in sizes:
        raise FormatError(
            f"{data} has {actual} bytes, but its header describes {size}: "
            "the file is incomplete, or the header's sizes or data type are wrong."
        )
    axes = _AXES[interleave]
    stored = mapped(data, dtype, tuple(shape[axis] for axis in axes), offset)
    return stored.transpose(np.argsort(axes))


def _data_of(header: Header, sizes: range) -> Path:
    """The file that it names; or one of its name with a usual extension; or one of its size."""
    path = header.path
    named = path.parent / PureWindowsPath(header.text("data file") or "").name
    if header.text("data file") and os.path.isfile(named):
        return named
    found = data_files(path)
    if not any(file.stat().st_size in sizes for file in found):
        others = sorted(path.parent.glob(f"{glob.escape(path.stem)}.*"))
        others = [file for file in others if file.stem == path.stem and file.is_file()]
        others = [file for file in others if file.suffix.lower() not in _NO_DATA_FILES]
        found = [file for file in others if file.stat().st_size in sizes] or found
    found = [file for file in found if file.stat().st_size == sizes.start] or found
    if not found:
        raise FormatError(
            f"{path} has no data file of {sizes.start} bytes beside it, such as "
            f"{path.with_suffix('.img').name}: copy it there, or give both the same name."
        )
    if len(found) > 1:
        names = " and ".join(file.name for file in found)
        raise FormatError(f"{path} could describe {names}: open the data file that you mean.")
    return found[0]
