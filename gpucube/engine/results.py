"""Where per-pixel results go: a new array, the caller's array, or a file."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpucube import io
from gpucube.backends import beside, reaches, share_memory
from gpucube.backends.exchange import imported, lent, library_of
from gpucube.backends.host.centres import MISSING
from gpucube.cube import Cube, identities
from gpucube.engine.bands import loss_in
from gpucube.engine.spectra import Spectra
from gpucube.engine.state import LookedUp
from gpucube.engine.steps import Mapping
from gpucube.errors import InputError
from gpucube.io import output
from gpucube.layout import runs


class Result(NamedTuple):
    """Some of a mapping's columns, and where the caller wants them."""

    names: Sequence[str] | str  # one name alone: an image with no band axis
    out: Any = None
    entries: dict[str, Any] | None = None  # more of ENVI's, such as those about a spectrum's bands

    @property
    def bands(self) -> dict[str, Any]:
        names = [self.names] if isinstance(self.names, str) else list(self.names)
        return {"band names": names, **(self.entries or {})}

    @property
    def described(self) -> Cube | None:
        """A cube of no pixels with its bands, if they are a spectrum's."""
        if "bbl" not in (entries := self.bands):
            return None
        about: Any = {name: entries.get(key) for name, key in _ENTRIES.items()}
        return Cube(np.empty((0, len(entries["bbl"]))), good_bands=entries["bbl"], **about)


_ENTRIES = {"wavelengths": "wavelength", "wavelength_units": "wavelength units", "fwhm": "fwhm"}


def entries_of(bands: Cube) -> dict[str, Any]:
    """The ENVI entries that describe a cube's bands."""
    known = {key: np.asarray(getattr(bands, name)).tolist() for name, key in _ENTRIES.items()}
    return {"bbl": bands.good_bands.astype(int).tolist()} | {k: v for k, v in known.items() if v}


@dataclass(frozen=True)
class Pending:
    """What a method returns for `out=LATER`: its work, not yet done."""

    pixels: Spectra
    step: Mapping
    result: Result


LATER = object()
_LOOKED_AT = 1 << 20  # values at a time


def deliver(pixels: Spectra, step: Mapping, *results: Result, overwrite: bool = False) -> list[Any]:
    """Map a step over the cube. Arrays come back as arrays, and files as cubes."""
    if results[0].out is LATER:
        return [Pending(pixels, step, results[0]._replace(out=None))]
    if all(result.out is None for result in results) and (lazy := pixels.lazy(step)) is not None:
        pairs = zip(_columns(lazy, results), results, strict=True)
        return [pixels.cube.kind.wrap(array, result.bands) for array, result in pairs]
    _check_apart([result.out for result in results])
    dtype = step.out_dtype(pixels.real)
    with ExitStack() as files:
        targets = [_target(pixels, result, dtype, overwrite, files) for result in results]
        n_axes = pixels.cube.ndim
        pixels.map(step, *(t if t.ndim == n_axes else t[..., None] for t in targets))
        is_blank = isinstance(targets[0], np.ndarray) and _is_blank(targets[0])
        if is_blank and (loss := loss_in(pixels, pixels.cube.good_bands)):
            warnings.warn(loss, RuntimeWarning, stacklevel=2)  # one bad frame must not end a stream
    return [_returned(pixels.cube, *pair) for pair in zip(results, targets, strict=True)]


