"""Cluster centres, prepared for finding each pixel's nearest.

Half a squared distance is |x|² / 2 + |c|² / 2 - x·c, and only the last two terms tell centres
apart. One matrix product gives them, but with an error that grows with the norms. So it serves only
to rule centres out, and direct differences decide among the rest. Bounds thus never change a label.
"""

import numpy as np

from gpucube.backends.protocol import PANEL, Centres, padded

# A pixel's sketch is a bound on the norm of what its axes miss, its coordinates on up to this many,
# and its squared norm.
SKETCH_AXES = PANEL - 2
MISSING, UNASSIGNED = -2, -1  # labels


def prepare(
    centres: np.ndarray, normalise: bool, real: np.dtype, axes: np.ndarray | None = None
) -> Centres:
    """`centres` is (clusters, bands), as decoded. `axes` is the sketches' orthonormal basis."""
    rows = centres.astype(real)
    exact = rows.astype(np.float64)
    squares = np.einsum("ij,ij->i", exact, exact)
    tolerance = 2 * np.finfo(real).eps * (4 + np.sqrt(rows.shape[1]))
    floors = padded(squares * (0.5 - tolerance), real)
    floors[len(rows) :] = np.inf
    sketch_table = None
    if axes is not None:
        # What the axes miss of x·c is at most the product of the two remainders' norms.
        along = exact @ axes.T
        remainders = np.linalg.norm(exact - along @ axes, axis=1)
        sketch_table = np.ascontiguousarray(padded(np.vstack([-remainders, -along.T]), real).T)
    margins = padded(2 * tolerance * squares, real)
    columns, bound = padded(-rows.T, real), real.type(tolerance)
    return Centres(padded(rows, real), columns, floors, margins, bound, normalise, sketch_table)
