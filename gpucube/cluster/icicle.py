"""Draws a condensed tree: each cluster hangs from its birth, as wide as the pixels it has left."""

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection, PolyCollection

from gpucube.colours import palette

_MOST_CLUSTERS, _MOST_NAMES, _STEPS = 1000, 24, 200
_UNCHOSEN = (0.8, 0.8, 0.8)


def draw(tree: Any, exit_clusters: np.ndarray, exit_distances: np.ndarray, ax: Any) -> Any:
    """`tree` is `HDBSCAN.condensed_tree_`. Of a large one, only the largest clusters are drawn."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    sizes, parents, labels = tree["size"], tree["parent"], tree["label"]
    bottom, top = _span(tree, exit_distances)
    births, deaths = tree["birth"].clip(bottom, top), tree["death"].clip(bottom, top)
    shown = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_CLUSTERS])
    middles, by_exit = _middles(tree, shown), np.lexsort((exit_distances, exit_clusters))
    starts = np.searchsorted(exit_clusters[by_exit], np.arange(len(tree) + 1))
    outlines = []
    for k in shown:
        heights = np.geomspace(births[k], deaths[k], _STEPS)
        exits = exit_distances[by_exit[starts[k] : starts[k + 1]]].clip(bottom, top)
        widths = sizes[k] - len(exits) + np.searchsorted(exits, heights * (1 + 1e-9))
        sides = [np.column_stack([middles[k] + sign * widths / 2, heights]) for sign in (-1, 1)]
        outlines.append(np.vstack([sides[0], sides[1][::-1]]))
    colours = np.vstack([palette(labels.max() + 1), _UNCHOSEN])[labels[shown]]
    forks = [[(middles[k], births[k]), (middles[parents[k]], births[k])] for k in shown[1:]]
    ax.add_collection(PolyCollection(outlines, color=colours, linewidths=0.8))
    ax.add_collection(LineCollection(forks, colors="0.3", linewidths=0.6))
    ax.set(yscale="log", xlim=(0, sizes[0]), ylim=(bottom / 1.1, top), xticks=[])
    ax.set(ylabel="mutual reachability distance", xlabel=f"width in pixels, of {sizes[0]:,}")
    ax.spines[["top", "right", "bottom"]].set_visible(False)
    for k in shown:
        if 0 <= labels[k] < _MOST_NAMES and (k == 0 or labels[parents[k]] < 0):
            ax.text(middles[k], deaths[k] / 1.01, labels[k], ha="center", va="top", size="small")
    return ax


def _span(tree: Any, exit_distances: np.ndarray) -> tuple[float, float]:
    """The distances to show. Copies lie at 0, and a few outliers would flatten all the rest."""
    positive = exit_distances[exit_distances > 0]
    forks = tree["birth"][1:]
    if not (len(positive) or len(forks)):
        return 0.5, 1.0
    bulk = np.percentile(positive, [0, 99]) if len(positive) else forks
    ends = np.concatenate([bulk, forks])
    return ends.min() / (1.3 if len(positive) < len(exit_distances) else 1), ends.max() * 1.15


def _middles(tree: Any, shown: np.ndarray) -> np.ndarray:
    """Children share their parent's room in proportion to their sizes."""
    sizes, parents = tree["size"], tree["parent"]
    totals = np.bincount(parents[shown[1:]], sizes[shown[1:]], len(tree))
    rooms, free, middles = np.full(len(tree), float(sizes[0])), np.zeros(len(tree)), sizes / 2
    for k in shown[1:]:
        rooms[k] = rooms[parents[k]] * sizes[k] / totals[parents[k]]
        free[k], middles[k] = free[parents[k]], free[parents[k]] + rooms[k] / 2
        free[parents[k]] += rooms[k]
    return middles
