"""GeoTIFF, through rasterio."""

import errno
import math
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from gpucube.backends.threads import thread_count
from gpucube.cube import Cube
from gpucube.errors import FormatError, cause_of
from gpucube.io import envi, geotiff_meaning, grid, kept
from gpucube.io.envi_header import Header, format_header
from gpucube.io.guards import check_claim, library, quiet, reading, refuse_options, too_short
from gpucube.layout import runs
from gpucube.metadata import control, georeference

_STRIP_BYTES = 16 << 20
_PER_BAND = ("wavelength", "fwhm", "bbl", "band names")


@contextmanager
def _opened(path: Path, **options: Any) -> Iterator[Any]:
    rasterio = library("rasterio")
    with reading(path, "TIFF file"):
        with quiet():  # about an image that is on no map
            file = rasterio.open(path.absolute(), driver="GTiff", **options)
        with file:
            yield file


def read(path: Path, variable: str | None, band_axis: int | None) -> Cube:
    why = "A GeoTIFF holds one image, and says where its bands are"
    refuse_options(path, why, variable=variable, band_axis=band_axis)
    path = described_by(path) or path
    with _opened(path) as file:
        if len(file.subdatasets) > 1:
            raise FormatError(
                f"{path} has {len(file.subdatasets)} pages, which could be bands or images: read "
                "it with tifffile, and pass gpucube.Cube(array, band_axis=...)."
            )
        check_claim(path, (*file.shape, file.count), np.dtype(file.dtypes[0]).itemsize)
        _check_end(path, file)
        n_bands, valid = _bands_and_mask(file)
        cube = Cube(_Bands(path, file), valid=valid, band_axis=0, paths=[path.absolute()])
        cube = geotiff_meaning.described(cube, file, _headers(path, file), n_bands)
        tags = file.tags()
        if (shape := tags.get(_tag(envi.SPATIAL_SHAPE))) is not None and cube.shape[1] == 1:
            cube = grid.reshaped(cube[:, 0], [int(size) for size in shape.split()])
        return kept.restored(cube, lambda key: tags.get(_tag(key)))


def described_by(header: Path) -> Path | None:
    """The TIFF to which an ENVI header belongs, if it is one of those."""
    if header.suffix.lower() != ".hdr":
        return None
    stem = header.with_suffix("")
    names = [Path(f"{stem}{end}") for end in ("", ".tif", ".tiff", ".TIF", ".TIFF")]
    found = [name for name in names if name.suffix.lower() in (".tif", ".tiff") and name.is_file()]
    return found[0] if found and (found[0] == stem or envi.is_for_tiff(Header(header))) else None


def _headers(path: Path, file: Any) -> list[Header]:
    """ENVI's entries among the file's tags, and in a header beside it."""
    tags = {k.replace("_", " ").lower(): v for k, v in (file.tags() | file.tags(ns="ENVI")).items()}
    lists = {key: text.strip("{} ").split(",") for key, text in tags.items()}
    # GDAL copies these tags as they are when it takes only some of the bands.
    entries = {key: lists[key] for key in _PER_BAND if len(lists.get(key, ())) == file.count}
    is_packed = np.dtype(file.dtypes[0]).kind != "f"  # tags outlive a division
    for key in ("wavelength units", "reflectance scale factor")[: 1 + is_packed]:
        entries |= {key: lists[key]} if key in lists else {}
    found = [Header(path, format_header(entries))]
    for name in envi.headers_of(path):
        with suppress(FormatError):  # ESRI's headers have the same extension
            header = Header(name)
            shape = [header.integer(key) for key in ("lines", "samples", "bands")]
            is_own = envi.is_for_tiff(header) or name.stem == path.name or not envi.data_files(name)
            found += [header] * (is_own and shape == [*file.shape, file.count])
    return found


def _check_end(path: Path, file: Any) -> None:
    """The last block shows whether the file is whole, and holds as many as its header says."""
    height, width = file.block_shapes[-1]
    place = f"{(file.width - 1) // width}_{(file.height - 1) // height}"
    keys = (f"BLOCK_{key}_{place}" for key in ("OFFSET", "SIZE"))
    end = sum(int(file.get_tag_item(key, "TIFF", bidx=file.count) or 0) for key in keys)
    if end > path.stat().st_size:
        raise too_short(path, end, path.stat().st_size)


def _bands_and_mask(file: Any) -> tuple[int, np.ndarray | None]:
    """GDAL calls any fourth band of bytes alpha, so one counts as a mask only if it is like one."""
    flags = {flag.name for flag in file.mask_flag_enums[0]}
    if file.count > 1 and file.colorinterp[-1].name == "alpha":
        alpha = file.read(file.count)
        if np.mean((alpha == 0) | (alpha == alpha.max())) > 0.9:
            return file.count - 1, alpha > 0
    return file.count, file.read_masks(1) > 0 if flags == {"per_dataset"} else None


