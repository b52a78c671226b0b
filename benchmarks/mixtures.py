"""Scenes whose materials are known, one for each situation that needs an estimator of its own.

Each function takes a seed, and returns the pixels and the true spectra. The real spectra that most
of them mix are read from the folder that GPUCUBE_TEST_DATA names.
"""

import os
from functools import partial
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from scipy.ndimage import gaussian_filter

import gpucube

Scene = tuple[np.ndarray, np.ndarray]
_PIXELS = 10_000


def _file(name: str) -> Path:
    return Path(os.environ["GPUCUBE_TEST_DATA"], name)


def real(cube: str, reference: str, seed: int) -> Scene:
    return np.asarray(gpucube.open(_file(cube))), loadmat(_file(reference))["M"].T


def _minerals(count: int, rng: np.random.Generator) -> np.ndarray:
    spectra = loadmat(_file("usgs_library/USGS_1995_Library.mat"))["datalib"].T[3:]
    return spectra[rng.choice(len(spectra), count, replace=False)]


def _with_noise(clean: np.ndarray, rng: np.random.Generator, snr_db: float = 30) -> np.ndarray:
    return clean + rng.standard_normal(clean.shape) * np.sqrt(
        np.mean(clean**2) / 10 ** (snr_db / 10)
    )


def _shaded(shares: np.ndarray, spread: float, rng: np.random.Generator) -> np.ndarray:
    return shares * np.exp(spread * rng.standard_normal((len(shares), 1)))


def shares_up_to(
    purest: float, count: int, rng: np.random.Generator, alpha: float = 1
) -> np.ndarray:
    drawn = rng.dirichlet(np.full(count, alpha), 6 * _PIXELS)
    return drawn[drawn.max(axis=1) <= purest][:_PIXELS]


def patches(count: int, seed: int) -> Scene:
    """Minerals in smooth patches, with many nearly pure pixels."""
    spectra = _minerals(count, rng := np.random.default_rng(seed))
    fields = gaussian_filter(rng.standard_normal((100, 100, count)), (3, 3, 0)).reshape(-1, count)
    shares = np.exp(3 * fields / fields.std())
    return _with_noise(shares / shares.sum(axis=1)[:, None] @ spectra, rng), spectra


def urban(seed: int) -> Scene:
    """The Urban scene's reference, in which many abundances are exactly zero, with shade."""
    rng, reference = np.random.default_rng(seed), loadmat(_file("urban/end6_groundTruth.mat"))
    shares, spectra = reference["A"].T, reference["M"].T
    shares = shares[rng.choice(len(shares), _PIXELS, replace=False)]
    return _with_noise(_shaded(shares, 0.2, rng) @ spectra, rng), spectra


def blended(count: int, shade: float, seed: int) -> Scene:
    """Minerals, of which no pixel holds more than 70%."""
    spectra = _minerals(count, rng := np.random.default_rng(seed))
    return _with_noise(_shaded(shares_up_to(0.7, count, rng), shade, rng) @ spectra, rng), spectra


def raman(purest: float, seed: int) -> Scene:
    """Photon counts of four spectra with nine narrow lines each."""
    rng = np.random.default_rng(seed)
    lines = rng.uniform((0.2, 10, 2), (1, 390, 7), (4, 9, 3))
    heights, centres, widths = np.moveaxis(lines, -1, 0)[..., None]
    spectra = np.sum(heights / (1 + ((np.arange(400) - centres) / widths) ** 2), axis=1)
    shares = shares_up_to(purest, 4, rng, alpha=0.3 if purest == 1 else 1)
    return rng.poisson(200 * shares @ spectra).astype(float), spectra


def xray(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """An X-ray map of 150 counts a pixel, and where the phase with one more weak line lies."""
    rng, energies = np.random.default_rng(seed), np.linspace(0.1, 10, 500)
    lines = np.exp(-0.5 * ((energies - np.c_[[0.52, 1.49, 1.74, 6.4, 8.05]]) / 0.06) ** 2)
    heights = [[1, 0, 2, 0, 0], [1, 1.5, 0, 0, 0], [1, 0, 2, 0, 0.12], [0.8, 0, 0, 1, 0]]
    spectra = heights @ lines + 0.01 * np.exp(-energies / 4)
    phases = (gaussian_filter(rng.normal(size=(80, 80)), 5) > 0).astype(int)
    phases[60:, :20], phases[20:32, 30:42] = 3, 2
    rates = 150 * spectra / spectra.sum(axis=1)[:, None]
    return rng.poisson(rates[phases]).astype(np.uint8), phases == 2


# Each scene, the method that suits it, and the target for the mean spectral angle.
SCENES = {
    "Samson": (partial(real, "samson/Samson.mat", "samson/Samson_GT.mat"), "typical", 0.025),
    "Jasper Ridge": (
        partial(real, "jasper_ridge/jasperRidge2_R198.mat", "jasper_ridge/Jasper_GT.mat"),
        "typical",
        0.045,
    ),
    "Patches": (partial(patches, 6), "pure", 0.006),
    "Urban's abundances": (urban, "pure", 0.013),
    "Raman counts": (partial(raman, 1), "pure", 0.009),
    "Blends": (partial(blended, 5, 0), "facets", 0.015),
    "Blends with shade": (partial(blended, 4, 0.25), "facets", 0.025),
    "Raman counts of blends": (partial(raman, 0.7), "facets", 0.010),
}
