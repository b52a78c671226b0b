"""Finds the count at which a camera saturates, where it has fewer bits than its file."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpucube.backends.protocol import Array, Backend, Memory, Tile
from gpucube.cube import Cube
from gpucube.engine.bands import probe
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Decoded, Reduction
from gpucube.preprocessing.detector import strips_of

_DEPTHS = np.array([8, 10, 12, 14, 16])
_FULL_SCALES = 2**_DEPTHS - 1
_VARIED = 16  # distinct counts, from which it is no chance if all end in the same zero bits
_MOSTLY = 0.9  # of the counts: a stuck element may hold any


def full_scale(pixels: Spectra, cube: Cube, references: list[Cube]) -> int | None:
    """The least one that holds the cube and its references; None, if the dtype's limit is that."""
    good, limit = cube.good_bands, np.iinfo(cube.dtype).max if cube.dtype.kind in "iu" else np.inf

    def counts(values: np.ndarray) -> np.ndarray:
        stored = ((values - cube.offset) / cube.scale)[..., good]
        return stored[stored < limit - 0.5]

    sample = counts(probe(pixels, good))
    if not len(sample) or np.abs(sample - np.rint(sample)).max() > 0.01:
        return None
    strips = (strip for reference in references for _, strip in strips_of(reference))
    highest = max((counts(strip).max(initial=0) for strip in strips), default=0)
    if limit > _FULL_SCALES[0]:
        reader = Decoded.of(pixels.decoding(good, cube.offset, cube.scale), good)
        highest = np.rint(max(highest, *pixels.reduce(_Highest(reader, limit - 0.5))))
    left_aligned = _FULL_SCALES << (16 - _DEPTHS)
    scales = np.append(_FULL_SCALES << _shift(sample), left_aligned[left_aligned == highest])
    scales = scales[(highest <= scales) & (scales < limit)]
    return int(scales.min()) if len(scales) else None


def _shift(counts: np.ndarray) -> int:
    """By how many bits the camera has moved its counts to the left."""
    if len(distinct := np.unique(np.rint(counts))) < _VARIED:
        return 0
    return sum(np.mean(distinct % 2**bits == 0) > _MOSTLY for bits in range(1, 9))


@dataclass(frozen=True)
class _Highest(Reduction):
    label = "Looking for saturation"
    reader: Decoded
    limit: float

    def memory(self, backend: Backend) -> Memory:
        return Memory(3 * self.reader.decoding.gain.nbytes)

    def __call__(self, backend: Backend, tile: Tile) -> tuple[Array]:
        table = self.reader.new(backend, tile, self.reader.decoding.gain.dtype)
        return (backend.xp.where(table < self.limit, table, 0).max(),)

    def merge(self, backend: Backend, total: Any, part: Any) -> Any:
        return [backend.xp.maximum(total[0], part[0])]
