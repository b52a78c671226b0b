"""Independent component analysis of the leading principal components."""

from typing import Any, Self

import numpy as np

from gpucube.decomposition.fastica import FUNCTIONS, FastICA
from gpucube.decomposition.linear import Linear, check_varies, count_within
from gpucube.engine.bands import widened
from gpucube.engine.estimator import warn_unconverged
from gpucube.engine.parameters import (
    check_choice,
    check_count,
    check_real,
    numbers,
    random_state_of,
)
from gpucube.engine.saving import storable
from gpucube.engine.steps import Projection
from gpucube.engine.summation import moments_of
from gpucube.errors import InputError


@storable
class ICA(Linear):
    """FastICA. The sources have unit variance, and no order or sign of their own.

    Parameters
    ----------
    n_components : int or None, default None
        None is every direction in which the cube varies. Noise does not converge: ask for few.
    algorithm : {"parallel", "deflation"}, default "parallel"
    fun : {"logcosh", "exp", "cube"}, default "logcosh"
    max_iter : int, default 200
    tol : float, default 1e-4
    w_init : (n_components, n_components) array, optional
    random_state : int, RandomState or None
        All as in scikit-learn's `FastICA`.
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.

    Attributes
    ----------
    components_, whitening_ : (n_components_, bands) arrays
    mixing_ : (bands, n_components_) array
        The spectra that the sources stand for.
    mean_, n_samples_, n_excluded_, n_iter_
    stop_reason_ : "tol" or "max_iter"
    """

    _score_name = "IC"

    def __init__(
        self,
        n_components: int | None = None,
        *,
        algorithm: str = "parallel",
        fun: str = "logcosh",
        max_iter: int = 200,
        tol: float = 1e-4,
        w_init: Any = None,
        random_state: Any = None,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.fun = fun
        self.max_iter = max_iter
        self.tol = tol
        self.w_init = w_init
        self.random_state = random_state
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to a Cube, a path or a (..., bands) array, or to a list of them."""
        check_count("n_components", self.n_components, or_none=True)
        check_choice("algorithm", self.algorithm, ("parallel", "deflation"))
        check_choice("fun", self.fun, FUNCTIONS)
        check_count("max_iter", self.max_iter)
        check_real("tol", self.tol)
        random = random_state_of(self.random_state)
        with self._open(X) as pixels:
            pixels.expect_passes(are_few=True)
            check_varies(moments := moments_of(pixels))
            most, good = min(moments.count, len(moments.mean)), moments.good_bands
            values, axes = moments.axes(min(self.n_components or most, most))
            kept = np.flatnonzero(values > moments.rounding(axes))
            kept = kept[: count_within(self.n_components, len(kept))]
            # With scikit-learn's signs, its seeds give its sources.
            axes = axes[kept] * np.where(axes[kept, :1] < 0, -1, 1)
            spreads = np.sqrt(values[kept])[:, None]
            whitening = widened(axes / spreads, good, 0.0)
            decoding = pixels.decoding(good, widened(moments.mean, good, 0.0))
            start = self._start(len(kept), random)
            scores = pixels.derive(Projection.of(decoding, whitening.T))
            solver = FastICA(scores, moments.count, self.fun, self.max_iter, self.tol)
            turn, self.n_iter_, converged = getattr(solver, self.algorithm)(start)
            self._settle(good, moments.mean, (turn @ (axes / spreads)).T, turn @ (axes * spreads))
            self._record_moments(pixels, moments)
        self.components_, self.mixing_ = self._weights.T, self._shapes.T
        self.whitening_ = whitening / np.sqrt(moments.count)
        self.stop_reason_ = "tol" if converged else "max_iter"
        warn_unconverged(self)
        return self

    def _start(self, count: int, random: np.random.RandomState) -> np.ndarray:
        if self.w_init is None:
            return random.normal(size=(count, count))
        start = numbers(self.w_init, "w_init", (count, count))
        if not np.abs(start).sum(axis=1).min() > 0:
            raise InputError("w_init must hold numbers, and no row of zeros.")
        return start
