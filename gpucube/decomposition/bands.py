"""Groups of bands whose images are alike, each reduced to one image."""

import operator
from functools import reduce
from typing import Any, Self

import numpy as np
from scipy.spatial.distance import pdist, squareform

from gpucube.backends import to_host
from gpucube.backends.protocol import Array, Memory
from gpucube.cluster.agglomeration import cut, linkage_of
from gpucube.decomposition.fastica import FastICA
from gpucube.decomposition.linear import Linear, check_varies
from gpucube.engine.bands import widened
from gpucube.engine.eigen import peak_signs
from gpucube.engine.joined import with_axis
from gpucube.engine.moments import Moments
from gpucube.engine.multiset import pooled_moments, shared_bands, with_values
from gpucube.engine.parameters import check_choice, check_count
from gpucube.engine.saving import storable
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Decoded, Projection
from gpucube.engine.tables import histograms
from gpucube.engine.windows import Windows, pooled, usual_frame
from gpucube.errors import InputError

_BINS, _REACH = 64, 4  # of a histogram, and its standard deviations to either side
_ICA_AXES, _ICA_ROUNDS, _ICA_TOL = 4, 200, 1e-6


@storable
class BandGroups(Linear):
    """Merge bands bottom-up into groups, by Ward's rule, and keep one axis of each.

    Each band is standardised. At every scale, two bands lie apart by the area between their
    cumulative histograms, plus the distance between the barycentres of their bright parts.

    Parameters
    ----------
    n_groups : int, default 6
    axis : {"pca", "ica"}, default "pca"
        Each group's first principal axis, or the least Gaussian one that deflationary FastICA
        finds among its first four.
    n_scales : int, default 3
        The image itself, then its means over 2 × 2 pixels, 4 × 4 and so on.
    contiguous : bool, default False
        Merge only groups that are neighbours on the spectral axis.
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.

    Attributes
    ----------
    groups_ : (bands,) int array
        Numbered by their first band; -2 for bad bands, and -1 for constant ones.
    components_ : (n_groups, bands) array
        Of unit length, and 0 outside the group.
    distances_ : (bands, bands) array
    mean_, n_samples_, n_excluded_
    """

    _score_name = "group"

    def __init__(
        self,
        n_groups: int = 6,
        *,
        axis: str = "pca",
        n_scales: int = 3,
        contiguous: bool = False,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_groups = n_groups
        self.axis = axis
        self.n_scales = n_scales
        self.contiguous = contiguous
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to a Cube, a path or a (..., bands) array, or to a list of them."""
        check_count("n_groups", self.n_groups)
        check_choice("axis", self.axis, ("pca", "ica"))
        check_count("n_scales", self.n_scales, 8)
        check_choice("contiguous", self.contiguous, (False, True))
        with self._open_all(X) as given:
            for pixels in (members := with_values(given)):
                pixels.expect_passes()
            check_varies(moments := pooled_moments(members, good := shared_bands(members)))
            varying = moments.restricted(moments.resolved)
            if self.n_groups > len(varying.mean):
                raise InputError(
                    f"n_groups={self.n_groups} is more than this cube's "
                    f"n_features={len(varying.mean)} bands that vary: ask for fewer."
                )
            members[0].budget.require(32 * len(good) ** 2)
            frame = usual_frame(members, good)
            each = (_distances(pixels, moments, frame, self.n_scales) for pixels in members)
            distances = reduce(np.add, each)
            groups = np.full(len(moments.mean), -1)
            groups[moments.resolved] = self._merged(distances, len(varying.mean))
            self._record_moments(members[0], moments, with_axis([m.cube for m in given]))
            self.n_excluded_ = sum(pixels.count for pixels in given) - moments.count
        axes = self._axes(X, moments, groups)
        # Least squares from each group's score to its own bands.
        shapes = moments.times(axes.T).T * (groups == np.arange(self.n_groups)[:, None])
        self._settle(good, moments.mean, axes.T, shapes / np.sum(shapes * axes, 1, keepdims=True))
        self.components_, self.groups_ = self._weights.T, widened(groups, good, -2)
        used = varying.good_bands
        self.distances_ = widened(widened(squareform(distances), used, np.nan).T, used, np.nan)
        return self

    def _merged(self, distances: np.ndarray, count: int) -> np.ndarray:
        if self.contiguous:
            return _ward_in_runs(squareform(distances), self.n_groups)
        return cut(linkage_of(distances, np.ones(count), "ward"), self.n_groups)

    def _axes(self, X: Any, moments: Moments, groups: np.ndarray) -> np.ndarray:
        axes = np.zeros((self.n_groups, len(groups)))
        with self._open(X) as pixels:
            for k in range(self.n_groups):
                own = moments.restricted(groups == k)
                is_ica = self.axis == "ica"
                axis = _least_gaussian(pixels, moments, own) if is_ica else own.axes(1)[1][0]
                axes[k, groups == k] = axis / np.linalg.norm(axis)
        return axes * peak_signs(axes)[:, None]


def _ward_in_runs(distances: np.ndarray, n_groups: int) -> np.ndarray:
    """Drop the border between two runs of bands that adds least to their scatter, and repeat."""
    sums = np.pad((distances**2).cumsum(axis=0).cumsum(axis=1), (1, 0))

    def scatter(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return (sums[ends, ends] - 2 * sums[starts, ends] + sums[starts, starts]) / (ends - starts)

    borders = np.arange(len(sums))
    while len(borders) > n_groups + 1:
        own = scatter(borders[:-1], borders[1:])
        costs = scatter(borders[:-2], borders[2:]) - own[:-1] - own[1:]
        borders = np.delete(borders, costs.argmin() + 1)
    return np.repeat(range(n_groups), np.diff(borders))


def _least_gaussian(pixels: Spectra, whole: Moments, group: Moments) -> np.ndarray:
    values, axes = group.axes(min(_ICA_AXES, len(group.mean), group.count))
    if (kept := values > group.rounding(axes)).sum() < 2:
        return axes[0]
    white, good = axes[kept] / np.sqrt(values[kept])[:, None], whole.good_bands
    decoding = pixels.decoding(good, widened(whole.mean, good, 0.0))
    scores = pixels.derive(Projection.of(decoding, widened(white, group.good_bands, 0.0).T))
    solver = FastICA(scores, group.count, "logcosh", _ICA_ROUNDS, _ICA_TOL)
    rows = solver.deflation(np.eye(len(white))).rows
    return rows[solver.negentropies(rows).argmax()] @ white


def _distances(pixels: Spectra, moments: Moments, frame: Any, n_scales: int) -> np.ndarray:
    """Between all pairs of the bands that vary, as `pdist` lists them."""
    good, resolved = moments.good_bands, moments.resolved
    decoding = pixels.decoding(good, widened(frame[0], good, 0.0), widened(frame[1], good, 1.0))
    reader = Decoded.of(decoding, widened(resolved, good, False))
    memory = Memory(48 * reader.width, 32 * n_scales * reader.width * _BINS)
    windows = Windows(pixels, reader, memory, n_scales - 1)

    def measure(number: int, image: Array) -> np.ndarray:
        corner = [
            part.start - s.start
            for part, s in zip(windows.boxes[number], windows.spans, strict=True)
        ]
        return _sums(pixels.backend.xp, image, corner, n_scales)

    sums = reduce(operator.iadd, windows.each("Comparing bands", measure))
    counts, masses, levers = np.split(sums, [_BINS, _BINS + 1], axis=2)
    below = counts.cumsum(axis=2) / counts.sum(axis=2, keepdims=True) * (2 * _REACH / _BINS)
    sizes = np.array([len(span) for span in windows.spans])
    centres = np.where(masses > 0, levers / np.where(masses > 0, masses, 1), sizes / 2)
    centres /= sizes.max() / np.sqrt(12)  # the standard deviation of places along the image
    scales = zip(below, centres, strict=True)
    return reduce(np.add, (pdist(a, "cityblock") + pdist(b) for a, b in scales))


def _sums(xp: Any, image: Array, corner: list[int], n_scales: int) -> np.ndarray:
    """For each scale and band: the histogram, the mass above the mean, and that mass's moments."""
    image = image.clip(-2 * _REACH, 2 * _REACH)  # or one hot pixel would be the barycentre
    known = (image[:1] == image[:1]).astype(image.dtype)
    totals, n_bands, found = xp.where(known > 0, image, 0), len(image), []
    for scale in range(n_scales):
        if scale:
            totals, known = pooled(totals, operator.iadd), pooled(known, operator.iadd)
            image = totals / xp.where(known > 0, known, np.nan)
        places = image.reshape(n_bands, -1) * (_BINS / 2 / _REACH) + _BINS / 2
        columns, mass = [to_host(histograms(xp, places, _BINS))], xp.maximum(totals, 0)
        for axis, start in enumerate(corner, 1):
            others = tuple(a for a in range(1, mass.ndim) if a != axis)
            profile = to_host(mass.sum(axis=others, dtype=np.float64))
            columns += [profile.sum(axis=1)] if axis == 1 else []
            columns.append(profile @ (start + (np.arange(profile.shape[1]) + 0.5) * 2**scale))
        found.append(np.column_stack(columns))
    return np.array(found)
