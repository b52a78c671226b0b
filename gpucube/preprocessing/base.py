"""What all preprocessing shares: choosing the bands, and giving an array or a lazy cube."""

import copy
import os
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from gpucube.backends.protocol import real_dtype
from gpucube.cube import Cube, identities
from gpucube.engine.bands import choose_bands, empty_bands
from gpucube.engine.deferred import Computation, Recipe, whole
from gpucube.engine.estimator import Transformer, for_each_cube
from gpucube.engine.joined import with_axis
from gpucube.engine.opening import as_cube, is_multiset, open_spectra
from gpucube.engine.results import Result, deliver, entries_of, is_path
from gpucube.engine.spectra import Spectra
from gpucube.errors import InputError
from gpucube.io import output
from gpucube.lazy import LazyView
from gpucube.metadata.axis import breaks


class Plan(NamedTuple):
    bands: Cube  # of no pixels, with the result's axis and good bands
    recipe: Recipe
    derivative: int | None = None  # as in a `Computation`
    only_scales: bool = False


class Preprocessor(Transformer, ABC):
    """It works without `fit`, which settles the empty bands and the spectral axis for good."""

    def _check_parameters(self) -> None:
        pass

    def _change(self, **parameters: Any) -> None:
        """Set parameters, and keep the fitted bands."""
        self.set_params(**parameters)

    def _needed(self, cube: Cube) -> np.ndarray:
        """The bands that matter: no-data in others costs no pixel."""
        return cube.good_bands

    @abstractmethod
    def _plan(self, cube: Cube) -> Plan:
        """`cube.good_bands` are those to use."""

    def _study(self, pixels: Spectra, cube: Cube, is_fit: bool) -> None:
        """Note what the plan needs of the pixels. Without `fit`, a copy does that for each call."""

    def _learn(self, cube: Cube) -> None:
        pass

    _minds_units = False  # the model after it does, if its results keep the cube's units

    def fit(self, X: Any, y: Any = None) -> Self:
        """Choose the bands to use, on a Cube, a path, an array or a list of them."""
        self._check_parameters()
        X = [as_cube(item) for item in X] if is_multiset(X) else X
        with self._open(X) as pixels:
            cube = self._with_axis(pixels.cube)
            self._record(pixels, choose_bands(pixels, self._needed(cube)), cube)
            self._study(pixels, self._as_fitted(cube), is_fit=True)
        lead = self._with_axis(with_axis(X)) if is_multiset(X) else cube
        self._learn(lead := Cube(lead, good_bands=self.good_bands_))
        self._n_features_out = self._plan(lead).bands.n_bands
        return self

    def fit_transform(
        self, X: Any, y: Any = None, *, out: Any = None, overwrite: bool = False
    ) -> Any:
        """Fit, then transform the same pixels."""
        return self.fit(X).transform(X, out=out, overwrite=overwrite)

    def transform(self, X: Any, *, out: Any = None, overwrite: bool = False) -> Any:
        """Process each spectrum. Bad bands and no-data are NaN.

        Parameters
        ----------
        X : Cube, path or (..., bands) array, or a list of them
            An array gives an array. A Cube or a path gives a lazy Cube, unless there is `out`.
        out : array or path, optional
            An array to fill, or a file to stream to, which comes back as a Cube.
        overwrite : bool, default False
        """
        if is_multiset(X) and out is None:
            return [self.transform(item) for item in X]
        if out is None and isinstance(X, Cube | str | os.PathLike):
            return self._deferred(as_cube(X))
        return self._now(X, out=out, overwrite=overwrite)

    @for_each_cube
    def _now(self, X: Any, *, out: Any, overwrite: bool) -> Any:
        with self._open(X) as pixels:
            return self._transform(pixels, out, overwrite)

    def _transform(self, pixels: Spectra, out: Any, overwrite: bool) -> Any:
        output.check_free(
            output.files_of(Path(out)) if is_path(out) else [], identities(self._files()), True
        )
        bands, recipe, *_ = self._planned(pixels.cube, nullcontext(pixels))
        numbered = [f"band {k}" for k in range(bands.n_bands)]
        names = numbered if bands.band_names is None else bands.band_names.tolist()
        result = Result(names, out, entries_of(bands))
        return deliver(pixels, recipe(pixels, whole(pixels.cube)), result, overwrite=overwrite)[0]

    def _deferred(self, cube: Cube) -> Cube:
        bands, recipe, derivative, only_scales = self._planned(cube, self._open(cube))
        if cube.blocks is None:
            settings = {name: getattr(self, name) for name in ("backend", "memory_limit", "n_jobs")}
            shape, real = (*cube.shape[:-1], bands.n_bands), real_dtype(cube.tile_dtype)
            opening = partial(open_spectra, **settings)
            values = LazyView(
                Computation(cube, recipe, shape, real, opening, derivative, only_scales)
            )
        else:
            with self._open(cube) as pixels:
                values = pixels.lazy(recipe(pixels, whole(cube)))
        return Cube(
            cube.with_bands(values, bands),
            valid=cube.valid,
            labels=cube.labels,
            paths=self._files(),
        )

    def _planned(self, cube: Cube, opening: AbstractContextManager[Spectra]) -> Plan:
        self._check_parameters()
        step = self
        if not hasattr(self, "good_bands_"):  # then an empty band must not cost every pixel
            with opening as pixels:
                cube = Cube(cube, good_bands=~empty_bands(pixels))
                (step := copy.copy(self))._study(pixels, self._as_fitted(cube), is_fit=False)
        plan = step._plan(used := self._as_fitted(cube))
        if used.wavelengths is None:
            axis = Cube(plan.bands, cube.wavelengths, wavelength_units=cube.wavelength_units)
            return plan._replace(bands=axis)
        return plan

    def _files(self) -> list[Path]:
        """Those that it reads besides the cube's."""
        return []

    def _with_axis(self, cube: Cube) -> Cube:
        """With the wavelengths that a parameter gives to plain arrays."""
        given = getattr(self, "wavelengths", None)
        return cube if given is None or cube.wavelengths is not None else Cube(cube, given)

    def _as_fitted(self, cube: Cube) -> Cube:
        """With the fitted bands and the fitted axis: none, if the fit had none."""
        if not hasattr(self, "good_bands_"):
            cube = self._with_axis(cube)
            if not (needed := self._needed(cube)).any():
                raise InputError("Every band is marked as bad: check good_bands.")
            return Cube(cube, good_bands=needed)
        self._check_fitted_on(cube)
        cube = Cube(cube, good_bands=self.good_bands_, wavelength_units=self.wavelength_units_)
        cube.wavelengths = self.wavelengths_
        return cube

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


def bands_of(cube: Cube) -> Cube:
    """A cube of no pixels with the same bands."""
    return Cube(np.empty((0, 1))).with_bands(np.empty((0, cube.n_bands)), cube)


def axis_of(cube: Cube) -> np.ndarray:
    """The wavelengths of the good bands, or else their numbers."""
    if cube.wavelengths is None:
        return np.flatnonzero(cube.good_bands).astype(float)
    if not np.isfinite(axis := cube.wavelengths[cube.good_bands]).all():
        raise InputError("A good band's wavelength is no number: correct it, or mark it as bad.")
    return axis


def stretches_of(cube: Cube) -> tuple[range, ...]:
    """The runs of good bands, counted among those, between the axis' gaps and reversals."""
    axis = axis_of(cube)
    edges = [0, *breaks(axis).tolist(), len(axis)]
    return tuple(map(range, edges, edges[1:]))
