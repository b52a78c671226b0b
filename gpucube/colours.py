"""The colours that clusters and materials have in every picture."""

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import hsv_to_rgb

NOISE_COLOUR = (0.92, 0.92, 0.92)


def palette(count: int) -> np.ndarray:
    """Distinct colours, as (count, 3) shares of red, green and blue."""
    if count <= 20:
        pairs = colormaps["tab20"](np.arange(20))[:, :3]
        return np.vstack([pairs[::2], pairs[1::2]])[:count]
    k = np.arange(count)  # irrational steps keep neighbours apart
    return hsv_to_rgb(
        np.column_stack([k * 0.618034 % 1, 0.45 + k * 0.41421 % 0.5, 0.95 - k % 3 / 6])
    )
