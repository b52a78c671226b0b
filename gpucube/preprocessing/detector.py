"""References as tables of detector elements: which are dead, and how to fill them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from gpucube.cube import Cube
from gpucube.errors import InputError
from gpucube.layout import runs

_FAINT = 0.1  # of the response of the bands around it: such an element is dead
_DIM, _UNLIT = 0.02, 0.002  # the same, of its band in other places, and of the brightest bands
_MOSTLY = 0.75  # of the samples that are averaged have to be usable
_AROUND = 7  # bands
_LONGEST_FILL = 3  # bands that are dead all over the detector; more are bad bands
_STRIP_VALUES = 1 << 22


def n_axes_of(own: tuple[int, ...], spatial: tuple[int, ...], name: str) -> int:
    """How many of the cube's last spatial axes a reference of some spatial shape follows."""
    if len(own) > 1 and own == spatial[-len(own) :]:
        return len(own)
    if own[-1] == spatial[-1]:
        return 1
    raise InputError(
        f"{name} has {own} pixels and the cube {spatial}, so it is neither a line nor a frame of "
        'it: crop both alike or, to average it into one spectrum, pass per="spectrum".'
    )


def strips_of(reference: Cube) -> Iterator[tuple[slice, np.ndarray]]:
    """Its values in float64, a few places along its first axis at a time."""
    size = reference.n_pixels * reference.n_bands
    height = max(1, _STRIP_VALUES * len(reference) // size) if reference.ndim > 1 else size
    for run in runs(len(reference), height):
        rows = slice(run.start, run.stop)
        yield rows, np.asarray(reference[rows], np.float64)


def averaged(
    reference: Cube, kept: list[int], is_usable: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Over all but some spatial axes, which come in their given order.

    It is NaN where the reference is often saturated or missing.
    """
    others = tuple(axis for axis in range(reference.ndim - 1) if axis not in kept)
    shape = [1 if axis in others else size for axis, size in enumerate(reference.shape)]
    total, count = np.zeros(shape), np.zeros(shape)
    for rows, strip in strips_of(reference):
        at, usable = rows if 0 in kept else np.s_[:], is_usable(strip)
        total[at] += np.where(usable, strip, 0).sum(axis=others, keepdims=True)
        count[at] += usable.sum(axis=others, keepdims=True)
    n_samples = reference.n_pixels * reference.n_bands / count.size
    means = total / np.where(count >= _MOSTLY * n_samples, count, np.nan)
    return means.transpose(*others, *kept, -1)[(0,) * len(others)]


def dead_elements(response: np.ndarray, good: np.ndarray) -> np.ndarray:
    """`response` is white less dark, and NaN where either has no value."""
    own = np.nan_to_num(response[..., good])
    usual = median_filter(own, (*[1] * (own.ndim - 1), _AROUND), mode="mirror")
    dead = np.zeros(response.shape, bool)
    across = np.median(own.reshape(-1, own.shape[-1]), axis=0)
    least = np.maximum(
        _FAINT * usual, np.maximum(_DIM * across, _UNLIT * np.quantile(across, 0.95))
    )
    dead[..., good] = (own <= 0) | (own < least)
    return dead


def dead_bands(dead: np.ndarray) -> np.ndarray:
    """Runs of bands that are dead in most places, and too long to be filled."""
    table = dead.reshape(-1, dead.shape[-1])
    lit = table[2 * table.sum(axis=1) < table.shape[1]] if len(table) > 1 else table
    flags = (lit if len(lit) else table).mean(axis=0) > 0.5
    groups = np.cumsum(~flags)
    return flags & (np.bincount(groups, flags)[groups] > _LONGEST_FILL)


class Mends(NamedTuple):
    is_lost: np.ndarray  # for each place: too much of it is dead
    starts: np.ndarray
    bands: np.ndarray  # (dead elements, 3): its own, and the live ones on its left and right
    shares: np.ndarray


def mends_of(dead: np.ndarray, good: np.ndarray, axis: np.ndarray) -> Mends:
    """`dead` is (places, bands). At an end, the nearest live band stands in."""
    dead, n_bands = dead & good, len(good)
    is_lost = 2 * dead.sum(axis=1) > good.sum()
    dead[is_lost] = False
    hit = np.flatnonzero(dead.any(axis=1))
    live, numbers = good & ~dead[hit], np.arange(n_bands, dtype=np.int32)
    before = np.maximum.accumulate(np.where(live, numbers, -1), axis=1)
    after = np.minimum.accumulate(np.where(live, numbers, n_bands)[:, ::-1], axis=1)[:, ::-1]
    at = np.nonzero(dead[hit])
    left, right = before[at], after[at]
    left, right = np.where(left < 0, right, left), np.where(right == n_bands, left, right)
    spans = axis[right] - axis[left]
    shares = np.clip((axis[at[1]] - axis[left]) / np.where(spans, spans, np.inf), 0, 1)
    starts = np.append(0, np.cumsum(dead.sum(axis=1))).astype(np.int32)
    return Mends(is_lost, starts, np.column_stack([at[1], left, right]).astype(np.int32), shares)
