"""Text tables in their three layouts, as people and instruments save them."""

import bz2
import gzip
import lzma
from contextlib import suppress

import numpy as np
import pytest

import gpucube

AXIS = np.array([400.5, 410.25, 420.0, 430.75, 441.0, 451.5, 462.0])
IMAGE = np.random.default_rng(0).uniform(0, 9, (3, 4, 7)).round(2)
TABLE = IMAGE.reshape(12, 7)
Y, X = np.mgrid[:3, :4].reshape(2, 12) * [[2.5], [1.5]] - 2
NAMES = [f"kind {'abc'[k % 3]}" for k in range(12)]


def beside(*columns):
    parts = [np.array(c, object).reshape(len(c), -1) for c in columns]
    return np.hstack(parts).tolist()


def long_rows():
    return beside(X.repeat(7), Y.repeat(7), np.tile(AXIS, 12), TABLE.ravel())


WITEC = [f"map ({k % 4}/{k // 4})" for k in range(12)]
LAYOUTS = {
    "bare rows": (beside(TABLE), TABLE, None),
    "rows": ([[*AXIS], *beside(TABLE)], TABLE, AXIS),
    "rows in nm": ([[f"{x} nm" for x in AXIS], *beside(TABLE)], TABLE, AXIS),
    "named bands": ([[*"abcdefg"], *beside(TABLE)], TABLE, None),
    "labels first": ([["class", *AXIS], *beside(NAMES, TABLE)], TABLE, AXIS),
    "labels alone": (beside(NAMES, TABLE), TABLE, None),
    "index": ([["", *AXIS], *beside(range(12), TABLE)], TABLE, AXIS),
    "places first": ([["x", "y", *AXIS], *beside(X, Y, TABLE)], IMAGE, AXIS),
    "y first": ([["Y (um)", "X (um)", *AXIS], *beside(Y, X, TABLE)], IMAGE, AXIS),
    "places last": ([[*AXIS, "x", "y", "label"], *beside(TABLE, X, Y, NAMES)], IMAGE, AXIS),
    "unnamed places": ([["", "", *AXIS], *beside(X, Y, TABLE)], IMAGE, AXIS),
    "bare places": (beside(X, Y, TABLE), IMAGE, None),
    "bare places last": (beside(TABLE, X, Y, NAMES), IMAGE, None),
    "bare columns": (beside(AXIS, TABLE.T), TABLE, AXIS),
    "columns": ([["Wavelength (nm)", *NAMES], *beside(AXIS, TABLE.T)], TABLE, AXIS),
    "numbered columns": ([["", *range(12)], *beside(AXIS, TABLE.T)], TABLE, AXIS),
    "witec": ([["X-Axis", *WITEC], ["nm", *["cts"] * 12], *beside(AXIS, TABLE.T)], IMAGE, AXIS),
    "indexed columns": (
        [["", "wavelength", *NAMES], *beside(range(7), AXIS, TABLE.T)],
        TABLE,
        AXIS,
    ),
    "described columns": (
        [["Band", "Wavelength", "FWHM", *NAMES], *beside(range(1, 8), AXIS, [9] * 7, TABLE.T)],
        TABLE,
        AXIS,
    ),
    "axis last but one": (
        [["Pixel", "λ", *range(12)], *beside(range(20, 27), AXIS, TABLE.T)],
        TABLE,
        AXIS,
    ),
    "a sample": ([["", "Sample", *NAMES[1:]], *beside(AXIS, TABLE.T)], TABLE, AXIS),
    "named corner": ([["Wavelength", *AXIS], *beside(NAMES, TABLE)], TABLE, AXIS),
    "two headings": (
        [["Band", *range(1, 8)], ["Wavelength", *AXIS], *beside(NAMES, TABLE)],
        TABLE,
        AXIS,
    ),
    "widths": ([["nm", *AXIS], ["FWHM", *[9] * 7], *beside(NAMES, TABLE)], TABLE, AXIS),
    "zero corner": ([[0, *AXIS], *beside(range(1, 13), TABLE)], TABLE, AXIS),
    "marked labels": (
        [["name", *AXIS], *beside(["#2 soil", "a", "% cover"] * 4, TABLE)],
        TABLE,
        AXIS,
    ),
    "prefixes": (
        [["FID", "moisture", *(f"R{x}" for x in AXIS)], *beside(range(12), X, TABLE)],
        TABLE,
        AXIS,
    ),
    "ids and names": ([["FID", *"abcdefg"], *beside(range(12), TABLE)], TABLE, None),
    "shuffled index": ([["", *AXIS], *beside(np.arange(12) * 5 % 12, TABLE)], TABLE, AXIS),
    "a target": ([[*AXIS, "y"], *beside(TABLE, np.arange(12) * 5 % 12)], TABLE, AXIS),
    "a few notes": (
        [["name", *AXIS, "note"], *beside(NAMES, TABLE, ["", "redo", *[""] * 10])],
        TABLE,
        AXIS,
    ),
    "indexed long": (
        [
            ["", "spec", "nm", "value"],
            *beside(range(84), np.arange(12).repeat(7), np.tile(AXIS, 12), TABLE.ravel()),
        ],
        TABLE,
        AXIS,
    ),
    "one spectrum": ([["wavenumber", "counts"], *beside(AXIS, TABLE[0])], TABLE[:1], AXIS),
    "bare spectrum": (beside(AXIS, TABLE[0]), TABLE[:1], AXIS),
    "long": ([["x", "y", "wavenumber", "intensity"], *long_rows()], IMAGE, AXIS),
    "bare long": (long_rows(), IMAGE, AXIS),
    "tidy": (
        [
            ["sample", "wavelength", "value"],
            *beside(np.repeat([*"abcdefghijkl"], 7), np.tile(AXIS, 12), TABLE.ravel()),
        ],
        TABLE,
        AXIS,
    ),
}


