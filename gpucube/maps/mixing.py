"""How unevenly a component is spread: between pixels, and over distance."""

from typing import Any, NamedTuple

import numpy as np

from gpucube.errors import InputError
from gpucube.maps.reading import as_image

_N_WINDOWS = 24


class Heterogeneity(NamedTuple):
    """Each figure has a last axis of components if the map has."""

    mean: Any
    constitutional: Any  # the standard deviation of the pixels: the histogram's spread
    distributional: Any  # `variances` over `random_variances`, as a geometric mean: 1 if well mixed
    windows: np.ndarray  # the macropixels' sides
    variances: np.ndarray  # the macropixel curve: of the means in all windows of each side
    random_variances: np.ndarray  # what the same pixels would give on average, if shuffled


def heterogeneity(image: Any, windows: Any = None) -> Heterogeneity:
    """Measure a map's constitutional and distributional heterogeneity.

    Parameters
    ----------
    image : (rows, columns) or (rows, columns, components) array, Cube or path
    windows : list of int, optional
        By default up to 24 sides, from 1 to a quarter of the map's shorter one, in even ratios.
        A window counts if at least half of its pixels are valid.
    """
    values, is_single = as_image(image)
    shortest = min(values.shape[:2])
    if windows is None:
        windows = np.unique(np.geomspace(1, max(shortest // 4, 2), _N_WINDOWS).round().astype(int))
    sides = np.asarray(windows)
    is_list = sides.ndim == 1 and sides.size and sides.dtype.kind in "iu"
    if not (is_list and sides.min() >= 1 and 2 <= sides.max() <= shortest):
        raise InputError(
            f"windows must be whole numbers from 1 to the map's shorter side, {shortest}, "
            "and at least one must be over 1."
        )
    results = [_measure(values[..., k], sides) for k in range(values.shape[2])]
    mean, spread, index, variances, expected = (
        column[0] if is_single else np.stack(column, axis=-1)
        for column in zip(*results, strict=True)
    )
    return Heterogeneity(mean, spread, index, sides, variances, expected)


def _measure(image: np.ndarray, sides: np.ndarray) -> tuple[Any, ...]:
    valid = ~np.isnan(image)
    if (n_valid := int(valid.sum())) < 2:
        raise InputError("A map needs at least two valid pixels.")
    mean, curves = image[valid].mean(), np.full((2, len(sides)), np.nan)
    offsets = np.where(valid, image - mean, 0) * bool(np.ptp(image[valid]))
    variance = np.sum(offsets**2) / n_valid
    tables = [np.pad(part.cumsum(axis=0).cumsum(axis=1), (1, 0)) for part in (offsets, valid)]
    for i, side in enumerate(sides.tolist()):
        sums, counts = (
            t[side:, side:] - t[side:, :-side] - t[:-side, side:] + t[:-side, :-side]
            for t in tables
        )
        if (full := 2 * counts >= side**2).any():
            sums, counts = sums[full], counts[full]
            # The mean of a sample without replacement.
            expected = variance * np.mean((n_valid - counts) / counts) / (n_valid - 1)
            curves[:, i] = np.mean((sums / counts) ** 2), expected
    telling = (sides > 1) & (curves[1] > 0)
    with np.errstate(divide="ignore"):
        ratios = np.log(curves[0, telling] / curves[1, telling])
    index = np.exp(ratios.mean()) if telling.any() else np.nan if variance else 1.0
    return mean, np.sqrt(variance), index, *curves
