"""From what users pass as `y` to an image of classes, or of amounts."""

import math
import os
import warnings
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import DataConversionWarning

from gpucube import io
from gpucube.alignment import aligned_image
from gpucube.backends import to_host
from gpucube.backends.host.centres import MISSING
from gpucube.cube import Cube
from gpucube.engine.groups import is_known
from gpucube.engine.joined import Joined
from gpucube.engine.labels import GROUP, relabel, stretches
from gpucube.errors import InputError
from gpucube.interop.xarrays import masked
from gpucube.io.envi_header import Header

_MOST_CLASSES = 4096
_NO_CLASS = ("unclassified", "unlabelled", "unlabeled")


class Classes(NamedTuple):
    names: np.ndarray  # sorted
    places: np.ndarray  # of the spatial shape: in `names`, and -1 for unlabelled pixels


def classes_in(y: Any, cube: Cube, unlabelled: Any) -> Classes:
    """NaN, None, empty text, what is masked and the no-data label are unlabelled too."""
    pandas = import_module("pandas")
    if (values := _image(y, cube)).ndim == cube.ndim:
        if values.shape[-1] > 1:
            raise InputError(f"y must have one class for each pixel, not {values.shape[-1]}.")
        if cube.ndim == 2:
            message = "A column-vector y was passed when a 1d array was expected."
            warnings.warn(message, DataConversionWarning, stacklevel=4)
    ignored, flat = _ignored(unlabelled, values.dtype), values.reshape(-1)
    seen: dict[Any, int] = {}
    places = np.empty(len(flat), GROUP)
    for rows in stretches(len(flat)):
        codes, own = pandas.factorize(flat[rows].astype(flat.dtype.newbyteorder("=")))
        table = [-1 if n in ignored else seen.setdefault(n, len(seen)) for n in own.tolist()]
        if len(seen) > _MOST_CLASSES:
            _of_one_kind(np.array(list(seen), object))
            raise InputError(f"y has over {_MOST_CLASSES} classes: for amounts, use PLS or PCR.")
        places[rows] = np.array([*table, -1], GROUP)[codes]
    if not seen:
        raise InputError("No pixel has a label: check y and unlabelled.")
    names = _of_one_kind(np.array(list(seen), values.dtype.newbyteorder("=")))
    relabel(places, np.argsort(order := np.argsort(names)))
    return Classes(names[order], places.reshape(cube.shape[:-1]))


def _ignored(unlabelled: Any, dtype: np.dtype) -> set[Any]:
    """Text stands for its number and a number for its text, as `y` holds them."""
    found = {MISSING, str(MISSING), "", b"", *_NO_CLASS, *map(str.title, _NO_CLASS)}
    found |= {*map(str.upper, _NO_CLASS)}
    for value in np.array([] if unlabelled is None else unlabelled, object).ravel().tolist():
        found |= {value, str(value), str(value).encode()}
        if dtype.kind in "biuf":
            try:
                with np.errstate(over="ignore"):
                    found.add(float((dtype.type if dtype.kind == "f" else float)(value)))
            except (TypeError, ValueError):
                raise InputError(f"y holds numbers, so unlabelled cannot be {value!r}.") from None
    return found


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
    return names.astype(str) if names.dtype.kind == "S" else names


def amounts_in(y: Any, cube: Cube) -> tuple[np.ndarray, bool]:
    """A (..., targets) image with NaN where they are unknown, and whether y had that last axis."""
    values = _image(y, cube)
    try:
        if values.dtype == object:
            values = np.where(import_module("pandas").isna(values), np.nan, values).astype(float)
        is_short = values.dtype.itemsize <= (4 if values.dtype.kind == "f" else 2)
        amounts = values.astype(np.float32 if is_short else float, casting="same_kind", copy=False)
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
    if isinstance(cube, Joined) and isinstance(y, list | tuple) and len(y) == len(cube.members):
        parts = [_image(one, member) for one, member in zip(y, cube.members, strict=True)]
        if len({part.dtype.kind in "SU" for part in parts}) > 1:  # or numbers would become text
            parts = [part.astype(object) for part in parts]
        tables = [
            p.reshape(-1, *p.shape[m.ndim - 1 :]) for p, m in zip(parts, cube.members, strict=True)
        ]
        if len({table.shape[1:] for table in tables}) > 1:
            raise InputError("Each entry of y must have the same number of targets.")
        return np.concatenate(tables)
    if isinstance(y, str | os.PathLike):  # a bare array of targets has them last, as in memory
        y = io.open(y, band_axis=-1 if cube.ndim == 2 and str(y).endswith(".npy") else None)
    y = _without_unclassified(y) if isinstance(y, Cube) else y
    return _shaped(_array(aligned_image(y, cube, "y")), cube.shape[:-1])


def _without_unclassified(y: Cube) -> Cube:
    """An ENVI classification says which of its values stands for no class."""
    for header in (Header(path) for path in y.paths if path.suffix.lower() == ".hdr"):
        for value, name in enumerate(header.words("class names") or []):
            if name.casefold() in _NO_CLASS and y.n_bands == 1:
                y = Cube(y, valid=np.asarray(y)[..., 0] != value)
    return y


def _array(y: Any) -> np.ndarray:
    y = masked(y) if hasattr(y, "dims") else y
    values = to_host(y)
    if isinstance(y, list | tuple) and values.dtype.kind in "SU":  # or NaN would be a word
        values = np.array(y, object)
    if np.ma.is_masked(y):
        values = values.astype(
            np.result_type(values, "f4") if values.dtype.kind in "biuf" else object
        )
        values[y.mask] = np.nan
    return values


def _shaped(values: np.ndarray, spatial: tuple[int, ...]) -> np.ndarray:
    for front in (spatial, (math.prod(spatial),)):
        if values.shape[: len(front)] == front and values.ndim <= len(front) + 1 and values.size:
            return values.reshape(spatial + values.shape[len(front) :])
    raise InputError(
        f"y must have an entry for each pixel, in the shape {spatial}, and has {values.shape}."
    )
