"""HDBSCAN against its definition and scikit-learn."""

import numpy as np
import pytest
import sklearn.cluster
from matplotlib.figure import Figure
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import gpucube
from gpucube import HDBSCAN
from gpucube.backends.numpy.backend import NumpyBackend
from gpucube.synthetic import scene
from tests import support
from tests.cluster import reference
from tests.cluster.reference import clusters_of
from tests.support import assert_close


def blobs(n_points, n_features=3, seed=0, spread=1.0):
    return make_blobs(n_points, n_features, centers=5, cluster_std=spread, random_state=seed)[0]


def theirs(points, **parameters):
    return sklearn.cluster.HDBSCAN(copy=True, **parameters).fit(points)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("n_features", "min_samples"), [(1, 1), (2, 5), (8, 16), (5, 17), (3, 40), (70, 10)]
)
def test_the_tree_weighs_what_brute_force_gives(backend, n_features, min_samples, dtype):
    points = blobs(150 if support.is_slow(backend) else 1500, n_features).astype(dtype)
    model = HDBSCAN(5, min_samples, n_components=None, backend=backend).fit(points)
    expected = reference.spanning_tree(reference.reachability(points, min_samples))[:, 2].sum()
    assert model.spanning_tree_weight_ == pytest.approx(
        expected, rel=1e-6 if dtype == "f4" else 1e-13
    )


SELECTIONS = [
    {},
    {"cluster_selection_method": "leaf"},
    {"max_cluster_size": 30},
    {"allow_single_cluster": True},
    {"allow_single_cluster": True, "max_cluster_size": 100},
]


@pytest.mark.parametrize("parameters", SELECTIONS, ids=str)
def test_without_ties_it_is_scikit_learn(backend, parameters):
    for seed in range(1 if support.is_slow(backend) else 12):
        points = blobs(200, 2, seed, spread=1 + seed % 4)
        model = HDBSCAN(6, 1, backend=backend, **parameters).fit(points)
        expected = theirs(points, min_cluster_size=6, min_samples=1, **parameters)
        assert clusters_of(model.labels_) == clusters_of(expected.labels_)
        assert_close(model.probabilities_, expected.probabilities_, 1e-12)


@pytest.mark.parametrize("epsilon", [0, 0.4])
@pytest.mark.parametrize("method", ["eom", "leaf"])
def test_a_single_cluster_is_scikit_learns(method, epsilon):
    points = np.random.default_rng(0).normal(size=(200, 2))
    parameters = {
        "min_cluster_size": 80,
        "min_samples": 1,
        "allow_single_cluster": True,
        "cluster_selection_method": method,
        "cluster_selection_epsilon": epsilon,
    }
    expected = theirs(points, **parameters).labels_
    assert np.array_equal(HDBSCAN(**parameters).fit_predict(points), expected)
    assert (expected == 0).any() == (method == "eom")


def test_with_ties_it_is_close_to_scikit_learn(backend):
    points = blobs(400 if support.is_slow(backend) else 5000, 4, spread=1.5).astype("f4")
    parameters = {"min_cluster_size": 30, "min_samples": 10}
    found = HDBSCAN(backend=backend, **parameters).fit_predict(points)
    assert adjusted_rand_score(found, theirs(points, **parameters).labels_) >= 0.995


@pytest.mark.parametrize("epsilon", [0, 2.1])  # scikit-learn's own fails under NumPy 2.4
@pytest.mark.parametrize("method", ["eom", "leaf"])
def test_equal_edges_merge_together(backend, method, epsilon):
    for seed in range(3 if support.is_slow(backend) else 60):
        rng = np.random.default_rng(seed)
        points = rng.integers(0, rng.integers(4, 20), (rng.integers(20, 120), rng.integers(1, 4)))
        size, min_samples = rng.integers(2, 9), rng.integers(1, 7)
        model = HDBSCAN(size, min_samples, cluster_selection_method=method, backend=backend)
        model.set_params(cluster_selection_epsilon=epsilon)
        expected = reference.partition(points, size, min_samples, method, epsilon)
        assert clusters_of(model.fit_predict(points.astype("u1"))) == expected, seed


