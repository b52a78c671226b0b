"""Cluster centres, prepared for finding each pixel's nearest.

Half a squared distance is |x|² / 2 + |c|² / 2 - x·c, and only the last two terms tell centres
apart. One matrix product gives them, but with an error that grows with the norms. So it serves only
to rule centres out, and direct differences decide among the rest. Bounds thus never change a label.
"""

from gpucube.backends.protocol import PANEL

# A pixel's sketch is a bound on the norm of what its axes miss, its coordinates on up to this many,
# and its squared norm.
SKETCH_AXES = PANEL - 2
MISSING, UNASSIGNED = -2, -1  # labels
