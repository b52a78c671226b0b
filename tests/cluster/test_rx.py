import numpy as np
import pytest

from gpucube import RX, Cube, InputError
from gpucube.synthetic import scene
from tests import support
from tests.support import assert_close


def reference(cube, background=None):
    spectral = support.module("spectral")
    stats = spectral.calc_stats((cube if background is None else background).astype(float))
    return spectral.rx(cube.astype(float), background=stats)


def test_it_matches_spectral_python(backend):
    cube = scene(20, 40, 4, snr_db=50).cube
    model = RX(backend=backend).fit(cube)
    np.testing.assert_allclose(model.transform(cube)[..., 0], reference(cube), 1e-4)
    np.testing.assert_array_equal(model.score_samples(cube), -model.transform(cube)[..., 0])
    assert_close(model.covariances_[0], np.cov(cube.reshape(-1, 40).T), 1e-12)


def test_it_matches_on_real_cubes():
    for cube in (next(support.indian_pines()), support.reference_scene("jasper")[0].stored()):
        np.testing.assert_allclose(RX().fit_transform(cube)[..., 0], reference(cube), 1e-4)


def test_bands_that_add_nothing_change_nothing():
    cube = scene(30, 8, 3).cube
    padded = np.dstack([np.zeros_like(cube[..., :1]), cube, cube.sum(axis=2)])
    model = RX().fit(padded)
    assert model.rank_ == 8
    assert_close(model.transform(padded), RX().fit_transform(cube), 1e-4)


def test_merged_models_equal_one_fit_or_take_the_nearer():
    a, b = scene(20, 8, 3).cube, scene(25, 8, 3, seed=1).cube
    first, second = RX().fit(a), RX().fit(Cube(b, good_bands=np.arange(8) > 0))
    both = np.concatenate([a.reshape(-1, 1, 8), b.reshape(-1, 1, 8)])[..., 1:]
    assert_close(-first.merge(second).score_samples(a), reference(a[..., 1:], both), 1e-4)
    nearer = np.minimum(*(reference(b[..., 1:], own[..., 1:]) for own in (a, b)))
    assert_close(-first.merge(second, keep_apart=True).score_samples(b), nearer, 1e-4)
    assert first.good_bands_.all()
    with pytest.raises(InputError, match="features"):
        first.merge(RX().fit(a[..., :3]))


def test_several_ellipsoids_see_what_lies_between_backgrounds():
    rng = np.random.default_rng(0)
    table = np.vstack([rng.normal(m, 1, (2000, 4)) for m in (20, 40)] + [np.zeros((1500, 4))])
    table[:3], table[3:9] = 30, rng.normal(900, 1, (6, 4))  # the last are a cluster of their own
    scores = RX(4, random_state=0).fit_transform(table.astype("f4"))[:, 0]
    assert scores[:9].min() > 5 * scores[9:].max()
    assert np.median(scores[9:4000]) == pytest.approx(3.36, 0.1)
    assert RX().fit_transform(table)[0] < 4


def test_too_few_pixels_are_refused():
    with pytest.raises(InputError, match="score the same"):
        RX().fit(scene(4, 20, 3).cube)
