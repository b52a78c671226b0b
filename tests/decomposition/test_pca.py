import numpy as np
import pytest
from sklearn import decomposition, preprocessing

from gpucube import PCA, Cube, InputError
from gpucube.synthetic import scene
from tests import support
from tests.support import assert_close

ATTRIBUTES = ["components_", "mean_", "explained_variance_", "explained_variance_ratio_"]
ATTRIBUTES += ["singular_values_", "noise_variance_", "n_components_", "n_samples_"]


def table(n_pixels, n_bands):
    rng = np.random.default_rng(0)
    return (
        rng.normal(size=(n_pixels, n_bands))
        * 0.8 ** np.arange(n_bands)
        @ rng.random((n_bands,) * 2)
        + 5
    )


@pytest.mark.parametrize("shape", [(300, 12), (9, 30)], ids=["tall", "wide"])
@pytest.mark.parametrize(("n_components", "whiten"), [(2, False), (5, True), (0.99, False)])
def test_it_matches_scikit_learn(backend, shape, n_components, whiten):
    X = table(*shape)
    ours = PCA(n_components, whiten=whiten, backend=backend).fit(X)
    theirs = decomposition.PCA(n_components, whiten=whiten, svd_solver="full").fit(X)
    for name in ATTRIBUTES:
        assert_close(getattr(ours, name), getattr(theirs, name), 1e-9)
    scores = theirs.transform(X)
    assert_close(ours.transform(X), scores, 1e-9)
    assert_close(ours.inverse_transform(scores), theirs.inverse_transform(scores), 1e-9)
    # Whitening does not change the model of the data, though scikit-learn's density does change.
    density = theirs.set_params(whiten=False)
    assert_close(ours.score_samples(X), density.score_samples(X), 1e-8)
    assert ours.score(X) == pytest.approx(density.score(X))


def test_all_components_give_the_gaussian_density(backend):
    X = table(200, 5)
    expected = decomposition.PCA().fit(X).score_samples(X)
    assert_close(PCA(backend=backend).fit(X).score_samples(X), expected, 1e-8)


@pytest.mark.parametrize("integers", [False, True])
def test_eigenvalues_on_the_benchmark_scene(backend, integers):
    cube = scene(60 if support.is_slow(backend) else 700).cube
    cube = (cube * 10000).clip(0).astype("u2") if integers else cube
    expected = np.linalg.eigvalsh(np.cov(cube.reshape(-1, 224).T))[::-1][:12]
    found = PCA(12, backend=backend).fit(cube).explained_variance_
    np.testing.assert_allclose(found, expected, rtol=1e-4 if support.is_slow(backend) else 1e-5)


@pytest.mark.parametrize(("dtype", "offset"), [("f4", 30000), ("i4", 2_000_000_000)])
def test_a_large_offset_costs_no_precision(backend, dtype, offset):
    pca = PCA(1, backend=backend).fit((np.array([[3, 0], [0, 3]]) + offset).astype(dtype))
    assert_close(np.abs(pca.components_), [[0.5**0.5] * 2])
    assert pca.components_.prod() < 0
    assert pca.explained_variance_ == pytest.approx(9)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("n_pixels", "n_bands", "offset"), [(2000, 40, 0), (2000, 12, 3e4), (15, 40, 0)]
)
def test_whitened_null_components_are_zero(backend, dtype, n_pixels, n_bands, offset):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(n_pixels, 3)) @ rng.normal(size=(3, n_bands)) + offset).astype(dtype)
    pca = PCA(10, whiten=True, backend=backend)
    scores = pca.fit_transform(X)
    assert_close(scores[:, :3].std(axis=0, ddof=1), np.ones(3), 1e-3)
    assert not scores[:, 3:].any()
    assert_close(pca.inverse_transform(scores), X)
    assert np.isfinite(pca.score_samples(X)).all()


def test_whitening_keeps_weak_components_that_are_real(backend):
    X = support.mixture(3000, 40, 3, snr_db=55)[0]
    scores = PCA(whiten=True, backend=backend).fit_transform(X)
    assert_close(scores.std(axis=0), np.ones(40), 0.05)


