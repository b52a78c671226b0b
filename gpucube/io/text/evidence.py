"""What a run of numbers is, where no heading says: an axis, a pair of coordinates, or values."""

import math
from collections.abc import Mapping

import numpy as np

from gpucube.io.grid import grid_of

_COMPARED = 50  # other rows or columns
_RARELY_SORTED = 6  # so many random values are in order once in 360 times


def is_axis(values: np.ndarray, others: np.ndarray) -> bool:
    """Whether `values` run one way in regular steps, unlike the rows of `others`."""
    if not _is_regular(values):
        return False
    others = others[:: -(-len(others) // _COMPARED) or 1]
    known = others[np.isfinite(others)]
    if not known.size:
        return True
    low, high, middle = known.min(), known.max(), np.median(values)
    is_apart = not low - (high - low) / 2 <= middle <= high + (high - low) / 2
    is_round = not (values % 1).any() and bool((known % 1).any())
    is_even = len(values) > 2 and np.allclose(np.diff(values), values[1] - values[0], 1e-3, 0)
    is_alone = sum(map(_is_regular, others)) <= len(others) / 5
    is_marked = is_apart and (len(others) > 2 or abs(middle) > 10 * max(abs(low), abs(high)))
    return is_marked or is_round or (is_alone and (is_even or len(values) >= _RARELY_SORTED))


def _is_regular(values: np.ndarray) -> bool:
    """A spectrometer's axis may jump or double back where its detectors meet."""
    if len(values) < 2 or not (np.abs(values) < 1e100).all():
        return False
    steps = np.diff(values) * np.sign(values[-1] - values[0])
    if len(steps) < 15:
        return bool((steps > 0).all())
    is_like_the_next = (steps[1:] <= 2 * steps[:-1]) & (steps[:-1] <= 2 * steps[1:])
    return bool(np.mean(steps > 0) >= 0.9 and is_like_the_next.mean() >= 0.7)


def fill_a_grid(positions: Mapping[str, np.ndarray]) -> bool:
    """Whether columns are coordinates: each pair of their values comes once, or nearly."""
    if (found := grid_of(positions)) is None:
        return False
    coordinates, cells = found
    sizes = [len(along) for along in coordinates.values()]
    if len(sizes) < len(positions):  # a line, or one plane
        steps = [np.diff(along) for along in coordinates.values()]
        is_even = all(np.allclose(step, step[0], 0.05, 0) for step in steps)
        return is_even and len(cells) == math.prod(sizes) > 2
    return len(cells) > max(3, 0.6 * math.prod(sizes))
