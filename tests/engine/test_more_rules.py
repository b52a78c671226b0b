"""The rules for every method, on those beyond the six core ones."""

import functools

import numpy as np
import pytest
from sklearn.base import clone

import gpucube
from gpucube import Cube
from gpucube.synthetic import scene
from tests import support
from tests.support import LAYOUTS, MORE, assert_same_result, more_methods, result_of, target_for

pytestmark = pytest.mark.parametrize("name", MORE)

CUBE, _, AMOUNTS = scene(88, 10, 3, seed=1)
CUBE, AMOUNTS = CUBE[:76:4, ::4].copy(), AMOUNTS[:76:4, ::4]
IN_UNITS = ("sparse", "groups", "gaussians")  # their results scale with the cube


def fitted(name, cube=CUBE, amounts=AMOUNTS, **options):
    model = more_methods(**options)[name]
    is_list = isinstance(amounts, list)
    return model.fit(
        cube, [target_for(model, a) for a in amounts] if is_list else target_for(model, amounts)
    )


@functools.cache
def expected(name):
    return result_of(fitted(name), CUBE)


def test_a_border_and_an_empty_band_change_nothing(name, backend):
    framed = np.pad(CUBE, ((3, 1), (2, 5), (0, 1)), constant_values=-9999)
    framed[0, 0, :-1], framed[1, 1, :-1] = np.inf, 1e6
    valid = np.ones(framed.shape[:2], bool)
    valid[1, 1] = False
    cube = Cube(framed, nodata=-9999, valid=valid)
    model = fitted(name, cube, np.pad(AMOUNTS, ((3, 1), (2, 5), (0, 0))), backend=backend)
    found, inner = result_of(model, cube), np.s_[3:-1, 2:-5]
    if name not in ("som", "tree"):  # their random or rounded starts follow the pixels' places
        assert_same_result(found[inner], expected(name))
    blank = np.isnan(found) if found.dtype.kind == "f" else found == -2
    assert not blank[inner].any()
    assert blank.sum() == blank.size - blank[inner].size
    assert model.n_excluded_ == cube.n_pixels - 19 * 22
    assert model.good_bands_.tolist() == [True] * 10 + [False]
    nothing = result_of(model, np.full((2, 3, 11), np.nan, "f4"))
    assert np.all(np.isnan(nothing) if found.dtype.kind == "f" else nothing == -2)


@pytest.mark.parametrize("layout", ["bil", "fortran"])
def test_tiles_and_layouts_change_only_rounding(name, layout):
    cube = LAYOUTS[layout](CUBE)
    found = result_of(fitted(name, cube, memory_limit=100_000), cube)
    assert_same_result(found, expected(name))
    alone = result_of(fitted(name, cube, memory_limit=100_000, n_jobs=1), cube)
    np.testing.assert_array_equal(found, alone)


@pytest.mark.parametrize("factor", [2.0**-83, 2.0**83])
def test_results_follow_the_units(name, factor):
    found = result_of(fitted(name, CUBE * factor), CUBE * factor)
    assert_same_result(found / factor if name in IN_UNITS else found, expected(name))


def test_stored_integers_mean_their_scaled_values(name):
    cube = Cube((CUBE * 2**14).astype(">i2"), scale=2.0**-14)
    values = np.asarray(cube)
    assert_same_result(result_of(fitted(name, cube), cube), result_of(fitted(name, values), values))


def test_results_stay_on_the_gpu(name, cupy):
    cube = cupy.asarray(CUBE)
    model = fitted(name, cube, backend="cupy")
    assert_same_result(result_of(model, cube).get(), expected(name))
    assert not hasattr(model, "labels_") or isinstance(model.labels_, cupy.ndarray)


def test_a_saved_model_streams_to_a_file(name, tmp_path):
    fitted(name).save(tmp_path / "model.npz")
    found = gpucube.apply(tmp_path / "model.npz", CUBE, tmp_path / "out.npy")
    np.testing.assert_array_equal(found.stored().reshape(expected(name).shape), expected(name))
    assert "Bands" in gpucube.load(tmp_path / "model.npz")._repr_html_()


def test_dask_gives_the_same(name):
    blocks = support.module("dask.array").from_array(CUBE, (10, 13, -1))
    found = result_of(fitted(name, blocks), blocks)
    assert hasattr(found, "dask") == (name != "quadtree")
    assert_same_result(found, expected(name))


def test_a_list_of_copies_gives_a_list(name):
    model = fitted(name, [CUBE, np.nan * CUBE, CUBE], [AMOUNTS] * 3)
    assert model.n_excluded_ == 19 * 22
    first, second = result_of(model, [CUBE, CUBE])
    np.testing.assert_array_equal(first, second)
    if name in ("sparse", "groups", "gaussians", "nearest", "qda", "pls", "pcr", "curve"):
        assert_same_result(first, expected(name))


def test_a_preprocessed_cube_equals_its_values(name):
    lazy = gpucube.preprocessing.SavitzkyGolay(3, 2).transform(Cube(CUBE))
    assert_same_result(result_of(fitted(name, lazy), lazy), expected(name))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("value", [0.0, 7.0])
def test_a_constant_cube_gives_finite_results_or_an_error(name, value):
    cube = np.full_like(CUBE, value)
    try:
        assert np.isfinite(result_of(fitted(name, cube), cube)).all()
    except gpucube.InputError as error:
        assert len(str(error)) > 20  # noqa: PT017


def test_unusable_input_is_refused(name):
    with pytest.raises(gpucube.InputError, match="valid"):
        fitted(name, np.full_like(CUBE, np.nan))
    with pytest.raises(gpucube.InputError, match="features"):
        result_of(model := fitted(name), CUBE[..., 1:])
    with pytest.raises(gpucube.NotFittedError):
        result_of(clone(model), CUBE)


def test_every_parameter_is_checked(name):
    for parameter in set((model := more_methods()[name]).get_params()) - {"unlabelled", "names"}:
        with pytest.raises(gpucube.InputError):
            clone(model).set_params(**{parameter: "odd"}).fit(CUBE, target_for(model, AMOUNTS))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_unflagged_fill_is_refused_or_kept_apart(name):
    cube = CUBE.copy()
    cube[3, 4] = -3e38 if name != "quadtree" else -1e15
    try:
        found = result_of(fitted(name, cube), CUBE)
    except gpucube.InputError as error:
        assert "nodata" in str(error)  # noqa: PT017
    else:
        assert name in ("gaussians", "quadtree", "tree", "nearest")
        assert len(np.unique(found)) > 1
