"""Trees of boxes over points that are in `Backend.tree_order`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpucube.backends.protocol import Array, Backend, Marks, Tree


def build_tree(backend: Backend, points: Array) -> Tree:
    xp = backend.xp
    lows, highs = _levels(backend, points, xp.minimum), _levels(backend, points, xp.maximum)
    starts = np.cumsum([0, *(-(-len(level) // backend.fan_out) for level in lows[:-1])])
    boxes = _nodes(backend, lows[1:], np.inf), _nodes(backend, highs[1:], -np.inf)
    return Tree(_nodes(backend, [points], np.inf), *boxes, xp.asarray(starts))


def least_under(backend: Backend, floors: Array) -> Array:
    """`Marks.floors`, from those of the points."""
    return _nodes(backend, _levels(backend, floors[:, None], backend.xp.minimum), np.inf)[:, 0]


def shared_under(backend: Backend, groups: Array) -> Array:
    """`Marks.groups`, from those of the points."""
    levels = _levels(backend, groups[:, None], lambda a, b: backend.xp.where(a == b, a, -1))
    return _nodes(backend, levels, -1)[:, 0]


def without_groups(backend: Backend, floors: Array) -> Marks:
    least = least_under(backend, floors)
    return Marks(least, backend.xp.full(least.shape, -1, np.int32))


def _levels(backend: Backend, rows: Array, join: Callable[[Array, Array], Array]) -> list[Array]:
    """The entries of each level: first the rows, and then one joined row for each node below."""
    levels, fan_out = [rows], backend.fan_out
    while len(levels) == 1 or len(levels[-1]) > fan_out:
        rows = levels[-1]
        for _ in range(fan_out.bit_length() - 1):
            pairs = join(rows[:-1:2], rows[1::2])
            rows = backend.xp.concatenate([pairs, rows[-1:]]) if len(rows) % 2 else pairs
        levels.append(rows)
    return levels


def _nodes(backend: Backend, levels: list[Array], fill: Any) -> Array:
    """Lay (entries, width) tables out as (nodes, width, fan_out)."""
    fan_out, width, at = backend.fan_out, levels[0].shape[1], 0
    n_nodes = sum(-(-len(level) // fan_out) for level in levels)
    nodes = backend.xp.empty((n_nodes, width, fan_out), levels[0].dtype)
    entries = nodes.transpose(0, 2, 1)
    for level in levels:
        n_full, n_left = divmod(len(level), fan_out)
        entries[at : at + n_full] = level[: n_full * fan_out].reshape(n_full, fan_out, width)
        at += n_full
        if n_left:
            entries[at, :n_left], entries[at, n_left:] = level[-n_left:], fill
            at += 1
    return nodes
