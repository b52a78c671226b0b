"""Where per-pixel results go: a new array, the caller's array, or a file."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import combinations, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpucube import io
from gpucube.backends import share_memory
from gpucube.engine.pixels import Spectra
from gpucube.engine.steps import Mapping
from gpucube.errors import InputError
from gpucube.io import output


class Result(NamedTuple):
    """Some of a mapping's columns, and where the caller wants them."""

    names: Sequence[str] | str  # one name alone: an image with no band axis
    out: Any = None
    axis: dict[str, Any] | None = None  # for spectra: the ENVI entries about their bands

    @property
    def bands(self) -> dict[str, Any]:
        names = [self.names] if isinstance(self.names, str) else list(self.names)
        return {"band names": names, **(self.axis or {})}


def deliver(pixels: Spectra, step: Mapping, *results: Result, overwrite: bool = False) -> list[Any]:
    """Map a step over the cube. Arrays come back as arrays, and files as cubes."""
    _check_apart([result.out for result in results])
    dtype = step.out_dtype(pixels.real)
    with ExitStack() as files:
        targets = [_target(pixels, result, dtype, overwrite, files) for result in results]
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


def check_destinations(cubes: list[Spectra], outs: list[Any], overwrite: bool) -> None:
    """The same for a multiset, in which no result may touch any input or another result."""
    _check_apart(outs)
    for pixels, out in product(cubes, outs):
        check_destination(pixels, out, overwrite)
        _check_not_input(pixels, out)


def _check_apart(outs: list[Any]) -> None:
    if any(_collide(a, b) for a, b in combinations([out for out in outs if out is not None], 2)):
        raise InputError("Two results would be written to the same place: give each its own.")


def _check_not_input(pixels: Spectra, out: Any) -> None:
    if out is not None and pixels.cube.overlaps(out):
        raise InputError(
            "out shares memory with the input, which is never modified: use a new array."
        )


def _collide(a: Any, b: Any) -> bool:
    if not (_is_path(a) and _is_path(b)):
        return share_memory(a, b)
    first, second = ({path.resolve() for path in output.files_of(Path(out))} for out in (a, b))
    return bool(first & second)


def _is_path(out: Any) -> bool:
    return isinstance(out, str | os.PathLike)


def _target(
    pixels: Spectra, result: Result, dtype: np.dtype, overwrite: bool, files: ExitStack
) -> Any:
    cube, out = pixels.cube, result.out
    if _is_path(out):
        return files.enter_context(output.create(Path(out), cube, result.bands, dtype, overwrite))
    shape = cube.shape[:-1] + (() if isinstance(result.names, str) else (len(result.names),))
    if out is None:
        return (np if cube.device_array is None else pixels.backend.xp).empty(shape, dtype)
    if not (isinstance(out, np.ndarray) or pixels.backend.owns(out)):
        raise InputError(
            f"out must be a path or an array of NumPy or this backend, not {type(out)}."
        )
    if out.shape != shape or out.dtype.kind != dtype.kind or out.itemsize < 4:
        kind = "a floating-point" if dtype.kind == "f" else "a signed integer"
        raise InputError(
            f"out must be {kind} array of 32 or 64 bits and shape {shape}, "
            f"not {out.dtype} {out.shape}."
        )
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise InputError("out is read-only: pass an array that can be written.")
    _check_not_input(pixels, out)
    return out
