"""The rules of tests/engine/test_rules.py, for a method that labels and does not transform."""

import pickle
import re
import tracemalloc

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import gpucube
from gpucube import HDBSCAN, Cube
from gpucube.synthetic import scene
from tests import support
from tests.emulator import memory
from tests.support import LAYOUTS, assert_close

_RANDOM = np.random.default_rng(0)
CUBE = (
    scene(20, 21, 3).endmembers[_RANDOM.integers(3, size=(11, 13))]
    + 0.02 * _RANDOM.standard_t(3, size=(11, 13, 21))
).astype("f4")


@pytest.fixture(params=[{"n_components": None}, {"n_components": 4}, {"max_samples": 70}], ids=str)
def method(request, backend):
    fixed = {"cluster_selection_method": "leaf", "random_state": 0, "backend": backend}
    return lambda **options: HDBSCAN(8, 4, **fixed, **request.param, **options)


def same(found, expected, where=...):
    assert expected.n_clusters_ >= 3
    assert np.array_equal(found.labels_[where].ravel(), expected.labels_.ravel())
    assert_close(found.outlier_scores_[where].ravel(), expected.outlier_scores_.ravel(), 3e-4)


@pytest.mark.parametrize("fill", [np.nan, -9999])
def test_a_border_of_no_data_and_one_infinite_value(method, fill):
    framed = np.pad(CUBE, ((3, 2), (1, 4), (0, 0)), constant_values=fill)
    framed[0, 0], framed[0, 0, 5] = CUBE[0, 0], np.inf
    model, inner = method().fit(Cube(framed, nodata=-9999)), method().fit(CUBE)
    same(model, inner, np.s_[3:-2, 1:-4])
    assert_close(model.cluster_centers_, inner.cluster_centers_)
    assert np.sum(model.labels_ == -2) == model.n_excluded_ == 145
    for values in (model.probabilities_, model.outlier_scores_):
        assert np.array_equal(np.isnan(values), model.labels_ == -2)


@pytest.mark.parametrize(("order", "limit"), [("C", 100_000), ("F", 60_000)])
def test_a_mask_hides_huge_values(method, order, limit):
    valid = np.ones((11, 13), bool)
    valid[:2] = valid[:, :1] = False
    hidden = np.where(valid[..., None], CUBE, 1e6).astype("f4", order=order)
    model = method(memory_limit=limit).fit(Cube(hidden, valid=valid))
    same(model, method().fit(CUBE[valid]), valid)
    assert (model.labels_[~valid] == -2).all()


def test_bands_without_values_are_left_out(method):
    good = ~np.isin(np.arange(21), [0, 14, 15, 16, 17, 20])
    model = method().fit(Cube(np.where(good, CUBE, -32768), nodata=-32768))
    same(model, method().fit(CUBE[..., good]))
    assert (np.isnan(model.cluster_centers_) == ~good).all()


