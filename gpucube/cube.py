"""What a cube is: its shape, its spectral axis, its no-data, and how to read its pixels."""

import math
import operator
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpucube import interop
from gpucube.alignment import aligned_bands, aligned_image
from gpucube.backends import beside, is_dask, on_device, share_memory, to_host
from gpucube.errors import InputError
from gpucube.intake import bands_last, checked, files_behind
from gpucube.interop.kinds import Kind
from gpucube.layout import BlockOrder, PixelOrder, pieces, slowest_first
from gpucube.lazy import LazyView, Shelf, Slabs, as_key, chunk_row_bytes, slab_bytes, unpacked
from gpucube.mapping import mapped_files
from gpucube.metadata import georeference as maps
from gpucube.metadata import nodata as fills
from gpucube.metadata import sky

_PER_BAND = ("wavelengths", "fwhm", "band_names", "good_bands", "scale", "offset")
_SPECTRAL = (*_PER_BAND[:4], "wavelength_units")


class Cube:
    """An array of spectra with its metadata. Making or slicing one reads no pixels.

    Parameters
    ----------
    array : array or Cube
        A table of spectra, an image or a volume: NumPy (also memory-mapped or masked), CuPy,
        PyTorch, JAX, Dask, xarray, pandas, or a chunked HDF5 or Zarr array. What a Cube, an xarray
        or a table says of itself applies unless it is given here, and what it masks stays masked.
    wavelengths : (bands,) array, optional
    nodata : number, optional
        The stored value that stands for "no value". NaN and infinity always do. Since headers
        round it, floating-point values next to it count too, unless it is a small whole number.
    valid : boolean array of the spatial shape, optional
        True for the pixels to use. An xarray, a Series or a Cube is paired by its axes.
    good_bands : (bands,) boolean array, optional
        True for the bands to use.
    band_axis : int, optional
        Where the bands are in `array`: by default last, or where xarray's names say. In the cube
        they are always last.
    wavelength_units, fwhm, band_names : optional
    scale, offset : number or (bands,) array, optional
        A stored value means `value * scale + offset`.
    georeference : mapping, optional
        ENVI header entries that place the last two spatial axes on a map. Results inherit them.
    coordinates : mapping, optional
        For each spatial axis in order, its name and the positions along it.
    labels : array of text, of the spatial shape, optional
        Each spectrum's name or class.
    bottom_up : bool, default False
        Whether pictures have the first row at the bottom.
    paths : sequence of paths, optional
        The files behind the array. No result may replace them.
    """

    wavelengths: np.ndarray | None = None
    wavelength_units: str | None = None
    fwhm: np.ndarray | None = None
    band_names: np.ndarray | None = None
    nodata: float | None = None
    valid: np.ndarray | None = None
    good_bands: np.ndarray
    scale: np.ndarray
    offset: np.ndarray
    georeference: Mapping[str, str] | None = None
    coordinates: dict[str, np.ndarray] | None = None
    labels: np.ndarray | None = None
    bottom_up: bool = False
    paths: tuple[Path, ...] = ()
    kind: Kind = Kind()
    part_shapes: list[tuple[int, ...]] | None = None  # of the cubes that it joins
    _chosen_bands: np.ndarray | None = None  # a list of bands has no strided view
    _shelf: Shelf | None = None

    def __init__(
        self,
        array: Any,
        wavelengths: ArrayLike | None = None,
        nodata: float | None = None,
        valid: ArrayLike | None = None,
        good_bands: ArrayLike | None = None,
        band_axis: int | None = None,
        *,
        wavelength_units: str | None = None,
        fwhm: ArrayLike | None = None,
        band_names: ArrayLike | None = None,
        scale: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        georeference: Mapping[str, str] | None = None,
        coordinates: Mapping[str, ArrayLike] | None = None,
        labels: ArrayLike | None = None,
        bottom_up: bool = False,
        paths: Sequence[Path] = (),
    ) -> None:
        if isinstance(array, Cube):
            if band_axis not in (None, -1, array.ndim - 1):
                raise InputError("A Cube's bands are always last: leave band_axis out.")
            vars(self).update(vars(array))
            for name in ("order", "blocks", "_slabs", "computation"):  # a slice has its own
                vars(self).pop(name, None)
        else:
            own, self.kind = interop.unpacked(array, band_axis)
            self._data = bands_last(values := own.pop("array"), own.pop("band_axis"))
            self.good_bands = np.ones(self.n_bands, bool)
            self.scale, self.offset = np.ones(self.n_bands), np.zeros(self.n_bands)
            self.paths = files_behind(values)
            if own:
                Cube.__init__(self, self, **own)
        axis = self.wavelengths
        for name, values, kind in (
            ("wavelengths", wavelengths, float),
            ("fwhm", fwhm, float),
            ("band_names", band_names, str),
            ("good_bands", good_bands, bool),
            ("scale", scale, float),
            ("offset", offset, float),
        ):
            if values is not None:
                if name in ("scale", "offset") and np.ndim(values) == 0:
                    values = np.full(self.n_bands, values)
                if name != "wavelengths":
                    values = aligned_bands(values, self.wavelengths if axis is None else axis)
                values = checked(name, values, (self.n_bands,), kind)
                setattr(self, name, values & self.good_bands if kind is bool else values.copy())
        if nodata is not None:
            self.nodata = fills.as_stored(nodata, self.dtype)
        if coordinates:
            if len(coordinates) != self.ndim - 1:
                raise InputError(f"coordinates must name each of the {self.ndim - 1} spatial axes.")
            self.coordinates = {
                name: checked(f"The coordinate {name}", along, (size,), float)
                for (name, along), size in zip(coordinates.items(), self.shape, strict=False)
            }
        self.bottom_up = bottom_up or self.bottom_up
        self.wavelength_units = wavelength_units or self.wavelength_units
        self.georeference = georeference or self.georeference
        self.paths = (*self.paths, *paths)
        if valid is not None:
            flags = aligned_image(valid, self, "valid")
            flags = np.nan_to_num(flags) if isinstance(valid, Cube) else flags  # its no-data
            mask = checked("valid", flags, self.shape[:-1], bool)
            self.valid = mask if self.valid is None else mask & self.valid
        if labels is not None:
            labels = aligned_image(labels, self, "labels")
            self.labels = checked("labels", labels, self.shape[:-1], str)

    @property
    def shape(self) -> tuple[int, ...]:
        """The spatial shape, then the number of bands."""
        chosen = self._chosen_bands
        return self._data.shape if chosen is None else (*self._data.shape[:-1], len(chosen))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def n_bands(self) -> int:
        return self.shape[-1]

    @property
    def n_pixels(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def dtype(self) -> np.dtype:
        """The dtype in which the values are stored."""
        return self._data.dtype

    @property
    def sky(self) -> dict[str, Any] | None:
        """The FITS cards that place the image on the sky, as `astropy.wcs.WCS` takes them."""
        return sky.cards_of(self.georeference)

    @cached_property
    def tile_dtype(self) -> np.dtype:
        """The nearest dtype to the stored one that the backends read."""
        kind, size = self.dtype.kind, self.dtype.itemsize
        if kind == "f":
            return np.dtype(np.float32 if size <= 4 else np.float64)
        if np.ma.isMaskedArray(self._data._meta if is_dask(self._data) else self._data):
            return np.result_type(self.dtype, np.float32)
        return np.dtype(np.uint8) if kind == "b" else self.dtype.newbyteorder("=")

    @property
    def device_array(self) -> Any:
        """The CuPy array that holds the values, or None if they are on the host."""
        if self.computation:
            return self.computation[1].device_array
        return self._data if on_device(self._data) else None

    @cached_property
    def computation(self) -> tuple[Any, "Cube", tuple[Any, ...], np.ndarray] | None:
        """If it is computed from another cube: how, from which part of that, and which bands."""
        view = self._data
        if not (isinstance(view, LazyView) and hasattr(view.source, "origin")):
            return None
        *part, bands = view.index
        bands = np.array(bands, int)[self._chosen_bands if self._chosen_bands is not None else ...]
        return view.source, view.source.origin[tuple(map(as_key, part))], tuple(part), bands

    @cached_property
    def blocks(self) -> Any:
        """The Dask array that holds the values, in blocks of whole spectra; or None."""
        if not is_dask(data := self._data):
            return None
        data = data if self._chosen_bands is None else data[..., self._chosen_bands]
        if fills.span(self.nodata, self.dtype):
            data = data.map_blocks(with_one_fill, self.nodata, meta=data._meta)
        if len(data.chunks[-1]) > 1:
            data = data.rechunk((*["auto"] * (self.ndim - 1), -1))
        return data.rechunk(tuple(tuple(filter(None, sizes)) for sizes in data.chunks))

    @property
    def copies_on_read(self) -> bool:
        """Whether `read` makes new arrays, not views."""
        plain = not (isinstance(self._data, LazyView) or np.ma.isMaskedArray(self._data))
        is_rounded = fills.span(self.nodata, self.dtype) is not None
        return not plain or is_rounded or self._chosen_bands is not None

    @property
    def is_lazy(self) -> bool:
        """Whether the values are still in their file."""
        return isinstance(self._data, LazyView) or bool(mapped_files(self._data))

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        """The spatial shape of what has to be read for one pixel."""
        return (
            self._data.chunks[:-1] if isinstance(self._data, LazyView) else (1,) * (self.ndim - 1)
        )

    @property
    def pixel_cost(self) -> int:
        """How many pixels of a run are read in the time that one takes alone."""
        if self.computation:
            return self.computation[1].pixel_cost
        return self._data.pixel_cost if isinstance(self._data, LazyView) else 1

    @property
    def slab_bytes(self) -> int:
        """The size of the slabs in which a chunked array is best read; 0 for other arrays."""
        return slab_bytes(self.order.arrange(self._data)) if isinstance(self._data, LazyView) else 0

    def shelved(self, shelf: Shelf) -> "Cube":
        """The same cube, which reads slabs and keeps the last ones on the shelf.

        Where slabs would decompress each chunk many times, it reads a plain copy on the disk.
        """
        cube = Cube(self)
        cube._shelf, vars(cube)["order"] = shelf, self.order
        view = self.order.arrange(self._data)
        if math.prod(self.chunk_shape) > 1 and chunk_row_bytes(view) > 2 * shelf.most_bytes:
            with suppress(OSError):  # without room for it, slabs are only slower
                cube._data = unpacked(self._data, shelf.most_bytes)
        if isinstance(cube._data, LazyView):
            vars(cube)["_slabs"] = cube._slabs  # now, or two threads could each make their own
        return cube

    @cached_property
    def _slabs(self) -> Slabs:
        return Slabs(self.order.arrange(self._data), self._shelf or Shelf(0))

    def overlaps(self, array: Any) -> bool:
        """Whether writing to an array could change this cube."""
        if self.computation:
            return self.computation[1].overlaps(array)
        mapped = identities(mapped_files(array)) & identities(self.paths)
        return bool(mapped) or share_memory(self._data, array)

    @cached_property
    def order(self) -> Any:
        """How the pixels are numbered."""
        if self.blocks is not None:
            return BlockOrder(self.blocks.chunks[:-1])
        if self.computation:
            return self.computation[1].order
        if isinstance(self._data, LazyView):
            return PixelOrder(self.shape[:-1], tuple(np.argsort(self._data.places[:-1]).tolist()))
        return PixelOrder(self.shape[:-1], slowest_first(self._data.strides[:-1]))

    def in_row_order(self) -> "Cube":
        """The same cube, numbered row by row however it lies in memory."""
        cube = Cube(self)
        vars(cube)["order"] = PixelOrder(self.shape[:-1], tuple(range(self.ndim - 1)))
        return cube

    def with_values(self, array: Any) -> "Cube":
        """The same cube, from another array that holds what `stored` gives."""
        cube = Cube(self)
        cube._data, cube._chosen_bands = array, None
        return cube

    def with_bands(self, array: Any, like: "Cube | None" = None) -> "Cube":
        """A cube of other values for the same pixels, and with the bands of `like`."""
        about = {} if like is None else {name: getattr(like, name) for name in _SPECTRAL}
        cube = Cube(array, **about)
        for name in ("georeference", "coordinates", "bottom_up", "paths"):
            setattr(cube, name, getattr(self, name))
        cube.kind = self.kind if self.kind.columns is None else Kind()
        return cube

    def stored(self) -> Any:
        """All the values as they are stored: a view, if one will do."""
        return self._materialise(self._data)

    def unread(self) -> Any:
        """The same, but a chunked array stays a `LazyView`."""
        return self._data if self._chosen_bands is None else self.stored()

    def read(self, numbers: range | np.ndarray) -> list[Any]:
        """The stored values of some pixels, in pieces."""
        if not isinstance(self._data, LazyView):
            parts = self._pieces(self._data, numbers)
        else:
            parts = (
                self._slabs.run(numbers)
                if isinstance(numbers, range)
                else [self._slabs.some(numbers)]
            )
        return [self._materialise(part) for part in parts]

    def flags(self, numbers: range | np.ndarray) -> list[Any] | None:
        """Their part of `valid`."""
        return None if self.valid is None else self._pieces(self.valid[..., None], numbers)

    def _pieces(self, array: Any, numbers: range | np.ndarray) -> list[Any]:
        if isinstance(numbers, range):
            return pieces(self.order.arrange(array), numbers)
        return [array[self.order.coordinates(numbers)]]

    def physical(self, stored: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
        """Apply the scale to stored values, and put NaN where there is no value."""
        values = stored.astype(dtype)
        missing = ~np.isfinite(values)
        if self.nodata is not None:
            missing |= fills.is_fill(stored, self.nodata)
        values[missing] = np.nan
        if np.count_nonzero(self.scale != 1) or np.count_nonzero(self.offset):
            values *= self.scale
            values += self.offset
        return values

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise InputError("A Cube is converted by copying: leave copy=False out.")
        with self.kind.stream():
            stored = to_host(self.stored())
        values = self.physical(stored, np.result_type(self.tile_dtype, np.float32))
        if self.valid is not None:
            values[~self.valid] = np.nan
        return values if dtype is None else values.astype(dtype, copy=False)

    def __getitem__(self, key: Any) -> Any:
        """Slice lazily. The bands also take a list or a mask; one band comes back as an array."""
        *spatial, bands = _one_per_axis(key, self.ndim)
        if not isinstance(bands, slice) and np.ndim(bands) == 0:
            band = range(self.n_bands)[bands]
            return np.asarray(self[(*spatial, slice(band, band + 1))])[..., 0]
        cube = Cube(self)
        if isinstance(bands, slice) and self._chosen_bands is None:
            cube._data = self._data[(*spatial, bands)]
        else:
            chosen = np.arange(self.n_bands) if self._chosen_bands is None else self._chosen_bands
            cube._data, cube._chosen_bands = self._data[(*spatial, slice(None))], chosen[bands]
        for name in _PER_BAND:
            if (values := getattr(self, name)) is not None:
                setattr(cube, name, values[bands])
        for name in ("valid", "labels"):
            if (values := getattr(self, name)) is not None:
                setattr(cube, name, values[(*spatial, ...)])
        if self.coordinates:
            along = zip(self.coordinates.items(), spatial, strict=True)
            kept = {name: values[part] for (name, values), part in along if isinstance(part, slice)}
            cube.coordinates = kept or None
        whole = [range(size) for size in self.shape[:-1]]
        parts: list[Any] = [along[part] for along, part in zip(whole, spatial, strict=True)]
        if self.georeference and parts != whole:
            is_image = sum(isinstance(part, range) for part in parts[-2:]) == 2
            cube.georeference = maps.cropped(self.georeference, *parts[-2:]) if is_image else None
        cube.kind, cube._shelf = self.kind.sliced(spatial, bands), None
        return cube

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<Cube {' x '.join(map(str, self.shape))}, {self.dtype.name}>"

    def _repr_html_(self) -> str:
        from gpucube import overview

        return overview.html(self)

    def _materialise(self, part: Any) -> Any:
        if isinstance(part, LazyView):
            part = np.asarray(part)
        elif is_dask(part):
            part = part.compute()
        if self._chosen_bands is not None:
            part = part[..., self._chosen_bands]
        if np.ma.isMaskedArray(part):
            part = np.ma.filled(part.astype(self.tile_dtype), np.nan)
        return with_one_fill(part, self.nodata)


def with_one_fill(values: Any, nodata: float | None) -> Any:
    """The backends know one no-data value, so all that stand for it become that one."""
    if nodata is None or not fills.span(nodata, values.dtype):
        return values
    if np.ma.isMaskedArray(values):
        values = values.filled(np.nan)
    with beside(values) as xp:
        others = fills.is_fill(values, nodata) & (values != nodata)
        return (
            xp.where(others, values.dtype.type(nodata), values)
            if xp.count_nonzero(others)
            else values
        )


def identities(paths: Sequence[Path]) -> set[tuple[int, int]]:
    """What stays the same for the files that exist, under any of their names."""
    return {(status.st_dev, status.st_ino) for status in map(Path.stat, filter(Path.exists, paths))}


def _one_per_axis(key: Any, ndim: int) -> list[Any]:
    parts = list(key) if isinstance(key, tuple) else [key]
    gap = next((i for i, part in enumerate(parts) if part is ...), len(parts))
    before, after = parts[:gap], parts[gap + 1 :]
    if len(before) + len(after) > ndim:
        raise IndexError(f"Too many indices for a cube of {ndim} axes.")
    *spatial, bands = before + [slice(None)] * (ndim - len(before) - len(after)) + after
    try:
        return [*(p if isinstance(p, slice) else operator.index(p) for p in spatial), bands]
    except TypeError:
        message = "Spatial axes take integers and slices: choose pixels with Cube(cube, valid=...)."
        raise IndexError(message) from None
