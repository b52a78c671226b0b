"""Result files. They get their names only once they are complete."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from gpucube.backends.host.centres import MISSING
from gpucube.cube import Cube, identities
from gpucube.errors import FormatError, InputError, OutputExistsError
from gpucube.io import envi, geotiff, npy, publishing, zarr_store

FULL = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
ORIGIN = "gpucube origin"  # the entry that says what a result was made from
_CONVERTED: dict[str, Any] = {".tif": geotiff, ".tiff": geotiff, ".zarr": zarr_store}
_DRAFTS: set[Path] = set()
# What GDAL, ENVI and ArcGIS keep beside an image, and would take to describe a new one of its name:
# overviews, masks, statistics and class tables, which follow its name; and what follows its stem.
_LAYERS = ("", ".ovr", ".OVR", ".ovr.ovr", ".msk", ".MSK", ".msk.ovr")
_AFTER_NAME = (
    *(layer + end for layer in _LAYERS for end in ("", ".aux.xml") if layer + end),
    *(".aux", ".enp", ".sta", ".vat.dbf", ".vat.cpg"),
)
_AFTER_STEM, _WORLD_FILES = (".sta", ".stx", ".rrd"), (".tfw", ".tifw", ".tiffw", ".wld")
_NO_IMAGES = (".hdr", ".npy", ".npz", ".csv", ".json", ".html")


def files_of(path: Path) -> list[Path]:
    """The files that a result takes: its data, then its header if it has one."""
    path = path.expanduser()
    suffix = path.suffix.lower()
    if suffix == ".npy" or suffix in _CONVERTED:
        return [path]
    if suffix == ".hdr":
        # Data left under another extension would make the new header ambiguous.
        earlier = envi.data_files(path) if path.exists() else []
        stem = path.with_suffix("")
        usual = stem if stem.suffix.lower() in envi.DATA_SUFFIXES[1:] else path.with_suffix(".img")
        return [earlier[0] if len(earlier) == 1 else usual, path]
    if suffix in envi.DATA_SUFFIXES[1:]:
        return [path, path.with_suffix(".hdr")]
    raise InputError(
        f"Cannot tell the format of {path}: end its name with .hdr (ENVI), .tif, .zarr or .npy."
    )


def check_writable(path: Path, source: Cube) -> None:
    """Whether the format's library is there, and can take the cube's place on the map."""
    if writer := _CONVERTED.get(path.suffix.lower()):
        writer.check_writable(source)


def origin_of(path: Path) -> str | None:
    module = {**_CONVERTED, ".npy": npy}.get(path.suffix.lower(), envi)
    with suppress(OSError, FormatError):
        return module.entry(path, ORIGIN)
    return None


def check_free(paths: Sequence[Path], inputs: Set[tuple[int, int]], overwrite: bool) -> None:
    """`inputs` holds the `identities` of the files that are being read."""
    for path in paths:
        publishing.recover(path.parent)
        stored = list(path.rglob("*")) if path.suffix.lower() == ".zarr" and inputs else []
        if identities([path, *path.resolve().parents, *stored]) & inputs:
            raise OutputExistsError(
                f"{path} is the input, or part of it, which is never replaced: use another name."
            )
    for data, header in pairwise(paths):
        if header.suffix.lower() == ".hdr":
            related = [*envi.headers_of(data), *envi.data_files(header)]
            own = [path for path in (data, header) if path.exists()]
            for other in related:
                if not any(map(other.samefile, own)) and (header.exists() or data.exists()):
                    raise OutputExistsError(
                        f"{header} would be confused with {other.name} beside it: use another name."
                    )
    for path in paths:
        if path.is_dir() and not (path.suffix.lower() == ".zarr" and zarr_store.is_ours(path)):
            raise OutputExistsError(
                f"{path} is a folder, and no result of gpucube: use another name."
            )
        if path.exists() and not overwrite:
            raise OutputExistsError(f"{path} exists: use another name, or pass overwrite=True.")


def publish(drafts: Sequence[Path], paths: Sequence[Path], outdated: Sequence[Path] = ()) -> None:
    """In one `publishing.locked` folder. What described the earlier files goes with them."""
    gone = [*outdated, *(file for path in (*paths, *outdated) for file in _sidecars(path))]
    named = {path.name: draft for path, draft in zip(paths, drafts, strict=True)}
    publishing.publish((paths or outdated)[0].parent, named, [path.name for path in gone])


def _sidecars(path: Path) -> list[Path]:
    if path.suffix.lower() in _NO_IMAGES:
        return []
    found = [Path(f"{path}{ending}") for ending in _AFTER_NAME]
    if path.is_file():
        is_tiff = _CONVERTED.get(path.suffix.lower()) is geotiff
        found += map(path.with_suffix, _AFTER_STEM + _WORLD_FILES * is_tiff)
        with suppress(FormatError):  # ENVI keeps a TIFF's wavelengths in a header
            for header in envi.headers_of(path) if is_tiff else ():
                kind = "tif" if header.stem == path.name else envi.entry(header, "file type")
                found += [header] * ("tif" in (kind or "").lower())
        with suppress(OSError), (overviews := path.with_suffix(".aux")).open("rb") as file:
            found += [overviews] * (file.read(15) == b"EHFA_HEADER_TAG")  # LaTeX has .aux files too
    return list(filter(Path.is_file, found))


@contextmanager
def draft_in(folder: Path, ending: str = ".partial") -> Iterator[Path]:
    """A hidden name for a file or a folder. Whatever still has it at the end is removed."""
    folder.mkdir(parents=True, exist_ok=True)
    _DRAFTS.add(draft := folder / f".{uuid.uuid4().hex}{ending}")
    try:
        yield draft
    finally:
        discard(draft)


def discard_drafts() -> None:
    """For a process that is about to end without unwinding."""
    for draft in list(_DRAFTS):
        discard(draft)


def discard(draft: Path) -> None:
    shutil.rmtree(draft, ignore_errors=True)
    with suppress(OSError):
        draft.unlink()
    _DRAFTS.discard(draft)


@contextmanager
def drafted(paths: list[Path], inputs: Sequence[Path], overwrite: bool) -> Iterator[list[Path]]:
    """Yield names to write under, which become the paths unless the block fails."""
    check_free(paths, identities(inputs), overwrite)
    with ExitStack() as stack:
        drafts = [stack.enter_context(draft_in(path.parent)) for path in paths]
        try:
            yield drafts
        except OSError as error:
            if error.errno in FULL:  # it names no file, or only a draft
                raise OSError(error.errno, error.strerror, str(paths[-1])) from None
            raise
        with publishing.locked(paths[0].parent):
            check_free(paths, identities(inputs), overwrite)
            publish(drafts, paths)


def remove(path: Path) -> None:
    """Remove a result, with what describes it."""
    with publishing.locked(path.parent):
        publish([], [], files_of(path))


@contextmanager
def create(
    path: Path, source: Cube, bands: Mapping[str, Any], dtype: np.dtype, overwrite: bool
) -> Iterator[np.ndarray]:
    """Yield a memory map with the source's spatial shape and the bands of some ENVI entries."""
    shape = (*source.shape[:-1], len(bands["band names"]))
    bands = {"data ignore value": np.nan if dtype.kind == "f" else MISSING, **bands}
    bands |= {envi.BOTTOM_UP: 1} if source.bottom_up else {}
    writer = _CONVERTED.get(path.suffix.lower())
    check_writable(path, source)
    with drafted(files_of(path), source.paths, overwrite) as drafts, ExitStack() as stack:
        # Threads fill the image in any order, so chunked formats are made from a plain file.
        plain = stack.enter_context(draft_in(drafts[0].parent)) if writer else drafts[0]
        if len(drafts) == 1:
            array = np.lib.format.open_memmap(plain, "w+", dtype, shape)
        else:
            drafts[1].write_text(envi.header_text(source, bands, dtype), "utf-8")
            array = np.memmap(plain, dtype, "w+", shape=shape)
        _allocate(plain)
        yield np.asarray(array)
        if writer:
            writer.write(drafts[0], np.asarray(array), source, bands)
        elif len(drafts) == 1:
            npy.append_entries(plain, npy.entries_of(source, bands))


def _allocate(path: Path) -> None:
    """Claim the disk space now: a memory map that meets a full disk kills the process."""
    if hasattr(os, "posix_fallocate"):
        with path.open("r+b") as file:
            os.posix_fallocate(file.fileno(), 0, path.stat().st_size)
