"""Models in files: JSON and plain arrays in a zip. docs/pipelines.md describes the format."""

import dataclasses
import inspect
import json
import math
import os
import zipfile
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from gpucube.backends import to_host
from gpucube.cube import Cube
from gpucube.engine.shapes import check_shapes
from gpucube.errors import FormatError, InputError, cause_of
from gpucube.io import output
from gpucube.version import __version__

VERSION = 1
_FORMAT, _TREE = "gpucube model", "model.json"
_CLASSES: dict[str, Any] = {"Cube": Cube}
# What a file means if it was saved before the parameter existed.
_UNSTATED = {"Despike": {"method": "narrow"}}
_AXIS = ("wavelengths", "wavelength_units", "fwhm", "band_names", "good_bands")
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),  # what zipfile raises
    *(LookupError, ValueError, TypeError, AttributeError),
)


def storable[T](cls: T) -> T:
    """Let files name this class. Its name and fields are then part of the format."""
    _CLASSES[cls.__name__] = cls  # type: ignore[attr-defined]
    return cls


def write(model: Any, path: str | os.PathLike[str], overwrite: bool) -> None:
    arrays: dict[str, np.ndarray] = {}
    stamp = {"format": _FORMAT, "version": VERSION, "gpucube": __version__}
    text = json.dumps(stamp | {"model": _encoded(model, "", arrays)}, indent=1, allow_nan=False)
    with (
        output.drafted([Path(path).expanduser()], (), overwrite) as (draft,),
        zipfile.ZipFile(draft, "w") as archive,
    ):
        archive.writestr(zipfile.ZipInfo(_TREE), text)  # with no date: one model, one file
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read(path: str | os.PathLike[str]) -> Any:
    path = Path(path).expanduser()
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _from_archive(archive, path)
        except FormatError:
            raise
        except _DAMAGE as error:
            raise FormatError(
                f"{path} is damaged, or is no model that gpucube saved ({cause_of(error)}): "
                "copy it again, or save it again with model.save."
            ) from None


def _from_archive(archive: zipfile.ZipFile, path: Path) -> Any:
    tree = json.loads(archive.read(_TREE))
    if tree["format"] != _FORMAT or tree["version"] < 1:
        raise ValueError("it names another format")
    if tree["version"] > VERSION:
        raise _too_new(path, f"has version {tree['version']} of the format")
    if member := archive.testzip():
        raise ValueError(f"{member} fails its checksum")

    def array(name: str) -> np.ndarray:
        with archive.open(f"{name}.npy") as member:
            return np.lib.format.read_array(member, allow_pickle=False)

    def kind(name: str, parameters: Any) -> Any:
        if name not in _CLASSES:
            raise _too_new(path, f"holds a {name}")
        if unknown := set(parameters) - set(inspect.signature(_CLASSES[name]).parameters):
            raise _too_new(path, f"gives {name} the parameter {min(unknown)}")
        return _CLASSES[name]

    if not isinstance(model := _decoded(tree["model"], array, kind), BaseEstimator):
        raise ValueError("it holds no estimator")
    return model


def _too_new(path: Path, why: str) -> FormatError:
    return FormatError(f"{path} {why}, which gpucube {__version__} does not know: upgrade gpucube.")


def _encoded(value: Any, place: str, arrays: dict[str, np.ndarray]) -> Any:
    def each(items: Any) -> dict[Any, Any]:
        return {key: _encoded(item, f"{place}.{key}".lstrip("."), arrays) for key, item in items}

    if value is None or isinstance(value, str) or type(value) in (bool, int):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if type(value) is float:
        return value if math.isfinite(value) else {"float": str(value)}
    if isinstance(value, Pipeline):
        return {"class": "Pipeline", "parameters": each([("steps", value.steps)]), "state": {}}
    if (spectra := _with_axis(value)) is not None:
        parts = [("array", np.asarray(spectra)), *((n, getattr(spectra, n)) for n in _AXIS)]
        return {"class": "Cube", "parameters": each(parts), "state": {}}
    if _CLASSES.get(name := type(value).__name__) is type(value) is not Cube:
        parameters, state = _fields(value)
        return {"class": name, "parameters": each(parameters.items()), "state": each(state.items())}
    if isinstance(value, list | tuple | range):
        items = list(each(enumerate(value)).values())
        return {"tuple": items} if isinstance(value, tuple) else items
    if isinstance(value, Mapping):
        return {"dict": _encoded([list(pair) for pair in value.items()], place, arrays)}
    if isinstance(value, np.dtype):
        return {"dtype": value.str}
    if isinstance(value, np.random.RandomState):
        return {"random state": _encoded(value.get_state(), place, arrays)}
    if hasattr(value, "__array__") and (array := _plain(value)).dtype != object:
        arrays[place] = array
        return {"scalar" if isinstance(value, np.generic) else "array": place}
    raise _unsavable(value, place)


def _with_axis(value: Any) -> Cube | None:
    """Spectra that a user gave with their wavelengths or names must be paired by those again."""
    if isinstance(value, Cube) or hasattr(value, "dims") or hasattr(value, "columns"):
        with suppress(InputError):
            if (cube := Cube(value)).wavelengths is not None or cube.band_names is not None:
                return cube
    return None


def _fields(value: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """What its class is called with, and what it holds besides."""
    if isinstance(value, BaseEstimator):
        parameters = value.get_params(deep=False)
        return parameters, {k: v for k, v in vars(value).items() if k not in parameters}
    names = getattr(value, "_fields", None) or [field.name for field in dataclasses.fields(value)]
    return {name: getattr(value, name) for name in names}, {}


def _plain(value: Any) -> np.ndarray:
    return to_host(np.ma.filled(value.astype(float), np.nan) if np.ma.is_masked(value) else value)


def _unsavable(value: Any, place: str) -> InputError:
    what = "a Python function" if callable(value) else f"a {type(value).__name__}"
    return InputError(
        f"{place or 'The model'} is {what}, and a file holds only gpucube's own estimators and "
        "plain data: leave it out, or use pickle."
    )


def _decoded(node: Any, array: Callable[[str], np.ndarray], kind: Callable[..., Any]) -> Any:
    def each(items: dict[str, Any]) -> dict[str, Any]:
        return {name: _decoded(item, array, kind) for name, item in items.items()}

    match node:
        case list():
            return [_decoded(item, array, kind) for item in node]
        case {"class": name, "parameters": parameters, "state": state}:
            value = kind(name, parameters)(**_UNSTATED.get(name, {}) | each(parameters))
            if state:
                vars(value).update(each(state))
                check_shapes(value)
            return value
        case {"array": name}:
            return array(name)
        case {"scalar": name}:
            return array(name)[()]
        case {"float": text}:
            return float(text)
        case {"dtype": text}:
            return np.dtype(text)
        case {"tuple": items}:
            return tuple(_decoded(items, array, kind))
        case {"dict": pairs}:
            return dict(_decoded(pairs, array, kind))
        case {"random state": state}:
            random = np.random.RandomState()
            random.set_state(_decoded(state, array, kind))
            return random
        case dict():
            raise ValueError("it holds an unknown kind of value")
    return node
