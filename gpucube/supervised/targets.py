"""From what users pass as `y` to an image of classes, or of amounts."""

import math
import os
import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import DataConversionWarning

from gpucube import io
from gpucube.backends import to_host
from gpucube.backends.host.centres import MISSING
from gpucube.cube import Cube
from gpucube.engine.groups import is_known
from gpucube.errors import InputError

_MOST_CLASSES = 4096


class Classes(NamedTuple):
    names: np.ndarray  # sorted
    places: np.ndarray  # int32, of the spatial shape: in `names`, and -1 for unlabelled pixels


def classes_in(y: Any, cube: Cube, unlabelled: Any) -> Classes:
    """NaN, None, empty text, what is masked and the no-data label are unlabelled too."""
    import pandas

    if (values := _image(y, cube)).ndim == cube.ndim:
        if values.shape[-1] > 1:
            raise InputError(f"y must have one class for each pixel, not {values.shape[-1]}.")
        if cube.ndim == 2:
            message = "A column-vector y was passed when a 1d array was expected."
            warnings.warn(message, DataConversionWarning, stacklevel=4)
    places, names = pandas.factorize(values.reshape(-1))
    ignored = [MISSING, str(MISSING), "", *([] if unlabelled is None else [unlabelled])]
    kept = np.flatnonzero([name not in ignored for name in names.tolist()])
    if not len(kept):
        raise InputError("No pixel has a label: check y and unlabelled.")
    names = _of_one_kind(names[kept])
    table, order = np.full(places.max() + 2, -1, np.int32), np.argsort(names)
    table[kept[order]] = range(len(kept))
    return Classes(names[order], table[places].reshape(cube.shape[:-1]))


def _of_one_kind(names: np.ndarray) -> np.ndarray:
    if names.dtype == object:
        if len({isinstance(name, str) for name in names}) > 1:
            raise InputError(
                "y mixes text and numbers: use one kind, or name the odd one unlabelled."
            )
        names = np.array(names.tolist())
    if names.dtype.kind == "f" and not (np.isfinite(names) & (names == np.rint(names))).all():
        raise InputError("Unknown label type: y is continuous. For amounts, use PLS or PCR.")
    if names.dtype.kind not in "biufSU" or names.ndim > 1:
        raise InputError(f"Unknown label type {names.dtype}: y must be whole numbers or text.")
    if names.dtype.kind in "iuf" and not -(2**31) <= names.min() <= names.max() < 2**31:
        raise InputError(
            "Labels are 32-bit, and y holds a larger one: if that is a fill, name it unlabelled."
        )
    if len(names) > _MOST_CLASSES:
        raise InputError(
            f"y has {len(names)} classes, and the most is {_MOST_CLASSES}: for amounts, use PLS."
        )
    return names.astype(str) if names.dtype.kind == "S" else names


def amounts_in(y: Any, cube: Cube) -> tuple[np.ndarray, bool]:
    """A (..., targets) image with NaN where they are unknown, and whether y had that last axis."""
    values = _image(y, cube)
    try:
        amounts = values.astype(
            np.float64, copy=False, casting="unsafe" if values.dtype == object else "safe"
        )
    except (TypeError, ValueError):
        raise InputError(f"y must be numbers, not {values.dtype}: for classes, use LDA.") from None
    if np.isinf(amounts).any():
        raise InputError("y holds infinity: put NaN where there is no value.")
    amounts = amounts.reshape(*cube.shape[:-1], -1)
    if not is_known(amounts).any():
        raise InputError("y has NaN for every pixel: give some a value for each target.")
    return amounts, values.ndim == cube.ndim


def _image(y: Any, cube: Cube) -> np.ndarray:
    """Of the cube's spatial shape, and perhaps one more axis."""
    if y is None:
        raise InputError("This method requires y to be passed, but the target y is None.")
    if cube.part_shapes and isinstance(y, list | tuple) and len(y) == len(cube.part_shapes):
        parts = [_shaped(_array(one), s) for one, s in zip(y, cube.part_shapes, strict=True)]
        if len({part.dtype.kind in "SU" for part in parts}) > 1:  # or numbers would become text
            parts = [part.astype(object) for part in parts]
        tables = [
            p.reshape(-1, *p.shape[len(s) :]) for p, s in zip(parts, cube.part_shapes, strict=True)
        ]
        if len({table.shape[1:] for table in tables}) > 1:
            raise InputError("Each entry of y must have the same number of targets.")
        return np.concatenate(tables)
    return _shaped(_array(y), cube.shape[:-1])


def _array(y: Any) -> np.ndarray:
    y = io.open(y) if isinstance(y, str | os.PathLike) else y
    if isinstance(y, Cube):  # in float64, which holds every label
        values = np.where(np.isnan(np.asarray(y)), np.nan, y.physical(to_host(y.stored())))
        return values[..., 0] if y.n_bands == 1 else values
    values = to_host(y)
    if np.ma.is_masked(y):
        values = values.astype(float if values.dtype.kind in "biuf" else object)
        values[y.mask] = np.nan
    return values


def _shaped(values: np.ndarray, spatial: tuple[int, ...]) -> np.ndarray:
    for front in (spatial, (math.prod(spatial),)):
        if values.shape[: len(front)] == front and values.ndim <= len(front) + 1 and values.size:
            return values.reshape(spatial + values.shape[len(front) :])
    raise InputError(
        f"y must have an entry for each pixel, in the shape {spatial}, and has {values.shape}."
    )
