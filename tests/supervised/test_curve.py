import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal, spearmanr

from gpucube import QDA, InputError, LatentCurveDensity
from tests.support import assert_close


def arc(count, seed, radius=1.0, noise=0.08, turn=4.0):
    """Samples crowd in the middle of an arc. Returns them with their angles."""
    rng = np.random.default_rng(seed)
    angles = turn * (rng.beta(2, 2, count) - 0.5)
    points = radius * np.c_[np.sin(angles), np.cos(angles), 0.2 * angles]
    return points + rng.normal(0, noise, points.shape), angles


def two_arcs(count, seed):
    return np.vstack([arc(count, seed)[0], arc(count, seed + 9, 1.3)[0]]), np.repeat([0, 1], count)


@pytest.mark.parametrize("seed", range(2))
def test_it_beats_qda_on_overlapping_curved_classes(seed):
    train, test = two_arcs(700, seed), two_arcs(2000, seed + 2)
    ours, other = (1 - m.fit(*train).score(*test) for m in (LatentCurveDensity(), QDA()))
    assert ours < 0.05 < other / 2


@pytest.mark.parametrize("seed", range(3))
def test_the_latent_coordinate_orders_samples_by_the_hidden_one(seed):
    table, angles = arc(1500, seed)
    latent = LatentCurveDensity().fit_transform(table)[:, 0]
    assert abs(spearmanr(latent, angles)[0]) > 0.99


def test_the_results_follow_from_the_lifted_curve(backend):
    table, y = two_arcs(120, 0)
    model = LatentCurveDensity(8, smoothness=0.1, n_points=40, tol=0.1, backend=backend)
    model.fit(table, y)
    logs = []
    for k in range(2):
        gaps = np.linalg.norm(np.diff(model.centres_[k], axis=0), axis=1)
        np.testing.assert_allclose(np.hypot(gaps, np.diff(model.latent_[k])), gaps.max())
        steps = np.linalg.norm(
            np.diff(np.c_[model.points_[k], model.point_latent_[k]], axis=0), axis=1
        )
        np.testing.assert_allclose(steps, steps.mean(), 0.01)
        kernel = multivariate_normal(cov=model.covariances_[k])
        logs.append(kernel.logpdf(table[:, None] - model.points_[k]))
        expected = softmax(logs[k], axis=1) @ model.point_latent_[k]
        assert_close(model.transform(table)[:, k], expected, 1e-10)
    joint = logsumexp(logs, axis=2).T - np.log(2 * 40)
    assert_close(model.score_samples(table), logsumexp(joint, axis=1), 1e-10)
    assert_close(model.predict_proba(table), softmax(joint, axis=1), 1e-10)


def test_em_recovers_the_kernel():
    model = LatentCurveDensity(40).fit(arc(3000, 0)[0].astype("f4") + 1000)
    np.testing.assert_allclose(np.sqrt(np.linalg.eigvalsh(model.covariances_[0])), 0.08, 0.25)


def test_it_refuses_whole_spectra_and_flat_classes():
    with pytest.raises(InputError, match="reduce"):
        LatentCurveDensity().fit(np.eye(33))
    with pytest.raises(InputError, match="does not vary"):
        LatentCurveDensity().fit(np.eye(3))


def test_a_curve_that_is_deeper_than_wide_does_not_zigzag():
    rng = np.random.default_rng(0)
    hidden = rng.uniform(-1, 1, 1500)
    table = np.c_[hidden, 2.5 * hidden**2] + rng.normal(0, 0.05, (1500, 2))
    assert abs(spearmanr(LatentCurveDensity().fit_transform(table)[:, 0], hidden)[0]) > 0.99
