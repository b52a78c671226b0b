"""What the methods share whose scores are weighted sums of the bands."""

from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpucube.cube import Cube
from gpucube.engine.bands import widened
from gpucube.engine.estimator import Estimator, Transformer, for_each_cube
from gpucube.engine.moments import Moments
from gpucube.engine.results import Result, deliver
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Affine, Mapping, Projection, Residual, Then, WithResidual
from gpucube.errors import InputError


class Linear(Transformer):
    """Scores are `(pixel - mean_) @ _weights`, and stand for `mean_ + scores @ _shapes`."""

    _score_name: ClassVar[str]

    def _settle(
        self, good: np.ndarray, mean: np.ndarray, weights: np.ndarray, shapes: np.ndarray
    ) -> None:
        """Take (good bands, scores) weights and (scores, good bands) shapes."""
        self.mean_ = widened(mean, good, np.nan)
        self._weights, self._shapes = widened(weights.T, good, 0.0).T, widened(shapes, good, 0.0)
        self.n_components_ = self._n_features_out = len(shapes)

    def _record_moments(self, pixels: Spectra, moments: Moments, cube: Cube | None = None) -> None:
        self._record(pixels, moments.good_bands, cube)
        self.n_samples_, self.n_excluded_ = moments.count, moments.n_excluded

    def _scores(self, pixels: Spectra) -> Projection:
        return Projection.of(pixels.decoding(self.good_bands_, self.mean_), self._weights)

    def _transform(self, pixels: Spectra, out: Any, overwrite: bool) -> Any:
        check_is_fitted(self, "good_bands_")
        names = [f"{self._score_name} {k + 1}" for k in range(self.n_components_)]
        return self._mapped(pixels, self._scores, Result(names, out), overwrite)

    @for_each_cube
    def inverse_transform(self, X: Any, *, out: Any = None, overwrite: bool = False) -> Any:
        """Turn (..., n_components_) scores back into spectra, which are NaN in bad bands."""
        check_is_fitted(self, "good_bands_")
        return rebuilt_spectra(self, X, self._shapes, self.mean_, out, overwrite)

    @for_each_cube
    def denoise(self, X: Any, *, out: Any = None, overwrite: bool = False) -> Any:
        """`inverse_transform(transform(X))`, in one pass and without the scores in memory."""

        def step(pixels: Spectra) -> Mapping:
            back = Affine.of(Projection.plain(self._shapes, pixels.real), self.mean_)
            return Then.of(self._scores(pixels), back, pixels.real)

        return self._mapped(X, step, self._on_own_axis(out), overwrite)

    @for_each_cube
    def residual(self, X: Any, *, out: Any = None, overwrite: bool = False) -> Any:
        """Each pixel's Euclidean distance from its denoised spectrum."""

        def step(pixels: Spectra) -> Mapping:
            scores = self._scores(pixels)
            return Residual(WithResidual.of(scores, scores.decoding, self._shapes))

        return self._mapped(X, step, Result("residual", out), overwrite)


def rebuilt_spectra(
    model: Estimator, X: Any, shapes: np.ndarray, mean: np.ndarray, out: Any, overwrite: bool
) -> Any:
    with model._open(X) as scores:
        model._check_width(scores.cube, len(shapes))
        step = Affine.of(Projection.of(scores.decoding(np.ones(len(shapes), bool)), shapes), mean)
        return deliver(scores, step, model._on_own_axis(out), overwrite=overwrite)[0]


def check_varies(moments: Moments) -> None:
    if moments.count < 2:
        raise InputError("This method needs two valid pixels, and got 1 sample: pass more spectra.")
    if not moments.resolved.any():
        raise InputError("All valid pixels hold the same spectrum: pass a cube that varies.")


def count_within(wanted: int | None, rank: int) -> int:
    if wanted is not None and wanted > rank:
        raise InputError(
            f"n_components={wanted} is more than the {rank} directions in which this cube varies "
            "beyond rounding: ask for fewer."
        )
    return rank if wanted is None else int(wanted)
