"""Checks of the operations that read stored values."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import cdist

from gpucube.backends import to_host
from gpucube.backends.checks.tools import Pairs, blank, moved
from gpucube.backends.host.centres import MISSING, SKETCH_AXES, UNASSIGNED
from gpucube.backends.host.preparing import prepare
from gpucube.backends.protocol import (
    PANEL,
    Backend,
    Decoding,
    Sketches,
    Tile,
    padded,
    real_dtype,
    shift_dtype,
)

_TILES = slice(0, 1300), slice(1300, 1369), slice(1369, 1370)  # many blocks, a few warps, a pixel
_BANDS, _LEFT_OUT, _NODATA, _FILL = 70, 5, 111, 7


def _cube(dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Noisy copies of a few spectra, stored band by band, and their mask."""
    rng, count = np.random.default_rng(0), _TILES[-1].stop
    values = rng.integers(10, 90, (5, _BANDS))[np.arange(count) % 5]
    values += rng.integers(-3, 4, values.shape)
    values[::50], values[3::40, 66] = _FILL, _NODATA
    return np.asfortranarray(values, dtype), np.arange(count) % 31 != 2


def _tiles(backend: Backend, dtype: np.dtype) -> Iterator[tuple[Tile, Decoding, np.ndarray]]:
    """Each tile, its decoding, and what it stands for. That is exact, and so are its ties."""
    (values, valid), bands = _cube(dtype), np.arange(_BANDS)
    shift, gain, offset = 40 + bands % 9, 1 + bands % 2, bands % 3
    gain[_LEFT_OUT] = offset[_LEFT_OUT] = 0
    meaning = (values.astype(float) - shift) * gain + offset
    meaning[(values == _NODATA).any(axis=1) | ~valid] = np.nan
    wide, real = shift_dtype(dtype), real_dtype(dtype)
    coding = Decoding(
        shift.astype(wide), gain.astype(real), offset.astype(real), wide.type(_NODATA)
    )
    for rows in _TILES:
        tile = Tile(backend.load([values[rows]], dtype), backend.xp.asarray(valid[rows]), 0)
        yield tile, moved(backend, coding), meaning[rows]


def _random(*shape: int) -> np.ndarray:
    return np.random.default_rng(1).integers(-4, 5, shape) / 8


def decode(backend: Backend, dtype: np.dtype) -> Pairs:
    """There and back again, so that it covers the transfers too."""
    bands = np.arange(0, _BANDS, 2, dtype=np.int32)
    for tile, decoding, meaning in _tiles(backend, dtype):
        out = blank(backend, (len(meaning), len(bands)), real_dtype(dtype))
        backend.decode(tile, decoding, backend.xp.asarray(bands), out)
        backend.store(out, [arrived := np.zeros(out.shape, out.dtype)])
        backend.flush()
        yield arrived, meaning[:, bands]


def assign(backend: Backend, dtype: np.dtype) -> Pairs:
    real, up = real_dtype(dtype), backend.xp.asarray
    for tile, decoding, meaning in _tiles(backend, dtype):
        known = ~np.isnan(meaning[:, 0])
        centres = meaning[known][np.arange(20) % 18 % known.sum()]  # some twice, for ties
        axes = np.linalg.svd(centres)[2][:SKETCH_AXES]
        prepared = moved(backend, prepare(centres, False, real, axes))
        squares = cdist(meaning, centres, "sqeuclidean")
        labels = np.where(known, np.nan_to_num(squares).argmin(axis=1), MISSING)
        members = np.equal.outer(range(len(centres)), labels[known])
        rows = blank(backend, (len(meaning) + -len(meaning) % PANEL, PANEL), real)
        columns = up(padded(np.vstack([0 * axes[0], axes]).T, real))
        for sketches in (None, Sketches(rows, columns, False), Sketches(rows, columns, True)):
            found = up(np.full(len(meaning), UNASSIGNED, np.int32))
            nearest = blank(backend, len(meaning), real)
            moves = backend.assign(tile, decoding, prepared, found, None, sketches, nearest)
            yield from ((found, labels), (nearest, squares.min(axis=1)))
            yield from ((moves.sums, members @ meaning[known]), (moves.sizes[:, 1], members.sum(1)))
            yield moves.tallies[2:], [np.nansum(squares.min(axis=1))]


