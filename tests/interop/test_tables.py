"""pandas' tables and NumPy's masked arrays."""

import numpy as np
import pytest
from sklearn.decomposition import PCA

import gpucube
from tests import support
from tests.support import SIX, module

TABLE, ENDMEMBERS, _ = support.mixture(300, 8, 3, 30)
AXIS = np.linspace(400.5, 750.5, 8)


def frame(columns):
    return module("pandas").DataFrame(TABLE, columns=columns)


@pytest.mark.parametrize("method", SIX)
@pytest.mark.parametrize("columns", [AXIS, [f"{x} nm" for x in AXIS], [*"abcdefgh"]], ids=str)
def test_columns_in_another_order_are_refused(method, columns, tmp_path):
    model, table = support.six_methods(ENDMEMBERS)[method], frame(columns)
    model.fit(table).save(tmp_path / "a.npz")
    model = gpucube.load(tmp_path / "a.npz")
    support.assert_same_result(support.result_of(model, table), support.result_of(model, TABLE))
    assert list(getattr(model, "feature_names_in_", AXIS)) == list(columns)
    for call in (lambda t: support.result_of(model, t), lambda t: model.fit([table, t])):
        with pytest.raises(gpucube.InputError, match=r"other (columns|wavelengths)"):
            call(table.iloc[:, ::-1])
    assert not hasattr(model.fit(TABLE), "feature_names_in_")


def test_positions_and_labels_beside_the_spectra_are_no_bands():
    table = frame([str(x) for x in AXIS]).assign(x=range(300), id=7, label="soil")
    pca = gpucube.PCA(2).set_output(transform="pandas")
    scores = pca.fit_transform(table.set_index(table.index + 7))
    np.testing.assert_array_equal(scores, gpucube.PCA(2).fit_transform(TABLE))
    assert (scores.index[0], pca.wavelengths_.tolist()) == (7, AXIS.tolist())
    assert gpucube.Cube(frame([*"abcdefgh"]).assign(label="soil")).shape == TABLE.shape
    with pytest.raises(gpucube.InputError, match="'i' does not hold numbers"):
        pca.fit(frame([*"abcdefgh"]).assign(i=["0.5", "<0.1"] * 150))
    assert gpucube.Cube(frame(None).iloc[:, 1:]).wavelengths is None


@pytest.mark.parametrize("method", SIX)
def test_missing_and_masked_values_are_no_data(method, backend):
    mask = np.zeros(TABLE.shape, bool)
    mask[[5, 77], [0, 3]] = True
    plain = np.where(mask, np.nan, TABLE)
    model = support.six_methods(ENDMEMBERS, backend=backend)[method]
    expected = support.result_of(model.fit(plain), plain)
    for table in (
        np.ma.array(np.where(mask, 1e6, TABLE), mask=mask),
        frame(AXIS).astype("Float32").mask(mask),
    ):
        support.assert_same_result(support.result_of(model.fit(table), table), expected)


def test_a_library_has_a_tables_names_either_way_round():
    table = frame(AXIS)[:3].set_axis(names := ["soil", "leaf", "water"])
    turned = table.T.rename_axis("wavelength (nm)")
    for given, axis in [
        (table, None),
        (table.reset_index(), None),
        (turned, None),
        (turned.reset_index(), None),
        (turned.reset_index(), 0),
        (table.T, 0),
    ]:
        library = gpucube.Library(given, band_axis=axis)
        assert (library.names, library.table.wavelengths.tolist()) == (names, AXIS.tolist())
        np.testing.assert_array_equal(library.table, TABLE[:3])
    with pytest.raises(gpucube.InputError, match="band_axis=0"):
        gpucube.Library(table.T)


@pytest.mark.parametrize("columns", [None, AXIS, [*"abcdefgh"]], ids=str)
def test_picked_rows_and_times_stay_spectra(columns):
    table = frame(columns)
    timed = table.set_axis(np.arange(300) * 0.5)
    for part in (
        table.iloc[np.arange(120, 300, 2)],
        table[:2],
        timed,
        timed[9:].rename_axis("time"),
    ):
        np.testing.assert_array_equal(gpucube.Cube(part), part)


