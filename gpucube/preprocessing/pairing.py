"""Pairs a reference with a cube by the wavelengths, names and coordinates that both carry."""

from pathlib import Path
from typing import Any

import numpy as np

from gpucube import io
from gpucube.alignment import nearest
from gpucube.cube import Cube
from gpucube.engine.agreement import bands_in
from gpucube.engine.results import is_path
from gpucube.errors import InputError
from gpucube.io.formats import files_at
from gpucube.metadata.axis import is_counter
from gpucube.metadata.names import direction

_SAME = 0.1  # of the usual step

Axes = dict[str, np.ndarray | None]  # each spatial axis in order, with its positions if known


def as_spectra(given: Any) -> Cube:
    if is_path(given):
        return io.open(given)
    return Cube(given.to_frame().T)[0] if hasattr(given, "to_frame") else Cube(given)


def files_of(given: Any) -> list[Path]:
    return [
        *(files_at(Path(given).expanduser()) if is_path(given) else getattr(given, "paths", ()))
    ]


def opened(given: Any, name: str, cube: Cube) -> Cube:
    """A reference on the cube's bands."""
    if given is None:
        raise InputError(f"{name} must be an array, a Cube or a path, not None.")
    reference = as_spectra(np.full(cube.n_bands, given) if is_number(given) else given)
    if (places := bands_in(reference, cube, name)) is not None:
        reference = reference[..., places]
    if reference.n_bands != cube.n_bands or not reference.n_pixels:
        raise InputError(
            f"{name} has the shape {reference.shape}, and the cube has {cube.n_bands} bands: they "
            "must be the same bands, on its last axis, so calibrate before any crop."
        )
    return reference


def is_number(given: Any) -> bool:
    return np.isscalar(given) and not isinstance(given, str)


def _places(own: np.ndarray, wanted: np.ndarray) -> np.ndarray | None:
    """Where each wanted position is in `own`, if all are."""
    return places if (places := nearest(own, wanted, _SAME)).min() >= 0 else None


def axes_of(cube: Cube) -> Axes:
    """Empty, if its spatial axes have no names."""
    own: Axes = dict(cube.coordinates or {})
    if not own and (dims := getattr(cube.kind, "_dims", None)):  # some may still have positions
        known = cube.kind.wrap(np.broadcast_to(0.0, cube.shape[:-1]), {"band names": [""]}).indexes
        numeric = {dim: np.asarray(at) for dim, at in known.items() if at.dtype.kind in "iuf"}
        own = {dim: numeric.get(dim) for dim in dims}
    axes = {direction(name) or str(name).casefold(): along for name, along in own.items()}
    return axes if len(axes) == cube.ndim - 1 else {}


def paired_axes(reference: Cube, cube: Cube, name: str) -> dict[int, np.ndarray | None]:
    """The reference's spatial axes in the order of the cube's, with the places to take along each.

    Axes that the cube does not name fill the gaps. None stands for other positions than the cube's.
    """
    own, wanted, sizes = axes_of(reference), axes_of(cube), reference.shape[:-1]
    if not own.keys() & wanted.keys():
        return {axis: np.arange(size) for axis, size in enumerate(sizes)}
    free = [key for key in own if key not in wanted]
    order: list[str] = []
    for key in list(wanted)[::-1][: len(own)]:
        order.insert(0, key if key in own or not free else free.pop())
    if {*free, *order} != own.keys():
        raise InputError(
            f"{name} runs along {', '.join(own)}, and the cube along {', '.join(wanted)}: a line "
            "must follow the cube's last spatial axis, so transpose the cube."
        )
    paired: dict[int, np.ndarray | None] = {}
    for key in (*free, *order):
        axis, has, needs = list(own).index(key), own[key], wanted.get(key)
        is_scan = key != order[-1] and needs is not None and len(needs) != sizes[axis]
        if has is None or needs is None or (is_scan and is_counter(needs)):
            paired[axis] = np.arange(sizes[axis])
        elif (places := _places(has, needs)) is None and is_counter(has) != is_counter(needs):
            paired[axis] = np.arange(sizes[axis])  # one of them only numbers its pixels
        else:
            paired[axis] = places
    return paired


def check_order(fitted: Axes, cube: Cube) -> None:
    """Refuse a cube whose last axes are those of the fit, but swapped or reversed."""
    for k, (key, along) in enumerate((own := axes_of(cube)).items()):
        if key not in fitted:
            continue
        is_swapped = list(fitted).index(key) - len(fitted) != k - len(own)
        before = fitted[key]
        if is_swapped or (
            along is not None
            and before is not None
            and (along[-1] - along[0]) * (before[-1] - before[0]) < 0
        ):
            raise InputError(
                f"This cube's axis {key} has another place or direction than the references were "
                "fitted to: arrange it as the first cube, or fit again."
            )
