"""Synthetic scenes with known truth, for the demo, the tests and the benchmarks."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.optimize import linear_sum_assignment


class Scene(NamedTuple):
    cube: np.ndarray  # (side, side, bands), float32
    endmembers: np.ndarray  # (n_endmembers, bands)
    abundances: np.ndarray  # (side, side, n_endmembers), summing to one


def scene(
    side: int = 700, bands: int = 224, n_endmembers: int = 8, snr_db: float = 30, seed: int = 0
) -> Scene:
    """Mix correlated, reflectance-like spectra in smooth patches, and add white noise."""
    rng = np.random.default_rng(seed)
    axis = np.linspace(0, 1, bands)
    endmembers = np.stack([_spectrum(rng, axis) for _ in range(n_endmembers)])
    endmembers = endmembers.clip(0.02).astype(np.float32)
    patches = [gaussian_filter(rng.normal(size=(side, side)).astype("f4"), 8) for _ in endmembers]
    fields = np.stack(patches, axis=-1)
    abundances = np.exp(3 * (fields / fields.std()))
    abundances /= abundances.sum(-1, keepdims=True)
    pixels = abundances.reshape(-1, n_endmembers) @ endmembers
    noise = np.float32(np.sqrt((pixels**2).mean() / 10 ** (snr_db / 10)))
    pixels += rng.standard_normal(pixels.shape, dtype=np.float32) * noise
    return Scene(pixels.reshape(side, side, bands), endmembers, abundances)


def _spectrum(rng: np.random.Generator, axis: np.ndarray) -> np.ndarray:
    continuum = 0.3 + 0.3 * rng.random() + rng.normal(0, 0.15) * axis
    features = [(rng.normal(0, 0.12), rng.random(), rng.uniform(0.01, 0.15)) for _ in range(8)]
    return continuum + sum(
        h * np.exp(-0.5 * ((axis - at) / width) ** 2) for h, at, width in features
    )


def match_spectra(found: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pair each true spectrum with its own found one: return their rows and angles in radians."""
    a, b = (np.asarray(spectra, np.float64) for spectra in (truth, found))
    cosines = a @ b.T / np.outer(np.linalg.norm(a, axis=1), np.linalg.norm(b, axis=1))
    angles = np.arccos(cosines.clip(-1, 1))
    rows, columns = linear_sum_assignment(angles)
    return columns, angles[rows, columns]
