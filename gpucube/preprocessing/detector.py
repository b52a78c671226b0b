"""References as tables of detector elements: which are dead, and how to fill them."""

import os
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from gpucube import io
from gpucube.cube import Cube
from gpucube.engine.agreement import axis_problem
from gpucube.errors import InputError
from gpucube.layout import runs

_FAINT = 0.1  # of the response of the bands around it: such an element is dead
_DIM, _UNLIT = 0.02, 0.002  # the same, of its band in other places, and of the brightest bands
_MOSTLY = 0.75  # of the samples that are averaged have to be usable
_AROUND = 7  # bands
_LONGEST_FILL = 3  # bands that are dead all over the detector; more are bad bands
_STRIP_VALUES = 1 << 22


def opened(given: Any, name: str, cube: Cube) -> Cube:
    n_bands = cube.n_bands
    if given is None:
        raise InputError(f"{name} must be an array, a Cube or a path, not None.")
    if isinstance(given, str | os.PathLike):
        given = io.open(given)
    reference = Cube(np.full(n_bands, given) if np.isscalar(given) else given)
    if reference.n_bands != n_bands or not reference.n_pixels:
        raise InputError(
            f"{name} has the shape {reference.shape}, and the cube has {n_bands} bands: they must "
            "be the same bands, on its last axis, so calibrate before any crop."
        )
    if problem := axis_problem(reference, cube.wavelengths, cube.wavelength_units):
        raise InputError(
            f"{name} has other wavelengths than the cube, with {problem}: resample it."
        )
    return reference


def n_axes_of(reference: Cube, spatial: tuple[int, ...], name: str) -> int:
    """How many of the cube's last spatial axes a reference follows."""
    own = reference.shape[:-1]
    if reference.n_pixels == 1:
        return 0
    if len(own) > 1 and own == spatial[-len(own) :]:
        return len(own)
    if own[-1] == spatial[-1]:
        return 1
    raise InputError(
        f"{name} has {own} pixels and the cube {spatial}, so it is neither a line nor a frame of "
        'it: crop both alike or, to average it into one spectrum, pass per="spectrum".'
    )


def averaged(reference: Cube, n_axes: int, ceiling: np.ndarray) -> np.ndarray:
    """Over all but its last `n_axes` spatial axes. NaN where it is often saturated or missing."""
    if reference.ndim - 1 <= n_axes:
        values = np.asarray(reference, np.float64)
        return np.where(values < ceiling, values, np.nan)
    shape = reference.shape[-1 - n_axes :]
    total, count = np.zeros(shape), np.zeros(shape)
    height = max(1, _STRIP_VALUES * len(reference) // (reference.n_pixels * reference.n_bands))
    for run in runs(len(reference), height):
        strip = np.asarray(reference[run.start : run.stop], np.float64).reshape(-1, *shape)
        total += np.where(strip < ceiling, strip, 0).sum(axis=0)
        count += (strip < ceiling).sum(axis=0)
    n_samples = reference.n_pixels * reference.n_bands / count.size
    return total / np.where(count >= _MOSTLY * n_samples, count, np.nan)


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
