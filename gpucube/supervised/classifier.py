"""What classifiers share: their labels, and for most, probabilities from scores."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from gpucube.backends import is_dask, to_host
from gpucube.backends.host.centres import MISSING
from gpucube.backends.protocol import Array, Backend, Memory, Tile
from gpucube.cluster.space import Relabelled
from gpucube.engine.estimator import Estimator, for_each_cube
from gpucube.engine.labels import sizes_of
from gpucube.engine.moments import Moments
from gpucube.engine.parameters import numbers
from gpucube.engine.results import Result
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Mapping, Then
from gpucube.engine.tables import softmax
from gpucube.engine.weights import image_of_weights
from gpucube.errors import InputError
from gpucube.interop.kinds import Shared
from gpucube.supervised.targets import Classes, classes_in


class Classifier(ClassifierMixin, Estimator, ABC):
    unlabelled: Any
    classes_: np.ndarray

    @abstractmethod
    def _places(self, pixels: Spectra) -> Mapping:
        """Each pixel's place in `classes_`; -2 for no-data, and -1 if it is rejected."""

    @for_each_cube
    def predict(self, X: Any, *, out: Any = None, overwrite: bool = False) -> Any:
        """Each pixel's class, as int32, and -2 for no-data. See `transform` for `out`.

        Classes that are text come as text, on the host. `out` takes their places in `classes_`.
        """
        check_is_fitted(self, "good_bands_")
        if self.classes_.dtype.kind != "U":
            table = self.classes_
            return self._mapped(
                X, lambda p: Relabelled.of(self._places(p), table), Result("class", out), overwrite
            )
        if out is not None:
            return self._mapped(X, self._places, Result("class", out), overwrite)
        with self._open(X) as pixels:
            self._check_fitted_on(cube := pixels.cube)
            names, step = np.append(self.classes_, [str(MISSING), "-1"]), self._places(pixels)
            if is_dask(lazy := pixels.lazy(step)):
                text = lazy[..., 0].map_blocks(names.take, meta=names[:0])
            else:
                text = names[cube.order.image(pixels.collect(step)[:, 0])]
        return (
            text
            if isinstance(cube.kind, Shared)
            else cube.kind.wrap(text, {"band names": ["class"]})
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the labelled, valid pixels whose class it predicts."""
        with self._open(X) as pixels:
            self._check_fitted_on(cube := pixels.cube)
            names, truth = classes_in(y, cube, self.unlabelled)
            if (names.dtype.kind == "U") != (self.classes_.dtype.kind == "U"):
                raise InputError("y must be text if classes_ is, and numbers if not.")
            given = {name: k for k, name in enumerate(names.tolist())}
            places = np.array([*(given.get(name, -1) for name in self.classes_.tolist()), -1, -1])
            truth, right, total = cube.order.flat(truth), 0.0, 0.0
            weights = image_of_weights(sample_weight, cube)[0]
            weights = (
                np.broadcast_to(1.0, truth.shape) if weights is None else cube.order.flat(weights)
            )
            for rows, tile in pixels.each(self._places(pixels)):
                found = to_host(tile)[:, 0]
                counted = weights[rows] * ((truth[rows] >= 0) & (found != MISSING))
                right, total = (
                    right + counted @ (places[found] == truth[rows]),
                    total + counted.sum(),
                )
        return float(right / total) if total else np.nan

    def _keep_classes(self, classes: Classes, counts: np.ndarray) -> np.ndarray:
        """A class whose pixels are all no-data is none. Return flags for the others."""
        if not (present := counts > 0).any():
            raise InputError("No labelled pixel is valid: check y, nodata, valid and good_bands.")
        self.classes_, self.class_counts_ = classes.names[present], counts[present].astype(np.int64)
        self.n_samples_ = int(counts.sum())
        self.n_excluded_ = int(sizes_of(classes.places, len(counts)).sum()) - self.n_samples_
        return present


class Probabilistic(Classifier, ABC):
    priors: Any

    @abstractmethod
    def _log_joint(self, pixels: Spectra) -> Mapping:
        """The logarithm of each class's posterior, up to a number for each pixel."""

    def _after(self, pixels: Spectra, second: Mapping) -> Mapping:
        return Then.of(self._log_joint(pixels), second, pixels.real)

    def _places(self, pixels: Spectra) -> Mapping:
        return self._after(pixels, _Likeliest())

    @for_each_cube
    def predict_proba(self, X: Any, *, out: Any = None, overwrite: bool = False) -> Any:
        """Each pixel's (..., classes) posterior probabilities."""
        result = self._by_class("probability of", out)
        step = _Posteriors(len(result.names), False)
        return self._mapped(X, lambda pixels: self._after(pixels, step), result, overwrite)

    @for_each_cube
    def predict_log_proba(self, X: Any, *, out: Any = None, overwrite: bool = False) -> Any:
        """Their logarithms."""
        result = self._by_class("log probability of", out)
        step = _Posteriors(len(result.names), True)
        return self._mapped(X, lambda pixels: self._after(pixels, step), result, overwrite)

    @for_each_cube
    def decision_function(self, X: Any, *, out: Any = None, overwrite: bool = False) -> Any:
        """Each class's score; or of two classes, the log odds of the second."""
        result = self._by_class("score of", out)
        if len(result.names) != 2:
            return self._mapped(X, self._log_joint, result, overwrite)
        return self._mapped(
            X, lambda p: self._after(p, _Odds()), Result("log odds", out), overwrite
        )

    def _by_class(self, words: str, out: Any) -> Result:
        check_is_fitted(self, "good_bands_")
        return Result([f"{words} {name}" for name in class_names(self.classes_)], out)

    def _keep_moments(
        self, classes: Classes, parts: list[Moments], fewest: int = 2
    ) -> list[Moments]:
        """Settle the classes and their priors, and return the moments of those that there are."""
        present = self._keep_classes(classes, np.array([part.count for part in parts]))
        if present.sum() < fewest:
            raise InputError("The valid pixels have only one class: label at least two.")
        shares = self.class_counts_.astype(float)
        if self.priors is not None:
            is_named = hasattr(self.priors, "loc") and set(classes.names) <= set(self.priors.index)
            priors = self.priors.loc[classes.names] if is_named else self.priors
            shares = numbers(priors, "priors", present.shape)[present]
        if not (shares.min() >= 0 and shares.sum() > 0):
            raise InputError("priors must be numbers from 0 up, and not all 0.")
        self.priors_ = shares / shares.sum()
        return [part for part in parts if part.count]

    def _log_priors(self) -> np.ndarray:
        return np.where(self.priors_ > 0, np.log(self.priors_.clip(1e-300)), -np.inf)


def class_names(classes: np.ndarray) -> list[str]:
    return list(map(str, classes.astype(np.int64) if classes.dtype.kind == "f" else classes))


@dataclass(frozen=True)
class _Likeliest(Mapping):
    width = 1
    dtype = np.dtype(np.int32)

    def memory(self, backend: Backend) -> Memory:
        return Memory(32)

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        first = tile.values[:, 0]
        out[:, 0] = backend.xp.where(first == first, tile.values.argmax(axis=1), MISSING)


@dataclass(frozen=True)
class _Posteriors(Mapping):
    width: int
    as_logarithms: bool

    def memory(self, backend: Backend) -> Memory:
        return Memory(48, 1 << 17)

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        out[...] = tile.values
        if self.as_logarithms:
            out -= softmax(backend.xp, tile.values)[:, None]
        else:
            softmax(backend.xp, out)


@dataclass(frozen=True)
class _Odds(Mapping):
    width = 1

    def memory(self, backend: Backend) -> Memory:
        return Memory(8)

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        out[:, 0] = tile.values[:, 1] - tile.values[:, 0]
