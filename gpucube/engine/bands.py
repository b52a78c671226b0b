"""Which bands a fit uses. A few pixels suggest the answer, and a count over all confirms it."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from gpucube.backends import to_host
from gpucube.backends.host.framing import signs_in
from gpucube.backends.protocol import Array, Backend, Decoding, Memory, Tile
from gpucube.cube import Cube
from gpucube.engine.pixels import Numbers
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Mapping, Reduction
from gpucube.errors import InputError
from gpucube.layout import runs

_FIRST_LOOK, _SECOND_LOOK, _THIRD_LOOK, _ENOUGH = 32, 512, 4096, 8
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples fall into step with no image width


def spread_over(n_pixels: int, count: int) -> np.ndarray:
    return np.sort(np.arange(1, count + 1) * _GOLDEN_RATIO % 1 * n_pixels).astype(np.int64)


def spread_pixels(pixels: Spectra, count: int) -> np.ndarray:
    """The numbers of up to `count` pixels, which are the same ones in every layout."""
    order = pixels.cube.order
    places = np.arange(pixels.count) if pixels.count <= count else spread_over(pixels.count, count)
    return order.numbers(np.unravel_index(places, order.shape))


def probe(pixels: Spectra, bands: np.ndarray) -> np.ndarray:
    """Return a few spectra that hold values; NaN outside `bands`.

    It reads on until enough of them hold more than zeros, or the cube ends.
    """
    if (key := ("probe", bands.tobytes())) not in pixels.shared:
        if 4 * _FIRST_LOOK * pixels.cube.pixel_cost > pixels.count > _SECOND_LOOK:
            pixels.expect_passes(are_few=True)  # a few pixels cost much of what all would
        found = zeros = np.empty((0, pixels.width))
        with closing(_looks(pixels, bands)) as looks:
            for numbers in looks:
                spectra = np.ascontiguousarray(pixels.on_host(numbers))
                signs = signs_in(spectra, bands)
                if not len(found) and _ENOUGH <= len(signs) <= _FIRST_LOOK and signs.min() > 0:
                    found = spectra
                    break
                found = np.concatenate([found, spectra[signs > 0][:_FIRST_LOOK]])
                zeros = np.concatenate([zeros, spectra[signs == 0]])[:_FIRST_LOOK]
                if len(found) >= _ENOUGH:
                    break
        pixels.shared[key] = np.concatenate([found, zeros]) if len(zeros) else found
    return pixels.shared[key]


def usual_size(pixels: Spectra) -> float | None:
    """How large the brighter pixels' values are, by a few of them; None if they are all 0."""
    sizes = np.sort(np.fmax.reduce(np.abs(probe(pixels, pixels.cube.good_bands)), axis=1))
    return float(sizes[sizes > 0][3 * np.sum(sizes > 0) // 4]) if np.any(sizes > 0) else None


def has_pixels_of(pixels: Spectra, size: float) -> bool:
    """Whether some are about that large, as particles on a dark ground are. Fills are flat."""
    numbers, most = spread_pixels(pixels, _THIRD_LOOK), pixels.plan(Memory(24 * pixels.width))
    count = 0
    for run in runs(len(numbers), most.tile_pixels):
        spectra = pixels.on_host(numbers[run.start : run.stop])[:, pixels.cube.good_bands]
        low, high = np.fmin.reduce(spectra, axis=1), np.fmax.reduce(spectra, axis=1)
        count += int(np.sum((low < high) & (np.maximum(high, -low) > size / 4)))
    return count > len(numbers) // 1000


def _looks(pixels: Spectra, bands: np.ndarray) -> Generator[Numbers, None, None]:
    most = pixels.plan(Memory(24 * pixels.width)).tile_pixels
    for size in (_FIRST_LOOK, _SECOND_LOOK):
        if size < pixels.count:
            yield spread_over(pixels.count, min(size, most))
    if pixels.count <= most:
        yield range(pixels.count)
        return
    wanted = [1, 0]  # one sight of zeros is enough
    with closing(pixels.each(_Signs(pixels.decoding(bands)))) as tiles:
        for rows, signs in tiles:
            for sign in list(wanted):
                found = np.flatnonzero(to_host(signs) == sign)[: min(_FIRST_LOOK, most)]
                if len(found):
                    yield rows.start + found
                    del wanted[2 if sign else 1 :]


@dataclass(frozen=True)
class _Signs(Mapping):
    """1 for a pixel that holds more than zeros, 0 for one of zeros, and -1 for one of nothing."""

    label = "Looking for valid pixels"
    width = 1
    needs_table = True
    decoding: Decoding

    def memory(self, backend: Backend) -> Memory:
        return Memory(3 * self.decoding.shift.nbytes + 48)

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        xp, coding = backend.xp, self.decoding
        with np.errstate(all="ignore"):
            sizes = xp.abs(tile.values - coding.shift)
            known = (sizes < np.inf) & (tile.values != coding.nodata) & (coding.gain != 0)
        peaks = xp.where(known, sizes, -1).max(axis=1)
        peaks = peaks if tile.valid is None else xp.where(tile.valid, peaks, -1)
        out[:, 0] = xp.where(peaks > 0, 1, peaks)


@dataclass(frozen=True)
class _Census(Reduction):
    label = "Looking for empty bands"
    decoding: Decoding

    def memory(self, backend: Backend) -> Memory:
        return backend.moments_memory(len(self.decoding.gain), self.decoding.gain.dtype)._replace(
            fixed=0
        )

    def __call__(self, backend: Backend, tile: Tile) -> tuple[Array]:
        return (backend.census(tile, self.decoding, self.decoding.shift),)


def choose_bands(pixels: Spectra, candidates: np.ndarray) -> np.ndarray:
    """Choose the bands for a fit that makes no pass of its own. A clean cube needs none here."""
    sample = probe(pixels, candidates)
    absent = np.isnan(sample)
    if len(sample) and not (absent & candidates).any():
        return candidates
    (census,) = pixels.reduce(_Census(pixels.decoding(candidates)))
    good = judge_bands(pixels.cube, candidates, census[:-2])
    if absent[:, good].any(axis=1).all():  # no whole pixel has been seen yet
        (census,) = pixels.reduce(_Census(pixels.decoding(good)))
        if census[-2] == pixels.cube.n_pixels:
            raise no_valid_pixel()
    return good


def empty_bands(pixels: Spectra) -> np.ndarray:
    """The good bands that hold no value, in a cube that holds some."""
    good = pixels.cube.good_bands
    sample = probe(pixels, good)
    if not (len(sample) and (np.isnan(sample).all(axis=0) & good).any()):
        return np.zeros_like(good)
    (census,) = pixels.reduce(_Census(pixels.decoding(good)))
    return good & (census[:-2] == pixels.count)


def lost_bands(pixels: Spectra) -> np.ndarray:
    """The empty bands, if enough pixels show that the fault is not their own."""
    if len(probe(pixels, good := pixels.cube.good_bands)) < _ENOUGH:
        return np.zeros_like(good)
    return empty_bands(pixels)


def loss_in(pixels: Spectra, used: np.ndarray) -> str | None:
    """Say which band empties a model's result, if one does."""
    if not (lost := np.flatnonzero(lost_bands(pixels) & used)).size:
        return None
    others = f" (and {lost.size - 1} more bands are alike)" if lost.size > 1 else ""
    return (
        f"Band {lost[0]} (counting from 0) has no value in any pixel{others}, but the model uses "
        "it, so no pixel has a result: fit the model without it."
    )


def judge_bands(cube: Cube, candidates: np.ndarray, absent: np.ndarray) -> np.ndarray:
    """Keep the bands that hold a value, given how many pixels lack one in each."""
    if np.count_nonzero(candidates) and not np.count_nonzero(absent):
        return candidates.copy()
    present = cube.n_pixels - absent
    good = candidates & (present > 0)
    if not candidates.any():
        raise InputError("Every band is marked as bad: check good_bands.")
    if not good.any():
        raise no_valid_pixel()
    usual = np.sort(present[good])[good.sum() // 2]
    sparse = np.flatnonzero(good & (2 * present < usual))
    if sparse.size:
        worst = sparse[present[sparse].argmin()]
        others = f" (and {sparse.size - 1} more bands are alike)" if sparse.size > 1 else ""
        raise InputError(
            f"Band {worst} (counting from 0) has a value in only {present[worst]} of {usual} "
            f"pixels{others}, so it would exclude most of the cube: mark it as bad with good_bands."
        )
    return good


def no_valid_pixel() -> InputError:
    return InputError(
        "No pixel is valid, since each is masked or has NaN, infinity or the no-data value in a "
        "good band: check nodata, valid and good_bands."
    )


def overflow() -> InputError:
    return InputError(
        "Some values are so much larger than the rest that they swamp them: "
        "if they are fill values, name them with nodata."
    )


def widened(values: np.ndarray, good: np.ndarray, fill: float) -> np.ndarray:
    """Put values of the good bands back on the full spectral axis."""
    if values.shape[-1] == len(good):
        return values.astype(type(fill), order="C")
    result = np.full((*values.shape[:-1], len(good)), fill)
    result[..., good] = values
    return result
