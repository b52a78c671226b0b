"""The default baselines find the same curve however finely a spectrum is sampled."""

import numpy as np
import pytest

import gpucube
from gpucube import Cube
from gpucube.preprocessing import Baseline, Crop
from tests import support
from tests.preprocessing.spectra import tissue
from tests.support import assert_close


def error(found, expected):
    return np.sqrt(np.mean((np.asarray(found) - np.asarray(expected)) ** 2))


@pytest.mark.parametrize("n_bands", [200, 400, 1272, 3500, 60_000])
@pytest.mark.parametrize("method", ["arpls", "snip"])
def test_the_background_is_found_at_any_sampling(method, n_bands):
    values, _, backgrounds = tissue(12, n_bands)
    assert error(Baseline(method).transform(values), values - backgrounds) < 10


@pytest.mark.parametrize("crop", [Crop((1350, 1550)), Crop(drop=(1080, 1130))], ids=repr)
@pytest.mark.parametrize("method", ["arpls", "snip"])
def test_a_crop_or_a_gap_does_not_soften_it(method, crop):
    values, axis, backgrounds = tissue(12, 3000)
    found = Baseline(method).transform(crop.transform(Cube(values, axis)))
    assert error(found, crop.transform(Cube(values - backgrounds, axis))) < 13


def test_a_crop_in_nanometres_is_as_stiff():
    values, axis, backgrounds = tissue(12, 3000)
    cube = Cube(values, 1e7 / (1e7 / 532 - axis), wavelength_units="nm")[:, 1875:2375]
    assert error(Baseline().transform(cube), (values - backgrounds)[:, 1875:2375]) < 10


@pytest.mark.parametrize("method", ["arpls", "snip"])
def test_the_broad_band_of_a_real_plastic_stays(method):
    cube = gpucube.open(support.data("raman_tables/layers.csv.xz"))[::20]
    under = np.asarray(cube) - np.asarray(Baseline(method).transform(cube))
    stretching = (cube.wavelengths > 2850) & (cube.wavelengths < 2980)
    assert (under[:, stretching].mean(1) < 0.1 * np.asarray(cube)[:, stretching].max(1) + 900).all()


@pytest.mark.parametrize(("method", "step"), [("snip", 3), ("arpls", 0.01)])
def test_on_knots_each_stretch_loses_its_line_and_keeps_its_peak(backend, method, step):
    axis = 900 + step * np.r_[0:150, 200:330, 400:402]
    peak = np.where(np.arange(len(axis)) == 60, 1e-4, 0)
    lines = np.repeat([1.0, -2.0, 5.0], [150, 130, 2]) * (axis - 900) / step + 700
    values = np.array([lines + peak, np.full(len(axis), np.nan)])
    found = np.asarray(Baseline(method, backend=backend).transform(Cube(values, axis)))
    assert np.abs(found[0] - peak).max() < 2e-5
    assert_close(found[1], values[1])
