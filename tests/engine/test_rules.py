"""The rules that every method follows, on every backend."""

import pickle
import warnings

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline

import gpucube
from gpucube import Cube
from gpucube.synthetic import scene
from tests import support
from tests.support import LAYOUTS, assert_close

CUBE, ENDMEMBERS, _ = scene(28, 37, 3, 35)


@pytest.fixture(params=["pca", "vca", "classic", "nnls", "kmeans", "cosine", "mcr"])
def method(request, backend):
    def make(endmembers=ENDMEMBERS, **options):
        return {
            "pca": gpucube.PCA(2),
            "vca": gpucube.VCA(3, random_state=0),
            "classic": gpucube.VCA(3, method="classic", random_state=0),
            "kmeans": gpucube.KMeans(3, init=endmembers),
            "cosine": gpucube.KMeans(3, metric="cosine", random_state=0),
            "nnls": gpucube.NNLS(endmembers),
            "mcr": gpucube.MCRALS(3, tol=0.1, random_state=0),
        }[request.param].set_params(backend=backend, **options)

    return make


def same(found, expected):
    assert_close(found, expected, 3e-4)


@pytest.mark.parametrize("fill", [np.nan, -9999])
def test_a_border_of_no_data_and_one_infinite_value(method, fill):
    framed = np.pad(CUBE, ((3, 2), (1, 4), (0, 0)), constant_values=fill)
    framed[0, 0] = CUBE[0, 0]
    framed[0, 0, 5] = np.inf
    model = method()
    found = model.fit_transform(Cube(framed, nodata=-9999))
    inner = method().fit_transform(CUBE)
    same(found, np.pad(inner, ((3, 2), (1, 4), (0, 0)), constant_values=np.nan))
    assert getattr(model, "n_excluded_", 305) == 305


@pytest.mark.parametrize(("order", "limit"), [("C", None), ("C", 200_000), ("F", 90_000)])
def test_a_mask_hides_huge_values(method, order, limit):
    valid = np.ones((28, 28), bool)
    valid[:9] = valid[:, :5] = False
    hidden = np.where(valid[..., None], CUBE, 1e6).astype("f4", order=order)
    found = method(memory_limit=limit).fit_transform(Cube(hidden, valid=valid))
    same(found[valid], method().fit_transform(CUBE[valid]))
    assert np.isnan(found[~valid]).all()


@pytest.mark.parametrize("how", ["nan", "nodata", "marked", "masked"])
def test_bands_without_values_are_left_out(method, how):
    good = ~np.isin(np.arange(37), [0, 14, 15, 16, 17, 36])
    cube = {
        "nan": np.where(good, CUBE, np.nan),
        "nodata": Cube(np.where(good, CUBE, -32768), nodata=-32768),
        "marked": Cube(np.where(good, CUBE, 1e30), good_bands=good),
        "masked": np.ma.array(CUBE, mask=np.broadcast_to(~good, CUBE.shape)),
    }[how]
    model = method()
    same(model.fit_transform(cube), method(ENDMEMBERS[:, good]).fit_transform(CUBE[..., good]))
    assert np.array_equal(model.good_bands_, good)
    for name in ("mean_", "endmembers_", "cluster_centers_"):
        assert not hasattr(model, name) or (np.isnan(getattr(model, name)) == ~good).all()
    left_out = getattr(model, "components_", np.zeros((1, 37)))[:, ~good]
    assert np.isnan(left_out).all() if isinstance(model, gpucube.MCRALS) else not left_out.any()


@pytest.mark.parametrize("n_values", [1, 200])
def test_a_band_that_would_exclude_most_pixels_is_named(method, n_values):
    table = CUBE.reshape(-1, 37).copy()
    table[n_values:, 11] = np.nan
    with pytest.raises(gpucube.InputError, match=f"Band 11 .* only {n_values} of 784"):
        method().fit(table)


def test_a_band_that_the_first_look_misses_is_kept(backend, monkeypatch):
    table = CUBE.reshape(-1, 37)
    monkeypatch.setattr(
        "gpucube.engine.summation.probe", lambda *_: np.where(np.arange(37), table[:9], np.nan)
    )
    same(
        gpucube.PCA(2, backend=backend).fit_transform(table),
        gpucube.PCA(2).fit_transform(table + 0.0),
    )


