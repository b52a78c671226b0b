"""How noisy each band is, from the covariance alone."""

from typing import Any

import numpy as np

from gpucube.engine.moments import Moments

_NEIGHBOURS = 4  # on each side
_MOST_FACTORS, _ROUNDS = 24, 3
_FEWEST_BANDS, _FEWEST_PIXELS = 16, 64
_UNEVEN = 0.25  # the standard deviation of the variances' logarithms
_SHARP = 2  # the drop onto the floor. A real scene's faint effects fade into it
_QUIETEST = 1e-3  # of the median variance: no band gets more weight than this allows


def noise_edge(variance: Any, n_bands: Any, n_pixels: Any) -> Any:
    """The largest eigenvalue that white noise gives, by the Marchenko-Pastur law."""
    return variance * (1 + np.sqrt(n_bands / n_pixels)) ** 2


def start_of_white(values: np.ndarray, n_bands: int, n_pixels: int) -> int:
    """Allow three of the Tracy-Widom law's standard deviations above the edge."""
    bands, pixels = (count - np.arange(len(values)) for count in (n_bands, n_pixels))
    margins = 1.05 + 3 * np.cbrt(bands**-0.5 + pixels**-0.5) / (bands**0.5 + pixels**0.5)
    edges = noise_edge(np.cumsum(values[::-1])[::-1] / bands, bands, pixels)
    return int(np.append(values <= margins * edges, True).argmax())


def uneven_noise(moments: Moments) -> np.ndarray | None:
    """Each band's noise, if it is plainly that of counts or differs from band to band.

    What real materials vary by is no such noise: dividing by it leaves no white floor.
    """
    if (found := _measured(moments, _UNEVEN / 2)) is None:
        return None
    own, variances, is_counted = found
    if np.log(variances).std() < _UNEVEN + np.sqrt(2 / own.count):
        return None
    if not is_counted:
        values = own.divided(np.sqrt(variances)).eigenvalues()[: own.count - 1]
        n_signal = start_of_white(values, len(variances), own.count - 1)
        is_sharp = values[max(n_signal - 1, 0)] > _SHARP * values[min(n_signal, len(values) - 1)]
        if n_signal > min(_MOST_FACTORS, len(values) // 3) or (n_signal and not is_sharp):
            return None
    return _for_all_bands(variances, moments)


def band_noise(moments: Moments) -> np.ndarray:
    """Each band's noise, as a standard deviation; or ones, where there is too little to tell."""
    found = _measured(moments)
    return np.ones(len(moments.mean)) if found is None else _for_all_bands(found[1], moments)


def _for_all_bands(variances: np.ndarray, moments: Moments) -> np.ndarray:
    usual = np.median(variances)
    every = np.full(len(moments.mean), usual)
    every[moments.resolved] = np.maximum(variances, _QUIETEST * usual)
    return np.sqrt(every)


def _measured(moments: Moments, least_spread: float = 0) -> tuple[Moments, np.ndarray, bool] | None:
    """The bands that vary, the variances of their noise, and whether those follow the mean."""
    own = moments.restricted(moments.resolved)
    if len(own.mean) < _FEWEST_BANDS or own.count < _FEWEST_PIXELS:
        return None
    variances = _beside_neighbours(own)
    if np.log(variances).std() < least_spread:
        return None
    for _ in range(_ROUNDS):
        variances = variances * _beside_factors(own.divided(np.sqrt(variances)))
    if np.median(variances) <= own.rounding():
        return None
    terms = np.c_[own.mean / (np.abs(own.mean).max() or 1), np.ones(len(variances))]
    gain, offset = np.linalg.lstsq(
        terms * (np.median(variances) / variances)[:, None], terms[:, 1]
    )[0]
    counted = np.median(variances) * (terms @ [gain, offset])  # with read noise, or a dark level
    if (
        gain > 0
        and counted.min() > 0
        and np.log(variances / counted).std() < np.log(variances).std() / 3
    ):
        return own, counted, True
    return own, variances, False


def _beside_neighbours(moments: Moments) -> np.ndarray:
    """The variance of each band that a regression on the bands around it leaves."""
    scaled, size = moments.divided(np.sqrt(moments.variances)), 2 * _NEIGHBOURS + 1
    bands = np.arange(len(moments.mean))
    lagged = np.array([np.pad(scaled.lagged(lag), (0, lag)) for lag in range(size)])
    firsts = np.clip(bands - _NEIGHBOURS, 0, len(bands) - size)
    rows, columns = np.indices((size, size))
    blocks = lagged[np.abs(rows - columns), firsts[:, None, None] + np.minimum(rows, columns)]
    inverses = np.linalg.inv(blocks + 16 * moments.eps * np.eye(size))
    return moments.variances / np.abs(inverses[bands, bands - firsts, bands - firsts])


def _beside_factors(moments: Moments) -> np.ndarray:
    """One step of factor analysis, on bands that are already scaled by about their noise."""
    n_bands, totals = len(moments.mean), moments.variances
    values, axes = moments.axes(min(_MOST_FACTORS, n_bands // 3, moments.count // 3))
    floor = (totals.sum() - values.sum()) / (n_bands - len(values))
    is_signal = values > 2 * noise_edge(floor, n_bands, moments.count)
    left = totals - values[is_signal] @ axes[is_signal] ** 2
    shares = 1 - np.sum(axes[is_signal] ** 2, axis=0)  # of a band's noise, that the factors leave
    return np.maximum(left / np.maximum(shares, 0.1), 1e-3)
