"""MCR-ALS: its iteration, its starts and its multisets."""

import warnings

import numpy as np
import pytest
import scipy.io
import scipy.optimize
from sklearn.exceptions import ConvergenceWarning

import gpucube
from gpucube import MCRALS, Constraints, Cube
from gpucube.synthetic import match_spectra, scene
from tests import support
from tests.support import assert_close, mixture

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def nnls(model, rows):
    return np.array([scipy.optimize.nnls(model.T, row)[0] for row in rows])


def lack_of_fit(table, amounts, spectra):
    return 100 * np.linalg.norm(table - amounts.astype(float) @ spectra) / np.linalg.norm(table)


def correlations(found, truth):
    paired = found[match_spectra(found, truth)[0]]
    return np.array([np.corrcoef(a, b)[0, 1] for a, b in zip(paired, truth, strict=True)])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_without_acceleration_it_is_alternating_nnls(backend, dtype):
    table = mixture(90, 14, 3, 20, dtype=dtype)[0] - np.array(0.3, dtype)
    spectra = start = np.random.default_rng(0).random((3, 14))
    history = []
    for _ in range(6):
        amounts, last = nnls(spectra, table), spectra
        history.append(lack_of_fit(table.astype(float), amounts, spectra))
        spectra = nnls(amounts.T, table.T).T
    model = MCRALS(init=start, max_iter=6, accelerate=False, backend=backend)
    with pytest.warns(ConvergenceWarning, match="after 6 iterations"):
        found = model.fit_transform(table)
    for ours, theirs in ((found, amounts), (model.components_, last), (model.history_, history)):
        assert_close(ours, theirs, 2e-5 if dtype == "f4" else 1e-11)
    assert (model.n_iter_, model.stop_reason_) == (6, "max_iter")
    assert model.explained_variance_ == pytest.approx(100 - history[-1] ** 2 / 100)
    assert (last == 0).any()


def test_the_error_never_rises_and_is_that_of_the_result(backend):
    for seed in range(1 if support.is_slow(backend) else 8):
        table = mixture(200, 20, 4, 25, seed=seed, alpha=1)[0]
        start = np.random.default_rng(seed).random((4, 20))
        model = MCRALS(init=start, tol=0, max_iter=60, backend=backend)
        amounts = model.fit_transform(table)
        assert (np.diff(model.history_) <= 0).all()
        assert model.lack_of_fit_ == model.history_[-1]
        assert model.lack_of_fit_ == pytest.approx(
            lack_of_fit(table, amounts, model.components_), 1e-5
        )
        assert np.array_equal(model.transform(table), amounts)
        plain = MCRALS(init=start, tol=0, max_iter=60, accelerate=False).fit(table)
        assert model.lack_of_fit_ < plain.lack_of_fit_


@pytest.mark.parametrize("n_copies", [0, 85_000])
def test_the_error_is_right_on_a_cube_large_enough_to_skip_the_residuals(n_copies):
    table = scene(300, 40, 4, 20).cube.reshape(-1, 40)
    table[:n_copies] = table[0]
    table[5::97] = np.nan
    model = MCRALS(4, random_state=0, max_iter=5)
    amounts, valid = model.fit_transform(table), ~np.isnan(table[:, 0])
    expected = lack_of_fit(table[valid].astype(float), amounts[valid], model.components_)
    assert model.lack_of_fit_ == pytest.approx(expected, 1e-5)


def test_noise_free_data_fit_exactly(backend):
    table, spectra, _ = mixture(100, 12, 3)
    model = MCRALS(random_state=0, backend=backend).fit(table)
    assert (model.n_components_, model.lack_of_fit_ < 1e-3) == (3, True)
    assert support.angles(model.components_, spectra).max() < 1e-3


def test_the_toolboxs_chromatograms(backend):
    data = scipy.io.loadmat(support.data("mcr_als/als2004dataset.MAT"))
    model = MCRALS(init=data["spure"], backend=backend).fit(data["MATRIX"])
    assert 1.944 < model.lack_of_fit_ <= 1.947
    assert model.stop_reason_ == "tol"


@pytest.mark.parametrize("init", ["vca", "simplisma"])
def test_carbohydrates_without_their_pure_spectra(backend, init):
    data = np.load(support.data("mcr_als/carbs.npz"))
    table, truth = data["D"][data["C"].max(axis=1) < 1], data["S"].T
    model = MCRALS(3, init=init, random_state=0, backend=backend)
    assert correlations(model.fit(table).components_, truth).min() >= 0.98
    if init == "vca":
        assert correlations(model.set_params(max_iter=1).fit(table).components_, truth).min() < 0.92


