"""A look at a cube before any fit has chosen its bands."""

import numpy as np

from gpucube.engine.bands import probe, spread_pixels
from gpucube.engine.spectra import Spectra

_MOST_PIXELS, _MOST_VALUES, _FEW = 512, 1 << 19, 12


def stored_sample(pixels: Spectra) -> tuple[np.ndarray, np.ndarray]:
    """Flags for the good bands that most pixels have; and those bands of some valid pixels, as
    they are stored. Pixels that hold one value throughout are left out."""
    if (key := "stored sample") not in pixels.shared:
        pixels.shared[key] = _drawn(pixels)
    return pixels.shared[key]


def _drawn(pixels: Spectra) -> tuple[np.ndarray, np.ndarray]:
    cube, count = pixels.cube, max(32, min(_MOST_PIXELS, _MOST_VALUES // pixels.width))
    sample, good = pixels.on_host(spread_pixels(pixels, count)), cube.good_bands
    if np.isfinite(sample[:, good]).any(axis=1).sum() < min(_FEW, pixels.count):
        sample = probe(pixels, good)
    known = np.isfinite(sample) & good
    used = 2 * known.sum(axis=0) > known.any(axis=1).sum()
    sample = ((sample - cube.offset) / np.where(cube.scale, cube.scale, 1))[:, used]
    sample = sample[np.isfinite(sample).all(axis=1)]
    sample = sample.astype(pixels.dtype) if pixels.dtype.kind == "f" else np.rint(sample)
    return used, sample[(sample != sample[:, :1]).any(axis=1)].astype(float)
