import numpy as np
import pytest
import scipy.io
import scipy.ndimage
import scipy.signal

import gpucube
from gpucube import estimate_rank
from gpucube.synthetic import scene
from tests import support


@pytest.mark.parametrize("snr_db", [25, 40, None])
@pytest.mark.parametrize("n_materials", [1, 2, 4, 9, 15])
def test_the_true_count_of_mixtures(n_materials, snr_db):
    for seed, (n_pixels, n_bands) in enumerate([(5000, 60), (400, 120), (150, 900)]):
        X = support.mixture(n_pixels, n_bands, n_materials, snr_db, seed)[0]
        assert estimate_rank(X) == n_materials


@pytest.mark.parametrize(
    "kind",
    ["shaded", "coloured noise", "shot noise", "noisy bands", "constant bands", "repeated rows"],
)
def test_the_true_count_in_harder_scenes(backend, kind):
    rng = np.random.default_rng(0)
    clean = support.mixture(40 if kind == "repeated rows" else 3000, 60, 5)[0]
    noise = rng.normal(size=clean.shape) * 0.005
    X = {
        "shaded": clean * rng.uniform(0.3, 1.2, (len(clean), 1)) + noise,
        "coloured noise": clean + noise * np.linspace(0.3, 2, 60),
        "shot noise": rng.poisson(clean * 5000),
        "noisy bands": clean + noise * np.where(np.arange(60) // 4 == 7, 4, 1),
        "constant bands": np.pad(clean + noise, ((0, 0), (70, 0))),
        "repeated rows": (clean + noise)[[*range(40), 3]],
    }[kind]
    assert estimate_rank(X.astype("f4"), backend=backend) == 5


def test_cubes_without_structure_hold_one_material():
    assert estimate_rank(np.zeros((50, 8))) == 1
    assert estimate_rank(np.ones((1, 8))) == 1
    assert estimate_rank(np.random.default_rng(0).normal(size=(2000, 30))) == 1


def test_real_scenes(backend):
    assert 3 <= estimate_rank(support.reference_scene("samson")[0], backend=backend) <= 5
    assert 4 <= estimate_rank(support.reference_scene("jasper")[0], backend=backend) <= 6
    assert estimate_rank(np.load(support.data("mcr_als/carbs.npz"))["D"], backend=backend) == 3
    assert 3 <= estimate_rank(support.raman_table("bladder"), backend=backend) <= 12
    runs = scipy.io.loadmat(support.data("mcr_als/als2004dataset.MAT"))["MATRIX"]
    assert estimate_rank(runs, backend=backend) == 4


def hysime_by_regression(X):
    noise = np.empty_like(X)
    for band in range(X.shape[1]):
        others = np.delete(X, band, axis=1)
        noise[:, band] = X[:, band] - others @ np.linalg.lstsq(others, X[:, band], None)[0]
    signal = (X - noise).T @ (X - noise) / len(X)
    axes = np.linalg.svd(signal)[0]
    noise_power = (noise**2).mean(axis=0) + signal.trace() / X.shape[1] / 1e5
    return np.sum(((X @ axes) ** 2).mean(axis=0) > 2 * noise_power @ axes**2)


@pytest.mark.parametrize("snr_db", [15, 25, 45])
def test_hysime_matches_band_by_band_regression(backend, snr_db):
    X = scene(40, 30, 7, snr_db).cube.reshape(-1, 30)
    expected = hysime_by_regression(X.astype("f8"))
    assert estimate_rank(X, "hysime", backend=backend) == expected
    assert estimate_rank(X * np.float32(1e-20), "hysime", backend=backend) == expected


def test_hysime_overcounts_samson_as_published():
    assert estimate_rank(support.reference_scene("samson")[0], "hysime") == 43


def test_hysime_needs_more_pixels_than_bands():
    with pytest.raises(gpucube.InputError, match="more valid pixels"):
        estimate_rank(np.eye(5, 9) + 1, "hysime")


@pytest.mark.parametrize("snr_db", [30, 40])
def test_white_noise_on_a_real_scene_adds_no_materials(snr_db):
    cube = np.asarray(support.reference_scene("jasper")[0])
    assert estimate_rank(support.noisy(cube, snr_db, np.random.default_rng(0))) == 4


@pytest.mark.parametrize("noise", [1e-3, 0])
@pytest.mark.parametrize("n_materials", [65, 120])
def test_many_materials(n_materials, noise):
    rng = np.random.default_rng(0)
    X = rng.dirichlet(np.full(n_materials, 0.2), 3000) @ rng.random((n_materials, 300))
    assert estimate_rank(X + rng.normal(0, noise, X.shape)) == n_materials


@pytest.mark.parametrize(("n_minerals", "snr_db"), [(20, 30), (30, 30), (50, 40)])
def test_minerals_that_fade_into_the_noise_count_while_they_stand_above_it(n_minerals, snr_db):
    rng = np.random.default_rng(0)
    library = scipy.io.loadmat(support.data("usgs_library/USGS_1995_Library.mat"))["datalib"]
    spectra = rng.permutation(library[:, 3:].T)[:n_minerals]
    clean = rng.dirichlet(np.full(n_minerals, 0.05), 10_000) @ spectra
    contrasts = np.linalg.eigvalsh(np.cov(clean.T)) * 10 ** (snr_db / 10) / np.mean(clean**2)
    found = estimate_rank(support.noisy(clean, snr_db, rng))
    assert np.sum(contrasts > 2) < found <= np.sum(contrasts > 0.1) + 1


@pytest.mark.parametrize("n_bands", [30, 200])
@pytest.mark.parametrize("change", ["Savitzky-Golay", "Gaussian", "resampling"])
def test_smoothed_noise_is_no_material(change, n_bands):
    X = scene(100, n_bands, 4).cube
    X = {
        "Savitzky-Golay": lambda: scipy.signal.savgol_filter(X, 11, 2),
        "Gaussian": lambda: scipy.ndimage.gaussian_filter1d(X, 3),
        "resampling": lambda: scipy.ndimage.zoom(X, (1, 1, 3), order=1),
    }[change]()
    assert estimate_rank(X) == 4


@pytest.mark.parametrize("deriv", [0, 1, 2])
@pytest.mark.parametrize(("n_bands", "window"), [(8, 5), (12, 7), (30, 25), (200, 5)])
def test_a_cube_that_gpucube_smooths_keeps_its_count(n_bands, window, deriv):
    cube = gpucube.Cube(scene(60, n_bands, 3).cube)
    smoothed = gpucube.preprocessing.SavitzkyGolay(window, 2, deriv).transform(cube)
    scaled = gpucube.preprocessing.Normalize().transform(smoothed)
    assert estimate_rank(smoothed) == estimate_rank([scaled[:20], scaled[20:]]) == 3
    assert gpucube.VCA(random_state=0).fit(smoothed).n_endmembers_ == 3


def test_offsets_that_a_derivative_removes_are_no_material():
    offsets = np.random.default_rng(0).random((60, 60, 1))
    cube = gpucube.Cube(scene(60, 100, 4).cube + offsets)
    derivative = gpucube.preprocessing.SavitzkyGolay(deriv=1).transform(cube)
    assert (estimate_rank(cube), estimate_rank(derivative)) == (5, 4)
