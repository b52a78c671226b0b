"""Lloyd's algorithm. A pass assigns every pixel, and updates the sums of only those that move."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpucube.backends.host.centres import SKETCH_AXES, UNASSIGNED
from gpucube.backends.host.preparing import add_moves, prepare
from gpucube.backends.host.small import qr
from gpucube.backends.protocol import (
    PANEL,
    Array,
    Backend,
    Centres,
    Decoding,
    Library,
    Memory,
    Moves,
    Sketches,
    Tile,
    is_narrow,
    padded,
)
from gpucube.cluster.space import Nearest, Space
from gpucube.engine.bands import no_valid_pixel, spread_over, widened
from gpucube.engine.gather import table_for
from gpucube.engine.spectra import Spectra
from gpucube.engine.state import Notes, PerPixel
from gpucube.engine.steps import Largest, Reduction
from gpucube.errors import InputError

_SAMPLE_PIXELS, _SAMPLED_ONE_IN = 4096, 32  # that suggest the sketches' axes
_POWER_STEPS = 2
_HUGE = 1e100
_CANCELLATION = 1e4  # a running sum that shrinks by more is summed afresh
_SUM_ROUNDING = 1e-11


class Clustering(NamedTuple):
    centres: np.ndarray
    inertia: float
    n_iter: int
    stop_reason: str
    counts: np.ndarray


class Lloyd:
    """Runs on one cube, which share their labels' memory and the sketches."""

    _fewest = 0  # valid pixels; 0 stands for one for each centre

    def __init__(self, pixels: Spectra, space: Space, weights: np.ndarray | None) -> None:
        self._pixels, self._space, self._decoding = pixels, space, space.decoding(pixels)
        self.labels = pixels.per_pixel(np.int32)
        self._weights = None if weights is None else pixels.given(weights, pixels.real)
        self._axes = None if is_narrow(pixels.width) else _leading_axes(pixels, space)
        self._sketchbook = None if self._axes is None else _Sketchbook.of(pixels, self._axes)
        self._variance: float | None = None
        self.n_valid = 0

    def run(self, centres: np.ndarray, max_iter: int, tol: float) -> Clustering:
        """Iterate as scikit-learn does. `tol` is a share of the bands' mean variance."""
        if self._variance is None and self._weights is not None:
            self._measure_spread(centres)
        totals: Any = None
        reason, n_iter = "", 0
        while not reason:
            totals, n_iter = self.sums(centres, totals), n_iter + 1
            earlier, centres = centres, self._means(centres, totals[:, :-2], totals[:, -2])
            if self._moves.tallies[0] == 0:
                reason = "no label changed"
            elif np.vdot(step := centres - earlier, step) <= tol * float(self._variance or 0):
                reason = "tol"
            elif n_iter == max_iter:
                reason = "max_iter"
        moves = self.label(centres)
        counts = totals[:, -1] + moves.sizes[:, 1]
        return Clustering(centres, moves.tallies[2], n_iter, reason, counts)

    def sums(self, centres: np.ndarray, earlier: np.ndarray | None) -> np.ndarray:
        """Assign the pixels, and return each cluster's sums, weight and count.

        `earlier` is what the last call gave, if there was one.
        """
        if earlier is None:
            self.labels.fill(UNASSIGNED)
            earlier = np.zeros((len(centres), centres.shape[1] + 2))
        self._moves = self._assign(centres)
        if self._variance is None:
            self._take_stock(self._moves, self._fewest or len(centres))
        return self._updated(earlier, self._moves, centres)

    def label(self, centres: np.ndarray) -> Moves:
        """Assign the pixels as `predict` will, and measure the inertia."""
        self._last = self._step(
            _Assignment, self._space.inside(self._space.outside(centres)), True, True
        )
        return Moves(*self._pixels.reduce(self._last))

    def image(self) -> Array:
        """The labels that `label` gave last."""
        return self.labels.image(Nearest(self._decoding, self._last.centres))

    def _updated(self, totals: np.ndarray, moves: Moves, centres: np.ndarray) -> np.ndarray:
        """Add the moves to each cluster's sums, weight and count."""
        if add_moves(totals, *map(np.ascontiguousarray, moves[:2]), _CANCELLATION):
            return totals
        self.labels.fill(UNASSIGNED)  # an outlier left its rounding behind
        return np.hstack(self._assign(centres)[:2])

    def _step(self, kind: Any, centres: np.ndarray, weighted: bool, option: Any) -> Any:
        book = self._sketchbook if weighted else None  # that one pass has other tiles
        prepared = prepare(
            centres, self._space.normalise, self._pixels.real, self._axes if book else None
        )
        weights = self._weights if weighted else None
        return kind(self._decoding, prepared, self.labels, weights, book, option)

    def _assign(self, centres: np.ndarray, weighted: bool = True) -> Moves:
        return Moves(*self._pixels.reduce(self._step(_Assignment, centres, weighted, False)))

    def _measure_spread(self, centres: np.ndarray) -> None:
        """In a pass of its own, which counts every pixel alike."""
        self.labels.fill(UNASSIGNED)
        self._take_stock(self._assign(centres[:1], weighted=False), len(centres))

    def _take_stock(self, first: Moves, n_clusters: int) -> None:
        """The first pass moves every valid pixel into a cluster."""
        self.n_valid = int(first.tallies[0])
        check_enough_pixels(self.n_valid, n_clusters)
        mean = first.sums.sum(axis=0) / self.n_valid
        spread = max(first.tallies[1] / self.n_valid - mean @ mean, 0.0)
        self._variance = spread / self._space.good_bands.sum()

    def _means(self, centres: np.ndarray, sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if weights.min() <= 0:
            if weights.max() <= 0:
                raise no_weight()
            sums, weights = self._reseeded(centres, sums.copy(), weights.copy())
            source = np.where(weights > 0, np.arange(len(weights)), weights.argmax())
            sums, weights = sums[source], weights[source]
        means = sums / weights[:, None]
        if not self._space.normalise:
            return means
        norms = np.linalg.norm(means, axis=1, keepdims=True)
        return np.where(norms > 0, means / np.where(norms > 0, norms, 1), centres)

    def _reseeded(self, centres: np.ndarray, sums: np.ndarray, weights: np.ndarray) -> Any:
        """Give each empty cluster one of the pixels that lie farthest from their centres."""
        empty = np.flatnonzero(weights <= 0)
        found = self._pixels.reduce(self._step(_Farthest, centres, True, len(empty)))
        spectra = self._space.inside(self._pixels.on_host(found[1]))
        # Copies of a spectrum differ from their mean by the rounding of each, and of their sum.
        norms, usual = np.linalg.norm(spectra, axis=1), np.median(np.linalg.norm(centres, axis=1))
        rounding = (
            4 * np.finfo(self._pixels.real).eps * norms + _SUM_ROUNDING * (norms + usual)
        ) ** 2
        for i in np.flatnonzero(found[0] > rounding):
            cluster, old, weight = empty[i], found[2][i], float(found[3][i])
            sums[cluster], weights[cluster] = weight * spectra[i], weight
            sums[old] -= sums[cluster]
            weights[old] = weights[old] - weight if weights[old] > weight * (1 + 1e-9) else 0
        return sums, weights


class HandedLloyd(Lloyd):
    """Another library iterates. The starts, the labels and the inertia remain ours."""

    def __init__(
        self, library: Library, pixels: Spectra, space: Space, weights: np.ndarray | None
    ) -> None:
        if space.normalise:
            raise library.lacks('cluster with metric="cosine"')
        super().__init__(pixels, space, weights)
        self._library, self._shares = library, None
        self._table, valid = table_for(library, pixels, self._decoding, space.good_bands)
        pixels.budget.reserve(self, len(self._table), 2 * self._table[0].nbytes)
        if weights is not None:
            shares = pixels.cube.order.flat(weights)[valid].astype(pixels.real)
            if not shares.any():
                raise no_weight()
            self._shares = pixels.backend.xp.asarray(shares)

    def run(self, centres: np.ndarray, max_iter: int, tol: float) -> Clustering:
        good = self._space.good_bands
        if self._variance is None:
            self._measure_spread(centres)
        tolerance = tol * float(self._variance or 0)
        found, n_iter = self._library.lloyd(
            self._table, self._shares, centres[:, good], max_iter, tolerance
        )
        self.labels.fill(UNASSIGNED)
        moves = self.label(centres := widened(found, good, 0.0))
        if not moves.sizes[:, 1].all() and n_iter < max_iter:  # it does not reseed empty clusters
            rest = super().run(centres, max_iter - n_iter, tol)
            return rest._replace(n_iter=n_iter + rest.n_iter)
        reason = "max_iter" if n_iter == max_iter else "tol"
        return Clustering(centres, moves.tallies[2], n_iter, reason, moves.sizes[:, 1])


def no_weight() -> InputError:
    return InputError("sample_weight is zero for every valid pixel: give some a weight.")


def inertia_of(pixels: Spectra, decoding: Decoding, centres: Centres, weights: Any) -> float:
    shares = None if weights is None else pixels.given(weights, pixels.real)
    return float(pixels.reduce(_Inertia(decoding, centres, shares))[0][2])


def check_enough_pixels(n_valid: int, n_clusters: int) -> None:
    if not n_valid:
        raise no_valid_pixel()
    if n_valid < n_clusters:
        raise InputError(
            f"n_clusters={n_clusters} is more than this cube allows, with its n_samples={n_valid} "
            "valid pixels: ask for fewer."
        )


@dataclass(frozen=True)
class _Sketchbook:
    """The sketches of as many pixels as the budget allows. The others do without."""

    notes: Notes
    columns: Array

    @classmethod
    def of(cls, pixels: Spectra, axes: np.ndarray) -> "_Sketchbook":
        columns = padded(np.concatenate([0 * axes[:1], axes]).T, pixels.real)
        return cls(pixels.notes(PANEL * pixels.real.itemsize), columns)

    def sketches(self, tile: Tile) -> Sketches | None:
        shape = -(-len(tile.values) // PANEL) * PANEL, PANEL
        found = self.notes.of(tile, shape, self.columns.dtype)
        return Sketches(found[0], self.columns, found[1]) if found else None


def _leading_axes(pixels: Spectra, space: Space) -> np.ndarray:
    """Any orthonormal axes give valid bounds, so a rough estimate of the best ones will do."""
    if space.good_bands.sum() <= SKETCH_AXES:
        return np.equal.outer(np.flatnonzero(space.good_bands), range(pixels.width)).astype(float)
    size = min(max(pixels.count // _SAMPLED_ONE_IN, 4 * PANEL), _SAMPLE_PIXELS, pixels.count)
    size = min(size, pixels.plan(Memory(24 * pixels.width), 4).tile_pixels)
    sample = space.inside(pixels.on_host(spread_over(pixels.count, size)))
    sample[~(np.abs(sample) < _HUGE)] = 0  # no-data, and fills whose products would overflow
    axes = np.random.default_rng(0).normal(size=(pixels.width, SKETCH_AXES))
    for _ in range(_POWER_STEPS):
        axes = qr(sample.T @ (sample @ axes))[0]
    return np.ascontiguousarray(axes.T)


@dataclass(frozen=True)
class _Inertia(Reduction):
    label = "Scoring"
    decoding: Decoding
    centres: Centres
    weights: PerPixel | None

    def memory(self, backend: Backend) -> Memory:
        return Memory(20)

    def __call__(self, backend: Backend, tile: Tile) -> tuple[Array]:
        xp, count, weights = backend.xp, len(tile.values), self.weights and self.weights.read(tile)
        labels, distances = xp.empty(count, np.int32), xp.empty(count, self.decoding.gain.dtype)
        labels.fill(UNASSIGNED)
        found = backend.assign(
            tile, self.decoding, self.centres, labels, weights, None, distances, False
        )
        return (found.tallies,)


@dataclass(frozen=True)
class _Pass(Reduction):
    label = "Clustering"
    tile_factor = 4  # with sketches, a pass reads few of a tile's pixels
    decoding: Decoding
    centres: Centres
    labels: PerPixel
    weights: PerPixel | None
    sketchbook: _Sketchbook | None

    def memory(self, backend: Backend) -> Memory:
        own = backend.assign_memory(len(self.centres.rows), len(self.decoding.gain))
        return own.plus(Memory(48))

    def assigned(self, backend: Backend, tile: Tile, measure: bool) -> tuple[Any, ...]:
        real = self.decoding.gain.dtype
        distances = backend.xp.empty(len(tile.values), real) if measure else None
        weights = self.weights and self.weights.read(tile)
        with self.labels.update(tile) as labels:
            # Last, since a new one counts as written: nothing may run out of memory in between.
            sketches = self.sketchbook.sketches(tile) if self.sketchbook else None
            moves = backend.assign(
                tile, self.decoding, self.centres, labels, weights, sketches, distances
            )
        return moves, labels, weights, distances


@dataclass(frozen=True)
class _Assignment(_Pass):
    measure: bool

    def __call__(self, backend: Backend, tile: Tile) -> Moves:
        return self.assigned(backend, tile, self.measure)[0]


@dataclass(frozen=True)
class _Farthest(Largest, _Pass):
    """The distances, numbers, labels and weights of the farthest pixels, farthest first."""

    count: int

    def __call__(self, backend: Backend, tile: Tile) -> tuple[Array, ...]:
        xp, (_, labels, weights, distances) = backend.xp, self.assigned(backend, tile, True)
        weights = xp.zeros(len(labels)) + 1 if weights is None else weights
        distances = xp.where((labels >= 0) & (weights > 0), distances, -1)
        return self.top(xp, distances, xp.arange(len(labels)) + tile.start, labels, weights)