def test_simplisma_finds_the_pure_bands(backend):
    rng = np.random.default_rng(0)
    spectra = rng.uniform(0.2, 1, (3, 30))
    spectra[:, [4, 11, 25]] = np.eye(3)
    table = rng.dirichlet([3, 3, 3], 80) @ spectra
    model = MCRALS(3, init="simplisma", max_iter=1, backend=backend).fit(table)
    assert support.angles(model.components_, spectra).max() < 1e-6


def test_one_step_from_concentrations_is_classical_least_squares(backend):
    table, _, amounts = mixture(60, 15, 3, 30, dtype="f8")
    given, table[7] = np.where(np.arange(60)[:, None] < 40, amounts, np.nan), np.nan
    signed = Constraints(non_negative=False)
    model = MCRALS(initial_concentrations=given, spectra=signed, concentrations=signed, max_iter=1)
    found = model.set_params(backend=backend).fit_transform(table)
    rows = np.delete(np.arange(40), 7)
    expected = np.linalg.lstsq(amounts[rows], table[rows], rcond=None)[0]
    assert_close(model.components_, expected, 1e-10)
    assert_close(found, table @ np.linalg.pinv(expected), 1e-10)


@pytest.mark.parametrize("snr", [None, 40])
def test_zero_bands_a_zero_pixel_closure_and_too_many_components(backend, snr):
    table = mixture(150, 25, 3, snr)[0]
    table[:, :5] = 0
    table[9] = 0
    model = MCRALS(6, concentrations=Constraints(closure=True), random_state=0, backend=backend)
    amounts = model.fit_transform(table)
    assert np.isfinite(model.components_).all()
    assert_close(amounts.sum(axis=1), np.ones(150))
    assert 2 <= len(model.dead_components_) <= 3  # one may serve the zero pixel
    assert not MCRALS(3, random_state=0, backend=backend).fit(table).dead_components_.size


def test_a_rise_of_the_error_does_not_end_the_fit(backend):
    table, spectra, _ = mixture(120, 16, 3, 35, dtype="f8")
    calls = []

    def disturb_once(current):
        calls.append(current)
        return current[:, ::-1] if len(calls) == 5 else current

    rules = Constraints(known={1: spectra[1]}, function=disturb_once)
    start = np.random.default_rng(0).random((3, 16))
    model = MCRALS(init=start, spectra=rules, backend=backend)
    amounts = model.fit_transform(table)
    assert model.history_[4] > model.history_[3] >= model.lack_of_fit_ == model.history_.min()
    assert model.history_[-1] < model.history_[4]
    assert np.array_equal(model.components_[1], spectra[1])
    assert model.lack_of_fit_ == pytest.approx(lack_of_fit(table, amounts, model.components_))
    assert model.stop_reason_ in ("tol", "max_iter")


def test_the_best_iterate_is_returned_when_the_error_keeps_rising(backend):
    table, spectra, _ = mixture(60, 16, 3, 35)
    calls = []

    def worsen(current):
        calls.append(current)
        return current + 0.2 * (len(calls) - 1) * (np.arange(16) % 2)

    model = MCRALS(init=spectra, spectra=Constraints(function=worsen), backend=backend).fit(table)
    assert model.stop_reason_ == "error rose"
    assert_close(model.components_, spectra)


def test_all_spectra_fixed_is_nnls(backend):
    table, spectra, _ = mixture(2, 12, 2, 20)
    spectra = np.vstack([spectra, np.linspace(-0.1, 1, 12)])
    model = MCRALS(init=spectra, spectra=Constraints(known=spectra), backend=backend)
    assert_close(model.fit_transform(table), nnls(spectra, table))
    assert (model.n_iter_, model.stop_reason_) == (1, "spectra unchanged")


