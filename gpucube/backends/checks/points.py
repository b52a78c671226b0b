"""Checks of the operations on reduced points. Whole numbers keep their distances exact."""

import numpy as np
import scipy.optimize
from scipy.spatial.distance import cdist

from gpucube.backends import to_host
from gpucube.backends.checks.tools import Pairs, blank, moved
from gpucube.backends.host.least_squares import reduce_problem
from gpucube.backends.protocol import Backend, Edges, Marks, padded
from gpucube.backends.trees import build_tree, least_under, shared_under


def _points(count: int, dtype: np.dtype) -> np.ndarray:
    return np.random.default_rng(count).integers(-9, 10, (count, 3)).astype(dtype)


def nnls(backend: Backend, dtype: np.dtype) -> Pairs:
    rng = np.random.default_rng(0)
    for n_spectra, count in ((3, 300), (7, 300), (10, 300), (14, 70), (36, 5)):  # five kernels
        spectra = rng.normal(size=(n_spectra, 60))
        pixels = rng.normal(0.3, 1, (count, n_spectra)) @ spectra
        origin, weights, problem = reduce_problem(spectra, 0, dtype)
        points = backend.xp.asarray(((pixels - origin) @ weights).astype(dtype))
        backend.nnls(points, moved(backend, problem), out := blank(backend, points.shape, dtype))
        yield out, [scipy.optimize.nnls(spectra.T, pixel)[0] for pixel in pixels]


def extremes(backend: Backend, dtype: np.dtype) -> Pairs:
    up, forms = backend.xp.asarray, _points(4, dtype)
    for count in (4500, 40):
        points, divisor = _points(count, dtype), np.eye(4, dtype=dtype)[-1]
        maxima, rows = backend.extremes(up(points), up(padded(forms, dtype)), up(divisor))
        heights = np.abs(points @ forms[:-1] + forms[-1])
        yield from ((maxima[:3], heights.max(axis=0)), (rows[:3], heights.argmax(axis=0)))
        yield backend.squared_norms(up(points)), np.sum(points**2, axis=1)
        near = [gaps[np.sum(gaps**2, axis=1) <= 25] for gaps in points - points[:3, None]]
        found = backend.ball_sums(up(points), up(points[:3]), up(np.full(3, 5, dtype)))
        yield found, [[*gaps.sum(axis=0), len(gaps)] for gaps in near]


def searches(backend: Backend, dtype: np.dtype) -> Pairs:
    up, points, queries = backend.xp.asarray, _points(1100, dtype), _points(21, dtype)
    order = to_host(backend.tree_order(up(points)))
    yield np.sort(order), np.arange(len(points))  # a poor order would only slow the searches
    tree, squares = build_tree(backend, up(points := points[order])), cdist(queries, points) ** 2
    for rank in (5, 40):
        yield backend.core_distances(tree, up(queries), rank), np.sort(squares)[:, rank - 1]

    groups, floors = (points[:, 0] > 0).astype(np.int32), np.abs(points[:, 1])
    marks = Marks(least_under(backend, up(floors)), shared_under(backend, up(groups)))
    own_groups = np.append(0, np.arange(2, len(queries) + 1)).astype(np.int32)  # one for each
    costs = np.where(own_groups[:, None] == groups, np.inf, np.maximum(squares, floors))
    edges = Edges(up(own_groups), up(0 * queries[:, 0]), up(np.full(len(queries), -1, np.int32)))
    bounds = up(np.full(len(queries) + 1, np.inf, dtype))
    backend.cheapest_edges(tree, marks, up(queries), edges, bounds, alone=True)
    yield edges.costs, costs.min(axis=1)
    yield costs[range(len(queries)), to_host(edges.partners)], costs.min(axis=1)


CHECKS = [nnls, extremes, searches]