class _Bands:
    """Each reading opens the file anew: threads then share nothing, and GDAL's cache empties."""

    def __init__(self, path: Path, file: Any) -> None:
        self._path, self._bands = path.absolute(), np.array(file.indexes)
        self.shape, self.dtype = (file.count, *file.shape), np.dtype(file.dtypes[0])
        self.chunks = (file.count, *file.block_shapes[0])
        self.asking_bytes = (1 << 19) + 8192 * file.count  # rasterio looks up each band anew

    def __getitem__(self, key: tuple[Any, ...]) -> np.ndarray:
        rows, columns = (p if isinstance(p, slice) else slice(p, p + 1, 1) for p in key[1:])
        bands, window = np.ravel(self._bands[key[0]]).tolist(), library("rasterio.windows").Window
        width = columns.stop - columns.start
        # Of every tenth row, only that one is read.
        height = rows.stop - rows.start if rows.step == 1 else 1
        tops = range(rows.start, rows.stop, max(height, rows.step))
        with _opened(self._path, num_threads=thread_count(None), georef_sources="NONE") as file:
            windows = (window(columns.start, top, width, height) for top in tops)
            parts = [file.read(bands, window=w)[..., :: columns.step] for w in windows]
        values = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        return values[tuple(slice(None) if isinstance(part, slice) else 0 for part in key)]


def _tag(key: str) -> str:
    return key.replace(" ", "_")


def entry(path: Path, key: str) -> str | None:
    with _opened(path) as file:
        return file.tags().get(_tag(key))


def wkt_of(entries: Mapping[str, str]) -> str | None:
    """GDAL knows the projections and datums that "map info" names, so it gets a header to read."""
    if georeference.WKT in entries or entries.get("map info", "Arbitrary").startswith("Arbitrary"):
        return entries.get(georeference.WKT)
    rasterio, folder = library("rasterio"), uuid.uuid4().hex
    sizes = {"samples": 1, "lines": 1, "bands": 1, "data type": 1}
    own = {key: entries[key].split(",") for key in georeference.MAP_KEYS if key in entries}
    header = format_header(sizes | own)
    with (
        quiet(),
        rasterio.MemoryFile(header.encode(), dirname=folder, filename="map.hdr"),
        rasterio.MemoryFile(bytes(2), dirname=folder, filename="map.img") as data,
        data.open("ENVI") as file,
    ):
        return file.crs.to_wkt() if file.crs else None


def check_writable(like: Cube) -> None:
    _place(like)


def _place(like: Cube) -> dict[str, Any]:
    rasterio = library("rasterio")
    if like.ndim != 3 or not (entries := like.georeference):
        return {}
    try:
        wkt = wkt_of(entries)
        crs = wkt and rasterio.crs.CRS.from_wkt(wkt)
    except rasterio.errors.CRSError as error:
        raise FormatError(
            f"The cube's coordinate system cannot be read ({cause_of(error)}): correct it, or "
            "write ENVI, which copies it as it is."
        ) from None
    place = {}
    if (transform := georeference.transform_of(entries)) is not None:
        place = {"transform": rasterio.Affine(*transform.ravel()), "crs": crs}
    elif (points := control.points_of(entries)) is not None:  # a TIFF has one or the other
        gcps = [rasterio.control.GroundControlPoint(*point) for point in points.tolist()]
        place = {"gcps": gcps, "crs": crs or rasterio.crs.CRS()}
    if (rpc := control.rpc_of(entries)) is not None:
        values = [*rpc[:10].tolist(), *rpc[10:].reshape(4, -1).tolist()]
        place["rpcs"] = rasterio.rpc.RPC(**dict(zip(geotiff_meaning.RPC, values, strict=True)))
    return place


def write(path: Path, image: np.ndarray, like: Cube, entries: Mapping[str, Any]) -> None:
    """A table or a volume is one column of pixels, with a tag that gives its shape."""
    rasterio, spatial, tags = library("rasterio"), image.shape[:-1], dict(entries)
    tags |= kept.entries_of(like, georeference.ENVI_KEYS if len(spatial) == 2 else ())
    if len(spatial) != 2:
        tags[envi.SPATIAL_SHAPE] = " ".join(map(str, spatial))
        image = image.reshape(math.prod(spatial), 1, -1)
    height, width, count = image.shape
    sizes = {"height": height, "width": width, "count": count, "dtype": image.dtype}
    nodata = float(tags.pop("data ignore value"))
    try:
        with quiet():
            file = rasterio.open(
                path, "w", "GTiff", nodata=nodata, photometric="minisblack", **sizes, **_place(like)
            )
        with file:
            _describe(file, tags)
            for run in runs(height, max(1, _STRIP_BYTES // image[0].nbytes)):
                strip = np.moveaxis(image[run.start : run.stop], -1, 0)
                file.write(strip, window=rasterio.windows.Window(0, run.start, width, len(run)))
    except rasterio.errors.RasterioIOError as error:
        raise OSError(errno.ENOSPC, f"GDAL could not write it ({cause_of(error)})") from error


def _describe(file: Any, entries: dict[str, Any]) -> None:
    file.descriptions = entries.pop("band names")
    if units := entries.pop("wavelength units", None):
        entries["wavelength_units"] = units
    for key in ("wavelength", "fwhm", "bbl"):
        for band, value in enumerate(entries.pop(key, ()), 1):
            file.update_tags(band, **{key: value})
    if (colours := entries.pop("class lookup", None)) and file.dtypes[0] in ("uint8", "uint16"):
        file.write_colormap(1, dict(enumerate(map(tuple, np.reshape(colours, (-1, 3)).tolist()))))
    listed = {k: ", ".join(v) if isinstance(v, list) else v for k, v in entries.items()}
    file.update_tags(**{_tag(key): value for key, value in listed.items()})
