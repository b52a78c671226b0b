"""Each transformer against an independent reference, and each kernel in every thread order."""

import numpy as np
import pytest
import scipy.signal
import scipy.stats

import gpucube
from gpucube import Cube
from gpucube.preprocessing import Baseline, Crop, Despike, Normalize, Resample, SavitzkyGolay
from tests import support
from tests.support import assert_close, module


def raman(n_pixels, n_bands, seed=0, dtype="f4", noise=1.0):
    """Peaks on a fluorescent background."""
    rng, x = np.random.default_rng(seed), np.linspace(0, 1, n_bands)
    peaks = 1 / (1 + ((x - rng.uniform(0.1, 0.9, (6, 1))) / max(0.01, 2.5 / n_bands)) ** 2)
    background = rng.uniform(50, 300, (n_pixels, 1)) * np.exp(
        -((x - rng.uniform(size=(n_pixels, 1))) ** 2)
    )
    values = rng.uniform(0, 100, (n_pixels, 6)) @ peaks + background
    return (values + noise * rng.normal(size=values.shape)).astype(dtype)


def run(step, backend, values, **about):
    """With a missing pixel among the others."""
    values = np.insert(values, 2, values[0], axis=0)
    values[2, -1] = np.nan
    found = np.asarray(step.set_params(backend=backend).transform(Cube(values, **about)))
    assert found.dtype == values.dtype
    assert np.isnan(found[2]).all()
    return np.delete(found, 2, axis=0)


@pytest.mark.parametrize(("dtype", "n_bands"), [("f4", 75), ("f8", 33), ("f4", 11)])
@pytest.mark.parametrize(
    ("window", "order", "deriv"), [(11, 2, 0), (7, 3, 1), (5, 4, 2), (1, 0, 0)]
)
def test_savitzky_golay_is_scipys(every_mode, dtype, n_bands, window, order, deriv):
    values, step = raman(6, n_bands, dtype=dtype), SavitzkyGolay(window, order, deriv)
    expected = scipy.signal.savgol_filter(values.astype(float), window, order, deriv, delta=-2.5)
    found = run(step, every_mode, values, wavelengths=900 - 2.5 * np.arange(n_bands))
    assert_close(found, expected, 2e-5 if dtype == "f4" else 1e-10)


def test_derivatives_follow_an_uneven_axis_and_break_where_it_does(backend):
    axis = np.concatenate(
        [np.geomspace(400, 500, 30), np.arange(470.0, 530, 3), [700, 703, 706], [900]]
    )
    pieces = np.repeat([1, -2, 3, 4], [30, 20, 3, 1])
    good = np.arange(54) != 9
    values = np.tile(np.where(good, pieces * (axis - 450) ** 2, 1e9), (3, 1))
    found = run(
        SavitzkyGolay(7, 2, 1),
        backend,
        values[:, ::-1].copy(),
        wavelengths=axis[::-1],
        good_bands=good[::-1],
    )
    expected = np.where(good & (pieces < 4), 2 * pieces * (axis - 450), np.nan)
    assert_close(found[0, ::-1], expected, 1e-9)


