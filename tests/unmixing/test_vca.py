import numpy as np
import pytest
import scipy.io

from gpucube import NNLS, VCA
from gpucube.synthetic import scene
from tests import support
from tests.support import angles, assert_close, mixture


def mean_angle(X, truth, n_seeds, **options):
    fits = (VCA(len(truth), random_state=seed, **options).fit(X) for seed in range(n_seeds))
    return np.mean([angles(vca.endmembers_, truth) for vca in fits])


def published_vca(X, p, seed):
    """The paper's algorithm box, in plain float64."""

    def leading(matrix, count):
        axes = np.linalg.svd(matrix.T @ matrix)[0][:, :count]
        return axes * np.sign(axes[np.abs(axes).argmax(axis=0), range(count)])

    random, mean = np.random.RandomState(seed), X.mean(axis=0)
    power = (X**2).sum(axis=1).mean()
    inside = (((X - mean) @ leading(X - mean, p)) ** 2).sum(axis=1).mean() + mean @ mean
    snr = 10 * np.log10((inside - p / X.shape[1] * power) / (power - inside))
    if snr > 15 + 10 * np.log10(p):
        axes = leading(X, p)
        x, denoised = X @ axes, X @ axes @ axes.T
        y = x / (x @ x.mean(axis=0))[:, None]
    else:
        axes = leading(X - mean, p - 1)
        x, denoised = (X - mean) @ axes, (X - mean) @ axes @ axes.T + mean
        y = np.column_stack([x, np.full(len(x), np.linalg.norm(x, axis=1).max())])
    corners, picks = np.zeros((p, p)), []
    corners[-1, 0] = 1
    for i in range(p):
        w = random.standard_normal(p)
        picks.append(np.abs(y @ (w - corners @ np.linalg.pinv(corners) @ w)).argmax())
        corners[:, i] = y[picks[-1]]
    return denoised[picks], picks, snr


@pytest.mark.parametrize("snr_db", [12, 35])
@pytest.mark.parametrize("seed", range(3))
def test_classic_is_the_published_algorithm(backend, snr_db, seed):
    X = mixture(1500, 30, 4, snr_db, seed, dtype="f8")[0]
    endmembers, picks, snr = published_vca(X, 4, seed)
    vca = VCA(4, method="classic", random_state=seed, backend=backend).fit(X)
    assert vca.indices_.tolist() == picks
    assert_close(vca.endmembers_, endmembers, 1e-8)
    assert vca.snr_ == pytest.approx(snr)
    assert vca.snr_ == pytest.approx(snr_db, abs=0.5)


@pytest.mark.parametrize(("name", "target"), [("samson", 0.05), ("jasper", 0.11)])
def test_real_scenes(backend, name, target):
    cube, truth = support.reference_scene(name)
    assert mean_angle(cube, truth, 1 if support.is_slow(backend) else 10, backend=backend) <= target


@pytest.mark.parametrize("snr_db", [20, 30, 40])
@pytest.mark.parametrize("kind", ["smooth", "few pure", "shaded", "peaks"])
def test_the_default_is_as_good_as_classic(kind, snr_db):
    rng = np.random.default_rng(0)
    _, truth, abundances = mixture(4000, 80, 5, alpha=1 if kind == "few pure" else 0.3)
    if kind == "smooth":
        _, truth, abundances = scene(100, 80, 6)
    if kind == "peaks":
        truth = (1 / (1 + ((np.arange(300) - rng.uniform(0, 300, (5, 6, 1))) / 4) ** 2)).sum(axis=1)
    if kind in ("shaded", "peaks"):
        abundances *= rng.uniform(0.1 if kind == "peaks" else 0.4, 1.5, (4000, 1))
    X = support.noisy(abundances @ truth, snr_db, rng).astype("f4")
    assert mean_angle(X, truth, 5) <= 1.1 * mean_angle(X, truth, 5, method="classic")


@pytest.mark.parametrize("noise", [0, 0.01, 0.1])
def test_dead_pixels_are_no_endmembers(backend, noise):
    X, truth, _ = mixture(3000, 50, 4, 35)
    X[-30:] = np.random.default_rng(0).normal(size=(30, 50)) * noise
    vca = VCA(4, random_state=0, backend=backend).fit(X)
    assert vca.indices_.max() < 2970
    assert angles(vca.endmembers_, truth).max() < 0.015
    assert vca.n_screened_ <= 30
    assert VCA(random_state=0, backend=backend).fit(X).n_endmembers_ == 4


def test_dark_water_stays_an_endmember_beside_dead_pixels(backend):
    cube, truth = support.reference_scene("jasper")
    X = np.asarray(cube)
    X[:, 0] = 0
    vca = VCA(4, random_state=0, backend=backend).fit(X)
    assert vca.n_screened_ == 100
    assert angles(vca.endmembers_, truth).max() < 0.3


@pytest.mark.parametrize("n_pixels", [60, 3000])
def test_spikes_are_no_endmembers(backend, n_pixels):
    X, truth, _ = mixture(n_pixels, 70, 4, 35)
    X[[10, 20, 30, 40], [0, 17, 33, 69]] += 50 * X.mean()
    for wanted in (4, None):
        vca = VCA(wanted, random_state=0, backend=backend).fit(X)
        assert (vca.n_endmembers_, vca.n_screened_) == (4, 4)
        assert angles(vca.endmembers_, truth).max() < 0.015


