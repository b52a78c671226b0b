"""Files under other names, in other encodings, with lying headers, and in their thousands."""

import gzip
import sys

import numpy as np
import psutil
import pytest

import gpucube
from tests.io.samples import AXIS, IMAGE, WRITERS, write_tiff
from tests.support import module, write_envi


@pytest.mark.parametrize("kind", ["hdf5", "netcdf 3", "matlab", "fits", "geotiff"])
def test_the_content_shows_the_format(tmp_path, kind):
    path = WRITERS[kind](tmp_path, IMAGE).rename(tmp_path / "scan.001")
    assert np.array_equal(gpucube.open(path), IMAGE)


@pytest.mark.parametrize("name", ["a.xyz", "a.xy", "a"])
def test_text_of_any_extension(tmp_path, name):
    write_envi(tmp_path / "a", IMAGE)  # whose header is not the text's
    np.savetxt(tmp_path / name, np.c_[AXIS, IMAGE[0, :3].T], header="wavelength a b c")
    assert np.array_equal(gpucube.open(tmp_path / name), IMAGE[0, :3])


@pytest.mark.parametrize("content", [IMAGE.tobytes(), b"<a>1 2 3 4 5 6 7</a>", b"Notes.\n", b""])
def test_what_is_no_cube_gets_a_message(tmp_path, content):
    (tmp_path / "a.own").write_bytes(content)
    with pytest.raises(gpucube.FormatError, match=r"no table of numbers.*convert it"):
        gpucube.open(tmp_path / "a.own")


def test_a_cameras_own_extension(tmp_path):
    header = write_envi(tmp_path / "a[1]", IMAGE, suffix=".hyspex")
    for other in (".log", ".dat"):
        header.with_suffix(other).write_text("exposure 5 ms")
    for path in (header, header.with_suffix(".hyspex")):
        assert np.array_equal(gpucube.open(path), IMAGE)


def test_a_header_that_names_its_data(tmp_path):
    header = write_envi(tmp_path / "frames", IMAGE, extra=r"data file = C:\scans\frames.img")
    assert np.array_equal(gpucube.open(header.rename(tmp_path / "a.hdr")), IMAGE)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_a_headers_encoding(tmp_path, encoding):
    names = ["grün", "rød", "é", "è", "25 °C", "“dry”"]
    header = write_envi(tmp_path / "a", IMAGE)
    extra = f"wavelength units = µm\r\nband names = {{{', '.join(names)}}}\r\n"
    header.write_bytes((header.read_text() + extra).encode(encoding))
    cube = gpucube.open(header)
    assert (cube.band_names.tolist(), cube.wavelength_units) == (names, "µm")


def test_remarks_in_another_code_page_do_no_harm(tmp_path):
    for remark in ("データ、緑", "データ、緑 "):  # an even and an odd number of bytes
        header = write_envi(tmp_path / "a", IMAGE)
        header.write_bytes(header.read_bytes() + f"description = {{{remark}}}".encode("shift_jis"))
        assert np.array_equal(gpucube.open(header), IMAGE)


@pytest.mark.parametrize(
    ("kind", "key", "count"),
    [
        ("fits", "NAXIS", 10**8),
        ("fits", "NAXIS2", -20),
        ("fits gz", "NAXIS", 10**8),
        ("fits gz", "NAXIS1", 10**7),
        ("fits in tiles", "TFIELDS", 10**8),
        ("fits in tiles", "ZNAXIS", 10**8),
        ("fits in tiles", "PCOUNT", -3000),
    ],
)
def test_a_lying_fits_header(tmp_path, kind, key, count):
    path = WRITERS[kind](tmp_path, IMAGE)
    content = bytearray((gzip.decompress if "gz" in kind else bytes)(path.read_bytes()))
    at = content.index(f"{key:8}=".encode()) + 10
    content[at : at + 20] = b"%20d" % count
    path.write_bytes((gzip.compress if "gz" in kind else bytes)(content))
    with pytest.raises(gpucube.FormatError, match=f"{key} = {count}|its header describes"):
        gpucube.open(path)


def test_a_tiff_that_was_cut_short(tmp_path):
    whole = write_tiff(tmp_path / "a.tif", IMAGE)
    module("rasterio.shutil").copy(whole, path := tmp_path / "b.tif", driver="COG")
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(gpucube.FormatError, match="its header describes"):
        gpucube.open(path)


@pytest.mark.skipif(sys.version_info < (3, 13), reason="its memory maps hold their files")
@pytest.mark.parametrize("kind", ["npy", "envi", "hdf5", "netcdf 3", "matlab", "fits"])
def test_a_mapped_cube_holds_no_file_open(tmp_path, kind):
    np.save(path := tmp_path / "a.npy", IMAGE)
    if kind != "npy":
        path = (WRITERS | {"envi": lambda f, a: write_envi(f / "a", a)})[kind](tmp_path, IMAGE)
    cubes = [gpucube.open(path) for _ in range(3)]
    assert not [file for file in psutil.Process().open_files() if str(tmp_path) in file.path]
    assert all(cube.is_lazy and np.array_equal(cube, IMAGE) for cube in cubes)
