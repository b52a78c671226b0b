"""Where per-pixel results go: a new array, the caller's array, or a file."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpucube import io
from gpucube.engine.pixels import Spectra
from gpucube.engine.steps import Mapping
from gpucube.errors import InputError
from gpucube.io import output


class Result(NamedTuple):
    """Some of a mapping's columns, and where the caller wants them."""

    names: Sequence[str] | str  # one name alone: an image with no band axis
    out: Any = None

    @property
    def bands(self) -> list[str]:
        return [self.names] if isinstance(self.names, str) else list(self.names)


def deliver(pixels: Spectra, step: Mapping, *results: Result, overwrite: bool = False) -> list[Any]:
    """Map a step over the cube. Arrays come back as arrays, and files as cubes."""
    with ExitStack() as files:
        targets = [_target(pixels, result, overwrite, files) for result in results]
        n_axes = pixels.cube.ndim
        pixels.map(step, *(t if t.ndim == n_axes else t[..., None] for t in targets))
    return [
        io.open(output.files_of(Path(result.out))[0]) if _is_path(result.out) else target
        for result, target in zip(results, targets, strict=True)
    ]


def check_destination(pixels: Spectra, out: Any, overwrite: bool) -> None:
    """Refuse a file now, rather than after a long fit."""
    if _is_path(out):
        output.check_free(output.files_of(Path(out)), pixels.cube, overwrite)


def _is_path(out: Any) -> bool:
    return isinstance(out, str | os.PathLike)


def _target(pixels: Spectra, result: Result, overwrite: bool, files: ExitStack) -> Any:
    cube, out = pixels.cube, result.out
    if _is_path(out):
        return files.enter_context(
            output.create(Path(out), cube, result.bands, pixels.real, overwrite)
        )
    shape = cube.shape[:-1] + (() if isinstance(result.names, str) else (len(result.names),))
    if out is None:
        return (np if cube.device_array is None else pixels.backend.xp).empty(shape, pixels.real)
    if not (isinstance(out, np.ndarray) or pixels.backend.owns(out)):
        raise InputError(
            f"out must be a path or an array of NumPy or this backend, not {type(out)}."
        )
    if out.shape != shape or out.dtype.kind != "f":
        raise InputError(
            f"out must be a floating-point array of shape {shape}, not {out.dtype} {out.shape}."
        )
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise InputError("out is read-only: pass an array that can be written.")
    if cube.overlaps(out):
        raise InputError(
            "out shares memory with the input, which is never modified: use a new array."
        )
    return out
