"""For methods that need all their pixels at once: finding the valid ones, and holding them."""

from contextlib import closing
from typing import Any

import numpy as np

from gpucube.backends import to_host
from gpucube.backends.protocol import Array, Decoding, Library
from gpucube.engine.bands import no_valid_pixel, overflow
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Decoded, Projection
from gpucube.layout import runs

_FLAGS_AT_ONCE = 1 << 14


def flag_valid(pixels: Spectra, decoding: Decoding, most: float = np.inf) -> Any:
    """Flag the valid pixels, in their order; or give up as soon as there are over `most`."""
    valid, count = np.empty(pixels.count, bool), 0
    with closing(pixels.each(Projection.zero(decoding))) as tiles:
        for rows, zeros in tiles:
            valid[rows] = to_host(zeros.reshape(-1) == 0)
            if (count := count + int(np.count_nonzero(valid[rows]))) > most:
                return None
    return valid


def find_valid(pixels: Spectra, decoding: Decoding, most: float) -> np.ndarray | None:
    """The same for a fit, which needs some."""
    if (valid := flag_valid(pixels, decoding, most)) is not None and not valid.any():
        raise no_valid_pixel()
    return valid


def sample_of(pixels: Spectra, valid: np.ndarray, size: int, random: Any) -> np.ndarray:
    """Flag one valid pixel, at random, in each of `size` equal stretches of the image's rows."""
    order, seen = pixels.cube.order, 0
    flags = order.image(valid).reshape(-1)
    borders = np.arange(size + 1) * np.count_nonzero(valid) // size
    ranks, chosen = random.randint(borders[:-1], borders[1:], dtype=np.int64), np.zeros_like(flags)
    for run in runs(len(flags), _FLAGS_AT_ONCE):
        places = run.start + np.flatnonzero(flags[run.start : run.stop])
        first, last = np.searchsorted(ranks, [seen, seen + len(places)])
        chosen[places[ranks[first:last] - seen]] = True
        seen += len(places)
    return order.flat(chosen.reshape(order.shape))


def in_range(table: Array) -> Array:
    if not max(float(table.max()), -float(table.min())) < np.finfo(table.dtype).max ** 0.375:
        raise overflow()  # what is left of the range must hold sums of squares
    return table


def table_for(
    library: Library, pixels: Spectra, decoding: Decoding, bands: np.ndarray, layout: str = "C"
) -> tuple[Array, np.ndarray]:
    """All the valid pixels, and their flags. The library gets as much room again to work in."""
    step = Decoded.of(decoding, bands)
    most = min(pixels.budget.capacity(2 * step.width * pixels.real.itemsize + 32), 2**31 - 1)
    if (valid := find_valid(pixels, decoding, most)) is None:
        raise library.too_large()
    return in_range(pixels.gather(step, valid, layout)), valid
