"""Moments that are fit to be inverted: in float64 throughout, of all pixels or of each group."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gpucube.backends import to_host
from gpucube.backends.protocol import CHUNK, Array, Backend, Decoding, Memory, Tile
from gpucube.engine.bands import no_valid_pixel, overflow
from gpucube.engine.moments import Moments
from gpucube.engine.spectra import Spectra
from gpucube.engine.state import PerPixel
from gpucube.engine.steps import Decoded, Reduction
from gpucube.engine.summation import frame_of, of_rows, stored_eps
from gpucube.engine.tables import as_is

_WIDE = np.dtype(np.float64)
_EPS = float(np.finfo(_WIDE).eps)


def wide_moments(pixels: Spectra, good: np.ndarray, centre: np.ndarray | None = None) -> Moments:
    """Of all valid pixels, of which there may be none. `centre` lies among them."""
    if centre is None and pixels.count < good.sum():
        return _from_rows(pixels, good, np.zeros(pixels.cube.shape[:-1], np.int32), 1)[0]
    centre = frame_of(pixels, good)[0] if centre is None else centre
    step = _GroupSums(pixels.in_float64().decoding(good, centre), None, 1)
    return _moments(pixels, step, good, centre, [pixels.count])[0]


def group_moments(
    pixels: Spectra, good: np.ndarray, groups: np.ndarray, n_groups: int
) -> list[Moments]:
    """`groups` is an image of numbers from 0 up, and below that for pixels that are in none."""
    sizes = np.bincount(np.maximum(groups.reshape(-1), -1) + 1, minlength=n_groups + 1)[1:]
    if sizes.sum() < good.sum():
        return _from_rows(pixels, good, groups, n_groups)
    centre = frame_of(pixels, good)[0]
    decoding = pixels.in_float64().decoding(good, centre)
    step = _GroupSums(decoding, pixels.given(groups, np.int32), n_groups)
    return _moments(pixels, step, good, centre, sizes.tolist())


def joint_moments(pixels: Spectra, good: np.ndarray, targets: np.ndarray) -> Moments:
    """Of the bands and then the columns of a (..., targets) image, where that is not NaN."""
    known = ~np.isnan(targets).any(axis=-1)
    groups, both = known.astype(np.int32) - 1, np.append(good, np.ones(targets.shape[-1], bool))
    if known.sum() < good.sum():
        rows = np.hstack([_rows(pixels, good, known), targets[known]])
        moments = of_rows(rows, both, stored_eps(pixels))
    else:
        centre, typical = frame_of(pixels, good)[0], targets[known].mean(axis=0)
        step = _JointSums(
            as_is(np, int(both.sum()), _WIDE),
            pixels.given(groups, np.int32),
            1,
            Decoded.of(pixels.decoding(good, centre), good),
            pixels.given(targets - typical, _WIDE),
        )
        everything, centre = np.ones(both.sum(), bool), np.append(centre[good], typical)
        (found,) = _moments(pixels, step, everything, centre, [int(known.sum())])
        moments = replace(found, good_bands=both)
    if not moments.count:
        raise no_valid_pixel()
    return moments


def _moments(
    pixels: Spectra, step: Reduction, good: np.ndarray, centre: np.ndarray, sizes: list[int]
) -> list[Moments]:
    found = []
    for size, count, sums, products in zip(sizes, *pixels.reduce(step), strict=True):
        upper = np.triu(products if good.all() else products[np.ix_(good, good)])
        if not np.isfinite(upper).all():
            raise overflow()
        drift, count = sums[good] / max(count, 1), int(count)
        scatter = upper + np.triu(upper, 1).T - np.outer(drift, drift) * count
        blur, mean = 8 * _EPS * upper.diagonal(), centre[good] + drift
        found.append(Moments(good, count, size - count, mean, stored_eps(pixels), blur, scatter))
    return found


def _rows(pixels: Spectra, good: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    numbers = pixels.cube.order.numbers(np.nonzero(chosen))
    pixels.budget.require(16 * len(numbers) * pixels.width)
    return pixels.on_host(numbers)[:, good]


def _from_rows(
    pixels: Spectra, good: np.ndarray, groups: np.ndarray, n_groups: int
) -> list[Moments]:
    rows, own = _rows(pixels, good, groups >= 0), groups[groups >= 0]
    return [of_rows(rows[own == k], good, stored_eps(pixels)) for k in range(n_groups)]


def members(backend: Backend, tile: Tile, groups: PerPixel | None) -> Iterator[tuple[int, Array]]:
    """Each group that a tile has, with its rows there: None if those are all."""
    own = np.zeros(1, int) if groups is None else to_host(groups.read(tile))
    if own.min() == own.max():
        yield from [(int(own[0]), None)] if own[0] >= 0 else []
        return
    order = np.argsort(own, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(own[order])) + 1):
        if own[rows[0]] >= 0:
            yield int(own[rows[0]]), backend.xp.asarray(rows)


def taken(tile: Tile, rows: Array) -> Tile:
    if rows is None:
        return tile
    valid = None if tile.valid is None else tile.valid.take(rows)
    return Tile(tile.values.take(rows, axis=0), valid, tile.start)


@dataclass(frozen=True)
class _GroupSums(Reduction):
    label = "Measuring covariances"
    needs_table = True
    decoding: Decoding
    groups: PerPixel | None
    n_groups: int

    def memory(self, backend: Backend) -> Memory:
        width = len(self.decoding.gain)
        own = Memory(16 * width + 48, 8 * self.n_groups * (width + 1) ** 2)
        return own.plus(backend.moments_memory(width, _WIDE))

    def widened(self, backend: Backend, tile: Tile, rows: Array) -> Tile:
        part = taken(tile, rows)
        return part._replace(values=part.values.astype(_WIDE, copy=False))

    def __call__(self, backend: Backend, tile: Tile) -> tuple[Array, ...]:
        xp, width = backend.xp, len(self.decoding.gain)
        counts, sums, products = (xp.zeros((self.n_groups, *[width] * n)) for n in range(3))
        no_fill = xp.full(width, np.nan, _WIDE)
        for k, rows in members(backend, tile, self.groups):
            part = self.widened(backend, tile, rows)
            census, sums[k], products[k] = backend.moments(part, self.decoding, no_fill, CHUNK)
            counts[k] = len(part.values) - census[-2]
        return counts, sums, products


@dataclass(frozen=True)
class _JointSums(_GroupSums):
    reader: Decoded
    targets: PerPixel

    def memory(self, backend: Backend) -> Memory:
        return super().memory(backend).plus(Memory(8 * len(self.reader.decoding.gain)))

    def widened(self, backend: Backend, tile: Tile, rows: Array) -> Tile:
        part, targets = taken(tile, rows), self.targets.read(tile)
        table = backend.xp.empty((len(part.values), len(self.decoding.gain)), _WIDE)
        n_bands, real = self.reader.width, self.reader.decoding.gain.dtype
        table[:, :n_bands] = self.reader.new(backend, part, real)
        table[:, n_bands:] = targets if rows is None else targets.take(rows, axis=0)
        return Tile(table, None, tile.start)
