import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist
from sklearn.cluster import AgglomerativeClustering
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from gpucube import HierarchicalClustering, MemoryLimitError
from gpucube.cluster.agglomeration import LINKAGES, linkage_of
from gpucube.synthetic import scene
from tests.support import assert_close


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("is_whole", [False, True])
def test_a_small_cube_equals_scipy(backend, linkage, is_whole):
    cube = scene(13, 9, 3).cube
    cube = np.asfortranarray((cube * 30).astype("u2") if is_whole else cube)  # integers tie
    model = HierarchicalClustering(4, linkage=linkage, backend=backend).fit(cube)
    expected = hierarchy.linkage(cube.reshape(-1, 9), linkage)
    np.testing.assert_allclose(model.linkage_matrix_, expected, 1e-12)
    if linkage != "centroid" and not is_whole:
        assert (
            adjusted_rand_score(model.labels_.ravel(), hierarchy.fcluster(expected, 4, "maxclust"))
            == 1
        )
    np.testing.assert_array_equal(model.predict(cube), model.labels_)
    assert_close(model.cluster_centers_, [cube[model.labels_ == k].mean(axis=0) for k in range(4)])


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("seed", range(3))
def test_a_heavy_leaf_counts_as_its_copies(linkage, seed):
    rng = np.random.default_rng(seed)
    leaves, sizes = rng.normal(size=(40, 5)), rng.integers(1, 7, 40)
    merges = linkage_of(pdist(leaves), sizes, linkage)
    copies = hierarchy.linkage(np.repeat(leaves, sizes, axis=0), linkage)
    assert hierarchy.is_valid_linkage(merges)
    assert_close(merges[:, 2], copies[-39:, 2], 1e-10)


def test_micro_clusters_find_the_groups_and_cut_anywhere():
    table, truth = make_blobs([5000, 2500, 900, 30], 6, random_state=0)
    model = HierarchicalClustering(4, n_micro_clusters=40, random_state=0).fit(table)
    np.testing.assert_array_equal(model.labels_, truth)
    np.testing.assert_array_equal(model.predict(table), truth)
    assert (model.n_leaves_, model.leaf_sizes_.sum()) == (40, len(table))
    assert len(np.unique(model.predict(table, n_clusters=9))) == 9
    axes = model.plot_dendrogram(Figure().add_subplot(), 4)
    assert {t.get_text() for t in axes.get_xticklabels()} == {"5,000", "2,500", "900", "30"}


def test_a_threshold_cuts_as_in_scikit_learn():
    table, options = make_blobs(200, 3, centers=5, random_state=0)[0], {"distance_threshold": 9}
    ours, peer = (
        kind(None, **options).fit(table)
        for kind in (HierarchicalClustering, AgglomerativeClustering)
    )
    assert ours.n_clusters_ == peer.n_clusters_
    assert adjusted_rand_score(ours.labels_, peer.labels_) == 1


def test_limits_are_said():
    with pytest.warns(ConvergenceWarning, match="2 distinct"):
        HierarchicalClustering(3).fit(np.repeat(np.eye(2), 3000, axis=0))
    with pytest.raises(MemoryLimitError, match="max_exact"):
        HierarchicalClustering(memory_limit="1MB").fit(np.ones((4000, 2)))
