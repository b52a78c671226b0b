"""Maps, images of classes and false-colour composites."""

import math
from collections.abc import Sequence
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from gpucube.colours import NOISE_COLOUR, false_colour, palette, three_bands
from gpucube.cube import Cube
from gpucube.errors import InputError
from gpucube.metadata.proportions import pixel_aspect
from gpucube.plot.curves import profiles
from gpucube.plot.taking import as_cube, as_text, axes_for, block_maxima, legend, names_of, plane

_MOST_SIDE = 1000  # pixels that are drawn along a side
_MOST_PANELS, _MOST_NAMED, _MOST_CLASSES = 64, 32, 1 << 16
_WIDTH = 9  # inches
_TITLE_WIDTH = 20
_SLIMMEST = 25
_OVERFLOWS = ("neither", "min", "max", "both")
_COLOUR_NAMES = ("red", "green", "blue")


def maps(
    values: Any,
    *,
    names: Sequence[str] | None = None,
    cmap: Any = "viridis",
    vmin: ArrayLike | None = None,
    vmax: ArrayLike | None = None,
    ax: Axes | Sequence[Axes] | np.ndarray | None = None,
) -> list[Axes]:
    """Draw a panel with a colour bar for each band of a result. No-data is grey.

    Parameters
    ----------
    values : (rows, columns) or (rows, columns, maps) array, Cube or path
        Of a volume the middle slice is drawn, and of a line scan its `profiles`. Beyond 1,000
        pixels a side, each dot shows the largest value that it covers.
    names : one for each map, optional
    cmap, vmin, vmax : optional
        As in `imshow`; a limit may be one for each map. By default a few outliers saturate, and
        the colour bar then ends in an arrow.
    ax : axes for each map, optional
    """
    cube = plane(as_cube(values, is_one_image=True))
    given = None if ax is None else list(np.ravel(np.array(ax, object)))
    if cube.ndim < 3:
        return [profiles(cube, names=names, ax=given[0] if given else None)]
    count = cube.n_bands
    if count > (_MOST_PANELS if given is None else len(given)):
        raise InputError(
            f"There are {count} maps, and too few axes for them: pass an axes for each, or fewer "
            "maps, such as values[..., :4]."
        )
    names = names_of(names, cube.band_names, count, "map")
    image, axes = block_maxima(cube, _MOST_SIDE), (given or _new_panels(cube))[:count]
    limits = (np.broadcast_to(np.array(limit, object), count) for limit in (vmin, vmax))
    colours = colormaps.get_cmap(cmap).with_extremes(bad="0.8")
    for k, (panel, low, high) in enumerate(zip(axes, *limits, strict=True)):
        own = value_range(image[..., k])
        low, high = own[0] if low is None else low, own[1] if high is None else high
        high = high if high != low else low + (abs(low) or 1)  # or it would take the middle colour
        shown = _show(panel, image[..., k], cube, cmap=colours, vmin=low, vmax=high)
        is_long = len(names[k]) > _TITLE_WIDTH
        panel.set_title(fill(names[k], _TITLE_WIDTH), fontsize="small" if is_long else "medium")
        extend = _OVERFLOWS[int((image[..., k] < low).any() + 2 * (image[..., k] > high).any())]
        panel.figure.colorbar(shown, cax=panel.inset_axes(_bar_place(cube)), extend=extend)
    return axes


def _bar_place(cube: Cube) -> tuple[float, float, float, float]:
    """In parts of the panel. Beside a slim one, the bar keeps a size that can be read."""
    wider, taller = max(1, aspect_of(cube) / 2), max(1, 0.15 / aspect_of(cube))
    return 1 + 0.03 * wider, (1 - taller) / 2, 0.05 * wider, taller


def value_range(values: np.ndarray, least_top: float | None = None) -> tuple[float, float]:
    """A few outliers may saturate, but a rare material must not leave the scale to its noise."""
    if not (known := values[np.isfinite(values)]).size:
        return 0, 0
    low, high = np.percentile(known, [0.2, 99.8])
    least_top = (low + known.max()) / 2 if least_top is None else least_top
    return low, max(high, min(known.max(), least_top))


