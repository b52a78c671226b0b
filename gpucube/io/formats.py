"""Which module reads a file."""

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
    if suffix in _READERS:
        return _READERS[suffix]
    if envi.headers_of(path):
        return envi.read
    if suffix == ".dat":
        return text.read
    raise FormatError(
        f"{path} has no ENVI header beside it, and none of the extensions {', '.join(_READERS)}: "
        "rename or convert it, or read it yourself and pass the array."
    )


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
