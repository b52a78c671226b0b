"""From a camera's counts to reflectance or absorbance."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpucube.backends.protocol import Array, Backend, Memory, References, Tile
from gpucube.cube import Cube
from gpucube.engine.deferred import Part
from gpucube.engine.parameters import check_choice, check_real, is_auto
from gpucube.engine.saving import storable
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Portable
from gpucube.errors import InputError
from gpucube.layout import PixelOrder
from gpucube.preprocessing import detector, pairing, saturation
from gpucube.preprocessing.base import Plan, Preprocessor, bands_of
from gpucube.preprocessing.steps import InPlace, listed, reader_of

_N_AXES = {"spectrum": 0, "line": 1, "frame": 2}
_DARKEST = 1e-6  # the reflectance at which absorbance stops, since noise goes below zero


class _Calibration(NamedTuple):
    dark: np.ndarray
    white: np.ndarray
    dead: np.ndarray


@storable
class Reflectance(Preprocessor):
    """Computes `(counts - dark) / (white - dark)`.

    Dead detector elements are filled from the live bands beside them. A pixel with a saturated
    live element, or whose elements are mostly dead, becomes no-data.

    Parameters
    ----------
    white, dark : array, Cube or path
        A spectrum, a (columns, bands) line of a push-broom camera, or a frame of the cube's shape.
        A scan with another number of lines is averaged into one line. `dark` may be a number, and
        is 0 by default. Both are in the cube's units, after any scale. Wavelengths, names of axes
        and coordinates that they carry pair them with the cube.
    absorbance : bool, default False
        Give `-log10` of the reflectance, up to 6.
    saturation : number, "auto" or None, default "auto"
        The stored value at which the detector saturates. "auto" is the largest of an integer
        dtype, and also the full scale of a camera with fewer bits: see `full_scale_`.
    per : {"auto", "spectrum", "line", "frame"}, default "auto"
        What to average the references into, where their shapes do not say it.
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.

    Attributes
    ----------
    white_, dark_ : arrays
        The references as they are used.
    dead_ : boolean array of the same shape
        The elements that are saturated in the white, or hardly respond. More than three
        neighbouring bands that are dead in most places are bad.
    n_dead_ : int
    full_scale_ : int
        The largest count of the least bit depth that holds the fitted cube and the references, such
        as 4095, or 65520 for 12 bits shifted left. A pixel whose highest count is exactly this is
        saturated. The attribute is absent if the dtype's own limit is the least.
    """

    def __init__(
        self,
        white: Any,
        dark: Any = 0.0,
        *,
        absorbance: bool = False,
        saturation: float | str | None = "auto",
        per: str = "auto",
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.white = white
        self.dark = dark
        self.absorbance = absorbance
        self.saturation = saturation
        self.per = per
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def _check_parameters(self) -> None:
        check_choice("absorbance", self.absorbance, (False, True))
        check_choice("per", self.per, ("auto", *_N_AXES))
        if self.saturation is not None and not is_auto(self.saturation):
            check_real("saturation", self.saturation)

    def _ceiling(self, cube: Cube) -> np.ndarray:
        """In the cube's units, and just below it, since they are rounded."""
        is_whole, stored = cube.dtype.kind in "iu", self.saturation
        if isinstance(stored, str):
            stored = np.iinfo(cube.dtype).max if is_whole else None
        if stored is None:
            return np.full(cube.n_bands, np.inf)
        return (stored - (0.5 if is_whole else 1e-6 * stored)) * cube.scale + cube.offset

    def _given(self) -> dict[str, Any]:
        return {"dark": 0.0 if self.dark is None else self.dark, "white": self.white}

    def _study(self, pixels: Spectra, cube: Cube, is_fit: bool) -> None:
        self.__dict__.pop("full_scale_", None)
        if is_auto(self.saturation):
            opened = [pairing.opened(given, name, cube) for name, given in self._given().items()]
            if found := saturation.full_scale(pixels, cube, opened):
                self.full_scale_ = found

    def _full_scale(self, cube: Cube) -> tuple[np.ndarray, float]:
        """In the cube's units, and how near to it a value has to be."""
        stored = getattr(self, "full_scale_", np.inf) if is_auto(self.saturation) else np.inf
        return stored * cube.scale + cube.offset, 0.25 * float(np.abs(cube.scale).min())

    def _averaged(self, given: Any, name: str, cube: Cube) -> np.ndarray:
        reference = pairing.opened(given, name, cube)
        ceiling, (full_scale, slack) = self._ceiling(cube), self._full_scale(cube)
        paired: dict[int, Any] = {}
        if reference.n_pixels > 1 and self.per != "spectrum":
            paired = pairing.paired_axes(reference, cube, name)
            sizes = [reference.shape[k] if at is None else len(at) for k, at in paired.items()]
            n_axes = _N_AXES.get(self.per) or detector.n_axes_of((*sizes,), cube.shape[:-1], name)
            paired = dict(list(paired.items())[-n_axes:])
        if any(places is None for places in paired.values()):
            raise InputError(
                f"{name} has other coordinates than the cube: pass a plain array if they match "
                'pixel for pixel, or per="line" or per="spectrum" to average it.'
            )

        def is_usable(values: np.ndarray) -> np.ndarray:
            is_measured = not pairing.is_number(given)
            return (values < ceiling) & ~(is_measured & (np.abs(values - full_scale) < slack))

        values = detector.averaged(reference, list(paired), is_usable)[np.ix_(*paired.values())]
        _check_fits(values, cube, name)
        return values

    def _measured(self, cube: Cube) -> _Calibration:
        found = [self._averaged(given, name, cube) for name, given in self._given().items()]
        dark, white = (np.array(values) for values in np.broadcast_arrays(*found))
        dead = detector.dead_elements(white - dark, cube.good_bands)
        if dead[..., cube.good_bands].mean() > 0.9:
            raise InputError(
                "The white reference is saturated, or no brighter than the dark one, nearly "
                "everywhere: check that they are not swapped, that they are in the cube's units "
                "after its scale, and check saturation."
            )
        return _Calibration(dark, white, dead)

    def _change(self, **parameters: Any) -> None:
        if hasattr(self, "dead_") and parameters.keys() != {"absorbance"}:
            self.white, self.dark = self.white_, self.dark_  # their files may be gone
            del self.dead_
        super()._change(**parameters)

    def _files(self) -> list[Path]:
        return [*pairing.files_of(self.white), *pairing.files_of(self.dark)]

    def _learn(self, cube: Cube) -> None:
        self.dark_, self.white_, self.dead_ = self._measured(cube)
        self.n_dead_ = int(self.dead_.sum())
        self.__dict__.pop("_axes", None)
        if self.dead_.ndim > 1 and (axes := pairing.axes_of(cube)):
            self._axes = dict(list(axes.items())[1 - self.dead_.ndim :])

    def _plan(self, cube: Cube) -> Plan:
        is_fitted = hasattr(self, "dead_")
        found = (
            _Calibration(self.dark_, self.white_, self.dead_) if is_fitted else self._measured(cube)
        )
        pairing.check_order(getattr(self, "_axes", {}), cube)
        _check_fits(found.white, cube, "The reference")
        good = cube.good_bands & ~detector.dead_bands(found.dead)
        dark, white, dead = (table.reshape(-1, cube.n_bands) for table in found)
        axis = np.arange(float(cube.n_bands)) if cube.wavelengths is None else cube.wavelengths
        mends, is_live = detector.mends_of(dead, good, axis), good & ~dead
        gain = 1 / np.where(is_live, white - dark, np.inf)
        gain[mends.is_lost] = np.nan
        dark, ceiling = np.where(is_live, dark, 0), self._ceiling(cube)
        fills = mends.starts, mends.bands, mends.shares
        references = References(dark, gain, ceiling, *fills, *self._full_scale(cube))
        recipe = partial(_step, good, references, found.white.shape[:-1], bool(self.absorbance))
        return Plan(Cube(bands_of(cube), good_bands=good), recipe)


