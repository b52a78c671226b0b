"""From one spectral axis to another, as a matrix."""

from typing import Any

import numpy as np
from scipy import sparse

from gpucube.errors import InputError
from gpucube.metadata.axis import breaks, known_units, nanometres

_SAME = 0.01  # of the usual step: a band so near another is that band
_FINER = 2  # source bands in a target band's width, from which its response is worth following


def resampling(source: np.ndarray, target: np.ndarray, fwhm: np.ndarray | None = None) -> Any:
    """A sparse (target, source) matrix whose rows sum to 1, or are empty.

    A target band is the line between its two neighbours or, where the source is much finer than
    its `fwhm`, a Gaussian mean. One beyond the source's ends, or in one of its gaps, gets an empty
    row. Where the source doubles back, its stretches are averaged.
    """
    slack = _SAME * np.median(np.abs(np.diff(source))) if len(source) > 1 else 0
    rows, columns, weights = [np.empty(0, int)], [np.empty(0, int)], [np.empty(0)]
    for stretch in np.split(np.arange(len(source)), breaks(source)):
        stretch = stretch[np.argsort(source[stretch], kind="stable")]
        axis = source[stretch]
        for band in np.flatnonzero((axis[0] - slack <= target) & (target <= axis[-1] + slack)):
            places, shares = _shares(axis, target[band], 0 if fwhm is None else fwhm[band], slack)
            rows.append(np.full(len(places), band))
            columns.append(stretch[places])
            weights.append(shares / shares.sum())
    row, column, weight = map(np.concatenate, (rows, columns, weights))
    weight /= np.bincount(row, weight)[row]
    return sparse.csr_array((weight, (row, column)), (len(target), len(source)))


def _shares(axis: np.ndarray, centre: float, fwhm: float, slack: float) -> tuple[Any, np.ndarray]:
    reach = min(fwhm, centre - axis[0], axis[-1] - centre)  # one-sided, it would shift the band
    first, end = np.searchsorted(axis, [centre - reach, centre + reach])
    if end - first > 2 * _FINER:
        near = axis[first:end]
        return np.arange(first, end), 0.5 ** ((2 * (near - centre) / fwhm) ** 2) * np.gradient(near)
    nearest = np.abs(axis - centre).argmin()
    if abs(axis[nearest] - centre) <= slack:
        return np.array([nearest]), np.ones(1)
    above = int(np.clip(np.searchsorted(axis, centre), 1, len(axis) - 1))
    return np.array([above - 1, above]), np.array([axis[above] - centre, centre - axis[above - 1]])


def unit_factor(source: Any, target: Any, *whose: str) -> float:
    """One cube's unit in another's. Unnamed, it is the one in which their axes overlap."""
    units = source.wavelength_units, target.wavelength_units
    own, other = map(nanometres, units)
    if own and other:
        return own / other
    if len(kinds := set(map(known_units, units)) - {None}) > 1:
        raise InputError(
            f"The {whose[0]} axis is in {units[0]} and the {whose[1]} in {units[1]}: convert one."
        )
    low, high, axis = (
        np.nanmin(source.wavelengths),
        np.nanmax(source.wavelengths),
        target.wavelengths,
    )

    def overlap(factor: float) -> int:
        return int(((low * factor <= axis) & (axis <= high * factor)).sum())

    return 1.0 if kinds - {"length"} or overlap(1.0) else max((1.0, 1e3, 1e-3), key=overlap)


def span_of(cube: Any) -> str:
    if (axis := cube.wavelengths) is None:
        return f"{cube.n_bands} bands"
    return f"{axis.min():g} to {axis.max():g} {cube.wavelength_units or ''}".strip()
