import itertools

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.optimize import linear_sum_assignment
from scipy.stats import multivariate_normal
from sklearn.exceptions import ConvergenceWarning

import gpucube
from gpucube import InputError, QuadtreeSegmenter
from tests.support import assert_close


def patches(shape, noise, seed=0, n_classes=4, n_bands=3):
    rng = np.random.default_rng(seed)
    truth = np.argmax(
        [gaussian_filter(rng.normal(size=shape), 7) for _ in range(n_classes)], axis=0
    )
    means = np.vstack([np.zeros(n_bands), np.eye(n_classes - 1, n_bands)])
    return (means[truth] + rng.normal(0, noise, (*shape, n_bands))).astype("f4"), truth


def error(labels, truth):
    table = np.histogram2d(labels.ravel(), truth.ravel(), [np.arange(truth.max() + 2)] * 2)[0]
    return 1 - table[linear_sum_assignment(-table)].sum() / truth.size


def enumerated(model, image):
    """The marginals and the likelihood, by summing over every labelling of every node."""
    shape, count = image.shape[:-1], model.n_clusters
    pixels, depth = list(np.ndindex(shape)), (max(shape) - 1).bit_length()
    nodes = sorted({(up, *(i >> up for i in p)) for p in pixels for up in range(depth + 1)})
    states = np.array(list(itertools.product(range(count), repeat=len(nodes))))
    chances = np.full(len(states), 1 / count)
    for (up, *place), own in zip(nodes, states.T, strict=True):
        if up < depth:
            parent = states[:, nodes.index((up + 1, *(i >> 1 for i in place)))]
            chances *= model.transitions_[parent, own]
        if up == 0 and not np.isnan(values := image[tuple(place)]).any():
            classes = zip(model.cluster_centers_, model.covariances_, strict=True)
            chances *= np.array([multivariate_normal.pdf(values, *one) for one in classes])[own]
    sums = [np.bincount(own, chances, count) for own in states.T[: len(pixels)]]
    marginals = np.reshape(sums, (*shape, count)) / chances.sum()
    return np.where(np.isnan(image[..., :1]), np.nan, marginals), chances.sum()


@pytest.mark.parametrize("limit", [None, 4000, 20_000])  # windows of the image, 1 and 2 x 2 pixels
@pytest.mark.parametrize(("shape", "count"), [((3, 3), 2), ((2, 3), 3), ((7,), 2), ((2, 2, 3), 2)])
def test_marginals_equal_enumeration(backend, shape, count, limit):
    cube = patches((16, 16), 0.6, n_bands=2)[0].astype(float)
    model = QuadtreeSegmenter(count, tol=0.05, random_state=0).fit(cube)
    image = np.random.default_rng(1).normal(0.3, 0.7, (*shape, 2))
    image.reshape(-1, 2)[1] = np.nan
    marginals = enumerated(model, image)[0]
    model.set_params(backend=backend, memory_limit=limit)
    assert_close(model.predict_proba(image), marginals, 1e-10)
    labels = np.where(np.isnan(image[..., 0]), -2, marginals.argmax(axis=-1))
    np.testing.assert_array_equal(model.predict(image), labels)


@pytest.mark.parametrize("limit", [None, 4000])
def test_em_raises_the_true_likelihood(limit):
    image, likelihoods = np.random.default_rng(0).normal(5, 3, (3, 3, 1)), []
    for rounds in (6, 7, 9):
        model = QuadtreeSegmenter(2, max_iter=rounds, tol=0, random_state=0, memory_limit=limit)
        with pytest.warns(ConvergenceWarning):
            likelihoods.append(model.fit(image).log_likelihood_)
        assert 9 * likelihoods[-1] == pytest.approx(np.log(enumerated(model, image)[1]))
    assert likelihoods == sorted(likelihoods)


@pytest.mark.parametrize("mode", ["joint", "separate"])
@pytest.mark.parametrize("seed", range(2))
def test_it_halves_the_error_of_kmeans(seed, mode, tmp_path):
    cube, truth = patches((75, 101), 0.5, seed)
    model = QuadtreeSegmenter(4, mode=mode, tol=1e-3, random_state=0)
    labels = model.fit_predict(cube)
    assert (
        error(labels, truth)
        < error(gpucube.KMeans(4, n_init=5, random_state=0).fit_predict(cube), truth) / 2
    )
    assert (np.diff(np.bincount(labels.ravel())) <= 0).all()
    assert_close(model.cluster_centers_, [cube[labels == k].mean(axis=0) for k in range(4)], 0.15)
    model.save(tmp_path / "model.npz")
    np.testing.assert_array_equal(gpucube.load(tmp_path / "model.npz").predict(cube), labels)


def test_separate_maps_on_a_gpu(cupy):
    cube = patches((12, 18), 0.2)[0]
    model = QuadtreeSegmenter(2, mode="separate", tol=1, random_state=0)
    expected = model.fit(cube).labels_, model.band_labels_
    model.set_params(backend="cupy").fit(cupy.asarray(cube))
    np.testing.assert_array_equal(model.predict(cupy.asarray(cube)).get(), expected[0])
    np.testing.assert_array_equal(model.band_labels_.get(), expected[1])


def test_a_flat_region_and_an_outlier_do_no_harm():
    cube, truth = patches((40, 50), 0.1, n_classes=2)
    cube[:9], truth[:9], cube[30, 30] = 0, 2, 5
    assert error(QuadtreeSegmenter(4, random_state=0).fit_predict(cube), truth + 1) < 0.01


def test_it_refuses_whole_spectra_and_frames():
    with pytest.raises(InputError, match="reduce"):
        QuadtreeSegmenter().fit(np.ones((9, 9, 33)))
    model = QuadtreeSegmenter(2, tol=1).fit(patches((9, 9), 0.1)[0])
    with pytest.raises(InputError, match="whole image"):
        gpucube.prepare(model, (9, 3), "f4")


@pytest.mark.parametrize("where", [np.s_[:, :3], np.s_[7, 9]])
def test_a_fill_takes_one_class_and_blurs_no_other(where):
    cube, truth = patches((50, 50), 0.1, n_classes=3)
    cube /= 20
    cube[where], truth[where] = -9999, 3
    assert error(QuadtreeSegmenter(4, random_state=0).fit_predict(cube), truth) < 0.01
