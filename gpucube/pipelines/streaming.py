"""Streams a cube through a fitted model, or through a chain of them, in one pass."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import numpy as np

from gpucube.cube import Cube
from gpucube.engine.bands import has_pixels_of, loss_in, lost_bands, usual_size
from gpucube.engine.estimator import Estimator, for_each_cube
from gpucube.engine.opening import as_cube, open_spectra
from gpucube.engine.parameters import check_real
from gpucube.engine.results import LATER, Pending, deliver
from gpucube.engine.spectra import Spectra
from gpucube.errors import InputError
from gpucube.pipelines import foreign
from gpucube.pipelines.models import load, steps_of

_OTHER_UNITS = 30  # times: beyond what dark and bright scenes differ by, and below percent
METHODS = (
    "predict",
    "transform",
    "predict_proba",
    "predict_log_proba",
    "decision_function",
    "score_samples",
    "residual",
)


def apply(
    model: Any,
    cube: Any,
    out: Any = None,
    *,
    method: str | None = None,
    scale: float | None = None,
    overwrite: bool = False,
    backend: str | None = None,
    memory_limit: int | str | None = None,
    n_jobs: int | None = None,
) -> Any:
    """Give each pixel a fitted model's result, tile by tile: NaN, or the label -2, for no-data.

    Parameters
    ----------
    model : estimator, Pipeline or path of a saved one
        gpucube's, scikit-learn's, or a chain of both. No step's whole result is stored.
    cube : Cube, path or (..., bands) array
        A list of them gives a list, and takes one as `out`. Dask's give a lazy array.
    out : array or path, optional
        An array to fill, or a file to stream to, which comes back as a Cube.
    method : str, optional
        Which of the last step's methods to call. By default `predict`, or else `transform`.
    scale : float, optional
        Multiplies the cube, to bring it to the units of the fit. Without it, a cube whose values
        are over 30 times larger or smaller is refused. 1 takes it as it is.
    overwrite : bool, default False
    backend, memory_limit, n_jobs : optional
        By default those of the first of gpucube's estimators in the model. Without one, the CPU.
    """
    model = load(model) if isinstance(model, str | os.PathLike) else model
    chain = Chain(model, method, backend, memory_limit, n_jobs, scale)
    return chain.apply(cube, out=out, overwrite=overwrite)


class Chain:
    def __init__(
        self,
        model: Any,
        method: str | None,
        backend: Any,
        memory_limit: Any,
        n_jobs: Any,
        scale: float | None = None,
    ) -> None:
        check_real("scale", scale, or_none=True, least=np.finfo(float).tiny)
        self._scale = scale
        if not (steps := steps_of(model)):
            raise InputError("The model has no step: pass a fitted estimator or Pipeline.")
        self.last, self.method = steps[-1], _method(steps[-1], method)
        self._n_features = getattr(steps[0], "n_features_in_", None)
        self.feature_names_in_ = getattr(steps[0], "feature_names_in_", None)
        # scikit-learn's steps pass their tables on to each other as they are.
        self._stages: list[Any] = []
        for is_ours, group in groupby(steps, lambda step: isinstance(step, Estimator)):
            together = tuple(group)
            self._stages += together if is_ours else [together]
        first = next((step for step in steps if isinstance(step, Estimator)), None)
        own = (first.backend, first.memory_limit, first.n_jobs) if first else ("numpy", None, None)
        given = backend, memory_limit, n_jobs
        self.settings: list[Any] = [b if a is None else a for a, b in zip(given, own, strict=True)]

    @for_each_cube
    def apply(self, X: Any, *, out: Any, overwrite: bool) -> Any:
        with self.pending(as_cube(X)) as work:
            result = work.result._replace(out=out)
            return deliver(work.pixels, work.step, result, overwrite=overwrite)[0]

    @contextmanager
    def pending(self, cube: Cube) -> Iterator[Pending]:
        if (self._n_features or 0) < cube.good_bands.sum():
            with open_spectra(cube, *self.settings) as pixels:
                cube = Cube(cube, good_bands=~lost_bands(pixels))
        if self._n_features == cube.good_bands.sum() < cube.n_bands:
            cube = cube[..., cube.good_bands]
        if self._scale not in (None, 1):
            cube = Cube(cube, scale=cube.scale * self._scale, offset=cube.offset * self._scale)
        with open_spectra(cube, *self.settings) as pixels:
            yield self.planned(pixels, has_values=True)

    def planned(self, pixels: Spectra, has_values: bool = False) -> Pending:
        """The first stage that minds the units checks them. The later ones get its results."""
        check_units = has_values and self._scale is None
        for k, stage in enumerate(self._stages, 1):
            is_last = k == len(self._stages)
            work = _pending(stage, self.method if is_last else "transform", pixels)
            if has_values and (k == 1 or pixels.width == self._n_features):
                used = np.full(pixels.width, isinstance(stage, tuple))
                used = getattr(stage, "good_bands_", used)
                if len(used) == pixels.width and used.any() and (loss := loss_in(pixels, used)):
                    raise InputError(loss)
            if check_units and (fitted := _fitted_size(stage)):
                _check_units(pixels, fitted)
                check_units = False
            if not is_last:
                pixels = work.pixels.through(work.step, work.result.described)
        return work


def _fitted_size(stage: Any) -> float | None:
    if isinstance(stage, tuple):
        return foreign.usual_size(stage[0])
    return getattr(stage, "_usual_size", None)


def _check_units(pixels: Spectra, fitted: float) -> None:
    ratio = (usual_size(pixels) or fitted) / fitted
    if ratio > _OTHER_UNITS or (ratio < 1 / _OTHER_UNITS and not has_pixels_of(pixels, fitted)):
        raise InputError(
            f"This cube's values are about {ratio:.2g} times those that the model was fitted to, "
            f"so it seems to be in other units: pass the factor, as in "
            f"scale={10.0 ** -round(math.log10(ratio)):g}, or scale=1 to take it as it is."
        )


def _pending(stage: Any, method: str, pixels: Spectra) -> Pending:
    if isinstance(stage, tuple):
        return foreign.pending(stage, method, pixels)
    if _method(stage, method) == "transform":  # past scikit-learn's wrapper for `set_output`
        return stage._transform(pixels, LATER, False)
    return getattr(stage, method)(pixels, out=LATER)


def _method(model: Any, wanted: str | None) -> str:
    offered = [name for name in METHODS if hasattr(model, name)]
    if not offered:
        raise InputError(
            f"A {type(model).__name__} can neither predict nor transform: pass a fitted model "
            "first, and then the cube."
        )
    if wanted not in (None, *offered):
        raise InputError(
            f"method must be {' or '.join(offered)} for {type(model).__name__}, not {wanted!r}."
        )
    return wanted or offered[0]
