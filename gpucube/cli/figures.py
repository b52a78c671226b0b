"""The report's figures. They use no pyplot, so they need no screen and leave no state."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gpucube import plot
from gpucube.cube import Cube
from gpucube.plot.images import aspect_of, panel_layout, value_range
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


def dendrogram(model: Any) -> Figure:
    figure, axes = _plot(4)
    model.plot_dendrogram(axes)
    return figure


def som(model: Any, colours: np.ndarray) -> Figure:
    bands = np.flatnonzero(model.good_bands_)
    bands = np.unique(bands[np.linspace(0, len(bands) - 1, 5).astype(int)])
    planes = np.dstack([model.hits_, model.u_matrix_, model.component_planes_[..., bands]])
    names = ["pixels", "distance", *(f"band {band}" for band in bands)]
    figure = Figure((_WIDTH, 4), layout="constrained")
    first, *panels = (figure.add_subplot(2, 4, k + 1) for k in range(len(names) + 1))
    first.imshow(colours.reshape(*model.hits_.shape, 3))
    for panel, name, values in zip(panels, names, planes.transpose(2, 0, 1), strict=True):
        figure.colorbar(panel.imshow(values), cax=panel.inset_axes((1.03, 0, 0.05, 1)))
        panel.set_title(name, fontsize="medium")
    for panel in (first, *panels):
        panel.set(xticks=[], yticks=[])
    return figure


def classes(
    image: np.ndarray, colours: np.ndarray, like: Cube, names: Sequence[str] = ()
) -> Figure:
    """Classes from 1 on, and 0 for none."""
    cube = plane(like.with_bands(image[..., None]))
    shape = aspect_of(cube)
    width = min(_WIDTH, 7 / shape)
    figure = Figure(
        (
            max(width, 1) + 2 * bool(names) + _second_column(names),
            max(width * shape + 0.5, 3.5 * bool(names)),
        ),
        layout="constrained",
    )
    colours = np.vstack([np.zeros(3), colours])
    axes = plot.classes(
        cube, names=names and ["none", *names], colours=colours, ax=figure.add_subplot()
    )
    if cube.ndim == 3:
        axes.set(xticks=[], yticks=[])
    return figure


def spectra(rows: np.ndarray, names: Any, cube: Cube, colours: Any = None) -> Figure:
    figure, axes = _plot(4)
    figure.set_figwidth(_WIDTH + _second_column(names))
    plot.spectra(rows, cube, names=names, colours=colours, ax=axes)
    return figure


def residuals(by_band: np.ndarray, cube: Cube) -> Figure:
    """The root mean square and the mean."""
    figure, axes = _plot(3)
    plot.spectra(by_band, cube, names=["root mean square", "mean"], colours=["C3", "C0"], ax=axes)
    axes.axhline(0, color="0.7", linewidth=0.8, zorder=0)
    axes.set_ylabel("residual")
    return figure


def fits(pairs: np.ndarray, titles: list[str], cube: Cube) -> Figure:
    """A panel for each observed spectrum and its fit."""
    return _panels(pairs, titles, cube, {"observed": "0.2", "fitted": "C1"})


def bands(fitted: np.ndarray, ends: np.ndarray, titles: list[str], cube: Cube) -> Figure:
    """A panel for each spectrum and the two ends of its ambiguity."""
    lines = {"least share": "C0", "greatest share": "C3", "fitted": "0.2"}
    return _panels(np.concatenate([ends, fitted[:, None]], axis=1), titles, cube, lines)


def _panels(sets: np.ndarray, titles: list[str], cube: Cube, lines: dict[str, str]) -> Figure:
    figure = Figure((_WIDTH, 2 * len(sets)), layout="constrained")
    for axes, rows, title in zip(
        figure.subplots(len(sets), sharex=True), sets, titles, strict=True
    ):
        plot.spectra(rows, cube, names=list(lines), colours=list(lines.values()), ax=axes)
        axes.set_title(title, fontsize="medium", loc="left")
        axes.spines[["top", "right"]].set_visible(False)
        axes.label_outer()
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


def remarks(cube: Cube) -> str:
    """What a picture of these maps leaves out."""
    text = " This is the volume's middle slice." * (cube.ndim > 3)
    is_shrunk = max(cube.shape[:-1]) > MOST_PIXELS and cube.ndim > 2
    return text + " Each dot shows the largest value of the pixels that it covers." * is_shrunk


def scores(cube: Cube) -> Figure:
    """Maps whose values may have either sign."""
    return maps(cube, least_top=None, bottom=None)


def maps(
    cube: Cube,
    colours: str = "viridis",
    least_top: float | None = 0.5,
    scale_tops: Any = None,
    bottom: float | None = 0,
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
    for panel in plot.maps(shrunk, names=names, cmap=colours, vmin=bottom, vmax=highs, ax=panels):
        panel.set(xticks=[], yticks=[], box_aspect=aspect_of(cube))
    return figure


def _second_column(names: Sequence[str]) -> float:
    """The inches that a long legend needs besides."""
    return 0.1 * min(max(map(len, names)), 40) if len(names) > 16 else 0


def _plot(height: float) -> tuple[Figure, Any]:
    figure = Figure((_WIDTH, height), layout="constrained")
    axes = figure.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes
