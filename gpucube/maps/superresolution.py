"""One fine map from several coarse ones that are shifted by parts of a pixel."""

from numbers import Real
from typing import Any

import numpy as np
import scipy.fft
import scipy.sparse
from scipy.ndimage import gaussian_filter1d
from scipy.sparse.linalg import LinearOperator, cg

from gpucube.engine.parameters import check_count, numbers
from gpucube.errors import InputError
from gpucube.maps.reading import as_image, as_list

_MOST_FACTOR = 32
_SMOOTHINGS = 10.0 ** np.arange(-0.5, -6.1, -0.5)
_TRIAL_SIDE, _HELD_OUT = 24, 0.15  # of the coarse pixels that choose the smoothing


def superresolve(
    maps: Any, shifts: Any, factor: int, *, blur: float = 0.0, smoothing: float | None = None
) -> np.ndarray:
    """Return the map, `factor` times finer, whose pixel means fit all the given maps best.

    Parameters
    ----------
    maps : list of (rows, columns) or (rows, columns, components) arrays, Cubes or paths
    shifts : (maps, 2) array
        Where each map's first pixel lies, down and across, in coarse pixels. Pixel (i, j) then
        covers i + down to i + down + 1, and likewise across. The result lies at a shift of 0.
    factor : int
        At most 32.
    blur : float, default 0
        The standard deviation of the optics' Gaussian spread, in coarse pixels.
    smoothing : float, optional
        The weight of the squared gradient, against the mean squared misfit. By default it is chosen
        for each component, as the one that best predicts pixels that are held out.
    """
    images, flags = zip(*map(as_image, as_list(maps, 2)), strict=True)
    if len({image.shape for image in images}) > 1:
        raise InputError("The maps must all have the same shape.")
    stack, shifts = np.stack(images), numbers(shifts, "shifts", (len(images), 2))
    if not (np.abs(shifts) < stack.shape[1:3]).all():
        raise InputError("shifts must be in coarse pixels, and smaller than the maps.")
    check_count("factor", factor, _MOST_FACTOR)
    if not (isinstance(blur, Real) and 0 <= blur <= max(stack.shape[1:3])):
        raise InputError(f"blur must be from 0 to the maps' size, in pixels, not {blur!r}.")
    if not (smoothing is None or (isinstance(smoothing, Real) and 0 < smoothing < np.inf)):
        raise InputError(f"smoothing must be None or a number above 0, not {smoothing!r}.")
    camera, fine = _Camera(stack.shape[1:3], shifts, factor, blur), []
    for coarse in np.moveaxis(stack, -1, 0):
        if np.isnan(coarse).all():
            raise InputError("A component has no value in any of the maps.")
        weight = smoothing or _best_smoothing(coarse, shifts, factor, blur)
        seen = camera.spread(~np.isnan(coarse), blurred=False) > 0
        fine.append(np.where(seen, camera.solve(coarse, weight), np.nan)[camera.frame])
    return fine[0] if flags[0] else np.stack(fine, axis=-1)


