"""Finding the corners of a cloud of reduced points."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpucube.backends.host.small import pinv
from gpucube.backends.protocol import Array, Backend, Memory, Tile, padded
from gpucube.engine.pixels import Pixels
from gpucube.engine.steps import Reduction
from gpucube.unmixing.nnls import amounts_of

_MOST_ROUNDS = 8
_POOL = 48
_GROWTH = 1.001  # a swap must enlarge the simplex by more than rounding


class Corners(NamedTuple):
    numbers: np.ndarray  # (..., corners): which pixels
    points: np.ndarray  # (..., corners, dimensions)


@dataclass(frozen=True)
class Geometry:
    """Puts points on a hyperplane of p dimensions, as `[x, 1] @ matrix / ([x, 1] @ divisor)`."""

    matrix: np.ndarray  # (dimensions + 1, p)
    divisor: np.ndarray  # (dimensions + 1,)

    @classmethod
    def affine(cls, axes: np.ndarray, centre: np.ndarray, height: float) -> "Geometry":
        """Project on p - 1 axes, and append a constant. It suits abundances that sum to one."""
        matrix = np.zeros((len(centre) + 1, len(axes) + 1))
        matrix[:-1, :-1], matrix[-1] = axes.T, [*(-axes @ centre), height]
        return cls(matrix, np.eye(len(centre) + 1)[-1])

    @classmethod
    def projective(cls, mean: np.ndarray) -> "Geometry":
        """Slide each point along its ray from the origin. It suits varying illumination."""
        return cls(np.eye(len(mean) + 1, len(mean)), np.append(mean, 0.0))

    def place(self, points: np.ndarray) -> np.ndarray:
        weights = points @ self.divisor[:-1] + self.divisor[-1]
        return (points @ self.matrix[:-1] + self.matrix[-1]) / np.where(weights, weights, 1)[
            ..., None
        ]

    def farthest(self, points: Pixels, directions: np.ndarray) -> Corners:
        """The point that lies farthest along each direction or against it, in one pass."""
        forms = padded(self.matrix @ directions.T, points.real)
        _, numbers, found = points.reduce(_Farthest(forms, self.divisor.astype(points.real)))
        return Corners(numbers[: len(directions)], found[: len(directions)].astype(np.float64))


def vertex_components(
    points: Pixels, geometry: Geometry, random: np.random.RandomState, n_runs: int
) -> Corners:
    """VCA's loop: take the extreme point along a direction orthogonal to those found so far.

    The runs are independent, and share their passes.
    """
    p = geometry.matrix.shape[1]
    found = Corners(np.empty((n_runs, p), np.int64), np.empty((n_runs, p, points.width)))
    spanned = np.broadcast_to(np.eye(p)[:, -1:], (n_runs, p, 1))
    for i in range(p):
        directions = random.standard_normal((n_runs, p, 1))
        directions -= spanned @ (spanned.transpose(0, 2, 1) @ directions)
        found.numbers[:, i], found.points[:, i] = geometry.farthest(points, directions[..., 0])
        if i + 1 < p:
            spanned = np.linalg.qr(geometry.place(found.points[:, : i + 1]).transpose(0, 2, 1))[0]
    return found


def brightest(points: Pixels) -> Corners:
    """One endmember makes no simplex: on a line, take the point farthest from the origin."""
    return _farthest_along(points, np.ones(1), np.zeros(1))


def all_ahead(points: Pixels, direction: np.ndarray) -> bool:
    """Whether no point lies behind the origin, seen along a direction."""
    one_end = _farthest_along(points, direction, 0 * direction).points[0]
    other_end = _farthest_along(points, direction, one_end).points[0]
    return min(one_end @ direction, other_end @ direction) >= 0


def _farthest_along(points: Pixels, direction: np.ndarray, start: np.ndarray) -> Corners:
    return Geometry.affine(direction[None], start, 1.0).farthest(points, np.eye(1, 2))


def largest_simplex(points: Pixels, geometry: Geometry, runs: Corners) -> Corners:
    """Take the largest simplex of the runs, and swap corners for as long as it grows."""
    best = np.linalg.slogdet(geometry.place(runs.points))[1].argmax()
    corners = Corners(runs.numbers[best].copy(), runs.points[best].copy())
    _swap_in(
        corners, Corners(runs.numbers.ravel(), runs.points.reshape(-1, points.width)), geometry
    )
    for _ in range(_MOST_ROUNDS):
        barycentric = pinv(geometry.place(corners.points))
        if not _swap_in(corners, geometry.farthest(points, barycentric.T), geometry):
            break
    return corners


def _swap_in(corners: Corners, pool: Corners, geometry: Geometry) -> bool:
    """A point's barycentric coordinate is the factor by which it would enlarge the simplex."""
    placed, swapped = geometry.place(pool.points), False
    for _ in range(4 * len(corners.numbers)):
        growth = np.abs(placed @ pinv(geometry.place(corners.points)))
        candidate, corner = np.unravel_index(growth.argmax(), growth.shape)
        if growth[candidate, corner] < _GROWTH:
            break
        corners.numbers[corner], corners.points[corner] = (
            pool.numbers[candidate],
            pool.points[candidate],
        )
        swapped = True
    return swapped


def best_covering(largest: Corners, runs: Corners) -> Corners:
    """Choose the simplex that comes nearest to the points that the runs picked most.

    Volume counts a thin, noisy direction as much as any, and may trade a true corner for it.
    """
    numbers = np.vstack([largest.numbers, runs.numbers])
    points = np.concatenate([largest.points[None], runs.points])
    _, firsts, times = np.unique(numbers, return_index=True, return_counts=True)
    pool = points.reshape(-1, points.shape[2])[firsts[np.argsort(-times, kind="stable")[:_POOL]]]
    distinct: dict[frozenset[int], int] = {}
    for run, corners in enumerate(numbers.tolist()):
        distinct.setdefault(frozenset(corners), run)
    best = min(distinct.values(), key=lambda run: _missed(points[run], pool))
    return Corners(numbers[best], points[best])


def _missed(corners: np.ndarray, pool: np.ndarray) -> float:
    """Sum the points' squared distances from a simplex."""
    gaps = pool - amounts_of(corners, pool, sum_to_one=True) @ corners
    return float(np.vdot(gaps, gaps))


def neighbourhood_means(points: Pixels, centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """The mean of the points within a radius of each centre, which must be a point itself."""
    step = _Neighbours(np.ascontiguousarray(centres, points.real), radii.astype(points.real))
    (sums,) = points.reduce(step)
    return centres + sums[:, :-1] / sums[:, -1:]


def count_near_origin(points: Pixels, radius: float) -> int:
    step = _Neighbours(np.zeros((1, points.width), points.real), np.full(1, radius, points.real))
    return int(points.reduce(step)[0][0, -1])


def largest_norm(points: Pixels) -> float:
    return float(np.sqrt(points.reduce(_LargestSquare())[0].max()))


@dataclass(frozen=True)
class _Farthest(Reduction):
    label = "Searching for endmembers"
    needs_table = True
    forms: Array
    divisor: Array

    def memory(self, backend: Backend) -> Memory:
        return Memory(1 + self.forms.shape[1] // 64)

    def __call__(self, backend: Backend, tile: Tile) -> tuple[Array, Array, Array]:
        scores, rows = backend.extremes(tile.values, self.forms, self.divisor)
        return scores, rows + tile.start, tile.values[rows]

    def merge(self, backend: Backend, total: Any, part: Any) -> Any:
        better, where = part[0] > total[0], backend.xp.where
        scores, numbers = (where(better, part[i], total[i]) for i in (0, 1))
        return scores, numbers, where(better[:, None], part[2], total[2])


@dataclass(frozen=True)
class _Neighbours(Reduction):
    label = "Averaging endmembers"
    needs_table = True
    centres: Array
    radii: Array

    def memory(self, backend: Backend) -> Memory:
        return Memory(1 + self.centres.size // 64)

    def __call__(self, backend: Backend, tile: Tile) -> tuple[Array]:
        return (backend.ball_sums(tile.values, self.centres, self.radii),)


@dataclass(frozen=True)
class _LargestSquare(Reduction):
    label = "Measuring the points"
    needs_table = True

    def memory(self, backend: Backend) -> Memory:
        return Memory(24)

    def __call__(self, backend: Backend, tile: Tile) -> tuple[Array]:
        squares = backend.squared_norms(tile.values)
        return (backend.xp.where(squares == squares, squares, 0).max(),)

    def merge(self, backend: Backend, total: Any, part: Any) -> Any:
        return (backend.xp.maximum(total[0], part[0]),)
