"""Sums of the pixels that share a label."""

from typing import Any

import numpy as np

from gpucube.backends.numpy.decode import arguments, decoded, next_pixel, scratch
from gpucube.backends.numpy.simd import LANES, compiled, convert, load, store
from gpucube.backends.numpy.transfer import read_only
from gpucube.backends.protocol import Decoding, Tile


def label_sums(tile: Tile, decoding: Decoding, labels: np.ndarray, n_labels: int) -> np.ndarray:
    (values, _, coding), n_bands = arguments(tile, decoding), len(decoding.gain)
    sums = scratch(n_labels, n_bands + 1, np.dtype(np.float64))
    _add(values, coding, read_only(labels), sums)
    return sums[:, : n_bands + 1]


@compiled
def _add(values: Any, coding: Any, labels: Any, sums: Any) -> None:
    n_bands = values.shape[1]
    for pixel in range(len(labels)):
        place = next_pixel(values, pixel, coding)
        if labels[pixel] >= 0:
            for band in range(0, n_bands, LANES):
                at = labels[pixel] * sums.shape[1] + band
                store(
                    sums, at, load(sums, at) + convert(decoded(values, place, band, coding), sums)
                )
            sums[labels[pixel], n_bands] += 1
