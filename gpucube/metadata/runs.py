"""Whether a run of numbers is a spectral axis, where no heading says."""

import numpy as np

from gpucube.metadata.axis import is_counter

LONG = 16  # so many values have to come in regular steps, and not only in order
_COMPARED = 50  # other rows or columns
RARELY_SORTED = 6  # so many random values are in order once in 360 times
_FEWEST_THROUGH_ZERO, _SURELY_BANDS = 64, 256
_SMALL = 100  # reflectances and absorbances stay below it, and most axes do not
_CALIBRATED, _ROUNDING = 1e-3, 1e-5  # distances from a cubic, as shares of a run's range


def is_axis(values: np.ndarray, others: np.ndarray) -> bool:
    """Whether `values` run one way in regular steps, unlike the rows of `others`."""
    if not is_regular(values):
        return False
    others = _some(others)
    if _stands_apart(values, others):
        return True
    if len(values) < LONG:
        is_among_many = len(others) > 9 and _lies_outside(values, others)
        return _is_alone(others) and (_is_even(values) or is_among_many)
    if _is_straight(values) and _is_alone(others):
        return True
    is_alone_in_evenness = _is_even(values) and not any(map(_is_straight, others))
    return is_alone_in_evenness or (values.max() > _SMALL and _is_calibrated(values, others))


def may_be_axis(values: np.ndarray, others: np.ndarray) -> bool:
    """Whether they could be an axis as well as a spectrum that happens to be sorted."""
    if len(values) < 3 or not is_regular(values) or is_axis(values, others):
        return False
    others = _some(others)
    if len(values) >= LONG and _is_calibrated(values, others):
        return True
    is_in_nanometres = 300 <= values[0] < values[-1] <= 15_000
    return _is_alone(others) and (is_in_nanometres or len(values) >= RARELY_SORTED)


def axis_among(runs: np.ndarray, are_named: bool = True) -> int | None:
    """The one row that is plainly an axis. Among so many, order alone could be chance.

    A straight line of small values may be a made-up spectrum, if it has a name like the others.
    """
    if runs.shape[1] < RARELY_SORTED or len(runs) < 2:
        return None
    steps = np.diff(runs[:, :LONG])
    sorted_rows = np.flatnonzero((steps > 0).all(axis=1) | (steps < 0).all(axis=1))
    found = []
    for k in sorted_rows[:_COMPARED].tolist():
        values, others = runs[k], runs[_some(np.delete(np.arange(len(runs)), k))]
        if is_counter(values) or not (is_regular(values) and _is_straight(values, 0.5)):
            continue
        is_unlike = len(values) >= LONG and _is_calibrated(values, others)
        is_unlike = is_unlike and (values.max() > _SMALL or not are_named)
        if is_unlike or (_lies_outside(values, others) and _stands_apart(values, others)):
            found.append(k)
    return found[0] if len(found) == 1 else None


def counts_spectra(values: np.ndarray, across: np.ndarray | None = None) -> bool:
    """Whether they are times or depths, beside another run `across` them that could be the axis.

    Those start at zero or pass it. A spectral axis does so only if it is long.
    """
    if across is not None and across[0] == 0:
        return False
    n_across = 0 if across is None else len(across)
    if values[0] == 0 and n_across >= _SURELY_BANDS:
        return True
    reaches_zero = values.min() <= 0 <= values.max()
    return bool(reaches_zero and len(values) < max(n_across, _FEWEST_THROUGH_ZERO))


def is_regular(values: np.ndarray) -> bool:
    """A spectrometer's axis may jump or double back where its detectors meet."""
    if len(values) < 2 or not (np.abs(values) < 1e100).all():
        return False
    steps = np.diff(values) * np.sign(values[-1] - values[0])
    if len(values) < LONG:
        return bool((steps > 0).all())
    is_like_the_next = (steps[1:] <= 2 * steps[:-1]) & (steps[:-1] <= 2 * steps[1:])
    return bool(np.mean(steps > 0) >= 0.9 and is_like_the_next.mean() >= 0.7)


def _stands_apart(values: np.ndarray, others: np.ndarray) -> bool:
    if not (known := others[np.isfinite(others)]).size:
        return True
    sizes = abs(np.median(values)), np.median(np.abs(known))
    is_far = max(sizes) > (3 if len(others) > 2 else 10) * min(sizes)
    is_round = not (values % 1).any() and bool((known % 1).any())
    return is_round or (_lies_outside(values, others) and (is_far or _is_even(values)))


def _lies_outside(values: np.ndarray, others: np.ndarray) -> bool:
    known = others[np.isfinite(others)]
    low, high = (known.min(), known.max()) if known.size else (np.nan, np.nan)
    return not low - (high - low) / 2 <= np.median(values) <= high + (high - low) / 2


def _is_even(values: np.ndarray) -> bool:
    return len(values) > 2 and np.allclose(np.diff(values), values[1] - values[0], 1e-2, 0)


def _is_straight(values: np.ndarray, slack: float = 0.3) -> bool:
    """Most of a spectrometer's steps are of about one size, and a rising spectrum's are not."""
    steps = np.diff(values)
    usual = np.median(steps)
    return bool(np.mean(np.abs(steps - usual) < slack * abs(usual)) >= 0.8)


def _is_calibrated(values: np.ndarray, others: np.ndarray) -> bool:
    """Whether they alone follow a cubic, as a spectrometer's axis does."""
    bend = max(_bend(values), _ROUNDING)
    return bend < _CALIBRATED and all(_bend(other) > 10 * bend for other in others)


def _bend(values: np.ndarray) -> float:
    if not ((np.abs(values) < 1e100).all() and np.ptp(values)):
        return np.inf
    at = np.linspace(-1, 1, len(values))
    return np.abs(values - np.polyval(np.polyfit(at, values, 3), at)).max() / np.ptp(values)


def _some(others: np.ndarray) -> np.ndarray:
    return others[:: -(-len(others) // _COMPARED) or 1]


def _is_alone(others: np.ndarray) -> bool:
    return sum(map(is_regular, others)) <= len(others) / 5
