"""What is timed: our call, each peer's, and the error of a result.

A peer takes a table of pixels and the true endmembers. It imports its library when it is called,
so that a missing one is only left out.
"""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
import scipy.optimize
from scipy.spatial.distance import cdist

import gpucube
from benchmarks import torch_peers
from gpucube.synthetic import match_spectra

Peer = Callable[[Any, np.ndarray], Any]
_CHECKED_PIXELS = 1000


@dataclass(frozen=True)
class PCA:
    """The error is the largest relative one of an eigenvalue."""

    n_components: int = 12

    def ours(self, cube: Any, truth: np.ndarray, backend: str) -> Any:
        model = gpucube.PCA(self.n_components, backend=backend)
        model.fit_transform(cube)
        return model.explained_variance_

    def peers(self, backend: str) -> dict[str, Peer]:
        if backend == "cupy":
            return {"PyTorch": lambda table, _: torch_peers.pca(table, self.n_components)}
        return {"scikit-learn": self._like("sklearn"), "intelex": self._like("sklearnex")}

    def _like(self, package: str) -> Peer:
        def run(table: np.ndarray, truth: np.ndarray) -> np.ndarray:
            model = __import__(f"{package}.decomposition").decomposition.PCA(self.n_components)
            model.fit_transform(table)
            return model.explained_variance_

        return run

    def checker(self, table: np.ndarray, truth: np.ndarray) -> Callable[[np.ndarray], float]:
        mean, scatter = table.mean(axis=0, dtype=np.float64), 0
        for part in np.array_split(table, 1 + len(table) // 50_000):
            centred = part - mean
            scatter += centred.T @ centred
        exact = np.linalg.eigvalsh(scatter / (len(table) - 1))[::-1][: self.n_components]
        return lambda found: np.abs(found / exact - 1).max()


@dataclass(frozen=True)
class VCA:
    """The error is the mean spectral angle to the truth, in radians."""

    def ours(self, cube: Any, truth: np.ndarray, backend: str) -> Any:
        model = gpucube.VCA(len(truth), random_state=0, backend=backend).fit(cube)
        return model.endmembers_[:, model.good_bands_]

    def peers(self, backend: str) -> dict[str, Peer]:
        return {"PyTorch": torch_peers.vca} if backend == "cupy" else {"spectramap": _spectramap}

    def checker(self, table: np.ndarray, truth: np.ndarray) -> Callable[[np.ndarray], float]:
        return lambda found: match_spectra(found, truth)[1].mean()


@dataclass(frozen=True)
class NNLS:
    """The error is the largest one of an abundance, against SciPy."""

    sum_to_one: bool = False

    def ours(self, cube: Any, truth: np.ndarray, backend: str) -> Any:
        model = gpucube.NNLS(truth, sum_to_one=self.sum_to_one, backend=backend)
        return model.fit_transform(cube).reshape(-1, len(truth))

    def peers(self, backend: str) -> dict[str, Peer]:
        if backend == "cupy":
            return {"PyTorch": lambda table, truth: torch_peers.nnls(table, truth, self.sum_to_one)}
        return {"SPAMS": _spams_simplex if self.sum_to_one else _spams_lasso}

    def checker(self, table: np.ndarray, truth: np.ndarray) -> Callable[[np.ndarray], float]:
        step = max(1, len(table) // _CHECKED_PIXELS)
        heavy = 1e5 * np.abs(truth).max() * self.sum_to_one  # a row that holds the sum at one
        matrix = np.vstack([truth.T, np.full(len(truth), heavy)]).astype(np.float64)
        exact = [scipy.optimize.nnls(matrix, [*pixel, heavy])[0] for pixel in table[::step]]
        return lambda found: np.abs(found[~np.isnan(found[:, 0])][::step] - exact).max()


@dataclass(frozen=True)
class KMeans:
    """`n_iter` iterations from given centres, or else each library's default fit."""

    n_clusters: int = 16
    n_iter: int | None = 50

    def _options(self, truth: np.ndarray) -> dict[str, Any]:
        if self.n_iter is None:
            return {"random_state": 0}
        return {"init": self._start(truth), "n_init": 1, "max_iter": self.n_iter, "tol": 0}

    def _start(self, truth: np.ndarray) -> np.ndarray:
        mixtures = np.random.default_rng(0).dirichlet(np.full(len(truth), 0.3), self.n_clusters)
        return (mixtures @ truth).astype(np.float32)

    def ours(self, cube: Any, truth: np.ndarray, backend: str) -> Any:
        with warnings.catch_warnings(action="ignore"):
            model = gpucube.KMeans(self.n_clusters, backend=backend, **self._options(truth))
            return model.fit(cube).cluster_centers_

    def peers(self, backend: str) -> dict[str, Peer]:
        if backend == "cupy":
            return {
                "PyTorch": lambda X, truth: torch_peers.kmeans(X, self._start(truth), self.n_iter)
            }
        peers = {
            "Lloyd": self._like("sklearn", "lloyd"),
            "Elkan": self._like("sklearn", "elkan"),
            "intelex": self._like("sklearnex", "lloyd"),
        }
        # faiss's own default fits a small sample, which is another job.
        return peers if self.n_iter is None else peers | {"faiss": self._faiss}

    def _like(self, package: str, algorithm: str) -> Peer:
        def run(table: np.ndarray, truth: np.ndarray) -> np.ndarray:
            kind = __import__(f"{package}.cluster").cluster.KMeans
            model = kind(self.n_clusters, algorithm=algorithm, **self._options(truth))
            return model.fit(table).cluster_centers_

        return run

    def _faiss(self, table: np.ndarray, truth: np.ndarray) -> np.ndarray:
        import faiss

        options = {"niter": self.n_iter, "max_points_per_centroid": len(table)}
        model = faiss.Kmeans(table.shape[1], self.n_clusters, **options)
        model.train(np.ascontiguousarray(table, np.float32), init_centroids=self._start(truth))
        return model.centroids

    def checker(self, table: np.ndarray, truth: np.ndarray) -> Callable[[np.ndarray], float]:
        """The share of the variance that the centres leave, in a sample."""
        sample = table[:: 1 + len(table) // 20_000].astype(np.float64)
        total = sample.var(axis=0).sum()
        return lambda found: cdist(sample, found, "sqeuclidean").min(axis=1).mean() / total


@dataclass(frozen=True)
class HDBSCAN:
    """The error is that of the spanning tree's weight, against our own in float64.

    The peers are exact too, so their errors check that reference. They count `min_samples` without
    the point itself, except scikit-learn.
    """

    peer: str | None = None
    n_components: str | None = None
    min_cluster_size: int = 200
    min_samples: int = 10

    def ours(self, cube: Any, truth: np.ndarray, backend: str) -> Any:
        options = {"n_components": self.n_components, "backend": backend}
        model = gpucube.HDBSCAN(self.min_cluster_size, self.min_samples, **options)
        return model.fit(cube).spanning_tree_weight_

    def peers(self, backend: str) -> dict[str, Peer]:
        calls = {"fast_hdbscan": self._fast, "quitefastmst": self._tree, "brute": self._brute}
        return {name: call for name, call in calls.items() if name == self.peer}

    def _reduced(self, table: np.ndarray) -> np.ndarray:
        from sklearn.decomposition import PCA

        return PCA(16).fit_transform(table) if self.n_components else table

    def _fast(self, table: np.ndarray, truth: np.ndarray) -> float:
        import fast_hdbscan

        sizes = {"min_cluster_size": self.min_cluster_size, "min_samples": self.min_samples - 1}
        return fast_hdbscan.HDBSCAN(**sizes).fit(table)._min_spanning_tree[:, 2].sum()

    def _tree(self, table: np.ndarray, truth: np.ndarray) -> float:
        import quitefastmst

        return quitefastmst.mst_euclid(self._reduced(table), self.min_samples - 1)[0].sum(
            dtype="f8"
        )

    def _brute(self, table: np.ndarray, truth: np.ndarray) -> float:
        from sklearn.cluster import HDBSCAN

        model = HDBSCAN(self.min_cluster_size, self.min_samples, algorithm="brute", copy=False)
        return model.fit(table)._single_linkage_tree_["value"].sum()

    def checker(self, table: np.ndarray, truth: np.ndarray) -> Callable[[np.ndarray], float]:
        exact = self.ours(table.astype(np.float64), truth, "numpy")
        return lambda found: abs(found / exact - 1)


def _spectramap(table: np.ndarray, truth: np.ndarray) -> np.ndarray:
    for unused in ("colorcet", "hdbscan", "spc_spectra"):  # its VCA needs none of these
        sys.modules.setdefault(unused, mock.MagicMock())
    from spectramap.spmap import vca

    table = table.astype(np.result_type(table, np.float32), copy=False)  # it overflows integers
    return vca(table.T, len(truth), verbose=False)[0].T


def _spams_lasso(table: np.ndarray, truth: np.ndarray) -> np.ndarray:
    import spams

    dtype = np.result_type(table, np.float32)
    pixels, spectra = (np.asfortranarray(array.T, dtype) for array in (table, truth))
    return spams.lasso(pixels, D=spectra, pos=True, lambda1=0.0).T.toarray()


def _spams_simplex(table: np.ndarray, truth: np.ndarray) -> np.ndarray:
    import spams

    # In float32 it takes minutes.
    pixels, spectra = (np.asfortranarray(array.T, np.float64) for array in (table, truth))
    return spams.decompSimplex(pixels, spectra).T.toarray()