def panel_layout(cube: Cube) -> tuple[int, int, tuple[float, float]]:
    """The rows and columns of panels, and the figure's size."""
    count, aspect = cube.n_bands, aspect_of(cube)
    across = 4 if count in (4, 7, 8) or count > 9 else 3
    across = min(count, 6 if aspect > 2.5 else 2 if aspect < 0.3 else across)
    down, width = math.ceil(count / across), min(_WIDTH / across, 4.5)
    height = min(max(0.72 * width * aspect, 0.5), 6)
    width = min(width, max(height / aspect + 1.2, 1.5))
    return down, across, (width * across, (height + 0.5) * down)


def _new_panels(cube: Cube) -> list[Axes]:
    from matplotlib import pyplot

    down, across, size = panel_layout(cube)
    figure = pyplot.figure(figsize=size, layout="constrained")
    axes = [figure.add_subplot(down, across, k + 1) for k in range(cube.n_bands)]
    for k, panel in enumerate(axes):
        is_lowest = k + across >= len(axes)
        panel.tick_params(labelsize="small", labelleft=not k % across, labelbottom=is_lowest)
    return axes


def classes(
    labels: Any, *, names: Sequence[str] | None = None, colours: Any = None, ax: Axes | None = None
) -> Axes:
    """Draw an image of labels, with noise (-1) in light grey and no-data (-2) in black.

    Parameters
    ----------
    labels : integer array, Cube or path
        A line scan is drawn as a strip, and of a volume the middle slice.
    names, colours : one for each label from 0 on, optional
        `names=[]` leaves the legend out.
    """
    is_array = not isinstance(labels, Cube) and np.ndim(labels) > 2 and np.shape(labels)[-1] > 1
    cube = plane(as_cube(labels[..., None] if is_array else labels, is_one_image=True))
    image = np.atleast_2d(np.nan_to_num(_sparse(cube)[..., 0], nan=-2))
    if (
        cube.n_bands > 1
        or (image % 1).any()
        or not -2 <= image.min() <= image.max() < _MOST_CLASSES
    ):
        raise InputError(
            "labels must be one whole number from -2 up for each pixel: use plot.maps."
        )
    image = image.astype(int)
    count = max(image.max() + 1, len(names or ()))
    unused = int(cube.nodata == 0 < count)  # a command's file counts from 1
    usual = np.vstack([np.zeros((unused, 3)), palette(count - unused)])
    colours = usual if colours is None else to_rgba_array(colours)[:, :3]
    if len(colours) < count or 0 < len(names or ()) < count:
        raise InputError(f"names and colours must have an entry for each of the {count} labels.")
    colours, ax = np.vstack([colours, np.zeros(3), NOISE_COLOUR]), axes_for(ax, (6.5, 5))
    _show(ax, colours[image], cube)
    words = [*(map(str, range(len(colours) - 2)) if names is None else names), "no data", "noise"]
    if names is None or len(names):
        present, sizes = np.unique(image, return_counts=True)
        listed = present[np.argsort(-sizes, kind="stable")[:_MOST_NAMED]]
        order = sorted(listed, key=lambda k: (k < 0, k))
        title = f"the largest {len(listed)}" if len(listed) < len(present) else None
        legend(ax, [Patch(color=colours[k], label=as_text(words[k])) for k in order], title)
    return ax


