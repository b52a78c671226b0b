"""GeoTIFF, through rasterio."""

import errno
import math
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gpucube.backends.threads import thread_count
from gpucube.cube import Cube
from gpucube.errors import FormatError, cause_of
from gpucube.io import envi, grid
from gpucube.io.envi_header import format_header
from gpucube.io.guards import check_claim, library, quiet, reading, refuse_options
from gpucube.layout import runs
from gpucube.metadata import georeference, names

SIDECARS = (".aux.xml", ".ovr", ".msk")  # GDAL would take them to describe a new file of that name
_STRIP_BYTES = 16 << 20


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
    with _opened(path) as file:
        if len(file.subdatasets) > 1:
            raise FormatError(
                f"{path} has {len(file.subdatasets)} pages, which could be bands or images: read "
                "it with tifffile, and pass gpucube.Cube(array, band_axis=...)."
            )
        check_claim(path, (*file.shape, file.count), np.dtype(file.dtypes[0]).itemsize)
        bands, valid = _bands_and_mask(file)
        transform = np.reshape(file.transform[:6], (2, 3))
        is_placed = not file.transform.is_identity
        cube = Cube(
            _Bands(path, file, bands),
            nodata=file.nodata,
            valid=valid,
            band_axis=0,
            scale=[file.scales[k - 1] for k in bands],
            offset=[file.offsets[k - 1] for k in bands],
            georeference=georeference.entries_of(transform, file.crs.to_wkt() if file.crs else None)
            if is_placed
            else None,
            bottom_up=file.tags().get(_tag(envi.BOTTOM_UP)) == "1",
            paths=[path.absolute()],
            **_about_bands(file, bands),
        )
        shape = file.tags().get(_tag(envi.SPATIAL_SHAPE))
        if shape is None or cube.shape[1] != 1:
            return cube
        return grid.reshaped(cube[:, 0], [int(size) for size in shape.split()])


def _bands_and_mask(file: Any) -> tuple[list[int], np.ndarray | None]:
    """GDAL calls any fourth band of bytes alpha, so one counts as a mask only if it is like one."""
    bands, flags = list(file.indexes), {flag.name for flag in file.mask_flag_enums[0]}
    if file.count > 1 and file.colorinterp[-1].name == "alpha":
        alpha = file.read(file.count)
        if np.mean((alpha == 0) | (alpha == alpha.max())) > 0.9:
            return bands[:-1], alpha > 0
    return bands, file.read_masks(1) > 0 if flags == {"per_dataset"} else None


def _about_bands(file: Any, bands: list[int]) -> dict[str, Any]:
    tags = [
        {key.lower(): text for key, text in (file.tags(k) | file.tags(k, "IMAGERY")).items()}
        for k in bands
    ]

    def numbers(key: str) -> np.ndarray | None:
        return np.array([own[key] for own in tags], float) if all(key in t for t in tags) else None

    texts = [file.descriptions[k - 1] or "" for k in bands]
    axis, fwhm = numbers("wavelength"), numbers("fwhm")
    units = tags[0].get("wavelength_units") or file.tags().get("wavelength_units")
    if axis is None and (axis := numbers("central_wavelength_um")) is not None:
        fwhm, units = numbers("fwhm_um"), "um"
    if axis is None:  # from "450.5 nm", or "band 1 (450.5 Nanometers)"
        axis, units = names.axis_in([text.rpartition("(")[2] for text in texts])
        axis = names.wavelengths_or_none(axis) if np.isfinite(axis).all() else None
    flags = numbers("bbl")
    return {
        "wavelengths": axis,
        "wavelength_units": None if axis is None else units,
        "fwhm": fwhm,
        "good_bands": None if flags is None else flags != 0,
        "band_names": texts if all(texts) else None,
    }


class _Bands:
    """Each reading opens the file anew: threads then share nothing, and GDAL's cache empties."""

    def __init__(self, path: Path, file: Any, bands: list[int]) -> None:
        self._path, self._bands = path.absolute(), np.array(bands)
        self.shape, self.dtype = (len(bands), *file.shape), np.dtype(file.dtypes[0])
        self.chunks = (len(bands), *file.block_shapes[0])
        self.asking_bytes = (1 << 19) + 8192 * len(bands)  # rasterio looks up each band anew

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
    header = format_header(sizes | {key: text.split(",") for key, text in entries.items()})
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
    if like.ndim != 3 or (transform := georeference.transform_of(like.georeference)) is None:
        return {}
    try:
        wkt = wkt_of(like.georeference or {})
        crs = wkt and rasterio.crs.CRS.from_wkt(wkt)
    except rasterio.errors.CRSError as error:
        raise FormatError(
            f"The cube's coordinate system cannot be read ({cause_of(error)}): correct it, or "
            "write ENVI, which copies it as it is."
        ) from None
    return {"transform": rasterio.Affine(*transform.ravel()), "crs": crs}


def write(path: Path, image: np.ndarray, like: Cube, entries: Mapping[str, Any]) -> None:
    """A table or a volume is one column of pixels, with a tag that gives its shape."""
    rasterio, spatial, tags = library("rasterio"), image.shape[:-1], dict(entries)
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
