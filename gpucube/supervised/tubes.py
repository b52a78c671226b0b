"""Steps for mixtures of equal Gaussian kernels along curves."""

from dataclasses import dataclass

import numpy as np

from gpucube.backends.host.preparing import prepare
from gpucube.backends.protocol import Array, Backend, Centres, Decoding, Memory, Tile
from gpucube.engine.bands import widened
from gpucube.engine.groups import members, taken
from gpucube.engine.spectra import Spectra
from gpucube.engine.state import PerPixel
from gpucube.engine.steps import Mapping, Projection, Reduction
from gpucube.engine.tables import as_is, cross_products, known_sum, softmax


@dataclass(frozen=True)
class Tube:
    """Equal kernels at some points. In its scores, each kernel is a standard normal."""

    scores: Projection
    plain: Decoding
    points: Centres
    constant: float

    @classmethod
    def of(
        cls,
        pixels: Spectra,
        good: np.ndarray,
        origin: np.ndarray,
        points: np.ndarray,
        weights: np.ndarray,
    ) -> "Tube":
        decoding, width = pixels.decoding(good, widened(origin, good, 0.0)), len(weights)
        scores = Projection.of(decoding, widened(weights.T, good, 0.0).T)
        constant = (
            np.linalg.slogdet(weights)[1] - width / 2 * np.log(2 * np.pi) - np.log(len(points))
        )
        centres = prepare((points - origin) @ weights, False, pixels.real)
        return cls(scores, as_is(np, width, pixels.real), centres, float(constant))

    def memory(self) -> Memory:
        columns = len(self.points.rows) + 2 * self.scores.width + 12
        return Memory(columns * self.plain.gain.itemsize, 1 << 17)

    def posteriors(self, backend: Backend, tile: Tile) -> tuple[Array, Array, Array]:
        """The scores, each point's share of each pixel, and the log densities."""
        scores = self.scores.new(backend, tile, self.plain.gain.dtype)
        shares = backend.xp.empty((len(scores), len(self.points.rows)), scores.dtype)
        backend.distances(Tile(scores, None, 0), self.plain, self.points, shares)
        shares *= -0.5
        return scores, shares, softmax(backend.xp, shares) + self.constant


@dataclass(frozen=True)
class Responsibilities(Reduction):
    """EM's E step. For each class: `[scores, 1].T @ shares`, and the log-likelihood."""

    label = "Fitting curves"
    tile_factor = 8  # each class in a tile costs a dozen calls
    needs_table = True
    tubes: tuple[Tube, ...]
    places: PerPixel

    def memory(self, backend: Backend) -> Memory:
        first = self.tubes[0]
        sums = backend.residual_sums_memory(first.scores.width + 1, len(first.points.rows))
        return first.memory().plus(sums).plus(Memory(8 * len(first.scores.weights) + 48))

    def __call__(self, backend: Backend, tile: Tile) -> tuple[Array, Array]:
        xp, width, n_points = backend.xp, self.tubes[0].scores.width, len(self.tubes[0].points.rows)
        products, logs = xp.zeros((len(self.tubes), width + 1, n_points)), xp.zeros(len(self.tubes))
        for k, rows in members(backend, tile, self.places):
            scores, shares, densities = self.tubes[k].posteriors(backend, taken(tile, rows))
            left = xp.full((len(scores), width + 1), 1, scores.dtype)
            left[:, :-1] = scores
            products[k] = cross_products(backend, left, shares)[:, :n_points]
            logs[k] = known_sum(xp, densities)
        return products, logs


@dataclass(frozen=True)
class Densities(Mapping):
    label = "Scoring"
    tubes: tuple[Tube, ...]
    log_priors: Array
    width: int

    def memory(self, backend: Backend) -> Memory:
        return self.tubes[0].memory()

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        for k, tube in enumerate(self.tubes):
            out[:, k] = tube.posteriors(backend, tile)[2]
        out += self.log_priors


@dataclass(frozen=True)
class Latent(Mapping):
    label = "Placing on the curves"
    tubes: tuple[Tube, ...]
    means: tuple[Projection, ...]
    width: int

    def memory(self, backend: Backend) -> Memory:
        return self.tubes[0].memory()

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        for k, (tube, mean) in enumerate(zip(self.tubes, self.means, strict=True)):
            shares = Tile(tube.posteriors(backend, tile)[1], None, 0)
            out[:, k : k + 1] = mean.new(backend, shares, out.dtype)
            del shares


@dataclass(frozen=True)
class LogSum(Mapping):
    width = 1

    def memory(self, backend: Backend) -> Memory:
        return Memory(48, 1 << 17)

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        out[:, 0] = softmax(backend.xp, tile.values)
