"""A list of cubes is fitted as the one table of all their pixels is."""

import numpy as np
import pytest
from sklearn.base import clone

import gpucube
from gpucube import Cube
from gpucube.synthetic import scene
from tests.support import LAYOUTS, SIX, assert_close, assert_same_result, result_of, six_methods

CUBE, ENDMEMBERS, AMOUNTS = scene(30, 20, 3, 35)
VALID = np.random.default_rng(0).random((9, 30)) > 0.2
COUNTS = (CUBE * 1e4).astype("i2")
COUNTS[0, :4] = -9999
LISTS = {
    "alike": [LAYOUTS["bsq"](CUBE[:11]), np.asfortranarray(CUBE[11:20]), CUBE[20:].reshape(-1, 20)],
    "stored differently": [
        Cube(COUNTS[:11], nodata=-9999, scale=1e-4),
        Cube(CUBE[11:20], valid=VALID),
        CUBE[20:].reshape(2, 5, 30, 20),
    ],
}


def table(results):
    return np.concatenate([np.asarray(part).reshape(-1, part.shape[-1]) for part in results])


@pytest.mark.parametrize("kind", LISTS)
@pytest.mark.parametrize("name", SIX)
def test_a_list_fits_as_one_cube(backend, name, kind):
    cubes, model = LISTS[kind], six_methods(ENDMEMBERS, backend=backend, memory_limit="400kB")[name]
    expected = result_of(clone(model).fit(table(cubes)), table(cubes))
    found = (model.fit_predict if hasattr(model, "predict") else model.fit_transform)(cubes)
    assert [part.shape[: cube.ndim - 1] for part, cube in zip(found, cubes, strict=True)] == [
        cube.shape[:-1] for cube in cubes
    ]
    for results in (found, result_of(model, cubes)):
        flat = [part.reshape(-1, *expected.shape[1:]) for part in results]
        assert_same_result(np.concatenate(flat), expected)


def test_cubes_on_both_sides_of_the_link(cupy):
    cubes = [CUBE[:10], cupy.asarray(CUBE[10:])]
    found = gpucube.PCA(2, backend="cupy").fit_transform(cubes)
    assert_close(
        np.concatenate([found[0], found[1].get()]), gpucube.PCA(2).fit_transform(CUBE), 1e-4
    )


def test_other_methods_take_lists_too(tmp_path):
    cubes, weights = [CUBE[:10], CUBE[10:]], AMOUNTS[..., 0]
    assert gpucube.estimate_rank(cubes) == 3
    assert gpucube.PCA(2).fit(cubes).score(cubes) == pytest.approx(
        gpucube.PCA(2).fit(CUBE).score(CUBE)
    )
    amounts, residuals = gpucube.NNLS(ENDMEMBERS).unmix(cubes, out=[tmp_path / "a.npy", None])
    assert isinstance(amounts[0], Cube)
    assert_close(np.concatenate(residuals), gpucube.NNLS(ENDMEMBERS).residual(CUBE))
    model = gpucube.KMeans(3, random_state=0)
    listed = clone(model).fit(cubes, sample_weight=[weights[:10], weights[10:]])
    assert_close(listed.cluster_centers_, model.fit(CUBE, sample_weight=weights).cluster_centers_)
    listed, whole = (
        gpucube.HDBSCAN(20).fit(X).reselect(X, min_cluster_size=9) for X in (cubes, CUBE)
    )
    assert np.array_equal(np.concatenate(listed.labels_), whole.labels_)
    assert np.array_equal(
        np.concatenate(listed.dbscan_clustering(0.1)), whole.dbscan_clustering(0.1)
    )


@pytest.mark.parametrize("name", SIX)
def test_the_cubes_must_share_their_bands(name):
    model, axis = six_methods(ENDMEMBERS)[name], np.arange(20.0)
    with pytest.raises(gpucube.InputError, match="Cube 2 of the list has 19 bands"):
        model.fit([CUBE, CUBE[..., 1:]])
    with pytest.raises(gpucube.InputError, match="Cube 3 of the list has other wavelengths"):
        model.fit([CUBE, Cube(CUBE, axis), Cube(CUBE, axis + 1)])
    model.fit([CUBE[:9], Cube(CUBE, axis, good_bands=axis > 0)])
    assert np.array_equal(model.wavelengths_, axis)
    assert np.array_equal(model.good_bands_, axis > 0)


@pytest.mark.parametrize("name", SIX)
def test_a_band_that_is_empty_in_one_cube_costs_no_pixel(name):
    good, model = np.arange(20) != 7, six_methods(ENDMEMBERS)[name]
    model.fit([CUBE[:20], np.where(good, CUBE[20:], np.nan)])
    assert np.array_equal(model.good_bands_, good)
    assert not getattr(model, "n_excluded_", 0)


def test_an_empty_cube_is_no_data_but_an_empty_list_is_an_error():
    assert gpucube.PCA(2).fit([CUBE, CUBE[:2] * np.nan]).n_excluded_ == 60
    for given, message in (([], "an empty list"), (iter([CUBE]), "an iterator")):
        with pytest.raises(gpucube.InputError, match=message):
            gpucube.PCA(2).fit(given)


def test_no_result_replaces_another_cube_of_the_list(tmp_path):
    paths = [tmp_path / "a.npy", tmp_path / "b.npy"]
    for path in paths:
        np.save(path, CUBE)
    for call in (gpucube.PCA(2).fit_transform, gpucube.NNLS(ENDMEMBERS).transform):
        with pytest.raises(gpucube.OutputExistsError, match="is the input"):
            call(paths, out=[paths[1], tmp_path / "c.npy"], overwrite=True)
        with pytest.raises(gpucube.InputError, match="an entry for each of the 2 cubes"):
            call(paths, out=tmp_path / "c.npy")
    assert sorted(tmp_path.iterdir()) == paths
