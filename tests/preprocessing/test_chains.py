"""The rules that all transformers follow; and chains of them, inside other methods."""

import json
import pickle
import tracemalloc

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpucube
from gpucube import Cube
from gpucube import preprocessing as made
from gpucube.cli import main
from gpucube.synthetic import scene
from tests import support
from tests.support import SIX, assert_close, assert_same_result, result_of

VALUES, ENDMEMBERS, _ = scene(18, 30, 3, 40)
AXIS = np.linspace(400, 980, 30)
WHITE = np.random.default_rng(0).uniform(1, 2, (18, 30))
STEPS = {
    "crop": made.Crop((450, 900), wavelengths=AXIS),
    "resample": made.Resample(AXIS[:-1] + 7, wavelengths=AXIS),
    "reflectance": made.Reflectance(WHITE),
    "despike": made.Despike(),
    "smooth": made.SavitzkyGolay(5, 2, 1),
    "arpls": made.Baseline(lam=100, max_rounds=3),
    "snip": made.Baseline("snip"),
    "rubberband": made.Baseline("rubberband"),
    **{method: made.Normalize(method) for method in ("vector", "area", "peak", "snv")},
}


def chain(**options):
    steps = (
        made.Reflectance(WHITE),
        made.Crop(drop=(600, 700)),
        made.SavitzkyGolay(5),
        made.Normalize(),
    )
    return [step.set_params(**options) for step in steps]


def raw(**about):
    return Cube(support.LAYOUTS["bil"]((VALUES * WHITE).astype("f4")), AXIS, **about)


@pytest.mark.parametrize("name", STEPS)
def test_no_data_zeros_empty_bands_and_scale(name, backend):
    step, values = clone(STEPS[name]).set_params(backend=backend), VALUES[:4].copy()
    values[0, 0], values[0, 1], values[1, 1, 9], values[..., 20] = 0, 3, -9999, np.nan
    valid = np.arange(72).reshape(4, 18) != 40
    found = np.asarray(step.fit_transform(Cube(values, nodata=-9999, valid=valid)))
    is_good = ~np.isnan(found[3, 3])
    assert (~is_good).sum() == (name != "resample")
    assert np.argwhere(np.isnan(found[..., is_good]).any(axis=-1)).tolist() == [[1, 1], [2, 4]]
    assert np.isnan(found[[1, 2], [1, 4]]).all()
    assert not found[0, 0, is_good].any()
    for scale in (2.0**-80, 2.0**80):
        scaled = step.transform(values[3:] * np.float32(scale))
        np.testing.assert_array_equal(
            scaled, found[3:] * (1 if isinstance(step, made.Normalize) else np.float32(scale))
        )


@pytest.mark.parametrize("name", STEPS)
def test_tiles_threads_and_batches_change_no_bit(name):
    step, values = clone(STEPS[name]), (VALUES * 1e4).astype(">i2")
    expected = step.transform(values)
    np.testing.assert_array_equal(step.transform(values[5:6]), expected[5:6])
    step.set_params(memory_limit=40_000, n_jobs=1)
    np.testing.assert_array_equal(step.transform(support.LAYOUTS["bsq"](values)), expected)


