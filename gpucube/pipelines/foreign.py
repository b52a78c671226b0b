"""Another library's estimators as a step. They get a tile's valid pixels as a NumPy table."""

import time
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

from gpucube.backends import to_host
from gpucube.backends.host.centres import MISSING
from gpucube.backends.protocol import Array, Backend, Memory, Tile
from gpucube.cube import Cube
from gpucube.engine.agreement import axis_problem, columns_problem, order_problem
from gpucube.engine.bands import probe
from gpucube.engine.results import Pending, Result
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Decoded, Mapping
from gpucube.errors import InputError
from gpucube.metadata.names import axis_in, wavelengths_or_none

_TABLES = 3  # of a tile in float64: a guess at what another library needs
_TRIAL_PIXELS, _SECONDS_FOR_A_TILE = 64, 0.5
_TREES, _CUTS = 32, 32  # a few thresholds could all lie in dark bands
_SPECTRA = (
    *("support_vectors_", "cluster_centers_", "centroids_", "means_", "theta_"),
    *("mean_", "center_", "data_max_", "max_abs_"),
)


def pending(models: tuple[Any, ...], method: str, pixels: Spectra) -> Pending:
    good = _checked_bands(models[0], pixels.cube)
    reader, calls = Decoded.of(pixels.decoding(good), good), _Calls(models, method, pixels.real)
    example = _example(pixels)
    try:
        trial = calls(example)
    except (TypeError, ValueError):  # some models take only the precision that they were fitted in
        calls = _Calls(models, method, np.float32 if pixels.real == np.float64 else np.float64)
        trial = calls(example)
    if trial.ndim > 2 or trial.dtype.kind not in "biuf":
        raise InputError(
            f"{method} must give one number or a row of numbers for each pixel, "
            f"and gave {trial.dtype} of shape {trial.shape} for one."
        )
    is_label = method == "predict" and not is_regressor(models[-1]) and trial.dtype.kind != "f"
    step = (_Labels if is_label else _Values)(
        reader, calls, _most_pixels(calls, example, pixels.count), trial.size
    )
    name = "class" if is_label else method.replace("_", " ")
    names = name if trial.ndim == 1 else [f"{name} {k + 1}" for k in range(trial.size)]
    return Pending(pixels, step, Result(names))


def usual_size(model: Any) -> float | None:
    """How large the values of its fit were, if it keeps spectra or thresholds that show it."""
    kept: list[Any]
    if isinstance(forest := getattr(model, "estimators_", None), list):
        trees = [own.tree_ for own in forest[:_TREES] if hasattr(own, "tree_")]
        cuts = np.concatenate([[], *(tree.threshold[tree.feature >= 0] for tree in trees)])
        kept = [cuts] if len(cuts) >= _CUTS else []
    else:
        kept = [getattr(model, name, None) for name in _SPECTRA]
    for values in (own for own in kept if isinstance(own, np.ndarray) and own.size):
        if values.mean() > 0.9 * np.abs(values).mean():  # the means of signed data say nothing
            return float(np.quantile(values.max(axis=-1), 0.75) + _spread(model))
    return None


def _spread(model: Any) -> float:
    """In sparse counts, single values are far above the means."""
    found = (getattr(model, name, None) for name in ("var_", "explained_variance_"))
    return max((own.max() ** 0.5 for own in found if isinstance(own, np.ndarray)), default=0.0)


def _checked_bands(model: Any, cube: Cube) -> np.ndarray:
    expected, n_good = getattr(model, "n_features_in_", cube.n_bands), int(cube.good_bands.sum())
    if not expected == n_good == cube.n_bands:
        raise InputError(
            f"The cube has {cube.n_bands} bands, of which {n_good} are good, but "
            f"{type(model).__name__} is expecting {expected} features: fit it to the good ones, "
            "as in table[:, cube.good_bands]."
        )
    if (names := getattr(model, "feature_names_in_", None)) is not None:
        axis, units = axis_in(names := names.astype(str))
        known = wavelengths_or_none(axis) if np.isfinite(axis).all() else None
        problem = columns_problem(cube, names) or axis_problem(cube, known, units)
        if problem := problem or order_problem(cube, names):
            raise InputError(
                f"This cube has other bands than {type(model).__name__} was fitted to, with "
                f"{problem}: reorder or resample them or, if they are the same, pass a plain array."
            )
    return cube.good_bands


def _example(pixels: Spectra) -> np.ndarray:
    """One spectrum, for the model to show what it gives."""
    sample = probe(pixels, pixels.cube.good_bands)[:1]
    return np.nan_to_num(sample, nan=1) if len(sample) else np.ones((1, pixels.width))


def _most_pixels(calls: "_Calls", example: np.ndarray, n_pixels: int) -> int:
    """How many the model takes in a moment. Ctrl-C has to wait for one call."""
    if n_pixels <= _TRIAL_PIXELS:
        return _TRIAL_PIXELS
    seconds = []
    for count in (1, _TRIAL_PIXELS):
        start = time.perf_counter()
        calls(example.repeat(count, axis=0))
        seconds.append(time.perf_counter() - start)
    trials = _SECONDS_FOR_A_TILE / max(seconds[1] - seconds[0], 1e-6)
    return _TRIAL_PIXELS << max(0, int(np.log2(trials)))


class _Calls:
    """It is no dataclass, so that nothing in it moves to a GPU."""

    def __init__(self, models: tuple[Any, ...], method: str, dtype: Any) -> None:
        self._models, self._method, self._dtype = models, method, dtype
        is_choice = method == "predict" and is_classifier(models[-1])
        self._classes = _classes(models[-1]) if is_choice else None

    def __call__(self, table: Any) -> np.ndarray:
        table = table.astype(self._dtype, copy=False)
        if (names := getattr(self._models[0], "feature_names_in_", None)) is not None:
            table = import_module("pandas").DataFrame(table, columns=names, copy=False)
        for model in self._models[:-1]:
            table = model.transform(table)
        result = getattr(self._models[-1], self._method)(table)
        if isinstance(result, list):
            raise InputError(f"{self._method} gives a table for each output: use a model for each.")
        result = result.toarray() if hasattr(result, "toarray") else np.asarray(result)
        if self._classes is None:
            return result
        classes, codes = self._classes
        return codes[np.searchsorted(classes, result)]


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
    tile_factor = 8  # each call checks its input, and a forest's visits every tree
    reader: Decoded
    calls: _Calls
    most_pixels: int = field()
    width: int

    def memory(self, backend: Backend) -> Memory:
        return Memory(8 * _TABLES * (len(self.reader.decoding.gain) + self.width))

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        table = to_host(self.reader.new(backend, tile, self.reader.decoding.gain.dtype))
        valid = ~np.isnan(table[:, 0])
        result = np.full(out.shape, np.nan if out.dtype.kind == "f" else MISSING, out.dtype)
        if valid.any():
            found = self.calls(table if valid.all() else table[valid]).reshape(-1, self.width)
            result[valid] = found if out.dtype.kind == "f" else _checked(found)
        out[...] = backend.xp.asarray(result)


@dataclass(frozen=True)
class _Labels(_Values):
    dtype = np.dtype(np.int32)
