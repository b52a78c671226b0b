"""The colours that clusters and materials have in every picture."""

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import hsv_to_rgb

NOISE_COLOUR = (0.92, 0.92, 0.92)
_MANY_BANDS = 32


def palette(count: int) -> np.ndarray:
    """Distinct colours, as (count, 3) shares of red, green and blue."""
    if count <= 20:
        pairs = colormaps["tab20"](np.arange(20))[:, :3]
        return np.vstack([pairs[::2], pairs[1::2]])[:count]
    k = np.arange(count)  # irrational steps keep neighbours apart
    return hsv_to_rgb(
        np.column_stack([k * 0.618034 % 1, 0.45 + k * 0.41421 % 0.5, 0.95 - k % 3 / 6])
    )


def three_bands(good: np.ndarray, wavelengths: np.ndarray | None) -> np.ndarray:
    """For red, green and blue: good bands that are spread over the axis, from its high end."""
    bands = np.flatnonzero(good if good.any() else ~good)
    if wavelengths is not None:
        bands = bands[np.argsort(wavelengths[bands], kind="stable")]
    elif len(bands) < _MANY_BANDS:  # such as scores, of which the first matter most
        return bands[np.minimum(range(3), len(bands) - 1)]
    return bands[np.array([5, 3, 1]) * len(bands) // 6]


def false_colour(image: np.ndarray, clip: float = 2.0) -> np.ndarray:
    """Stretch three bands between percentiles, as RGBA. No-data is transparent."""
    known = np.isfinite(image).all(axis=-1)
    result = np.zeros((*known.shape, 4))
    if known.any():
        values = image[known].astype(float)
        low, high = np.percentile(values, [clip, 100 - clip], axis=0)
        result[known, :3] = np.clip((values - low) / np.where(high > low, high - low, 1), 0, 1)
        result[known, 3] = 1
    return result
