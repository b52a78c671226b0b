import numpy as np
import pytest

import gpucube
from gpucube.io.envi_header import Header, format_header
from tests import support
from tests.support import write_envi

VALUES = (np.arange(4 * 20 * 17).reshape(4, 20, 17) * 47).astype("u2")
SMALL = VALUES[:2, :3, :3]


@pytest.mark.parametrize("interleave", ["bsq", "bil", "bip"])
@pytest.mark.parametrize(("dtype", "offset"), [(">u2", 128), ("<f4", 3), (">f8", 0), ("<i4", 0)])
def test_exact_values(tmp_path, backend, interleave, dtype, offset):
    cube = gpucube.open(write_envi(tmp_path / "a", VALUES.astype(dtype), interleave, offset))
    assert np.array_equal(cube, VALUES)
    assert np.array_equal(
        gpucube.NNLS(np.eye(17)[[0, 16]], backend=backend).transform(cube), VALUES[..., [0, 16]]
    )


def test_metadata(tmp_path):
    extra = (
        "wavelength = {1.5, 1.0,\n 2.5,}\nwavelength units = µm\nfwhm = {.1, .1, .2}\n"
        "bbl = {1, 0.0, 1.000000e+00}\ndata ignore value = 47\nreflectance scale factor = 100\n"
        "band names = {rød, C:\\xab, 緑}\n"
    )
    cube = gpucube.open(write_envi(tmp_path / "a", SMALL, extra=extra))
    assert (cube.wavelengths.tolist(), cube.wavelength_units) == ([1.5, 1, 2.5], "µm")
    assert (cube.fwhm.tolist(), cube.good_bands.tolist()) == ([0.1, 0.1, 0.2], [True, False, True])
    assert cube.band_names.tolist() == ["rød", "C:\\xab", "緑"]
    np.testing.assert_allclose(cube, np.where(SMALL == 47, np.nan, SMALL / 100), rtol=1e-6)


def test_gains_and_offsets(tmp_path):
    extra = "data gain values = {1, 2, 3}\ndata offset values = {0, -1, 5}\n"
    cube = gpucube.open(write_envi(tmp_path / "a", SMALL, extra=extra))
    assert np.array_equal(cube, SMALL * [1, 2, 3] + [0, -1, 5])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1"])
def test_an_untidy_header_gives_the_same_cube(tmp_path, encoding):
    header = write_envi(tmp_path / "a", SMALL, "bil")
    untidy = (
        "ENVI\r\n; made by hand, lines = 9\r\nDescription = {\r\n  bands = 99\r\n  Größe}\r\n"
        "Samples=3\r\n\r\nLINES   = 2\r\nBands\t= 3\r\nsensor type =\r\nData Type = 12\r\n"
        "Interleave = BIL\r\nfwhm = {}\r\nWavelength = {\r\n1,\r\n; the middle\r\n2, 3\r\n}"
    )
    header.write_bytes(untidy.encode(encoding))
    cube = gpucube.open(header)
    assert np.array_equal(cube, SMALL)
    assert (cube.wavelengths.tolist(), cube.fwhm) == ([1, 2, 3], None)


@pytest.mark.parametrize(("lines", "actual"), [(3, 2040), (5, 3400)])
def test_data_of_another_size_are_refused_on_opening(tmp_path, lines, actual):
    header = write_envi(tmp_path / "a", VALUES)
    (tmp_path / "a.img").write_bytes(bytes(lines * 20 * 17 * 2))
    with pytest.raises(
        gpucube.FormatError, match=f"has {actual} bytes, but its header describes 2720"
    ):
        gpucube.open(header)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("samples = 99999999999999", "describes"),
        ("lines = -2", "'lines'"),
        ("bands = three", "'bands'"),
        ("data type = 6", "real type"),
        ("interleave = bls", "bsq, bil or bip"),
        ("byte order = 2", "0 or 1"),
        ("wavelength = {1, 2}", "2 values where 3"),
        ("wavelength = {1, 2, 3", "closes every brace"),
        ("reflectance scale factor = 0", "positive"),
        ("file compression = 1", "plain ENVI"),
    ],
)
def test_a_wrong_header_names_the_entry(tmp_path, line, message):
    with pytest.raises(gpucube.FormatError, match=message):
        gpucube.open(write_envi(tmp_path / "a", SMALL, extra=line))


