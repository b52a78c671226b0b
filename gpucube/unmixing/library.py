"""Endmember libraries: named spectra from a file, brought to a cube's bands and scale."""

import math
import os
from collections import Counter
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from gpucube import io
from gpucube.cube import Cube
from gpucube.engine.agreement import bands_in, with_axis
from gpucube.engine.bands import choose_bands, probe, spread_pixels
from gpucube.engine.opening import open_spectra
from gpucube.engine.spectra import Spectra
from gpucube.errors import InputError
from gpucube.io.container import squeezed
from gpucube.metadata.headings import names_bands
from gpucube.metadata.resampling import resampling, span_of, unit_factor

_FARTHEST_SCALE, _FARTHEST_SPECTRUM = 30, 100
_DELETED = -1e30  # the USGS library marks deleted values by -1.23e34
_SAMPLE, _SAMPLE_VALUES = 512, 1 << 18


@dataclass(frozen=True)
class Matched:
    """A library on a cube's bands.

    Attributes
    ----------
    spectra : (spectra, bands) array
        For `NNLS`. They are NaN in the bands that are dropped, and in the cube's bad bands.
    names : list of str
        Repeated names are numbered: "soil 1", "soil 2".
    groups : dict
        For each of the library's names, the places of its spectra.
    outside, missing : arrays of int
        The cube's good bands that are dropped: beyond the library's axis or in one of its gaps,
        and touching a band that it lacks.
    """

    spectra: np.ndarray
    names: list[str]
    groups: dict[str, list[int]]
    outside: np.ndarray
    missing: np.ndarray


class Library:
    """Named spectra to unmix with.

    Parameters
    ----------
    source : path, Cube, pandas table, xarray or (spectra, bands) array
        A text table or an ENVI spectral library, or any table that `gpucube.open` reads.
    **options
        Those of `gpucube.open` for a path, and otherwise those of `Cube`, such as `wavelengths`
        and `labels`.

    Attributes
    ----------
    table : Cube
        The spectra, with their `wavelengths` and their names as `labels`.
    """

    def __init__(self, source: Any, **options: Any) -> None:
        table = squeezed(_table_of(source, options), 2)
        if table.ndim != 2 or not len(table):
            raise InputError(f"A library is a table of spectra, not of the shape {table.shape}.")
        labels = _names_in(source, table) if table.labels is None else table.labels
        given = [""] * len(table) if labels is None else list(map(str, labels))
        self.names: list[str] = [name or f"endmember {k + 1}" for k, name in enumerate(given)]
        self.table: Cube = _with_axis(Cube(table, labels=self.names), source)

    def __repr__(self) -> str:
        return f"<Library of {len(self.names)} spectra, {self.table.n_bands} bands>"

    def _repr_html_(self) -> str:
        return self.table._repr_html_()

    def match(self, cube: Any, *, library_scale: float | None = None) -> Matched:
        """Resample the spectra to a cube's wavelengths, without extrapolating.

        A band that is zero in every spectrum, or has no value in one, is missing.

        Parameters
        ----------
        cube : Cube, path or (..., bands) array
        library_scale : float, optional
            Multiplies the spectra. A library that is then more than 30 times brighter or darker
            than the cube is refused, unless this is exactly 1.
        """
        scale = 1.0 if library_scale is None else library_scale
        if not (isinstance(scale, Real) and 0 < scale < math.inf):
            raise InputError(f"library_scale must be a positive number, not {library_scale!r}.")
        values, lacking = self._values()
        with open_spectra(cube) as pixels:
            weights = self._weights(_with_axis(pixels.cube, cube))
            good = choose_bands(pixels, pixels.cube.good_bands)
            outside, missing = weights.sum(axis=1) == 0, weights @ lacking > 0
            if not (used := good & ~outside & ~missing).any():
                raise InputError(
                    f"The library ({span_of(self.table)}) has values at none of the cube's good "
                    f"bands ({span_of(pixels.cube)}): check the wavelengths of both."
                )
            spectra = np.where(used, (weights @ values.T).T * scale, np.nan)
            if library_scale != 1:
                _check_scale(spectra[:, used], sample_of(pixels, used)[:, used], scale)
                self._check_alike(spectra[:, used])
        groups: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            groups.setdefault(name, []).append(place)
        dropped = (np.flatnonzero(good & bands) for bands in (outside, missing))
        return Matched(spectra, numbered(self.names), groups, *dropped)

    def _check_alike(self, spectra: np.ndarray) -> None:
        sizes = np.abs(spectra).mean(axis=1)
        usual = np.quantile(sizes[sizes > 0], 0.5, method="lower")
        if (ratio := sizes.max() / usual) > _FARTHEST_SPECTRUM:
            raise InputError(
                f"The library's spectrum {self.names[sizes.argmax()]!r} is {ratio:.2g} times "
                "larger than most: correct or remove it or, if that is right, pass library_scale=1."
            )

    def _values(self) -> tuple[np.ndarray, np.ndarray]:
        values = np.asarray(self.table, np.float64)
        absent = ~(values > _DELETED)
        for empty in np.flatnonzero(absent.all(axis=1))[:1]:
            raise InputError(f"The library's spectrum {self.names[empty]!r} is empty: remove it.")
        lacking = absent.any(axis=0) | ~values.any(axis=0) | ~self.table.good_bands
        return np.where(lacking, 0, values), lacking

    def _weights(self, cube: Cube) -> Any:
        own, target = self.table.wavelengths, cube.wavelengths
        if own is not None and target is not None:
            if not (np.isfinite(own).all() and np.isfinite(target).all()):
                raise InputError("The library or the cube has a wavelength that is no number.")
            return resampling(
                own * unit_factor(self.table, cube, "library's", "cube's"), target, cube.fwhm
            )
        if (places := bands_in(self.table, cube, "The library")) is not None:
            return resampling(*2 * [np.arange(float(self.table.n_bands))])[places]
        if len(self.table) == cube.n_bands:
            raise InputError(
                f"The library has {cube.n_bands} spectra, as many as the cube has bands: if each "
                "of its columns is a spectrum, pass the library's band_axis=0."
            )
        raise InputError(
            f"The library has {self.table.n_bands} bands and the cube {cube.n_bands}, and the "
            f"{'library' if own is None else 'cube'} has no wavelengths to resample by: "
            "add them, or give both the same bands."
        )


