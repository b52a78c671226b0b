"""Measures a cube's moments in one pass, accurately in spite of float32."""

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from gpucube.backends.host.framing import centre_products, frame
from gpucube.backends.protocol import (
    CHUNK,
    Array,
    Backend,
    Decoding,
    Library,
    Memory,
    Sums,
    Tile,
    shift_dtype,
)
from gpucube.engine.bands import choose_bands, judge_bands, no_valid_pixel, overflow, probe
from gpucube.engine.gather import table_for
from gpucube.engine.moments import Moments
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Reduction

_ROUNDING_GROWTH = 0.3  # n products summed in chunks of c are off by 0.3 eps c / sqrt(n)
_FAR, _HOPELESS = 100, 1e12  # times the usual square: too much for float32, and for float64


@dataclass(frozen=True)
class _Summation(Reduction):
    label = "Measuring the covariance"
    decoding: Decoding
    fill: Array
    chunk: int

    def memory(self, backend: Backend) -> Memory:
        return backend.moments_memory(len(self.decoding.gain), self.decoding.gain.dtype)

    def __call__(self, backend: Backend, tile: Tile) -> Sums:
        return backend.moments(tile, self.decoding, self.fill, self.chunk)


def moments_of(pixels: Spectra) -> Moments:
    """Choose the good bands and measure the moments, once for all methods of a call."""
    if "moments" not in pixels.shared:
        moments = measure(pixels, pixels.cube.good_bands, choose=True)
        if not moments.count:
            raise no_valid_pixel()
        pixels.shared["moments"] = moments
    return pixels.shared["moments"]


def measure(pixels: Spectra, bands: np.ndarray, *, choose: bool = False) -> Moments:
    """Measure the moments in `bands`; with `choose`, in those of them that hold any value.

    Copies of one spectrum, such as a border of zeros, would all round the same way. They are only
    counted, and join the sums in float64.
    """
    cube = pixels.cube
    if cube.n_pixels < np.count_nonzero(bands):
        return _from_rows(pixels, bands, choose)
    sample = probe(pixels, bands)
    stored_fill = commonest(pixels, sample)
    fill = stored_fill * cube.scale + cube.offset
    (centre, unit), chunk = frame(sample, fill), _chunk(cube.n_pixels, cube.n_bands)

    def summed(bands: np.ndarray) -> list[np.ndarray]:
        return pixels.reduce(_Summation(pixels.decoding(bands, centre, unit), stored_fill, chunk))

    guess = bands & ~np.isnan(sample).all(axis=0) if choose and len(sample) else bands
    census, sums, products = summed(guess)
    good = judge_bands(cube, bands, census[:-2]) if choose else bands
    if (good != guess).any():
        census, sums, products = summed(good)
    n_missing, n_filled = census[-2:].tolist()
    count, unit = cube.n_pixels - n_missing - n_filled, unit[good]
    drift, squares = sums[good] / max(count, 1), products.diagonal()[good]
    scatter = scatter_of(products, good, drift, count, unit)
    growth = max(1, _ROUNDING_GROWTH * min(chunk, count) / math.sqrt(count or 1))
    blur = np.finfo(pixels.real).eps * growth * squares * unit**2
    mean, eps = centre[good] + drift * unit, stored_eps(pixels)
    moments = Moments(good, count, n_missing, mean, eps, blur, scatter)
    if count and _is_swamped(moments, (sample - centre)[:, good], unit) and pixels.real != "f8":
        return replace(measure(pixels.in_float64(), good), eps=eps)
    filled = Moments(good, n_filled, 0, fill[good], eps, 0 * blur, rows=np.empty((0, len(mean))))
    return filled.merged(moments) if n_filled else moments


