"""What a run of numbers is, where no heading says: an axis, a pair of coordinates, or values."""

import math
from collections.abc import Mapping

import numpy as np

from gpucube.io.grid import grid_of

_COMPARED = 50  # other rows or columns
_RARELY_SORTED = 6  # so many random values are in order once in 360 times
_LONG = 16  # and so many have to come in regular steps too
_FEWEST_SCATTERED = 12


def is_axis(values: np.ndarray, others: np.ndarray) -> bool:
    """Whether `values` run one way in regular steps, unlike the rows of `others`."""
    if not is_regular(values):
        return False
    others = _some(others)
    if not (known := others[np.isfinite(others)]).size:
        return True
    low, high, middle = known.min(), known.max(), np.median(values)
    is_apart = not low - (high - low) / 2 <= middle <= high + (high - low) / 2
    sizes = abs(middle), np.median(np.abs(known))
    is_far = max(sizes) > (3 if len(others) > 2 else 10) * min(sizes)
    is_round = not (values % 1).any() and bool((known % 1).any())
    is_even = len(values) > 2 and np.allclose(np.diff(values), values[1] - values[0], 1e-2, 0)
    if is_round or (is_apart and (is_far or is_even)):
        return True
    return _is_alone(others) and (is_even or len(values) >= _LONG or (is_apart and len(others) > 9))


def may_be_axis(values: np.ndarray, others: np.ndarray) -> bool:
    """Whether a short run could be an axis as well as a spectrum that happens to be sorted."""
    if len(values) < 3 or not is_regular(values) or is_axis(values, others):
        return False
    is_in_nanometres = 300 <= values[0] < values[-1] <= 15_000
    return _is_alone(_some(others)) and (is_in_nanometres or len(values) >= _RARELY_SORTED)


def _some(others: np.ndarray) -> np.ndarray:
    return others[:: -(-len(others) // _COMPARED) or 1]


def _is_alone(others: np.ndarray) -> bool:
    return sum(map(is_regular, others)) <= len(others) / 5


def is_regular(values: np.ndarray) -> bool:
    """A spectrometer's axis may jump or double back where its detectors meet."""
    if len(values) < 2 or not (np.abs(values) < 1e100).all():
        return False
    steps = np.diff(values) * np.sign(values[-1] - values[0])
    if len(values) < _LONG:
        return bool((steps > 0).all())
    is_like_the_next = (steps[1:] <= 2 * steps[:-1]) & (steps[:-1] <= 2 * steps[1:])
    return bool(np.mean(steps > 0) >= 0.9 and is_like_the_next.mean() >= 0.7)


def fill_a_grid(positions: Mapping[str, np.ndarray]) -> bool:
    """Whether columns are coordinates: each pair of their values comes once, or nearly."""
    if (found := grid_of(positions)) is None:
        return False
    coordinates, cells = found
    sizes = [len(along) for along in coordinates.values()]
    if len(sizes) == len(positions) and len(cells) >= _FEWEST_SCATTERED:
        return len(cells) > 0.6 * math.prod(sizes)
    # A few spectra's values can be in any pattern but a whole scan's.
    steps = [np.diff(along) for along in coordinates.values()]
    is_even = all(np.allclose(step, step[0], 0.05, 0) for step in steps)
    is_whole = len(cells) == math.prod(sizes) > 3
    is_exact = all(len(np.unique(values)) in (1, *sizes) for values in positions.values())
    is_scanned = any((np.diff(v) >= 0).all() and np.ptp(v) for v in positions.values())
    return is_even and is_whole and is_exact and is_scanned