def test_a_wholly_masked_tile(method, monkeypatch):
    cube = Cube(np.vstack([*CUBE, *CUBE + 0.01])[:257], valid=np.arange(257) // 64 != 1)
    expected = method().fit(cube)
    monkeypatch.setattr(
        "gpucube.engine.budget.Budget.plan", lambda *_: gpucube.engine.budget.Plan(64, 2)
    )
    same(method().fit(cube), expected)


def test_a_fitted_model_infers_nothing_from_a_frame(method):
    model, frame = method().fit(CUBE), CUBE[:2] + np.float32(0.01)
    assert np.array_equal(model.predict(frame[1:, 5:9]), model.predict(frame)[1:, 5:9])
    assert np.array_equal(model.predict(frame.astype("f8")), model.predict(frame))
    frame[..., 4] = np.nan
    with pytest.warns(RuntimeWarning, match="Band 4"):
        assert (model.predict(frame, fill_noise=True) == -2).all()


def test_unusable_input_gets_a_clear_error(method):
    huge = CUBE.copy()
    huge[0, :3] = -1e30
    for cube, message in [
        (CUBE * np.nan, "No pixel is valid"),
        (CUBE[0, :3], "n_samples=3"),
        (huge, "name them with nodata"),
    ]:
        with pytest.raises(gpucube.InputError, match=message):
            method().set_params(max_samples=None).fit(cube)
    with pytest.raises(gpucube.InputError, match="20 features, but HDBSCAN is expecting 21"):
        method().fit(CUBE).predict(CUBE[..., 1:])


@pytest.mark.parametrize("value", [0, 0.3])
def test_a_constant_cube_is_noise_or_one_cluster(method, value):
    cube = np.full((9, 9, 21), value, "f4")
    model = method().fit(cube)
    assert (model.labels_ == -1).all()
    assert not model.outlier_scores_.any()
    model.reselect(cube, cluster_selection_method="eom", allow_single_cluster=True)
    assert not model.labels_.any()
    assert_close(model.cluster_centers_, cube[0, :1])


@pytest.mark.parametrize("factor", [1e-25, 1e25])
def test_results_scale_as_their_units_do(method, factor):
    model = method(cluster_selection_epsilon=0.01 * factor).fit(CUBE * np.float32(factor))
    expected = method(cluster_selection_epsilon=0.01).fit(CUBE)
    same(model, expected)
    assert_close(model.cluster_centers_ / factor, expected.cluster_centers_)
    assert np.array_equal(model.dbscan_clustering(0.1 * factor), expected.dbscan_clustering(0.1))


def test_the_files_scale_is_applied(method):
    scale, offset = np.linspace(1e-4, 2e-4, 21), np.linspace(-0.2, 0.1, 21)
    cube = Cube(((CUBE - offset) / scale).astype("i2"), scale=scale, offset=offset)
    same(method().fit(cube), method().fit(np.asarray(cube)))


@pytest.mark.parametrize(
    ("layout", "dtype"), list(zip(LAYOUTS, [">u2", "i4", ">f4", "f8", "u2", "f4"], strict=True))
)
def test_any_dtype_and_layout(method, layout, dtype):
    counts = np.rint(CUBE.clip(0) * 3000)
    same(method().fit(LAYOUTS[layout](counts.astype(dtype))), method().fit(counts))


def test_the_same_bits_whatever_the_threads(method, backend):
    cube = CUBE if support.is_slow(backend) else scene(90, 21, 3).cube
    first = method(n_jobs=1).fit(cube)
    for _ in range(1 if support.is_slow(backend) else 9):
        assert pickle.dumps(method(n_jobs=5).fit(cube).set_params(n_jobs=1)) == pickle.dumps(first)


def test_models_clone_pickle_and_chain(method):
    model = method().fit(CUBE)
    copy = pickle.loads(pickle.dumps(model)).set_params(backend="numpy")
    assert np.array_equal(copy.predict(CUBE), model.labels_)
    chain = make_pipeline(gpucube.PCA(5), clone(model))
    assert np.array_equal(chain.fit_predict(Cube(CUBE)), chain.predict(Cube(CUBE)))


def test_more_bands_than_pixels(backend):
    table = np.repeat(CUBE[:3].reshape(-1, 21), 40, axis=1)
    for n_components in ("auto", None):
        assert HDBSCAN(n_components=n_components, backend=backend).fit(table).n_clusters_ == 3


def test_device_input_gives_device_results(cupy):
    expected = HDBSCAN(8, max_samples=99, random_state=0, backend="cupy").fit(CUBE)
    resident = cupy.asarray(CUBE)
    model = clone(expected).fit(resident).reselect(resident, min_cluster_size=8)
    for name in ("labels_", "probabilities_", "outlier_scores_"):
        assert np.array_equal(getattr(model, name).get(), getattr(expected, name))
    assert np.array_equal(model.predict(resident).get(), expected.labels_)
    assert np.array_equal(model.dbscan_clustering(0.1).get(), expected.dbscan_clustering(0.1))


def peak_of(call, backend):
    before = memory.usage.peak = memory.usage.now
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak if backend == "numpy" else memory.usage.peak - before


@pytest.mark.parametrize("n_components", [3, 16])
def test_a_file_ten_times_the_limit_needs_the_sample_that_the_error_names(
    backend, n_components, tmp_path, device_memory
):
    side, bands = (36, 120) if support.is_slow(backend) else (300, 120)
    cube = scene(side, bands, 3).cube
    np.save(tmp_path / "bsq.npy", np.ascontiguousarray(cube.transpose(2, 0, 1)))
    stored, limit = gpucube.open(tmp_path / "bsq.npy", band_axis=0), cube.nbytes // 10
    model = HDBSCAN(0.02, 5, n_components=n_components, random_state=0, backend=backend)
    with pytest.raises(gpucube.MemoryLimitError, match="max_samples") as raised:
        clone(model).set_params(memory_limit=limit).fit(stored)
    model.set_params(max_samples=int(re.search(r"\d+", str(raised.value))[0]))
    expected = model.fit_predict(cube)
    peak = peak_of(lambda: model.set_params(memory_limit=limit, n_jobs=16).fit(stored), backend)
    results = 20 * side**2 if backend == "numpy" else 4 * 8 * 128**2  # or the covariance's tables
    assert peak < limit + results
    assert np.mean(model.labels_ == expected) > 0.999


@pytest.mark.slow
def test_many_neighbours_take_little_memory(backend, device_memory):
    n_points, size = (400, 90) if support.is_slow(backend) else (200_000, 5000)
    points = np.random.default_rng(0).normal(size=(n_points, 8)).astype("f4") * 0.5 ** np.arange(
        8, dtype="f4"
    )
    points[::2, 0] += 30
    model = HDBSCAN(size, backend=backend)
    model.fit(points[: 2 * size])  # compiling takes memory too
    assert peak_of(lambda: model.fit(points), backend) < 300 * n_points
    assert (model.n_clusters_, model.min_samples_) == (2, size)
