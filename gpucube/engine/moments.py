"""The mean and scatter of a cube in one pass, and its principal axes."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from gpucube.backends.protocol import CHUNK, Backend, Decoding, Memory, Sums, Tile
from gpucube.engine.bands import judge_bands, no_valid_pixel, probe
from gpucube.engine.pixels import Spectra
from gpucube.engine.steps import Reduction
from gpucube.errors import InputError

_EPS = float(np.finfo(np.float64).eps)
_ROUNDING_GROWTH = 0.3  # n products summed in chunks of c are off by 0.3 eps c / sqrt(n)


@dataclass(frozen=True)
class Moments:
    """First and second moments of the valid pixels, in the good bands only, in float64.

    With fewer pixels than bands, `rows` stands in for the larger matrix `rows.T @ rows`.
    """

    good_bands: np.ndarray
    count: int
    n_excluded: int
    mean: np.ndarray
    eps: float  # the relative rounding of the pixels' values
    sum_eps: float  # and of the sums of their products
    scatter: np.ndarray | None = None  # sum of outer products about the mean
    rows: np.ndarray | None = None

    def matrix(self) -> np.ndarray:
        return self.rows.T @ self.rows if self.rows is not None else np.asarray(self.scatter)

    @property
    def variances(self) -> np.ndarray:
        """Each band's mean square about the mean."""
        squares = self.matrix().diagonal() if self.rows is None else (self.rows**2).sum(axis=0)
        return np.maximum(squares, 0) / self.count

    @property
    def varying(self) -> np.ndarray:
        """Which bands are not constant."""
        return np.sqrt(self.variances) > 4 * _EPS * np.abs(self.mean)

    def _plus(self, row: np.ndarray, other: "Moments | None" = None) -> "Moments":
        parts = [self] if other is None else [self, other]
        stacks = [part.rows for part in parts if part.rows is not None]
        if len(stacks) == len(parts) and sum(map(len, stacks)) < len(row):
            return replace(self, rows=np.vstack([*stacks, row]))
        return replace(
            self, scatter=sum((p.matrix() for p in parts), np.outer(row, row)), rows=None
        )

    def merged(self, other: "Moments") -> "Moments":
        count, gap = self.count + other.count, other.mean - self.mean
        return replace(
            self._plus(gap * np.sqrt(self.count * other.count / count), other),
            count=count,
            n_excluded=self.n_excluded + other.n_excluded,
            mean=self.mean + gap * (other.count / count),
            eps=max(self.eps, other.eps),
            sum_eps=max(self.sum_eps, other.sum_eps),
        )

    def about_origin(self) -> "Moments":
        return replace(self._plus(self.mean * np.sqrt(self.count)), mean=np.zeros_like(self.mean))

    def divided(self, units: np.ndarray) -> "Moments":
        """The moments of the pixels with each band divided by its unit."""
        if self.rows is not None:
            return replace(self, mean=self.mean / units, rows=self.rows / units)
        return replace(self, mean=self.mean / units, scatter=self.matrix() / np.outer(units, units))

    def restricted(self, bands: np.ndarray) -> "Moments":
        """The moments of some of the good bands."""
        good = self.good_bands.copy()
        good[self.good_bands] = bands
        fewer = replace(self, good_bands=good, mean=self.mean[bands])
        if self.rows is not None:
            return replace(fewer, rows=self.rows[:, bands])
        return replace(fewer, scatter=self.matrix()[np.ix_(bands, bands)])

    def _small_square(self) -> np.ndarray:
        return self.matrix() if self.rows is None else self.rows @ self.rows.T

    def eigenvalues(self) -> np.ndarray:
        """The mean square along every principal axis, largest first: one for each band."""
        values = np.linalg.eigvalsh(self._small_square())[::-1].clip(0) / self.count
        return np.pad(values, (0, len(self.mean) - len(values)))

    def axes(self, n_axes: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean squares along the leading principal axes, and those axes as rows."""
        square = self._small_square()
        size = len(square)
        if 4 * n_axes <= size:
            values, vectors = scipy.linalg.eigh(square, subset_by_index=(size - n_axes, size - 1))
        else:
            values, vectors = np.linalg.eigh(square)
        values, vectors = values[::-1][:n_axes], vectors[:, ::-1][:, :n_axes]
        if self.rows is not None:  # QR also supplies axes where the pixels span none
            spanned = np.pad(self.rows.T @ vectors, ((0, 0), (0, n_axes - len(values))))
            values, vectors = np.pad(values, (0, n_axes - len(values))), np.linalg.qr(spanned)[0]
        peaks = vectors[np.abs(vectors).argmax(axis=0), np.arange(n_axes)]
        return values.clip(0) / self.count, np.ascontiguousarray((vectors * np.sign(peaks)).T)

    def rounding(self, axes: np.ndarray | None = None) -> np.ndarray:
        """The mean square, along each axis or along any, that rounding alone can produce."""
        spread = self.variances
        # Storing perturbs each value in proportion to its size.
        stored = (self.mean**2 + spread) * (self.eps * (1 + np.sqrt(len(spread) / self.count))) ** 2
        solving = 8 * _EPS * spread.sum()
        if axes is None:
            return self.sum_eps * spread.sum() + stored.max() + solving
        # Summing perturbs each product in proportion to its two bands' spreads.
        summed = 2 * (np.abs(axes) @ np.sqrt(spread)) ** 2 / np.sqrt(len(spread))
        return self.sum_eps * (summed + 4 * axes**2 @ spread) + axes**2 @ stored + solving


@dataclass(frozen=True)
class _Summation(Reduction):
    label = "Measuring the covariance"
    decoding: Decoding
    chunk: int

    def memory(self, backend: Backend) -> Memory:
        return backend.moments_memory(len(self.decoding.gain), self.decoding.gain.dtype)

    def __call__(self, backend: Backend, tile: Tile) -> Sums:
        return backend.moments(tile, self.decoding, self.chunk)


def moments_of(pixels: Spectra) -> Moments:
    """Choose the good bands and measure the moments, once for all methods of a call."""
    if "moments" not in pixels.shared:
        moments = measure(pixels, pixels.cube.good_bands, choose=True)
        if not moments.count:
            raise no_valid_pixel()
        pixels.shared["moments"] = moments
    return pixels.shared["moments"]


def measure(pixels: Spectra, bands: np.ndarray, *, choose: bool = False) -> Moments:
    """Measure the moments in `bands`; with `choose`, in those of them that hold any value."""
    cube, eps = pixels.cube, float(np.finfo(pixels.real).eps)
    if cube.n_pixels < bands.sum():
        return _from_rows(pixels, bands, choose, eps)
    sample = probe(pixels, bands)
    (centre, unit), chunk = _frame(sample), _chunk(cube.n_pixels, cube.n_bands)
    good = bands & ~np.isnan(sample).all(axis=0) if choose and len(sample) else bands
    census, sums, products = pixels.reduce(_Summation(pixels.decoding(good, centre, unit), chunk))
    if choose and (good != (good := judge_bands(cube, bands, census[:-1]))).any():
        census, sums, products = pixels.reduce(
            _Summation(pixels.decoding(good, centre, unit), chunk)
        )
    upper = np.triu(products if good.all() else products[np.ix_(good, good)])
    if not np.isfinite(upper).all():
        raise InputError(
            "Some values are so much larger than the rest that their squares overflow: "
            "if they are fill values, name them with nodata."
        )
    count = cube.n_pixels - int(census[-1])
    drift = sums[good] / max(count, 1)
    scatter = (upper + np.triu(upper, 1).T - np.outer(drift, drift) * count) * unit**2
    sum_eps = eps * max(1, _ROUNDING_GROWTH * min(chunk, count) / np.sqrt(count or 1))
    mean = centre[good] + drift * unit
    return Moments(good, count, int(census[-1]), mean, eps, sum_eps, scatter)


def _chunk(n_pixels: int, n_bands: int) -> int:
    """How many pixels to sum before moving to float64.

    The chunks' errors cancel as they add up, so a small cube needs shorter ones. With many bands
    they stay long enough to be worth the move.
    """
    balanced = max(np.sqrt(n_pixels) / _ROUNDING_GROWTH, n_bands / 2, 32)
    return min(CHUNK, 2 ** int(np.log2(balanced)))


def _frame(sample: np.ndarray) -> tuple[np.ndarray, float]:
    """A centre that keeps float32 sums accurate, and a power of two that keeps them in range."""
    if not len(sample):
        return np.zeros(sample.shape[1]), 1.0
    counts = (~np.isnan(sample)).sum(axis=0)
    ranks = np.array([[0.5], [0.25], [0.75]]) * counts
    median, low, high = np.take_along_axis(np.sort(sample, axis=0), ranks.astype(int), axis=0)
    # Off the integers, since their squares' last bits would all round the same way.
    centre = median + (high - low) / (10 * np.pi)
    peaks = np.sort(np.fmax.reduce(np.abs(sample), axis=1))
    return np.where(counts, centre, 0.0), 2.0 ** np.round(np.log2(peaks[len(peaks) // 2]))


def _from_rows(pixels: Spectra, bands: np.ndarray, choose: bool, eps: float) -> Moments:
    cube = pixels.cube
    pixels.budget.require(16 * cube.n_pixels * cube.n_bands)
    spectra = pixels.on_host(range(cube.n_pixels))
    good = judge_bands(cube, bands, np.isnan(spectra).sum(axis=0)) if choose else bands
    spectra = spectra[:, good]
    rows = spectra[~np.isnan(spectra).any(axis=1)]
    centre = rows[0].copy() if len(rows) else np.zeros(good.sum())  # constant bands stay exact
    rows -= centre
    drift = rows.sum(axis=0) / max(len(rows), 1)
    rows -= drift
    count = len(rows)
    return Moments(good, count, cube.n_pixels - count, centre + drift, eps, _EPS, rows=rows)
