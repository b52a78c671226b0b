import numpy as np
import pytest
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from gpucube import PCR, PLS, InputError
from tests.support import assert_close, mixture

TABLE, _, AMOUNTS = mixture(300, 20, 5, 30, dtype=float)
TARGETS = {"one": AMOUNTS[:, 0] + 40, "several": AMOUNTS[:, :3] * [1, 50, 3]}


@pytest.mark.parametrize("count", [300, 12])
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("name", TARGETS)
def test_pls_matches_scikit_learn(backend, name, scale, count):
    table, y = TABLE[:count], TARGETS[name][:count]
    ours = PLS(4, scale=scale, backend=backend).fit(table, y)
    peer = PLSRegression(4, scale=scale, tol=1e-22, max_iter=9999).fit(table, y)
    assert_close(ours.predict(TABLE), peer.predict(TABLE), 1e-8)
    assert_close(ours.transform(TABLE), peer.transform(TABLE), 1e-8)
    assert_close(ours.denoise(TABLE), peer.inverse_transform(peer.transform(TABLE)), 1e-8)
    for part in ("coef_", "intercept_", "x_weights_", "x_loadings_", "x_rotations_", "y_loadings_"):
        assert_close(getattr(ours, part), getattr(peer, part), 1e-8)
    assert ours.score(table, y) == pytest.approx(peer.score(table, y))


@pytest.mark.parametrize("count", [300, 12])
@pytest.mark.parametrize("name", TARGETS)
def test_pcr_matches_scikit_learn_and_at_full_rank_is_least_squares(backend, name, count):
    table, y = TABLE[:count], TARGETS[name][:count]
    peer = make_pipeline(PCA(4), LinearRegression()).fit(table, y)
    assert_close(PCR(4, backend=backend).fit(table, y).predict(TABLE), peer.predict(TABLE), 1e-9)
    ours, peer = PCR(backend=backend).fit(table, y), LinearRegression().fit(table, y)
    assert_close(ours.coef_, peer.coef_, 1e-8)
    assert_close(ours.intercept_, peer.intercept_, 1e-8)


@pytest.mark.parametrize("model", [PLS(3), PCR(3)], ids=str)
def test_pixels_with_unknown_amounts_are_only_predicted(model):
    y, known = TARGETS["several"].copy(), np.arange(300) % 4 == 0
    y[~known, 1] = np.nan
    expected = model.fit(TABLE[known], y[known]).predict(TABLE)
    cube = TABLE.reshape(15, 20, 20)
    assert_close(
        model.fit(cube, y.reshape(15, 20, 3)).predict(cube).reshape(-1, 3), expected, 1e-10
    )
    with pytest.raises(InputError, match="numbers"):
        model.fit(TABLE, np.full(300, "a"))


@pytest.mark.parametrize("model", [PLS(9), PCR(9), PCR(scale=True)], ids=str)
def test_components_beyond_the_rank_add_nothing(model):
    table, _, amounts = mixture(200, 20, 4)
    table[:, 3] = 0.1
    y = np.c_[amounts, np.full(200, 0.3)]
    assert_close(model.fit(table, y).predict(table), y)
    assert np.abs(model.coef_).max() < 100


@pytest.mark.parametrize("factor", [1e-25, 1e25])
def test_spectra_and_amounts_may_have_opposite_scales(factor):
    table, y = (TABLE * factor).astype("f4"), AMOUNTS / factor
    assert PLS(4).fit(table, y).score(table, y) == pytest.approx(
        PLS(4).fit(TABLE, AMOUNTS).score(TABLE, AMOUNTS), 1e-4
    )
