"""How many materials a cube holds."""

from typing import Any

import numpy as np

from gpucube.engine.moments import Moments
from gpucube.engine.opening import open_spectra
from gpucube.engine.parameters import check_choice
from gpucube.engine.summation import moments_of
from gpucube.errors import InputError

_MOST = 63  # real noise is not white, so a floor found later is only the spectrum's tail
_SHARP = 2.0  # the ratio of eigenvalues that counts as a drop
_RUN = 5  # eigenvalues that must stay within that ratio to count as flat
_FEW = 8
_SHARE = 0.99


def estimate_rank(
    X: Any,
    method: str = "floor",
    *,
    backend: str = "auto",
    memory_limit: int | str | None = None,
    n_jobs: int | None = None,
) -> int:
    """Estimate the number of materials in a Cube, a path or a (..., bands) array, in one pass.

    Parameters
    ----------
    method : {"floor", "hysime"}, default "floor"
        "floor" counts the principal components that stand above the noise floor. "hysime" is the
        algorithm of Bioucas-Dias and Nascimento (2008), which overcounts real scenes.
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.
    """
    check_choice("method", method, ("floor", "hysime"))
    with open_spectra(X, backend, memory_limit, n_jobs) as pixels:
        if method == "hysime":
            return _hysime(moments_of(pixels.in_float64()))
        return rank_from(moments_of(pixels))


def rank_from(moments: Moments) -> int:
    """Count the directions in which the pixels vary by more than noise, then add the mean's."""
    most = min(moments.count, len(moments.mean))
    if not moments.varying.any():
        return 1
    moments = moments.restricted(moments.varying)  # constant bands would pass for a floor
    values = moments.eigenvalues()[: moments.count - 1]
    n_signal = _above_sharp_floor(values, moments)
    if n_signal is None:
        return min(_above_gradual_floor(values) + 1, most)
    if n_signal == 0:
        return 1
    variances, axes = moments.axes(n_signal)
    signal = ~_from_noisy_bands(moments, variances, axes, values[n_signal])
    return min(
        int(signal.sum()) + _mean_is_new(moments, values, axes[signal], variances[signal]), most
    )


def noise_edge(variance: float, n_bands: int, n_pixels: int) -> float:
    """The largest eigenvalue that white noise gives, by the Marchenko-Pastur law."""
    return variance * (1 + np.sqrt(n_bands / n_pixels)) ** 2


def _above_sharp_floor(values: np.ndarray, moments: Moments) -> int | None:
    """Count the eigenvalues before a drop onto rounding, white noise or a flat run."""
    rounding, size, gentle = moments.rounding(), len(values), None
    for k in range(min(_MOST + 1, size)):
        # A few null directions come from repeated spectra or normalising; many, from no noise.
        is_null = values[k] <= rounding and k <= max(_FEW, size // 2)
        if is_null and (k == 0 or values[k - 1] > _SHARP**3 * values[k]):
            return k
        if k < size - 1 and _is_white(values[k:], len(moments.mean) - k, moments.count - 1 - k):
            if k == 0 or values[max(k - 3, 0)] >= _SHARP * values[k]:
                return k
            # Weak materials fade into a long floor, but so do the many faint effects of real data.
            if size - k >= max(2 * k, 2 * _FEW) and k <= 2 * _above_gradual_floor(values):
                gentle = k
            break
    for k in range(min(_MOST, size - _RUN - 1), 0, -1):
        if values[k - 1] >= _SHARP * values[k] and _is_flat(values, k) and values[k] > rounding:
            return k
    return gentle


def _is_white(tail: np.ndarray, n_bands: int, n_pixels: int) -> bool:
    """Allow three of the Tracy-Widom law's standard deviations above the edge."""
    roots = np.sqrt([n_bands, n_pixels])
    margin = 1.05 + 3 * np.cbrt(np.sum(1 / roots)) / roots.sum()
    return tail[0] <= margin * noise_edge(tail.sum() / n_bands, n_bands, n_pixels)


def _is_flat(values: np.ndarray, k: int) -> bool:
    return values[k] < _SHARP * values[k + _RUN]


def _above_gradual_floor(values: np.ndarray) -> int:
    """Count the components that hold most of the variance above where the decline levels off."""
    floor = next((values[k] for k in range(len(values) - _RUN) if _is_flat(values, k)), 0.0)
    excess = np.cumsum((values - floor).clip(0))
    return int(np.searchsorted(excess, _SHARE * excess[-1])) + 1


def _from_noisy_bands(
    moments: Moments, variances: np.ndarray, axes: np.ndarray, floor: float
) -> np.ndarray:
    """Which axes stand above the floor only because their bands are noisier than the rest."""
    n_bands = len(moments.mean)
    if moments.count < 2 * n_bands or n_bands < 3 * len(axes) or floor <= moments.rounding():
        return np.zeros(len(axes), bool)
    inverse = np.linalg.inv(moments.matrix() + moments.count * moments.rounding() * np.eye(n_bands))
    unexplained = 1 / inverse.diagonal() / (moments.count - n_bands)  # by all the other bands
    noise = axes**2 @ unexplained
    return (variances < _SHARP * noise) & (noise > _SHARP * np.median(unexplained))


def _mean_is_new(
    moments: Moments, values: np.ndarray, axes: np.ndarray, variances: np.ndarray
) -> bool:
    """Whether the mean leaves the signal's span by more than the span's own uncertainty.

    It does where abundances sum to a constant: p materials then vary in only p - 1 directions.
    """
    along = axes @ moments.mean
    outside = np.sum((moments.mean - along @ axes) ** 2)
    noise = (max(values.sum() - variances.sum(), 0) + moments.rounding()) / moments.count
    return bool(not len(axes) or outside > 4 * noise * (1 + np.sum(along**2 / variances)))


def _hysime(moments: Moments) -> int:
    """Count the directions whose signal power exceeds that of the noise found by regression."""
    moments = moments.restricted(moments.variances + moments.mean**2 > 0)
    n_bands = len(moments.mean)
    if moments.count <= n_bands or not n_bands:
        raise InputError(
            f"HySime needs more valid pixels ({moments.count}) than bands that are not 0 "
            f'({n_bands}): use method="floor".'
        )
    observed = moments.about_origin().matrix() / moments.count
    identity = np.eye(n_bands)
    inverse = np.linalg.inv(observed + 1e-14 * observed.trace() * identity)
    to_noise = inverse / inverse.diagonal()  # each band's residual from all the others
    signal = (identity - to_noise).T @ observed @ (identity - to_noise)
    noise = (to_noise * (observed @ to_noise)).sum(axis=0) + signal.trace() / n_bands / 1e5
    axes = np.linalg.eigh(signal)[1]
    return max(1, int(np.sum((axes * (observed @ axes)).sum(axis=0) > 2 * noise @ axes**2)))
