"""How many materials a cube holds."""

from functools import reduce
from typing import Any

import numpy as np

from gpucube.decomposition.noise import start_of_white, uneven_noise
from gpucube.engine.deferred import before_smoothing
from gpucube.engine.moments import Moments
from gpucube.engine.opening import open_spectra, spectra_of
from gpucube.engine.parameters import check_choice
from gpucube.engine.spectra import Spectra
from gpucube.engine.summation import measure, moments_of
from gpucube.errors import InputError

_SHARP = 2.0  # the ratio of eigenvalues that counts as a drop
_RUN = 5  # eigenvalues that must stay within that ratio to count as flat
_FEW = 8
_SHARE = 0.99
_MOST_FAINT = 0.7  # components that hardly leave the noise, for each that stands clear of it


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
        return rank_from(moments_of(pixels), pixels)


def rank_from(moments: Moments, *cubes: Spectra) -> int:
    """Smoothed noise looks like materials, so cubes that gpucube smooths count as they were."""
    members = [own for pixels in cubes for own in getattr(pixels.cube, "members", [pixels.cube])]
    sources, orders = zip(*map(before_smoothing, members), strict=True)
    if None in orders:
        return _count(moments)
    opened = [spectra_of(source, cubes[0].backend, cubes[0].budget) for source in sources]
    rough = reduce(Moments.merged, (measure(pixels, moments.good_bands) for pixels in opened))
    if not (order := min(orders)):
        return _count(rough)
    axis = np.flatnonzero(moments.good_bands) / len(moments.good_bands)
    lost = np.linalg.qr(np.vander(axis, order))[0]  # a derivative is blind to these polynomials
    return min(_count(rough), _count(rough.without(lost)))


def _count(moments: Moments) -> int:
    """Count the directions in which the pixels vary by more than noise, then add the mean's."""
    most = min(moments.count, len(moments.mean))
    if not moments.varying.any():
        return 1
    moments = moments.restricted(moments.varying)  # constant bands would pass for a floor
    if (noise := uneven_noise(moments)) is not None:
        moments = moments.divided(noise)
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


def _above_sharp_floor(values: np.ndarray, moments: Moments) -> int | None:
    """Count the eigenvalues before a drop onto rounding, white noise or a flat run."""
    size, gentle = len(values), None
    # A short floor says little: the last few values of any spectrum may look white, and a few null
    # directions come from smoothing, normalising or repeated spectra.
    most, n_real = max(_FEW, size // 2), int(np.sum(values > moments.rounding()))
    k = start_of_white(values, len(moments.mean), moments.count - 1)
    if n_real <= min(k, most, size - 1) and _drops_at(values, n_real, _SHARP**3, within=1):
        if not _ends_in_noise(values[:n_real]):
            return n_real
    elif k < min(n_real, size - 1) and (k <= most or n_real - k >= 2 * _FEW):
        if k == 0 or (_drops_at(values, k, _SHARP, within=3) and k <= most):
            return k
        if _drops_at(values, k, _SHARP**3, within=1):
            return k
        if size - k >= max(2 * k, 2 * _FEW) and _fades_as_materials_do(values, k):
            gentle = k
    for k in range(min(size // 2 + _FEW, n_real - 1, size - _RUN - 1), 0, -1):
        is_floor = _drops_at(values, k, _SHARP, within=1) and _is_flat(values, k)
        if is_floor and not _ends_in_noise(values[:k]):
            return max(k, gentle or 0)
    return gentle


def _drops_at(values: np.ndarray, k: int, ratio: float, within: int) -> bool:
    return k == 0 or values[max(k - within, 0)] >= ratio * values[k]


def _ends_in_noise(values: np.ndarray) -> bool:
    """Whether a long, low plateau comes first. Smoothing and resampling leave noise so."""
    span = min(max(_RUN, len(values) // 4), 2 * _FEW)
    starts, ends = values[:-span], values[span:]
    return bool(np.any((starts < _SHARP * ends) & (values[0] > _SHARP**5 * starts)))


def _fades_as_materials_do(values: np.ndarray, k: int) -> bool:
    """Materials run out, whereas a real scene's faint effects multiply as they near the noise."""
    clear = values[values > _SHARP * values[k]]
    runs_out = k - len(clear) <= _MOST_FAINT * len(clear) and not _ends_in_noise(clear)
    return runs_out or k <= 2 * _above_gradual_floor(values)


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
