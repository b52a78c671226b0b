"""Spectra, profiles and scree plots."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from gpucube.backends import to_host
from gpucube.colours import palette
from gpucube.cube import Cube
from gpucube.errors import InputError
from gpucube.metadata.axis import breaks, known_units
from gpucube.plot.taking import as_cube, as_text, axes_for, block_maxima, legend, names_of, plane

MOST_POINTS = 4000  # in a profile
_MOST_LINES, _MOST_NAMED = 2000, 32
_FITTED = {
    "endmembers_": "endmember",
    "cluster_centers_": "cluster",
    "components_": "component",
    "centroids_": "mean",
    "means_": "mean",
}
_QUANTITIES: dict[Any, str] = {"length": "wavelength", "cm-1": "wavenumber"}


def spectra(
    values: Any,
    wavelengths: ArrayLike | Cube | None = None,
    *,
    names: Sequence[str] | None = None,
    colours: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a line for each spectrum. Lines break at bad bands, and where the axis jumps or turns.

    Parameters
    ----------
    values : (..., bands) array, Cube, path, Library or fitted model
        Of a model, its endmembers, centres or components.
    wavelengths : (bands,) array, or a Cube that has them, optional
        By default those of `values`.
    names, colours : one for each spectrum, optional
        Spectra of one name share a colour.
    """
    if (cube := as_cube(_spectra_of(values))).n_pixels > _MOST_LINES:
        raise InputError(
            f"{cube.n_pixels} spectra are too many to draw: pass at most {_MOST_LINES}, "
            "such as cube[::20, ::20]."
        )
    if isinstance(wavelengths, Cube):
        cube = Cube(cube, wavelengths.wavelengths, wavelength_units=wavelengths.wavelength_units)
    else:
        cube = Cube(cube, wavelengths)
    rows = np.where(cube.good_bands, np.asarray(cube), np.nan).reshape(-1, cube.n_bands)
    labels = None if cube.labels is None else cube.labels.ravel()
    axis, label = np.arange(cube.n_bands, dtype=float), "band"
    if cube.wavelengths is not None:
        axis, units = cube.wavelengths, cube.wavelength_units
        label = _QUANTITIES.get(known_units(units), "spectral axis") + f" ({units})" * bool(units)
    at, ax = breaks(axis), axes_for(ax)
    broken = np.insert(axis, at, np.nan), np.insert(rows, at, np.nan, axis=1)
    _lines(ax, *broken, names_of(names, labels, len(rows), "spectrum"), colours)
    ax.set(xlabel=as_text(label), ylabel="value")
    return ax


def _spectra_of(values: Any) -> Any:
    if hasattr(values, "get_params"):
        return spectra_in(values)
    if hasattr(values, "outside"):  # what `Library.match` gives
        return Cube(values.spectra, labels=values.names)
    return values.to_frame().T if hasattr(values, "to_frame") else getattr(values, "table", values)


def spectra_in(model: Any) -> Cube:
    """A fitted model's spectra, as a table with their axis and names."""
    name = next((name for name in _FITTED if hasattr(model, name)), None)
    if name is None and not hasattr(model, "endmembers"):
        raise InputError(f"This {type(model).__name__} holds no spectra: fit it first.")
    rows = to_host(getattr(model, name or "endmembers"))
    first = 0 if name == "cluster_centers_" else 1  # as its labels count
    own = [f"{_FITTED[name or 'endmembers_']} {k + first}" for k in range(len(rows))]
    own = list(map(str, getattr(model, "classes_", own)))
    return Cube(
        rows,
        getattr(model, "wavelengths_", None),
        good_bands=getattr(model, "good_bands_", None),
        wavelength_units=getattr(model, "wavelength_units_", None),
        labels=own if getattr(model, "names", None) is None else model.names,
    )


def profiles(values: Any, *, names: Sequence[str] | None = None, ax: Axes | None = None) -> Axes:
    """Draw each column of a (positions, maps) result along a line scan."""
    is_one = not isinstance(values, Cube) and np.ndim(values) == 1
    if (cube := plane(as_cube(values, is_one))).ndim > 2:
        raise InputError(f"A profile runs along one axis, not {cube.shape[:-1]}: use plot.maps.")
    along = {"position along the scan": np.arange(cube.n_pixels), **(cube.coordinates or {})}
    label, positions = along.popitem()
    step, ax = math.ceil(cube.n_pixels / MOST_POINTS), axes_for(ax, (8, 3.2))
    names = names_of(names, cube.band_names, cube.n_bands, "map")
    _lines(ax, positions[::step], block_maxima(cube, MOST_POINTS).T, names, None)
    ax.set_xlabel(as_text(label))
    return ax


def scree(values: Any, *, rank: int | None = None, ax: Axes | None = None) -> Axes:
    """Draw each principal component's share of the variance.

    Parameters
    ----------
    values : fitted PCA, or all the components' variances
        The first 30 are drawn, or twice `rank`.
    rank : int, optional
        A number of materials to mark.
    """
    if not hasattr(values, "get_params"):
        shares = (variances := np.ravel(to_host(values))) / (variances.sum() or 1)
    elif (shares := getattr(values, "explained_variance_ratio_", np.empty(0))).size == 0:
        raise InputError(f"A scree plot needs a fitted PCA, not this {type(values).__name__}.")
    shares, ax = shares[: max(30, 2 * (rank or 0))], axes_for(ax, (8, 3.2))
    ax.plot(np.arange(1, len(shares) + 1), np.where(shares > 0, shares, np.nan), "o-", ms=4)
    if (shares > 0).any():
        ax.set_yscale("log")
    if rank is not None:
        ax.axvline(rank, color="C3", linestyle="--", label=f"number of materials: {rank}")
        ax.legend(frameon=False, loc="upper right")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="principal component", ylabel="share of the variance")
    return ax


def _lines(ax: Axes, x: np.ndarray, rows: np.ndarray, names: list[str], colours: Any) -> None:
    if colours is None:
        distinct = list(dict.fromkeys(names))
        colours = palette(len(distinct))[[distinct.index(name) for name in names]]
    if len(colours) != len(rows):
        raise InputError(f"colours must have {len(rows)} entries, not {len(colours)}.")
    width, lines = 1.3 if len(rows) <= _MOST_NAMED else 0.5, {}
    for row, name, colour in zip(rows, names, colours, strict=True):
        (lines[name],) = ax.plot(x, row, color=colour, label=name, linewidth=width)
    if len(lines) <= _MOST_NAMED and all(lines):
        legend(ax, list(lines.values()))