def test_few_valid_pixels_in_a_large_frame(method):
    table = np.full((5000, 37), np.nan, "f4")
    table[4000:4049] = CUBE[::4, ::4].reshape(-1, 37)
    same(
        method(memory_limit="4MB").fit_transform(table)[4000:4049],
        method().fit_transform(table[4000:4049]),
    )


def test_a_wholly_masked_tile(method, monkeypatch):
    table, valid = CUBE.reshape(-1, 37)[::3][:257], np.arange(257) // 64 != 1
    expected = method().fit_transform(Cube(table, valid=valid))
    monkeypatch.setattr(
        "gpucube.engine.budget.Budget.plan", lambda *_: gpucube.engine.budget.Plan(64, 2)
    )
    same(method().fit_transform(Cube(table, valid=valid)), expected)


def test_a_fitted_model_infers_nothing_from_a_frame(method):
    model, frame = method().fit(CUBE), CUBE[:2].copy()
    assert np.array_equal(model.transform(frame[1:, 5:6]), model.transform(CUBE)[1:2, 5:6])
    frame[..., 4] = np.nan
    with pytest.warns(RuntimeWarning, match="Band 4 .* no pixel has a result"):
        assert np.isnan(model.transform(frame)).all()
    assert np.isnan(model.transform(frame * np.nan)).all()


def test_other_wavelengths_are_refused(method):
    axis = np.linspace(400, 760, 37)
    model = method().fit(Cube(CUBE, axis, wavelength_units="Nanometers"))
    expected = model.transform(CUBE[:2])
    for same_axis in (
        Cube(CUBE[:2], axis + 0.5),
        Cube(CUBE[:2], axis / 1e3, wavelength_units="um"),
    ):
        assert np.array_equal(model.transform(same_axis), expected)
    shifted = Cube(CUBE[:2], axis + 5 * (axis > 500), wavelength_units="nm")
    with pytest.raises(gpucube.InputError, match="band 11 at 515 rather than 510"):
        model.transform(shifted)
    assert np.array_equal(model.transform(Cube(shifted, wavelengths=model.wavelengths_)), expected)


def test_unusable_input_gets_a_clear_error(method):
    with pytest.raises(gpucube.InputError, match="No pixel is valid"):
        method().fit(CUBE * np.nan)
    with pytest.raises(gpucube.InputError, match="No pixel is valid"):
        method().fit(np.where(np.arange(784)[:, None] % 37 == np.arange(37), np.nan, 1.0))
    with pytest.raises(gpucube.InputError, match=r"36 features, but \w+ is expecting 37"):
        method().fit(CUBE).transform(CUBE[..., 1:])
    with pytest.raises(gpucube.InputError, match="marks 1 bands as bad"):
        method().fit(CUBE).transform(Cube(CUBE, good_bands=np.arange(37) > 0))


@pytest.mark.parametrize(
    "model",
    [
        gpucube.PCA(3),
        gpucube.VCA(3),
        gpucube.KMeans(3),
        gpucube.MCRALS(3),
        gpucube.MCRALS(3, init=ENDMEMBERS),
    ],
    ids=lambda model: type(model).__name__,
)
def test_fewer_pixels_than_components(model, backend):
    with pytest.raises(gpucube.InputError, match="n_samples=2 valid pixels"):
        clone(model).set_params(backend=backend).fit(CUBE[0, :2])


def test_an_undeclared_fill_value_that_overflows_is_an_error(backend):
    cube = CUBE.copy()
    cube[0, :3] = -3.4e38
    with pytest.raises(gpucube.InputError, match="nodata"):
        gpucube.PCA(2, backend=backend).fit(cube)


@pytest.mark.parametrize("value", [0, 0.3])
@pytest.mark.parametrize("shape", [(9, 9, 37), (5, 37)])
def test_a_constant_cube_gives_a_finite_result(method, value, shape):
    model, cube = method(), np.full(shape, value, "f4")
    if getattr(model, "metric", "") == "cosine" and not value:
        with pytest.raises(gpucube.InputError, match="No pixel is valid"):
            model.fit(cube)
    else:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            assert np.isfinite(model.fit_transform(cube)).all()


@pytest.mark.parametrize("factor", [1e-25, 1e25])
def test_results_scale_as_their_units_do(method, factor):
    model = method(ENDMEMBERS * factor)
    found = model.fit_transform(CUBE * np.float32(factor))
    has_units = isinstance(model, gpucube.PCA) or getattr(model, "metric", "") == "euclidean"
    same(found / (factor if has_units else 1), method().fit_transform(CUBE))