def _is_swamped(moments: Moments, gaps: np.ndarray, unit: np.ndarray) -> bool:
    """Whether a few far pixels hold so much of the variance that its rounding hides the others'.

    `gaps` are those of a sample from its middle.
    """
    if (total := moments.variances.sum()) > _HOPELESS * (unit @ unit):
        raise overflow()
    squares = np.sort(np.einsum("ij,ij->i", gaps, gaps))
    return bool(len(squares) and total > _FAR * squares[np.sum(squares >= 0) // 2 - 1] > 0)


def scatter_of(
    products: np.ndarray, good: np.ndarray, mean: np.ndarray, count: int, unit: np.ndarray
) -> np.ndarray:
    """From the upper triangle of the sums of products in all bands, which it uses up."""
    scatter = np.ascontiguousarray(
        products if len(mean) == len(good) else products[np.ix_(good, good)]
    )
    if not np.isfinite(scatter.diagonal()).all():  # it bounds the rest
        raise overflow()
    centre_products(scatter, mean, count, unit)
    return scatter


def moments_by(library: Library, pixels: Spectra) -> Moments:
    """As `moments_of`, but the library does the arithmetic."""
    cube, good = pixels.cube, choose_bands(pixels, pixels.cube.good_bands)
    centre, unit = frame_of(pixels, good)
    table = table_for(library, pixels, pixels.decoding(good, centre, unit), good, "F")[0]
    (drift, covariance), count, unit = library.covariance(table), len(table), unit[good]
    scatter = covariance * (count - 1)
    blur = np.finfo(pixels.real).eps * np.trace(scatter) * unit**2  # of its eigendecomposition
    mean, eps = centre[good] + drift * unit, stored_eps(pixels)
    return Moments(
        good, count, cube.n_pixels - count, mean, eps, blur, scatter * np.outer(unit, unit)
    )


def commonest(pixels: Spectra, sample: np.ndarray) -> np.ndarray:
    """The stored values of a spectrum that repeats in the sample, or else zeros."""
    cube, dtype = pixels.cube, shift_dtype(pixels.dtype)
    spectra = np.ascontiguousarray(sample, float).view(f"V{8 * pixels.width}").ravel().tolist()
    if len(set(spectra)) == len(spectra):
        return np.zeros(pixels.width, dtype)
    ((spectrum, _),) = Counter(spectra).most_common(1)
    stored = (np.frombuffer(spectrum) - cube.offset) / np.where(cube.scale, cube.scale, 1)
    return np.nan_to_num(stored if cube.tile_dtype.kind == "f" else np.rint(stored)).astype(dtype)


def frame_of(pixels: Spectra, bands: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sample, cube = probe(pixels, bands), pixels.cube
    return frame(sample, commonest(pixels, sample) * cube.scale + cube.offset)


def _chunk(n_pixels: int, n_bands: int) -> int:
    """How many pixels to sum before moving to float64.

    The chunks' errors cancel as they add up, so a small cube needs shorter ones. With many bands
    they stay long enough to be worth the move.
    """
    balanced = max(math.sqrt(n_pixels) / _ROUNDING_GROWTH, n_bands / 2, 32)
    return min(CHUNK, 2 ** int(math.log2(balanced)))


def stored_eps(pixels: Spectra) -> float:
    return float(np.finfo(shift_dtype(pixels.dtype)).eps)


def _from_rows(pixels: Spectra, bands: np.ndarray, choose: bool) -> Moments:
    cube = pixels.cube
    pixels.budget.require(16 * cube.n_pixels * cube.n_bands)
    spectra = pixels.on_host(range(cube.n_pixels))
    good = judge_bands(cube, bands, np.isnan(spectra).sum(axis=0)) if choose else bands
    return of_rows(
        spectra if good.all() else spectra.compress(good, axis=1), good, stored_eps(pixels)
    )


def of_rows(spectra: np.ndarray, good: np.ndarray, eps: float) -> Moments:
    """The moments of a few spectra in the good bands. It uses them up, and drops those with NaN."""
    whole = ~np.isnan(spectra).any(axis=1)
    rows = spectra if whole.all() else spectra[whole]
    count, blur = len(rows), np.zeros(good.sum())
    centre = rows[0].copy() if count else blur  # constant bands stay exact
    rows -= centre
    drift = rows.sum(axis=0) / max(count, 1)
    rows -= drift
    return Moments(good, count, len(spectra) - count, centre + drift, eps, blur, rows=rows)
