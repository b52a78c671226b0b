"""The default endmembers, their fractions, and the MCR-ALS that starts from them."""

import numpy as np
import pytest
import scipy.io
import scipy.optimize

import gpucube
from benchmarks import mixtures
from gpucube import MCRALS, NNLS, VCA, Cube, Endmembers
from gpucube.synthetic import match_spectra, scene
from gpucube.unmixing.facets import Facets
from tests import support
from tests.support import angles, assert_close

CUBE, SPECTRA, AMOUNTS = scene(60, 40, 3)


def blends(seed=0, noise=0.005, shade=0.0, n_pixels=3000):
    rng = np.random.default_rng(seed)
    shares = mixtures.shares_up_to(0.7, 3, rng)[:n_pixels]
    light = np.exp(shade * rng.standard_normal((n_pixels, 1)))
    return shares * light @ SPECTRA + rng.normal(0, noise, (n_pixels, 40)), shares, light[:, 0]


@pytest.mark.parametrize("name", mixtures.SCENES)
def test_each_scene_gets_its_method_and_meets_its_target(name):
    support.data("")
    make, method, target = mixtures.SCENES[name]
    pixels, truth = make(seed=11)
    model = Endmembers(len(truth), random_state=0).fit(pixels)
    error = angles(model.endmembers_, truth).mean()
    assert (model.method_, error < target) == (method, True)
    assert error / 4 < model.uncertainty_.mean() < 4 * error
    resolved = MCRALS(len(truth), random_state=0).fit(pixels)
    assert angles(resolved.components_, truth).mean() < 1.5 * target
    assert resolved.stop_reason_ == "noise"


@pytest.mark.parametrize(
    ("name", "reference", "most"),
    [("samson", "samson/Samson_GT.mat", 0.035), ("jasper", "jasper_ridge/Jasper_GT.mat", 0.05)],
)
def test_fractions_of_real_scenes(name, reference, most):
    cube, truth = support.reference_scene(name)
    model = Endmembers(random_state=0)
    fractions = model.fit_transform(cube)[..., match_spectra(model.endmembers_, truth)[0]]
    expected = scipy.io.loadmat(support.data(reference))["A"].T.reshape(fractions.shape, order="F")
    assert np.sqrt(np.mean((fractions - expected) ** 2)) < most


def test_sum_to_one_mixtures_get_the_constrained_fit(backend):
    model = Endmembers(3, random_state=0, backend=backend).fit(CUBE)
    assert (model.method_, model.sum_to_one_) == ("pure", True)
    assert_close(model.endmembers_, VCA(3, random_state=0).fit(CUBE).endmembers_)
    assert_close(model.transform(CUBE), NNLS(model.endmembers_, sum_to_one=True).transform(CUBE))


def test_shade_goes_to_the_brightness(backend):
    pixels, shares, light = blends(shade=0.25)
    model = Endmembers(3, random_state=0, backend=backend).fit(pixels)
    fractions, brightness, residual = model.unmix(pixels)
    assert (model.method_, model.sum_to_one_) == ("facets", False)
    assert np.abs(fractions[:, match_spectra(model.endmembers_, SPECTRA)[0]] - shares).mean() < 0.02
    assert np.corrcoef(brightness, light)[0, 1] > 0.995
    mixed = fractions * brightness[:, None] / model.peaks_ @ model.endmembers_
    assert_close(residual, np.linalg.norm(pixels - mixed, axis=1))
    for apart, together in ((model.brightness, brightness), (model.residual, residual)):
        assert_close(apart(pixels), together)
    assert_close(model.transform(pixels[:1] * [[0], [3]]), [[0, 0, 0], fractions[0]])


@pytest.mark.parametrize("factor", [1e-25, 1, 1e25])
@pytest.mark.parametrize("noise", [0, 0.005])
def test_facets_need_no_pure_pixel(noise, factor):
    pixels = (blends(noise=noise)[0] * factor).astype("f4")
    assert angles(Endmembers(3, random_state=0).fit(pixels).endmembers_, SPECTRA).max() < 0.01
    assert angles(VCA(3, random_state=0).fit(pixels).endmembers_, SPECTRA).mean() > 0.03


def test_the_likelihoods_gradient():
    rng = np.random.default_rng(0)
    facets = Facets(
        rng.exponential(size=(200, 3)) + rng.normal(0, 0.1, (200, 3)), np.eye(3), 0.01, 0.02
    )
    at = np.r_[np.eye(3).ravel() + rng.normal(0, 0.03, 9), 0.1, 0.3, 0.6]
    numeric = scipy.optimize.approx_fprime(at, lambda x: facets._cost(x)[0], 1e-7)
    assert_close(facets._cost(at)[1], numeric, 1e-4)


@pytest.mark.parametrize("method", ["pure", "typical", "facets"])
def test_a_rare_material_is_kept(method):
    rare = 0.5 + 0.4 * np.sin(np.arange(40))
    pixels = np.tile(blends()[0] if method == "facets" else CUBE.reshape(-1, 40), (4, 1))
    pixels[1001:1005] = rare + np.random.default_rng(0).normal(0, 0.005, (4, 40))
    found = Endmembers(4, method=method, random_state=0).fit(pixels).endmembers_
    assert angles(found, rare[None]) < 0.02


def test_a_rare_mineral_in_a_real_scene_is_kept():
    cube, truth = support.reference_scene("jasper")
    pixels, rare = np.array(cube), 2500 + 2400 * np.sin(np.arange(198) / 12)
    pixels[50:53, 70:75] = rare
    found = angles(Endmembers(5, random_state=0).fit(pixels).endmembers_, np.vstack([truth, rare]))
    assert (found[:4].mean() < 0.05, found[4] < 0.01) == (True, True)


