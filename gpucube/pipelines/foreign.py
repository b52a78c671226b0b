"""Another library's estimators as a step. They get a tile's valid pixels as a NumPy table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

from gpucube.backends import to_host
from gpucube.backends.host.centres import MISSING
from gpucube.backends.protocol import Array, Backend, Memory, Tile
from gpucube.cube import Cube
from gpucube.engine.bands import probe
from gpucube.engine.pixels import Spectra
from gpucube.engine.results import Pending, Result
from gpucube.engine.steps import Decoded, Mapping
from gpucube.errors import InputError

_TABLES = 3  # of a tile in float64: a guess at what another library needs


def pending(models: tuple[Any, ...], method: str, pixels: Spectra) -> Pending:
    cube, good = pixels.cube, pixels.cube.good_bands
    used = _bands_for(models[0], cube)
    reader = Decoded.of(pixels.decoding(good), good)
    calls = _Calls(models, method, cube, used)
    trial = calls(_example(pixels)[:, used])
    if trial.ndim > 2 or trial.dtype.kind not in "biuf":
        raise InputError(
            f"{method} must give one number or a row of numbers for each pixel, "
            f"and gave {trial.dtype} of shape {trial.shape} for one."
        )
    is_label = method == "predict" and not is_regressor(models[-1]) and trial.dtype.kind != "f"
    step = (_Labels if is_label else _Values)(reader, calls, trial.size)
    name = "class" if is_label else method.replace("_", " ")
    names = name if trial.ndim == 1 else [f"{name} {k + 1}" for k in range(trial.size)]
    return Pending(pixels, step, Result(names))


def _bands_for(model: Any, cube: Cube) -> np.ndarray:
    """All the bands; or the good ones, if the model was fitted to as many."""
    expected, n_good = getattr(model, "n_features_in_", cube.n_bands), int(cube.good_bands.sum())
    if expected not in (cube.n_bands, n_good) or not n_good:
        raise InputError(
            f"The cube has {cube.n_bands} bands, of which {n_good} are good, but "
            f"{type(model).__name__} is expecting {expected} features: pass the same bands."
        )
    return np.ones(cube.n_bands, bool) if expected == cube.n_bands else cube.good_bands


def _example(pixels: Spectra) -> np.ndarray:
    """One spectrum, for the model to show what it gives."""
    sample = probe(pixels, pixels.cube.good_bands)[:1]
    example = np.nan_to_num(sample, nan=1) if len(sample) else np.ones((1, pixels.width))
    return example.astype(pixels.real)


class _Calls:
    """It is no dataclass, so that nothing in it moves to a GPU."""

    def __init__(self, models: tuple[Any, ...], method: str, cube: Cube, used: np.ndarray) -> None:
        self._models, self._method, self._good = models, method, cube.good_bands
        self._bad = np.flatnonzero(used & ~cube.good_bands)
        blank = np.empty((0, cube.n_bands), cube.dtype)
        meaning = Cube(blank, nodata=cube.nodata, scale=cube.scale, offset=cube.offset)
        self._meaning = meaning[..., self._bad]
        is_choice = method == "predict" and is_classifier(models[-1])
        self._classes = _classes(models[-1]) if is_choice else None

    def __call__(self, table: Any) -> np.ndarray:
        for model in self._models[:-1]:
            table = model.transform(table)
        result = getattr(self._models[-1], self._method)(table)
        result = result.toarray() if hasattr(result, "toarray") else np.asarray(result)
        if self._classes is None:
            return result
        classes, codes = self._classes
        return codes[np.searchsorted(classes, result)]

    def table(self, decoded: np.ndarray, stored: Array) -> np.ndarray:
        """Add any bad bands that the model takes, as they are. They make no pixel no-data."""
        if not len(self._bad):
            return decoded
        table = np.empty((len(decoded), len(self._good)), decoded.dtype)
        table[:, self._good] = decoded
        table[:, self._bad] = self._meaning.physical(to_host(stored[:, self._bad]))
        return table


def _classes(model: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """The sorted classes and their labels: whole numbers stay, and others become their place."""
    if isinstance(classes := getattr(model, "classes_", None), list) or classes is None:
        return None  # several outputs, or not fitted
    codes = np.arange(len(classes))
    if classes.dtype.kind in "iuf" and not (classes % 1).any():
        codes = classes.astype(np.int64)
    order = np.argsort(classes)
    return classes[order], _checked(codes[order])


def _checked(labels: np.ndarray) -> np.ndarray:
    if (labels == MISSING).any() or (labels.astype(np.int32) != labels).any():
        raise InputError(
            f"Labels are 32-bit, and {MISSING} marks no-data: number the classes otherwise."
        )
    return labels


@dataclass(frozen=True)
class _Values(Mapping):
    label = "Applying the model"
    needs_table = True
    tile_factor = 8  # each call checks its input, and a forest's visits every tree
    reader: Decoded
    calls: _Calls
    width: int

    def memory(self, backend: Backend) -> Memory:
        return Memory(8 * _TABLES * (len(self.reader.decoding.gain) + self.width))

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        decoded = to_host(self.reader.new(backend, tile, self.reader.decoding.gain.dtype))
        table, valid = self.calls.table(decoded, tile.values), ~np.isnan(decoded[:, 0])
        result = np.full(out.shape, np.nan if out.dtype.kind == "f" else MISSING, out.dtype)
        if valid.any():
            found = self.calls(table if valid.all() else table[valid]).reshape(-1, self.width)
            result[valid] = found if out.dtype.kind == "f" else _checked(found)
        out[...] = backend.xp.asarray(result)


@dataclass(frozen=True)
class _Labels(_Values):
    dtype = np.dtype(np.int32)
