import csv
import json
import re
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import scipy.io
from sklearn.metrics import normalized_mutual_info_score

import gpucube
from gpucube.cli import main
from gpucube.metadata.axis import breaks
from gpucube.synthetic import match_spectra, scene
from tests import support
from tests.support import assert_close, write_envi

CUBE = scene(30, 20, 3).cube


@pytest.fixture(autouse=True)
def _libraries():
    needed = ("typer", "rich", "matplotlib", "spectral")
    support.need(all(map(find_spec, needed)), f"the command line needs {', '.join(needed)}")


def run(*arguments):
    return main([str(argument) for argument in arguments])


def read(out):
    with (out / "endmembers.csv").open(encoding="utf-8") as file:
        rows = list(csv.reader(file))
    endmembers = np.array([[float(cell or "nan") for cell in row[1:]] for row in rows[1:]]).T
    abundances = np.asarray(gpucube.open(out / "abundances.hdr"))
    return json.loads((out / "summary.json").read_text()), rows, endmembers, abundances


def test_analyze_gives_what_the_library_gives(tmp_path, backend):
    cube, out = CUBE.copy(), tmp_path / "new" / "out"
    cube[0, :5] = -9999
    extra = f"data ignore value = -9999\nbbl = {{0{', 1' * 19}}}\n"
    header = write_envi(tmp_path / "a", cube, "bsq", extra=extra)
    options = "--sum-to-one", "--backend", backend, "--memory-limit", "1MB", "--seed", 3
    assert run("analyze", header, "--out", out, *options) == 0
    summary, _, endmembers, abundances = read(out)
    vca = gpucube.VCA(random_state=3).fit(header)
    assert_close(endmembers, vca.endmembers_)
    expected, residual = gpucube.NNLS(vca.endmembers_, sum_to_one=True).unmix(header)
    assert_close(abundances, expected, 1e-4)
    assert_close(gpucube.open(out / "residual.hdr")[..., 0], residual, 1e-4)
    assert_close(
        np.asarray(gpucube.open(out / "scores.hdr")), gpucube.PCA(3).fit_transform(header), 1e-3
    )
    assert (summary["backend"], summary["estimated_rank"], summary["settings"]["seed"]) == (
        backend,
        3,
        3,
    )
    assert summary["left_out"] == {"bands": [0], "nodata_pixels": 5, "dead_or_spiked_pixels": 0}
    page = (out / "report.html").read_text()
    assert page.count('src="data:image/png') == len(re.findall("src=|href=", page)) == 6
    assert not list(out.glob(".*"))


def test_jasper_ridge_shows_its_four_materials_on_both_backends(tmp_path, cupy):
    path, truth = (
        support.data("jasper_ridge/jasperRidge2_R198.mat"),
        support.reference_scene("jasper")[1],
    )
    for backend in ("numpy", "cupy"):
        assert (
            run(
                "analyze",
                path,
                "--endmembers",
                4,
                "--backend",
                backend,
                "--out",
                tmp_path / backend,
            )
            == 0
        )
    (_, _, endmembers, abundances), (_, _, *on_gpu) = (
        read(tmp_path / "numpy"),
        read(tmp_path / "cupy"),
    )
    assert_close(on_gpu[0], endmembers, 1e-4)
    assert_close(on_gpu[1], abundances, 1e-3)
    published = scipy.io.loadmat(path.with_name("Jasper_GT.mat"))["A"]
    for found, expected in zip(match_spectra(endmembers, truth)[0], published, strict=True):
        assert np.corrcoef(abundances[..., found].ravel("F"), expected)[0, 1] > 0.85


@pytest.mark.parametrize("shape", [(900,), (1, 900), (3, 10, 30)])
def test_line_scans_and_volumes(tmp_path, shape):
    np.save(tmp_path / "a.npy", CUBE.reshape(*shape, 20))
    assert run("analyze", tmp_path / "a.npy", "--out", tmp_path, "--bad-bands", "0-1, 7") == 0
    summary, _, _, abundances = read(tmp_path)
    assert (abundances.shape, summary["left_out"]["bands"]) == ((*shape, 3), [0, 1, 7])


