"""Checks of the operations that change each spectrum."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse
from scipy.spatial import ConvexHull
from scipy.special import expit

from gpucube.backends.checks.tools import Pairs, blank, moved
from gpucube.backends.host.filters import SNV, VECTOR, diagonals
from gpucube.backends.protocol import Array, Backend, Rays, References

_BANDS = range(45)
_AXIS = np.array(_BANDS, float)


def _tables(backend: Backend, dtype: np.dtype) -> Iterator[tuple[Array, Array, np.ndarray]]:
    """Noisy spectra with a peak on a slope: on the backend, an output for them, and on the host."""
    for count in (135, 1):
        noise = np.random.default_rng(count).random((count, len(_BANDS)))
        values = (noise + _AXIS / 9 + 5 * np.exp(-((_AXIS - 20) ** 2) / 30)).astype(dtype)
        given = backend.xp.asarray(values.copy())
        yield given, blank(backend, values.shape, dtype), values.astype(float)


def calibrate(backend: Backend, dtype: np.dtype) -> Pairs:
    dark, gain = np.random.default_rng(0).uniform(1, 2, (2, 2, len(_BANDS))).astype(dtype)
    gain[1, 8] = 0  # a dead element
    mends = np.array([0, 0, 1], np.int32), np.array([[8, 7, 9]], np.int32), np.full(1, 0.5, dtype)
    ceiling, full_scale = np.full((2, len(_BANDS)), [[99], [63]], dtype)
    references = References(dark, gain, ceiling, *mends, full_scale, 0.5)
    for table, _, values in _tables(backend, dtype):
        places = np.arange(len(values), dtype=np.int32) % 2
        table[3::4, 40] = 63
        backend.calibrate(table, moved(backend, references), backend.xp.asarray(places))
        expected = (values - dark[places]) * gain[places]
        expected[1::2, 8] = expected[1::2, [7, 9]].mean(axis=1)
        expected[3::4] = np.nan
        yield table, expected


def weigh(backend: Backend, dtype: np.dtype) -> Pairs:
    matrix = np.triu(np.tril(np.random.default_rng(0).random((len(_BANDS),) * 2), 2), -2)
    for table, out, values in _tables(backend, dtype):
        backend.weigh(table, moved(backend, diagonals(scipy.sparse.coo_array(matrix), dtype)), out)
        yield out, values @ matrix.T


def normalize(backend: Backend, dtype: np.dtype) -> Pairs:
    weights = backend.xp.asarray(np.ones(len(_BANDS)))
    for table, _, values in _tables(backend, dtype):
        backend.normalize(table, VECTOR, weights, 0)
        yield table, values / np.linalg.norm(values, axis=1, keepdims=True)
        backend.normalize(table, SNV, weights, 0)
        yield table, (values - values.mean(1, keepdims=True)) / values.std(1, keepdims=True)


def despike(backend: Backend, dtype: np.dtype) -> Pairs:
    for table, out, values in _tables(backend, dtype):
        table[::2, 33] = table[1::2, 33:38] = 500
        backend.despike(table, _BANDS, 10.0, True, out)
        values[::2, 33] = values[::2, [32, 34]].mean(axis=1)
        values[1::2, 32:39] = np.linspace(values[1::2, 32], values[1::2, 38], 7, axis=1)
        yield out, values


def mend(backend: Backend, dtype: np.dtype) -> Pairs:
    """The model is off by 0.1 in turns, so the flanks' level is 0. Two rays are one too many."""
    rays = Rays(np.full(len(_BANDS), 2, dtype), np.zeros(len(_BANDS), dtype), 8.0, 8, 1)
    for clean, out, values in _tables(backend, dtype):
        model, spiked = values + 0.1 * (-1) ** _AXIS, values.copy()
        spiked[:, 30:33] += [30, 90, 50]
        spiked[1::2, 4] += 90
        table, fitted = (backend.xp.asarray(each.astype(dtype)) for each in (spiked, model))
        backend.mend(table, fitted, moved(backend, rays), clean, out)
        values[::2, 30:33] = model[::2, 30:33]
        yield out, values


def arpls(backend: Backend, dtype: np.dtype) -> Pairs:
    """One renewal of the weights."""
    bends = np.diff(identity := np.eye(len(_BANDS)), 2, axis=0)

    def residuals(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        matrices = weights[:, None] * identity + 100 * bends.T @ bends
        return values - np.linalg.solve(matrices, (weights * values)[..., None])[..., 0]

    for table, out, values in _tables(backend, dtype):
        backend.arpls(table, _BANDS, 100.0, 1, 0.0, out)
        first = residuals(values, np.ones_like(values))
        below = np.where(first < 0, first, np.nan)
        mean, spread = np.nanmean(below, 1)[:, None], np.nanstd(below, 1, ddof=1)[:, None]
        yield out, residuals(values, expit(-2 * (first - 2 * spread + mean) / spread))


def snip(backend: Backend, dtype: np.dtype) -> Pairs:
    """With a half window of two bands, each end goes on along the line through its last two."""
    for table, out, values in _tables(backend, dtype):
        backend.snip(table, _BANDS, 2, out)
        rows = values
        for _ in range(2):
            rows = np.pad(rows, ((0, 0), (1, 1)), "reflect", reflect_type="odd")
        for step in (1, 2):
            means = (rows[:, : -2 * step] + rows[:, 2 * step :]) / 2
            rows[:, step:-step] = np.minimum(rows[:, step:-step], means)
        yield out, values - rows[:, 2:-2]


def rubberband(backend: Backend, dtype: np.dtype) -> Pairs:
    apex = _AXIS.mean(), 1e4  # it hides the upper hull
    for table, out, values in _tables(backend, dtype):
        backend.rubberband(table, _BANDS, backend.xp.asarray(_AXIS), out)
        for row in values:
            corners = np.sort(ConvexHull([*zip(_AXIS, row, strict=True), apex]).vertices)[:-1]
            row -= np.interp(_AXIS, corners, row[corners])
        yield out, values


CHECKS = [calibrate, weigh, normalize, despike, mend, arpls, snip, rubberband]
