"""Which module reads a file."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable
from pathlib import Path

from gpucube.cube import Cube
from gpucube.errors import FormatError
from gpucube.io import envi, fits, geotiff, hdf5, mat, netcdf, npy, spc, text, wdf, zarr_store
from gpucube.io.text.lines import OPENERS

Reader = Callable[[Path, str | None, int | None], Cube]

_READERS: dict[str, Reader] = {
    suffix: reader
    for suffixes, reader in {
        ".hdr": envi.read,
        ".npy": npy.read,
        ".npz": npy.read_archive,
        ".mat": mat.read,
        ".tif .tiff": geotiff.read,
        ".h5 .hdf5 .he5 .hdf .nxs .nx5 .ptir": hdf5.read,
        ".nc .nc4 .cdf": netcdf.read,
        ".zarr": zarr_store.read,
        ".fits .fit .fts .fz": fits.read,
        ".wdf": wdf.read,
        ".spc": spc.read,
        ".csv .tsv .txt .tab .asc .dpt .prn": text.read,
    }.items()
    for suffix in suffixes.split()
}
_SIGNATURES = {
    b"\x93NUMPY": ".npy",
    b"MATLAB ": ".mat",
    b"\x89HDF": ".h5",
    b"SIMPLE  =": ".fits",
    b"WDF1": ".wdf",
    **dict.fromkeys([b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"], ".tif"),
    **dict.fromkeys([b"CDF\1", b"CDF\2"], ".nc"),
}
_START = 1 << 16  # bytes that show what a file is
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x19]")
_NUMBERS = re.compile(rb'\d(?:[\s,;"]{1,99}[-+.]?\d[\d.eE+-]{0,30}){5}')  # six in a row


def reader_of(path: Path) -> Reader:
    if path.is_dir():
        if zarr_store.is_store(path):
            return zarr_store.read
        raise FormatError(f"{path} is a folder, and no Zarr store: name the cube's file.")
    suffix = path.suffix.lower()
    if suffix in OPENERS:
        inner = Path(path.stem).suffix.lower()
        if (reader := _READERS.get(inner, text.read)) in (text.read, fits.read):
            return reader
        raise FormatError(f"{path} is compressed: unpack it first.")
    if suffix == ".hdr" and geotiff.described_by(path):
        return geotiff.read
    if suffix in _READERS:
        return _READERS[suffix]
    if envi.is_described(path):
        return envi.read
    if found := _by_content(path):
        return found
    if envi.headers_of(path):
        return envi.read  # which says what does not fit
    if suffix == ".dat":
        return text.read
    raise FormatError(
        f"{path} is no table of numbers, has no ENVI header beside it, and is in none of the "
        f"formats {', '.join(_READERS)}: convert it, or read it yourself and pass the array."
    )


def _by_content(path: Path) -> Reader | None:
    with path.open("rb") as file:
        start = file.read(_START)
    for signature, suffix in _SIGNATURES.items():
        if start.startswith(signature):
            return _READERS[suffix]
    # In every encoding that is read, numbers are ASCII; UTF-16 only puts zeros between them.
    start = start.replace(b"\0", b"") if start[:2] in (BOM_UTF16_LE, BOM_UTF16_BE) else start
    is_text = not (_BINARY.search(start) or b"</" in start)
    return text.read if is_text and _NUMBERS.search(start) else None


def stem_of(path: Path) -> Path:
    """Without its extension, or the two of "scan.csv.xz" and "scan.img.hdr"."""
    stem = path.with_suffix("")
    is_double = (
        path.suffix.lower() in (*OPENERS, ".fz") or stem.suffix.lower() in envi.DATA_SUFFIXES
    )
    return stem.with_suffix("") if is_double else stem


def files_at(path: Path) -> list[Path]:
    """A file that exists, and its other half, without opening either."""
    if not path.is_file():
        return [path] if zarr_store.is_store(path) else []
    is_header = path.suffix.lower() == ".hdr"
    return [path, *(envi.data_files(path) if is_header else envi.headers_of(path))]