def test_standardizing_equals_a_scaler_first(backend):
    X = table(300, 8) * np.logspace(-12, 12, 8)
    X[:, 2] = 7
    scaler = preprocessing.StandardScaler()
    theirs = decomposition.PCA(3).fit(scaler.fit_transform(X))
    ours = PCA(3, standardize=True, backend=backend).fit(X.astype("f4"))
    scores = theirs.transform(scaler.transform(X))
    assert_close(ours.transform(X), scores, 1e-4)
    restored = scaler.inverse_transform(theirs.inverse_transform(scores))
    np.testing.assert_allclose(ours.inverse_transform(scores), restored, rtol=1e-3)
    in_original_units = theirs.score_samples(scaler.transform(X)) - np.log(scaler.scale_).sum()
    assert_close(ours.score_samples(X), in_original_units, 1e-3)


def test_partial_fits_equal_one_fit(backend):
    X = table(200, 20)
    X[:, 3] = X[50:60] = np.nan
    pca, whole = PCA(3, backend=backend), PCA(3).fit(X)
    for batch in np.split(X, [4, 9, 10, 50, 60, 150]):
        pca.partial_fit(batch)
    for name in [*ATTRIBUTES, "n_excluded_"]:
        assert_close(getattr(pca, name), getattr(whole, name), 1e-9)
    assert np.isnan(pca.inverse_transform(np.ones((1, 3)))).tolist() == [
        [b == 3 for b in range(20)]
    ]


def test_more_bands_than_pixels_in_a_real_scan(backend):
    X = support.raman_table("layers")
    expected = decomposition.PCA(6, svd_solver="full").fit_transform(X)
    assert_close(PCA(6, backend=backend, memory_limit="30MB").fit_transform(X), expected, 1e-8)


@pytest.mark.parametrize(("fill", "share"), [(0, 0.02), (0, 0.5), (0, 0.99), (-99, 0.5)])
def test_copies_of_one_spectrum_cost_no_precision(backend, fill, share):
    X = support.mixture(10_000, 40, 4, 35)[0]
    X[: int(share * len(X))] = fill
    expected = np.linalg.eigvalsh(np.cov(X.T))[::-1][:8]
    np.testing.assert_allclose(PCA(8, backend=backend).fit(X).explained_variance_, expected, 3e-4)


def test_long_integers_keep_their_small_variations(backend):
    X = (np.random.default_rng(0).normal(size=(500, 6)) * 30 + 2e9).astype("i4")
    assert_close(PCA(whiten=True, backend=backend).fit_transform(X).std(axis=0, ddof=1), np.ones(6))


def test_a_reconstruction_on_disk_keeps_the_spectral_axis(tmp_path):
    cube = Cube(table(30, 4), [4, 5, 6.5, 7], good_bands=[1, 0, 1, 1], wavelength_units="µm")
    pca = PCA(2).fit(cube)
    stored = pca.inverse_transform(pca.transform(cube), out=tmp_path / "a.hdr")
    for name in ("wavelengths", "wavelength_units", "good_bands"):
        assert np.array_equal(getattr(stored, name), getattr(cube, name))


def test_the_score_is_the_mean_over_all_tiles(backend):
    table = np.random.default_rng(0).normal(size=(900, 6)) * np.linspace(1, 9, 900)[:, None]
    model = PCA(2, backend=backend, memory_limit=50_000).fit(table)
    assert model.score(table) == pytest.approx(model.score_samples(table).mean())


@pytest.mark.parametrize("top", [[9, 8, 7, 6], [9, 9, 9, 6], [9, 8, 0, 0], []])
def test_few_eigenvalues_of_many_are_exact_even_if_they_repeat(top):
    from gpucube.engine.eigen import leading

    rng = np.random.default_rng(0)
    values = rng.uniform(0.5, 1, 600) * (0 not in top)
    values[: len(top)] = top
    turn = np.linalg.qr(rng.normal(size=(600, 600)))[0]
    square = (turn * values) @ turn.T
    found, vectors = leading(square, 3)
    np.testing.assert_allclose(found, np.sort(values)[:-4:-1], atol=1e-12)
    np.testing.assert_allclose(square @ vectors, vectors * found, atol=1e-11)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(3), atol=1e-12)


@pytest.mark.parametrize("far", [-9999, 65535, 300])
def test_a_far_pixel_leaves_the_later_components_exact(backend, far):
    table = support.mixture(1600, 30, 4, 30)[0]
    table[100] = far
    model = PCA(6, backend=backend).fit(table)
    exact = np.linalg.eigvalsh(np.cov(table.astype(float).T))[::-1][:6]
    np.testing.assert_allclose(model.explained_variance_, exact, 1e-3)


def test_a_pixel_too_far_for_float64_is_refused(backend):
    table = support.mixture(1600, 30, 4, 30)[0]
    table[100] = 1e15
    with pytest.raises(InputError, match="fill values"):
        PCA(6, backend=backend).fit(table)
