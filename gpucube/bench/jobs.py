"""What is timed, and how its result is judged.

A job gets a cube and its endmembers. Its checker gets both in the good bands only, and the valid
pixels as a table.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import scipy.optimize
from scipy.spatial.distance import cdist
from sklearn import cluster

import gpucube
from gpucube.backends import is_dask
from gpucube.synthetic import match_spectra

Checker = Callable[[np.ndarray], float]
_SLACK = 1.05  # over a reference that is fitted to the very sample that judges both


class Job(Protocol):
    measure: str  # what its error is

    def ours(self, cube: Any, truth: np.ndarray, backend: str, **options: Any) -> Any: ...

    def checker(self, table: np.ndarray, truth: np.ndarray) -> Checker: ...

    def allowed(self, table: np.ndarray, truth: np.ndarray) -> float: ...


def _every(table: np.ndarray, count: int) -> slice:
    return slice(None, None, 1 + len(table) // count)


@dataclass(frozen=True)
class PCA:
    """Fit and transform."""

    n_components: int = 12
    measure = "largest relative error of an eigenvalue, against NumPy in float64"

    def ours(self, cube: Any, truth: np.ndarray, backend: str, **options: Any) -> Any:
        model = gpucube.PCA(self.n_components, backend=backend, **options)
        if is_dask(scores := model.fit_transform(cube)):
            scores.compute()
        return model.explained_variance_

    def checker(self, table: np.ndarray, truth: np.ndarray) -> Checker:
        mean, scatter = table.mean(axis=0, dtype=np.float64), np.zeros((table.shape[1],) * 2)
        for part in np.array_split(table, 1 + table.size // 10_000_000):
            centred = part - mean
            scatter += centred.T @ centred
        exact = np.linalg.eigvalsh(scatter / (len(table) - 1))[::-1][: self.n_components]
        return lambda found: np.max(np.abs(found - exact) / np.maximum(exact, 1e-5 * exact[0]))

    def allowed(self, table: np.ndarray, truth: np.ndarray) -> float:
        return 0.01


@dataclass(frozen=True)
class VCA:
    """The default method."""

    measure = "mean angle to the reference endmembers, in radians"

    def ours(self, cube: Any, truth: np.ndarray, backend: str, **options: Any) -> Any:
        model = gpucube.VCA(len(truth), random_state=0, backend=backend, **options).fit(cube)
        return model.endmembers_[:, model.good_bands_]

    def checker(self, table: np.ndarray, truth: np.ndarray) -> Checker:
        return lambda found: match_spectra(found, truth)[1].mean()

    def allowed(self, table: np.ndarray, truth: np.ndarray) -> float:
        return 0.1


@dataclass(frozen=True)
class NNLS:
    """Fit and transform."""

    sum_to_one: bool = False
    measure = "largest error of an abundance in 1,000 pixels, against SciPy"

    def ours(self, cube: Any, truth: np.ndarray, backend: str, **options: Any) -> Any:
        model = gpucube.NNLS(truth, sum_to_one=self.sum_to_one, backend=backend, **options)
        return model.fit_transform(cube).reshape(-1, len(truth))

    def checker(self, table: np.ndarray, truth: np.ndarray) -> Checker:
        heavy = 1e5 * np.abs(truth).max() * self.sum_to_one  # a row that holds the sum at one
        matrix = np.vstack([truth.T, np.full(len(truth), heavy)]).astype(np.float64)
        rows = _every(table, 1000)
        exact = [scipy.optimize.nnls(matrix, np.append(pixel, heavy))[0] for pixel in table[rows]]
        return lambda found: np.abs(found[~np.isnan(found[:, 0])][rows] - exact).max()

    def allowed(self, table: np.ndarray, truth: np.ndarray) -> float:
        return 1e-5 * np.linalg.cond(truth)


@dataclass(frozen=True)
class KMeans:
    """`n_iter` iterations from given centres, or else the default fit."""

    n_clusters: int = 16
    n_iter: int | None = 50
    measure = "share of a sample's variance that is left; the bound is from scikit-learn"

    def options(self, truth: np.ndarray) -> dict[str, Any]:
        if self.n_iter is None:
            return {"random_state": 0}
        return {"init": self.start(truth), "n_init": 1, "max_iter": self.n_iter, "tol": 0}

    def start(self, truth: np.ndarray) -> np.ndarray:
        mixtures = np.random.default_rng(0).dirichlet(np.full(len(truth), 0.3), self.n_clusters)
        return (mixtures @ truth).astype(np.float32)

    def ours(self, cube: Any, truth: np.ndarray, backend: str, **options: Any) -> Any:
        model = gpucube.KMeans(self.n_clusters, backend=backend, **self.options(truth), **options)
        with warnings.catch_warnings(action="ignore"):
            return model.fit(cube).cluster_centers_[:, model.good_bands_]

    def checker(self, table: np.ndarray, truth: np.ndarray) -> Checker:
        sample = table[_every(table, 20_000)].astype(np.float64)
        total = sample.var(axis=0).sum()
        return lambda found: cdist(sample, found, "sqeuclidean").min(axis=1).mean() / total

    def allowed(self, table: np.ndarray, truth: np.ndarray) -> float:
        peer = cluster.KMeans(self.n_clusters, **self.options(truth))
        with warnings.catch_warnings(action="ignore"):
            peer.fit(table[_every(table, 20_000)].astype(np.float64))
        return _SLACK * self.checker(table, truth)(peer.cluster_centers_) + 1e-9


@dataclass(frozen=True)
class HDBSCAN:
    """The whole fit."""

    n_components: str | None = None
    min_cluster_size: int = 200
    min_samples: int = 10
    measure = "relative error of the spanning tree's weight, against the CPU in float64"

    def ours(self, cube: Any, truth: np.ndarray, backend: str, **options: Any) -> Any:
        options |= {"n_components": self.n_components, "backend": backend}
        model = gpucube.HDBSCAN(self.min_cluster_size, self.min_samples, **options)
        return model.fit(cube).spanning_tree_weight_

    def checker(self, table: np.ndarray, truth: np.ndarray) -> Checker:
        exact = self.ours(table.astype(np.float64), truth, "numpy")
        return lambda found: abs(found - exact) / (exact or 1)

    def allowed(self, table: np.ndarray, truth: np.ndarray) -> float:
        return 1e-3


@dataclass(frozen=True)
class MCRALS:
    """`n_iter` iterations from blurred endmembers."""

    n_iter: int = 10
    measure = "a sample's lack of fit, by SciPy; the bound is from the reference endmembers"

    def start(self, truth: np.ndarray) -> np.ndarray:
        return 0.7 * truth + 0.3 * truth.mean(axis=0)

    def fitted(self, cube: Any, truth: np.ndarray, n_iter: int, **options: Any) -> gpucube.MCRALS:
        model = gpucube.MCRALS(init=self.start(truth), max_iter=n_iter, tol=0, **options)
        with warnings.catch_warnings(action="ignore"):
            return model.fit(cube)

    def ours(self, cube: Any, truth: np.ndarray, backend: str, **options: Any) -> Any:
        model = self.fitted(cube, truth, self.n_iter, backend=backend, **options)
        return model.components_[:, model.good_bands_]

    def checker(self, table: np.ndarray, truth: np.ndarray) -> Checker:
        sample = table[_every(table, 2000)].astype(np.float64)

        def lack_of_fit(found: np.ndarray) -> float:
            misfits = [scipy.optimize.nnls(found.T, pixel)[1] for pixel in sample]
            return float(np.linalg.norm(misfits) / np.linalg.norm(sample))

        return lack_of_fit

    def allowed(self, table: np.ndarray, truth: np.ndarray) -> float:
        return _SLACK * self.checker(table, truth)(truth.clip(0)) + 0.005


def core_jobs(n_bands: int) -> dict[str, Job]:
    return {
        "pca": PCA(min(12, n_bands)),
        "vca": VCA(),
        "nnls": NNLS(),
        "kmeans": KMeans(),
        "hdbscan": HDBSCAN("auto"),
        "mcr": MCRALS(),
    }
