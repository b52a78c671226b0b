"""Finds bands that plainly hold no signal, as where water vapour lets no light through.

Each test compares bands with the spectrum's usual level, and so needs a continuum. A narrow line
passes them all: it lies on one side of the continuum, and its neighbours rise and fall with it.
"""

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import binary_closing

from gpucube.cli.sampling import stored_sample
from gpucube.cube import Cube
from gpucube.engine.spectra import Spectra
from gpucube.metadata.axis import nanometres

_FEWEST_BANDS, _FEWEST_PIXELS = 16, 12
_VAPOUR = (1320, 1480), (1770, 1990)  # nm
_SHOULDER = 6  # bands


def find_dead_bands(pixels: Spectra) -> np.ndarray:
    """Flag such bands among the good ones, from a sample of the pixels."""
    cube, dead = pixels.cube, np.zeros(pixels.width, bool)
    used, stored = stored_sample(pixels)
    sample = stored * cube.scale[used] + cube.offset[used]
    if used.sum() < _FEWEST_BANDS or not (level := np.median(np.abs(sample)) if len(sample) else 0):
        return dead
    # Cosmic rays and rare materials decide nothing.
    sample = sample.clip(*np.quantile(sample, [0.05, 0.95], axis=0, method="nearest")) / level
    noise = _noise(sample)
    bends = np.pad(np.median(np.abs(np.diff(sample, 2, axis=1)), axis=0), 1)
    found = _blank(sample) | _erratic(sample, bends)
    if len(sample) >= _FEWEST_PIXELS:
        found |= _wild(sample, noise)
    if (axis := _nanometres(cube)) is not None:
        found |= _absorbed(sample, noise, bends, found, axis[used])
    dead[used] = found
    return dead & (2 * found.sum() < len(found))


def _noise(sample: np.ndarray) -> np.ndarray:
    """The part of each band's standard deviation that neither neighbour explains."""
    spread = sample.std(axis=0)
    scores = (sample - sample.mean(axis=0)) / np.where(spread, spread, 1)
    shared = np.pad(np.mean(scores[:, 1:] * scores[:, :-1], axis=0) ** 2, 1)
    return spread * np.sqrt(np.clip(1 - np.maximum(shared[1:], shared[:-1]), 0, 1))


def _runs(flags: np.ndarray) -> Iterator[slice]:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return map(slice, edges[::2], edges[1::2])


def _blank(sample: np.ndarray) -> np.ndarray:
    """Runs that are constant, or close to zero amid the spectrum, and that end in a step."""
    middle, found = np.median(sample, axis=0), np.zeros(sample.shape[1], bool)
    constant = np.ptp(sample, axis=0) == 0
    dark = (np.abs(middle) < 0.12) & (np.abs(sample).max(axis=0) < 0.3)
    inner = [run for run in _runs(dark) if 0 < run.start <= run.stop - 4 < len(dark) - 4]
    for run in [*(_runs(constant) if constant.mean() < 0.5 else ()), *inner]:
        # The step may take a band, which then holds part of the signal.
        for outwards in (middle[: run.start + 1][::-1], middle[run.stop - 1 :]):
            if len(shoulder := outwards[2 : 2 + _SHOULDER]) == _SHOULDER:
                found[run] |= abs(shoulder[0] - outwards[0]) > max(0.25, 2 * np.ptp(shoulder))
    return found


def _wild(sample: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Bands whose noise rivals the signal, in a spectrum that is otherwise well measured."""
    usual, sizes = np.median(noise), np.abs(np.median(sample, axis=0))
    found, is_unshared = np.zeros(len(noise), bool), noise > 0.6 * sample.std(axis=0)
    loud = is_unshared & (noise > max(0.2, 5 * usual))
    if usual > 0.1:
        return found
    # A strong line has photon noise, but little for its height.
    loud &= noise > 0.15 * np.maximum(sizes, np.quantile(sizes[~loud], 0.9))
    for run in _runs(loud):
        sides = [noise[: run.start][-_SHOULDER:], noise[run.stop :][:_SHOULDER]]
        if np.median(noise[run]) > 4 * min(np.median(side) for side in sides if len(side)):
            beside = [band for band in (run.start - 1, run.stop) if 0 <= band < len(loud)]
            excess = sample[:, run] - sample[:, beside].mean(axis=1, keepdims=True)
            below, above = np.quantile(excess, [0.1, 0.9], axis=0)
            found[run] = (np.minimum(-below, above) > noise[run] / 2) | (len(below) >= 4)
    return found


def _erratic(sample: np.ndarray, bends: np.ndarray) -> np.ndarray:
    """Stretches of a smooth spectrum where it leaps far above and below its course, repeatedly."""
    middle, found = np.median(sample, axis=0), np.zeros(len(bends), bool)
    jagged = binary_closing(bends > 0.3, np.ones(3))
    low, high = np.quantile(middle[~jagged], [0.05, 1])
    if np.median(bends) > 0.1 or low < 0 or high > 6:  # noise, a derivative, or lines
        return found
    for run in _runs(jagged):
        course = np.linspace(middle[run.start - 1], middle[run.stop], run.stop - run.start)
        leaps = sample[:, run] - course
        sides = np.sign(leaps) * (np.abs(leaps) > np.maximum(course / 2, 0.2))
        turns = np.median([np.count_nonzero(np.diff(own[own != 0])) for own in sides])
        found[run.start + 1 : run.stop - 1] = turns >= 3  # the first and last bends are its edges
    return found


def _absorbed(
    sample: np.ndarray, noise: np.ndarray, bends: np.ndarray, found: np.ndarray, axis: np.ndarray
) -> np.ndarray:
    """Where vapour absorbs, less is proof: jagged spectra, or no light. Its flanks then go too."""
    windows = np.array([(low < axis) & (axis < high) for low, high in _VAPOUR])
    is_close = np.pad(np.abs(np.diff(axis)) < 25, 1)
    is_fine, absorbed = is_close[1:] & is_close[:-1], np.zeros_like(found)
    calm = np.flatnonzero(is_fine & ~found & ~windows.any(axis=0))
    if not len(calm) or np.quantile(bends[calm], 0.9) > 0.2:  # a spectrum of lines, or of noise
        return absorbed
    middle, calm = np.median(sample, axis=0), calm[np.argsort(axis[calm])]
    bridge = np.interp(axis, axis[calm], middle[calm])
    dark = (np.abs(middle) < np.clip(2 * noise, 0.02, 0.2)) & (bridge > 0.3)
    astray, jagged = np.abs(middle - bridge) > np.abs(bridge) / 2, is_fine & (bends > 0.5)
    for inside in windows:
        has_proof = (inside & (found | dark)).any() or (inside & jagged).sum() >= 4
        if has_proof and len(spoilt := axis[inside & (found | dark | astray)]):
            absorbed |= (spoilt.min() <= axis) & (axis <= spoilt.max())
    return absorbed


def _nanometres(cube: Cube) -> np.ndarray | None:
    """The axis, if it is one of wavelengths."""
    if (axis := cube.wavelengths) is None or not np.isfinite(axis).all():
        return None
    if size := nanometres(cube.wavelength_units):
        return axis * size
    # Raman shifts have much the same numbers, so unnamed units need a remote sensor's whole range.
    low, high = axis.min(), axis.max()
    sizes = (size for size in (1, 1000) if low * size > 340 and 2350 < high * size < 2600)
    return next((axis * size for size in sizes if not cube.wavelength_units), None)
