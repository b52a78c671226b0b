"""Moments that are fit to be inverted: in float64 throughout, of all pixels or of each group."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from gpucube.backends import to_host
from gpucube.backends.protocol import CHUNK, Array, Backend, Decoding, Memory, Tile
from gpucube.engine.bands import no_valid_pixel, overflow
from gpucube.engine.labels import sizes_of
from gpucube.engine.moments import Moments
from gpucube.engine.spectra import Spectra
from gpucube.engine.state import PerPixel
from gpucube.engine.steps import Projection, Reduction
from gpucube.engine.summation import frame_of, of_rows, scatter_of, stored_eps
from gpucube.engine.tables import known_sum

_WIDE = np.dtype(np.float64)
_FAR = 100  # times the usual size
_EPS = float(np.finfo(_WIDE).eps)


def wide_moments(pixels: Spectra, good: np.ndarray) -> Moments:
    """Of all valid pixels, of which there may be none."""
    if pixels.count < good.sum():
        return group_moments(pixels, good, np.zeros(pixels.cube.shape[:-1], np.int32), 1)[0]
    _check_swamping(pixels, [moments := moments_about(pixels, good, frame_of(pixels, good)[0])])
    return moments


def moments_about(pixels: Spectra, good: np.ndarray, centre: np.ndarray) -> Moments:
    """The same, where a `centre` that lies among the pixels is known."""
    sums = pixels.reduce(_Sums(pixels.in_float64().decoding(good, centre)))
    return _moments(pixels, good, centre, pixels.count, *sums)


def group_moments(
    pixels: Spectra, good: np.ndarray, groups: np.ndarray, n_groups: int
) -> list[Moments]:
    """`groups` is an image of numbers from 0 up, and below that for pixels that are in none."""
    sizes = sizes_of(groups, n_groups)
    if sizes.sum() < good.sum():
        parts = _from_rows(pixels, good, groups, n_groups)
    else:
        centre = frame_of(pixels, good)[0]
        decoding = pixels.in_float64().decoding(good, centre)
        step = _GroupSums(decoding, pixels.given(groups, groups.dtype), n_groups)
        found = zip(sizes.tolist(), *pixels.reduce(step), strict=True)
        parts = [_moments(pixels, good, centre, *own) for own in found]
    _check_swamping(pixels, parts)
    return parts


def joint_moments(pixels: Spectra, good: np.ndarray, targets: np.ndarray) -> Moments:
    """Of the bands and then the columns of a (..., targets) image, where that is not NaN."""
    known = is_known(targets)
    both = np.append(good, np.ones(targets.shape[-1], bool))
    if known.sum() < good.sum():
        rows = np.hstack([_rows(pixels, good, known), targets[known]])
        moments = of_rows(rows, both, stored_eps(pixels))
    else:
        centre, typical = (
            frame_of(pixels, good)[0],
            targets[np.unravel_index(known.argmax(), known.shape)],
        )
        decoding = pixels.in_float64().decoding(good, centre)
        step = _JointSums(
            Projection.zero(decoding), pixels.given(targets, targets.dtype), typical.astype(_WIDE)
        )
        count, sums, products = pixels.reduce(step)
        centre, size = np.append(centre, typical), int(known.sum())
        moments = _moments(pixels, both, centre, size, count, sums, products)
    if not moments.count:
        raise no_valid_pixel()
    _check_swamping(pixels, [moments.restricted(np.arange(both.sum()) < good.sum())])
    return moments


def _check_swamping(pixels: Spectra, parts: list[Moments]) -> None:
    """Refuse values so far from the usual ones that the others' variation is lost in rounding."""
    if not (parts := [part for part in parts if part.count]):
        return
    good = parts[0].good_bands[: pixels.width]
    centre, units = (values[good] for values in frame_of(pixels, good))
    squares = sum(part.count * np.sum(part.variances + (part.mean - centre) ** 2) for part in parts)
    if squares > _FAR**2 * np.sum(units**2) * sum(part.count for part in parts):
        whole = reduce(Moments.merged, parts)
        if whole.whitening().shape[1] < min(whole.resolved.sum(), whole.count - 1):
            raise overflow()


def is_known(targets: np.ndarray) -> np.ndarray:
    unknown = np.isnan(targets[..., 0])
    for k in range(1, targets.shape[-1]):  # `any` is slow along a short axis
        unknown |= np.isnan(targets[..., k])
    return np.logical_not(unknown, out=unknown)


def _moments(
    pixels: Spectra, good: np.ndarray, centre: np.ndarray, size: int, *sums: np.ndarray
) -> Moments:
    count, values, products = int(sums[0]), *sums[1:]
    drift, blur = values[good] / max(count, 1), 8 * _EPS * products.diagonal()[good]
    scatter, mean = (
        scatter_of(products, good, drift, count, np.ones(len(drift))),
        centre[good] + drift,
    )
    return Moments(good, count, size - count, mean, stored_eps(pixels), blur, scatter)


