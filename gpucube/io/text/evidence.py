"""Whether columns without headings are coordinates."""

import math
from collections.abc import Mapping

import numpy as np

from gpucube.io.grid import grid_of

_FEWEST_SCATTERED = 12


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
