"""Sparse principal components, from the covariance alone."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from gpucube.backends.protocol import Array, Backend, Memory, Tile
from gpucube.decomposition.linear import Linear, check_varies
from gpucube.engine.bands import widened
from gpucube.engine.eigen import peak_signs
from gpucube.engine.estimator import warn_unconverged
from gpucube.engine.moments import Moments
from gpucube.engine.parameters import check_count, check_enough, check_real, numbers
from gpucube.engine.saving import storable
from gpucube.engine.steps import Projection, Reduction
from gpucube.engine.summation import moments_of
from gpucube.engine.tables import histograms
from gpucube.errors import InputError

_PATH = np.geomspace(0.01, 0.9, 12)
_HISTOGRAM_REACH = 4  # standard deviations
_RIDGE = 0.01  # scikit-learn's


class SparsityPath(NamedTuple):
    sparsities: np.ndarray  # (levels,)
    components: np.ndarray  # (levels, components, bands)
    explained: np.ndarray  # (levels,): the share of the variance that each level's scores explain
    kept: np.ndarray  # (bands,): the share of the levels at which any component uses the band
    histograms: np.ndarray  # (levels, components, bins): counts of the scores
    edges: np.ndarray  # (levels, components, bins + 1): the outer bins take what lies beyond


class _Solution(NamedTuple):
    loadings: np.ndarray  # rows of unit length, or of zeros
    n_iter: int
    stop_reason: str


@storable
class SparsePCA(Linear):
    """Components that each use few bands. It solves scikit-learn's problem in one pass.

    Parameters
    ----------
    n_components : int or None, default None
        None is one for each band.
    sparsity : float, default 0.1
        The penalty, as a share of the one that leaves no band. It is free of the cube's units.
    alpha : float, optional
        The penalty as scikit-learn gives it, in the place of `sparsity`.
    ridge_alpha : float, default 0.01
        Steadies `transform`, as in scikit-learn.
    max_iter : int, default 1000
    tol : float, default 1e-8
        Stop once an iteration lowers the cost by less than this share.
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.

    Attributes
    ----------
    components_ : (n_components_, bands) array
        Of unit length; or all 0, where the penalty leaves a component no band.
    explained_ : float
        The share of the variance that the scores explain together.
    mean_, n_samples_, n_excluded_, n_iter_
    stop_reason_ : "tol" or "max_iter"
    """

    _score_name = "sparse PC"

    def __init__(
        self,
        n_components: int | None = None,
        *,
        sparsity: float = 0.1,
        alpha: float | None = None,
        ridge_alpha: float = _RIDGE,
        max_iter: int = 1000,
        tol: float = 1e-8,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.sparsity = sparsity
        self.alpha = alpha
        self.ridge_alpha = ridge_alpha
        self.max_iter = max_iter
        self.tol = tol
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to a Cube, a path or a (..., bands) array, or to a list of them."""
        self._check_parameters()
        with self._open(X) as pixels:
            moments = moments_of(pixels)
            root, largest = self._root(moments)
            alpha = self.sparsity * largest if self.alpha is None else self.alpha
            loadings, self.n_iter_, self.stop_reason_ = self._solve(root, alpha)
            self._settle(moments.good_bands, moments.mean, self._ridge(loadings), loadings)
            self.components_, self.explained_ = self._shapes, _explained(root, loadings)
            self._record_moments(pixels, moments)
        warn_unconverged(self)
        return self

    def path(self, X: Any, sparsities: Any = None, *, bins: int = 64) -> SparsityPath:
        """Solve for each of some `sparsities`, in two passes for all. The model does not change.

        By default they are 12, from 0.01 to 0.9.
        """
        self._check_parameters()
        check_count("bins", bins, 4096)
        levels = _PATH.copy() if sparsities is None else numbers(sparsities, "sparsities").ravel()
        if not (levels.size and ((levels >= 0) & (levels <= 1)).all()):
            raise InputError("sparsities must be a list of numbers from 0 to 1.")
        with self._open(X) as pixels:
            moments = moments_of(pixels)
            (root, largest), good = self._root(moments), moments.good_bands
            loadings = np.array([self._solve(root, level * largest).loadings for level in levels])
            weights = np.hstack([self._ridge(own) for own in loadings])
            spreads = np.linalg.norm(root @ weights, axis=0) / np.sqrt(moments.count)
            widths = np.where(spreads, spreads, spreads.max() or 1) * (2 * _HISTOGRAM_REACH / bins)
            decoding = pixels.decoding(good, widened(moments.mean, good, 0.0))
            in_bins = Projection.of(decoding, widened((weights / widths).T, good, 0.0).T)
            (counts,) = pixels.reduce(_Histograms(in_bins, bins))
        shape, components = (*loadings.shape[:2], -1), widened(loadings, good, 0.0)
        edges = widths[:, None] * (np.arange(bins + 1) - bins / 2)
        explained = np.array([_explained(root, own) for own in loadings])
        kept = components.any(axis=1).mean(axis=0)
        return SparsityPath(
            levels, components, explained, kept, counts.reshape(shape), edges.reshape(shape)
        )

    def _check_parameters(self) -> None:
        check_count("n_components", self.n_components, or_none=True)
        check_real("sparsity", self.sparsity, 1)
        check_real("alpha", self.alpha, or_none=True)
        check_real("ridge_alpha", self.ridge_alpha)
        check_count("max_iter", self.max_iter)
        check_real("tol", self.tol)

    def _root(self, moments: Moments) -> tuple[np.ndarray, float]:
        """Orthogonal rows with the pixels' scatter, and the least penalty that leaves no band."""
        check_varies(moments)
        check_enough("n_components", self.n_components or 1, moments)
        values, axes = moments.axes(min(moments.count, len(moments.mean)))
        root = np.sqrt(values * moments.count)[:, None] * axes
        return root, float(np.linalg.norm(root, axis=0).max())

    def _solve(self, root: np.ndarray, alpha: float) -> _Solution:
        """Minimise |root - U.T V|² / 2 + alpha |V|₁ over unit rows of U, one row at a time."""
        count = self.n_components or len(root)
        scores, loadings = np.eye(count, len(root)), root[:count].copy()
        cost, total, reason, n_iter = np.inf, np.sum(root**2), "", 0
        while not reason:
            reach, overlaps = scores @ root, scores @ scores.T
            for k in range(count):
                free = loadings[k] + reach[k] - overlaps[k] @ loadings
                loadings[k] = free - free.clip(-alpha, alpha)
            reach, overlaps = loadings @ root.T, loadings @ loadings.T
            for k in np.flatnonzero(overlaps.diagonal()).tolist():
                free = overlaps[k, k] * scores[k] + reach[k] - overlaps[k] @ scores
                scores[k] = free / np.linalg.norm(free)
            misfit = total - 2 * np.sum(reach * scores) + np.sum(overlaps * (scores @ scores.T))
            earlier, cost, n_iter = cost, misfit / 2 + alpha * np.abs(loadings).sum(), n_iter + 1
            if earlier - cost <= self.tol * cost:
                reason = "tol"
            elif n_iter == self.max_iter:
                reason = "max_iter"
        norms = np.linalg.norm(loadings, axis=1)
        loadings *= (peak_signs(loadings) / np.where(norms, norms, 1))[:, None]
        return _Solution(loadings, n_iter, reason)

    def _ridge(self, loadings: np.ndarray) -> np.ndarray:
        gram = loadings @ loadings.T + self.ridge_alpha * np.eye(len(loadings))
        return loadings.T @ np.linalg.pinv(gram, hermitian=True)


def _explained(root: np.ndarray, loadings: np.ndarray) -> float:
    scores = root @ loadings.T
    return float(np.sum((scores @ np.linalg.lstsq(scores, root, 1e-10)[0]) ** 2) / np.sum(root**2))


@dataclass(frozen=True)
class _Histograms(Reduction):
    label = "Counting scores"
    in_bins: Projection  # counted from the middle
    n_bins: int

    def memory(self, backend: Backend) -> Memory:
        return Memory(34 * self.in_bins.width, 8 * self.in_bins.width * (self.n_bins + 1))

    def __call__(self, backend: Backend, tile: Tile) -> tuple[Array]:
        places = self.in_bins.new(backend, tile, self.in_bins.weights.dtype)
        places += self.n_bins / 2
        return (histograms(backend.xp, places.transpose(), self.n_bins),)