def test_a_few_stray_pixels_do_not_bend_the_facets():
    pixels = blends()[0]
    pixels[[5, 900, 2000]] += (
        np.array([[0.25, -0.25, 0], [0, 0.3, -0.3], [-0.3, 0, 0.3]]) @ SPECTRA * 2
    )
    assert angles(Endmembers(3, random_state=0).fit(pixels).endmembers_, SPECTRA).mean() < 0.01


@pytest.mark.parametrize("kind", [Endmembers, MCRALS])
def test_counts_show_their_minor_phase(kind):
    cube, is_minor = mixtures.xray(seed=7)
    maps = (model := kind(random_state=0)).fit_transform(cube).reshape(-1, 4)
    assert max(np.corrcoef(own, is_minor.ravel())[0, 1] for own in maps.T) > 0.8
    assert_close(
        model.noise_**2 / np.median(model.noise_**2),
        (mean := cube.mean((0, 1))) / np.median(mean),
        0.01,
    )
    if kind is MCRALS:
        misfit = np.linalg.norm(
            cube - model.inverse_transform(maps.astype(float)).reshape(cube.shape)
        )
        assert model.lack_of_fit_ == pytest.approx(
            100 * misfit / np.linalg.norm(cube.astype(float)), 1e-4
        )


def uneven():
    rng = np.random.default_rng(1)
    noise = 0.01 * np.exp(1.5 * rng.standard_normal(40))
    return (AMOUNTS @ SPECTRA + noise * rng.standard_normal(CUBE.shape)).astype("f4"), noise


def test_uneven_noise_is_measured_and_weighted(backend):
    cube, noise = uneven()
    model = Endmembers(random_state=0, backend=backend).fit(Cube(cube * 8, scale=0.125))
    assert model.n_endmembers_ == gpucube.estimate_rank(cube) == 3
    assert np.median(np.abs(np.log(model.noise_ * np.median(noise) / noise))) < 0.1
    fractions = model.transform(cube)[..., match_spectra(model.endmembers_, SPECTRA)[0]]
    plain = NNLS(SPECTRA, sum_to_one=True).transform(cube)
    assert np.abs(fractions - AMOUNTS).mean() < np.abs(plain - AMOUNTS).mean() / 3


def test_pca_weights_by_noise_on_request():
    cube, clean = uneven()[0], AMOUNTS @ SPECTRA
    plain, weighted = (gpucube.PCA(2, standardize=how).fit(cube) for how in (False, "noise"))
    errors = [np.std(p.inverse_transform(p.transform(cube)) - clean) for p in (plain, weighted)]
    assert errors[1] < errors[0] / 5


@pytest.mark.parametrize("pixels", [blends()[0], uneven()[0]], ids=["facets", "weighted"])
def test_dask_lists_and_saved_models_agree(pixels, tmp_path):
    support.need_dask()
    model = Endmembers(3, random_state=0).fit(pixels)
    model.save(tmp_path / "model.npz")
    assert np.array_equal(gpucube.apply(tmp_path / "model.npz", pixels), model.transform(pixels))
    blocks = support.module("dask.array").from_array(pixels, {0: len(pixels) // 3})
    for given in (blocks, [pixels[:20], pixels[20:]]):
        found = Endmembers(3, random_state=0).fit(given).endmembers_
        assert angles(found, model.endmembers_).max() < 2e-3


def test_plain_als_is_there_on_request():
    held, plain = (MCRALS(3, tol=tol, random_state=0).fit(CUBE) for tol in (None, 1e-5))
    assert (held.stop_reason_, plain.stop_reason_) == ("noise", "tol")
    assert plain.lack_of_fit_ < held.lack_of_fit_ < 1.02 * plain.lack_of_fit_


def test_one_component_too_many_spoils_no_other():
    pixels, truth = mixtures.raman(0.7, seed=0)
    model = Endmembers(5, random_state=0).fit(pixels[:3000])
    assert angles(model.endmembers_, truth).max() < 0.02
    assert model.uncertainty_[-1] > 1
    assert len(MCRALS(5, random_state=0).fit(pixels[:3000]).dead_components_) == 1


@pytest.mark.parametrize("seed", range(8))
def test_rounding_is_no_variation(seed):
    rng = np.random.default_rng(seed)
    pixels = np.vstack([np.eye(3), rng.dirichlet([1] * 3, 600)]) @ (
        truth := SPECTRA + rng.random(40)
    )
    assert angles(Endmembers(3, random_state=0).fit(pixels).endmembers_, truth).max() < 2e-3


@pytest.mark.parametrize(("dark_level", "read_noise"), [(1, 0), (0, 0.05)])
def test_counts_with_a_dark_level_or_read_noise(dark_level, read_noise):
    cube, is_minor = mixtures.xray(seed=2)
    cube = cube + np.random.default_rng(0).normal(dark_level, read_noise, cube.shape)
    maps = Endmembers(random_state=0).fit_transform(cube).reshape(-1, 4)
    assert max(np.corrcoef(own, is_minor.ravel())[0, 1] for own in maps.T) > 0.8


def test_a_dark_ground_bends_no_facet():
    pixels = np.vstack([blends()[0], np.random.default_rng(1).normal(0, 0.01, (1000, 40))])
    assert angles(Endmembers(3, random_state=0).fit(pixels).endmembers_, SPECTRA).max() < 0.01


def test_a_known_spectrum_that_the_data_lack_is_one_more_component():
    known = gpucube.Constraints(known={0: 0.5 + 0.4 * np.sin(np.arange(40))})
    model = MCRALS(spectra=known, random_state=0).fit(CUBE)
    assert model.n_components_ == 4
    assert model.lack_of_fit_ < 1.05 * MCRALS(random_state=0).fit(CUBE).lack_of_fit_
