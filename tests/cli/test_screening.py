"""Undeclared fills and bands without signal are left out, and nothing else is."""

from pathlib import Path

import numpy as np
import pytest

import gpucube
from gpucube import Cube
from gpucube.cli.options import Shared
from gpucube.cli.screening import Screening
from tests import support
from tests.support import assert_close, write_envi

AXIS = np.linspace(400, 2500, 106)
TABLE, SPECTRA, AMOUNTS = support.mixture(400, 106, 3, 35)
CUBE, GAP = TABLE.reshape(20, 20, 106), (np.abs(AXIS - 1400) < 45) | (np.abs(AXIS - 1870) < 75)
HEADER = f"wavelength units = nm\nwavelength = {{{', '.join(map(str, AXIS))}}}\n"


def screened(cube):
    screening = Screening(Shared())
    return screening.cleaned([Cube(cube)], [])[0], screening


@pytest.mark.parametrize(
    "line",
    [
        "analyze",
        "unmix --library library.npy",
        "classify --library library.npy",
        "kmeans --clusters 3 --restarts 1",
        "hdbscan",
        "mcr --components 3 --max-iter 3",
        "reduce --smooth 5",
        "segment --clusters 3 --method som",
        "detect",
    ],
)
def test_each_command_gives_the_result_of_the_flagged_cube(cli, line):
    cube = np.where(GAP, np.float32(-0.01), CUBE)
    cube[7, 3] = -9999
    np.save("a.npy", cube), np.save("library.npy", SPECTRA)
    bands = np.flatnonzero(GAP).tolist()
    assert cli(f"{line} a.npy --nodata -9999 --bad-bands {','.join(map(str, bands))}", "told") == 0
    assert not {"Undeclared fill", "Bands without signal"} & cli.facts.keys()
    assert cli(f"{line} a.npy") == 0
    assert cli.facts["Bands without signal"].startswith("48-52, 70-77 left out")
    assert cli.summary["undeclared_fill"] == {"values": [-9999], "pixels": 1}
    name = next(name for name in cli.summary["files"] if name.endswith(".hdr"))
    assert_close(*(np.asarray(gpucube.open(f"{out}/{name}")) for out in ("out", "told")), 1e-4)


def test_both_can_be_kept_and_apply_finds_them_too(cli, capsys):
    cube = np.where(GAP, np.float32(0), CUBE)
    cube[:2] = 0
    write_envi(Path("a"), cube, extra=HEADER)
    assert cli("reduce a.hdr --keep-fill --keep-bands") == 0
    assert cli.summary["left_out"] == {"bands": [], "nodata_pixels": 0}
    for option, lost in (("", 40), ("--keep-fill", 0)):
        assert cli(f"apply out/model.npz a.hdr --overwrite {option}", "new") == 0
        assert np.isnan(gpucube.open("new/a.hdr")[..., 0]).sum() == lost
    warnings = capsys.readouterr().err
    assert "40 pixels left out" in warnings
    assert "48-52, 70-77 (1360-1440, 1800-1940 nm) hold no signal" in warnings


@pytest.mark.parametrize("layout", ["bsq", "fortran"])
@pytest.mark.parametrize(
    ("dtype", "size", "fill", "bands"),
    [
        ("f4", 1, -9999.9, np.s_[5:9]),
        ("f4", 1, np.finfo("f4").min, np.s_[:]),
        ("f4", 1, 9.96921e36, np.s_[40]),
        ("f4", 1e25, 0, np.s_[:]),
        ("f8", 1e-25, -1, np.s_[:]),
        (">i2", 1e4, -9999, np.s_[:]),
        ("i2", 1e4, -32768, np.s_[3]),
        ("u2", 6e4, 65535, np.s_[:]),
        ("u1", 200, 0, np.s_[:]),
    ],
)
def test_fills_of_each_kind(dtype, size, fill, bands, layout):
    cube, expected = (CUBE * size).astype(dtype), np.ones((20, 20), bool)
    cube[3, 11:13, bands], expected[3, 11:13] = fill, False
    found, screening = screened(Cube(support.LAYOUTS[layout](cube), scale=np.linspace(1, 2, 106)))
    assert np.array_equal(found.valid, expected)
    assert (screening.fills, screening.bands) == ([np.dtype(dtype).type(fill)], [])


