"""Starting centres, from a random sample of the pixels."""

import numpy as np

from gpucube.cluster.lloyd import check_count
from gpucube.cluster.space import Space, SquaredDistances
from gpucube.engine.pixels import Spectra
from gpucube.errors import InputError

_LEAST_SAMPLE, _SAMPLE_FOR_EACH_CLUSTER, _SHARE = 8192, 32, 64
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
        order, n_pixels = pixels.cube.order, pixels.cube.n_pixels
        wanted = max(_LEAST_SAMPLE, _SAMPLE_FOR_EACH_CLUSTER * n_clusters, n_pixels // _SHARE)
        size = wanted
        while True:  # masks and weights may leave few of the pixels
            everything = size * 3 >= n_pixels
            places = (
                np.arange(n_pixels)
                if everything
                else np.unique(random.randint(n_pixels, size=size))
            )
            self._take(order.numbers(np.unravel_index(places, order.shape)))
            valid = ~np.isnan(self._distances(np.zeros((1, pixels.width)))[0])
            shares = valid * (1.0 if weights is None else weights.flat[places])
            if everything or np.count_nonzero(shares) >= wanted // 2:
                break
            size *= 4
        if everything:
            check_count(int(valid.sum()), n_clusters)
        if not shares.any():
            raise InputError("sample_weight is zero for every valid pixel: give some a weight.")
        if not shares.all():
            self._take(self._numbers[shares > 0])
        self._shares = shares[shares > 0] / shares.sum()

    def _take(self, numbers: np.ndarray) -> None:
        self._numbers, self._sample = numbers, None  # the old one's room is free first
        self._sample = self._pixels.subset(numbers)

    def _points(self, rows: np.ndarray) -> np.ndarray:
        return self._space.inside(self._pixels.on_host(self._numbers[rows]))

    def _distances(self, points: np.ndarray) -> np.ndarray:
        """Squared, as (points, sample)."""
        assert self._sample is not None
        step = SquaredDistances(*self._space.against(self._pixels, points), len(points))
        return np.ascontiguousarray(self._sample.collect(step).T)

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
            outcomes = np.fmin(self._distances(self._points(trials)), nearest)
            best = (outcomes @ self._shares).argmin()
            chosen.append(trials[best])
            nearest = outcomes[best]
        return self._points(np.array(chosen))

    def _draw(self, odds: np.ndarray, count: int) -> np.ndarray:
        totals = np.cumsum(odds)
        draws = np.searchsorted(totals, self._random.uniform(size=count) * totals[-1])
        return np.minimum(draws, len(odds) - 1)