def joined(rows, delimiter=",", end="\n"):
    return "".join(delimiter.join(map(str, row)) + end for row in rows)


def padded(rows, *titles):
    return [[*title, *[""] * (len(rows[0]) - len(title))] for title in titles]


STYLES = {
    "clean": joined,
    "tabs and CRLF": lambda rows: joined(rows, "\t", "\r\n"),
    "semicolons": lambda rows: joined(rows, ";"),
    "decimal commas": lambda rows: joined(rows, ";").replace(".", ","),
    "tabs and decimal commas": lambda rows: joined(rows, "\t").replace(".", ","),
    "quoted commas": lambda rows: joined([[f'"{c}"'.replace(".", ",") for c in r] for r in rows]),
    "byte-order mark": lambda rows: "\ufeff" + joined(rows, ", ").rstrip("\n"),
    "titles": lambda rows: "Raman map of 3 May 2024\nLaser,532\n\n# note, 1, 2\n" + joined(rows),
    "padded titles": lambda rows: joined(padded(rows, ["My map"], [], []) + rows, ";"),
    "empty rows": lambda rows: joined(
        [*rows[:1], [], *rows[1:3], *padded(rows, []), *rows[3:], []]
    ),
    "last delimiter": lambda rows: joined(rows, ",", ",\n"),
    "footer": lambda rows: joined(rows) + "End of data\nAccumulations,16\n",
}


def opened(tmp_path, text, name="a.csv", **options):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return gpucube.open(tmp_path / name, **options)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_in_every_style(tmp_path, layout, style):
    rows, values, axis = LAYOUTS[layout]
    cube = opened(tmp_path, STYLES[style](rows))
    np.testing.assert_array_equal(cube, values)
    np.testing.assert_array_equal(cube.wavelengths, axis)


@pytest.mark.parametrize("layout", ["bare rows", "rows", "unnamed places", "bare columns", "long"])
def test_columns_parted_by_spaces(tmp_path, layout):
    rows, values, _ = LAYOUTS[layout]
    np.testing.assert_array_equal(opened(tmp_path, joined(rows, "   "), "a.txt"), values)


