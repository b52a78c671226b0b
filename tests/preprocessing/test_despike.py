"""Cosmic rays go, and real lines stay."""

import json
import tracemalloc
import zipfile

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

import gpucube
from gpucube import Cube, load
from gpucube.preprocessing import Crop, Despike, Normalize
from tests import support
from tests.preprocessing.spectra import tissue, with_rays
from tests.support import assert_close

CLEAN = tissue(600, 400)[0].reshape(20, 30, 400)
SPIKED = with_rays(CLEAN)


def rounded(width):
    return np.hanning(width + 2)[1:-1]


def share_removed(found, spiked, clean):
    """Of the rays: what is left of each is within five times the noise."""
    is_hit = (spiked != clean).any(axis=-1)
    return (np.abs(np.asarray(found) - clean) < 5 * np.sqrt(clean)).all(axis=-1)[is_hit].mean()


@pytest.mark.parametrize("height", [500, 30_000])
@pytest.mark.parametrize("profile", [np.ones, rounded])
def test_rays_go_and_are_counted_and_nothing_else_changes(profile, height):
    spiked, step = with_rays(CLEAN, profile, height), Despike()
    found, is_clean = step.fit_transform(spiked), (spiked == CLEAN).all(axis=-1)
    assert share_removed(found, spiked, CLEAN) >= 0.95
    assert step.n_spikes_ == (found != spiked).any(axis=-1).sum()
    np.testing.assert_array_equal(found[is_clean], CLEAN[is_clean])
    np.testing.assert_array_equal(Despike().transform(spiked), found)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_kernels_agree(every_mode, dtype):
    spiked = with_rays(CLEAN, rounded, every=1)[0, :6].astype(dtype)
    spiked[1, 9], spiked[2, 100:105] = np.nan, 2000
    step = Despike(backend="numpy").fit(CLEAN)
    expected = step.transform(spiked)
    assert (expected != spiked).any(axis=1).all()
    assert_close(step.set_params(backend=every_mode).transform(spiked), expected, 1e-5)


def test_each_backend_learns_the_same(backend):
    clean = CLEAN[:2, :, 200:]
    step = Despike(backend=backend).fit(spiked := with_rays(clean, rounded))
    assert step.n_spikes_ == 20
    assert share_removed(step.transform(spiked), spiked, clean) >= 0.95


@pytest.mark.parametrize("width", [0.5, 3, 5])
@pytest.mark.parametrize("patch", [np.s_[4:6, 7:9], np.s_[::7, ::9], np.s_[:, :]], ids=range(3))
def test_a_narrow_line_that_recurs_stays(patch, width):
    clean = CLEAN.copy()
    clean[patch] += np.rint(400 * 0.5 ** ((2 * (np.arange(400) - 333) / width) ** 2))
    np.testing.assert_array_equal(Despike().transform(clean), clean)
    spiked = with_rays(clean, every=7)
    found = Despike().transform(spiked)
    assert share_removed(found, spiked, clean) >= 0.95
    is_clean = (spiked == clean).all(axis=-1)
    np.testing.assert_array_equal(found[is_clean], clean[is_clean])


def test_one_particle_with_many_lines_stays():
    clean, places = CLEAN.copy(), np.array([[30], [70], [160], [190], [310], [380]])
    clean[3, 3] += 600 * (0.5 ** ((2 * (np.arange(400) - places) / 3) ** 2)).sum(axis=0)
    assert Despike().fit(clean).n_spikes_ == 0


def test_sparse_counts_stay():
    rates = 0.01 + 8 * np.exp(-(((np.arange(300) - 90) / 3) ** 2) / 2)
    assert Despike().fit(np.random.default_rng(0).poisson(rates, (500, 300))).n_spikes_ == 0


def test_a_few_spectra_lose_rays_by_their_shape():
    clean, spiked = CLEAN[:6].reshape(-1, 1, 400)[::3], SPIKED[:6].reshape(-1, 1, 400)[::3]
    assert share_removed([Despike().transform(one) for one in spiked], spiked, clean) > 0.85
    np.testing.assert_array_equal(Despike().transform(CLEAN[0, :15]), CLEAN[0, :15])


@pytest.mark.parametrize("fill", [np.nan, 0])
def test_a_mostly_empty_map_is_learnt_from_its_other_pixels(fill):
    values = np.full((20, 300, 400), fill, "f4")
    values[:, :4] = spiked = with_rays(CLEAN[:, :4].copy(), rounded)
    assert share_removed(Despike().transform(values)[:, :4], spiked, CLEAN[:, :4]) >= 0.95


def test_a_fitted_step_is_the_same_in_any_batch_file_or_frame(tmp_path):
    model = make_pipeline(Despike(), Normalize()).fit(SPIKED)
    expected = model.transform(SPIKED)
    gpucube.save(model, tmp_path / "a.npz")
    np.testing.assert_array_equal(
        gpucube.apply(tmp_path / "a.npz", SPIKED[3:4, :1]), expected[3:4, :1]
    )
    run = gpucube.prepare(model, SPIKED.shape, "f4")
    np.testing.assert_array_equal(out := run(SPIKED), expected)
    tracemalloc.start()
    run(SPIKED, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < SPIKED.nbytes / 10


def test_layouts_tiles_and_lists_find_the_same():
    expected = Despike().fit(SPIKED)
    tiled = Despike(memory_limit="1MB").fit(bands_first := support.LAYOUTS["bsq"](SPIKED))
    assert_close(tiled.transform(bands_first), expected.transform(SPIKED), 1e-4)
    assert (
        tiled.n_spikes_ == Despike().fit([SPIKED[:7], SPIKED[7:]]).n_spikes_ == expected.n_spikes_
    )


def test_on_dask():
    support.need_dask()
    spiked = SPIKED.copy()
    spiked[8:11, 10:13, 333] += 500  # across blocks
    step, expected = Despike(), Despike().fit(spiked)
    lazy = step.fit_transform(Cube(support.module("dask.array").from_array(spiked, (3, 11, -1))))
    assert lazy.blocks is not None
    assert (step.n_spikes_, step.line_heights_.argmax()) == (expected.n_spikes_, 333)
    assert_close(lazy, expected.transform(spiked), 1e-4)


def test_a_model_that_was_saved_without_a_method_removes_only_narrow_spikes(tmp_path):
    narrow = Despike(method="narrow").transform(SPIKED)
    model = {"class": "Despike", "parameters": {"threshold": 8.0}, "state": {}}
    with zipfile.ZipFile(tmp_path / "old.npz", "w") as archive:
        tree = {"format": "gpucube model", "version": 1, "model": model}
        archive.writestr("model.json", json.dumps(tree))
    np.testing.assert_array_equal(load(tmp_path / "old.npz").transform(SPIKED), narrow)
    assert 0.25 < share_removed(narrow, SPIKED, CLEAN) < 0.4


def test_it_learns_from_the_steps_before_it():
    cube = Cube(with_rays(CLEAN, rounded), np.arange(400.0))
    model = make_pipeline(Crop((100, 399)), Despike())
    expected = Despike().transform(np.asarray(cube)[..., 100:])
    assert_close(gpucube.apply(model, cube), expected, 1e-4)
    assert_close(model.fit_transform(cube), expected, 1e-4)
