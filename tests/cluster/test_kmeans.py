import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

import gpucube
from gpucube import Cube, KMeans
from gpucube.synthetic import scene
from tests import support
from tests.support import assert_close

UNFINISHED = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def blobs(n_pixels, n_bands, n_blobs, spread=0.1, seed=0):
    rng = np.random.default_rng(seed)
    truth = np.arange(n_pixels) % n_blobs
    centres = rng.normal(size=(n_blobs, n_bands))
    return centres[truth] + rng.normal(size=(n_pixels, n_bands)) * spread, truth


@UNFINISHED
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("n_pixels", "n_bands", "n_clusters", "spread"),
    [(900, 3, 2, 1), (900, 15, 7, 1), (1500, 60, 20, None), (500, 40, 9, 5), (60, 4000, 3, 9)],
)
def test_it_follows_scikit_learn_step_for_step(
    backend, n_pixels, n_bands, n_clusters, spread, weighted
):
    X = (
        blobs(n_pixels, n_bands, 5, spread)[0]
        if spread
        else support.mixture(n_pixels, n_bands, 4, 30, dtype="f8")[0]
    )
    weights = np.random.default_rng(1).uniform(0, 50, n_pixels) if weighted else None
    for options in ({}, {"tol": 0}, {"max_iter": 2}, {"tol": 0.02}):
        ours = KMeans(n_clusters, init=X[-n_clusters:], backend=backend, **options)
        theirs = cluster.KMeans(n_clusters, init=X[-n_clusters:], **options)
        labels = ours.fit_predict(X, sample_weight=weights)
        assert np.array_equal(labels, theirs.fit_predict(X, sample_weight=weights))
        assert_close(ours.cluster_centers_, theirs.cluster_centers_, 1e-9)
        assert (ours.n_iter_, ours.inertia_) == (theirs.n_iter_, pytest.approx(theirs.inertia_))
    assert np.array_equal(ours.predict(X), labels)
    assert_close(ours.transform(X), theirs.transform(X), 1e-7)
    assert ours.score(X, sample_weight=weights) == pytest.approx(-ours.inertia_)