def test_the_files_scale_is_applied(method):
    scale, offset = np.linspace(1e-4, 2e-4, 37), np.linspace(-0.2, 0.1, 37)
    cube = Cube(((CUBE - offset) / scale).astype("i2"), scale=scale, offset=offset)
    same(method().fit_transform(cube), method().fit_transform(np.asarray(cube)))


COUNTS = (CUBE * 120).astype("u1")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["u1", ">u2", "f2", ">f4", "f8"])
def test_any_dtype_and_layout(backend, dtype, layout):
    for bands in (37, 5):
        cube = LAYOUTS[layout](COUNTS[..., :bands].astype(dtype))
        found = gpucube.PCA(2, backend=backend, memory_limit="500kB").fit_transform(cube)
        assert found.dtype == (np.float64 if dtype == "f8" else np.float32)
        assert found.flags.c_contiguous
        same(found, gpucube.PCA(2).fit_transform(COUNTS[..., :bands].astype("f8")))


def test_a_volume_keeps_its_shape(method):
    volume = np.asfortranarray(CUBE.reshape(4, 7, 28, 37))
    same(
        method(memory_limit="300kB").fit_transform(volume),
        method().fit_transform(CUBE).reshape(4, 7, 28, -1),
    )


def test_the_same_bits_whatever_the_threads_and_the_free_memory(method, backend, monkeypatch):
    cube = CUBE if support.is_slow(backend) else scene(200, 37, 3).cube
    expected = method(n_jobs=1).fit_transform(cube)
    assert np.array_equal(method(n_jobs=5).fit_transform(cube), expected)
    for spare in (0, cube.nbytes // 20, cube.nbytes // 2):
        monkeypatch.setattr("gpucube.engine.budget.Budget._room", spare)
        assert np.array_equal(method().fit_transform(cube), expected)


@pytest.mark.slow
def test_a_material_past_two_to_the_31_values(backend):
    if support.is_slow(backend):
        pytest.skip("too large for the emulator, which runs one launch with such an offset")
    endmembers = support.mixture(4, 256, 4)[1]
    common = (support.mixture(10_000, 256, 3, 40, seed=1)[0] * 250).clip(0, 255).astype("u1")
    table = np.tile(common, (850, 1))
    table[-20_000:] = (endmembers[0] * 250).astype("u1")
    vca = gpucube.VCA(4, random_state=0, backend=backend).fit(table)
    assert vca.indices_.max() >= len(table) - 20_000
    assert support.angles(vca.endmembers_, endmembers[:1]) < 0.01
    assert vca.transform(table)[-1].max() > 0.99
    labels = gpucube.KMeans(8, random_state=0, max_iter=5, tol=1, backend=backend).fit_predict(
        table
    )
    assert np.sum(labels == labels[-1]) == 20_000
    hdbscan = gpucube.HDBSCAN(10_000, 10, n_components=3, max_samples=20_000, random_state=0)
    labels = hdbscan.set_params(backend=backend).fit_predict(table)
    assert np.sum(labels == labels[-1]) == 20_000
    assert_close(hdbscan.cluster_centers_[labels[-1]], table[-1])
    mcr = gpucube.MCRALS(init=vca.endmembers_, tol=1, backend=backend).fit(table)
    assert support.angles(mcr.components_, endmembers[:1]) < 0.01


def test_models_clone_pickle_and_chain(method):
    model = method().fit(CUBE)
    expected = model.transform(CUBE)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).transform(CUBE), expected)
    chain = make_pipeline(clone(model), gpucube.PCA(1))
    same(chain.fit_transform(Cube(CUBE)), gpucube.PCA(1).fit_transform(expected))
    same(chain.transform(Cube(CUBE)), gpucube.PCA(1).fit_transform(expected))


def test_passes_are_reported_and_few(backend):
    calls = []
    empty_band = np.where(np.arange(37), CUBE, np.nan)
    with gpucube.progress(lambda *call: calls.append(call)):
        gpucube.PCA(2, backend=backend, memory_limit="300kB").fit(empty_band)
    assert {label for label, _, _ in calls} == {"Measuring the covariance"}
    done = [done for _, done, _ in calls]
    assert (done[0], done[-1], len(done) > 2, done) == (0, 784, True, sorted(set(done)))