@pytest.mark.parametrize(("dtype", "repeats"), [("u1", 1), ("i8", 1), ("u2", 7)])
def test_shuffling_an_integer_cube_changes_no_label(backend, dtype, repeats):
    rng, slow = np.random.default_rng(0), support.is_slow(backend)
    table = np.tile(rng.integers(0, 9, (144 if slow else 400, 3)), repeats).astype(dtype)
    model = HDBSCAN(4, 3, cluster_selection_method="leaf", backend=backend)
    expected, scores = model.fit_predict(table), model.outlier_scores_
    assert expected.max() > 3
    for _ in range(2 if slow else 10):
        order = rng.permutation(len(table))
        assert np.array_equal(model.fit_predict(table[order]), expected[order])
        assert np.array_equal(model.outlier_scores_, scores[order])


def test_min_samples_counts_the_point_itself(backend):
    square = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    labels = HDBSCAN(4, 4, backend=backend).fit_predict(np.vstack([square, square + 100]))
    assert labels.tolist() == [0] * 4 + [1] * 4


def test_a_large_offset_gives_the_labels_of_float64(backend):
    for n_features in (4, 30):
        points = (30000 + blobs(200, n_features) * 5 / 7).astype("f4")
        model = HDBSCAN(10, backend=backend)
        assert np.array_equal(model.fit_predict(points), model.fit_predict(points.astype("f8")))
        assert model.n_clusters_ == 5


def test_duplicates_share_a_label(backend):
    n_copies = 60 if support.is_slow(backend) else 500
    copies = np.repeat([[0.0] * 3, [255.0] * 3], n_copies, axis=0)
    model = HDBSCAN(10, backend=backend).fit(np.vstack([copies, 100 + blobs(2 * n_copies)]))
    assert {frozenset(range(k, k + n_copies)) for k in (0, n_copies)} < clusters_of(model.labels_)
    assert (model.probabilities_[: len(copies)] == 1).all()
    for values in (model.probabilities_, model.outlier_scores_):
        assert 0 <= values.min() < values.max() <= 1


def test_copies_in_a_cluster_leave_the_other_probabilities_telling():
    points = blobs(500)
    model = HDBSCAN(10).fit(np.vstack([points, np.tile(points[0], (30, 1))]))
    assert np.median(model.probabilities_[model.labels_ == model.labels_[0]]) > 0.2


@pytest.mark.slow
def test_a_million_duplicates_finish(backend):
    n_copies = 1000 if support.is_slow(backend) else 1_000_000
    points = np.vstack([np.zeros((n_copies, 3)), 50 + blobs(100)]).astype("f4")
    model = HDBSCAN(10, backend=backend).fit(points)
    assert np.sum(model.labels_ == 0) == n_copies
    assert np.array_equal(model.predict(points, fill_noise=True) == 0, model.labels_ == 0)


def test_copies_do_not_repeat_each_others_searches(monkeypatch):
    search, n_searches = NumpyBackend.cheapest_edges, []

    def counted(self, tree, marks, queries, edges, bounds, alone):
        n_searches.append(np.sum((edges.partners < 0) & (edges.costs < bounds[edges.groups])))
        search(self, tree, marks, queries, edges, bounds, alone)

    monkeypatch.setattr(NumpyBackend, "cheapest_edges", counted)
    model = HDBSCAN(50, 10).fit(np.eye(16)[np.random.default_rng(0).integers(16, size=20_000)])
    assert model.spanning_tree_weight_ == pytest.approx(15 * 2**0.5)
    assert sum(n_searches[1:]) < 5000
    n_searches.clear()
    assert (model.predict(np.zeros((20_000, 16))) >= 0).all()
    assert sum(n_searches) < 100


