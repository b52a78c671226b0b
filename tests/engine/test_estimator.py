"""scikit-learn's own checks."""

import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpucube

BANDS = "its endmembers fix the number of bands, and the check uses another"
TIED_TO_BANDS = [
    "check_dtype_object",
    "check_estimators_dtypes",
    "check_estimators_fit_returns_self",
    "check_estimators_overwrite_params",
    "check_fit2d_1feature",
    "check_fit2d_1sample",
    "check_fit_check_is_fitted",
    "check_fit_idempotent",
    "check_n_features_in",
    "check_n_features_in_after_fitting",
    "check_positive_only_tag_during_fit",
    "check_readonly_memmap_input",
    "check_transformers_unfitted_stateless",
]


def expected_failures(model):
    if isinstance(model, gpucube.KMeans):
        reason = "repeating a pixel changes the random draws, as it does in scikit-learn"
        return {"check_sample_weight_equivalence_on_dense_data": reason}
    if isinstance(model, gpucube.QuadtreeSegmenter):
        return {"check_methods_sample_order_invariance": "a class depends on the neighbours'"}
    return dict.fromkeys(TIED_TO_BANDS, BANDS) if isinstance(model, gpucube.NNLS) else {}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [
        gpucube.PCA(),
        gpucube.PCA(1, whiten=True, standardize=True),
        gpucube.VCA(),
        gpucube.Endmembers(),
        gpucube.KMeans(3, n_init=2),
        gpucube.HDBSCAN(),
        gpucube.MCRALS(),
        gpucube.VCA(2, method="classic"),
        gpucube.NNLS(np.array([[1.0, 0.2, 0.1], [0.1, 0.9, 0.5]])),
        gpucube.MNF(),
        gpucube.SparsePCA(max_iter=5),
        gpucube.ICA(max_iter=5),
        gpucube.BandGroups(1),
        gpucube.GaussianBasis(1),
        gpucube.QuadtreeSegmenter(2, max_iter=2),
        gpucube.SOM((3, 1), n_epochs=4),
        gpucube.HierarchicalClustering(),
        gpucube.RX(),
        gpucube.NearestMean(),
        gpucube.LDA(),
        gpucube.QDA(),
        gpucube.PLS(1),
        gpucube.PCR(),
        gpucube.LatentCurveDensity(4, n_points=8, max_iter=2),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "model",
    [
        gpucube.PCA(0),
        gpucube.PCA(1.5),
        gpucube.PCA("mle"),
        gpucube.PCA(whiten="yes"),
        gpucube.PCA(backend="gpu"),
        gpucube.VCA(2.0),
        gpucube.VCA(method="best"),
        gpucube.VCA(random_state="a"),
        gpucube.KMeans(0),
        gpucube.KMeans(10**5),
        gpucube.KMeans(2, init="best"),
        gpucube.KMeans(2, init=np.ones((3, 3))),
        gpucube.KMeans(2, init=np.full((2, 3), np.nan)),
        gpucube.KMeans(2, n_init=0),
        gpucube.KMeans(2, tol=-1),
        gpucube.KMeans(2, metric="manhattan"),
        gpucube.HDBSCAN(1),
        gpucube.HDBSCAN(2.5),
        gpucube.HDBSCAN(2, 0),
        gpucube.HDBSCAN(2, 4),
        gpucube.HDBSCAN(2, cluster_selection_method="best"),
        gpucube.HDBSCAN(2, cluster_selection_epsilon=np.nan),
        gpucube.HDBSCAN(2, max_cluster_size=0),
        gpucube.HDBSCAN(2, n_components=4),
        gpucube.HDBSCAN(2, n_components="all"),
        gpucube.HDBSCAN(2, max_samples=1),
        gpucube.NNLS(np.ones(3)),
        gpucube.NNLS(np.ones((1025, 3))),
        gpucube.NNLS([[1, 2, np.inf]]),
        gpucube.NNLS([["a", "b", "c"]]),
        gpucube.NNLS([[np.nan] * 3]),
    ],
    ids=lambda model: type(model).__name__,
)
def test_bad_parameters_are_refused(model):
    with pytest.raises(gpucube.InputError):
        model.fit(np.eye(3))


def test_an_unfitted_model_says_so():
    with pytest.raises(gpucube.NotFittedError):
        gpucube.VCA().transform(np.eye(3))