def test_a_long_table_is_not_taken_for_three_bands():
    table = frame(AXIS).melt(var_name="wavelength", ignore_index=False).reset_index()
    with pytest.raises(gpucube.InputError, match="pivot"):
        gpucube.Cube(table)
    cube = gpucube.Cube(table.pivot(index="index", columns="wavelength", values="value"))
    np.testing.assert_array_equal(cube, TABLE)
    np.testing.assert_array_equal(cube.wavelengths, AXIS)


@pytest.mark.parametrize(
    "columns",
    [
        "CD3 CD4 CD8 CD20 CD45 CD68 DAPI Ki67",
        "Fe Cu Zn Y Zr Si Al K",
        "SR_B1 SR_B2 SR_B3 SR_B4 SR_B5 SR_B6 SR_B7 ST_B10",
        "blue green red nir 705 740 783 865",
        "px_0_0 px_0_1 px_0_2 px_1_0 px_1_1 px_1_2 px_2_0 px_2_1",
    ],
)
def test_named_bands_are_all_kept(columns, tmp_path):
    (table := frame(columns.split())).to_csv(tmp_path / "a.csv", index=False)
    for cube in (gpucube.Cube(table), gpucube.open(tmp_path / "a.csv")):
        assert (cube.shape, cube.band_names.tolist()) == (TABLE.shape, columns.split())


def test_a_fitted_model_takes_the_columns_that_it_knows():
    table = frame(["B1", "B2", "B3", "B4", "B5", "B6", "NDVI", "x"])
    ours, theirs = gpucube.PCA(2).fit(TABLE), PCA(2).fit(table)
    ours._columns = table.columns.to_numpy(str)  # as releases that kept every column saved it
    np.testing.assert_array_equal(ours.transform(table), ours.transform(TABLE))
    np.testing.assert_allclose(gpucube.apply(theirs, table), theirs.transform(table), atol=1e-9)


@pytest.mark.parametrize("columns", [[f"{x} nm" for x in AXIS], [*"abcdefgh"]], ids=str)
def test_another_librarys_model_refuses_bands_in_another_order(columns):
    model, cube = PCA(2).fit(table := frame(columns)), gpucube.Cube(table)
    assert gpucube.apply(model, cube).shape == (300, 2)
    for turned in (table.iloc[:, ::-1], cube.with_bands(TABLE, cube)[:, ::-1]):
        with pytest.raises(gpucube.InputError, match="other bands than PCA"):
            gpucube.apply(model, turned)


def test_endmembers_may_be_a_tables_columns():
    turned = module("pandas").DataFrame(ENDMEMBERS.T, AXIS).rename_axis("wavelength")
    expected = gpucube.NNLS(ENDMEMBERS).transform(TABLE)
    for given in (turned[::-1], turned.reset_index()):
        np.testing.assert_allclose(gpucube.NNLS(given).transform(frame(AXIS)), expected, atol=1e-6)


def test_a_list_of_spectra_is_paired_by_their_wavelengths():
    turned = module("pandas").DataFrame(ENDMEMBERS, columns=AXIS).iloc[:, ::-1]
    expected = gpucube.NNLS(ENDMEMBERS).transform(TABLE)
    for rows in (turned.iloc, gpucube.Cube(turned)):
        found = gpucube.NNLS([rows[0], rows[1], rows[2]]).transform(frame(AXIS))
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_column_x_may_be_the_spectral_axis():
    table = frame([f"sample {k}" for k in range(8)])
    table.insert(0, "x", np.linspace(400, 2500, 300))
    with pytest.raises(gpucube.InputError, match="band_axis=0"):
        gpucube.Cube(table)
    np.testing.assert_array_equal(gpucube.Cube(table, band_axis=0), TABLE.T)


def test_a_short_axis_with_its_unit_stands_beside_numbered_channels():
    table = frame([f"Ch{k}" for k in range(8)])[:6]
    table.insert(0, "Energy (eV)", AXIS[:6])
    np.testing.assert_array_equal(gpucube.Cube(table), TABLE[:6].T)