class _Camera:
    """Takes a fine map, which reaches as far as any of the coarse ones, to all of those."""

    def __init__(self, shape: Any, shifts: np.ndarray, factor: int, blur: float) -> None:
        places = np.round(shifts * factor, 9)
        firsts = np.floor(np.minimum(places.min(axis=0), 0)).astype(int)
        lasts = np.ceil(np.maximum(places.max(axis=0), 0)).astype(int)
        self.shape = tuple((np.multiply(shape, factor) + lasts - firsts).tolist())
        self.frame = tuple(slice(-a, n * factor - a) for a, n in zip(firsts, shape, strict=True))
        self._factor, self._blur, self._n_rows = factor, blur * factor, shape[0]
        self._bands = []  # maps with the same shift down share the work along that axis
        for down in np.unique(places[:, 0]):
            members = np.flatnonzero(places[:, 0] == down)
            across = places[members, 1, None] - firsts[1] + factor * np.arange(shape[1])
            rows = _means(down - firsts[0] + factor * np.arange(shape[0]), factor, self.shape[0])
            self._bands.append((members, rows, _means(across.ravel(), factor, self.shape[1])))

    def _blurred(self, fine: np.ndarray) -> np.ndarray:
        for axis in (0, 1) if self._blur else ():
            fine = gaussian_filter1d(fine, self._blur, axis)
        return fine

    def see(self, fine: np.ndarray, out: np.ndarray) -> np.ndarray:
        fine = self._blurred(fine)
        for members, rows, columns in self._bands:
            seen = columns @ (rows @ fine).T
            out[members] = seen.reshape(len(members), -1, self._n_rows).transpose(0, 2, 1)
        return out

    def spread(self, coarse: np.ndarray, blurred: bool = True) -> np.ndarray:
        """The transpose of `see`."""
        fine = np.zeros(self.shape)
        for members, rows, columns in self._bands:
            fine += (
                rows.T
                @ (columns.T @ coarse[members].transpose(0, 2, 1).reshape(-1, self._n_rows)).T
            )
        return self._blurred(fine) if blurred else fine

    def solve(self, coarse: np.ndarray, smoothing: float, start: Any = None) -> np.ndarray:
        """Conjugate gradients on the normal equations."""
        known, mean, room = ~np.isnan(coarse), np.nanmean(coarse), np.empty(coarse.shape)
        unit, weight = np.nanmax(np.abs(coarse - mean)) or 1.0, smoothing * len(coarse)

        def normal(flat: np.ndarray) -> np.ndarray:
            fine = flat.reshape(self.shape)
            edged = np.pad(fine, 1, "edge")
            bends = (
                4 * fine - edged[2:, 1:-1] - edged[:-2, 1:-1] - edged[1:-1, 2:] - edged[1:-1, :-2]
            )
            return (self.spread(self.see(fine, room) * known) + weight * bends).ravel()

        # With evenly spread shifts, cosines would be its eigenvectors: that makes a preconditioner.
        down, across = np.ix_(*(np.arange(size) / (2 * size) for size in self.shape))
        kept = np.sinc(down * self._factor) * np.sinc(across * self._factor)
        kept = kept * np.exp(-2 * (np.pi * self._blur) ** 2 * (down**2 + across**2))
        slopes = 4 * (np.sin(np.pi * down) ** 2 + np.sin(np.pi * across) ** 2)
        gains = kept**2 * len(coarse) / self._factor**2 + weight * slopes

        def inverse(flat: np.ndarray) -> np.ndarray:
            return scipy.fft.idctn(scipy.fft.dctn(flat.reshape(self.shape)) / gains).ravel()

        size = self.shape[0] * self.shape[1]
        operator, helper = (LinearOperator((size, size), f, dtype=float) for f in (normal, inverse))
        target = self.spread(np.where(known, coarse - mean, 0) / unit).ravel()
        first = None if start is None else (start.ravel() - mean) / unit
        return mean + unit * cg(operator, target, first, M=helper)[0].reshape(self.shape)


def _means(starts: np.ndarray, length: int, size: int) -> Any:
    """The matrix that averages `length` fine pixels from each start, which may lie inside one."""
    cells = np.floor(starts).astype(int)[:, None] + np.arange(length + 1)
    overlaps = np.minimum(cells + 1, starts[:, None] + length) - np.maximum(cells, starts[:, None])
    rows = np.repeat(np.arange(len(starts)), length + 1)
    entries = overlaps.ravel() / length, (rows, cells.ravel().clip(max=size - 1))
    return scipy.sparse.csr_array(entries, shape=(len(starts), size))


def _best_smoothing(coarse: np.ndarray, shifts: np.ndarray, factor: int, blur: float) -> float:
    """Cross-validate, on the part of the maps that varies most."""
    rows, columns = (
        range(0, max(n - _TRIAL_SIDE, 0) + 1, _TRIAL_SIDE // 2) for n in coarse.shape[1:]
    )
    parts = (coarse[:, i : i + _TRIAL_SIDE, j : j + _TRIAL_SIDE] for i in rows for j in columns)
    part = max(parts, key=lambda p: np.nansum(np.abs(p - np.nanmean(p))) if (p == p).any() else -1)
    held = (np.random.default_rng(0).random(part.shape) < _HELD_OUT) & ~np.isnan(part)
    kept, camera = np.where(held, np.nan, part), _Camera(part.shape[1:], shifts, factor, blur)
    if not held.any() or np.isnan(kept).all():
        return float(np.median(_SMOOTHINGS))
    errors, fine = [], None
    for smoothing in _SMOOTHINGS:
        fine = camera.solve(kept, smoothing, fine)
        errors.append(np.linalg.norm((camera.see(fine, np.empty(part.shape)) - part)[held]))
        if len(errors) > 2 and errors[-1] > errors[-2] > errors[-3]:
            break
    return float(_SMOOTHINGS[np.argmin(errors)])
