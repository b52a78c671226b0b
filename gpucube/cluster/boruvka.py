"""Borůvka's minimum spanning tree under mutual reachability. All costs are squared distances."""

import numpy as np

from gpucube.backends import to_host
from gpucube.backends.host.linkage import join_groups
from gpucube.backends.protocol import Array, Backend, Edges, Marks, Tree
from gpucube.backends.trees import least_under, shared_under
from gpucube.engine.progress import report


def spanning_tree(backend: Backend, tree: Tree, points: Array, cores: Array) -> list[Array]:
    """Return the edges' two ends and their costs. Of equally light trees, it may be any."""
    xp, n_points = backend.xp, len(points)
    floors, sizes = least_under(backend, cores), np.ones(n_points, np.int32)
    found: list[list[Array]] = []
    groups, partners = xp.arange(n_points, dtype=np.int32), xp.full(n_points, -1, np.int32)
    edges = Edges(groups, cores.copy(), partners)
    while len(sizes) > 1:
        bounds = _least_costs(backend, edges, len(sizes))[0]
        bounds[int(sizes.argmax())] = 0  # the dearest search is spared: the others reach out to it
        marks = Marks(floors, shared_under(backend, groups))
        backend.cheapest_edges(tree, marks, points, edges, bounds, alone=False)
        leaders = _least_costs(backend, edges, len(sizes))[1] if found else groups.copy()
        offers = leaders, partners[leaders], edges.costs[leaders]
        taken, renamed, sizes = join_groups(to_host(groups[offers[1]]), sizes)
        taken = xp.asarray(taken)
        found.append([column[taken] for column in offers])
        starts, _, costs = found[-1]
        edges.costs[starts[costs == 0]] = np.inf  # a copy leaves all further searching to its twin
        groups[...] = xp.asarray(renamed)[groups]
        # An edge that still leads out is still the cheapest. One that does not leaves a floor.
        partners[...] = xp.where(groups[partners] == groups, -1, partners)
        report("Linking", n_points - len(sizes) + 1, n_points)
    return [xp.concatenate(column) for column in zip(*found, strict=True)]


def _least_costs(backend: Backend, edges: Edges, n_groups: int) -> tuple[Array, Array]:
    """Each group's cheapest known edge: its cost, and the point that it starts from."""
    xp = backend.xp
    holders = xp.flatnonzero(edges.partners >= 0)
    groups, costs = edges.groups[holders], edges.costs[holders]
    least, leaders = xp.full(n_groups, np.inf, costs.dtype), xp.zeros(n_groups, np.int32)
    bits = f"u{costs.itemsize}"  # they sort as the costs do; CuPy would round float64 to float32
    xp.minimum.at(least.view(bits), groups, costs.view(bits))
    best = xp.flatnonzero(costs == least[groups])
    leaders[groups[best]] = holders[best]
    return least, leaders