def composite(
    cube: Any,
    bands: Sequence[int] | None = None,
    *,
    wavelengths: Sequence[float] | None = None,
    clip: float = 2.0,
    ax: Axes | None = None,
) -> Axes:
    """Draw three bands as red, green and blue. No-data is transparent.

    Parameters
    ----------
    cube : Cube, path or (rows, columns, bands) array
    bands, wavelengths : three of either, optional
        Bands count from 0; a wavelength takes the nearest good band. By default those named red,
        green and blue; or three that are spread over the spectrum; or of a few, the first three.
    clip : float, default 2
        The percentage of each band's pixels that saturate at either end.
    """
    if (cube := plane(as_cube(cube))).ndim < 3:
        raise InputError(f"A composite needs an image, not spectra of shape {cube.shape}.")
    if not 0 <= clip < 50:
        raise InputError(f"clip must be a percentage from 0 to below 50, not {clip!r}.")
    chosen = _three(cube, bands, wavelengths)
    image = np.stack([_sparse(cube[..., k : k + 1])[..., 0] for k in chosen], axis=-1)
    _show(ax := axes_for(ax, (6, 5.5)), false_colour(image, clip), cube)
    words = [f"band {k}" for k in chosen] if cube.band_names is None else cube.band_names[chosen]
    if cube.wavelengths is not None:
        words = [f"{x:.5g}" for x in cube.wavelengths[chosen]]
        words[-1] += f" {cube.wavelength_units or ''}"
    title = "   ".join(f"{c}: {as_text(word)}" for c, word in zip("RGB", words, strict=True))
    ax.set_title(title, fontsize="small")
    return ax


def _three(cube: Cube, bands: Any, wavelengths: Any) -> np.ndarray:
    if bands is not None:
        chosen, known = np.asarray(bands), range(-cube.n_bands, cube.n_bands)
        if wavelengths is not None or chosen.shape != (3,) or not np.isin(chosen, known).all():
            raise InputError(
                f"bands must be three numbers from 0 to {cube.n_bands - 1}: for places on the "
                "spectral axis, pass wavelengths= instead."
            )
        return chosen.astype(int) % cube.n_bands
    middle = np.isfinite(np.asarray(cube[len(cube) // 2])).any(axis=0)
    good, axis = cube.good_bands & (middle | ~middle.any()), cube.wavelengths
    named = [] if cube.band_names is None else [name.casefold() for name in cube.band_names]
    if wavelengths is None and set(_COLOUR_NAMES) <= set(named):
        return np.array([named.index(name) for name in _COLOUR_NAMES])
    if wavelengths is None:
        return three_bands(good, axis)
    if axis is None:
        raise InputError("This cube has no wavelengths: pass bands= instead.")
    wanted, slack = np.asarray(wavelengths, float), np.ptp(axis) / len(axis)
    if (
        wanted.shape != (3,)
        or not axis.min() - slack <= wanted.min() <= wanted.max() <= axis.max() + slack
    ):
        raise InputError(f"wavelengths must be three from {axis.min():g} to {axis.max():g}.")
    return np.where(good, np.abs(axis - wanted[:, None]), np.inf).argmin(axis=1)


def _sparse(cube: Cube) -> np.ndarray:
    steps = (math.ceil(size / _MOST_SIDE) for size in cube.shape[:-1])
    return np.asarray(cube[tuple(slice(None, None, step) for step in steps)])


def aspect_of(cube: Cube) -> float:
    """An image's height over its width. Only a sliver is widened."""
    if cube.ndim < 3:
        return 0.1
    true = cube.shape[0] / cube.shape[1] * pixel_aspect(cube)
    return float(np.clip(true, 1 / _SLIMMEST, _SLIMMEST))


def _show(ax: Axes, image: np.ndarray, cube: Cube, **options: Any) -> Any:
    """The axes count the cube's own pixels, however few of them are drawn."""
    rows, columns = (1, 1, *cube.shape[:-1])[-2:]
    edges = (-0.5, rows - 0.5) if cube.bottom_up else (rows - 0.5, -0.5)
    options |= {"extent": (-0.5, columns - 0.5, *edges), "interpolation": "nearest"}
    shown = ax.imshow(
        image, aspect="auto", origin="lower" if cube.bottom_up else "upper", **options
    )
    ax.set_box_aspect(aspect_of(cube))
    ax.locator_params(integer=True)
    if cube.ndim < 3:
        ax.set(yticks=[], xlabel="position along the scan")
    return shown