def _table_of(source: Any, options: dict[str, Any]) -> Cube:
    if isinstance(source, str | os.PathLike):
        return io.open(source, **options)
    parts = source if isinstance(source, list | tuple) else ()
    has_axes = any(isinstance(p, Cube) or hasattr(p, "axes") or hasattr(p, "dims") for p in parts)
    if has_axes or isinstance(source, dict):
        raise InputError(
            "A library is one table, so that its spectra share an axis: join them first, with "
            "pandas.DataFrame or xarray.concat."
        )
    return Cube(source.table if isinstance(source, Library) else source, **options)


def _names_in(source: Any, table: Cube) -> Any:
    """A pandas table's names for its spectra, or an xarray's coordinate of text."""
    texts = (c.values for c in getattr(source, "coords", {}).values() if c.dtype.kind in "OUT")
    bands = [] if table.band_names is None else table.band_names.tolist()
    along = (own for own in texts if own.shape == (len(table),) and own.tolist() != bands)
    return next(along, table.kind.rows)


def _with_axis(cube: Cube, source: Any) -> Cube:
    """Bands may be named as "450 nm", or numbered by an xarray's coordinate."""
    if cube.wavelengths is not None or cube.band_names is not None:
        return with_axis(cube)
    for name, along in getattr(source, "coords", {}).items():
        if names_bands(str(name)) and along.shape == (cube.n_bands,):
            return Cube(cube, band_names=[f"Band {number}" for number in along.values])
    return cube


def sample_of(pixels: Spectra, bands: np.ndarray) -> np.ndarray:
    """Spectra from all over the cube that have a value in these bands, and are not all zero."""
    count = max(32, min(_SAMPLE, _SAMPLE_VALUES // pixels.width))
    sample = pixels.on_host(spread_pixels(pixels, count))
    if not _is_signal(sample[:, bands]).any():
        sample = probe(pixels, bands)
    return sample[_is_signal(sample[:, bands])]


def _is_signal(spectra: np.ndarray) -> np.ndarray:
    return np.isfinite(spectra).all(axis=1) & spectra.any(axis=1)


def _check_scale(spectra: np.ndarray, sample: np.ndarray, scale: float) -> None:
    if not len(sample):
        return
    own, other = (
        np.median(np.abs(rows).mean(axis=1)) for rows in (spectra[spectra.any(axis=1)], sample)
    )
    if not 1 / _FARTHEST_SCALE <= (ratio := own / other) <= _FARTHEST_SCALE:
        way = "larger" if ratio > 1 else "smaller"
        raise InputError(
            f"The library's values are about {max(ratio, 1 / ratio):.2g} times {way} than the "
            f"cube's{', even when scaled' * (scale != 1)}: bring them to its units, perhaps with "
            f"library_scale={10.0 ** np.rint(np.log10(scale / ratio)):g}."
        )


def numbered(names: list[str]) -> list[str]:
    counts, taken, numbered = Counter(names), set(names), []
    for name in names:
        candidates = (f"{name} {k + 1}" for k in range(2 * len(names)))
        numbered.append(next(c for c in candidates if c not in taken) if counts[name] > 1 else name)
        taken.add(numbered[-1])
    return numbered
