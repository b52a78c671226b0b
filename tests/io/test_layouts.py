"""What a column is, told from the evidence: alike in a text table and in pandas' reading of it."""

import numpy as np
import pandas
import pytest

import gpucube
from tests.io.test_text import beside, joined, opened

AXIS = np.linspace(400, 980, 30)
CALIBRATED = (1e7 / 785 - 1e7 / np.linspace(800, 900, 30)).round(2)
_ALONG = np.linspace(0.02, 1, 30)
# The first rises steadily, as soils do.
SPECTRA = np.round([0.5 * _ALONG**0.5, 0.3 + 0.2 * np.sin(9 * _ALONG), np.cos(5 * _ALONG) ** 2], 4)
NAMES = ["Soil", "Leaf", "Water"]
ROWS = np.random.default_rng(0).random((12, 30)).round(4)
RISING = (600 + np.outer(2000 + 900 * ROWS[:, 0], np.exp(-6 * (_ALONG - 1.2) ** 2))).round(2)
TIMES = (5.7 * np.arange(12)).round(1)
BANDS = [f"Band {k + 1}" for k in range(30)]


@pytest.fixture(params=["text", "pandas"])
def read(request, tmp_path):
    def read(rows, **options):
        (path := tmp_path / "a.csv").write_text(joined(rows))
        if request.param == "text":
            return gpucube.open(path, **options)
        return gpucube.Cube(pandas.read_csv(path), **options)

    return read


def check(cube, values, axis=None):
    assert cube.shape == np.shape(values)
    np.testing.assert_allclose(cube, values)
    np.testing.assert_array_equal(cube.wavelengths, axis)


def with_column(rows, place, heading, cells):
    return [[*r[:place], c, *r[place:]] for r, c in zip(rows, [heading, *cells], strict=True)]


@pytest.mark.parametrize("place", [0, 1, 3])
@pytest.mark.parametrize("heading", ["Wavelength", "Raman shift", "Energy (eV)", "Onde (nm)"])
def test_the_axis_may_be_any_column(read, place, heading):
    cube = read(with_column([NAMES, *beside(SPECTRA.T)], place, heading, AXIS))
    check(cube, SPECTRA, AXIS)
    assert gpucube.Library(cube).names == NAMES


@pytest.mark.parametrize("place", [0, 1, 3])
def test_an_axis_under_an_unknown_heading_asks(read, place):
    rows = with_column([NAMES, *beside(SPECTRA.T)], place, "Golflengte", AXIS)
    with pytest.raises(gpucube.GpucubeError, match="band_axis=0"):
        read(rows)
    check(read(rows, band_axis=0), SPECTRA, AXIS)


@pytest.mark.parametrize("axis", [AXIS, AXIS / 1000], ids=["nm", "um"])
@pytest.mark.parametrize("place", [0, 1, 3])
def test_a_bare_axis_may_be_any_row_or_column(tmp_path, axis, place):
    table = np.insert(SPECTRA, place, axis, axis=0)
    check(opened(tmp_path, joined(table)), SPECTRA, axis)
    check(opened(tmp_path, joined(table.T)), SPECTRA, axis)


def test_one_rising_spectrum_is_no_axis(tmp_path):
    with pytest.raises(gpucube.FormatError, match="wavelengths or a spectrum"):
        opened(tmp_path, joined(SPECTRA))


def test_rows_may_describe_the_bands(read):
    rows = [["name", *BANDS], ["FWHM", *[9] * 30], *beside(NAMES, SPECTRA), ["Wavelength", *AXIS]]
    cube = read(rows)
    check(cube, SPECTRA, AXIS)
    assert (gpucube.Library(cube).names, set(cube.fwhm)) == (NAMES, {9})


@pytest.mark.parametrize("corner", ["", "Zeit"])
@pytest.mark.parametrize("times", [TIMES, TIMES - 20], ids=["from zero", "through zero"])
def test_times_are_told_from_wavelengths(read, corner, times):
    check(read([[corner, *AXIS], *beside(times, ROWS)]), ROWS, AXIS)
    check(read([[corner, *times], *beside(AXIS, ROWS.T)]), ROWS, AXIS)


@pytest.mark.parametrize("axis", [AXIS, CALIBRATED], ids=["even", "calibrated"])
def test_smooth_rising_spectra_have_their_axis(tmp_path, axis):
    y, x = np.mgrid[:3, :4].reshape(2, 12)
    for corner in (["", ""], [0, 0]):
        text = joined([[*corner, *axis], *beside(x, y, RISING)], "\t")
        check(opened(tmp_path, text), RISING.reshape(3, 4, 30), axis)
    check(opened(tmp_path, joined([axis, *RISING])), RISING, axis)
    check(opened(tmp_path, joined(beside(axis, RISING.T))), RISING, axis)


@pytest.mark.parametrize(
    "name", ["Leaf high resolution", "High energy", "Sample 532 nm", "Red band", "Standard", "SD"]
)
def test_a_word_in_a_name_gives_no_role(read, tmp_path, name):
    names = [name, *NAMES[1:]]
    for rows in (
        [[*names, "Wavelength"], *beside(SPECTRA.T, AXIS)],
        [["name", *AXIS], *beside(names, SPECTRA)],
    ):
        check(cube := read(rows), SPECTRA, AXIS)
        assert gpucube.Library(cube).names == names
    check(opened(tmp_path, joined(beside(names, ROWS[:3]))), ROWS[:3])


def test_columns_that_describe_the_bands(read):
    rows = [
        ["Band", "Wavelength (nm)", "Wavenumber", "FWHM (nm)", "Counts", "Std dev"],
        *beside(range(5, 35), AXIS, 1e7 / AXIS, [9] * 30, range(1, 31), SPECTRA[1]),
    ]
    check(cube := read(rows), [range(1, 31)], AXIS)
    assert set(cube.fwhm) == {9}
    cells = [f"{x} nm" for x in AXIS]
    check(read([["", *NAMES], *beside(cells, SPECTRA.T)]), SPECTRA, AXIS)


