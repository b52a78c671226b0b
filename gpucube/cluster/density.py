"""HDBSCAN's costly half: the hierarchy of a cube's pixels under mutual reachability."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpucube.backends import to_host
from gpucube.backends.host.condensed import Condensed
from gpucube.backends.host.linkage import Merges, single_linkage
from gpucube.backends.protocol import Array, Backend, Tree
from gpucube.backends.trees import build_tree
from gpucube.cluster.attach import Attachment, Fitted
from gpucube.cluster.boruvka import spanning_tree
from gpucube.cluster.embedding import Embedding
from gpucube.engine.gather import find_valid, in_range, sample_of
from gpucube.engine.progress import report
from gpucube.engine.saving import storable
from gpucube.engine.spectra import Spectra
from gpucube.errors import InputError, MemoryLimitError
from gpucube.layout import runs

MAX_POINTS = 2**31 - 2**20
_BYTES_BESIDE_COORDINATES = 120
_POINTS_BETWEEN_REPORTS = 1 << 18

storable(Merges)


def capacity(pixels: Spectra, embedding: Embedding, more_bytes: int = 0) -> int:
    """How many points fit. There are two copies of them, and the boxes around them."""
    coordinates = embedding.width * embedding.real.itemsize
    each = 9 * coordinates // 4 + _BYTES_BESIDE_COORDINATES + more_bytes
    return min(MAX_POINTS, pixels.budget.capacity(each))


def choose_pixels(
    pixels: Spectra, embedding: Embedding, all_valid: bool, max_samples: int | None, random: Any
) -> tuple[np.ndarray, int]:
    """Flag the pixels to fit, and count the valid ones."""
    most = capacity(pixels, embedding)
    wanted, decoding = max_samples or np.inf, embedding.space.decoding(pixels)
    allowed = most if wanted > most else np.inf
    valid = np.ones(pixels.count, bool) if all_valid else find_valid(pixels, decoding, allowed)
    if valid is None or (n_valid := int(np.count_nonzero(valid))) > allowed:
        raise MemoryLimitError(
            f"Only {most} pixels of {embedding.width} components and their tree fit in memory: set "
            "max_samples to at most that, to fit a sample and predict the rest, "
            "or raise memory_limit."
        )
    if n_valid < 2:
        raise InputError("HDBSCAN needs two valid pixels, and got 1 sample: pass more spectra.")
    return valid if n_valid <= wanted else sample_of(pixels, valid, int(wanted), random), n_valid


@storable
@dataclass(frozen=True)
class Hierarchy:
    """The fitted points in the order of their tree, on the host. Distances are squared."""

    embedding: Embedding
    min_samples: int
    points: np.ndarray
    cores: np.ndarray
    merges: Merges

    @classmethod
    def of(
        cls, pixels: Spectra, embedding: Embedding, chosen: np.ndarray, min_samples: int
    ) -> tuple["Hierarchy", np.ndarray]:
        """Also returns each point's place among the chosen pixels."""
        backend, library = pixels.backend, pixels.backend.library
        pixels.budget.require(
            backend.search_memory(min_samples, embedding.real).fixed, "neighbours"
        )
        if library:
            more = library.tree_bytes(min_samples, pixels.real)
            if np.count_nonzero(chosen) > capacity(pixels, embedding, more):
                raise library.too_large()
        pixels, embed = embedding.applied_to(pixels)
        return pixels.with_table(embed, chosen, partial(cls._built, embedding, min_samples))

    @classmethod
    def _built(
        cls, embedding: Embedding, min_samples: int, backend: Backend, table: Callable[[], Array]
    ) -> tuple["Hierarchy", np.ndarray]:
        points, library = in_range(table()), backend.library
        order = backend.tree_order(points)
        points = points.take(order, axis=0)
        tree = build_tree(backend, points)
        cores = _core_distances(backend, tree, points, min_samples)
        if library:
            edges = _priced(backend, points, cores, *library.spanning_tree(points, min_samples))
        else:
            edges = spanning_tree(backend, tree, points, cores)
        by_cost = backend.xp.argsort(edges[2])
        merges = single_linkage(*(to_host(column[by_cost]) for column in edges))
        return cls(embedding, min_samples, to_host(points), to_host(cores), merges), to_host(order)

    def distances(self, costs: Array) -> np.ndarray:
        """From squared distances to the cube's units."""
        return np.sqrt(costs, dtype=np.float64) * self.embedding.space.unit

    def positions(self) -> np.ndarray:
        """A number for each point, along a direction in which no two points of a grid tie."""
        direction = np.sqrt(np.arange(self.embedding.width) + np.pi)
        return np.einsum("ij,j->i", self.points, direction)

    def table(self, tree: Condensed, labels: np.ndarray) -> np.ndarray:
        """A condensed tree for users: in the cube's units, and with the root first."""
        columns = {
            "parent": np.where(tree.parents < 0, -1, len(labels) - 1 - tree.parents),
            "size": tree.sizes,
            "birth": self.distances(tree.births),
            "death": self.distances(tree.deaths),
            "stability": tree.stabilities / self.embedding.space.unit,
            "label": labels,
        }
        table = np.empty(len(labels), [(name, column.dtype) for name, column in columns.items()])
        for name, column in columns.items():
            table[name] = column[::-1]
        return table

    def index(self, pixels: Spectra, is_noise: np.ndarray | None = None) -> Fitted:
        if len(self.points) > capacity(pixels, self.embedding):
            raise MemoryLimitError(
                f"The model's {len(self.points)} points do not fit in memory: raise memory_limit, "
                "or fit it with a lower max_samples."
            )
        rounding = self.embedding.rounding(pixels.real)
        return Fitted(self.points, self.cores, self.min_samples, rounding, is_noise)

    def attach_all(self, pixels: Spectra) -> tuple[np.ndarray, np.ndarray]:
        """Every pixel's anchor and reach, in the pixels' order."""
        anchors, reach = np.empty(pixels.count, np.int32), np.empty(pixels.count, self.cores.dtype)
        index, (pixels, embed) = self.index(pixels), self.embedding.applied_to(pixels)
        with closing(pixels.each(Attachment(embed, index))) as tiles:
            for rows, found in tiles:
                anchors[rows], reach[rows] = to_host(found).T
        return anchors, reach


def _core_distances(backend: Backend, tree: Tree, points: Array, min_samples: int) -> Array:
    cores, label = backend.xp.empty(len(points), points.dtype), "Finding neighbours"
    report(label, 0, len(points))
    for run in runs(len(points), _POINTS_BETWEEN_REPORTS):
        rows = slice(run.start, run.stop)
        cores[rows] = backend.core_distances(tree, points[rows], min_samples)
        report(label, run.stop, len(points))
    return cores


def _priced(backend: Backend, points: Array, cores: Array, a: Array, b: Array) -> list[Array]:
    """Give another library's edges our costs, in which ties are exact."""
    lengths = backend.squared_norms(points.take(a, axis=0) - points.take(b, axis=0))
    return [a, b, backend.xp.maximum(lengths, backend.xp.maximum(cores[a], cores[b]))]
