import numpy as np
import pytest
import scipy.io
import scipy.optimize

from gpucube import NNLS, Cube
from gpucube.synthetic import scene
from tests import support
from tests.support import assert_close


def scipy_nnls(endmembers, pixels):
    matrix = np.asarray(endmembers, float).T
    return np.array(
        [scipy.optimize.nnls(matrix, x.astype(float), maxiter=10_000)[0] for x in pixels]
    )


def assert_optimal(endmembers, pixels, found, sum_to_one, tolerance):
    """No worse a residual than SciPy's, which meets a sum of one by a heavily weighted row."""
    endmembers, pixels = np.asarray(endmembers, float), np.asarray(pixels, float)
    assert (found >= 0).all()
    if sum_to_one:
        assert_close(found.sum(axis=1), np.ones(len(found)), 1e-6)
        best = np.empty(found.shape)
        for row, x in enumerate(pixels):
            weight = np.linalg.norm(endmembers - x, axis=1).min() + np.linalg.norm(x) or 1
            lifted = np.column_stack([endmembers - x, np.full(len(endmembers), weight)])
            best[row] = scipy_nnls(lifted, [np.append(0 * x, weight)])[0]
        best /= best.sum(axis=1, keepdims=True)
    else:
        best = scipy_nnls(endmembers, pixels)
    ours, theirs = (np.linalg.norm(pixels - a @ endmembers, axis=1) for a in (found, best))
    sizes = np.linalg.norm(pixels, axis=1) + best @ np.linalg.norm(endmembers, axis=1)
    if sum_to_one:  # an abundance is only known to the rounding of 1
        sizes += (
            np.linalg.norm(endmembers, axis=1).max() * np.finfo(found.dtype).eps / tolerance * 10
        )
    assert (ours - theirs <= tolerance * sizes).all(), np.max((ours - theirs) / sizes)


@pytest.mark.parametrize("factor", [1, 1e-12, 1e12])
def test_clipping_would_be_wrong(backend, factor):
    model = NNLS(np.array([[1, 0], [1, 1]]) * factor, backend=backend)
    abundances, residual = model.unmix(np.array([[1, 2]], "f4") * np.float32(factor))
    assert_close(abundances, [[0, 1.5]])
    assert_close(residual, [0.5**0.5 * factor])


def test_a_shade_endmember(backend):
    endmembers, pixel = [[0.2, 0.6, 0.4], [0, 0, 0]], np.array([[0.1, 0.3, 0.2]], "f4")
    assert_close(NNLS(endmembers, sum_to_one=True, backend=backend).transform(pixel), [[0.5, 0.5]])
    assert_close(NNLS(endmembers, backend=backend).transform(pixel), [[0.5, 0]])


@pytest.mark.parametrize("n_endmembers", [8, 20, 64])
def test_it_matches_scipy_on_the_benchmark_scene(backend, n_endmembers):
    side = 700 if n_endmembers == 8 and not support.is_slow(backend) else 100
    cube, endmembers, _ = scene(side, n_endmembers=n_endmembers)
    pixels = cube.reshape(-1, 224)[:: side * side // (100 if support.is_slow(backend) else 1500)]
    found = NNLS(endmembers, backend=backend).transform(pixels)
    np.testing.assert_allclose(found, scipy_nnls(endmembers, pixels), rtol=0, atol=1e-4)


def hard_problem(seed):
    rng = np.random.default_rng(seed)
    n_endmembers, n_bands = rng.choice([1, 2, 3, 6, 10, 11, 35]), rng.choice([1, 3, 9, 40])
    endmembers = rng.random((n_endmembers, n_bands)) - rng.choice([0, 0.5, -20])
    if rng.random() < 0.4:
        endmembers *= 10 ** rng.uniform(-2.5, 2.5, (n_endmembers, 1))
    if rng.random() < 0.5:
        endmembers[-1] = endmembers[0] * (
            1 + rng.choice([0, 1e-7, 1e-5, 1e-3]) * rng.normal(size=n_bands)
        )
    if rng.random() < 0.2:
        endmembers[n_endmembers // 2] = 0
    endmembers = endmembers.astype("f4")
    clean = rng.dirichlet(np.full(n_endmembers, 0.1), 12) @ endmembers
    rough = clean * (1 + rng.normal(size=clean.shape) * 10 ** rng.uniform(-4, 0, (12, 1)))
    return endmembers, np.vstack([clean[:4], rough, endmembers[:2], -clean[:1], 0 * clean[:1]])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("sum_to_one", [False, True])
def test_ill_posed_problems_get_the_optimal_residual(backend, sum_to_one, dtype):
    for seed in range(40 if support.is_slow(backend) else 300):
        endmembers, pixels = hard_problem(seed)
        pixels = pixels.astype(dtype)
        found = NNLS(endmembers, sum_to_one=sum_to_one, backend=backend).transform(pixels)
        assert_optimal(endmembers, pixels, found, sum_to_one, 1e-5 if dtype == "f4" else 1e-6)


@pytest.mark.parametrize("sum_to_one", [False, True])
def test_a_library_of_more_spectra_than_bands(backend, sum_to_one):
    library = scipy.io.loadmat(support.data("usgs_library/USGS_1995_Library.mat"))["datalib"][
        :, 3:
    ].T
    rng = np.random.default_rng(0)
    pixels = support.noisy(rng.dirichlet(np.full(498, 0.01), 6) @ library, 35, rng).astype("f4")
    found = NNLS(library, sum_to_one=sum_to_one, backend=backend).transform(pixels)
    assert_optimal(library, pixels, found, sum_to_one, 1e-6)


@pytest.mark.parametrize("sum_to_one", [False, True])
def test_the_residual_map(backend, sum_to_one):
    cube, endmembers, _ = scene(12, 21, 4)
    cube[2, 3, 7] = endmembers[1, 20] = np.nan
    good = np.arange(21) > 0
    model = NNLS(endmembers, sum_to_one=sum_to_one, backend=backend)
    abundances, residual = model.unmix(Cube(cube, good_bands=good))
    assert_close(
        residual, np.linalg.norm((cube - abundances @ endmembers)[..., 1:20], axis=-1), 1e-4
    )
    np.testing.assert_array_equal(model.transform(Cube(cube, good_bands=good)), abundances)
    np.testing.assert_array_equal(model.residual(Cube(cube, good_bands=good)), residual)


def test_endmembers_in_other_units_than_the_cube(backend):
    cube, endmembers, _ = scene(8, 21, 4)
    expected = NNLS(endmembers).unmix(cube)
    found = NNLS(endmembers, backend=backend).unmix(cube * np.float32(1e-25))
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours * 1e25, theirs, 1e-4)


def test_the_published_abundances_of_jasper_ridge(backend):
    cube, endmembers = support.reference_scene("jasper")
    found = NNLS(endmembers / endmembers.max(axis=1, keepdims=True), backend=backend).transform(
        cube
    )
    published = scipy.io.loadmat(support.data("jasper_ridge/Jasper_GT.mat"))["A"]
    published = published.T.reshape(100, 100, 4, order="F")
    assert np.sqrt(np.mean((found / found.sum(axis=-1, keepdims=True) - published) ** 2)) < 0.006