@parametrize_with_checks(
    [
        made.Crop(),
        made.Despike(),
        made.SavitzkyGolay(1, 0),
        made.Baseline(),
        made.Normalize(),
        made.Reflectance(9.0),
    ]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("method", SIX)
def test_methods_read_the_chain_as_they_would_its_result(method, backend, tmp_path):
    steps = make_pipeline(*chain(backend=backend))
    lazy = steps.fit_transform(raw(valid=VALUES[..., 0] < np.quantile(VALUES[..., 0], 0.9)))
    assert isinstance(lazy, Cube)
    ends = np.asarray(steps[1:].transform(Cube(ENDMEMBERS, AXIS)))
    model = support.six_methods(ends, backend=backend)[method]
    values = np.asarray(lazy)
    expected = result_of(clone(model).fit(values), values)
    assert_same_result(result_of(model.fit(lazy), lazy), expected)
    assert_same_result(
        result_of(clone(model).fit([lazy[:7], lazy[7:]]), lazy),
        result_of(clone(model).fit([values[:7], values[7:]]), values),
    )
    gpucube.save(make_pipeline(steps, model), tmp_path / "a.npz")
    found = gpucube.apply(tmp_path / "a.npz", raw(valid=lazy.valid), out=tmp_path / "a.hdr")
    assert_same_result(found.stored().reshape(expected.shape), expected)


def test_a_lazy_cube_is_a_cube(tmp_path):
    lazy = make_pipeline(*chain()).fit_transform(raw())
    values = np.asarray(lazy)
    assert lazy.wavelengths.tolist() == AXIS[(AXIS < 600) | (AXIS > 700)].tolist()
    for key in (np.s_[2, 3], np.s_[::-3, 4:, [7, 1]], np.s_[..., 5], np.s_[3:3]):
        np.testing.assert_array_equal(lazy[key], values[key])
    part = Cube(lazy[::-1, :, ::-2], valid=values[::-1, :, 0] > values[0, 0, 0], scale=2)
    assert_close(
        gpucube.PCA(2).fit_transform(part), gpucube.PCA(2).fit_transform(np.asarray(part)), 1e-4
    )
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(lazy)), values)
    assert gpucube.PCA(2).fit([lazy, values]).n_samples_ == 2 * 18 * 18
    written = made.Crop().transform(lazy, out=tmp_path / "a.tif")
    np.testing.assert_array_equal(written, values)
    np.testing.assert_array_equal(written.wavelengths, lazy.wavelengths)
    with pytest.raises(gpucube.OutputExistsError, match="input"):
        gpucube.PCA(2).fit_transform(
            made.Normalize().transform(written), out=tmp_path / "a.tif", overwrite=True
        )


def test_the_chain_stays_on_the_device(emulator):
    cube, stream = (
        Cube(emulator.asarray(np.asarray(raw())), AXIS),
        emulator.cuda.get_current_stream(),
    )
    model = make_pipeline(*chain(backend="cupy"), gpucube.PCA(2, backend="cupy")).fit(cube)
    stream._log.clear()
    assert isinstance(model.transform(cube), emulator.ndarray)
    assert not [entry for entry in stream._log if entry == "wait" or entry[0] == "download"]


def test_only_iterative_fits_keep_what_they_computed(monkeypatch):
    from gpucube.backends.numpy.backend import NumpyBackend

    values, counts, real = scene(300, 60, 3).cube, [], NumpyBackend.rubberband
    monkeypatch.setattr(
        NumpyBackend,
        "rubberband",
        lambda _, table, *rest: (counts.append(len(table)), real(table, *rest)),
    )
    lazy = made.Baseline("rubberband").transform(Cube(values))
    gpucube.PCA(2).fit_transform(lazy[:9])
    tracemalloc.start()
    gpucube.PCA(2, n_jobs=1).fit_transform(lazy)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 3
    for model in (gpucube.KMeans(3, random_state=0), gpucube.VCA(3), gpucube.MCRALS(3, tol=0.1)):
        counts.clear()
        model.fit(lazy)
        assert sum(counts) < 1.3 * lazy.n_pixels


def test_on_dask():
    support.need_dask()
    blocks = support.module("dask.array").from_array(np.asarray(raw()), (7, 5, -1))
    model = make_pipeline(*chain(), gpucube.KMeans(3, init="random", n_init=1, random_state=0))
    lazy = model[:-1].fit_transform(Cube(blocks, AXIS))
    assert lazy.blocks is not None
    assert_close(lazy, model[:-1].transform(raw()))
    assert_same_result(gpucube.apply(model.fit(raw()), Cube(blocks, AXIS)), model.predict(raw()))


