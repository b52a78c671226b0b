"""Tells real narrow lines from cosmic rays: rays fall at random, and lines recur in their band."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import percentile_filter
from scipy.spatial import KDTree
from scipy.special import gammainc

from gpucube.backends import to_host
from gpucube.backends.protocol import Backend, Memory, Tile
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Reduction
from gpucube.preprocessing.steps import AlongStretches

_CHANCE = 1e-3  # that rays alone make a line appear anywhere in the cube
_FEWEST = 3  # pixels with a line: one ray may cross two rows of a detector
_ENDS = 3  # bands at each end, where a peak has no flank to show that it is one
_AROUND, _PERCENTILE = 41, 70  # of so many bands, a line takes up less than the rest
_HEADROOM, _HIGH = 2, 0.95  # a line may be so many times higher than this quantile of its heights


class Changes(NamedTuple):
    """The values that a step changes, in the order of the pixels and then of the good bands."""

    pixels: np.ndarray
    bands: np.ndarray
    heights: np.ndarray

    @property
    def n_runs(self) -> int:
        return len(self.bands) - int(((np.diff(self.bands) == 1) > np.diff(self.pixels)).sum())


@dataclass(frozen=True)
class _Changing(Reduction):
    label = "Looking for spikes"
    step: AlongStretches

    def memory(self, backend: Backend) -> Memory:
        return self.step.memory(backend).plus(Memory(2 * self.step.reader.width))

    def __call__(self, backend: Backend, tile: Tile) -> Any:
        xp, reader = backend.xp, self.step.reader
        table = reader.new(backend, tile, reader.decoding.gain.dtype)
        self.step.filter(backend, table, mended := xp.empty(table.shape, table.dtype))
        table -= mended
        del mended  # the comparison needs its room
        if not len(places := xp.flatnonzero(xp.abs(table) > 0)):
            return []
        heights = table.reshape(-1).take(places)
        return [to_host(places) + tile.start * reader.width, to_host(heights)]

    def merge(self, backend: Backend, total: Any, part: Any) -> Any:
        parts = total if isinstance(total, list) else list(total)
        parts += part  # they are joined once, at the end
        return parts


def changes_by(step: AlongStretches, pixels: Spectra) -> Changes:
    parts = pixels.reduce(_Changing(step)) or [np.empty(0, np.int64), np.empty(0)]
    places, heights = np.concatenate(parts[::2]), np.concatenate(parts[1::2])
    return Changes(*np.divmod(places, step.reader.width), heights)


def line_heights(changes: Changes, n_bands: int, order: Any = None) -> np.ndarray:
    """For each band, the height up to which a peak is real. `order` says where the pixels lie."""
    pixels, bands, heights = changes
    counts = np.bincount(bands, minlength=n_bands)
    # The usual count in a band, but not of the few that hold lines; or that around it, if higher.
    usual = np.minimum(counts, 2 * np.median(counts) + 1).mean()
    expected = np.maximum(percentile_filter(counts, _PERCENTILE, _AROUND, mode="mirror"), usual)
    is_line = _is_too_many(counts, expected, n_bands)[bands]
    if order is not None and len(bands):
        places = np.column_stack([*order.coordinates(pixels), 2 * bands])
        near = KDTree(places).query_ball_point(places, 1, p=np.inf, return_length=True)
        n_neighbours = np.prod(np.minimum(order.shape, 3)) - 1
        by_chance = expected[bands] * n_neighbours / np.prod(order.shape)
        is_line |= _is_too_many(near, by_chance, len(bands), given=1)
    found = np.zeros(n_bands)
    for band in np.unique(bands[is_line & (bands >= _ENDS) & (bands < n_bands - _ENDS)]):
        found[band] = np.quantile(heights[is_line & (bands == band)], _HIGH, method="higher")
    return _HEADROOM * found.clip(0)


def _is_too_many(
    counts: np.ndarray, expected: np.ndarray, n_tries: int, given: int = 0
) -> np.ndarray:
    """By Poisson's law, for what the counts hold beyond those that are `given`."""
    return (counts >= _FEWEST) & (n_tries * gammainc(counts - given, expected) < _CHANCE)
