"""The CPU backend for a cube that lies on a GPU whose kernels are not to be used."""

from typing import Any

import numpy as np

from gpucube.backends import beside, on_device, to_host, wait_for
from gpucube.backends.numpy import transfer
from gpucube.backends.numpy.backend import NumpyBackend
from gpucube.layout import split_like


class FetchingBackend(NumpyBackend):
    """Tiles come to the host, and results go back. Its threads do not share the caller's stream."""

    def __enter__(self) -> "FetchingBackend":
        wait_for("cupy")
        return self

    def load(self, pieces: list[Any], dtype: np.dtype) -> np.ndarray:
        return transfer.load([to_host(piece) for piece in pieces], dtype)

    def in_place(self, arranged: Any, run: range, dtype: np.dtype) -> None:
        """The loops cannot read a GPU's memory."""

    def store(self, table: np.ndarray, pieces: list[Any]) -> None:
        for rows, piece in split_like(table, pieces):
            with beside(piece) as xp:
                piece[...] = xp.asarray(rows)
                if on_device(piece):
                    wait_for("cupy")
