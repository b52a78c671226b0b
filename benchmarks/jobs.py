"""The peers of the jobs in `gpucube.bench`.

A peer takes a table of pixels and the true endmembers. It imports its library when it is called,
so that a missing one is only left out.
"""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from importlib import import_module
from typing import Any
from unittest import mock

import numpy as np

from benchmarks import torch_peers
from gpucube.bench import jobs

Peer = Callable[[Any, np.ndarray], Any]


def _module(package: str, name: str) -> Any:
    """Of scikit-learn, or of intelex, which imports a function that scikit-learn 1.10 dropped."""
    vars(import_module("sklearn.utils.extmath")).setdefault("stable_cumsum", np.cumsum)
    return import_module(f"{package}.{name}")


class PCA(jobs.PCA):
    def peers(self, backend: str) -> dict[str, Peer]:
        if backend == "cupy":
            return {"PyTorch": lambda table, _: torch_peers.pca(table, self.n_components)}
        return {"scikit-learn": self._like("sklearn"), "intelex": self._like("sklearnex")}

    def _like(self, package: str) -> Peer:
        def run(table: np.ndarray, truth: np.ndarray) -> np.ndarray:
            model = _module(package, "decomposition").PCA(self.n_components)
            model.fit_transform(table)
            return model.explained_variance_

        return run


class VCA(jobs.VCA):
    def peers(self, backend: str) -> dict[str, Peer]:
        return {"PyTorch": torch_peers.vca} if backend == "cupy" else {"spectramap": spectramap_vca}


class NNLS(jobs.NNLS):
    def peers(self, backend: str) -> dict[str, Peer]:
        if backend == "cupy":
            return {"PyTorch": lambda table, truth: torch_peers.nnls(table, truth, self.sum_to_one)}
        return {"SPAMS": _spams_simplex if self.sum_to_one else _spams_lasso}


class KMeans(jobs.KMeans):
    def peers(self, backend: str) -> dict[str, Peer]:
        if backend == "cupy":
            return {
                "PyTorch": lambda X, truth: torch_peers.kmeans(X, self.start(truth), self.n_iter)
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
            kind = _module(package, "cluster").KMeans
            model = kind(self.n_clusters, algorithm=algorithm, **self.options(truth))
            return model.fit(table).cluster_centers_

        return run

    def _faiss(self, table: np.ndarray, truth: np.ndarray) -> np.ndarray:
        import faiss

        options = {"niter": self.n_iter, "max_points_per_centroid": len(table)}
        model = faiss.Kmeans(table.shape[1], self.n_clusters, **options)
        model.train(np.ascontiguousarray(table, np.float32), init_centroids=self.start(truth))
        return model.centroids


@dataclass(frozen=True)
class HDBSCAN(jobs.HDBSCAN):
    """The peers count `min_samples` without the point itself, except scikit-learn."""

    peer: str | None = None

    def peers(self, backend: str) -> dict[str, Peer]:
        calls = {"fast_hdbscan": self._fast, "quitefastmst": self._tree, "brute": self._brute}
        return {name: call for name, call in calls.items() if name == self.peer}

    def _reduced(self, table: np.ndarray) -> np.ndarray:
        from sklearn.decomposition import PCA

        return PCA(16).fit_transform(table) if self.n_components else table

    def _fast(self, table: np.ndarray, truth: np.ndarray) -> float:
        import fast_hdbscan

        sizes = {"min_cluster_size": self.min_cluster_size, "min_samples": self.min_samples - 1}
        return (
            fast_hdbscan.HDBSCAN(**sizes).fit(self._reduced(table))._min_spanning_tree[:, 2].sum()
        )

    def _tree(self, table: np.ndarray, truth: np.ndarray) -> float:
        import quitefastmst

        return quitefastmst.mst_euclid(self._reduced(table), self.min_samples - 1)[0].sum(
            dtype="f8"
        )

    def _brute(self, table: np.ndarray, truth: np.ndarray) -> float:
        from sklearn.cluster import HDBSCAN

        model = HDBSCAN(self.min_cluster_size, self.min_samples, algorithm="brute", copy=False)
        return model.fit(table)._single_linkage_tree_["value"].sum()


def spectramap_vca(table: np.ndarray, truth: np.ndarray) -> np.ndarray:
    for unused in ("colorcet", "hdbscan", "spc_spectra"):  # its VCA needs none of these
        sys.modules.setdefault(unused, mock.MagicMock())
    from spectramap.spmap import vca

    table = table.astype(np.result_type(table, np.float32), copy=False)  # it overflows integers
    with redirect_stdout(None):  # without verbose, it fails on noisy data
        return vca(table.T, len(truth), verbose=True)[0].T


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