def test_xarray_keeps_its_wavelengths():
    array = support.module("xarray").DataArray(
        VALUES, {"wavelength": AXIS}, ("y", "x", "wavelength")
    )
    found = make_pipeline(made.Crop((500, 700)), made.Normalize("area")).fit_transform(array)
    assert_close(found.integrate("wavelength"), np.ones((18, 18)))


def run(*arguments):
    return main([str(argument) for argument in arguments])


@pytest.mark.parametrize(
    "command", [["analyze"], ["kmeans", "--clusters", 3], ["hdbscan"], ["mcr", "--max-iter", 3]]
)
def test_commands_save_their_preprocessing(tmp_path, command):
    axis = f"wavelength = {{{str(AXIS.tolist())[1:-1]}}}"
    cube, white = (
        support.write_envi(tmp_path / name, values, extra=axis)
        for name, values in (("a", np.asarray(raw())), ("white", WHITE[None]))
    )
    options = ["--white", white, "--drop", "600-700", "--smooth", 5, "--norm", "vector"]
    assert run(*command, cube, *options, "--nodata", -1, "--out", tmp_path / "out") == 0
    model = gpucube.load(tmp_path / "out/model.npz")
    assert_close(model[:-1].transform(cube), make_pipeline(*chain()).fit_transform(raw()))
    # A new day's reference takes the place of the saved one.
    brighter = [
        support.write_envi(tmp_path / name, 2 * values, extra=axis)
        for name, values in (("b", VALUES * WHITE[::-1]), ("white2", WHITE[None, ::-1]))
    ]
    apply = ["apply", tmp_path / "out/model.npz", "--out", tmp_path / "maps"]
    assert (run(*apply, cube), run(*apply, brighter[0], "--white", brighter[1])) == (0, 0)
    a, b = (gpucube.open(tmp_path / f"maps/{name}.hdr") for name in "ab")
    assert np.mean(np.abs(np.asarray(a) - b) < 1e-3) > 0.98
    assert run(*apply, cube, "--despike") == 1  # its result is from other options


def test_a_library_is_preprocessed_as_the_cube_is(tmp_path):
    amounts = np.random.default_rng(0).dirichlet([1] * 3, (8, 9))
    rows = [["name", *AXIS[2:]], *([f"e{k}", *row[2:]] for k, row in enumerate(ENDMEMBERS))]
    (tmp_path / "library.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    header = support.write_envi(
        tmp_path / "a",
        amounts @ ENDMEMBERS + 0.3,
        extra=f"wavelength = {{{str(AXIS.tolist())[1:-1]}}}",
    )
    options = ["--smooth", 5, "--deriv", 1, "--crop", "400-900", "--out", tmp_path / "out"]
    assert run("unmix", header, "--library", tmp_path / "library.csv", *options) == 0
    assert_close(gpucube.open(tmp_path / "out/abundances.hdr"), amounts)
    assert_close(gpucube.apply(tmp_path / "out/model.npz", header), amounts)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--lam", 5], "--lam needs --baseline"),
        (["--norm", "l2"], "--norm must be"),
        (["--smooth", 4], "--smooth must be odd"),
        (["--crop", "500"], "--crop takes"),
        (["--crop", "500-600"], "add them to its header"),
        (["--resample", "1:9:0"], "--resample needs"),
        (["--resample", "400-900"], "FIRST:LAST:STEP"),
    ],
)
def test_bad_options_get_one_line(tmp_path, capsys, options, words):
    np.save(tmp_path / "a.npy", VALUES)
    assert run("analyze", tmp_path / "a.npy", "--out", tmp_path / "out", *options) == 1
    assert words in capsys.readouterr().err


