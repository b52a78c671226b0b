import numpy as np
import pytest
from scipy.spatial.distance import cdist

from gpucube import SOM
from gpucube.synthetic import scene
from tests import support
from tests.support import assert_close


def test_an_epoch_is_kohonens_batch_step(backend):
    table = scene(20, 9, 4).cube.reshape(-1, 9).astype(float)
    options = {"sigma": 0.8, "final_sigma": 0.8, "backend": backend}
    before, after = (SOM((3, 4), n_epochs=n, **options).fit(table) for n in (2, 3))
    places = np.indices((3, 4)).reshape(2, -1).T
    weights = np.exp(-cdist(places, places[before.labels_], "sqeuclidean") / (2 * 0.8**2))
    assert_close(after.cluster_centers_, weights @ table / weights.sum(axis=1)[:, None], 1e-12)
    gaps = cdist(table, after.cluster_centers_)
    np.testing.assert_array_equal(after.labels_, gaps.argmin(axis=1))
    np.testing.assert_array_equal(after.hits_.ravel(), np.bincount(after.labels_, minlength=12))
    assert after.quantization_error_ == pytest.approx(gaps.min(axis=1).mean())
    planes = after.component_planes_
    corner = np.linalg.norm([planes[0, 1], planes[1, 0]] - planes[0, 0], axis=1)
    assert after.u_matrix_[0, 0] == pytest.approx(corner.mean())


def test_it_fits_as_closely_as_minisom_and_keeps_its_order():
    table = scene(60, 20, 4).cube.reshape(-1, 20)
    peer = support.module("minisom").MiniSom(6, 6, 20, random_seed=0)
    peer.pca_weights_init(table)
    peer.train(table, 3 * len(table), random_order=True)
    model = SOM((6, 6)).fit(table)
    assert model.quantization_error_ <= peer.quantization_error(table)
    nearest_two = np.unravel_index(model.transform(table).argsort(axis=1)[:, :2], (6, 6))
    assert np.mean(np.abs(np.diff(nearest_two)).max(axis=0) > 1) <= peer.topographic_error(table)


def test_more_units_than_pixels():
    model = SOM((20, 20)).fit(np.eye(3))
    assert np.isfinite(model.cluster_centers_).all()
    assert model.quantization_error_ < 1e-6
