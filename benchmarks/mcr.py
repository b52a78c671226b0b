"""MCR-ALS beside its peers, from the same start."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from benchmarks import torch_peers
from benchmarks.jobs import Peer
from gpucube.bench import jobs

_SLOW_PEER_SHARE = 20  # these loop over the pixels, so they get a part, and their time is scaled
_equal_counts: dict[Any, tuple[int, int]] = {}


@dataclass(frozen=True)
class MCRALS(jobs.MCRALS):
    """Clipping stops improving, and then diverges. With `to_equal_fit` it runs to its best iterate,
    and we run until we are as close.
    """

    to_equal_fit: bool = False
    slow_peers: bool = False

    @property
    def peer_time_factor(self) -> int:
        return _SLOW_PEER_SHARE if self.slow_peers else 1

    def _counts(self, cube: Any, truth: np.ndarray) -> tuple[int, int]:
        """Our iterations and the peer's. The warm-up finds them."""
        if not self.to_equal_fit:
            return self.n_iter, self.n_iter
        key = cube.size, truth.tobytes()
        if key not in _equal_counts:
            table = cube.reshape(-1, cube.shape[-1])
            steps = islice(_clipping(table, self.start(truth)), self.n_iter)
            misfits = [np.sqrt(np.square(table - c @ s).sum(dtype="f8")) for c, s in steps]
            goal = 100 * min(misfits) / np.sqrt(np.square(table).sum(dtype="f8"))
            history = self.fitted(cube, truth, self.n_iter, backend="numpy").history_
            _equal_counts[key] = 1 + int(np.sum(history > goal)), 1 + int(np.argmin(misfits))
        return _equal_counts[key]

    def ours(self, cube: Any, truth: np.ndarray, backend: str, **options: Any) -> Any:
        return jobs.MCRALS(self._counts(cube, truth)[0]).ours(cube, truth, backend, **options)

    def peers(self, backend: str) -> dict[str, Peer]:
        if backend == "cupy":
            return {"PyTorch": lambda X, truth: torch_peers.mcr(X, self.start(truth), self.n_iter)}
        if self.slow_peers:
            return {"pyMCR": self._pymcr, "SpectroChemPy": self._spectrochempy}
        return {"NumPy": self._numpy}

    def _numpy(self, table: np.ndarray, truth: np.ndarray) -> np.ndarray:
        last = self._counts(table, truth)[1] - 1
        return next(islice(_clipping(table, self.start(truth)), last, None))[1]

    def _pymcr(self, table: np.ndarray, truth: np.ndarray) -> np.ndarray:
        from pymcr.mcr import McrAR

        limits = dict.fromkeys(["tol_increase", "tol_n_increase", "tol_n_above_min"])
        model = McrAR(
            "NNLS", "NNLS", c_constraints=[], st_constraints=[], max_iter=self.n_iter, **limits
        )
        model.fit(table[::_SLOW_PEER_SHARE], ST=self.start(truth))
        return model.ST_

    def _spectrochempy(self, table: np.ndarray, truth: np.ndarray) -> np.ndarray:
        import spectrochempy

        limits = {"max_iter": self.n_iter, "tol": 1e-12, "maxdiv": self.n_iter, "unimodConc": []}
        model = spectrochempy.MCRALS(solverConc="nnls", solverSpec="nnls", **limits)
        return model.fit(table[::_SLOW_PEER_SHARE], self.start(truth)).St.data


def _clipping(table: np.ndarray, start: np.ndarray) -> Any:
    table = table.astype(np.result_type(table, np.float32), copy=False)
    spectra = start.astype(table.dtype)
    while True:
        amounts = np.maximum(table @ np.linalg.pinv(spectra), 0)
        spectra = np.maximum(np.linalg.solve(amounts.T @ amounts, amounts.T @ table), 0)
        yield amounts, spectra