def _check_fits(reference: np.ndarray, cube: Cube, name: str) -> None:
    if cube.shape[-reference.ndim :] != reference.shape:
        raise InputError(
            f"{name} has the shape {reference.shape}, and the cube {cube.shape}: they must cover "
            "the same detector, so crop the result rather than the input or, if the reference is "
            'a scan, pass per="line".'
        )


def _step(
    good: np.ndarray,
    references: References,
    shape: tuple[int, ...],
    absorbance: bool,
    pixels: Spectra,
    part: Part,
) -> InPlace:
    with np.errstate(over="ignore"):
        tables: list[Any] = [
            a.astype(pixels.real) if isinstance(a, np.ndarray) and a.dtype.kind == "f" else a
            for a in vars(references).values()
        ]
    strides = [0] * (len(part) - len(shape)) + [
        math.prod(shape[k + 1 :]) for k in range(len(shape))
    ]
    axes = list(zip(part, strides, strict=True))
    first = sum((p.start if isinstance(p, range) else p) * stride for p, stride in axes)
    steps = [p.step * stride for p, stride in axes if isinstance(p, range)]
    places = _Places(pixels.cube.order, first, steps)
    reader = reader_of(pixels, good)
    return _Calibrating(reader, listed(~good), len(good), References(*tables), places, absorbance)


class _Places(Portable):
    """Which row of the references each pixel of a tile has."""

    def __init__(self, order: Any, first: int, steps: list[int]) -> None:
        self._order, self._first, self._steps = order, first, steps
        self._last: tuple[Any, Any] = None, None  # a camera's frames all have the same

    def on(self, backend: Backend) -> "_Places":
        return _Places(self._order, self._first, self._steps)

    def of(self, xp: Any, tile: Tile) -> Array:
        if tile.numbers is not None:
            return xp.asarray(self._at(np, tile.numbers))
        run, (known, places) = (tile.start, len(tile.values)), self._last
        if known != run:
            own = xp if isinstance(self._order, PixelOrder) else np
            places = xp.asarray(self._at(own, own.arange(run[1], dtype=np.int64) + run[0]))
            self._last = run, places
        return places

    def _at(self, xp: Any, numbers: Array) -> Array:
        places = xp.full(len(numbers), self._first, np.int64)
        if any(self._steps):
            for along, step in zip(self._order.coordinates(numbers), self._steps, strict=True):
                places += along * step
        return places.astype(np.int32)


@dataclass(frozen=True)
class _Calibrating(InPlace):
    label = "Calibrating"
    references: References
    places: _Places
    absorbance: bool

    def memory(self, backend: Backend) -> Memory:
        return Memory(96)

    def change(self, backend: Backend, tile: Tile, table: Array) -> None:
        xp = backend.xp
        backend.calibrate(table, self.references, self.places.of(xp, tile))
        if self.absorbance:
            xp.log(xp.maximum(table, _DARKEST, out=table), out=table)
            table *= -1 / math.log(10)
