"""Libraries, repeated options, and what the reports draw."""

from pathlib import Path

import numpy as np
import pytest
import scipy.optimize

import gpucube
from gpucube.cli import main
from tests import support
from tests.support import assert_close, write_envi

AXIS = np.linspace(400, 990, 60)
TABLE, SPECTRA, AMOUNTS = support.mixture(300, 60, 3, 40)
HEADER = f"wavelength = {{{', '.join(map(str, AXIS))}}}\n"


def write_library(name, spectra, names, axis=AXIS):
    heading = ",".join(["wavelength", *names])
    np.savetxt(name, np.c_[axis, spectra.T], delimiter=",", header=heading, comments="")


def result(name):
    return np.asarray(gpucube.open(f"out/{name}.hdr").stored())


@pytest.fixture(autouse=True)
def _files(cli):
    write_envi(Path("a"), TABLE.reshape(15, 20, 60), extra=HEADER)
    write_library("all.csv", SPECTRA, "xyz")


@pytest.mark.parametrize(("command", "name"), [("unmix", "abundances"), ("classify", "angles")])
def test_two_libraries_give_what_one_with_all_their_spectra_gives(cli, command, name):
    write_library("first.csv", SPECTRA[:2], "xy")
    write_library("second.csv", 100 * SPECTRA[2:, 5:], "x", AXIS[5:] / 1000)
    assert cli(f"{command} a.hdr --library all.csv --bad-bands 0-4") == 0
    expected, both = result(name).copy(), "--library first.csv --library second.csv"
    assert cli(f"{command} a.hdr {both} --library-scale 1 --library-scale 0.01 --overwrite") == 0
    assert_close(result(name), expected, 1e-4)
    assert gpucube.open(f"out/{name}.hdr").band_names[2].endswith("x 2")
    assert cli.summary["left_out"]["outside_the_library"] == [0, 1, 2, 3, 4]


def test_a_library_that_does_not_fit_is_named(cli, capsys):
    write_library("far.csv", 1e4 * SPECTRA, "uvw")
    assert cli("unmix a.hdr --library all.csv --library far.csv") == 1
    assert "far.csv: The library's values" in capsys.readouterr().err


def test_a_librarys_own_gap_is_left_out(cli):
    rng = np.random.default_rng(0)
    spectra = rng.dirichlet(np.ones(3), 20) @ SPECTRA
    spectra[:, 30:36] = rng.normal(0.5, 0.5, (20, 6))
    write_library("field.csv", spectra, [f"rock {k}" for k in range(20)])
    assert cli("unmix a.hdr --library field.csv") == 0
    assert cli.facts["  missing in it"] == "30-35"


def test_repeated_lists_add_up_and_other_repeats_are_refused(cli, capsys):
    lists = "--crop 400-500 --crop 900-990 --drop 410-410 --drop 420-420"
    assert cli(f"reduce a.hdr {lists} --bad-bands 0 --bad-bands 3") == 0
    assert (cli.summary["shape"][-1], cli.summary["left_out"]["bands"]) == (19, [0, 1])
    for options in ("--nodata 0 --nodata=1", "--set whiten=true --set whiten=false"):
        assert cli(f"reduce a.hdr {options}", "other") != 0
        assert " is given " in capsys.readouterr().err


@pytest.mark.parametrize("method", ["angle", "nearest-mean"])
def test_poor_matches_stay_unclassified(cli, backend, method):
    pixels = SPECTRA[np.arange(300) % 3]
    pixels[:20] = np.where(AXIS < 500, 1, 0.01)
    pixels = support.noisy(pixels, 30, np.random.default_rng(0)).astype("f4")
    write_envi(Path("a"), pixels.reshape(15, 20, 60), extra=HEADER)
    line = f"classify a.hdr --library all.csv --method {method} --backend {backend}"
    assert cli(line) == 0
    assert result("labels").ravel().tolist() == [4] * 20 + [1 + k % 3 for k in range(20, 300)]
    word, gaps = "distance", np.linalg.norm(pixels[:, None] - SPECTRA, axis=2)
    if method == "angle":
        norms = np.outer(*(np.linalg.norm(rows, axis=1) for rows in (pixels, SPECTRA)))
        word, gaps = "angle", np.arccos(pixels @ SPECTRA.T / norms)
    assert_close(result(f"{word}s").reshape(300, 3), gaps, 1e-3)
    drawn = cli.sections[f"Best {word}"].draw().axes[0].images[0].get_array()
    assert_close(drawn.ravel(), gaps.min(axis=1), 1e-3)
    assert cli(f"{line} --set max_distance=none --overwrite") == 0
    assert result("labels").max() == 3


def test_noise_alone_rejects_no_pixel(cli):
    lines = np.exp(-0.5 * ((np.arange(60) - np.array([[10], [30], [50]])) / 2) ** 2) + 0.1
    write_library("all.csv", lines, "xyz")
    counts = np.random.default_rng(0).poisson(8 * lines[np.arange(300) % 3]).astype("u1")
    write_envi(Path("a"), counts.reshape(15, 20, 60), extra=HEADER)
    assert cli("classify a.hdr --library all.csv") == 0
    assert cli.summary["median_best_angle"] > 0.3
    assert cli.summary["rejected_pixels"] < 30