@UNFINISHED
def test_float32_differs_only_at_near_ties(backend):
    X = scene(50 if support.is_slow(backend) else 300).cube.reshape(-1, 224)
    start = X[:: len(X) // 16][:16]
    ours = KMeans(16, init=start, max_iter=1, backend=backend).fit(X)
    distances = cdist(X, ours.cluster_centers_, "sqeuclidean")
    assert (distances[np.arange(len(X)), ours.labels_] <= distances.min(axis=1) * (1 + 1e-5)).all()
    theirs = cluster.KMeans(16, init=start).fit(X.astype("f8"))
    assert ours.set_params(max_iter=300).fit(X).inertia_ == pytest.approx(theirs.inertia_, rel=1e-4)


@UNFINISHED
def test_a_thousand_clusters(backend):
    X = blobs(1300 if support.is_slow(backend) else 20_000, 20, 50, 0.5)[0]
    ours = KMeans(1024, init=X[:1024], max_iter=3, backend=backend).fit(X)
    assert np.array_equal(
        ours.labels_, cluster.KMeans(1024, init=X[:1024], max_iter=3).fit(X).labels_
    )


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_bounds_give_way_without_changing_a_bit(metric, monkeypatch):
    cube = scene(260, 40, 6).cube
    cube[:9] = np.nan
    model, found = KMeans(12, n_init=2, metric=metric, random_state=0), []
    for room in (1 << 30, 3 << 20, 0):
        monkeypatch.setattr("gpucube.engine.budget.Budget._room", room)
        model.fit(cube)
        found.append((model.labels_.tobytes(), model.cluster_centers_.tobytes(), model.inertia_))
    assert len(set(found)) == 1


def test_one_seed_gives_the_same_bits_ten_times(backend):
    X = blobs(700, 9, 6, 1)[0].astype("f4")
    fits = [KMeans(5, random_state=3, backend=backend).fit(X) for _ in range(10)]
    assert len({(fit.labels_.tobytes(), fit.cluster_centers_.tobytes()) for fit in fits}) == 1


def test_seeding_is_the_same_for_every_layout_and_limit():
    cube = scene(200, 20, 5).cube
    expected = KMeans(6, random_state=0).fit_predict(cube)
    found = KMeans(6, random_state=0, memory_limit="300kB").fit_predict(np.asfortranarray(cube))
    assert found.flags.c_contiguous
    assert np.mean(found != expected) < 1e-3


@pytest.mark.parametrize("far_group", [False, True])
def test_a_large_offset_costs_no_precision(backend, far_group):
    X = blobs(1200, 20, 6, 1)[0] * 5 + 30000
    if far_group:  # no one shift suits both
        X[1::2] -= 30000
    X = X.astype("f4")
    expected = KMeans(6, init=X[:6]).fit_predict(X.astype("f8"))
    assert np.array_equal(KMeans(6, init=X[:6], backend=backend).fit_predict(X), expected)


def test_an_empty_cluster_is_reseeded_as_in_scikit_learn(backend):
    X = blobs(400, 20, 4)[0]
    start = np.vstack([X[:3], X[:1] + 100])
    ours, theirs = (
        KMeans(4, init=start, backend=backend).fit(X),
        cluster.KMeans(4, init=start).fit(X),
    )
    assert_close(ours.cluster_centers_, theirs.cluster_centers_, 1e-9)
    several = KMeans(4, init=np.zeros((4, 20)), backend=backend, memory_limit="100kB").fit(X)
    assert len(np.unique(several.labels_)) == 4


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_fewer_distinct_spectra_than_clusters(backend, init, dtype):
    X, truth = blobs(300, 20, 3, spread=0)
    with pytest.warns(ConvergenceWarning, match="Only 3 distinct"):
        model = KMeans(5, init=init, tol=0, random_state=0, backend=backend).fit(X.astype(dtype))
    assert np.isfinite(model.cluster_centers_).all()
    assert (adjusted_rand_score(model.labels_, truth), model.n_iter_ < 10) == (1, True)


def test_duplicates_share_a_label(backend):
    X, truth = blobs(900, 12, 3)
    X = np.vstack([X * 2000 + 20000, np.zeros((500, 12)), np.full((500, 12), 65535)]).astype("u2")
    labels = KMeans(5, random_state=0, backend=backend).fit_predict(X)
    assert adjusted_rand_score(labels, [*truth, *[3] * 500, *[4] * 500]) == 1


def test_stopping_at_max_iter_warns():
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        model = KMeans(8, max_iter=2, random_state=0).fit(blobs(500, 4, 1)[0])
    assert (model.stop_reason_, model.n_iter_) == ("max_iter", 2)


def test_cosine_goes_by_shape(backend):
    shapes, truth = blobs(600, 30, 4)
    X = shapes * np.random.default_rng(0).uniform(0.01, 100, (600, 1))
    X[7] = 0
    model = KMeans(4, metric="cosine", tol=0, random_state=0, backend=backend).fit(X)
    labels, X, truth = (np.delete(a, 7, axis=0) for a in (model.labels_, X, truth))
    assert (model.labels_[7], adjusted_rand_score(labels, truth)) == (-2, 1)
    units = X / np.linalg.norm(X, axis=1, keepdims=True)
    sums = np.array([units[labels == k].sum(axis=0) for k in range(4)])
    assert_close(model.cluster_centers_, sums / np.linalg.norm(sums, axis=1, keepdims=True), 1e-12)
    distances = cdist(X, model.cluster_centers_, "cosine")
    assert_close(model.transform(X), distances, 1e-12)
    assert model.inertia_ == pytest.approx(distances.min(axis=1).sum())


@pytest.mark.parametrize("limit", [None, "8kB"])
def test_weights_are_repetitions_and_zero_hides_a_pixel(backend, limit):
    cube = np.asfortranarray(blobs(1600, 3, 4, 0.6)[0].reshape(32, 50, 3))
    weights = np.random.default_rng(0).integers(0, 3, (32, 50))
    cube[weights == 0] *= 1000
    start, repeated = cube[weights > 0][:4], np.repeat(cube.reshape(-1, 3), weights.ravel(), axis=0)
    model = KMeans(4, init=start, tol=0, backend=backend, memory_limit=limit)
    expected = KMeans(4, init=start, tol=0).fit(repeated)
    assert_close(
        model.fit(cube, sample_weight=weights).cluster_centers_, expected.cluster_centers_, 1e-9
    )
    assert np.array_equal(model.labels_, expected.predict(cube))
    seeded = KMeans(4, random_state=0, backend=backend).fit(cube, sample_weight=weights.ravel())
    assert np.abs(seeded.cluster_centers_).max() < 5


@pytest.mark.parametrize("weights", [np.ones(5), -np.ones(6), np.zeros(6), np.full(6, np.nan)])
def test_unusable_weights_are_refused(weights):
    with pytest.raises(gpucube.InputError, match="sample_weight"):
        KMeans(2).fit(np.eye(6), sample_weight=weights)


def test_no_data_is_labelled_minus_two(backend, tmp_path):
    cube = blobs(400, 5, 3)[0].reshape(20, 20, 5)
    cube[0, 0, 2], valid = np.inf, np.arange(400).reshape(20, 20) % 7 != 3
    model = KMeans(3, n_init=3, random_state=0, backend=backend).fit(Cube(cube, valid=valid))
    valid[0, 0] = False
    assert np.array_equal(model.labels_ == -2, ~valid)
    assert (model.labels_.dtype, model.n_excluded_) == (np.int32, np.sum(~valid))
    stored = model.predict(Cube(cube, valid=valid), out=tmp_path / "a.npy")
    assert (stored.shape, np.load(tmp_path / "a.npy").ravel().tolist()) == (
        (20, 20, 1),
        model.labels_.ravel().tolist(),
    )
    assert (model.predict(cube * np.nan) == -2).all()


def test_a_few_valid_pixels_in_a_large_frame_are_all_seeded():
    X = np.full((200_000, 4), np.nan, "f4")
    X[100:106] = np.arange(24).reshape(6, 4)
    assert sorted(KMeans(6, random_state=0).fit_predict(X)[100:106]) == list(range(6))


def test_the_default_fit_is_as_good_as_scikit_learns():
    X = (
        np.load(support.data("indian_pines/Indian_pines_corrected.npy"))
        .reshape(-1, 200)[::2]
        .astype("f4")
    )
    ours, theirs = (
        np.mean([kind(16, random_state=seed).fit(X).inertia_ for seed in range(12)])
        for kind in (KMeans, cluster.KMeans)
    )
    assert ours <= 1.005 * theirs


def test_copies_in_float64_are_not_reseeded_for_ever():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5, 14))[rng.integers(5, size=2000)]
    for seed in range(20):
        with pytest.warns(ConvergenceWarning, match="distinct"):
            model = KMeans(12, init="random", n_init=1, random_state=seed).fit(X)
        assert model.n_iter_ < 10
        assert np.array_equal(model.labels_, model.predict(X))


