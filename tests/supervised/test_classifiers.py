import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn import discriminant_analysis as peers
from sklearn.neighbors import NearestCentroid

import gpucube
from gpucube import LDA, QDA, Cube, InputError, NearestMean
from gpucube.synthetic import scene
from tests import support
from tests.support import assert_close

CUBE, _, AMOUNTS = scene(48, 12, 3, snr_db=20, seed=2)
CUBE, CLASSES = CUBE[::2, ::2], AMOUNTS[::2, ::2].argmax(axis=-1)
TABLE, Y = CUBE.reshape(-1, 12).astype(float), CLASSES.ravel()
Linear, Quadratic = peers.LinearDiscriminantAnalysis, peers.QuadraticDiscriminantAnalysis
PAIRS = {
    "lda": (LDA, Linear, {"shrinkage": None}, {}),
    "lda 0.2": (LDA, Linear, {"shrinkage": 0.2}, {"solver": "lsqr"}),
    "lda auto": (LDA, Linear, {"shrinkage": "auto"}, {"solver": "lsqr"}),
    "qda": (QDA, Quadratic, {"shrinkage": None}, {}),
    "qda 0.2": (QDA, Quadratic, {"shrinkage": 0.2}, {"solver": "eigen"}),
    "qda auto": (QDA, Quadratic, {"shrinkage": "auto"}, {"solver": "eigen"}),
    "qda ridge": (QDA, Quadratic, {"shrinkage": None, "reg_param": 0.01}, {}),
}


@pytest.mark.parametrize("priors", [None, [0.6, 0.1, 0.3]])
@pytest.mark.parametrize("name", PAIRS)
def test_discriminants_match_scikit_learn(backend, name, priors):
    kind, peer_kind, shared, own = PAIRS[name]
    ours = kind(priors=priors, backend=backend, **shared).fit(TABLE, Y)
    peer = peer_kind(priors=priors, **shared, **own).fit(TABLE, Y)
    assert_close(ours.predict_proba(TABLE), peer.predict_proba(TABLE), 1e-9)
    assert_close(np.exp(ours.predict_log_proba(TABLE)), peer.predict_proba(TABLE), 1e-9)
    if not name.startswith("lda "):  # with shrinkage, theirs is not centred
        assert_close(ours.decision_function(TABLE), peer.decision_function(TABLE), 1e-9)


def test_lda_projects_and_describes_itself_as_scikit_learn_does():
    for y in (Y, Y > 0):
        ours, peer = LDA(shrinkage=None).fit(TABLE, y), Linear().fit(TABLE, y)
        assert_close(np.abs(ours.transform(TABLE)), np.abs(peer.transform(TABLE)), 1e-9)
        assert_close(ours.decision_function(TABLE), peer.decision_function(TABLE), 1e-9)
        for name in ("coef_", "intercept_", "means_", "xbar_", "explained_variance_ratio_"):
            assert_close(getattr(ours, name), getattr(peer, name), 1e-9)


@pytest.mark.parametrize("name", ["lda", "lda auto", "qda 0.2", "qda auto", "nearest"])
def test_indian_pines_matches_scikit_learn(name):
    cube, truth = support.indian_pines()
    kind, peer_kind, shared, own = PAIRS.get(name, (NearestMean, NearestCentroid, {}, {}))
    found = kind(unlabelled=0, **shared).fit(cube, truth).predict(cube)
    peer = peer_kind(**shared, **own).fit(cube[truth > 0].astype(float), truth[truth > 0])
    expected = peer.predict(cube[::2].reshape(-1, 200).astype(float))
    assert np.sum(found[::2].ravel() != expected) <= 2


def test_qda_names_the_class_that_is_too_small():
    with pytest.raises(InputError, match=r"Class '7'.* 5 sample.*shrinkage"):
        QDA(shrinkage=None).fit(TABLE, np.where(np.arange(len(Y)) < 5, 7, Y))


@pytest.mark.parametrize("kind", [LDA, QDA])
def test_constant_and_repeated_bands_change_nothing(kind):
    padded = np.dstack([CUBE, 0 * CUBE[..., :1], 3 * CUBE[..., :1]])
    expected = kind(shrinkage=None).fit(CUBE, CLASSES).predict_proba(CUBE)
    assert_close(kind(shrinkage=None).fit(padded, CLASSES).predict_proba(padded), expected, 1e-3)


def test_fewer_labelled_pixels_than_bands():
    few = np.full(len(Y), -9)
    for k in range(3):
        few[np.flatnonzero(k == Y)[[0, 20, -1]]] = k
    for name in ("lda", "lda 0.2", "qda auto"):
        kind, peer_kind, shared, own = PAIRS[name]
        found = kind(unlabelled=-9, **shared).fit(TABLE, few).predict_proba(TABLE)
        peer = peer_kind(**shared, **own | {"tol": 1e-9}).fit(TABLE[few >= 0], few[few >= 0])
        assert_close(found, peer.predict_proba(TABLE), 1e-6)


@pytest.mark.parametrize("kind", [LDA, QDA, NearestMean])
def test_labels_in_every_form(kind, tmp_path):
    known = np.indices(CLASSES.shape).sum(axis=0) % 3 > 0
    expected = kind().fit(CUBE[known], CLASSES[known] * 5 + 1).predict(CUBE)
    numbered = np.where(known, CLASSES * 5 + 1, 0)
    header = support.write_envi(
        tmp_path / "y", numbered[..., None].astype("u1"), extra="data ignore value = 0"
    )
    assert np.array_equal(kind(unlabelled=0).fit(CUBE, numbered.ravel()).predict(CUBE), expected)
    for y in (np.where(known, numbered, np.nan), np.ma.masked_equal(numbered, 0), header):
        model = kind().fit(CUBE, y)
        np.testing.assert_array_equal(model.predict(CUBE), expected)
        assert model.score(CUBE, y) == np.mean(expected[known] == numbered[known])
    words = np.array(["clay", "sand", "water"])
    model, holed = kind().fit(CUBE, np.where(known, words[CLASSES], None)), Cube(CUBE, valid=known)
    assert np.array_equal(model.predict(holed), np.where(known, words[expected // 5], "-2"))
    assert np.array_equal(model.predict(CUBE, out=np.empty_like(expected)), expected // 5)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (CLASSES[1:], "shape"),
        (AMOUNTS[::2, ::2], "one class"),
        (CLASSES + 0.5, "continuous"),
        (0 * CLASSES, "only one class"),
        (CLASSES * np.nan, "No pixel has a label"),
        (CLASSES * 2**40, "32-bit"),
        (np.where(CLASSES, CLASSES.astype(object), "a"), "mixes"),
    ],
)
def test_unusable_labels_are_refused(y, message):
    with pytest.raises(InputError, match=message):
        LDA().fit(CUBE, y)


def test_a_class_that_is_all_nodata_is_none():
    model = QDA(shrinkage="auto").fit(Cube(CUBE, valid=CLASSES != 1), CLASSES)
    assert (model.classes_.tolist(), model.n_excluded_) == ([0, 2], np.sum(CLASSES == 1))
    assert set(model.predict(CUBE).ravel()) == {0, 2}


def test_nearest_mean_matches_nearest_centroid(backend):
    ours, peer = NearestMean(backend=backend).fit(TABLE, Y), NearestCentroid().fit(TABLE, Y)
    assert_close(ours.centroids_, peer.centroids_, 1e-12)
    np.testing.assert_array_equal(ours.predict(TABLE), peer.predict(TABLE))
    assert_close(ours.transform(TABLE), cdist(TABLE, peer.centroids_), 1e-12)


def test_angles_to_given_spectra_ignore_brightness(backend):
    spectra = TABLE[[3, 200, 500]] * 1e4
    angles = support.module("spectral").spectral_angles(CUBE.astype(float), spectra)
    model = NearestMean(spectra, metric="angle", max_distance=0.15, backend=backend).fit(CUBE)
    assert_close(model.transform(CUBE * 1e-9), angles)
    expected = np.where(angles.min(axis=-1) > 0.15, -1, angles.argmin(axis=-1))
    np.testing.assert_array_equal(model.predict(CUBE), expected)
    assert set(expected.ravel()) == {-1, 0, 1, 2}
    assert model.predict(0 * TABLE[:1]) == -2


def test_boxes_reject(backend):
    table = np.c_[TABLE, np.full(len(Y), 0.1)]  # a flat band must reject nothing
    model = NearestMean(bounds=2, backend=backend).fit(table, Y)
    nearest = cdist(table, model.centroids_).argmin(axis=1)
    spreads = np.array([TABLE[k == Y].std(axis=0) for k in range(3)])
    inside = (np.abs(table - model.centroids_[nearest])[:, :-1] <= 2 * spreads[nearest]).all(axis=1)
    np.testing.assert_array_equal(model.predict(table), np.where(inside, nearest, -1))
    assert 0.3 < inside.mean() < 0.9
    given = NearestMean(model.centroids_, bounds=model.bounds_, backend=backend).fit(table)
    np.testing.assert_array_equal(given.predict(table), model.predict(table))
    with pytest.raises(InputError, match="rejected"):
        model.fit(table, Y - 1)


def test_a_pipeline_takes_a_cube_and_its_label_image():
    chain = gpucube.Pipeline([("mnf", gpucube.MNF(3)), ("lda", LDA()), ("qda", QDA())])
    assert chain.fit(CUBE, CLASSES).score(CUBE, CLASSES) > 0.9
    run = gpucube.prepare(chain, CUBE[0].shape, CUBE.dtype)
    np.testing.assert_array_equal(run(CUBE[5]), chain.predict(CUBE)[5])


def test_an_xarray_of_labels_goes_by_its_names_coordinates_and_fill():
    xarray = support.module("xarray")
    places = {"y": np.arange(24) * 30.0, "x": np.arange(24) * 30.0}
    cube = xarray.DataArray(CUBE, places, ("y", "x", "band"))
    numbers = np.where(np.eye(24), 255, CLASSES).astype("u1")
    labels = xarray.DataArray(numbers[None], places, ("band", "y", "x"), attrs={"_FillValue": 255})
    model = LDA().fit(cube, labels.T.sortby("y", ascending=False))
    assert_close(model.means_, LDA(unlabelled=255).fit(CUBE, numbers).means_)
    with pytest.raises(InputError, match="coordinates"):
        LDA().fit(cube, labels.assign_coords(x=places["x"] + 1))


@pytest.mark.parametrize(
    ("y", "unlabelled", "classes"),
    [
        (Y.astype(">i2"), [0, 7], [1, 2]),
        (Y, "0", [1, 2]),
        (np.where(Y, Y, -3.4028235e38).astype("f4"), -3.4028235e38, [1, 2]),
        (Y.astype("S1"), 0, ["1", "2"]),
        ([[np.nan, "a", "b"][k] for k in Y], None, ["a", "b"]),
    ],
)
def test_what_is_meant_as_unlabelled_is(y, unlabelled, classes):
    assert NearestMean(unlabelled=unlabelled).fit(TABLE, y).classes_.tolist() == classes


def test_several_spectra_may_share_a_class():
    for names in (["a", "a", "b"], [7, 7, 3]):
        model = NearestMean(np.eye(3), names=names).fit(np.eye(3))
        assert model.predict(np.eye(3)).tolist() == names
        assert model.score(np.eye(3), names) == 1
    assert model.score(np.eye(3), [7, 3, 3], sample_weight=[1, 2, 1]) == 0.5


@pytest.mark.parametrize("kind", [LDA, QDA])
def test_the_default_copes_with_few_labels(kind):
    (path,) = support.data("ftir_collagen").iterdir()
    cube, rng = gpucube.open(path), np.random.default_rng(0)
    names = np.unique(cube.labels)
    chosen = np.concatenate([rng.permutation(np.flatnonzero(cube.labels == n))[:35] for n in names])
    is_chosen = np.isin(range(len(cube)), chosen)
    model = kind().fit(cube, np.where(is_chosen, cube.labels, ""))
    assert model.score(cube, np.where(is_chosen, "", cube.labels)) > 0.97


def test_a_pooled_qda_is_the_gaussian_rule_for_its_covariances(backend):
    parts = [TABLE[k == Y].astype(float) for k in np.unique(Y)]
    pooled = Linear(solver="lsqr", shrinkage="auto").fit(TABLE.astype(float), Y).covariance_
    weight, logs = 3 * TABLE.shape[1], []
    for part in parts:
        own = (len(part) * np.cov(part.T, bias=True) + weight * pooled) / (len(part) + weight)
        logs.append(multivariate_normal(part.mean(axis=0), own).logpdf(TABLE) + np.log(len(part)))
    found = QDA(backend=backend).fit(TABLE, Y).predict_proba(TABLE)
    assert_close(found, softmax(np.transpose(logs), axis=1), 1e-3)


@pytest.mark.parametrize(
    ("first", "classes"), [("Unclassified", [1, 2]), ("UNLABELED", [1, 2]), ("Water", [0, 1, 2])]
)
def test_a_label_files_unclassified_is_no_class(tmp_path, first, classes):
    labels = (CLASSES % 3).astype("u1")[..., None]
    extra = f"file type = ENVI Classification\nclasses = 3\nclass names = {{{first}, a, b}}\n"
    path = support.write_envi(tmp_path / "y", labels, extra=extra)
    assert LDA().fit(CUBE, path).classes_.tolist() == classes
    text = np.array([first, "a", "b"])[labels[..., 0]]
    assert len(LDA().fit(CUBE, text).classes_) == len(classes)