def test_two_fills_beside_a_declared_one_and_a_filled_band():
    cube = CUBE.copy()
    cube[..., 9], cube[0], cube[1], cube[2], cube[..., 20] = -999, -1, 0, -9999, np.nan
    found, screening = screened(Cube(cube, nodata=-1))
    assert (sorted(screening.fills), screening.n_filled) == ([-9999, -999, 0], 40)
    assert np.flatnonzero(~found.good_bands).tolist() == [9]


def test_apply_refuses_a_cube_in_which_a_fill_takes_one_of_the_models_bands(cli, capsys):
    gpucube.PCA(2).fit(CUBE).save("model.npz")
    np.save("a.npy", np.where(np.arange(106) == 9, np.float32(-9999), CUBE))
    assert cli("apply model.npz a.npy") == 1
    assert "--bad-bands 9" in capsys.readouterr().err


def test_bands_are_judged_after_calibration(cli):
    white = np.where(GAP, 4, 4000.0)
    np.save("white.npy", np.broadcast_to(white, CUBE.shape))
    np.save("a.npy", np.random.default_rng(0).normal(CUBE * white, 2))
    assert cli("reduce a.npy --white white.npy --reference-per spectrum") == 0
    assert cli.summary["left_out"]["bands"] == np.flatnonzero(GAP).tolist()


def test_measured_values_are_no_fills():
    rng, spiked, grey = np.random.default_rng(0), (CUBE * 900).astype("u2"), CUBE.copy()
    spiked[4, 4, 4], spiked[5, 5, 5], grey[0] = 65535, 999, 0.5
    counts, photo = rng.poisson(0.02, CUBE.shape), rng.normal(200, 90, (40, 40, 3)).clip(0, 255)
    for cube in (spiked, counts, photo.astype("u1"), np.zeros((4, 4, 20))):
        assert screened(cube)[1].fills == []
    found, screening = screened(grey)
    assert (found.valid, "--nodata 0.5" in screening.facts["Warning"]) == (None, True)


@pytest.mark.parametrize(
    ("kind", "needs_axis"),
    [
        ("ones", False),
        ("dim", False),
        ("loud", False),
        ("ratio", False),
        ("jagged", False),
        ("dips", True),
    ],
)
def test_gaps_of_each_kind(kind, needs_axis):
    one, other = np.random.default_rng(0).normal(size=(2, *CUBE.shape))
    gap = {
        "ones": 1,
        "dim": 0.005 * one,
        "loud": CUBE + 0.3 * one,
        "ratio": 0.3 * one / other,
        "dips": CUBE * np.resize([0.1, 0.4, 0.01], 106),
        "jagged": CUBE * np.resize([3, 0.1], 106),
    }[kind]
    cube = Cube(np.where(GAP, gap, CUBE), AXIS if needs_axis else None)
    assert np.array_equal(screened(cube)[0].good_bands, ~GAP)


@pytest.mark.parametrize("width", [0.2, 0.7, 2])
@pytest.mark.parametrize("background", [0, 3, 3000])
def test_narrow_lines_are_signal(width, background):
    rng = np.random.default_rng(0)
    lines = np.exp(-0.5 * ((np.arange(200) - np.array([[40], [90], [150]])) / width) ** 2)
    heights = np.c_[rng.random(300), np.ones(300), rng.random(300) < 0.1]
    assert not screened(rng.poisson(background + 9000 * heights @ lines))[1].facts


@pytest.mark.parametrize(
    "name",
    [
        "envi/corn-kernel-hyperspectral.hdr",
        "envi/emit20250324t221005_jpl_unmix_ex.hdr",
        "envi/gamsberg_field_library.hdr",
        "ftir_collagen/collagen.csv",
        "geotiff/enmap_potsdam_tile_128_128.tif",
        "indian_pines/Indian_pines_corrected.npy",
        "jasper_ridge/jasperRidge2_R198.mat",
        "radio/l1448_13co.fits",
        "raman_tables/bladder.csv.xz",
        "raman_tables/natural.csv.xz",
        "renishaw/renishaw_test_map2.wdf",
    ],
)
def test_real_files_raise_no_alarm(name):
    assert not screened(gpucube.open(support.data(name)))[1].facts


def test_the_bands_that_emit_flags_are_found_without_the_flags():
    cube = gpucube.open(support.data("envi/emit20250324t221005_jpl_unmix_ex.hdr"))
    for axis in (cube.wavelengths, None):
        assert np.array_equal(screened(Cube(cube.stored(), axis))[0].good_bands, cube.good_bands)
