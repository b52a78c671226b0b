"""Starting centres, from a sample: random pixels, and those that lie farthest out."""

from dataclasses import dataclass

import numpy as np

from gpucube.backends.protocol import Array, Backend, Memory, Tile
from gpucube.cluster.lloyd import check_enough_pixels, no_weight
from gpucube.cluster.space import Space, SquaredDistances
from gpucube.engine.bands import spread_pixels
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Largest

_LEAST_SAMPLE, _SAMPLE_FOR_EACH_CLUSTER = 8192, 32
_OUTLIERS = 256  # a rare class that is far enough out to deserve a centre is among these
_EFFORT = 3  # times the usual draws for each centre: cheap on a sample, and they make up for it


class Seeder:
    """One sample serves all restarts. It depends on neither the layout nor the memory limit."""

    def __init__(
        self,
        pixels: Spectra,
        space: Space,
        weights: np.ndarray | None,
        n_clusters: int,
        random: np.random.RandomState,
    ) -> None:
        self._pixels, self._space, self._count, self._random = pixels, space, n_clusters, random
        self._weights, order = weights, pixels.cube.order
        wanted = size = max(_LEAST_SAMPLE, _SAMPLE_FOR_EACH_CLUSTER * n_clusters)
        outliers = None
        while True:  # masks may leave few of the pixels
            everything = 2 * size >= pixels.count
            if everything:
                places = np.arange(pixels.count)
                shares = self._weights_at(places)
            else:
                outliers = self._outliers() if outliers is None else outliers
                places, shares = self._sampled(size, outliers)
            self._take(order.numbers(np.unravel_index(places, order.shape)))
            valid = ~np.isnan(self._distances(np.zeros((1, pixels.width)))[0])
            shares = shares * valid
            if everything or np.count_nonzero(shares) >= wanted // 2:
                break
            size *= 4
        if everything:
            check_enough_pixels(int(valid.sum()), n_clusters)
        if not shares.any():
            raise no_weight()
        if not shares.all():
            self._take(self._numbers[shares > 0])
        self._shares = shares[shares > 0] / shares.sum()

    def _weights_at(self, places: np.ndarray) -> np.ndarray:
        return np.ones(len(places)) if self._weights is None else self._weights.flat[places]

    def _outliers(self) -> np.ndarray:
        pixels, order = self._pixels, self._pixels.cube.order
        looked_at = spread_pixels(pixels, 64)
        seen = self._space.inside(pixels.on_host(looked_at))
        seen = seen[~np.isnan(seen).any(axis=1)]
        middle = seen.sum(axis=0, keepdims=True) / max(len(seen), 1)
        step = SquaredDistances(*self._space.against(pixels, middle), 1)
        distances, numbers = pixels.reduce(_Outliers(step, _OUTLIERS))
        return np.sort(np.ravel_multi_index(order.coordinates(numbers[distances > 0]), order.shape))

    def _sampled(self, size: int, outliers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Row-major places, and the weight that each stands for. An outlier stands for itself."""
        if self._weights is None:
            drawn, total = self._random.randint(self._pixels.count, size=size), self._pixels.count
        else:
            drawn, total = self._draw(self._weights, size), self._weights.sum()
        places, times = np.unique(drawn[~np.isin(drawn, outliers)], return_counts=True)
        shares = times * (total / size), self._weights_at(outliers)
        return np.concatenate([places, outliers]), np.concatenate(shares)

    def _take(self, numbers: np.ndarray) -> None:
        self._numbers, self._sample = numbers, None  # the old one's room is free first
        self._sample = self._pixels.subset(numbers)

    def _points(self, rows: np.ndarray) -> np.ndarray:
        assert self._sample is not None
        return self._space.inside(self._sample.on_host(rows))

    def _distances(self, points: np.ndarray) -> np.ndarray:
        """Squared, as (points, sample)."""
        assert self._sample is not None
        step = SquaredDistances(*self._space.against(self._pixels, points), len(points))
        return self._sample.collect(step).T

    def at_random(self) -> np.ndarray:
        size = len(self._shares)
        return self._points(
            self._random.choice(size, self._count, size < self._count, self._shares)
        )

    def far_apart(self) -> np.ndarray:
        """Greedy k-means++: of a few draws by squared distance, keep the one that helps most."""
        chosen = [self._draw(self._shares, 1)[0]]
        nearest = self._distances(self._points(np.array(chosen)))[0]
        for _ in range(1, self._count):
            trials = self._draw(self._shares * nearest, _EFFORT * (2 + int(np.log(self._count))))
            outcomes = self._distances(self._points(trials))
            np.fmin(outcomes, nearest, out=outcomes)
            best = (outcomes @ self._shares.astype(outcomes.dtype)).argmin()
            chosen.append(trials[best])
            nearest = outcomes[best].copy()
        return self._points(np.array(chosen))

    def _draw(self, odds: np.ndarray, count: int) -> np.ndarray:
        totals = np.cumsum(odds)
        draws = np.searchsorted(totals, self._random.uniform(size=count) * totals[-1])
        return np.minimum(draws, len(totals) - 1)


@dataclass(frozen=True)
class _Outliers(Largest):
    label = "Looking for rare pixels"
    distances: SquaredDistances
    count: int

    def memory(self, backend: Backend) -> Memory:
        return Memory(48)

    def __call__(self, backend: Backend, tile: Tile) -> tuple[Array, ...]:
        xp, real = backend.xp, self.distances.decoding.gain.dtype
        distances = self.distances.new(backend, tile, real).reshape(-1)
        numbers = xp.arange(len(distances)) + tile.start
        return self.top(xp, xp.where(distances == distances, distances, -1), numbers)