def test_the_report_draws_the_largest_maps(cli):
    others = np.random.default_rng(0).random((27, 60))
    write_library("many.csv", np.r_[others, SPECTRA], [*(f"other {k}" for k in range(27)), *"xyz"])
    assert cli("unmix a.hdr --library many.csv") == 0
    expected = ["xyz"[k] for k in np.argsort(-AMOUNTS.sum(axis=0))]
    assert [axes.get_title() for axes in cli.sections["Abundances"].draw().axes[:3]] == expected
    lines = cli.sections["Endmember spectra"].draw().axes[0].lines
    assert ([line.get_label() for line in lines[:3]], len(lines)) == (expected, 24)


def test_the_report_shows_where_the_fit_fails(cli):
    write_library("all.csv", (spectra := SPECTRA + 0.2 * (AXIS == 700)), "xyz")
    assert cli("unmix a.hdr --library all.csv") == 0
    fitted = np.array([scipy.optimize.nnls(spectra.T, pixel)[0] for pixel in TABLE]) @ spectra
    drawn = cli.sections["Residual by band"].draw().axes[0].lines[0].get_ydata()
    assert_close(drawn, np.sqrt(np.mean((TABLE - fitted) ** 2, axis=0)))
    for axes in cli.sections["Observed and fitted spectra"].draw().axes:
        seen, fit = (line.get_ydata() for line in axes.lines)
        assert_close(fit, fitted[np.abs(TABLE - seen).sum(axis=1).argmin()])


def test_the_scree_plot_marks_the_count_that_was_used(cli):
    assert cli("analyze a.hdr --endmembers 5") == 0
    assert cli.sections["Scree plot"].draw().axes[0].lines[1].get_xdata() == [5, 5]


def test_the_reports_maps_have_true_proportions(cli):
    write_envi(Path("a"), TABLE.reshape(15, 20, 60), extra="map info = {Arbitrary,1,1,0,0,2,10}\n")
    assert main(["analyze", "a.hdr", "--clusters", "2", "--out", "out"]) == 0
    for heading in ("Abundances", "Residual", "Clusters"):
        assert cli.sections[heading].draw().axes[0].get_box_aspect() == 150 / 40


def test_a_derivative_gets_signed_spectra(cli):
    fits = {}
    for option in ("", "--signed-spectra", "--non-negative-spectra"):
        assert cli(f"mcr a.hdr --components 3 --smooth 9 --deriv 1 --overwrite {option}") == 0
        fits[option] = cli.summary["mcr"]["lack_of_fit_percent"]
    assert fits[""] == fits["--signed-spectra"] < fits["--non-negative-spectra"] / 2


def test_apply_refuses_other_units_until_it_has_the_factor(cli, capsys):
    write_envi(Path("b"), TABLE.reshape(15, 20, 60) * np.float32(1e4), extra=HEADER)
    assert cli("kmeans a.hdr --clusters 3") == 0
    assert cli("apply out/model.npz b.hdr", "new") == 1
    assert "--scale 0.0001" in capsys.readouterr().err
    assert cli("apply out/model.npz b.hdr --scale 0.0001", "new") == 0
    assert np.array_equal(gpucube.open("new/b.hdr").stored(), result("labels"))
    assert cli("apply out/model.npz b.hdr --scale 1", "new") == 1  # the first result stays


def test_the_rays_are_counted(cli):
    table = TABLE.copy()
    table[[5, 140], [20, 41]] += 5
    write_envi(Path("b"), table.reshape(15, 20, 60), extra=HEADER)
    for option in ("", "--spike-method narrow"):
        assert cli(f"reduce b.hdr --despike --overwrite {option}") == 0
        assert gpucube.load("out/model.npz")[0].n_spikes_ == 2
        assert any(str(text).startswith("2") for k, text in cli.facts.items() if "pike" in k)


def test_analyze_gives_fractions_and_brightness_or_else_amounts(cli):
    light = np.linspace(0.6, 1.4, 300, dtype="f4")[:, None]
    write_envi(Path("b"), (TABLE * light).reshape(15, 20, 60), extra=HEADER)
    assert cli("analyze b.hdr --endmembers 3") == 0
    assert_close(result("abundances").sum(axis=-1), np.ones((15, 20)))
    assert np.corrcoef(result("brightness").ravel(), light.ravel())[0, 1] > 0.95
    assert_close(gpucube.apply("out/model.npz", "b.hdr"), result("abundances"))
    assert cli("analyze b.hdr --endmembers 3 --amounts --method pure --overwrite") == 0
    assert np.ptp(result("abundances").sum(axis=-1)) > 0.5
    assert (cli.summary["method"], Path("out/brightness.hdr").exists()) == ("pure", False)


def test_mcr_takes_known_spectra_a_start_and_presence(cli, capsys):
    write_envi(Path("b"), (AMOUNTS * [1, 1, 0] @ SPECTRA).reshape(15, 20, 60), extra=HEADER)
    write_library("one.csv", SPECTRA[1:2, 5:], "y", AXIS[5:])
    assert cli("mcr a.hdr --components 3 --known one.csv") == 0
    found = gpucube.load("out/model.npz").components_
    assert_close(found[0], np.r_[[np.nan] * 5, SPECTRA[1, 5:]])
    assert cli.summary["mcr"]["ambiguity_radians"][0] < 0.02
    assert {"Residual", "Rotational ambiguity"} <= cli.sections.keys()
    assert cli("mcr a.hdr b.hdr --init all.csv --presence 111,110 --overwrite") == 0
    assert np.nanmax(result("concentrations_2")[..., 2]) == 0
    assert np.nanmax(result("residual_2")) < result("residual_1").min()
    assert cli("mcr a.hdr b.hdr --presence 111 --overwrite") == 1
    assert "each of the 2 cubes" in capsys.readouterr().err
