"""Whole images of labels, a stretch at a time: NumPy would widen all of one to index with it."""

import numpy as np

from gpucube.backends import beside, to_host
from gpucube.backends.protocol import Array
from gpucube.layout import runs

GROUP = np.dtype(np.int16)  # for the classes that methods learn from
_AT_ONCE, _AT_ONCE_ON_A_GPU = 1 << 16, 1 << 22


def stretches(count: int, is_on_host: bool = True) -> list[slice]:
    size = _AT_ONCE if is_on_host else _AT_ONCE_ON_A_GPU
    return [slice(run.start, run.stop) for run in runs(count, size)]


def sizes_of(labels: Array, count: int) -> np.ndarray:
    """The pixels with each label from 0 up."""
    sizes, flat = np.zeros(count + 2, np.int64), labels.reshape(-1)
    with beside(labels) as xp:
        for rows in stretches(len(flat), xp is np):
            sizes += to_host(xp.bincount(flat[rows] + 2, minlength=count + 2))
    return sizes[2:]


def relabel(labels: Array, table: np.ndarray) -> None:
    """Look up those from 0 on, in place. The image must be contiguous."""
    with beside(labels) as xp:
        flat, whole = (
            labels.reshape(-1),
            xp.asarray(np.append([-2, -1], table).astype(labels.dtype)),
        )
        for rows in stretches(len(flat), xp is np):
            flat[rows] = whole.take(flat[rows] + 2)