@pytest.mark.parametrize("kind", ["far", "heavy"])
def test_seeding_finds_a_few_pixels_that_matter(backend, kind):
    X = np.random.default_rng(0).normal(size=(40_000, 3)).astype("f4")
    weights = np.where(np.arange(len(X)) == 777, 1e7, 1) if kind == "heavy" else None
    X[777] = 1000 if kind == "far" else 2
    for seed in range(1 if support.is_slow(backend) else 5):
        model = KMeans(3, tol=0.01, random_state=seed, backend=backend).fit(
            X, sample_weight=weights
        )
        assert np.abs(model.cluster_centers_ - X[777]).max(axis=1).min() < 0.01


def test_an_outlier_leaves_no_rounding_in_the_cluster_that_it_left(backend):
    X = blobs(600, 30, 2, 1)[0]
    X[100] = 1e17
    model = KMeans(3, init=np.vstack([X[:2], X[:1] - 1000]), tol=0, backend=backend).fit(X)
    for k, centre in enumerate(model.cluster_centers_):
        assert_close(centre, X[model.labels_ == k].mean(axis=0), 1e-12)


def test_a_dominant_fill_value_costs_no_precision(backend):
    X = (blobs(1000, 8, 3)[0] * 1e-4).astype("f4")
    X[400:] = -9999
    start = X[[0, 1, 2, -1]]
    assert np.array_equal(
        KMeans(4, init=start, backend=backend).fit_predict(X)[:400], np.arange(400) % 3
    )


@pytest.mark.parametrize("factor", [1e-25, 1e20])
def test_a_cosine_model_takes_any_brightness(backend, factor):
    X = blobs(200, 9, 3)[0].astype("f4")
    model = KMeans(3, metric="cosine", random_state=0, backend=backend).fit(X)
    assert_close(model.transform(X * np.float32(factor)), model.transform(X))


@pytest.mark.parametrize("fill", [np.finfo(float).min, 1e160])
def test_a_huge_fill_leaves_the_bounds_sound(backend, fill):
    table, endmembers, _ = support.mixture(500, 20, 3, 30, dtype=float)
    clean = KMeans(3, init=endmembers, backend=backend).fit(np.delete(table, np.s_[5::30], 0))
    table[5::30] = fill
    with np.errstate(all="ignore"):
        model = KMeans(3, init=endmembers, backend=backend).fit(table)
    assert np.array_equal(model.labels_, model.predict(table))
    assert np.array_equal(np.delete(model.labels_, np.s_[5::30]), clean.labels_)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_bounds_change_no_bit(backend, metric, monkeypatch):
    table = support.mixture(1500, 40, 20, 15)[0]
    weights = np.random.default_rng(0).integers(0, 3, len(table))
    model = KMeans(19, metric=metric, random_state=0, tol=0.05, backend=backend)
    expected = model.fit(table, sample_weight=weights).cluster_centers_
    monkeypatch.setattr("gpucube.engine.state.Notes.of", lambda *_: None)
    assert np.array_equal(model.fit(table, sample_weight=weights).cluster_centers_, expected)
