"""The small sums between two of k-means' passes. In NumPy they would outweigh a small cube's."""

from functools import partial
from typing import Any

import numpy as np

from gpucube.backends.host.jit import compiled
from gpucube.backends.protocol import PANEL, Centres

_EPS = {4: 2.0**-23, 8: 2.0**-52}


def prepare(
    centres: np.ndarray, normalise: bool, real: np.dtype, axes: np.ndarray | None = None
) -> Centres:
    """`centres` is (clusters, bands), as decoded. `axes` is the sketches' orthonormal basis."""
    (count, n_bands), real = centres.shape, np.dtype(real)
    pitch, width = (-(-size // PANEL) * PANEL for size in (n_bands, count))
    rows, columns = np.zeros((count, pitch), real), np.zeros((n_bands, width), real)
    floors, margins = np.zeros((2, width), real)
    tolerance = 2 * _EPS[real.itemsize] * (4 + n_bands**0.5)
    basis = np.empty((0, n_bands)) if axes is None else np.ascontiguousarray(axes)
    table = np.zeros((width, PANEL), real)
    _fill(
        np.ascontiguousarray(centres, float),
        basis,
        tolerance,
        rows,
        columns,
        floors,
        margins,
        table,
    )
    sketch_table = None if axes is None else table
    return Centres(rows, columns, floors, margins, real.type(tolerance), normalise, sketch_table)


@partial(compiled, fastmath={"reassoc", "contract"})
def _fill(
    centres: Any,
    axes: Any,
    tolerance: float,
    rows: Any,
    columns: Any,
    floors: Any,
    margins: Any,
    table: Any,
) -> None:
    count, n_bands = centres.shape
    floors[count:], left = np.inf, np.empty(n_bands)
    for k in range(count):
        for band in range(n_bands):
            rows[k, band] = centres[k, band]
            left[band], columns[band, k] = rows[k, band], -rows[k, band]
        square = _dot(left, left)
        floors[k], margins[k] = square * (0.5 - tolerance), 2 * tolerance * square
        # What the axes miss of x·c is at most the product of the two remainders' norms.
        for axis in range(len(axes)):
            along = _dot(left, axes[axis])
            table[k, axis + 1] = -along
            for band in range(n_bands):
                left[band] -= along * axes[axis, band]
        table[k, 0] = -np.sqrt(_dot(left, left))


@partial(compiled, fastmath={"reassoc", "contract"})
def _dot(a: Any, b: Any) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@compiled
def add_moves(totals: Any, sums: Any, sizes: Any, most_shrinking: float) -> bool:
    """Add to each cluster's sums, weight and count, in place. An empty one's become 0.

    Return False if some shrank so much that rounding remains of what left them.
    """
    n_bands, is_sound = sums.shape[1], True
    for k in range(len(totals)):
        own, before, after, weight = totals[k], 0.0, 0.0, totals[k, n_bands]
        for band in range(n_bands):
            before = max(before, abs(own[band]))
            own[band] += sums[k, band]
            after = max(after, abs(own[band]))
        own[n_bands] += sizes[k, 0]
        own[n_bands + 1] += sizes[k, 1]
        if own[n_bands + 1] <= 0:
            own[:] = 0
        elif weight > most_shrinking * own[n_bands] or before > most_shrinking * after:
            is_sound = False
    return is_sound
