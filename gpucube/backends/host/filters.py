"""What both backends' filters share: their settings, and the forms of their tables."""

from typing import Any

import numpy as np

from gpucube.backends.protocol import PANEL, Diagonals

VECTOR, AREA, PEAK, SNV = range(4)

# The noise is the mean size of the second differences, each clipped to a few times the last mean.
NOISE_ROUNDS, NOISE_CLIP = 5, 3.0
NOISE_PER_DIFFERENCE = 0.52  # the standard deviation of white noise, for such a mean of 1
# Sparse counts differ mostly by 0. With this many that do not, noise is at least half the least.
NOISE_STEPS = 12
# A spike towers over its neighbours by this many times their own rise and SPIKE_DOUBT deviations.
# A peak that is two bands wide at half its height reaches 3.2, and 7 over three bands.
SPIKE_STEEPNESS, WIDE_SPIKE_STEEPNESS, SPIKE_DOUBT = 4.0, 30.0, 1.5
WIDEST_SPIKE = 3
# A box is as steep at its lowest band, which has this share of its height. Such a peak has 0.47.
WIDEST_BOX, BOX_FLATNESS = 6, 0.72
# Noise grows with the signal, so that on each side of a spike counts too. It is measured over
# every other band, since interpolated spectra are smooth from one to the next.
NOISE_BANDS = 16

NOISE_PER_RESIDUAL = 1.26  # the standard deviation of white noise, for a clipped mean size of 1
# A ray over a model takes in the bands beside its top that stand so many deviations high. One that
# runs out of width may leave this share of its height; if more is left, it is a real band.
RAY_FOOT, RAY_REST = 2.5, 0.02
RAY_RELIEF = 0.1  # of the model's rise and fall around it: a lower peak is a flaw of the model
GOOD_FIT = 2.0  # a model whose residuals are within so many times the noise overrules the shape
RAY_FLANK = 8  # bands on each side, whose residuals say how well the model fits there

LARGEST_POWER = 60  # of two, in the denominator of arPLS' weights: their squares stay normal


def diagonals(matrix: Any, dtype: Any) -> Diagonals:
    """From a sparse (outputs, bands) matrix. An empty row gives NaN."""
    entries, (width, n_bands) = matrix.tocoo(), matrix.shape
    empty = np.flatnonzero(np.bincount(entries.row, minlength=width) == 0)
    rows = np.append(entries.row, empty).astype(np.int64)
    # Any band that lies in the spectrum will do for those.
    bands = np.append(entries.col, np.minimum(empty, n_bands - 1))
    panels, lanes = np.divmod(rows, PANEL)
    span = n_bands + PANEL
    terms, places = np.unique(panels * span + bands - lanes + PANEL, return_inverse=True)
    weights = np.zeros((len(terms), PANEL), dtype)
    weights[places, lanes] = np.append(entries.data, np.full(len(empty), np.nan))
    starts = np.searchsorted(terms // span, np.arange(panels.max() + 2))
    return Diagonals(starts.astype(np.int32), (terms % span - PANEL).astype(np.int32), weights)
