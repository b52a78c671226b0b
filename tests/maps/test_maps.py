import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, zoom

import gpucube
from gpucube.maps import calibrate, heterogeneity, segment, superresolve
from tests.support import assert_close


def patches(shape, width=3, seed=0):
    return (gaussian_filter(np.random.default_rng(seed).normal(size=shape), width) > 0) * 1.0


def test_classes_are_shared_by_the_maps_and_read_as_compositions(tmp_path):
    rng, recipes = np.random.default_rng(0), np.array([[6, 2, 0], [1, 1, 2], [0, 5, 5]])
    truths = [rng.choice(3, (20, 30), p=[0.7, 0.3, 0]), rng.choice(3, 200, p=[0.3, 0.3, 0.4])]
    maps = [recipes[truth] + rng.normal(0, 0.05, (*truth.shape, 3)) for truth in truths]
    maps[0][0, :4, 1], truths[0][0, :4] = np.nan, -2
    np.save(tmp_path / "a.npy", maps[0])
    found = segment([tmp_path / "a.npy", maps[1]], 3)
    assert all(map(np.array_equal, found.labels, truths))
    assert_close(found.centres, recipes, 0.005)
    assert_close(found.compositions, [[0.75, 0.25, 0], [0.25, 0.25, 0.5], [0, 0.5, 0.5]], 0.01)
    assert_close(
        found.shares, [np.bincount(t[t >= 0], minlength=3) / np.sum(t >= 0) for t in truths]
    )


def test_a_minor_component_counts_when_chosen_or_autoscaled():
    rng, minor = np.random.default_rng(0), patches((30, 30))
    image = np.stack([rng.normal(5, 1, (30, 30)), 0.01 * minor, np.full((30, 30), 0.1)], axis=-1)

    def finds_it(**options):
        return abs(np.corrcoef(segment(image, 2, **options).labels.ravel(), minor.ravel())[0, 1])

    assert finds_it() < 0.2
    assert min(finds_it(components=[1]), finds_it(autoscale=True)) > 0.99


def test_a_calibration_is_the_textbooks():
    known, rng = np.array([0, 2, 4, 6, 8, 10, 12.0]), np.random.default_rng(0)
    means = 1.5 + 1.93 * known + rng.normal(0, 0.4, 7)
    maps = [np.array([[[9, mean - 1], [0, mean + 1], [np.nan] * 2]]) for mean in means]
    line = calibrate(maps, known, 1)
    (slope, intercept), covariance = np.polyfit(known, means, 1, cov=True)
    assert_close([line.slope, line.intercept], [slope, intercept], 1e-12)
    assert_close([line.slope_error, line.intercept_error], np.sqrt(covariance.diagonal()), 1e-10)
    found = line.predict(np.array([[[0, 2.0], [0, 4.0], [np.nan] * 2]]), noise=3)
    assert_close(found.pixels, (np.array([[2, 4, np.nan]]) - intercept) / slope, 1e-12)
    gradient = np.array([found.bulk, 1])
    scatter = np.sum((means - intercept - slope * known) ** 2) / 5
    assert found.bulk == pytest.approx((3 - intercept) / slope)
    assert found.bulk_error == pytest.approx(
        np.sqrt(scatter + gradient @ covariance @ gradient) / slope
    )
    assert found.pixel_errors[0, 0] == pytest.approx(np.hypot(found.bulk_error, 3 / slope), 0.01)


def test_a_clumped_map_differs_from_its_shuffled_twin():
    clumped = patches((80, 70))
    shuffled = np.random.default_rng(0).permutation(clumped.ravel()).reshape(clumped.shape)
    image = 1e6 + np.stack([clumped, shuffled, 0 * clumped], axis=-1)
    image[:9, :20] = image[::7, ::5] = np.nan
    found = heterogeneity(image)
    assert_close(found.constitutional, [0.5, 0.5, 0], 0.02)
    assert found.distributional[0] > 10
    assert_close(found.distributional[1:], [1, 1], 0.2)


