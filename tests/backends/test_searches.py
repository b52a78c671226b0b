"""The contract of the operations on trees, held to plain NumPy on every backend."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from gpucube.backends import to_host
from gpucube.backends.protocol import Edges, Marks
from gpucube.backends.trees import build_tree, least_under, shared_under

# Sizes on both sides of a leaf, and of a node above leaves. Integers make ties, and exact sums.
CLOUDS = [("f4", 1, 1), ("f4", 33, 3), ("f8", 257, 35), ("f4", 1100, 2), ("f8", 4200, 4)]


def cloud(ops, dtype, n_points, n_axes):
    rng = np.random.default_rng(n_points)
    points, queries = (rng.integers(-9, 9, (n, n_axes)).astype(dtype) for n in (n_points, 21))
    points = points[to_host(ops.tree_order(ops.xp.asarray(points)))]
    return points, queries, build_tree(ops, ops.xp.asarray(points)), rng


@pytest.mark.parametrize(("dtype", "n_points", "n_axes"), [("f4", 0, 2), *CLOUDS[:-1]])
def test_tree_order_splits_each_cell_along_an_axis(ops, dtype, n_points, n_axes):
    rng = np.random.default_rng(0)
    points = (
        1e6 + rng.integers(0, 50, (n_points, n_axes)) * (1 + 30 * (np.arange(n_axes) == 1))
    ).astype(dtype)
    order = to_host(ops.tree_order(ops.xp.asarray(points)))
    assert np.array_equal(np.sort(order), np.arange(n_points))
    for half in 2 ** np.arange(4, 11):
        for start in range(0, n_points - half, 2 * half):
            left, right = np.split(points[order[start : start + 2 * half]], [half])
            apart = left.max(axis=0) <= right.min(axis=0)
            assert apart[1] if 2 * half >= n_points else apart.any()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_tree_order_gives_each_cell_its_own_widest_axis(ops, dtype):
    """A poor axis changes no result, and only slows the searches."""
    points = np.random.default_rng(0).random((4, 64, 35))
    widest = [3, 34, 1, 20]
    for cell, axis in enumerate(widest):
        points[cell, :, 0] += 1e4 * cell
        points[cell, :, axis] *= 100
    points = points.reshape(256, 35).astype(dtype)
    halves = points[to_host(ops.tree_order(ops.xp.asarray(points)))].reshape(4, 2, 32, 35)
    for (left, right), axis in zip(halves, widest, strict=True):
        assert left[:, axis].max() <= right[:, axis].min()


@pytest.mark.parametrize(("dtype", "n_points", "n_axes"), CLOUDS)
def test_core_distances(ops, dtype, n_points, n_axes):
    points, queries, tree, _ = cloud(ops, dtype, n_points, n_axes)
    expected = np.sort(cdist(queries, points, "sqeuclidean"))
    for rank in {min(rank, n_points) for rank in (1, 16, 17, 32, 33, 257)}:
        found = ops.core_distances(tree, ops.xp.asarray(queries), rank)
        assert np.array_equal(to_host(found), expected[:, rank - 1])


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize(("dtype", "n_points", "n_axes"), CLOUDS)
def test_cheapest_edges(ops, dtype, n_points, n_axes, alone):
    points, queries, tree, rng = cloud(ops, dtype, n_points, n_axes)
    floors, own_floors = (rng.integers(0, 3 * n_axes**2, n).astype(dtype) for n in (n_points, 21))
    groups, own_groups = (np.int32(rows[:, 0] // 5 + 2) for rows in (points, queries))
    costs = np.maximum(cdist(queries, points, "sqeuclidean"), np.maximum.outer(own_floors, floors))
    costs[own_groups[:, None] == groups] = np.inf
    bounds, partners = np.array([np.inf, 0, np.inf, 2 * n_axes], dtype), np.full(21, -1, "i4")
    partners[0] = 0  # it knows its edge, and must not search
    up = ops.xp.asarray
    marks = Marks(least_under(ops, up(floors)), shared_under(ops, up(groups)))
    edges, lowered = Edges(up(own_groups), up(own_floors.copy()), up(partners)), up(bounds.copy())
    ops.cheapest_edges(tree, marks, up(queries), edges, lowered, alone)
    (_, found, partners), least = map(to_host, edges), costs.min(axis=1)
    assert (found[0], partners[0]) == (own_floors[0], 0)
    for row in range(1, 21):
        assert own_floors[row] <= found[row] <= least[row]
        assert partners[row] < 0 or found[row] == least[row] == costs[row, partners[row]]
    for group, bound in enumerate(bounds):
        rows = 1 + np.flatnonzero(own_groups[1:] == group)
        best = min([bound, *found[rows[partners[rows] >= 0]]])
        assert best == min([bound, *least[rows]]) == to_host(lowered)[group]
