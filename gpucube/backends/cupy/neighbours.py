"""Launches neighbours.cu."""

from typing import Any

import cupy
import numpy as np

from gpucube.backends.cupy.launch import BLOCK, WARP, blocks_for, launch
from gpucube.backends.protocol import Edges, Marks, Memory, Tree

_ENOUGH_WARPS = 1 << 16
_LIST_BYTES_FOR_A_POINT = 64  # of the tree; the later stages need more than that


def _search(kernel: str, template: Any, tree: Tree, queries: Any, n_warps: int, *rest: Any) -> None:
    per_warp = max(1, blocks_for(len(queries), n_warps))
    grid = (blocks_for(len(queries), per_warp * BLOCK // WARP),)
    nodes = tree.leaves, tree.low, tree.high, tree.starts, len(tree.starts), queries.shape[1]
    launch(kernel, template, grid, *nodes, queries, np.int64(len(queries)), per_warp, *rest)


def memory(rank: int, real: np.dtype) -> Memory:
    return Memory(0, (2 * rank + WARP) * real.itemsize)


def core_distances(tree: Tree, queries: Any, rank: int) -> Any:
    real, n_warps, lists = queries.dtype, _ENOUGH_WARPS, None
    if rank > WARP:
        room = len(tree.leaves) * WARP * _LIST_BYTES_FOR_A_POINT
        n_warps = max(1, min(n_warps, len(queries), room // memory(rank, real).fixed))
        lists = cupy.empty((n_warps, 2 * rank + WARP), real)
    out, template = cupy.empty(len(queries), real), (real, int(rank > WARP))
    _search("neighbours.core_distances", template, tree, queries, n_warps, rank, lists, out)
    return out


def cheapest_edges(
    tree: Tree, marks: Marks, queries: Any, edges: Edges, bounds: Any, alone: bool
) -> None:
    arguments = marks.floors, marks.groups, *edges, bounds
    _search("neighbours.cheapest_edges", (queries.dtype,), tree, queries, _ENOUGH_WARPS, *arguments)
