"""A folder holds one run's results, and the user's own files."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import gpucube
from gpucube.cli import folder
from gpucube.synthetic import scene

CUBE = scene(20, 20, 3).cube


@pytest.fixture(autouse=True)
def _cubes(cli):
    np.save("a.npy", CUBE), np.save("b.npy", CUBE[:10])


@pytest.mark.parametrize(("first", "second"), [("envi", "zarr"), ("zarr", "npy"), ("tif", "envi")])
def test_overwrite_leaves_only_the_new_run_and_the_users_files(cli, first, second):
    assert cli(f"analyze a.npy --clusters 2 --format {first}") == 0
    Path("out/figures").mkdir(), Path("out/figures/1.png").touch(), Path("out/notes.csv").touch()
    Path("out", next(n for n in cli.summary["files"] if "labels" in n) + ".aux.xml").touch()
    assert cli(f"reduce b.npy --format {second} --overwrite") == 0
    assert cli(f"reduce b.npy --format {second}", "fresh") == 0
    assert sorted(os.listdir("fresh")) == sorted(cli.summary["files"])
    assert sorted(os.listdir("out")) == sorted([*os.listdir("fresh"), "figures", "notes.csv"])
    assert Path("out/figures/1.png").exists()


def test_neither_an_input_nor_a_users_file_is_lost(cli, capsys):
    assert cli("reduce a.npy") == 0
    assert cli("kmeans out/scores.hdr --clusters 2 --overwrite") == 1
    assert "is the input" in capsys.readouterr().err
    Path("out/clusters.csv").write_text("mine")
    assert cli("kmeans a.npy --clusters 2 --overwrite") == 1
    assert "no result of the last run" in capsys.readouterr().err
    assert Path("out/clusters.csv").read_text() == "mine"
    Path("out/summary.json").write_text(json.dumps(cli.summary | {"files": ["../b.npy"]}))
    assert (cli("reduce a.npy --overwrite"), Path("b.npy").exists()) == (0, True)


def test_of_two_runs_at_once_only_one_gets_the_folder(cli, capsys):
    def slow_run():
        with folder.replacing(Path("out"), ["summary.json"], [], False) as draft:
            (draft / "summary.json").write_text("{}")
            assert cli("reduce a.npy") == 1
            assert "Another run is writing" in capsys.readouterr().err
            assert cli("reduce a.npy --overwrite") == 0

    with pytest.raises(gpucube.OutputExistsError):
        slow_run()
    assert sorted(os.listdir("out")) == sorted(cli.summary["files"])


def test_a_killed_runs_draft_is_removed(cli):
    Path("out/.0a.run.partial/results").mkdir(parents=True)
    assert cli("reduce a.npy") == 0
    assert not list(Path("out").glob(".*"))


def test_apply_leaves_no_outdated_result_in_another_format(cli, capsys):
    for count in (2, 3):
        gpucube.PCA(count).fit(CUBE).save(f"{count}.npz")
    assert cli("apply 2.npz a.npy") == 0
    assert cli("apply 3.npz a.npy --format npy") == 1
    assert "a.hdr is from another model" in capsys.readouterr().err
    assert cli("apply 3.npz a.npy --format npy --overwrite") == 0
    assert os.listdir("out") == ["a.npy"]