def test_a_multiset_is_one_table(backend, tmp_path):
    cube, start, _ = scene(18, 21, 3, 35)
    counts = np.rint(cube[12:] * 1e4).astype("u2")
    cube[12:], cube[0, :, 3] = counts * 1e-4, np.nan
    np.save(tmp_path / "a.npy", np.asfortranarray(cube[1:12]))
    cubes = [cube[0], tmp_path / "a.npy", Cube(counts, np.arange(21), scale=1e-4)]
    model = MCRALS(init=start, backend=backend)
    maps = model.fit_transform(cubes, out=[None, tmp_path / "b.npy", np.empty((6, 18, 3))])
    whole = MCRALS(init=start)
    expected = whole.fit_transform(Cube(cube, good_bands=np.arange(21) != 3))
    for found, again, rows in zip(maps, model.transform(cubes), np.s_[0, 1:12, 12:], strict=True):
        assert_close(np.asarray(found), expected[rows], 1e-3)
        assert np.array_equal(found, again)
    assert model.lack_of_fit_ == pytest.approx(whole.lack_of_fit_, 1e-5)
    assert (len(model.cube_lack_of_fit_), model.wavelengths_[-1]) == (3, 20)


@pytest.mark.parametrize("init", ["vca", "simplisma"])
def test_presence_decides_which_component_is_which(backend, init):
    _, spectra, amounts = mixture(150 if support.is_slow(backend) else 30_000, 30, 3)
    spectra[:, :3] = np.eye(3)
    for order in ([0, 1, 2], [2, 0, 1]):
        presence = np.array([[1, 1, 0], [0, 1, 1], [1, 0, 0]])
        parts = [part * row for part, row in zip(np.split(amounts[::-1], 3), presence, strict=True)]
        cubes = [
            support.noisy(part @ spectra[order], 45, np.random.default_rng(0)) for part in parts
        ]
        model = MCRALS(init=init, presence=presence, random_state=0, backend=backend)
        assert np.array_equal([m.any(axis=0) for m in model.fit_transform(cubes)], presence)
        found, angles = match_spectra(model.components_, spectra[order])
        assert (found.tolist(), angles.max() < 0.05) == ([0, 1, 2], True)


def test_a_multiset_is_checked_before_any_work(tmp_path):
    cube = scene(12, 9, 2).cube
    np.save(tmp_path / "a.npy", cube)
    for cubes, out, message in [
        ([cube, cube[..., 1:]], None, "Cube 2 of the list has 8 bands"),
        ([Cube(cube, np.arange(9)), Cube(cube, np.arange(9) + 0.5)], None, "other wavelengths"),
        ([cube, cube], tmp_path / "b.npy", "an entry for each"),
        ([cube, cube], [tmp_path / "b.npy"] * 2, "same place"),
        ([cube + 1, cube], [cube[..., :2], None], "never modified"),
        ([cube, tmp_path / "a.npy"], [tmp_path / "a.npy", None], "input"),
    ]:
        with pytest.raises(gpucube.GpucubeError, match=message):
            MCRALS(2).fit_transform(cubes, out=out, overwrite=True)


def test_device_input_gives_device_maps(cupy):
    cubes = np.split(mixture(80, 12, 2, 30)[0], 2)
    for rules in (None, Constraints(normalize="max")):
        model = MCRALS(2, concentrations=rules, random_state=0, backend="cupy")
        with warnings.catch_warnings(action="error"):
            first, second = model.fit_transform([cubes[0], cupy.asarray(cubes[1])])
        assert_close(np.vstack([first, second.get()]), np.vstack(model.fit_transform(cubes)))


def test_a_pixels_result_is_the_same_in_a_large_batch():
    cube = scene(50, 20, 3).cube
    for rules in (None, gpucube.Constraints(closure=True)):
        model = gpucube.MCRALS(3, concentrations=rules, tol=0.1, random_state=0).fit(cube)
        assert np.array_equal(model.transform(cube[:1]), model.transform(cube)[:1])


def test_signed_data_get_signed_spectra(backend):
    table = np.diff(support.mixture(500, 60, 3, 60)[0], 2)
    model = gpucube.MCRALS(3, random_state=0, backend=backend).fit(table)
    best = np.linalg.svd(table, compute_uv=False)
    assert model.lack_of_fit_ < 1.05 * 100 * np.linalg.norm(best[3:]) / np.linalg.norm(best)
    assert model.transform(table).min() >= 0
    forced = gpucube.Constraints(non_negative=True)
    assert model.set_params(spectra=forced, tol=0.1).fit(table).components_.min() >= 0


def test_noise_about_a_zero_baseline_leaves_spectra_non_negative():
    rng, axis = np.random.default_rng(0), np.arange(200)
    lines = np.exp(-((axis - np.array([[40], [150]])) ** 2) / 20)
    table = rng.random((500, 2)) @ lines + rng.normal(0, 0.2, (500, 200))
    assert gpucube.MCRALS(2, random_state=0).fit(table).components_.min() >= 0