def test_a_line_scan_is_drawn_as_profiles_and_lines_break_at_gaps():
    from gpucube.cli import figures

    scan = gpucube.Cube(CUBE[:1, :, :2], band_names=["a", "b"])
    assert [len(line.get_xdata()) for line in figures.maps(scan).axes[0].lines] == [30, 30]
    assert breaks(np.array([1, 2, 3, 4, 3.5, 4.5, 5.5, 6.5, 20, 21, 22, 23])).tolist() == [
        4,
        8,
    ]
    assert breaks(np.geomspace(4000, 4, 50)).size == 0


@pytest.mark.parametrize("value", [0, 5])
def test_a_constant_cube(tmp_path, value):
    np.save(tmp_path / "a.npy", np.full((6, 6, 4), value))
    assert run("analyze", tmp_path / "a.npy", "--out", tmp_path) == 0
    assert np.isfinite(read(tmp_path)[3]).all()


def test_users_text_stays_text(tmp_path):
    names = ", ".join(["=SUM(A1)", "<script>", *"abcdefghijklmnopqr"])
    header = write_envi(tmp_path / "<script>", CUBE, extra=f"band names = {{{names}}}\n")
    assert run("analyze", header, "--out", tmp_path / "names") == 0
    assert [row[0] for row in read(tmp_path / "names")[1][1:3]] == ["'=SUM(A1)", "<script>"]
    assert "<script>" not in (tmp_path / "names" / "report.html").read_text()
    extra = f"wavelength units = $\\x{{<b>緑$\nwavelength = {{{str(list(range(20)))[1:-1]}}}\n"
    assert (
        run("analyze", write_envi(tmp_path / "b", CUBE, extra=extra), "--out", tmp_path / "units")
        == 0
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.hdr", "missing.hdr: No such file"),
        (".", "is a folder"),
        ("empty.npy", "No pixel is valid.*--nodata"),
        ("a.npy --endmembers 21", "--endmembers 21 is more than"),
        ("a.npy --endmembers many", "--endmembers"),
        ("a.npy --components 30", "--components 30"),
        ("a.npy --backend gpu", "auto, numpy, cupy"),
        ("a.npy --memory-limit lots", "--memory-limit must be"),
        ("a.npy --memory-limit 64", "give it a unit"),
        ("a.npy --bad-bands 0-19", "Every band"),
        ("a.npy --bad-bands 5-99", "0 to 19"),
        ("a.npy --variable x", "leave --variable out"),
        ("a.npy --out a.npy", "is a file"),
        ("good_bands.npy", "good_bands.npy is not a whole"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    (
        np.save("a.npy", CUBE),
        np.save("empty.npy", CUBE * np.nan),
        (tmp_path / "good_bands.npy").touch(),
    )
    out = [] if "--out" in arguments else ["--out", "out"]
    assert run("analyze", *out, *arguments.split()) != 0
    assert re.fullmatch(f"Error: .*{message}.*\n", capsys.readouterr().err)
    assert not list(tmp_path.glob("out/*"))


def test_results_are_replaced_only_on_request_and_inputs_never(tmp_path, capsys):
    np.save(tmp_path / "a.npy", CUBE)
    command = "analyze", tmp_path / "a.npy", "--out", tmp_path
    assert (run(*command), run(*command, "--endmembers", 2)) == (0, 1)
    assert "--overwrite" in capsys.readouterr().err
    assert run(*command, "--endmembers", 99, "--overwrite") == 1
    assert read(tmp_path)[0]["n_endmembers"] == 3
    assert run(*command, "--endmembers", 2, "--overwrite", "--progress") == 0
    assert read(tmp_path)[3].shape == (30, 30, 2)
    assert "Measuring the covariance" in capsys.readouterr().err
    assert run("analyze", tmp_path / "scores.hdr", "--out", tmp_path, "--overwrite") == 1
    assert "is the input" in capsys.readouterr().err


def test_the_demo_finds_its_truth(tmp_path):
    command = [sys.executable, "-m", "gpucube", "demo", "--out", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, cwd=support.ROOT)
    assert (done.returncode, done.stderr) == (0, "")
    assert float(re.search(r"([\d.]+) at most", done.stdout)[1]) < 0.01


def test_info(tmp_path, capsys):
    extra = "wavelength = {9, 8, 7}\nwavelength units = nm\x1b[2J\nbbl = {0, 0, 1}\n"
    assert run("info", write_envi(tmp_path / "a", CUBE[..., :3], extra=extra)) == 0
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("30 x 30 x 3", "float32", "9 to 7 nm?[2J", "0-1"))


def test_doctor_checks_each_operation_and_notices_a_fault(cuml, verdicts, capsys, monkeypatch):
    assert run("doctor") == 0
    assert capsys.readouterr().out.count("agrees with the CPU") == 19 + 19 + 8 + 3
    wrong = staticmethod(lambda points, problem, out: out.fill(0.25))
    monkeypatch.setattr("gpucube.backends.cupy.backend.CupyBackend.nnls", wrong)
    assert run("doctor") == 1
    assert re.search("nnls, float32 +DIFFERS", capsys.readouterr().out)


def test_a_small_target_shows_in_a_large_map():
    from gpucube.cli import figures

    image = np.zeros((701, 450, 1))
    image[333, 101] = 0.9
    drawn = figures.maps(gpucube.Cube(image, band_names=["a"])).axes[0].images[0].get_array()
    assert (drawn.shape, drawn[333 // 4, 101 // 3], drawn.sum()) == ((176, 150), 0.9, 0.9)


@pytest.mark.parametrize("command", ["kmeans", "analyze"])
def test_clusters_are_written_as_an_envi_classification(tmp_path, backend, command):
    spectral = support.module("spectral")

    cube = CUBE.copy()
    cube[0, :5] = np.nan
    np.save(tmp_path / "a.npy", cube)
    options = "--clusters", 4, "--backend", backend, "--out", tmp_path
    assert run(command, tmp_path / "a.npy", *options) == 0
    model = gpucube.KMeans(4, n_init=20, random_state=0, backend=backend).fit(cube)
    image = spectral.open_image(str(tmp_path / "labels.hdr"))
    image.fid.close()
    assert np.array_equal(image.open_memmap()[..., 0], np.maximum(model.labels_ + 1, 0))
    header = image.metadata
    assert (header["file type"], header["classes"]) == ("ENVI Classification", "5")
    assert len({tuple(colour) for colour in np.reshape(header["class lookup"], (5, 3))}) == 5
    means = np.loadtxt(tmp_path / "clusters.csv", delimiter=",", skiprows=1)[:, 1:].T
    assert_close(means, [cube[model.labels_ == k].mean(axis=0) for k in range(4)], 2e-3)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["clusters"]["restarts"], sum(summary["clusters"]["sizes"])) == (20, 895)
    assert (tmp_path / "report.html").read_text().count("<img") == (2 if command == "kmeans" else 9)


def test_restarts_find_the_rare_class_of_a_raman_map(tmp_path):
    np.save(tmp_path / "a.npy", support.raman_table("bladder"))
    options = "--clusters", 3, "--metric", "cosine", "--out", tmp_path
    assert run("kmeans", tmp_path / "a.npy", *options) == 0
    sizes = json.loads((tmp_path / "summary.json").read_text())["clusters"]["sizes"]
    assert np.abs(np.sort(sizes) - [11, 161, 188]).max() <= 3


def test_many_clusters_and_too_many(tmp_path, capsys):
    np.save(tmp_path / "a.npy", CUBE)
    command = "kmeans", tmp_path / "a.npy", "--out", tmp_path, "--restarts", 1, "--clusters"
    assert run(*command, 901) == 1
    assert "--clusters 901 is more than" in capsys.readouterr().err
    assert run(*command, 300) == 0
    assert np.asarray(gpucube.open(tmp_path / "labels.hdr")).max() == 300


def images(folder, *names):
    return [np.asarray(gpucube.open(folder / f"{name}.hdr"))[..., 0] for name in names]


@pytest.mark.parametrize("backend", ["numpy", "cupy", "cuml"], indirect=True)
def test_hdbscan_writes_labels_filled_labels_and_scores(tmp_path, backend):
    cube = CUBE[::2].copy()
    cube[0, :5] = np.nan
    np.save(tmp_path / "a.npy", cube)
    assert run("hdbscan", tmp_path / "a.npy", "--backend", backend, "--out", tmp_path) == 0
    model = gpucube.HDBSCAN(10, cluster_selection_method="leaf", backend=backend).fit(cube)
    labels, filled, scores = images(tmp_path, "labels", "labels_filled", "outlier_scores")
    classes = np.array([*range(1, model.n_clusters_ + 1), np.nan, model.n_clusters_ + 1])
    assert_close(labels, classes[model.labels_])
    assert_close(filled, classes[model.predict(cube, fill_noise=True)])
    assert_close(scores, model.outlier_scores_)
    found = json.loads((tmp_path / "summary.json").read_text())["clusters"]
    assert sum(found["sizes"]) + found["noise_pixels"] == sum(found["filled_sizes"]) == 445
    assert (tmp_path / "report.html").read_text().count("<img") == 5


def test_hdbscans_defaults_map_indian_pines(tmp_path):
    cube, truth = (support.data(f"indian_pines/Indian_pines_{n}.npy") for n in ("corrected", "gt"))
    assert run("hdbscan", cube, "--out", tmp_path) == 0
    (filled,), truth = images(tmp_path, "labels_filled"), np.load(truth)
    sizes = np.unique(filled, return_counts=True)[1]
    assert 8 <= len(sizes) <= 20
    assert sizes.max() <= 0.35 * filled.size
    assert normalized_mutual_info_score(truth[truth > 0], filled[truth > 0].astype(int)) >= 0.40


def test_hdbscan_says_what_to_change(tmp_path, capsys):
    np.save(tmp_path / "a.npy", CUBE)
    command = "hdbscan", tmp_path / "a.npy", "--out", tmp_path
    for option, value, advice in [
        ("--memory-limit", "90kB", "set --max-samples"),
        ("--min-cluster-size", 2.5, "--min-cluster-size must"),
        ("--min-samples", 901, "--min-samples 901 is more"),
        ("--components", "0", "--components takes"),
        ("--selection", "best", "--selection must"),
    ]:
        assert run(*command, option, value) == 1
        assert advice in capsys.readouterr().err
    assert run(*command, "--min-cluster-size", 0.9, "--components", "all") == 0
    assert "lower --min-cluster-size" in " ".join(capsys.readouterr().out.split())


def test_mcr_resolves_several_cubes_together(tmp_path, backend):
    paths = [tmp_path / "a.npy", tmp_path / "<b>.npy"]
    for path, cube in zip(paths, (CUBE[:12], CUBE[20]), strict=True):
        np.save(path, cube)
    options = "--components", 3, "--closure", "--backend", backend, "--out", tmp_path / "out"
    assert run("mcr", *paths, *options) == 0
    rules = gpucube.Constraints(closure=True)
    model = gpucube.MCRALS(3, concentrations=rules, random_state=0, backend=backend)
    for k, expected in enumerate(model.fit_transform(paths), 1):
        found = gpucube.open(tmp_path / f"out/concentrations_{k}.hdr")
        assert_close(np.asarray(found).reshape(expected.shape), expected)
    spectra = np.loadtxt(tmp_path / "out/spectra.csv", delimiter=",", skiprows=1)[:, 1:].T
    assert_close(spectra, model.components_)
    summary = json.loads((tmp_path / "out/summary.json").read_text())["mcr"]
    assert summary["lack_of_fit_percent"] == model.lack_of_fit_
    page = (tmp_path / "out/report.html").read_text()
    assert (page.count("<img"), "<b>" in page) == (9, False)


def test_mcr_reports_dead_components_and_names_its_options(tmp_path, capsys):
    np.save(tmp_path / "a.npy", CUBE)
    command = "mcr", tmp_path / "a.npy", "--out", tmp_path
    for options, advice in [
        (["--init", "best"], "--init must"),
        (["--unimodal", "concentrations"], "--unimodal concentrations needs"),
        (["--closure", "--normalize", "max"], "choose one"),
        (["--components", 21], "--components 21 is more"),
    ]:
        assert run(*command, *options) == 1
        assert advice in capsys.readouterr().err
    assert run(*command, "--components", 6, "--normalize", "max") == 0
    assert "Dead components" in capsys.readouterr().out
    assert gpucube.open(tmp_path / "concentrations.hdr").shape == (30, 30, 6)
