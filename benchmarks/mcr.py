"""MCR-ALS beside its peers, from the same start."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.optimize

import gpucube
from benchmarks import torch_peers
from benchmarks.jobs import Peer

_MOST_ITERATIONS = 500
_SLOW_PEER_SHARE = 20  # these loop over the pixels, so they get a part, and their time is scaled


@dataclass(frozen=True)
class MCRALS:
    """`n_iter` iterations from blurred endmembers. The error is the lack of fit, in a sample.

    With `n_iter=None` we make a default fit, and a peer runs until it is as close, or gives up.
    """

    n_iter: int | None = 10
    slow_peers: bool = False

    @property
    def peer_time_factor(self) -> int:
        return _SLOW_PEER_SHARE if self.slow_peers else 1

    def _start(self, truth: np.ndarray) -> np.ndarray:
        return 0.7 * truth + 0.3 * truth.mean(axis=0)

    def _fit(self, cube: Any, truth: np.ndarray, backend: str) -> gpucube.MCRALS:
        options = {} if self.n_iter is None else {"max_iter": self.n_iter, "tol": 0}
        with warnings.catch_warnings(action="ignore"):
            return gpucube.MCRALS(init=self._start(truth), backend=backend, **options).fit(cube)

    def ours(self, cube: Any, truth: np.ndarray, backend: str) -> Any:
        model = self._fit(cube, truth, backend)
        _reached[self] = model.lack_of_fit_
        return model.components_[:, model.good_bands_]

    def peers(self, backend: str) -> dict[str, Peer]:
        if backend == "cupy":
            return {"PyTorch": lambda X, truth: torch_peers.mcr(X, self._start(truth), self.n_iter)}
        if self.slow_peers:
            return {"pyMCR": self._pymcr, "SpectroChemPy": self._spectrochempy}
        return {"NumPy": self._clipping}

    def _clipping(self, table: np.ndarray, truth: np.ndarray) -> np.ndarray:
        table = table.astype(np.result_type(table, np.float32), copy=False)
        spectra = self._start(truth).astype(table.dtype)
        power = None if self.n_iter else np.einsum("ij,ij->", table, table, dtype=np.float64)
        for _ in range(self.n_iter or _MOST_ITERATIONS):
            amounts = np.maximum(table @ np.linalg.pinv(spectra), 0)
            gram, products = amounts.T @ amounts, amounts.T @ table
            spectra = np.maximum(np.linalg.pinv(gram) @ products, 0)
            if power:
                left = power - np.sum(spectra * (2 * products - gram @ spectra), dtype=np.float64)
                if 100 * np.sqrt(max(left, 0) / power) <= _reached[self]:
                    break
        return spectra

    def _pymcr(self, table: np.ndarray, truth: np.ndarray) -> np.ndarray:
        from pymcr.mcr import McrAR

        limits = dict.fromkeys(["tol_increase", "tol_n_increase", "tol_n_above_min"])
        model = McrAR(
            "NNLS", "NNLS", c_constraints=[], st_constraints=[], max_iter=self.n_iter, **limits
        )
        model.fit(table[::_SLOW_PEER_SHARE], ST=self._start(truth))
        return model.ST_

    def _spectrochempy(self, table: np.ndarray, truth: np.ndarray) -> np.ndarray:
        import spectrochempy

        limits = {"max_iter": self.n_iter, "tol": 1e-12, "maxdiv": self.n_iter, "unimodConc": []}
        model = spectrochempy.MCRALS(solverConc="nnls", solverSpec="nnls", **limits)
        return model.fit(table[::_SLOW_PEER_SHARE], self._start(truth)).St.data

    def checker(self, table: np.ndarray, truth: np.ndarray) -> Any:
        sample = table[:: 1 + len(table) // 2000].astype(np.float64)

        def lack_of_fit(found: np.ndarray) -> float:
            misfits = [scipy.optimize.nnls(found.T, pixel)[1] for pixel in sample]
            return np.linalg.norm(misfits) / np.linalg.norm(sample)

        return lack_of_fit


_reached: dict[MCRALS, float] = {}  # our latest lack of fit, which always precedes the peers' turn