@pytest.mark.parametrize(
    "extra", ["Moisture", "Energy", "Laser wavelength", "Chl 665 nm", "Vitamin B12"]
)
@pytest.mark.parametrize(
    ("headings", "axis"),
    [(BANDS, None), (AXIS, AXIS), ([f"band_{x:g}" for x in AXIS], AXIS)],
    ids=["numbered", "wavelengths", "prefixed"],
)
def test_a_column_beside_a_series_is_no_band(read, extra, headings, axis):
    for place in (0, 30):
        check(read(with_column([headings, *beside(ROWS)], place, extra, TIMES + 10)), ROWS, axis)


@pytest.mark.parametrize(
    ("headings", "count"),
    [
        ("B2,B3,B4,B8,B8A,B11,NDVI", 6),
        ("V1,V2,V3,V4,V5,V6,fat", 6),
        ("B1,B2,B3,NIR,B1 error,fat,ash", 4),
        ("450 nm,550 nm,650 nm,fat,ash,salt,sugar", 3),
        ("blue,green,red,rededge1,rededge2,rededge3,nir", 7),
        ("u,g,r,i,z,y,id", 6),
    ],
)
def test_which_headings_are_bands(read, headings, count):
    np.testing.assert_allclose(read([headings.split(","), *beside(ROWS[:, :7])]), ROWS[:, :count])


def test_small_whole_numbers_count_bands_unless_they_are_called_wavelengths(tmp_path):
    for corner, axis in (("name", None), ("Wavelength (um)", [8, 10, 12])):
        text = joined([[corner, 8, 10, 12], *beside(NAMES, ROWS[:3, :3])])
        check(opened(tmp_path, text), ROWS[:3, :3], axis)


def test_two_series_are_refused(read):
    with pytest.raises(gpucube.GpucubeError, match="two series"):
        read([[f"{kind}{x:g}" for kind in "RT" for x in AXIS], *beside(ROWS, ROWS)])


@pytest.mark.parametrize("heading", ["Notes", "Anmerkung"])
@pytest.mark.parametrize("row", [0, 1, -1])
def test_remarks_are_passed_over(read, heading, row):
    for rows, values, axis in (
        ([["Wavelength", *NAMES], *beside(AXIS, SPECTRA.T)], SPECTRA, AXIS),
        ([["Mineral", *AXIS], *beside(NAMES, SPECTRA)], SPECTRA, AXIS),
        ([["Mineral", "blue", "green", "red"], *beside(NAMES, ROWS[:3, :3])], ROWS[:3, :3], None),
    ):
        remarks = [""] * (len(rows) - 1)
        remarks[row] = "2nd try"
        for place in (0, len(rows[0])):
            check(cube := read(with_column(rows, place, heading, remarks)), values, axis)
            assert gpucube.Library(cube).names == NAMES


def test_what_starts_empty_may_hold_remarks_or_values(tmp_path):
    axis = np.arange(400, 5400)
    late = ["" if x < 5000 else 0.5 for x in axis]
    rows = beside(axis, late, axis % 7, ["checked" if x == 5200 else "" for x in axis])
    cube = opened(tmp_path, joined([["nm", "Soil", "Leaf", "QC"], *rows]))
    check(cube, [np.where(axis < 5000, np.nan, 0.5), axis % 7], axis)


def test_a_row_of_totals_is_no_spectrum(tmp_path):
    rows = [["name", *AXIS], *beside(NAMES, SPECTRA)]
    check(opened(tmp_path, joined([*rows, ["Total", *SPECTRA.sum(axis=0)]])), SPECTRA, AXIS)
    assert len(opened(tmp_path, joined([*rows, ["Total lipids", *ROWS[0]]]))) == 4


@pytest.mark.parametrize("delimiter", [";", "\t", ","])
@pytest.mark.parametrize("marks", [" .", " ,", "\u00a0,", "\u202f,", "'.", ",.", ".,"], ids=ascii)
def test_digit_groups(tmp_path, marks, delimiter):
    def cell(value):
        text = f"{value:,.1f}".translate(dict(zip(b",.", marks, strict=True)))
        return f'"{text}"' if delimiter in text else text

    axis, counts = AXIS + 500, (ROWS[:3] * 9000).round(1)
    table = [[*map(cell, row)] for row in (axis, *counts)]
    rows = beside(["Raman shift", *NAMES], table)
    check(opened(tmp_path, joined(rows, delimiter)), counts, axis)
    check(opened(tmp_path, joined(zip(*rows, strict=True), delimiter)), counts, axis)


def test_the_decimal_mark_holds_for_the_whole_file(tmp_path):
    text = "a\tb\tc\n" + "0.5\t987\t12\n" * 20_000 + "0.5\t1,234\t12\n"
    assert np.asarray(opened(tmp_path, text))[-1].tolist() == [0.5, 1234, 12]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 000 3 735\n1 100 3 736\n1 200 3 737\n", "one number or two"),
        ("nm;a\n990;987\n1,000;1,234\n", "thousands or decimals"),
        ("400 123,4 567,8\n410 223,4 167,8\n", "commas or the spaces"),
        ("name,400,,420,430\na,1,2,3,4\nb,4,1,2,2\n", "has no heading"),
        ("id,Band 1,Band 2\n", "no table of numbers"),
    ],
    ids=range(5),
)
def test_doubt_is_named(tmp_path, text, message):
    with pytest.raises(gpucube.FormatError, match=message):
        opened(tmp_path, text)