def distances(backend: Backend, dtype: np.dtype) -> Pairs:
    real, centres = real_dtype(dtype), 40 * _random(19, _BANDS)
    for tile, decoding, meaning in _tiles(backend, dtype):
        out = blank(backend, (len(meaning), len(centres)), real)
        backend.distances(tile, decoding, moved(backend, prepare(centres, False, real)), out)
        yield out, cdist(meaning, centres, "sqeuclidean")


def project(backend: Backend, dtype: np.dtype) -> Pairs:
    real = real_dtype(dtype)
    for tile, decoding, meaning in _tiles(backend, dtype):
        for width in (3, 7, 12, 21):  # each has a kernel of its own
            weights, out = _random(_BANDS, width), blank(backend, (len(meaning), width), real)
            backend.project(tile, decoding, backend.xp.asarray(padded(weights, real)), out)
            yield out, meaning @ weights


def moments(backend: Backend, dtype: np.dtype) -> Pairs:
    fill = backend.xp.asarray(np.full(_BANDS, _FILL, shift_dtype(dtype)))
    values, valid = _cube(dtype)
    for rows, (tile, decoding, meaning) in zip(_TILES, _tiles(backend, dtype), strict=True):
        known = ~np.isnan(meaning[:, 0])
        filled = known & (values[rows] == _FILL).all(axis=1)
        usable, absent = meaning[known & ~filled], (values == _NODATA) | ~valid[:, None]
        census, sums, products = backend.moments(tile, decoding, fill, 256)
        yield census, [*absent[rows].sum(axis=0), np.sum(~known), filled.sum()]
        yield sums, usable.sum(axis=0)
        upper = np.triu_indices(_BANDS)
        yield to_host(products)[upper], (usable.T @ usable)[upper]


def residuals(backend: Backend, dtype: np.dtype) -> Pairs:
    real, up, spectra = real_dtype(dtype), backend.xp.asarray, 40 * _random(9, _BANDS)
    spectra[:, _LEFT_OUT] = 0
    on_backend = up(padded(spectra, real))
    for tile, decoding, meaning in _tiles(backend, dtype):
        amounts = _random(len(meaning), len(spectra)) + 0 * meaning[:, :1]
        left, known = meaning - amounts @ spectra, ~np.isnan(meaning[:, 0])
        given, norms = up(amounts.astype(real)), blank(backend, len(meaning), real)
        backend.residual_norms(tile, decoding, given, on_backend, norms)
        yield norms, np.linalg.norm(left, axis=1)
        ones = up(np.ones(len(spectra), real))
        products, squares = backend.residual_sums(tile, decoding, given, ones, on_backend)
        yield products, amounts[known].T @ np.hstack([left, amounts])[known]
        yield squares, [np.sum(left[known] ** 2)]


def mahalanobis(backend: Backend, dtype: np.dtype) -> Pairs:
    real, means = real_dtype(dtype), 40 * _random(2, _BANDS)
    factors = np.triu(_random(2, _BANDS, _BANDS))
    square = padded(padded(factors, real).transpose(0, 2, 1), real)  # (means, columns, bands)
    panels = square.reshape(2, -1, PANEL, square.shape[2]).transpose(0, 1, 3, 2).copy()
    centres, panels = map(backend.xp.asarray, (padded(means, real), panels))
    for tile, decoding, meaning in _tiles(backend, dtype):
        out = blank(backend, (len(meaning), 2), real)
        backend.mahalanobis(tile, decoding, centres, panels, out)
        yield out, np.sum(((meaning - means[:, None]) @ factors) ** 2, axis=2).T


def label_sums(backend: Backend, dtype: np.dtype) -> Pairs:
    for tile, decoding, meaning in _tiles(backend, dtype):
        labels = np.where(np.isnan(meaning[:, 0]), MISSING, np.arange(len(meaning)) % 3)
        rows = np.column_stack([meaning, np.ones(len(meaning))])
        found = backend.label_sums(tile, decoding, backend.xp.asarray(labels.astype(np.int32)), 3)
        yield found, [rows[labels == label].sum(axis=0) for label in range(3)]


CHECKS = [decode, assign, distances, project, moments, residuals, mahalanobis, label_sums]
