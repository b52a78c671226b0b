"""What all our scikit-learn estimators share."""

import os
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import wraps
from typing import Any, cast

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import estimator_html_repr
from sklearn.utils.validation import check_is_fitted

from gpucube.cube import Cube
from gpucube.engine import saving
from gpucube.engine.agreement import axis_problem, columns_problem, order_problem
from gpucube.engine.bands import usual_size
from gpucube.engine.multiset import open_all
from gpucube.engine.opening import as_cube, as_fitted, for_each, is_multiset, open_spectra
from gpucube.engine.results import Result, check_destinations, deliver, entries_of
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Mapping
from gpucube.errors import InputError


def for_each_cube[Method: Callable[..., Any]](method: Method) -> Method:
    """Let a method for one cube take a list of them, and lists for its `out` parameters."""

    @wraps(method)
    def listed(self: Any, X: Any, **options: Any) -> Any:
        if not is_multiset(X):
            return method(self, as_fitted(X, self), **options)
        cubes = [as_cube(as_fitted(item, self)) for item in X]
        outs = {n: for_each(v, n, len(X), True) for n, v in options.items() if n.endswith("out")}
        everything = [out for places in outs.values() for out in places]
        check_destinations(cubes, everything, options.get("overwrite", False))
        results = [
            method(self, cube, **options | {name: places[k] for name, places in outs.items()})
            for k, cube in enumerate(cubes)
        ]
        is_pair = type(results[0]) is tuple
        return tuple(map(list, zip(*results, strict=True))) if is_pair else results

    return cast(Method, listed)


class Estimator(BaseEstimator):
    backend: str
    memory_limit: int | str | None
    n_jobs: int | None

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model to a file, such as "model.npz", that `gpucube.load` reads anywhere."""
        saving.write(self, path, overwrite)

    def _open(self, X: Any) -> AbstractContextManager[Spectra]:
        return open_spectra(X, self.backend, self.memory_limit, self.n_jobs)

    def _open_all(self, X: Any) -> AbstractContextManager[list[Spectra]]:
        """For methods that look at neighbours, and so keep a list's cubes apart."""
        return open_all(X, self.backend, self.memory_limit, self.n_jobs)

    def _mapped(
        self, X: Any, step_for: Callable[[Spectra], Mapping], result: Result, overwrite: bool
    ) -> Any:
        with self._open(X) as pixels:
            self._check_fitted_on(pixels.cube)
            return deliver(pixels, step_for(pixels), result, overwrite=overwrite)[0]

    def _record(self, pixels: Spectra, good_bands: np.ndarray, cube: Cube | None = None) -> None:
        cube = pixels.cube if cube is None else cube
        self.backend_ = pixels.backend_name
        self.n_features_in_ = len(good_bands)
        self.good_bands_ = good_bands.copy()
        self.wavelengths_ = cube.wavelengths
        self.wavelength_units_ = cube.wavelength_units
        self._usual_size = usual_size(pixels) if self._minds_units else None
        for name in ("_columns", "_band_names"):
            self.__dict__.pop(name, None)
        if cube.kind.columns is not None:
            self._columns = cube.kind.columns
        elif cube.wavelengths is None and cube.band_names is not None:
            self._band_names = cube.band_names

    @property
    def _minds_units(self) -> bool:
        """Whether its results would be wrong for a cube in other units than those of the fit."""
        return getattr(self, "metric", None) not in ("cosine", "angle")

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The bands' names, after a fit to a pandas table."""
        return self._columns.astype(object)

    def _repr_html_(self) -> str:
        from gpucube.plot.models import html

        return estimator_html_repr(self) + html(self)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        drawn = {"text/html": self._repr_html_()} if get_config()["display"] == "diagram" else {}
        return {"text/plain": repr(self), **drawn}

    def _axis(self) -> dict[str, Any]:
        """The ENVI entries that describe the fitted bands."""
        bands = Cube(
            np.empty((0, self.n_features_in_)), self.wavelengths_, good_bands=self.good_bands_
        )
        return entries_of(Cube(bands, wavelength_units=self.wavelength_units_))

    def _on_own_axis(self, out: Any) -> Result:
        """A result that has the fitted bands."""
        check_is_fitted(self, "good_bands_")
        return Result([f"band {band}" for band in range(self.n_features_in_)], out, self._axis())

    def _check_fitted_on(self, cube: Cube) -> None:
        check_is_fitted(self, "good_bands_")
        self._check_bands(cube, self.good_bands_)
        if problem := columns_problem(cube, getattr(self, "_columns", None)):
            raise InputError(
                f"This table has other columns than the model was fitted to, with {problem}: "
                "pass table[model.feature_names_in_]."
            )
        if problem := axis_problem(cube, self.wavelengths_, self.wavelength_units_):
            raise InputError(
                f"This cube has other wavelengths than the model, with {problem}: resample it, or "
                "if they are the same bands, pass Cube(cube, wavelengths=model.wavelengths_)."
            )
        if problem := order_problem(cube, getattr(self, "_band_names", None)):
            raise InputError(
                f"This cube has its bands in another order than the model, with {problem}: "
                "reorder them, as in cube[..., [2, 1, 0, 3]], or correct their names."
            )

    def _check_bands(self, cube: Cube, used: np.ndarray) -> None:
        self._check_width(cube, len(used))
        if (lost := np.flatnonzero(used & ~cube.good_bands)).size:
            raise InputError(
                f"This cube marks {lost.size} bands as bad that the model uses, from band "
                f"{lost[0]} on: fit the model with the same good_bands."
            )

    def _check_width(self, cube: Cube, expected: int) -> None:
        if cube.n_bands != expected:
            raise InputError(
                f"X has {cube.n_bands} features, but {type(self).__name__} is expecting "
                f"{expected} features as input: the last axis must hold the same bands."
            )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.three_d_array = True
        return tags


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    def fit_transform(
        self, X: Any, y: Any = None, *, out: Any = None, overwrite: bool = False
    ) -> Any:
        """Fit, then transform the same pixels. See `transform` for `out` and `overwrite`."""
        return self._fit_transform(X, out, overwrite, y=y)

    def _fit_transform(self, X: Any, out: Any, overwrite: bool, **options: Any) -> Any:
        if is_multiset(X):
            cubes = [as_cube(item) for item in X]
            check_destinations(cubes, for_each(out, "out", len(X), True), overwrite)
            return self.fit(cubes, **options).transform(cubes, out=out, overwrite=overwrite)
        with self._open(X) as pixels:
            check_destinations([pixels.cube], [out], overwrite)
            pixels.expect_passes(are_few=True)
            return self.fit(pixels, **options)._transform(pixels, out, overwrite)

    @for_each_cube
    def transform(self, X: Any, *, out: Any = None, overwrite: bool = False) -> Any:
        """Compute the (..., outputs) result of every pixel, and NaN for no-data.

        Parameters
        ----------
        X : Cube, path or (..., bands) array
            A list of them gives a list, and takes one as `out`. Dask's give a lazy array.
        out : array or path, optional
            An array to fill, or a file to stream to (.hdr, .tif, .zarr or .npy), which comes back
            as a Cube.
        overwrite : bool, default False
            Whether `out` may replace an existing file.
        """
        with self._open(X) as pixels:
            return self._transform(pixels, out, overwrite)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def warn_unconverged(model: Any) -> None:
    if model.stop_reason_ == "max_iter":
        name = type(model).__name__
        message = f"{name} had not converged after {model.max_iter} iterations: raise max_iter."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