def test_a_share_is_of_the_valid_pixels():
    points = np.vstack([blobs(400, spread=2), np.full((600, 3), np.nan)])
    model = HDBSCAN(0.03, max_cluster_size=0.2).fit(points)
    assert model.min_samples_ == 12
    assert np.array_equal(model.labels_, HDBSCAN(12, max_cluster_size=80).fit_predict(points))


@pytest.mark.parametrize("cut", [0, 0.7, 1.5, np.inf])
def test_a_cut_is_dbscan_without_border_points(backend, cut):
    points = np.vstack([blobs(200), [[np.nan] * 3]])
    found = HDBSCAN(5, backend=backend).fit(points).dbscan_clustering(cut, 3)
    expected = theirs(points[:-1], min_cluster_size=5).dbscan_clustering(cut, 3)
    assert (clusters_of(found[:-1]), found[-1]) == (clusters_of(expected), -2)


def test_outlier_scores_are_glosh():
    points = np.array([0, 1, 2, 5, 20, 22, 24, 26, 60.0])[:, None]
    expected = [0, 0, 0, 1 - 1 / 3, 0, 0, 0, 0, 1 - 1 / 34]
    model = HDBSCAN(3, 1).fit(points)
    assert_close(model.outlier_scores_, expected)
    assert model.condensed_tree_[["parent", "size", "birth", "death"]].tolist() == [
        (-1, 9, np.inf, 15),
        (0, 4, 15, 2),
        (0, 4, 15, 1),
    ]
    assert_close(model.condensed_tree_["stability"], [8 / 15 + 1 / 34, 2 - 4 / 15, 10 / 3 - 4 / 15])


def test_mean_spectra_are_of_all_bands(backend):
    cube = scene(20, 37, 3, 35).cube
    model = HDBSCAN(8, n_components=3, backend=backend).fit(cube)
    expected = [cube[model.labels_ == k].mean(axis=0, dtype="f8") for k in range(model.n_clusters_)]
    assert model.n_clusters_ > 1
    assert_close(model.cluster_centers_, expected, 1e-6)


def test_auto_reduces_only_many_bands(backend):
    points = blobs(150, 24, spread=4)
    assert HDBSCAN(backend=backend).fit(points[:, :16]).n_components_ == 16
    assert HDBSCAN(backend=backend, n_components=None).fit(points).n_components_ == 24
    assert HDBSCAN(3, backend=backend).fit(points[:9]).n_components_ == 9
    model, scores = HDBSCAN(backend=backend).fit(points), gpucube.PCA(16).fit_transform(points)
    expected = HDBSCAN().fit(scores)
    assert (model.n_components_, clusters_of(model.labels_)) == (16, clusters_of(expected.labels_))
    assert model.spanning_tree_weight_ == pytest.approx(expected.spanning_tree_weight_)


@pytest.mark.parametrize(
    "parameters",
    [*SELECTIONS, {"min_cluster_size": 0.1}, {"cluster_selection_epsilon": 2}],
    ids=str,
)
def test_a_new_selection_is_a_new_fit(parameters):
    points = blobs(300, spread=2)
    model = HDBSCAN(4).fit(points).reselect(points, **parameters)
    expected = HDBSCAN(4, 4).set_params(**parameters).fit(points)
    assert model.get_params() == expected.get_params()
    for name in ("labels_", "probabilities_", "outlier_scores_", "cluster_centers_"):
        assert np.array_equal(getattr(model, name), getattr(expected, name))
    assert np.array_equal(model.predict(points), expected.labels_)


def test_a_refused_selection_changes_nothing():
    points = blobs(100)
    model = HDBSCAN().fit(points)
    for X, parameters in (
        (None, {"min_samples": 3}),
        (None, {"min_cluster_size": 1}),
        (points[1:], {}),
    ):
        with pytest.raises(gpucube.InputError):
            model.reselect(X, **parameters)
    assert model.get_params() == HDBSCAN().get_params()
    assert not hasattr(model.reselect(min_cluster_size=9), "cluster_centers_")


