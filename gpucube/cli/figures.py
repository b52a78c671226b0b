"""The report's figures. They use no pyplot, so they need no screen and leave no state."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gpucube import plot
from gpucube.cube import Cube
from gpucube.plot.images import panel_layout, value_range
from gpucube.plot.taking import block_maxima, plane

MOST_PANELS = 24
_WIDTH = 9  # inches
MOST_PIXELS = 200  # along a map's side, which is about its size on the page


def scree(variances: np.ndarray, rank: int) -> Figure:
    figure, axes = _plot(3.2)
    plot.scree(variances, rank=rank, ax=axes)
    return figure


def condensed_tree(model: Any) -> Figure:
    figure, axes = _plot(4)
    for number in model.plot_condensed_tree(axes).texts:  # the files count clusters from 1
        number.set_text(int(number.get_text()) + 1)
    return figure


def classes(image: np.ndarray, colours: np.ndarray, like: Cube) -> Figure:
    """Classes from 1 on, and 0 for none."""
    cube = plane(Cube(image[..., None], bottom_up=like.bottom_up))
    shape = 0.1 if cube.ndim < 3 else np.clip(cube.shape[0] / cube.shape[1], 0.25, 2.5)
    width = min(_WIDTH, 6 / shape)
    figure = Figure((width, width * shape + 0.5), layout="constrained")
    colours = np.vstack([np.zeros(3), colours])
    axes = plot.classes(cube, names=[], colours=colours, ax=figure.add_subplot())
    if cube.ndim == 3:
        axes.set(xticks=[], yticks=[])
    return figure


def spectra(rows: np.ndarray, names: list[str], cube: Cube, colours: Any = None) -> Figure:
    figure, axes = _plot(4)
    plot.spectra(rows, cube, names=names, colours=colours, ax=axes)
    return figure


def history(lacks_of_fit: np.ndarray) -> Figure:
    figure, axes = _plot(2.6)
    axes.plot(np.arange(1, len(lacks_of_fit) + 1), lacks_of_fit, "o-", ms=3)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.set(xlabel="iteration", ylabel="lack of fit (%)")
    return figure


def tops(cube: Cube) -> np.ndarray:
    """The top of each band's colour scale, for maps whose units are arbitrary."""
    return np.array([value_range(band)[1] for band in block_maxima(plane(cube), MOST_PIXELS).T])


def maps(
    cube: Cube, colours: str = "viridis", least_top: float = 0.5, scale_tops: Any = None
) -> Figure:
    """One panel for each band; or, for a line scan or a table, one profile."""
    if (cube := plane(cube)).ndim < 3:
        figure, axes = _plot(3.2)
        plot.profiles(cube, ax=axes)
        return figure
    down, across, size = panel_layout(cube)
    figure, image = Figure(size, layout="constrained"), block_maxima(cube, MOST_PIXELS)
    if scale_tops is None:
        scale_tops = [value_range(band, least_top)[1] for band in image.T]
    panels = [figure.add_subplot(down, across, k + 1) for k in range(cube.n_bands)]
    shrunk, highs = Cube(image, bottom_up=cube.bottom_up), [top or 1 for top in scale_tops]
    names: Any = cube.band_names
    for panel in plot.maps(shrunk, names=names, cmap=colours, vmin=0, vmax=highs, ax=panels):
        panel.set(xticks=[], yticks=[], box_aspect=np.clip(len(cube) / cube.shape[1], 0.25, 2.5))
    return figure


def _plot(height: float) -> tuple[Figure, Any]:
    figure = Figure((_WIDTH, height), layout="constrained")
    axes = figure.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes
