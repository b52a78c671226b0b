"""`gpucube.apply` gives what the model gives for the valid pixels."""

import tracemalloc

import numpy as np
import pytest
from sklearn import cluster, compose, ensemble, linear_model, neighbors, preprocessing, svm
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import gpucube
from gpucube import Cube
from gpucube.synthetic import scene
from tests import support
from tests.support import SIX, assert_close, assert_same_result, result_of, six_methods

VALUES, ENDMEMBERS, AMOUNTS = scene(24, 16, 3, 35)
COUNTS = (VALUES * 1e4).astype("i2")
COUNTS[:2] = COUNTS[5, 5, 3] = -9999
CUBE = Cube(support.LAYOUTS["bsq"](COUNTS), nodata=-9999, scale=1e-4, valid=~np.eye(24, dtype=bool))
VALID = ~np.isnan(np.asarray(CUBE)).any(axis=2)
TABLE, CLASSES = np.asarray(CUBE)[VALID], AMOUNTS.argmax(axis=2)[VALID] * 10 - 1


@pytest.mark.parametrize("name", SIX)
def test_our_own_models(name, backend, tmp_path):
    model = six_methods(ENDMEMBERS, backend=backend)[name].fit(CUBE)
    model.save(tmp_path / "model.npz")
    np.testing.assert_array_equal(
        gpucube.apply(tmp_path / "model.npz", CUBE), result_of(model, CUBE)
    )


@pytest.mark.parametrize(
    ("model", "method", "y"),
    [
        (svm.SVC(), None, CLASSES),
        (svm.SVC(), "decision_function", CLASSES),
        (neighbors.KNeighborsClassifier(), None, CLASSES.astype(float)),
        (ensemble.RandomForestClassifier(5, random_state=0), "predict_proba", CLASSES),
        (ensemble.IsolationForest(n_estimators=5, random_state=0), None, None),
        (linear_model.Ridge(), None, AMOUNTS[VALID]),
        (neighbors.KNeighborsRegressor(), None, CLASSES),
        (cluster.KMeans(3, random_state=0), None, None),
        (preprocessing.KBinsDiscretizer(3, strategy="uniform"), None, None),
        (make_pipeline(gpucube.PCA(2), preprocessing.StandardScaler(), svm.SVC()), None, CLASSES),
        (make_pipeline(preprocessing.Normalizer(), gpucube.PCA(3), gpucube.KMeans(3)), None, None),
        (
            make_pipeline(gpucube.VCA(3), None, gpucube.KMeans(3, metric="cosine")),
            "transform",
            None,
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_scikit_learns_models_and_chains(model, method, y, backend):
    model = clone(model).fit(TABLE, y)
    found = gpucube.apply(model, CUBE, method=method, backend=backend, memory_limit="200kB")
    expected = getattr(model, method or ("predict" if hasattr(model, "predict") else "transform"))(
        TABLE
    )
    expected = expected.toarray() if hasattr(expected, "toarray") else expected
    assert_close(found[VALID], expected, 1e-4)
    assert (found[~VALID] == -2).all() if found.dtype == np.int32 else np.isnan(found[~VALID]).all()


def test_named_classes_become_their_places_and_minus_two_is_refused():
    names = np.array(["water", "soil", "tree"])[(CLASSES + 1) // 10]
    model = svm.SVC().fit(TABLE, names)
    assert np.array_equal(model.classes_[gpucube.apply(model, CUBE)[VALID]], model.predict(TABLE))
    with pytest.raises(gpucube.InputError, match="-2 marks no-data"):
        gpucube.apply(svm.SVC().fit(TABLE, CLASSES - 1), CUBE)


@pytest.mark.parametrize(
    "first", [gpucube.PCA(3), preprocessing.StandardScaler()], ids=["ours", "theirs"]
)
def test_a_model_gets_the_good_bands_and_never_a_bad_one(first):
    good, model = np.arange(16) % 5 > 0, make_pipeline(clone(first), linear_model.Ridge())
    marked, expected = (
        Cube(CUBE, good_bands=good),
        model.fit(TABLE[:, good], CLASSES).predict(TABLE[:, good]),
    )
    assert_close(gpucube.apply(model, marked)[VALID], expected, 1e-4)
    with pytest.raises(gpucube.InputError, match="good_bands"):
        gpucube.apply(model.fit(TABLE, CLASSES), marked)


@pytest.mark.parametrize(("fitted", "given"), [("f8", "f4"), ("f4", "f8")])
def test_a_model_that_insists_on_its_precision(fitted, given):
    model = cluster.KMeans(3, random_state=0).fit(TABLE.astype(fitted))
    assert np.array_equal(gpucube.apply(model, TABLE.astype(given)), model.labels_)


def test_models_that_were_fitted_to_data_frames():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(TABLE, columns=[f"band {k}" for k in range(16)])
    picking = compose.make_column_transformer(("passthrough", ["band 9", "band 2"]))
    for first in (picking, gpucube.PCA(2).set_output(transform="pandas")):
        model = make_pipeline(first, linear_model.Ridge()).fit(frame, CLASSES)
        assert_close(gpucube.apply(model, CUBE)[VALID], model.predict(frame), 1e-4)


def test_a_frame_without_a_valid_pixel_and_a_list(tmp_path):
    model = svm.SVC().fit(TABLE, CLASSES)
    empty, written = gpucube.apply(model, [CUBE[:2], CUBE], out=[None, tmp_path / "a.hdr"])
    assert (empty == -2).all()
    assert np.array_equal(written.stored()[..., 0], gpucube.apply(model, CUBE))


def test_a_chain_stores_no_whole_step_and_keeps_the_place_on_the_map(tmp_path):
    values = scene(300, 30, 3).cube
    cube = Cube(values, georeference={"map info": "UTM, 1, 1"})
    chain = make_pipeline(gpucube.PCA(), gpucube.KMeans(3, random_state=0)).fit(values[::9, ::9])
    expected = chain.predict(values)
    tracemalloc.start()
    found = gpucube.apply(chain, cube, tmp_path / "a.hdr", memory_limit=values.nbytes // 10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes // 10
    assert found.georeference == cube.georeference
    assert_same_result(found.stored()[..., 0], expected)


def test_a_chain_leaves_device_results_on_the_device(cupy):
    chain = make_pipeline(gpucube.PCA(2), svm.SVC()).fit(TABLE, CLASSES)
    found = gpucube.apply(chain, cupy.asarray(TABLE), backend="cupy")
    assert_same_result(found.get(), chain.predict(TABLE))


def test_mistakes_get_clear_errors():
    with pytest.raises(gpucube.InputError, match="pass a fitted model first"):
        gpucube.apply(CUBE, gpucube.PCA())
    with pytest.raises(gpucube.InputError, match="method must be transform or score_samples"):
        gpucube.apply(gpucube.PCA(), CUBE, method="predict")
    for unfitted in (gpucube.PCA(), svm.SVC()):
        with pytest.raises(gpucube.NotFittedError):
            gpucube.apply(unfitted, CUBE)
    chain = make_pipeline(gpucube.PCA(2), svm.SVC()).fit(Cube(TABLE, np.arange(16)), CLASSES)
    with pytest.raises(gpucube.InputError, match="other wavelengths"):
        gpucube.apply(chain, Cube(CUBE, np.arange(16) + 1))


@pytest.mark.parametrize("factor", [1e4, 100, 1e-3])
def test_a_cube_in_other_units_is_refused_until_the_factor_is_given(factor):
    model = gpucube.KMeans(3, random_state=0).fit(TABLE)
    with pytest.raises(gpucube.InputError, match=f"other units.*scale={1 / factor:g},"):
        gpucube.apply(model, TABLE * factor)
    support.assert_same_result(
        gpucube.apply(model, TABLE * factor, scale=1 / factor), model.labels_
    )
    assert np.array_equal(
        gpucube.apply(model, TABLE * factor, scale=1), model.predict(TABLE * factor)
    )
    assert gpucube.apply(model, TABLE / 10).shape == model.labels_.shape


def test_a_model_that_ignores_brightness_takes_any_units():
    chain = make_pipeline(gpucube.preprocessing.Normalize(), gpucube.KMeans(3, random_state=0))
    for model in (chain, gpucube.KMeans(3, metric="cosine", random_state=0)):
        expected = model.fit(TABLE).predict(TABLE)
        support.assert_same_result(gpucube.apply(model, TABLE * 1e4), expected)


def test_an_empty_band_never_empties_the_result_in_silence():
    holed, rest = np.where(np.arange(16) == 7, np.nan, TABLE), np.delete(TABLE, 7, axis=1)
    expected = gpucube.NNLS(np.delete(ENDMEMBERS, 7, axis=1)).transform(rest)
    assert_close(gpucube.NNLS(ENDMEMBERS).transform(holed), expected, 1e-4)
    assert_close(gpucube.apply(gpucube.NNLS(ENDMEMBERS), holed), expected, 1e-4)
    assert np.isnan(gpucube.NNLS(ENDMEMBERS).transform(holed[:1])).all()
    theirs = svm.SVC().fit(rest, CLASSES)
    np.testing.assert_array_equal(gpucube.apply(theirs, holed), theirs.predict(rest))
    chain = make_pipeline(gpucube.preprocessing.Normalize(), gpucube.PCA(3), svm.SVC())
    for model in (svm.SVC(), chain, gpucube.KMeans(3)):
        with pytest.raises(gpucube.InputError, match=r"Band 7 .* no value in any pixel"):
            gpucube.apply(model.fit(TABLE, CLASSES), holed)


@pytest.mark.parametrize(
    "model",
    [
        svm.SVC(),
        ensemble.RandomForestClassifier(20, random_state=0),
        make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()),
    ],
    ids=["svc", "forest", "scaler"],
)
def test_another_librarys_model_shows_its_units(model):
    expected = model.fit(TABLE, CLASSES).predict(TABLE)
    with pytest.raises(gpucube.InputError, match=r"other units.*scale=0.0001,"):
        gpucube.apply(model, TABLE * 1e4)
    np.testing.assert_array_equal(gpucube.apply(model, TABLE), expected)
    sparse = np.random.default_rng(0).poisson(0.01, TABLE.shape)
    for table in (TABLE - TABLE.mean(axis=0), sparse):
        assert gpucube.apply(model.fit(table, CLASSES), table).shape == CLASSES.shape


def test_particles_on_a_dark_ground_are_in_the_units_of_their_model():
    image = np.random.default_rng(0).normal(0, 1e-3, (80, 80, 16))
    image[20:26, 30:36] = VALUES[:6, :6]
    model = gpucube.PCA(2).fit(VALUES)
    assert_close(gpucube.apply(model, image), model.transform(image), 1e-6)
    image[20:26, 30:36] = -9999
    with pytest.raises(gpucube.InputError, match="other units"):
        gpucube.apply(model, image)
