"""The cuML backend gives our results, under our parameters and rules."""

import subprocess
import sys

import numpy as np
import pytest

import gpucube
from gpucube import HDBSCAN, PCA, Cube, KMeans
from gpucube.synthetic import scene
from tests import support
from tests.emulator import memory, settings
from tests.support import assert_close

_SCENE = scene(20, 19, 3, 35)
STORED = np.pad(_SCENE.cube * 1e4 + 20000, ((2, 0), (0, 1), (1, 0)), constant_values=0)
CUBE = Cube(np.asfortranarray(STORED.astype("u2")), nodata=0, scale=1e-20)
WEIGHTS = np.random.default_rng(0).integers(0, 4, CUBE.shape[:-1])


def both(model, cuml, **options):
    """Fit on cuML and on the CPU."""
    handed = getattr(cuml, "fitted", [])
    handed.clear()
    found = type(model)(**model.get_params() | {"backend": "cuml"}).fit(CUBE, **options)
    assert found.backend_ == "cuml"
    assert not hasattr(cuml, "fitted") or {type(m).__name__ for m in handed} == {
        type(model).__name__
    }
    assert (found.n_excluded_, found.good_bands_[0]) == (62, False)
    return found, model.fit(CUBE, **options)


@pytest.mark.parametrize(
    "model", [PCA(2), PCA(0.9, whiten=True), PCA(2, standardize=True)], ids=str
)
def test_pca(cuml, model):
    found, expected = both(model, cuml)
    for name in ("mean_", "components_", "explained_variance_", "explained_variance_ratio_"):
        assert_close(getattr(found, name), getattr(expected, name), 1e-4)
    assert found.noise_variance_ == pytest.approx(expected.noise_variance_, rel=0.01, abs=0)
    assert_close(found.transform(CUBE), expected.transform(CUBE), 1e-4)


def test_pca_whitens_null_components_to_zero(cuml):
    table = support.mixture(500, 12, 4)[0]
    scores = PCA(10, whiten=True, backend="cuml").fit_transform(table)
    assert_close(scores.std(axis=0, ddof=1), [1] * 3 + [0] * 7, 1e-3)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("options", [{}, {"tol": 0}, {"init": "random", "n_init": 2}], ids=str)
def test_kmeans(cuml, options, weights):
    found, expected = both(KMeans(4, random_state=0, **options), cuml, sample_weight=weights)
    assert np.mean(found.labels_ == expected.labels_) > 0.99
    assert np.array_equal(found.predict(CUBE), found.labels_)
    assert_close(found.cluster_centers_, expected.cluster_centers_, 1e-3)
    assert found.inertia_ == pytest.approx(expected.inertia_, rel=1e-3, abs=0)


def test_kmeans_reseeds_an_empty_cluster(cuml):
    start = np.vstack([_SCENE.cube[0, ::10], np.full(19, 100)])
    assert len(np.unique(KMeans(3, init=start, backend="cuml").fit_predict(_SCENE.cube))) == 3


def test_kmeans_stops_by_our_tolerance(cuml):
    if not hasattr(cuml, "fitted"):
        pytest.skip("the real cuML also stops once the inertia hardly falls")
    for tol in (1e-3, 1e-2, 0.1):
        found, expected = both(KMeans(9, init="random", n_init=1, tol=tol, random_state=0), cuml)
        assert (found.n_iter_, cuml.fitted[0].n_runs) == (expected.n_iter_, 1)
    with pytest.warns(match="had not converged"):
        assert KMeans(9, max_iter=1, tol=0, backend="cuml").fit(CUBE).n_iter_ == 1


@pytest.mark.parametrize("model", [HDBSCAN(8), HDBSCAN(0.05, 2, n_components=None)], ids=str)
def test_hdbscan(cuml, model):
    found, expected = both(model, cuml)
    assert found.spanning_tree_weight_ == pytest.approx(
        expected.spanning_tree_weight_, rel=1e-3, abs=0
    )
    assert np.mean(found.labels_ == expected.labels_) > 0.99
    assert np.array_equal(found.predict(CUBE), found.labels_)


def test_the_other_methods_run_as_on_cupy_and_results_stay_on_the_device(cuml, cupy):
    resident = cupy.asarray(_SCENE.cube)
    for model in (gpucube.VCA(3, random_state=0), PCA(2), KMeans(2, random_state=0)):
        found = model.set_params(backend="cuml").fit_transform(resident).get()
        assert_close(found, model.set_params(backend="cupy").fit_transform(_SCENE.cube), 1e-3)


@pytest.mark.parametrize(
    "call",
    [
        lambda: KMeans(metric="cosine", backend="cuml").fit(CUBE),
        lambda: HDBSCAN(5, 1, backend="cuml").fit(CUBE),
        lambda: HDBSCAN(1025, backend="cuml").fit(np.zeros((1100, 1), "f4")),
        lambda: HDBSCAN(backend="cuml").fit(STORED.astype("f8")),
        lambda: PCA(backend="cuml").fit(STORED[..., 1:2]),
        lambda: PCA(backend="cuml").partial_fit(CUBE),
        lambda: PCA(backend="cuml", memory_limit="50kB").fit(CUBE),
        lambda: KMeans(backend="cuml", memory_limit="50kB").fit(CUBE),
        lambda: HDBSCAN(backend="cuml", memory_limit="150kB").fit(CUBE),
    ],
)
def test_what_cuml_lacks_or_cannot_hold_names_the_other_backend(cuml, call):
    with pytest.raises(gpucube.InputError, match='use backend="cupy"'):
        call()


def test_running_out_of_memory_in_cuml_names_the_other_backend(cuml, device_memory, monkeypatch):
    table = support.mixture(20_000, 12, 4)[0]
    monkeypatch.setattr(settings, "device_bytes", memory.usage.now + int(1.8 * table.nbytes))
    model = PCA(backend="cuml", memory_limit="1GB")
    monkeypatch.setattr("gpucube.backends.cupy.backend._tile_bytes", lambda _: 50_000)
    with pytest.raises(gpucube.MemoryLimitError, match='use backend="cupy"'):
        model.fit(table)


@pytest.mark.parametrize("installed", [True, False])
def test_importing_cuml_keeps_the_allocator_or_says_what_to_install(emulator, installed):
    setup = (
        "sys.path.insert(0, 'tests/emulator/rapids')" if installed else "sys.modules['cuml'] = None"
    )
    code = f"""
import sys, numpy, gpucube, tests.conftest, cupy
{setup}
gpucube.PCA(1, backend="cuml").fit(numpy.eye(3))
print(cupy.cuda.get_allocator())
"""
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, cwd=support.ROOT
    )
    assert done.stdout == "the pool\n" if installed else '"cuml12" or "cuml13"' in done.stderr
