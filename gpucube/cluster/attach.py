"""Finds where new pixels would join a fitted HDBSCAN tree."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpucube.backends.host.centres import MISSING
from gpucube.backends.protocol import Array, Backend, Edges, Marks, Memory, Tile, Tree
from gpucube.backends.trees import build_tree, without_groups
from gpucube.cluster.selection import NOISE, Selection
from gpucube.engine.steps import Mapping, Portable


@dataclass(frozen=True)
class Fitted(Portable):
    """The fitted points, on the host."""

    points: np.ndarray
    cores: np.ndarray
    min_samples: int
    rounding: tuple[float, float]  # a query q is known to within sqrt(a |q|² + b)
    is_noise: np.ndarray | None  # to fill noise
    built: list["Index"] = field(default_factory=list)  # a worker's blocks share one

    def on(self, backend: Backend) -> "Index":
        if not (own := [index for index in self.built if backend.owns(index.tree.leaves)]):
            self.built.extend(own := [self._index(backend)])
        return own[0]

    def _index(self, backend: Backend) -> "Index":
        xp, members = backend.xp, None
        points, cores = xp.asarray(self.points), xp.asarray(self.cores)
        if self.is_noise is not None:
            floors = np.where(self.is_noise, np.inf, 0).astype(self.cores.dtype)
            members = without_groups(backend, xp.asarray(floors))
        marks = without_groups(backend, cores * 0), without_groups(backend, cores), members
        return Index(build_tree(backend, points), *marks, self.min_samples, self.rounding)


@dataclass(frozen=True)
class Index:
    """The same, ready for searches."""

    tree: Tree
    plain: Marks
    cores: Marks
    members: Marks | None  # floors that are infinite for points in no cluster
    min_samples: int
    rounding: tuple[float, float]

    def attach(self, backend: Backend, queries: Array) -> tuple[Array, Array]:
        """Each query's anchor and reach. A fitted point, up to rounding, is its own anchor."""
        xp, (relative, absolute) = backend.xp, self.rounding
        reach = xp.zeros(len(queries), queries.dtype)
        with np.errstate(over="ignore"):
            blur = backend.squared_norms(queries) * relative + absolute
        anchors = self.nearest(backend, self.plain, queries, reach.copy(), blur)
        new = xp.flatnonzero(anchors < 0)
        queries, costs = queries.take(new, axis=0), reach[new]
        if self.min_samples > 1:  # the query itself is one of them
            costs = backend.core_distances(self.tree, queries, self.min_samples - 1)
        # One that is too far away to measure finds no partner, and its cost is infinite.
        anchors[new] = xp.maximum(self.nearest(backend, self.cores, queries, costs, np.inf), 0)
        reach[new] = costs
        return anchors, reach

    def nearest(
        self, backend: Backend, marks: Marks, queries: Array, costs: Array, bound: Any
    ) -> Array:
        xp, count = backend.xp, len(queries)
        edges = Edges(xp.arange(count, dtype=np.int32), costs, xp.full(count, -1, np.int32))
        bounds = xp.empty(count, costs.dtype)
        bounds[...] = bound
        backend.cheapest_edges(self.tree, marks, queries, edges, bounds, alone=True)
        return edges.partners


@dataclass(frozen=True)
class _Search(Mapping):
    embed: Mapping
    index: Any  # `Fitted`, which the engine turns into an `Index`

    def memory(self, backend: Backend) -> Memory:
        real = self.index.points.dtype
        own = Memory(100 + 3 * 8 * self.embed.width)
        return own.plus(backend.search_memory(self.index.min_samples, real))

    def queries(self, backend: Backend, tile: Tile) -> tuple[Array, Array, Array]:
        """The tile's valid rows, which query stands for each, and the queries.

        Like pixels come together, and copies that do share one query.
        """
        xp, real = backend.xp, self.embed.decoding.gain.dtype  # type: ignore[attr-defined]
        points = self.embed.new(backend, tile, real)
        rows = xp.flatnonzero(points[:, 0] == points[:, 0])
        largest = float(np.finfo(self.index.tree.leaves.dtype).max)
        points = points.take(rows, axis=0).clip(-largest, largest)
        points = points.astype(self.index.tree.leaves.dtype, copy=False)
        order = backend.tree_order(points)
        points, differs = points.take(order, axis=0), xp.full(len(order), True, bool)
        with np.errstate(over="ignore"):
            differs[1:] = backend.squared_norms(points[1:] - points[:-1]) != 0
        return rows[order], differs.cumsum() - 1, points.take(xp.flatnonzero(differs), axis=0)


@dataclass(frozen=True)
class Attachment(_Search):
    """Each pixel's anchor, or -1, and its reach."""

    label = "Placing the other pixels"
    width = 2
    dtype = np.dtype(np.float64)

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        rows, which, queries = self.queries(backend, tile)
        out[:, 0], out[:, 1] = -1, 0
        out[rows, 0], out[rows, 1] = (part[which] for part in self.index.attach(backend, queries))


@dataclass(frozen=True)
class Prediction(_Search):
    label = "Labelling"
    width = 1
    dtype = np.dtype(np.int32)
    selection: Selection

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        xp, (rows, which, queries) = backend.xp, self.queries(backend, tile)
        labels = self.selection.label(xp, *self.index.attach(backend, queries))
        if self.index.members is not None:
            noise = xp.flatnonzero(labels == NOISE)
            zeros = xp.zeros(len(noise), queries.dtype)
            found = self.index.nearest(
                backend, self.index.members, queries.take(noise, axis=0), zeros.copy(), np.inf
            )
            labels[noise] = xp.maximum(self.selection.label(xp, found, zeros), NOISE)
        out.fill(MISSING)
        out[rows, 0] = labels[which]
