"""Pixels that are extreme without being a material: dead ones, and those hit by a spike.

Testing every pixel costs a pass, so VCA does it only after it has picked such a pixel.
"""

from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from gpucube.backends import to_host
from gpucube.backends.protocol import Array, Backend, Decoding, Memory, Tile
from gpucube.engine.bands import widened
from gpucube.engine.moments import Moments
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Decoded, Mapping, WithResidual
from gpucube.unmixing.subspace import Noise, Subspace

_SPARE_BANDS = 4  # beyond the signal subspace, to measure a pixel's own noise
_SURPRISE = 14  # noise passes for signal about once in exp(14) pixels
_DARKEST_MATERIAL = 0.1  # of the typical norm: a brighter pixel is never dead for the scene's noise
_BRIGHTEST_DEAD = 0.3  # nor, beyond this, for its own
_SPIKE_BANDS = 16  # to tell a spike from a spectrum by its shape
_SPIKE_DEVIATIONS = 6
_SPIKE_SHARE = 0.3  # of the pixel's squared distance from the mean
_SPIKE_FLANK = 0.25  # of its height, in the neighbouring bands
_MOST_EXAMINED = 4096  # spiked pixels, for neighbours that share their peak
_TOWERING = 10  # times the mean spectrum's peak: a spike this high may be three bands wide


def failed_tests(
    pixels: Spectra, through_origin: Subspace, noise: Noise, picks: np.ndarray, any_dark: bool
) -> list[Mapping]:
    """The tests that some picked pixel fails. `any_dark` says that another pixel is dead."""
    dark, moments = Dark.of(pixels, through_origin, noise), through_origin.moments
    failed: list[Mapping] = [dark] if any_dark or pixels.apply(dark, picks).any() else []
    if len(moments.mean) >= _SPIKE_BANDS:
        spiked = Spiked.of(pixels, moments)
        if pixels.apply(spiked, picks).any():
            spiked = spiked.sparing_patches(pixels)
            failed += [spiked] if pixels.apply(spiked, picks).any() else []
    return failed


def dark_radius(through_origin: Subspace, noise: Noise) -> float:
    """How far from the origin the scene's noise can put a dead pixel's point."""
    spread = np.sqrt(_chi_squared(len(through_origin.axes)) * noise.variance)
    return float(min(spread / through_origin.unit, _DARKEST_MATERIAL))


def _chi_squared(n_axes: int) -> float:
    """Laurent and Massart's bound on the squared norm of unit noise."""
    return n_axes + 2 * (n_axes * _SURPRISE) ** 0.5 + 2 * _SURPRISE


@dataclass(frozen=True)
class Dark(Mapping):
    """1 for a pixel that has no more in the signal subspace than noise would put there."""

    label = "Screening dead pixels"
    width = 1
    split: WithResidual
    scene_bound: float
    own_factor: float  # turns a pixel's squared residual into the bound for its own noise

    @classmethod
    def of(cls, pixels: Spectra, through_origin: Subspace, noise: Noise) -> "Dark":
        n_axes, n_bands = through_origin.axes.shape
        n_outside, own_factor = n_bands - n_axes, 0.0
        if n_outside >= _SPARE_BANDS:
            own_factor = _chi_squared(n_axes) / n_outside
        projection = through_origin.projection(pixels)
        split = WithResidual.of(projection, projection.decoding, through_origin.full_axes)
        return cls(split, dark_radius(through_origin, noise) ** 2, own_factor)

    def memory(self, backend: Backend) -> Memory:
        return self.split.memory(backend).plus(Memory(32))

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        inside, outside = self.split.parts(backend, tile)
        own_bounds = backend.xp.minimum(outside * outside * self.own_factor, _BRIGHTEST_DEAD**2)
        out[:, 0] = backend.squared_norms(inside) <= backend.xp.maximum(
            own_bounds, self.scene_bound
        )


@dataclass(frozen=True)
class Spiked(Mapping):
    """The band, from 1, of a narrow and rare peak by which a pixel leaves the mean; or else 0."""

    label = "Screening spikes"
    needs_table = True
    width = 1
    decoding: Decoding
    bands: Array  # the good ones' numbers
    limits: Array  # the height that is rare in each
    towering: float

    @classmethod
    def of(cls, pixels: Spectra, moments: Moments) -> "Spiked":
        good, unit = moments.good_bands, np.sqrt(moments.variances.sum()) or 1.0
        limits = _SPIKE_DEVIATIONS * np.sqrt(moments.variances) / unit
        decoding = pixels.decoding(good, widened(moments.mean, good, 0.0), unit)
        level = max(np.abs(moments.mean).max(), np.median(np.sqrt(moments.variances)))
        towering = float(_TOWERING * level / unit)
        return cls(decoding, np.flatnonzero(good), limits.astype(pixels.real), towering)

    def sparing_patches(self, pixels: Spectra) -> "Spiked":
        """A line that neighbours share belongs to a material. It may be twice as high as there.

        In an image they must lie along every axis, since a hot detector element draws a streak.
        """
        found: dict[int, int] = {}  # each pixel's band
        with closing(pixels.each(self)) as tiles:
            for rows, flags in tiles:
                bands = np.nan_to_num(to_host(flags)[:, 0]).astype(int)
                hits = np.flatnonzero(bands)[: _MOST_EXAMINED - len(found)]
                found |= zip((rows.start + hits).tolist(), (bands[hits] - 1).tolist(), strict=True)
        order, numbers = pixels.cube.order, np.array(list(found), int)
        places = np.column_stack(order.coordinates(numbers))
        at = dict(zip(map(tuple, places.tolist()), found.values(), strict=True))
        steps = np.eye(len(order.shape), dtype=int)[np.array(order.shape) > 1]
        along = any if len(steps) > 1 else all  # a table needs three in a row

        def is_shared(place: np.ndarray) -> bool:
            sides = (
                (at.get(tuple(place + way * step)) == at[tuple(place)] for way in (-1, 1))
                for step in steps
            )
            return all(map(along, sides))

        shared, limits = numbers[[is_shared(place) for place in places]], self.limits.copy()
        if len(shared):
            own = np.array([found[number] for number in shared.tolist()])
            heights = pixels.apply(Decoded.of(self.decoding, self.decoding.gain != 0), shared)
            np.maximum.at(limits, own, 2 * np.abs(heights[range(len(own)), own]))
        return replace(self, limits=limits)

    def memory(self, backend: Backend) -> Memory:
        return Memory(3 * self.decoding.shift.itemsize * len(self.bands) + 128)

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        xp, coding, bands = backend.xp, self.decoding, self.bands
        with np.errstate(all="ignore"):  # missing pixels may hold anything
            heights = xp.abs((tile.values[:, bands] - coding.shift[bands]) * coding.gain[bands])
            rows, band, last = xp.arange(len(heights)), heights.argmax(axis=1), len(bands) - 1
            peak = heights[rows, band]

            def falls_within(gap: int) -> Array:  # mirrored at the ends
                before, after = xp.abs(band - gap), last - xp.abs(last - band - gap)
                return xp.maximum(heights[rows, before], heights[rows, after]) < _SPIKE_FLANK * peak

            narrow = falls_within(1) | (falls_within(2) & (peak > self.towering))
            dominant = peak * peak > _SPIKE_SHARE * (heights * heights).sum(axis=1)
        out[:, 0] = xp.where(narrow & dominant & (peak > self.limits[band]), band + 1, 0)
