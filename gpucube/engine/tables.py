"""Arithmetic that steps share, on a tile's decoded values where they lie."""

from typing import Any

import numpy as np

from gpucube.backends.protocol import CHUNK, Array, Backend, Decoding, Tile

_WORTH_FOLDING = 32 * CHUNK


def as_is(xp: Any, width: int, real: np.dtype) -> Decoding:
    """The decoding that changes nothing."""
    zeros = xp.zeros(width, real)
    return Decoding(zeros, xp.full(width, 1, real), zeros, real.type(np.nan))


def known_sum(xp: Any, values: Array) -> Array:
    """Along the first axis, in float64 and without NaN."""
    known = xp.where(values == values, values, 0)
    if len(known) >= _WORTH_FOLDING:  # CuPy would give a tall, narrow table to a single block
        cut = len(known) // CHUNK * CHUNK
        folded = known[:cut].reshape(-1, CHUNK, *known.shape[1:]).sum(axis=0, dtype=np.float64)
        folded[: len(known) - cut] += known[cut:]
        known = folded
    return known.sum(axis=0, dtype=np.float64)


def cross_products(backend: Backend, left: Array, right: Array) -> Array:
    """`left.T @ [right, left]` in float64, over the rows in which `left` is not NaN."""
    xp, real = backend.xp, right.dtype
    decoding, ones = as_is(xp, right.shape[1], real), xp.full(left.shape[1], 1, real)
    return backend.residual_sums(Tile(right, None, 0), decoding, left, ones, None)[0]


def softmax(xp: Any, table: Array) -> Array:
    """Turn rows of logarithms into shares, in place. Return the logarithms of the rows' sums."""
    peaks = table.max(axis=1)
    table -= peaks[:, None]
    xp.exp(table, out=table)
    totals = table.sum(axis=1)
    table /= totals[:, None]
    return peaks + xp.log(totals)


def histograms(xp: Any, places: Array, n_bins: int) -> Array:
    """Count each row's values in the bins from 0 to `n_bins`. The outer ones take what lies out."""
    bins = xp.where(places == places, places.clip(0, n_bins - 1), n_bins).astype(np.int64)
    bins += xp.arange(len(bins))[:, None] * (n_bins + 1)
    counts = xp.bincount(bins.reshape(-1), minlength=len(bins) * (n_bins + 1))
    return counts.reshape(len(bins), -1)[:, :-1]