def _rows(pixels: Spectra, good: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    numbers = pixels.cube.order.numbers(np.nonzero(chosen))
    pixels.budget.require(16 * len(numbers) * pixels.width)
    return pixels.on_host(numbers)[:, good]


def _from_rows(
    pixels: Spectra, good: np.ndarray, groups: np.ndarray, n_groups: int
) -> list[Moments]:
    rows, own = _rows(pixels, good, groups >= 0), groups[groups >= 0]
    return [of_rows(rows[own == k], good, stored_eps(pixels)) for k in range(n_groups)]


def members(backend: Backend, tile: Tile, groups: PerPixel) -> Iterator[tuple[int, Array]]:
    """Each group, below 2**15, that a tile has, with its rows there: None if those are all."""
    own = to_host(groups.read(tile))
    if own.min() == own.max():
        yield from [(int(own[0]), None)] if own[0] >= 0 else []
        return
    order = np.argsort(own.astype(np.int16), kind="stable")  # which sorts by radix
    for rows in np.split(order, np.flatnonzero(np.diff(own[order])) + 1):
        if own[rows[0]] >= 0:
            yield int(own[rows[0]]), backend.xp.asarray(rows)


def taken(tile: Tile, rows: Array) -> Tile:
    if rows is None:
        return tile
    valid = None if tile.valid is None else tile.valid.take(rows)
    return Tile(tile.values.take(rows, axis=0), valid, tile.start)


def _summed(backend: Backend, tile: Tile, decoding: Decoding) -> tuple[Array, Array, Array]:
    no_fill = backend.xp.full(len(decoding.gain), np.nan, _WIDE)
    tile = tile._replace(values=backend.for_float64(tile.values))
    census, sums, products = backend.moments(tile, decoding, no_fill, CHUNK)
    return len(tile.values) - census[-2], sums, products


def _summing_memory(backend: Backend, width: int) -> Memory:
    converted = Memory(0 if backend.xp is np else 8 * width)
    return converted.plus(backend.moments_memory(width, _WIDE))


@dataclass(frozen=True)
class _Sums(Reduction):
    label = "Measuring the covariance"
    tile_factor = 2
    decoding: Decoding

    def memory(self, backend: Backend) -> Memory:
        return _summing_memory(backend, len(self.decoding.gain))

    def __call__(self, backend: Backend, tile: Tile) -> tuple[Array, ...]:
        return _summed(backend, tile, self.decoding)


@dataclass(frozen=True)
class _GroupSums(Reduction):
    label = "Measuring covariances"
    tile_factor = 4  # each tile has a matrix for every group
    needs_table = True
    decoding: Decoding
    groups: PerPixel
    n_groups: int

    def memory(self, backend: Backend) -> Memory:
        width = len(self.decoding.gain)
        own = Memory(8 * width + 48, 8 * self.n_groups * (width + 1) ** 2)
        return own.plus(_summing_memory(backend, width))

    def __call__(self, backend: Backend, tile: Tile) -> tuple[Array, ...]:
        shapes = [(self.n_groups, *[len(self.decoding.gain)] * n) for n in range(3)]
        counts, sums, products = map(backend.xp.zeros, shapes)
        for k, rows in members(backend, tile, self.groups):
            counts[k], sums[k], products[k] = _summed(backend, taken(tile, rows), self.decoding)
        return counts, sums, products


@dataclass(frozen=True)
class _JointSums(Reduction):
    label = "Measuring cross moments"
    tile_factor = 2
    zero: Projection
    targets: PerPixel
    typical: Array

    def memory(self, backend: Backend) -> Memory:
        width, count = len(self.zero.weights), len(self.typical)
        own = Memory(40 * count + 24, 8 * (width + count) ** 2)
        return own.plus(_summing_memory(backend, width)).plus(
            backend.residual_sums_memory(count, width)
        )

    def __call__(self, backend: Backend, tile: Tile) -> tuple[Array, ...]:
        xp, decoding, width = backend.xp, self.zero.decoding, len(self.zero.weights)
        tile = tile._replace(values=backend.for_float64(tile.values))
        targets = self.targets.read(tile) - self.typical
        targets += self.zero.new(backend, tile, _WIDE) * targets.sum(axis=1)[:, None]  # or NaN
        known = targets[:, 0] == targets[:, 0]
        sums, products = (
            xp.zeros(width + len(self.typical)),
            xp.zeros((width + len(self.typical),) * 2),
        )
        count, sums[:width], products[:width, :width] = _summed(
            backend, tile._replace(valid=known), decoding
        )
        ones = xp.full(len(self.typical), 1, _WIDE)
        products[:, width:] = backend.residual_sums(tile, decoding, targets, ones, None)[
            0
        ].transpose()
        sums[width:] = known_sum(xp, targets)
        return count, sums, products