def test_the_macropixel_curve_is_the_variance_of_all_windows():
    image = np.random.default_rng(0).random((9, 12))
    found = heterogeneity(image, [1, 2, 5])
    windows = (np.lib.stride_tricks.sliding_window_view(image, (n, n)) for n in (1, 2, 5))
    expected = [np.mean((w.mean(axis=(2, 3)) - image.mean()) ** 2) for w in windows]
    assert_close(found.variances, expected, 1e-12)
    shuffles = (np.random.default_rng(seed).permuted(image) for seed in range(400))
    usual = np.mean([heterogeneity(twin, [1, 2, 5]).variances for twin in shuffles], axis=0)
    np.testing.assert_allclose(found.random_variances, usual, rtol=0.1)


def photographs(fine, steps, noise):
    rng = np.random.default_rng(0)
    views = [fine[6 + a : 102 + a, 6 + b : 90 + b].reshape(16, 6, 14, 6) for a, b in steps]
    return [view.mean(axis=(1, 3)) + rng.normal(0, noise, (16, 14)) for view in views]


def error(found, truth):
    return np.sqrt(np.mean((found - truth) ** 2))


@pytest.mark.parametrize(("noise", "share"), [(0, 0.3), (0.01, 0.45), (0.1, 0.75)])
def test_six_by_six_shifts_beat_bicubic_interpolation(noise, share):
    fine, steps = gaussian_filter(patches((110, 100)), 0.8), np.array(list(np.ndindex(6, 6)))
    maps, truth = photographs(fine, steps, noise), fine[6:102, 6:90]
    bicubic = zoom(maps[0], 6, order=3, grid_mode=True, mode="reflect")
    assert error(superresolve(maps, steps / 6, 6), truth) < share * error(bicubic, truth)


def test_odd_shifts_blur_gaps_and_several_components():
    fine, steps = patches((110, 100), 4), np.random.default_rng(0).integers(-6, 6, (20, 2))
    maps = [
        np.stack([m, 1e-20 * (3 - m)], -1)
        for m in photographs(gaussian_filter(fine, 3), steps, 0.002)
    ]
    maps[3][4:9] = np.nan
    truth = fine[6:102, 6:90].reshape(24, 4, 21, 4).mean(axis=(1, 3))
    sharp, plain = (
        zoom(superresolve(maps, steps / 6, 3, blur=b), (2, 2, 1), order=0) for b in (0.5, 0)
    )
    sharp, plain = (image.reshape(24, 4, 21, 4, 2).mean(axis=(1, 3)) for image in (sharp, plain))
    assert error(sharp[..., 0], truth) < 0.7 * error(plain[..., 0], truth)
    assert_close(sharp[..., 1], 1e-20 * (3 - sharp[..., 0]), 1e-3)
    for image in maps:
        image[:6, :6] = np.nan
    assert np.isnan(superresolve(maps, steps / 6, 2, smoothing=0.01)[:8, :8]).all()


ONES = np.ones((6, 6, 2))


@pytest.mark.parametrize(
    "call",
    [
        lambda: segment([ONES, ONES[..., :1]], 2),
        lambda: segment(ONES, 2, components=[2]),
        lambda: segment(ONES * np.nan, 2),
        lambda: calibrate([ONES, 2 * ONES], [1, 2], 0),
        lambda: calibrate([ONES] * 3, [1, 2, 3], 0),
        lambda: calibrate([ONES, 2 * ONES, ONES], [1, 1, 1], 0),
        lambda: calibrate([ONES, 2 * ONES, 3 * ONES], [1, 2, 3], None),
        lambda: calibrate(np.stack([ONES, 2 * ONES, 3 * ONES]), [1, 2, 3], 0).predict(ONES[..., 0]),
        lambda: heterogeneity([ONES[..., 0]] * 3),
        lambda: heterogeneity(ONES, [7]),
        lambda: heterogeneity(ONES[:1]),
        lambda: heterogeneity(np.ones(9)),
        lambda: superresolve([ONES, ONES[1:]], [[0, 0], [0, 0.5]], 2),
        lambda: superresolve([ONES, ONES], [[0, 0], [0, 50]], 2),
        lambda: superresolve([ONES, ONES], [[0, 0], [0, 0.5]], 1000),
    ],
)
def test_bad_input_is_refused(call):
    with pytest.raises(gpucube.InputError):
        call()
