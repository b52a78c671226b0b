"""What is timed: our call, each peer's, and the error of a result.

A peer takes a table of pixels and the true endmembers. It imports its library when it is called,
so that a missing one is only left out.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
import scipy.optimize

import gpucube
from benchmarks import torch_peers
from gpucube.synthetic import match_spectra

Peer = Callable[[Any, np.ndarray], Any]
_CHECKED_PIXELS = 1000


@dataclass(frozen=True)
class PCA:
    n_components: int = 12
    error_unit = "largest relative error of an eigenvalue"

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
    error_unit = "mean spectral angle to the truth, in radians"

    def ours(self, cube: Any, truth: np.ndarray, backend: str) -> Any:
        model = gpucube.VCA(len(truth), random_state=0, backend=backend).fit(cube)
        return model.endmembers_[:, model.good_bands_]

    def peers(self, backend: str) -> dict[str, Peer]:
        return {"PyTorch": torch_peers.vca} if backend == "cupy" else {"spectramap": _spectramap}

    def checker(self, table: np.ndarray, truth: np.ndarray) -> Callable[[np.ndarray], float]:
        return lambda found: match_spectra(found, truth)[1].mean()


@dataclass(frozen=True)
class NNLS:
    sum_to_one: bool = False
    error_unit = "largest error of an abundance, against SciPy"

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