def test_damaged_headers_never_raise_anything_else(tmp_path):
    header = write_envi(tmp_path / "a", SMALL, extra="wavelength = {1, 2, 3}\nbbl = {1, 1, 0}\n")
    text, rng, refused = header.read_bytes(), np.random.default_rng(0), 0
    for _ in range(400):
        at, junk = (
            rng.integers(len(text)),
            bytes(rng.choice(list(b"{}=,;\n\\-.e09\xff\0"), 2).tolist()),
        )
        header.write_bytes(text[:at] + junk + text[at + rng.integers(4) :])
        try:
            np.asarray(gpucube.open(header))
        except gpucube.FormatError:
            refused += 1
    assert 100 < refused < 400


@pytest.mark.parametrize("suffix", ["", ".dat", ".RAW"])
def test_header_and_data_find_each_other(tmp_path, suffix):
    header = write_envi(tmp_path / "a", SMALL, suffix=suffix)
    assert np.array_equal(gpucube.open(header), gpucube.open(tmp_path / f"a{suffix}"))
    assert np.array_equal(gpucube.open(header.rename(tmp_path / f"a{suffix}.hdr")), SMALL)


def test_two_possible_data_files_are_an_error(tmp_path):
    write_envi(tmp_path / "a", SMALL, suffix=".dat")
    with pytest.raises(gpucube.FormatError, match=r"a\.dat and a\.img"):
        gpucube.open(write_envi(tmp_path / "a", SMALL + 1))


def test_text_written_into_a_header_stays_text(tmp_path):
    (tmp_path / "a.hdr").write_text(
        format_header({"band names": ["a}\nbands = 9", "b, c"], "bands": 2})
    )
    header = Header(tmp_path / "a.hdr")
    assert (header.integer("bands"), header.words("band names")) == (2, ["a) bands = 9", "b; c"])


@pytest.mark.parametrize(
    ("name", "shape", "n_bad"),
    [
        ("emit20250324t221005_jpl_unmix_ex", (10, 10, 285), 41),
        ("corn-kernel-hyperspectral", (31, 43, 580), 0),
        ("toy", (167, 150, 4), 0),
        ("4_noimage_agg256", (8, 8, 9), 0),
        ("gamsberg_field_library", (27, 2151), 0),
    ],
)
def test_real_files(name, shape, n_bad):
    cube = gpucube.open(support.data(f"envi/{name}.hdr"))
    assert (cube.shape, np.sum(~cube.good_bands)) == (shape, n_bad)
    assert np.isfinite(gpucube.VCA(3, random_state=0).fit_transform(cube)).all()


def test_a_real_file_matches_spectral_python():
    import spectral

    header = support.data("envi/emit20250324t221005_jpl_unmix_ex.hdr")
    theirs, ours = spectral.open_image(str(header)), gpucube.open(header)
    theirs.fid.close()
    assert np.array_equal(ours, theirs.open_memmap())
    assert ours.wavelengths.tolist() == theirs.bands.centers


@pytest.mark.parametrize("name", ["HySpexNIR", "enmap_berlin", "jasperRidge2_F224"])
def test_real_headers_beside_empty_data(tmp_path, name):
    header = tmp_path / "a.hdr"
    header.write_bytes(support.data(f"envi/headers_only/{name}.hdr").read_bytes())
    with pytest.raises(gpucube.FormatError, match="no data file"):
        gpucube.open(header)
    entries = Header(header)
    shape = tuple(entries.integer(key) for key in ("lines", "samples", "bands"))
    size = np.prod(shape) * {2: 2, 12: 2, 4: 4}[entries.integer("data type")]
    with (tmp_path / "a.img").open("wb") as file:
        file.truncate(entries.integer("header offset", 0) + size)
    assert gpucube.open(header).shape == shape


@pytest.mark.parametrize(
    "typed",
    [
        "description = {x} ; note\nbyte order = 1\nbbl = {1, 0, 1}",
        "byte order = 1 ; big\nbbl = {1, 0, 1} ; flags\ndata ignore value = None",
        "byte order = 1\nbbl =\n{1, ; first, good\n0, 1}\n  ; old = {\nfwhm = {5}",
    ],
)
def test_comments_and_line_breaks_lose_no_entry(tmp_path, typed):
    cube = gpucube.open(write_envi(tmp_path / "a", SMALL.byteswap(), extra=typed))
    assert np.array_equal(cube, SMALL)
    assert cube.good_bands.tolist() == [True, False, True]


def test_a_brace_left_open_swallows_nothing(tmp_path):
    extra = "description = {x\nbyte order = 1\nbbl = {1, 0, 1}\n"
    with pytest.raises(gpucube.FormatError, match=r"'description'.*not closed"):
        gpucube.open(write_envi(tmp_path / "a", SMALL, extra=extra))
