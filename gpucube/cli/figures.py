"""The report's figures. They use no pyplot, so they need no screen and leave no state."""

import math
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gpucube.colours import palette
from gpucube.cube import Cube

MOST_PANELS = 24
_WIDTH = 9  # inches
MOST_PIXELS = 200  # along a map's side, which is about its size on the page
_STRIP_PIXELS = 1 << 16
_MOST_LABELS = 1000  # along the side of a picture of classes
_MOST_POINTS = 4000  # in a profile
_GAP = 4  # usual steps of the spectral axis


def scree(variances: np.ndarray, rank: int) -> Figure:
    figure, axes = _plot(3.2)
    shares = variances[: max(30, 2 * rank)] / (variances.sum() or 1)
    axes.plot(np.arange(1, len(shares) + 1), np.where(shares > 0, shares, np.nan), "o-", ms=4)
    if (shares > 0).any():
        axes.set_yscale("log")
    axes.axvline(rank, color="C3", linestyle="--", label=f"estimated number of materials: {rank}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="principal component", ylabel="share of the variance")
    axes.legend(frameon=False)
    return figure


def condensed_tree(model: Any) -> Figure:
    figure, axes = _plot(4)
    for number in model.plot_condensed_tree(axes).texts:  # the files count clusters from 1
        number.set_text(int(number.get_text()) + 1)
    return figure


def classes(image: np.ndarray, colours: np.ndarray) -> Figure:
    """Classes from 1 on, and 0 for none. A line scan is drawn as a strip."""
    image = image.squeeze()
    while image.ndim > 2:
        image = image[len(image) // 2]
    is_line, image = image.ndim < 2, np.atleast_2d(image)
    rows, columns = image.shape
    shape = 0.1 if is_line else np.clip(rows / columns, 0.25, 2.5)
    width = min(_WIDTH, 6 / shape)
    figure = Figure((width, width * shape + 0.5), layout="constrained")
    axes = figure.add_subplot()
    drawn = image[:: math.ceil(rows / _MOST_LABELS), :: math.ceil(columns / _MOST_LABELS)]
    painted, extent = np.vstack([np.zeros(3), colours])[drawn], (-0.5, columns - 0.5, rows, 0)
    axes.imshow(painted, aspect="auto", interpolation="nearest", extent=extent)
    axes.set(yticks=[], box_aspect=shape)
    if is_line:
        axes.set_xlabel("position along the scan")
    else:
        axes.set_xticks([])
    return figure


def spectra(rows: np.ndarray, names: list[str], cube: Cube, colours: Any = None) -> Figure:
    figure, axes = _plot(4)
    axis, label = np.arange(cube.n_bands, dtype=float), "band"
    if cube.wavelengths is not None:
        axis = cube.wavelengths
        label = f"spectral axis ({cube.wavelength_units or 'no units given'})"
    at = breaks(axis)
    broken = np.insert(axis, at, np.nan), np.insert(rows, at, np.nan, axis=1)
    _lines(figure, axes, *broken, names, colours)
    axes.set_xlabel(label.encode("latin-1", "replace").decode("latin-1")[:80], parse_math=False)
    axes.set_ylabel("value")
    return figure


def breaks(axis: np.ndarray) -> np.ndarray:
    """The bands before which a spectral axis jumps or turns back."""
    steps = np.diff(axis)
    if len(steps) < 3:
        return np.empty(0, int)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(steps, 2, "reflect"), 5)
    usual = np.median(windows, axis=1)  # local, since band spacing changes along many axes
    return np.flatnonzero((steps * usual < 0) | (np.abs(steps) > _GAP * np.abs(usual))) + 1


def history(lacks_of_fit: np.ndarray) -> Figure:
    figure, axes = _plot(2.6)
    axes.plot(np.arange(1, len(lacks_of_fit) + 1), lacks_of_fit, "o-", ms=3)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.set(xlabel="iteration", ylabel="lack of fit (%)")
    return figure


def _drawn(cube: Cube) -> tuple[Cube, np.ndarray]:
    """The part of a cube that a figure shows, and its values at the figure's resolution."""
    cube = cube[tuple(0 if size == 1 else slice(None) for size in cube.shape[:-1])]
    while cube.ndim > 3:
        cube = cube[len(cube) // 2]
    if cube.ndim == 1:
        return cube, np.asarray(cube)[None]
    most = MOST_PIXELS if cube.ndim == 3 else _MOST_POINTS
    return cube, _block_maxima(cube, [math.ceil(size / most) for size in cube.shape[:-1]])


def tops(cube: Cube) -> np.ndarray:
    """The top of each band's colour scale, for maps whose units are arbitrary."""
    image = _drawn(cube)[1]
    return np.array([_top(band, np.nanmax(band, initial=0) / 2) for band in image.T])


def _top(values: np.ndarray, least: float) -> float:
    """A few outliers may saturate, but a rare material must not leave the scale to its noise."""
    known = values[np.isfinite(values)]
    return max(np.percentile(known, 99.8), min(known.max(), least)) if known.size else 0


def maps(
    cube: Cube, colours: str = "viridis", least_top: float = 0.5, scale_tops: Any = None
) -> Figure:
    """One panel for each band; or, for a line scan or a table, one profile."""
    names = [str(name) for name in np.asarray(cube.band_names)]
    cube, image = _drawn(cube)
    if cube.ndim < 3:
        return _profiles(image, cube.n_pixels, names)
    rows, columns = cube.shape[:2]
    across = min(len(names), 4 if len(names) in (4, 7, 8) or len(names) > 9 else 3)
    down, width = math.ceil(len(names) / across), min(_WIDTH / across, 4.5)
    shape = np.clip(rows / columns, 0.25, 2.5)
    figure = Figure((width * across, (0.72 * width * shape + 0.5) * down), layout="constrained")
    for k, name in enumerate(names):
        axes, values = figure.add_subplot(down, across, k + 1), image[..., k]
        top = _top(values, least_top) if scale_tops is None else scale_tops[k]
        palette = colormaps[colours].with_extremes(bad="0.8")
        shown = axes.imshow(
            values, palette, vmin=0, vmax=top or 1, aspect="auto", interpolation="nearest"
        )
        axes.set(title=name, xticks=[], yticks=[], box_aspect=shape)
        figure.colorbar(shown, cax=axes.inset_axes((1.03, 0, 0.05, 1)))
    return figure


def _block_maxima(cube: Cube, steps: list[int]) -> np.ndarray:
    """Shrink a map a strip at a time. Skipping or averaging would hide small targets."""
    height = steps[0] * max(1, _STRIP_PIXELS * len(cube) // cube.n_pixels // steps[0])
    strips = []
    for top in range(0, len(cube), height):
        strip = np.asarray(cube[top : top + height])
        for axis, step in enumerate(steps):
            strip = np.fmax.reduceat(strip, np.arange(0, strip.shape[axis], step), axis)
        strips.append(strip)
    return np.concatenate(strips)


def _profiles(values: np.ndarray, length: int, names: list[str]) -> Figure:
    figure, axes = _plot(3.2)
    _lines(figure, axes, np.arange(0, length, math.ceil(length / _MOST_POINTS)), values.T, names)
    axes.set_xlabel("position along the scan")
    return figure


def _plot(height: float) -> tuple[Figure, Any]:
    figure = Figure((_WIDTH, height), layout="constrained")
    axes = figure.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _lines(
    figure: Figure,
    axes: Any,
    x: np.ndarray,
    rows: np.ndarray,
    names: list[str],
    colours: Any = None,
) -> None:
    colours = palette(len(names)) if colours is None else colours
    for row, name, colour in zip(rows, names, colours, strict=True):
        axes.plot(x, row, color=colour, label=name, linewidth=1.3)
    columns = math.ceil(len(names) / 20)
    figure.legend(loc="outside right upper", frameon=False, fontsize="small", ncols=columns)
