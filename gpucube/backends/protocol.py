"""What a backend offers: an array namespace, transfers, a budget, and a few fused operations.

An `Array` lives where the backend computes. Operations take C-contiguous arrays, and work in the
dtype of `Decoding.gain`: float64 for float64 data, float32 for all other.
"""

from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

Array = Any

CHUNK = 1024  # pixels that may be summed in float32 before the sum moves to float64
PANEL = 16  # matrices that operations multiply by have whole panels of this many columns
STRIP = 64  # pixels that an operation may hold decoded
SPLIT_SAMPLE = 128  # points of a k-d cell that choose the axis to split it along


def padded(matrix: np.ndarray, dtype: Any) -> np.ndarray:
    """Add columns of zeros up to a whole number of panels."""
    width = matrix.shape[-1]
    result = np.zeros((*matrix.shape[:-1], -(-width // PANEL) * PANEL), dtype)
    result[..., :width] = matrix
    return result


def is_narrow(width: int) -> bool:
    """On the CPU, such a table goes through the loops with a pixel in each lane."""
    return width < PANEL


def real_dtype(stored: np.dtype) -> np.dtype:
    """The dtype in which stored values are computed."""
    return np.dtype(np.float64 if stored == np.float64 else np.float32)


@cache
def shift_dtype(stored: np.dtype) -> np.dtype:
    """The dtype in which stored values are shifted: one that holds them exactly."""
    return np.result_type(stored, np.float32)


class Tile(NamedTuple):
    values: Array  # (pixels, bands), as stored
    valid: Array | None  # (pixels,) booleans; None if all are
    start: int  # the first pixel's number in the cube
    numbers: np.ndarray | None = None  # all their numbers, where a derived table gathers pixels


class Memory(NamedTuple):
    """The bytes that a piece of work needs for one tile."""

    per_pixel: int = 0
    fixed: int = 0

    def plus(self, other: "Memory") -> "Memory":
        return Memory(self.per_pixel + other.per_pixel, self.fixed + other.fixed)


@dataclass(frozen=True)
class Decoding:
    """A stored value stands for `(value - shift) * gain + offset`.

    A band whose gain is 0 is left out, and reads as 0 whatever it holds. A pixel is *missing* if
    it is not `valid`, or if another band holds NaN, infinity or `nodata`.
    """

    shift: Array  # (bands,) of shift_dtype
    gain: Array  # (bands,) of real_dtype
    offset: Array  # (bands,) of real_dtype
    nodata: Any  # a scalar of shift_dtype; NaN if there is none

    @cached_property
    def in_panels(self) -> tuple[np.ndarray, ...]:
        """On the host: the three arrays, padded."""
        return tuple(padded(array, array.dtype) for array in (self.shift, self.gain, self.offset))

    @cached_property
    def only_scales(self) -> bool:
        return not (np.count_nonzero(self.shift) or np.count_nonzero(self.offset))


class Sums(NamedTuple):
    """Sums over the decoded pixels that are neither missing nor filled."""

    census: Array  # as `Backend.census` returns it
    values: Array  # (bands,) float64
    products: Array  # (bands, bands) float64; only the upper triangle means anything


@dataclass(frozen=True)
class LeastSquares:
    """Minimise |point - x @ columns| over x >= 0, and return `x * rescale`."""

    columns: Array  # (unknowns, dimensions) float64
    gram: Array  # columns @ columns.T, padded
    rescale: Array  # (unknowns,) float64
    n_summed: int  # the first so many unknowns sum to one, unless it is 0
    table: Array | None  # for small, well-conditioned problems: see host/least_squares.py

    @property
    def rank(self) -> int:
        """The most unknowns that a solution needs."""
        n_unknowns, n_dimensions = self.columns.shape
        return min(n_unknowns, n_dimensions + bool(self.n_summed))


@dataclass(frozen=True)
class Centres:
    """Cluster centres, as host/centres.py prepares them. Matrices are padded."""

    rows: Array  # (clusters, bands)
    columns: Array  # -rows.T
    floors: Array  # x @ columns + floors is a lower bound on |c|² / 2 - x·c
    margins: Array  # and adding margins + 2 * tolerance * |x|² makes it an upper one
    tolerance: Any
    normalise: bool  # whether pixels are scaled to unit length; one of zeros is then missing
    sketch_table: Array | None  # takes the place of `columns.T` for sketches


class Sketches(NamedTuple):
    """A few numbers for each pixel, from which most keep their label without being read."""

    rows: Array  # (pixels in whole panels, PANEL), laid out as the backend likes
    axes: Array  # (bands, PANEL), from the second column on
    ready: bool  # if not, `assign` writes the rows


class Moves(NamedTuple):
    """What an assignment changed, in float64."""

    sums: Array  # (clusters, bands): each cluster's weighted sum of pixels
    sizes: Array  # (clusters, 2): its weight, and its number of pixels that have any
    tallies: Array  # pixels moved; weighted squared norms of those that had no label; inertia


@dataclass(frozen=True)
class Tree:
    """Nested boxes around points. Nodes are numbered by level, from the leaves up to the root.

    The i-th node of a level holds entries `i * fan_out` onwards of the level below, or of the
    points. Entries past the last lie infinitely far away.
    """

    leaves: Array  # (leaves, dimensions, fan_out): the points
    low: Array  # (other nodes, dimensions, fan_out): the corners of their children's boxes
    high: Array
    starts: Array  # (levels,) int64: each level's first node


@dataclass(frozen=True)
class Marks:
    """What holds for all the points under each entry of a tree, as (nodes, fan_out) arrays."""

    floors: Array  # no edge to one of them costs less
    groups: Array  # int32: the group that they share, or -1


class Edges(NamedTuple):
    """What is known of each query's cheapest edge to a point of another group."""

    groups: Array  # int32, from 0 up
    costs: Array  # the edge's cost if there is a partner, or else a floor on it
    partners: Array  # int32; -1 if none is known


@dataclass(frozen=True)
class References:
    """A value becomes `(value - dark) * gain`, with a row of each for its place on the detector.

    An element whose gain is 0 is dead. If another is at the ceiling, the pixel is missing. So it
    is if the highest of them is within `slack` of the full scale; one beyond shows that it is none.
    """

    dark: Array  # (places, bands)
    gain: Array
    ceiling: Array  # (bands,)
    starts: Array  # (places + 1,) int32: each place's rows of `mends`
    mends: Array  # (rows, 3) int32: a dead band, and the two that it is filled from
    shares: Array  # (rows,): that of the second
    full_scale: Array  # (bands,)
    slack: float


@dataclass(frozen=True)
class Rays:
    """What a narrow peak over a spectrum's model has to be, to count as a cosmic ray."""

    weights: Array  # (bands,): they make the residuals' noise alike in all bands
    least: Array  # (bands,): a ray's top is higher than this
    threshold: float  # and than so many deviations of the residuals, overall and on its flanks
    widest: int  # in bands, at its foot
    most: int  # a spectrum with more peaks is left alone; a wide one counts as this many


@dataclass(frozen=True)
class Diagonals:
    """A sparse matrix. Each panel of outputs is a sum of runs of bands, times weights."""

    starts: Array  # (panels + 1,) int32: each panel's terms
    offsets: Array  # (terms,) int32: the run's first band. It may reach past either end
    weights: Array  # (terms, PANEL)


class Library(Protocol):
    """Another library, to which a backend hands whole fits. Tables hold all the valid pixels."""

    def lacks(self, what: str) -> Exception:
        """The error for something that it cannot do."""

    def too_large(self) -> Exception: ...

    def covariance(self, table: Array) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the unbiased covariance of a table in Fortran order."""

    def lloyd(
        self,
        table: Array,
        weights: Array | None,
        start: np.ndarray,
        max_iter: int,
        tolerance: float,
    ) -> tuple[np.ndarray, int]:
        """The centres and the number of iterations. `tolerance` is for their squared moves."""

    def tree_bytes(self, min_samples: int, real: np.dtype) -> int:
        """What `spanning_tree` needs for each point. It refuses what that cannot take."""

    def spanning_tree(self, points: Array, min_samples: int) -> tuple[Array, Array]:
        """The int32 ends of the edges."""


class Backend(Protocol):
    """One call's access to a device. It is a context manager."""

    name: str
    xp: Any
    n_workers: int
    fan_out: int  # of trees
    library: Library | None
    shortages: tuple[type[Exception], ...]  # errors after which smaller tiles may succeed

    def __enter__(self) -> Any: ...

    def __exit__(self, *error: object) -> None: ...

    def current(self) -> AbstractContextManager[Any]:
        """Make its device the current one, for a backend that lasts beyond one call."""

    def tile_bytes(self, total: int, tables: int, factor: int) -> int:
        """The best tile size for a job of `total` bytes that makes `tables` bytes for each tile.

        `factor` asks for larger ones than usual. Threads and free memory must play no part.
        """

    def spare_bytes(self) -> int:
        """How much may stay resident when the user sets no limit."""

    def run(
        self, job: Callable[[range], Any], runs: list[range], n_workers: int
    ) -> Generator[Any, None, None]:
        """Yield `job(run)` for each run, in order, with at most `n_workers` under way."""

    def owns(self, array: Any) -> bool:
        """Whether an array lies where this backend computes."""

    def load(self, pieces: list[Any], dtype: np.dtype) -> Array:
        """Join pieces (..., width) of any layout into a table; a view, if one will do."""

    def in_place(self, arranged: Any, run: range, dtype: np.dtype) -> Any:
        """A stand-in for a run's table that operations on tiles read with no copy; or None."""

    def for_float64(self, values: Array) -> Array:
        """A tile's values, in a form that operations can read with a float64 decoding."""

    def store(self, table: Array, pieces: list[Any]) -> None:
        """Spread a table over pieces (..., width) of any layout. Leave it alone until `flush`."""

    def flush(self) -> None:
        """Wait until all that was stored has arrived."""

    def free_buffers(self) -> None:
        """Give back the memory that transfers hold."""

    def census(self, tile: Tile, decoding: Decoding, fill: Array) -> Array:
        """Count, as int64: the pixels without a value in each band, the missing, and the filled.

        A *filled* pixel holds `fill` (of shift_dtype) in every band that is not left out.
        """

    def moments(self, tile: Tile, decoding: Decoding, fill: Array, chunk: int) -> Sums:
        """Sum `chunk` pixels at a time: a multiple of 32, up to CHUNK."""

    def moments_memory(self, n_bands: int, real: np.dtype) -> Memory: ...

    def decode(self, tile: Tile, decoding: Decoding, bands: Array, out: Array) -> None:
        """Write the decoded `bands` (int32, ascending) to `out`, and NaN for missing pixels."""

    def project(self, tile: Tile, decoding: Decoding, weights: Array, out: Array) -> None:
        """Write `decoded @ weights` (padded) to `out`, and NaN for missing pixels."""

    def mahalanobis(
        self, tile: Tile, decoding: Decoding, means: Array, factors: Array, out: Array
    ) -> None:
        """Write `|(decoded - mean) @ factor|²` for each mean (padded), and NaN for missing pixels.

        The factors are upper triangular, and cut up as (means, panels, padded bands, PANEL).
        """

    def residual_norms(
        self, tile: Tile, decoding: Decoding, amounts: Array, spectra: Array, out: Array
    ) -> None:
        """Write the norm of each row of `decoded - amounts @ spectra` (padded) to `out`.

        `amounts` must be NaN for missing pixels, and so is the result.
        """

    def residual_sums(
        self, tile: Tile, decoding: Decoding, amounts: Array, scales: Array, spectra: Array | None
    ) -> tuple[Array, Array]:
        """With `A = amounts * scales` and `R = decoded - A @ spectra` (padded), sum in float64.

        Returns `A.T @ [R, A]` and `(R ** 2).sum()`, over the pixels whose amounts are not NaN.
        Without `spectra` nothing is subtracted, and the squares mean nothing.
        """

    def residual_sums_memory(self, n_spectra: int, n_bands: int) -> Memory: ...

    def extremes(self, points: Array, forms: Array, divisor: Array) -> tuple[Array, Array]:
        """For each column f of `forms` (padded), maximise |[p, 1] @ f| / |[p, 1] @ divisor|.

        Returns the maxima and the first rows that reach them. Points that are NaN or whose
        divisor is 0 take no part; if none is left, the maximum is -1.
        """

    def squared_norms(self, points: Array) -> Array: ...

    def ball_sums(self, points: Array, centres: Array, radii: Array) -> Array:
        """For each centre, sum `[p - centre, 1]` in float64 over the points within its radius."""

    def nnls(self, points: Array, problem: LeastSquares, out: Array) -> None:
        """Write each point's solution to `out`, and NaN for points that are NaN."""

    def nnls_memory(self, problem: LeastSquares) -> Memory: ...

    def assign(
        self,
        tile: Tile,
        decoding: Decoding,
        centres: Centres,
        labels: Array,
        weights: Array | None = None,
        sketches: Sketches | None = None,
        distances: Array | None = None,
        with_sums: bool = True,
    ) -> Moves:
        """Update the int32 `labels` to the nearest centre, the first of equals; -2 if missing.

        A pixel without a label has -1. The inertia is measured only if `distances` is given, which
        takes each pixel's squared distance from its centre.
        """

    def assign_memory(self, n_clusters: int, n_bands: int) -> Memory: ...

    def distances(self, tile: Tile, decoding: Decoding, centres: Centres, out: Array) -> None:
        """Write the squared distance from each centre to `out`, and NaN for missing pixels."""

    def label_sums(self, tile: Tile, decoding: Decoding, labels: Array, n_labels: int) -> Array:
        """For each int32 label from 0 up, sum its pixels' `[decoded, 1]` in float64."""

    def tree_order(self, points: Array) -> Array:
        """An int32 order in which each aligned run of 2**k points, from 16 up, is a k-d cell."""

    def core_distances(self, tree: Tree, queries: Array, rank: int) -> Array:
        """Each query's squared distance from its `rank`-th nearest point, counting from 1."""

    def search_memory(self, rank: int, real: np.dtype) -> Memory:
        """What `core_distances` needs, with queries in the place of pixels."""

    def cheapest_edges(
        self, tree: Tree, marks: Marks, queries: Array, edges: Edges, bounds: Array, alone: bool
    ) -> None:
        """Search for the queries that lack a partner, but only below their group's bound.

        An edge costs the largest of its squared length and the floors of its two ends. One that is
        found goes into `edges` and may lower `bounds`; otherwise the query's floor may rise.
        With `alone`, no query has a say in which of several equal edges another finds.
        """

    # The filters take tables that `decode` has written, and leave missing pixels NaN.

    def calibrate(self, table: Array, references: References, places: Array) -> None:
        """In place. `places` (int32) has each pixel's row of the references."""

    def weigh(self, table: Array, matrix: Diagonals, out: Array) -> None: ...

    def normalize(self, table: Array, kind: int, weights: Array, anchor: int) -> None:
        """In place. `weights` (float64) are 0 in bands that read as 0, and `anchor` is another."""

    def despike(
        self, table: Array, bands: range, threshold: float, boxes: bool, out: Array
    ) -> None:
        """Write a stretch of the bands to the same ones of `out`, as the baselines do too."""

    def mend(self, table: Array, model: Array, rays: Rays, rest: Array, out: Array) -> None:
        """Write the model, at the level of their flanks, for the table's rays.

        Elsewhere write `rest`, which is the table less its spikes; but keep those of them that a
        well-fitting model explains.
        """

    def arpls(
        self, table: Array, bands: range, lam: float, max_rounds: int, tol: float, out: Array
    ) -> None: ...

    def snip(self, table: Array, bands: range, half_window: int, out: Array) -> None: ...

    def rubberband(self, table: Array, bands: range, positions: Array, out: Array) -> None:
        """`positions` (float64) rise along the bands."""

    def baseline_memory(self, n_bands: int) -> Memory: ...