def test_a_new_pixel_joins_where_its_cheapest_edge_leads(backend):
    points, new = np.split(blobs(300, 2, spread=1.2), [200])
    model = HDBSCAN(10, 5, backend=backend).fit(points)
    distances, cores = cdist(new, points), np.sort(cdist(points, points))[:, 4]
    costs = np.maximum(distances, np.maximum.outer(np.sort(distances)[:, 3], cores))
    tree = model.condensed_tree_
    births = [tree["birth"][tree["label"] == k].max() for k in range(model.n_clusters_)]
    for label, row in zip(model.predict(new), costs, strict=True):
        options = model.labels_[row == row.min()]
        assert label in [k if k >= 0 and row.min() < births[k] else -1 for k in options]
    assert np.array_equal(model.predict(points), model.labels_)
    assert model.predict([[1e3, 0], [1e200, 0], [np.nan, 0]]).tolist() == [-1, -1, -2]


def test_a_fitted_pixel_keeps_its_label_in_another_precision(backend):
    points = blobs(150 if support.is_slow(backend) else 3000, 40, spread=6) + 100
    for fitted, other in (("f4", "f8"), ("f8", "f4")):
        model = HDBSCAN(10, cluster_selection_method="leaf", backend=backend)
        labels = model.fit_predict(points.astype(fitted))
        assert np.array_equal(model.predict(points.astype(other)), labels)


def test_an_undeclared_fill_value_spoils_nothing_in_silence():
    points = np.vstack([blobs(300, 40, spread=0.01), np.zeros((30, 40))]).astype("f4")
    expected = clusters_of(HDBSCAN(10).fit_predict(points[:300]))
    points[300:] = 1e6
    assert expected < clusters_of(HDBSCAN(10, n_components=5).fit_predict(points))
    points[300:] = 1e12
    with pytest.raises(gpucube.InputError, match="nodata"):
        HDBSCAN(10).fit(points)


def test_noise_is_filled_from_the_nearest_clustered_pixel(backend):
    points = blobs(200, spread=2.5)
    model = HDBSCAN(8, backend=backend).fit(points)
    clustered = model.labels_ >= 0
    assert 10 < clustered.sum() < 190
    expected = model.labels_[clustered][cdist(points, points[clustered]).argmin(axis=1)]
    assert np.array_equal(model.predict(points, fill_noise=True), expected)
    assert (model.reselect(min_cluster_size=150).predict(points, fill_noise=True) == -1).all()


def test_a_sample_stands_for_the_cube(backend):
    n_points = 600 if support.is_slow(backend) else 30_000
    points, truth = make_blobs(n_points, 5, centers=4, random_state=0)
    points[::7] = np.nan
    model = HDBSCAN(n_points // 8, 5, max_samples=150, random_state=0, backend=backend).fit(points)
    assert (model.n_samples_, model.n_clusters_) == (150, 4)
    assert adjusted_rand_score(model.labels_, np.where(np.isnan(points[:, 0]), -2, truth)) > 0.99
    assert np.array_equal(model.predict(points), model.labels_)
    assert np.mean(model.dbscan_clustering(4, 0.1) == model.labels_) > 0.99
    assert np.array_equal(np.isnan(model.probabilities_), model.labels_ == -2)


@pytest.mark.parametrize("points", [blobs(3000), np.zeros((9, 2)), np.repeat(np.eye(2), 6, axis=0)])
def test_the_condensed_tree_is_drawn(points):
    model = HDBSCAN(2).fit(points)
    axes = model.plot_condensed_tree(Figure().add_subplot())
    axes.figure.draw_without_rendering()
    outlines = axes.collections[0].get_paths()
    assert len(outlines) == min(len(model.condensed_tree_), 1000)
    assert 0.98 * len(points) <= np.ptp(outlines[0].vertices[:, 0]) <= len(points)
