"""Raman spectra of a tissue, with known backgrounds and known cosmic rays."""

import numpy as np

_BANDS = {850: 18, 945: 22, 1003: 4, 1255: 32, 1448: 20, 1660: 26}  # place and deviation, in cm⁻¹


def tissue(n_pixels, n_bands, seed=0):
    """Photon counts from 600 to 1800 cm⁻¹, their axis, and their backgrounds."""
    rng, axis = np.random.default_rng(seed), np.linspace(600, 1800, n_bands)
    bands = [np.exp(-(((axis - at) / width) ** 2) / 2) for at, width in _BANDS.items()]
    middle, height = rng.uniform([900, 200], [1200, 500], (n_pixels, 2)).T[..., None]
    backgrounds = 100 + height * np.exp(-(((axis - middle) / 450) ** 2) / 2)
    signal = rng.uniform(250, 700, (n_pixels, len(bands))) @ bands
    return rng.poisson(backgrounds + signal).astype("f4"), axis, backgrounds


def with_rays(clean, profile=np.ones, height=500, every=3):
    """A ray of one to six bands in each of some spectra."""
    rng, spiked = np.random.default_rng(1), clean.copy()
    for k, row in enumerate(spiked.reshape(-1, clean.shape[-1])[::every]):
        ray, at = profile(1 + k % 6), rng.integers(clean.shape[-1] - 5)
        row[at : at + len(ray)] += height * ray / ray.max()
    return spiked