@pytest.mark.parametrize("method", ["robust", "classic"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_noise_free_data_give_exact_endmembers(backend, method, dtype):
    X, truth, abundances = mixture(1000, 30, 5, alpha=1, dtype=dtype)
    vca = VCA(5, method=method, random_state=0, backend=backend).fit(X)
    assert vca.snr_ == np.inf
    assert_close(vca.endmembers_, truth[vca.indices_])
    assert_close(vca.transform(X), abundances[:, vca.indices_], 1e-4)


@pytest.mark.parametrize("method", ["robust", "classic"])
def test_unusual_scenes_give_sound_endmembers(backend, method):
    def found(X, p):
        return VCA(p, method=method, random_state=0, backend=backend).fit(X).endmembers_

    X, truth, _ = mixture(3000, 60, 3, 10)
    assert angles(found(X, 3), truth).max() < 0.2
    X, truth, _ = mixture(3000, 60, 1, 30)
    assert angles(found(X, 1), truth).max() < 0.01
    X, truth, _ = mixture(3000, 60, 3, 30)
    assert angles(found(X - 0.3, 3), truth - 0.3).max() < 0.1
    assert np.isfinite(found(X - X.mean(axis=0), 3)).all()
    assert np.isfinite(found(X[:, :3], 3)).all()
    assert np.isfinite(found(X, 12)).all()


def test_centred_data_keep_their_corners(backend):
    X, truth, _ = mixture(3000, 60, 4, 35)
    vca = VCA(4, random_state=0, backend=backend).fit(X - X.mean(axis=0))
    assert angles(vca.endmembers_ + X.mean(axis=0), truth).max() < 0.015


def test_a_rare_material_is_found(backend):
    _, truth, abundances = mixture(20_000, 40, 5)
    abundances[:, 4] = 0
    abundances[4:14] = np.eye(5)[4]
    X = abundances / abundances.sum(axis=1, keepdims=True) @ truth
    X = support.noisy(X, 30, np.random.default_rng(0)).astype("f4")
    robust, classic = (
        VCA(5, method=m, random_state=0, backend=backend).fit(X) for m in ("robust", "classic")
    )
    assert angles(robust.endmembers_, truth)[4] <= min(angles(classic.endmembers_, truth)[4], 0.02)


def test_indices_are_row_major_whatever_the_layout(backend):
    cube = np.asfortranarray(mixture(600, 20, 3, alpha=1)[0][::-1].reshape(20, 30, 20))
    vca = VCA(random_state=0, backend=backend).fit(cube)
    assert sorted(vca.indices_) == [597, 598, 599]
    assert np.array_equal(
        vca.transform(cube), NNLS(vca.endmembers_, backend=backend).fit_transform(cube)
    )


def test_more_bands_than_pixels_in_a_real_scan(backend):
    X = support.raman_table("layers")
    vca = VCA(6, random_state=0, backend=backend).fit(X)
    residual = NNLS(vca.endmembers_).residual(X)
    assert np.median(residual / np.linalg.norm(X, axis=1)) < 0.1


def test_wide_cosmic_rays_go_but_a_rare_narrow_line_stays(backend):
    X, truth, _ = mixture(5000, 70, 3, 35)
    line = 1.5 * np.exp(-0.5 * ((np.arange(70) - 40) / 0.65) ** 2) + truth[0]
    X[100:110] = line
    X[200, 19:22] += np.array([0.4, 1, 0.4]) * 50 * X.mean()
    vca = VCA(4, random_state=0, backend=backend).fit(X)
    assert vca.n_screened_ == 1
    assert angles(vca.endmembers_, np.vstack([truth, line])).max() < 0.02


def test_noisy_dead_pixels_among_few_bands(backend):
    X, truth, _ = mixture(3000, 10, 3, 35)
    X[-30:] = np.random.default_rng(0).normal(size=(30, 10)) * 0.03
    assert angles(VCA(3, random_state=0, backend=backend).fit(X).endmembers_, truth).max() < 0.02


@pytest.mark.parametrize("step", [4, 8])
def test_dark_water_does_not_take_two_corners(step):
    cube, truth = support.reference_scene("jasper")
    assert mean_angle(cube[..., ::step], truth[:, ::step], 2) < 0.15


def test_materials_that_barely_stand_above_the_noise():
    library = scipy.io.loadmat(support.data("usgs_library/USGS_1995_Library.mat"))["datalib"]
    errors = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        truth = rng.choice(library[:, 3:].T, 6, replace=False)
        X = support.noisy(mixture(4000, 3, 6, seed=seed, alpha=1)[2] @ truth, 20, rng).astype("f4")
        errors.append([mean_angle(X, truth, 2, method=method) for method in ("robust", "classic")])
    robust, classic = np.mean(errors, axis=0)
    assert robust <= classic


@pytest.mark.parametrize("as_table", [False, True])
def test_a_patch_with_a_one_band_line_stays_while_spikes_go(backend, as_table):
    cube = scene(40, 30, 4).cube
    cube[10:13, 10:13, 20] += 3
    cube[30, 5, 20] += 40  # a spike in the same band
    cube[20:22, 25, 7] += 30  # and one that hits two pixels
    vca = VCA(5, random_state=0, backend=backend).fit(cube.reshape(-1, 30) if as_table else cube)
    assert vca.n_screened_ == 3
    assert 2 < vca.endmembers_.max() == vca.endmembers_[:, 20].max() < 5