def test_the_layers_and_the_bladder(tmp_path):
    options = [
        "--crop",
        "500-1800",
        "--baseline",
        "rubberband",
        "--norm",
        "vector",
        "--endmembers",
        6,
    ]
    assert (
        run(
            "analyze", support.data("raman_tables/layers.csv.xz"), *options, "--out", tmp_path / "a"
        )
        == 0
    )
    profiles = np.asarray(gpucube.open(tmp_path / "a/abundances.hdr"))
    assert profiles.shape == (165, 6)
    leading = profiles.argmax(axis=1)
    assert len(set(leading)) == 6
    assert np.count_nonzero(np.diff(leading)) < 20  # they are layers
    options = ["--norm", "vector", "--clusters", 3, "--out", tmp_path / "b"]
    assert run("kmeans", support.data("raman_tables/bladder.csv.xz"), *options) == 0
    sizes = json.loads((tmp_path / "b/summary.json").read_text())["clusters"]["sizes"]
    np.testing.assert_allclose(sorted(sizes), [11, 161, 188], atol=2)


def test_a_step_that_was_fitted_without_an_axis_never_takes_one():
    steps = (
        made.Crop(drop=(600, 700), wavelengths=AXIS),
        made.SavitzkyGolay(5, 2, 1),
        made.Normalize("area"),
    )
    model = make_pipeline(*steps, gpucube.PCA(2)).fit(VALUES)
    for found in (
        gpucube.apply(model, VALUES),
        gpucube.prepare(model, VALUES.shape, "f4")(VALUES),
        model.transform(Cube(VALUES, AXIS)),
    ):
        assert_close(found, model.transform(VALUES))


def test_only_a_fit_makes_an_empty_band_cost_its_pixels():
    holed = np.where(np.arange(30) == 7, np.nan, VALUES)
    assert np.isnan(made.Normalize().transform(holed)).all(axis=(0, 1)).sum() == 1
    with pytest.warns(RuntimeWarning, match="Band 7"):
        assert np.isnan(made.Normalize().fit(VALUES).transform(holed)).all()


@pytest.mark.parametrize("stored", ["f4", "f8", "u2"])
def test_a_list_of_lazy_and_plain_cubes(backend, stored):
    """The step's own backend cannot run, and must not be needed."""
    lazy = made.Crop().fit(VALUES).set_params(backend="none").transform(Cube(VALUES))
    plain = Cube((VALUES * 1e4).astype(stored), scale=1e-4) if stored != "f4" else VALUES
    found = gpucube.PCA(2, backend=backend).fit([lazy, plain])
    assert_close(found.components_, gpucube.PCA(2).fit([VALUES, plain]).components_, 1e-4)


def test_options_of_apply_change_only_what_they_name(tmp_path, capsys):
    def write(name, values):
        return support.write_envi(
            tmp_path / name, values, extra=f"wavelength = {{{str(AXIS.tolist())[1:-1]}}}"
        )

    counts = np.rint(100 + VALUES.clip(0.01) * WHITE * 1e4).astype("u2")
    counts[..., 0] = 65535  # outside the crop
    cube, white = write("a", counts), write("white", 100 + 1e4 * WHITE[None])
    fitted = [
        "--white",
        white,
        "--dark",
        write("dark", np.full((1, 18, 30), 100.0)),
        "--absorbance",
    ]
    assert (
        run(
            "analyze",
            cube,
            *fitted,
            "--crop",
            "450-900",
            "--smooth",
            5,
            "--deriv",
            1,
            "--out",
            tmp_path / "fit",
        )
        == 0
    )
    (tmp_path / "dark.hdr").unlink()
    expected, apply = (
        gpucube.open(tmp_path / "fit/abundances.hdr"),
        ["apply", tmp_path / "fit/model.npz", cube, "--overwrite", "--out", tmp_path / "maps"],
    )
    assert np.isfinite(expected).all()
    for options in (
        ["--white", white],
        ["--smooth", 5],
        ["--despike", "--spike-threshold", 1e6],
        ["--resample", cube],
    ):
        assert run(*apply, *options) == 0
        assert_close(gpucube.open(tmp_path / "maps/a.hdr"), expected, 1e-4)
    assert run(*apply, "--norm", "vector", "--scale", 1) == 0
    assert "has no Normalize" in capsys.readouterr().err