@pytest.mark.parametrize(("suffix", "codec"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed(tmp_path, suffix, codec):
    packed = codec.compress(joined(LAYOUTS["places last"][0]).encode())
    cube = opened(tmp_path, packed, f"a.csv.{suffix}")
    np.testing.assert_array_equal(cube, IMAGE)
    assert cube.labels.ravel().tolist() == NAMES
    assert {k: v.tolist() for k, v in cube.coordinates.items()} == {
        "y": [-2, 0.5, 3],
        "x": [-2, -0.5, 1, 2.5],
    }
    with pytest.raises(gpucube.FormatError, match="damaged"):
        opened(tmp_path, packed[:-30], f"b.csv.{suffix}")


@pytest.mark.parametrize("blank", ["", "NA", "NaN", "#N/A", " "])
@pytest.mark.parametrize("layout", ["places first", "labels first", "rows", "columns", "long"])
@pytest.mark.parametrize("place", [(1, -1), (2, 3), (-1, -1)])
def test_empty_cells_are_no_data(tmp_path, layout, blank, place):
    rows, values, _ = LAYOUTS[layout]
    marked, rows = [[*row] for row in rows], [[*row] for row in rows]
    marked[place[0]][place[1]], rows[place[0]][place[1]] = 4.125, blank
    expected = np.asarray(opened(tmp_path, joined(marked)))
    assert (expected == 4.125).sum() == 1
    np.testing.assert_array_equal(
        opened(tmp_path, joined(rows)), np.where(expected == 4.125, np.nan, values)
    )


@pytest.mark.parametrize("blank", ["", "NA"])
@pytest.mark.parametrize("row", [1, 5, 12])
@pytest.mark.parametrize("layout", ["places first", "labels first"])
def test_a_spectrum_with_no_values_keeps_its_place(tmp_path, layout, row, blank):
    rows, values, _ = LAYOUTS[layout]
    rows, expected = [[*r] for r in rows], TABLE.copy()
    rows[row][-7:], expected[row - 1] = [blank] * 7, np.nan
    np.testing.assert_array_equal(opened(tmp_path, joined(rows)), expected.reshape(values.shape))


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("layout", ["places first", "long"])
def test_positions_in_any_order_with_jitter_and_holes(tmp_path, seed, layout):
    rng = np.random.default_rng(seed)
    image, kept = rng.uniform(size=(6, 9, 7)).round(3), rng.uniform(size=(6, 9)) < 0.8
    kept[:, 4], kept[0, 0], kept[-1, -1] = False, True, True
    y, x = (at * 10 + rng.uniform(-0.2, 0.2, at.shape).round(2) for at in np.nonzero(kept))
    rows = beside(x, y, image[kept])
    if layout == "long":
        rows = beside(x.repeat(7), y.repeat(7), np.tile(AXIS, len(x)), image[kept].ravel())
    rng.shuffle(rows)
    cube = opened(tmp_path, joined([LAYOUTS[layout][0][0], *rows]))
    order = np.argsort(cube.wavelengths)
    np.testing.assert_array_equal(
        np.asarray(cube)[..., order], np.where(kept[..., None], image, np.nan)
    )


@pytest.mark.parametrize(
    "positions",
    [np.random.default_rng(1).uniform(size=(2, 12)), (X, 0 * Y), (range(12), range(12))],
    ids=["scattered", "repeated", "slanted"],
)
def test_positions_that_are_no_grid_lose_no_spectrum(tmp_path, positions):
    cube = opened(tmp_path, joined([["x", "y", *AXIS], *beside(*positions, TABLE)]))
    np.testing.assert_array_equal(cube, TABLE)


def test_a_table_that_reads_both_ways_asks(tmp_path):
    text = joined([["", *AXIS], *beside(np.arange(12) * 0.5 + 10, TABLE)])
    with pytest.raises(gpucube.FormatError, match=r"band_axis=1 if each row.*band_axis=0"):
        opened(tmp_path, text)
    np.testing.assert_array_equal(opened(tmp_path, text, band_axis=1), TABLE)
    np.testing.assert_array_equal(opened(tmp_path, text, band_axis=0), TABLE.T)
    np.testing.assert_array_equal(opened(tmp_path, joined(TABLE.T), band_axis=0), TABLE)


def test_rising_spectra_are_not_taken_for_an_axis(tmp_path):
    soils = (np.linspace(0.1, 0.4, 30) ** 0.5 * [[1.1], [0.8], [1.3], [0.9], [1.2]]).round(4)
    np.testing.assert_array_equal(opened(tmp_path, joined(soils)), soils)


def test_a_long_table_with_two_kinds_of_values_asks(tmp_path):
    text = joined([["x", "y", "nm", "raw", "dark"], *beside(long_rows(), -TABLE.ravel())])
    with pytest.raises(gpucube.FormatError, match="variable= among: raw, dark"):
        opened(tmp_path, text)
    np.testing.assert_array_equal(opened(tmp_path, text, variable="dark"), -IMAGE)


def test_renishaws_long_form(tmp_path):
    text = "#X\t\t#Y\t\t#Wave\t\t#Intensity\n" + joined(long_rows()[::-1], "\t")
    cube = opened(tmp_path, text, "a.txt")
    np.testing.assert_array_equal(cube, IMAGE[..., ::-1])
    np.testing.assert_array_equal(cube.wavelengths, AXIS[::-1])


def test_what_numpy_and_pandas_write(tmp_path):
    pandas = pytest.importorskip("pandas")
    np.savetxt(tmp_path / "a.txt", TABLE, header=" ".join(map(str, AXIS)))
    pandas.DataFrame(TABLE).to_csv(tmp_path / "b.csv")
    pandas.DataFrame(TABLE).to_csv(tmp_path / "c.csv", index=False)
    pandas.DataFrame(TABLE, NAMES, AXIS).T.to_csv(tmp_path / "d.csv")
    pandas.DataFrame(TABLE, columns=[f"b{k}" for k in range(7)]).to_csv(tmp_path / "e.csv")
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(gpucube.open(path), TABLE, path.name)


@pytest.mark.parametrize("layout", ["bare rows", "rows", "places first", "columns", "long"])
@pytest.mark.parametrize("row", [0, 1, 2, 5, -1])
def test_a_faulty_row_is_named_and_never_skipped(tmp_path, layout, row):
    rows = [[*r] for r in LAYOUTS[layout][0]]
    row = max(row % len(rows), layout != "bare rows")
    for damaged in ([*rows[row][:2], "#DIV/0!", *rows[row][3:]], rows[row][:-1], [*rows[row], 1]):
        if layout == "bare rows" and not row and len(damaged) == 6:
            continue  # a heading may lack its first cells
        with pytest.raises(gpucube.FormatError, match=r"Line \d+ of"):
            opened(tmp_path, joined([*rows[:row], damaged, *rows[row + 1 :]]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no table of numbers"),
        ("only\nwords\n", "no table of numbers"),
        ("a\tb\tc\n1,234\t987\t2,100\n1,500\t12\t3,000\n", "thousands or decimals"),
        ("a;b;c\n1,5;2.5;3\n1,5;2.5;3\n", "both 1,5 and 2.5"),
        ("nm;a;b\n400;987;1.250\n410;1.102;998\n", "thousands or decimals"),
        ("490,560,665,842\n700,500,900,300\n400,900,200,800\n", "wavelengths or a spectrum"),
        ("nm,a,b\n400,0.3,1\n410,<0.1,2\n420,<0.1,2\n", "column 'a' has '<0.1'"),
        (joined(TABLE).encode("utf-32"), "UTF-8"),
        (joined([["x", "y", "nm", "v"], *long_rows(), long_rows()[3]]), "several values"),
    ],
    ids=range(9),
)
def test_what_cannot_be_read_says_why(tmp_path, text, message):
    with pytest.raises(gpucube.FormatError, match=message):
        opened(tmp_path, text)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("names", [["Probe Ä", "Probe Ö"], ["Å", "“é” ±½"]], ids=range(2))
def test_every_encoding_keeps_its_letters(tmp_path, names, encoding, packed):
    text = joined([["Wavelength (µm)", *names], *beside(AXIS / 1000, TABLE[:2].T)], "\t", "\r\n")
    content = ("\ufeff" * ("16" in encoding) + text).encode(encoding)
    cube = opened(tmp_path, gzip.compress(content) if packed else content, "a.txt" + ".gz" * packed)
    assert (cube.labels.tolist(), cube.wavelength_units) == (names, "µm")
    np.testing.assert_array_equal(cube, TABLE[:2])


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_the_only_accent_may_come_late(tmp_path, encoding):
    text = joined([["name", *AXIS]]) + joined(beside(NAMES, TABLE)) * 400
    cube = opened(tmp_path, (text + joined([["Béton", *TABLE[0]]])).encode(encoding))
    assert cube.labels[-1] == "Béton"


@pytest.mark.parametrize("lowest", [0, 1, 32])
@pytest.mark.parametrize("dtype", ["u1", "<u2", ">i2", "f4"])
def test_binary_data_is_no_table(tmp_path, dtype, lowest):
    values = np.random.default_rng(0).integers(lowest, 256, 50_000).astype(dtype)
    with pytest.raises(gpucube.FormatError, match="ENVI data"):
        opened(tmp_path, values.tobytes())


def test_shape_makes_an_image(tmp_path):
    text = joined(TABLE[:11])
    cut_short = np.vstack([TABLE[:11], np.full(7, np.nan)]).reshape(IMAGE.shape)
    np.testing.assert_array_equal(opened(tmp_path, text, shape=(3, 4)), cut_short)
    for shape in [(3, 3), (3, 4, 7), (3, 0), (1.5, 8), "3x4"]:
        with pytest.raises(gpucube.InputError, match="shape"):
            opened(tmp_path, text, shape=shape)


@pytest.mark.parametrize("style", STYLES)
def test_long_files_are_read_as_short_ones(tmp_path, style):
    """Most of this one goes through pandas."""
    table = np.random.default_rng(0).normal(size=(4000, 7)).round(9)
    labels = np.array(["a b", "NA", "c"])[np.arange(4000) // 1990]
    rows = [["name", *AXIS], *beside(labels, table)]
    rows[1500][3], table[1499, 2] = "", np.nan
    cube = opened(tmp_path, STYLES[style](rows))
    np.testing.assert_array_equal(cube, table)
    np.testing.assert_array_equal(cube.labels, labels)


@pytest.mark.parametrize("delimiter", [",", " "])
@pytest.mark.parametrize("fault", [["see", "below"], [1.5] * 6, [1.5] * 8, [*[1.5] * 6, "True"]])
@pytest.mark.parametrize("row", [1000, 2500, 3998])
def test_a_fault_deep_in_a_long_file_is_named(tmp_path, delimiter, fault, row):
    rows = np.random.default_rng(0).normal(size=(4000, 7)).tolist()
    rows[row] = fault
    with pytest.raises(gpucube.FormatError, match=f"Line {row + 1} of"):
        opened(tmp_path, joined(rows, delimiter))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("nm,a\n400,11%\n410,15.5%\n", [[0.11, 0.155]]),
        (
            "NaN,0.3,0.1,NaN\nNaN,0.2,0.4,NaN\n",
            [[np.nan, 0.3, 0.1, np.nan], [np.nan, 0.2, 0.4, np.nan]],
        ),
        ("Alunite\n0.3\n0.1\n0.2\n", [[0.3, 0.1, 0.2]]),
        ("nm,a\n400,1\n# 405,7,7\n#405.5,7\n410,2\n", [[1, 2]]),
    ],
    ids=["percent", "empty bands", "one column", "commented out"],
)
def test_small_files(tmp_path, text, values):
    np.testing.assert_array_equal(opened(tmp_path, text), values)


@pytest.mark.parametrize("count", [4, 5, 6, 12])
def test_a_few_neighbouring_pixels_are_never_misread(tmp_path, count):
    """Their values are close, so they can look like positions."""
    rng, n_read = np.random.default_rng(count), 0
    for _ in range(60):
        table = rng.choice([3170, 3324, 2900], (count, 9)) + 100 * rng.permutation(9)
        with suppress(gpucube.FormatError):
            np.testing.assert_array_equal(opened(tmp_path, joined(table)), table)
            n_read += 1
    assert n_read > 50


def test_empty_rows_could_be_the_spectra_that_a_shape_lacks(tmp_path):
    text = joined([*TABLE[:3], [""] * 7, *TABLE[4:]])
    with pytest.raises(gpucube.InputError, match="write NA"):
        opened(tmp_path, text, shape=(3, 4))