@pytest.mark.parametrize(("dtype", "n_bands"), [("f4", 150), ("f8", 70), ("f8", 9)])
@pytest.mark.parametrize("method", ["arpls", "snip", "rubberband"])
@pytest.mark.filterwarnings("ignore:almost all baseline")
def test_baselines_are_pybaselines(every_mode, method, dtype, n_bands):
    values, axis = (
        raman(37 if every_mode == "numpy" else 5, n_bands, dtype=dtype),
        np.geomspace(200, 1800, n_bands),
    )
    half = min(9, (n_bands - 1) // 2)
    options = {"arpls": {"lam": 3e3}, "snip": {"max_half_window": half}, "rubberband": {}}[method]
    peer = getattr(module("pybaselines").Baseline(axis), method)
    expected = [row - peer(row.astype(float), **options)[0] for row in values]
    found = run(Baseline(method, lam=3e3, half_window=9), every_mode, values, wavelengths=axis)
    assert_close(found, expected, 1e-4 if dtype == "f4" else 1e-7)


def test_arpls_on_a_real_map(backend):
    values = support.raman_table("bladder")[:: 60 if support.is_slow(backend) else 5]
    peer = module("pybaselines").Baseline()
    expected = [row - peer.arpls(row, lam=1e7)[0] for row in values]
    assert_close(Baseline(lam=1e7, backend=backend).transform(values), expected, 1e-5)


@pytest.mark.parametrize("method", ["arpls", "snip", "rubberband"])
def test_each_stretch_has_its_own_baseline(backend, method):
    values, step = raman(4, 102, dtype="f8"), Baseline(method, lam=100, half_window=40)
    axis = np.concatenate([np.arange(50.0), np.arange(250.0, 200, -1), [400, 401]])
    good = np.arange(102) != 20
    found = run(step, backend, np.where(good, values, np.inf), wavelengths=axis, good_bands=good)
    for part in (np.flatnonzero(good[:50]), np.arange(50, 100)):
        assert_close(found[:, part], step.transform(Cube(values[:, part], axis[part])), 1e-9)
    assert np.isnan(found[:, 20]).all()
    assert not found[:, 100:].any()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("method", ["vector", "area", "peak", "snv"])
def test_normalize(every_mode, method, dtype):
    axis, good = np.append(np.geomspace(900, 700, 30), np.arange(500, 479, -3)), np.arange(37) > 0
    values = raman(5, 37, dtype=dtype) - 120
    kept = values[:, 1:].astype(float)
    expected = {
        "vector": kept / np.linalg.norm(kept, axis=1, keepdims=True),
        "area": kept
        / -sum(
            scipy.integrate.trapezoid(np.abs(values[:, s]), axis[s])
            for s in (np.s_[1:30], np.s_[30:])
        )[:, None],
        "peak": kept / np.abs(kept).max(axis=1, keepdims=True),
        "snv": scipy.stats.zscore(kept, axis=1),
    }[method]
    found = run(Normalize(method), every_mode, values, wavelengths=axis, good_bands=good)
    assert_close(found, np.insert(expected, 0, np.nan, axis=1), 1e-6)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_planted_spikes_go_and_narrow_peaks_stay(every_mode, dtype):
    n_pixels, rng, x = (
        400 if every_mode == "numpy" else 12,
        np.random.default_rng(1),
        np.arange(200),
    )
    offsets, heights = rng.uniform(size=(n_pixels, 1)), 10 ** rng.uniform(1, 4, (n_pixels, 1))
    gauss = 0.5 ** ((x - 50 - offsets) ** 2)  # both are two bands wide at half their height
    lorentz = 1 / (1 + (x - 150 - offsets) ** 2)
    clean = (heights * (gauss + lorentz) + x / 4 + rng.normal(size=gauss.shape)).astype(dtype)
    spiked, shapes = clean.copy(), [[40], [3000], [90, 200], [500, 400, 700]]
    for k in range(n_pixels):
        spike = shapes[k % 4]
        at = [0, 200 - len(spike), rng.integers(70, 110)][k % 3]
        spiked[k, at : at + len(spike)] += spike
    found = run(Despike(), every_mode, spiked)
    is_spike = spiked != clean
    assert np.abs(found - clean)[is_spike].max() < 7
    assert (found != clean)[~is_spike].any(axis=None) <= (n_pixels > 100)
    assert (found != clean)[:, np.r_[45:56, 145:156]].any(axis=1).mean() <= 0.01


def test_despike_leaves_real_spectra_nearly_alone():
    values = support.raman_table("layers")
    assert (Despike().transform(values) != values).mean() < 1e-4


def test_crop_keeps_the_order_and_ignores_no_data_outside(backend):
    axis, values = np.array([700, 600, 500, 400, 450, 550, 650.0]), raman(4, 7)
    values[1, 0] = np.nan
    cube = Cube(values, axis, band_names=[*"abcdefg"], good_bands=axis != 450)
    found = Crop([(650, 400)], drop=(549, 600), backend=backend).transform(cube)
    assert (found.wavelengths.tolist(), "".join(found.band_names)) == ([500, 400, 450, 650], "cdeg")
    assert_close(found, values[:, [2, 3, 4, 6]] * [1, 1, np.nan, 1], 0)
    assert_close(
        Crop((None, 450), wavelengths=axis, backend=backend).transform(values), values[:, 3:5], 0
    )


@pytest.mark.parametrize("n_target", [5, 90])
def test_resample_interpolates_and_never_extrapolates(every_mode, n_target):
    axis, target, values = (
        np.geomspace(900, 400, 40),
        np.linspace(380.3, 910.1, n_target),
        raman(4, 40),
    )
    expected = [np.interp(target, axis[::-1], row[::-1], np.nan, np.nan) for row in values]
    step = Resample(target / 1000, units="um", backend=every_mode)
    found = step.transform(Cube(values, axis, wavelength_units="nm"))
    assert_close(found, expected, 1e-3)
    np.testing.assert_array_equal(found.good_bands, ~np.isnan(expected[0]))


def test_resample_takes_the_axis_that_its_target_carries(tmp_path):
    cube, target = Cube(raman(3, 50), np.linspace(400, 900, 50), wavelength_units="nm"), [0.5, 0.62]
    expected = [np.interp([500, 620], cube.wavelengths, row) for row in np.asarray(cube)]
    axis = {"wavelength": ("wavelength", target, {"units": "um"})}
    spectrum = module("xarray").DataArray([700.0, 800.0], axis)
    table = module("pandas").DataFrame([[700.0, 800.0]], columns=target)
    header = support.write_envi(
        tmp_path / "a", np.ones((1, 1, 2)), extra="wavelength = {0.5, 0.62}"
    )
    for given in (spectrum, spectrum.wavelength, table, table.iloc[0], gpucube.open(header)):
        assert_close(Resample(given).transform(cube), expected, 1e-5)
    assert Resample(spectrum.wavelength).transform(cube).wavelength_units == "um"
    Resample(header).fit(cube).save(tmp_path / "a.npz")
    header.unlink()
    assert_close(gpucube.load(tmp_path / "a.npz").transform(cube), expected, 1e-5)


def test_a_cubes_own_axis_comes_before_the_parameter():
    axis, values = np.arange(400.0, 470, 10), raman(3, 7)
    found = Crop((400, 415), wavelengths=axis).transform(Cube(values, axis[::-1]))
    assert_close(found, values[:, 5:], 0)


def test_one_model_serves_two_instruments(backend):
    def measured(axis):
        return Cube(amounts @ np.sin(axis / [[40], [90], [200]]), axis)

    amounts, target = np.random.default_rng(0).uniform(size=(50, 3)), np.arange(450.0, 850, 10)
    steps = [("axis", Resample(target, backend=backend)), ("pca", gpucube.PCA(2, backend=backend))]
    cubes = measured(np.linspace(400, 900, 250)), measured(np.geomspace(1000, 420, 333))
    for model in (gpucube.Pipeline(steps).fit(cubes[0]), gpucube.Pipeline(steps).fit(list(cubes))):
        assert_close(model.transform(cubes[1]), model.transform(cubes[0]), 1e-3)
        assert_close(gpucube.apply(model, cubes[1]), model.transform(cubes[1]))


@pytest.mark.parametrize(
    "step",
    [
        Crop((1, 2, 3)),
        Crop("red"),
        Crop((5000, 6000)),
        Resample([]),
        Resample([5e6]),
        Resample([3], fwhm=-1),
        SavitzkyGolay(4),
        SavitzkyGolay(41),
        SavitzkyGolay(5, 5),
        SavitzkyGolay(5, 1, 2),
        Baseline("als"),
        Baseline(lam=0),
        Baseline(lam=1e20),
        Baseline(half_window=2.5),
        Normalize("l2"),
        Despike(np.nan),
        Despike(method="median"),
        Resample(Cube(np.ones((2, 3)))),
    ],
    ids=repr,
)
def test_bad_parameters_are_refused(step):
    for call in (step.transform, step.fit):
        with pytest.raises(gpucube.InputError):
            call(Cube(raman(3, 20), np.arange(20.0)))


@pytest.mark.parametrize("rate", [0.02, 0.1])
def test_sparse_photon_counts_are_no_spikes(every_mode, rate):
    clean = np.random.default_rng(0).poisson(rate, (5, 700)).astype("f4")
    clean[4], spike = 3, 40 * (np.arange(700) == 300)
    clean[:4, 297:304] = 0
    np.testing.assert_array_equal(run(Despike(), every_mode, (clean + spike).astype("f4")), clean)
