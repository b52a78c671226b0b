"""reduce, segment, classify and detect."""

import json

import numpy as np
import pytest
import scipy.io

import gpucube
from gpucube.cli import main, report
from gpucube.cli.choices import REDUCERS
from gpucube.synthetic import scene
from tests import support
from tests.support import assert_close, write_envi

CUBE, ENDMEMBERS, AMOUNTS = scene(80, 20, 3, seed=1)
CUBE, AMOUNTS = CUBE[:72:4, ::4].copy(), AMOUNTS[:72:4, ::4]
CUBE[0, 0] = np.nan
AXIS, CLASSES = np.linspace(400, 900, 20), AMOUNTS.argmax(axis=-1)
KNOWN = np.indices(CLASSES.shape).sum(axis=0) % 2 == 0


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command on the cube, and leaves its figures out unless they are asked for."""
    monkeypatch.chdir(tmp_path)
    write_envi(tmp_path / "cube", CUBE, extra=f"wavelength = {{{', '.join(map(str, AXIS))}}}\n")
    draw = report._section

    def command(line, drawn=False):
        monkeypatch.setattr(report, "_section", draw if drawn else lambda section: "")
        name, *options = line.split()
        return main([name, "cube.hdr", "--out", "out", "--overwrite", *options])

    return command


def result(name):
    return np.squeeze(gpucube.open(f"out/{name}.hdr").stored())


def assert_apply_repeats(name):
    assert main(["apply", "out/model.npz", "cube.hdr", "--out", "again"]) == 0
    np.testing.assert_array_equal(np.squeeze(gpucube.open("again/cube.hdr").stored()), result(name))


def summary():
    with open("out/summary.json") as file:
        return json.load(file)


@pytest.mark.parametrize("method", REDUCERS)
def test_reduce_writes_what_the_estimator_gives(run, method):
    assert run(f"reduce --method {method} --components 2", method == "mnf") == 0
    model = getattr(gpucube, REDUCERS[method])(2)
    model.set_params(**({"random_state": 0} if method == "ica" else {}))
    assert_close(result("scores"), model.fit_transform(gpucube.Cube(CUBE, AXIS)))
    assert np.loadtxt("out/components.csv", delimiter=",", skiprows=1).shape == (20, 3)
    assert_apply_repeats("scores")


@pytest.mark.parametrize(
    "method", ["quadtree", "som", "hierarchical --set linkage=average --reduce mnf"]
)
def test_segment_writes_classes_with_their_mean_spectra(run, method):
    assert run(f"segment --clusters 4 --method {method}", drawn=True) == 0
    labels, means = result("labels"), np.loadtxt("out/clusters.csv", delimiter=",", skiprows=1)
    assert summary()["clusters"]["sizes"] == np.bincount(labels.ravel())[1:].tolist()
    assert (labels == 0).sum() == 1
    assert_close(means.T[1:], [CUBE[labels == k].mean(axis=0) for k in range(1, 5)])
    assert_apply_repeats("labels")


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--method qda --shrinkage auto",
        "--method angle",
        "--method curve --components 2 --set tol=0.1",
    ],
)
def test_classify_keeps_the_numbers_of_the_labels(run, options):
    numbers = np.array([2, 5, 9], "u1")[CLASSES]
    scipy.io.savemat("truth.mat", {"gt": np.where(KNOWN, numbers, 0)})
    assert run(f"classify --labels truth.mat {options}", not options) == 0
    assert np.mean(result("labels") == numbers) > 0.85
    assert [own["number"] for own in summary()["classes"]] == [2, 5, 9]
    assert_apply_repeats("labels")


def test_classify_by_a_library_names_the_classes_and_rejects(run, tmp_path):
    names = "wavelength,=clay,<b>sand,water"
    np.savetxt("library.csv", np.c_[AXIS, 1e4 * ENDMEMBERS.T], "%g", ",", header=names, comments="")
    assert run("classify --library library.csv --set max_distance=0.08", drawn=True) == 0
    labels = result("labels")
    assert set(labels.ravel()) == {0, 1, 2, 3, 4}
    assert (labels == CLASSES + 1)[(labels > 0) & (labels < 4)].mean() > 0.95
    assert "water, rejected" in " ".join((tmp_path / "out/labels.hdr").read_text().split()).replace(
        " ,", ","
    )
    assert_apply_repeats("labels")


def test_classify_takes_a_tables_own_labels(tmp_path):
    path = support.data("ftir_collagen/collagen.csv")
    assert main(["classify", str(path), "--shrinkage", "none", "--out", str(tmp_path)]) == 0
    found = json.loads((tmp_path / "summary.json").read_text())["classes"]
    names, counts = np.unique(gpucube.open(path).labels, return_counts=True)
    assert [(own["name"], own["pixels"]) for own in found] == list(zip(names, counts, strict=True))


@pytest.mark.parametrize("method", ["pls", "pcr"])
def test_classify_calibrates_amounts(run, method):
    np.save("amounts.npy", np.where(KNOWN[..., None], AMOUNTS, -1))
    assert (
        run(f"classify --labels amounts.npy --method {method} --components 2 --unlabelled -1") == 0
    )
    assert_close(result("amounts")[1:], AMOUNTS[1:], 0.15)
    assert summary()["training_score"] > 0.98
    assert_apply_repeats("amounts")


def test_detect_lists_the_planted_pixel_first(run, tmp_path):
    cube = CUBE.copy()
    cube[7, 11, 4] += 0.3
    write_envi(tmp_path / "cube", cube)
    assert run("detect", drawn=True) == 0
    assert summary()["strangest"][0]["pixel"] == [7, 11]
    assert_close(result("scores"), gpucube.RX().fit_transform(cube)[..., 0])
    assert_apply_repeats("scores")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("reduce --method best", "--method must be one of pca"),
        ("reduce --method band-groups --components 21", "--components 21 is more"),
        ("reduce --set whiten", "NAME=VALUE"),
        ("segment --clusters 2 --reduce best", "--reduce must be"),
        ("classify", "add --labels"),
        ("classify --labels cube.hdr", "--labels must have one class"),
        ("classify --library cube.hdr --method qda", "--library goes with"),
    ],
)
def test_mistakes_get_one_line(run, line, message, capsys, tmp_path):
    assert run(line) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("out/*"))