def _is_blank(result: np.ndarray) -> bool:
    """Whether it is all no-data. The first value mostly decides."""
    strips = runs(len(result), len(result) * _LOOKED_AT // result.size + 1) if result.size else []
    parts = (result.flat[:1], *(result[run.start : run.stop] for run in strips))
    return all((np.isnan(p) if p.dtype.kind == "f" else p == MISSING).all() for p in parts)


def deliver_whole(
    pixels: Spectra, paint: Callable[[Any], None], dtype: np.dtype, result: Result, overwrite: bool
) -> Any:
    """The same for a result that is no mapping of tiles. `paint` fills its (..., width) image."""
    if result.out is LATER:
        paint(image := new_image(pixels, (len(result.bands["band names"]),), dtype))
        step = LookedUp(pixels.given(image, dtype), image.shape[-1], dtype)
        return deliver(pixels, step, result)[0]
    with ExitStack() as files:
        target = _target(pixels, result, dtype, overwrite, files)
        paint(target if target.ndim == pixels.cube.ndim else target[..., None])
    return _returned(pixels.cube, result, target)


def new_image(pixels: Spectra, row: tuple[int, ...], dtype: Any) -> Any:
    """Where the input lives."""
    with beside(pixels.cube.device_array) as xp:
        return xp.empty(pixels.cube.shape[:-1] + row, dtype)


def _returned(source: Cube, result: Result, target: Any) -> Any:
    if is_path(result.out):
        path = output.files_of(Path(result.out))[0]
        written = io.open(path, band_axis=-1 if path.suffix.lower() == ".npy" else None)
        place = {name: getattr(source, name) for name in ("coordinates", "bottom_up")}
        place["georeference"] = None if written.georeference else source.georeference
        nodata = MISSING if written.nodata is None and written.dtype.kind == "i" else None
        return Cube(written, nodata=nodata, band_names=result.bands["band names"], **place)
    return source.kind.wrap(target, result.bands) if result.out is None else result.out


def _columns(array: Any, results: Sequence[Result]) -> Iterator[Any]:
    for result in results:
        width = len(result.bands["band names"])
        yield array[..., 0] if isinstance(result.names, str) else array[..., :width]
        array = array[..., width:]


def check_destinations(cubes: list[Cube], outs: list[Any], overwrite: bool) -> None:
    """Refuse results now, rather than after a long fit. None may touch an input or another."""
    _check_apart(outs)
    inputs = identities([path for cube in cubes for path in cube.paths])
    for out in outs:
        if is_path(out):
            output.check_free(output.files_of(Path(out)), inputs, overwrite)
            output.check_writable(Path(out), cubes[0])
        elif out is not None:
            for cube in cubes:
                _check_not_input(cube, out)


def _check_apart(outs: list[Any]) -> None:
    files = [f.resolve() for out in outs if is_path(out) for f in output.files_of(Path(out))]
    arrays = [imported(out) for out in outs if out is not None and not is_path(out)]
    if len(set(files)) < len(files) or any(share_memory(*two) for two in combinations(arrays, 2)):
        raise InputError("Two results would be written to the same place: give each its own.")


def _check_not_input(cube: Cube, out: Any) -> None:
    if cube.overlaps(imported(out)):
        raise InputError(
            "out shares memory with the input, which is never modified: use a new array."
        )


def is_path(out: Any) -> bool:
    return isinstance(out, str | os.PathLike)


def _target(
    pixels: Spectra, result: Result, dtype: np.dtype, overwrite: bool, files: ExitStack
) -> Any:
    cube, out = pixels.cube, result.out
    if is_path(out):
        return files.enter_context(output.create(Path(out), cube, result.bands, dtype, overwrite))
    shape = cube.shape[:-1] + (() if isinstance(result.names, str) else (len(result.names),))
    if out is None:
        return new_image(pixels, shape[cube.ndim - 1 :], dtype)
    files.enter_context(lent(out))
    if (library := library_of(out)) and library.name == "torch":
        out = imported(out, is_output=True)
    if not reaches(pixels.backend, out):
        raise InputError(
            f"out must be a path, or an array of NumPy, PyTorch or this backend, not {type(out)}."
        )
    if out.shape != shape or out.dtype.kind != dtype.kind or out.itemsize < 4:
        kind = "a floating-point" if dtype.kind == "f" else "a signed integer"
        raise InputError(
            f"out must be {kind} array of 32 or 64 bits and shape {shape}, "
            f"not {out.dtype} {out.shape}."
        )
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise InputError("out is read-only: pass an array that can be written.")
    _check_not_input(cube, out)
    return out
