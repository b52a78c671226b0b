"""MNF, SparsePCA, ICA, BandGroups and GaussianBasis, against peers and planted truth."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from sklearn import decomposition
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

import gpucube
from gpucube import ICA, MNF, BandGroups, Cube, GaussianBasis, InputError, SparsePCA
from gpucube.synthetic import scene
from tests import support
from tests.support import LAYOUTS, assert_close


def noisy_bands(side=40):
    """A scene whose bands differ in noise, and the same without it."""
    _, endmembers, amounts = scene(side, 12, 4)
    clean, rng = (amounts @ endmembers)[:, 3:], np.random.default_rng(0)
    noise = rng.normal(size=clean.shape) * np.geomspace(0.002, 0.2, 12)
    return (clean + noise).astype("f4"), clean


def same_signs(found, expected):
    axes = tuple(range(found.ndim - 1))
    return found * np.sign(np.sum(found * expected, axis=axes))


@pytest.mark.parametrize("direction", ["lowerright", "lowerleft", "right", "lower"])
@pytest.mark.parametrize(("limit", "layout"), [(None, "bsq"), (30_000, "fortran"), (90_000, "bil")])
def test_mnf_matches_spectral_python(direction, limit, layout):
    spectral, cube = support.module("spectral"), noisy_bands()[0]
    wide = cube.astype(float)
    peer = spectral.mnf(spectral.calc_stats(wide), spectral.noise_from_diffs(wide, direction))
    model = MNF(4, direction=direction, memory_limit=limit).fit(LAYOUTS[layout](cube))
    np.testing.assert_allclose(model.eigenvalues_, peer.napc.eigenvalues[:4].real, 1e-6)
    scores = peer.reduce(wide, num=4).real
    assert_close(same_signs(model.transform(cube), scores), scores)
    assert_close(model.denoise(cube), peer.denoise(wide, num=4).real)
    assert MNF(min_snr=2, direction=direction).fit(cube).n_components_ == peer.num_with_snr(2)


def test_mnf_denoises_better_than_pca():
    cube, clean = noisy_bands()
    model, pca = MNF(3).fit(cube), gpucube.PCA(3).fit(cube)
    denoised = model.denoise(cube)
    assert np.std(denoised - clean) < np.std(pca.inverse_transform(pca.transform(cube)) - clean) / 2
    assert_close(model.inverse_transform(model.transform(cube)), denoised)
    assert_close(model.residual(cube), np.linalg.norm(cube - denoised, axis=-1))


def test_mnf_pairs_no_pixels_across_holes_slices_or_cubes(backend):
    volume = noisy_bands(24)[0].reshape(2, 12, 21, 12)
    volume[0, 3, 4] = np.nan
    steps = (volume[:, 1:, 1:] - volume[:, :-1, :-1]).reshape(-1, 12)
    for given in (volume, list(volume)):
        noise = MNF(backend=backend).fit(given).noise_
        np.testing.assert_allclose(noise, np.nanstd(steps, axis=0, ddof=1) / 2**0.5, 1e-5)


def test_mnf_leaves_out_bands_that_add_nothing():
    cube = noisy_bands()[0]
    padded = np.dstack([cube, cube[..., :1] * 3, np.ones_like(cube[..., :1])])
    np.testing.assert_allclose(MNF().fit(padded).eigenvalues_, MNF().fit(cube).eigenvalues_, 1e-4)
    with pytest.raises(InputError, match="side by side"):
        MNF().fit(Cube(cube, valid=np.indices(cube.shape[:2])[0] % 2 == 0))


def planted_bands():
    rng, loadings = np.random.default_rng(0), np.zeros((3, 30))
    for k, bands in enumerate(([2, 3, 4], [11, 12, 20, 21], [27, 28])):
        loadings[k, bands] = 3 - 0.6 * k
    return rng.normal(size=(900, 3)) @ loadings + rng.normal(5, 0.5, (900, 30)), loadings != 0


def test_sparse_pca_finds_planted_bands():
    table, planted = planted_bands()
    assert ((SparsePCA(3).fit(table).components_ != 0) == planted).all()


def test_sparse_pca_matches_scikit_learn():
    table = planted_bands()[0]
    ours, peer = SparsePCA(3, alpha=1).fit(table), decomposition.SparsePCA(3, alpha=1).fit(table)
    assert_close(same_signs(ours.components_.T, peer.components_.T), peer.components_.T, 1e-3)
    assert_close(
        same_signs(ours.transform(table), peer.transform(table)), peer.transform(table), 1e-3
    )
    with pytest.warns(ConvergenceWarning):
        SparsePCA(3, max_iter=1).fit(table)


def test_the_sparsity_path_counts_bands_and_scores(backend):
    table, planted = planted_bands()
    table[0] = np.nan
    path = SparsePCA(3, backend=backend).path(table, [0, 0.1, 0.3, 1], bins=9)
    np.testing.assert_array_equal(path.kept, np.where(planted.any(axis=0), 0.75, 0.25))
    assert (np.diff(path.explained) <= 1e-12).all()
    assert path.explained[0] == pytest.approx(
        gpucube.PCA(3).fit(table).explained_variance_ratio_.sum()
    )
    scores, edges = SparsePCA(3).fit_transform(table)[1:, 2], path.edges[1, 2]
    counts = np.histogram(scores.clip(edges[0], edges[-1]), edges)[0]
    np.testing.assert_array_equal(path.histograms[1, 2], counts)


def planted_sources(count=3000):
    rng = np.random.default_rng(1)
    sources = np.c_[rng.laplace(size=count), rng.uniform(-2, 2, count), rng.exponential(size=count)]
    return sources @ rng.normal(size=(3, 14)) + rng.normal(9, 0.01, (count, 14)), sources


@pytest.mark.parametrize("fun", ["logcosh", "exp", "cube"])
@pytest.mark.parametrize("algorithm", ["parallel", "deflation"])
def test_ica_separates_sources_as_scikit_learn_does(backend, algorithm, fun):
    table, sources = planted_sources(1000)
    options = {"algorithm": algorithm, "fun": fun, "random_state": 0}
    ours, peer = ICA(3, backend=backend, **options), decomposition.FastICA(3, **options)
    found = ours.fit_transform(table)
    assert np.abs(np.corrcoef(sources.T, found.T)[:3, 3:]).max(axis=1).min() > 0.98
    assert_close(found, peer.fit_transform(table))
    assert_close(ours.mixing_, peer.mixing_)
    assert_close(ours.whitening_, peer.whitening_)
    assert ours.n_iter_ == peer.n_iter_


def test_ica_takes_no_rounding_for_a_source():
    sources = planted_sources()[1]
    table = (sources @ np.random.default_rng(0).normal(size=(3, 9))).astype("f4")
    assert ICA(random_state=0).fit(table).n_components_ == 3
    with pytest.raises(InputError, match="3 directions"):
        ICA(4).fit(table)


@pytest.mark.parametrize("seed", range(4))
def test_band_groups_are_recovered(seed):
    rng = np.random.default_rng(seed)
    fields = np.stack([gaussian_filter(rng.normal(size=(70, 90)), 4) for _ in range(4)], axis=-1)
    groups = rng.permutation(np.arange(24) % 4)
    cube = (fields / fields.std())[..., groups] + rng.normal(0, 0.3, (70, 90, 24))
    cube = cube * rng.uniform(0.5, 5, 24) + rng.normal(0, 9, 24)
    model = BandGroups(4).fit(cube)
    assert adjusted_rand_score(groups, model.groups_) == 1
    for k, axis in enumerate(model.components_):
        peer = decomposition.PCA(1).fit(cube.reshape(-1, 24)[:, model.groups_ == k])
        assert_close(axis[model.groups_ == k], peer.components_[0])
        assert not axis[model.groups_ != k].any()
    assert set(np.diff(BandGroups(6, contiguous=True).fit(cube).groups_)) == {0, 1}


def test_band_groups_need_scales_for_texture_and_barycentres_for_place():
    rng = np.random.default_rng(0)
    fine = rng.normal(size=(64, 64))
    coarse = np.kron(fine[:16, :16], np.ones((4, 4)))
    textures = np.dstack([fine, rng.permuted(coarse), coarse])  # the last two hold the same values
    near, far = (BandGroups(2, n_scales=n).fit(textures).distances_[1, 2] for n in (1, 3))
    assert far > 3 * near + 0.5
    ramp = np.indices((64, 64))[0] + fine
    places = np.dstack([ramp, ramp[::-1], ramp[:, ::-1], np.ones_like(ramp)])
    assert BandGroups(2).fit(places).groups_.tolist() == [0, 1, 0, -1]


def test_the_ica_axis_finds_what_the_first_principal_one_hides():
    rng = np.random.default_rng(0)
    spots = rng.random((50, 50, 1)) < 0.03
    cube = (
        rng.normal(size=(50, 50, 1)) * [3, 3, 3]
        + spots * [2, 0, -2]
        + rng.normal(0, 0.1, (50, 50, 3))
    )
    for axis, expected in (("pca", 0), ("ica", 1)):
        found = BandGroups(1, axis=axis).fit_transform(cube)
        assert abs(np.corrcoef(found.ravel(), spots.ravel())[0, 1]) == pytest.approx(
            expected, abs=0.1
        )


def test_gaussians_give_their_weights_back_on_an_uneven_descending_axis(backend):
    rng, axis = np.random.default_rng(0), np.geomspace(900, 400, 40)
    weights = rng.normal(size=(7, 9, 5))
    cube = weights @ np.exp(-0.5 * ((axis - np.arange(450, 900, 100)[:, None]) / 60) ** 2)
    model = GaussianBasis(5, span=(400, 900), backend=backend).fit(Cube(cube, axis))
    assert_close(model.transform(cube), weights, 1e-12)
    assert_close(model.inverse_transform(weights), cube, 1e-12)
    assert model.relative_error_ < 1e-12


def test_l1448_in_a_few_gaussians():
    support.module("astropy")
    cube = gpucube.open(support.data("radio/l1448_13co.fits"))
    values, errors = np.asarray(cube), []
    for count in (6, 9, 12):
        model = GaussianBasis(count).fit(cube)
        left = values - model.inverse_transform(model.transform(cube))
        errors.append(np.linalg.norm(left) / np.linalg.norm(values))
        assert model.relative_error_ == pytest.approx(errors[-1], 1e-4)
    assert 0.25 > errors[0] > errors[1] > errors[2]


@pytest.mark.parametrize("model", [MNF(3), SparsePCA(3, tol=1e-3), ICA(3, random_state=0)], ids=str)
def test_more_bands_than_pixels(model):
    found = model.fit_transform(support.raman_table("layers"))
    assert np.isfinite(found).all()
    assert np.ptp(found) > 0


def test_a_hot_pixel_moves_no_band():
    cube = scene(60, 30, 4).cube
    expected, cube[3, 3] = BandGroups().fit(cube).groups_, 999
    assert adjusted_rand_score(BandGroups().fit(cube).groups_, expected) > 0.9
