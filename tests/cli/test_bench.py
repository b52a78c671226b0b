import json

import numpy as np
import pytest

from gpucube import backends
from gpucube.backends.numpy.backend import NumpyBackend
from gpucube.cli import display, main
from gpucube.synthetic import scene
from tests.support import write_envi

SMALL = ["--side", "48", "--bands", "16", "--endmembers", "3", "--rounds", "1"]


def test_it_times_and_checks_six_methods(tmp_path, capsys):
    assert main(["bench", *SMALL, "--json", str(tmp_path / "a.json")]) == 0
    report = json.loads((tmp_path / "a.json").read_text())
    assert list(report["results"]) == ["pca", "vca", "nnls", "kmeans", "hdbscan", "mcr"]
    assert all(own["passed"] and own["seconds"] > 0 for own in report["results"].values())
    assert capsys.readouterr().out.count(" ok\n") == 6
    assert main(["bench", *SMALL, "--json", str(tmp_path / "a.json")]) == 1
    assert "--overwrite" in capsys.readouterr().err


def test_a_cube_with_no_data_and_an_empty_band(tmp_path):
    cube = (scene(50, 14, 3).cube * 1e4).astype("i2")
    cube[:4] = cube[..., 5] = -9999
    header = write_envi(tmp_path / "cube", cube, "bil", extra="data ignore value = -9999")
    assert main(["bench", str(header), "--rounds", "1"]) == 0


def test_resident_on_a_gpu(cupy, capsys):
    assert main(["bench", *SMALL, "--backend", "cupy", "--resident", "--methods", "pca,nnls"]) == 0
    assert backends.device_name("cupy") in capsys.readouterr().out


def test_a_wrong_result_fails(monkeypatch, capsys):
    def clipped(points, problem, out):
        out[...] = np.maximum(points @ np.linalg.pinv(problem.columns), 0) * problem.rescale

    monkeypatch.setattr(NumpyBackend, "nnls", staticmethod(clipped))
    assert main(["bench", *SMALL, "--methods", "nnls"]) == 1
    assert "FAILED" in capsys.readouterr().out


@pytest.mark.parametrize("option", [["--methods", "svm"], ["--backend", "gpu"]])
def test_mistakes_get_one_line(option, capsys):
    assert main(["bench", *option]) == 1
    assert capsys.readouterr().err.count("\n") == 1


def test_commands_say_once_that_they_compile(capsys):
    import numba

    with display.progress_bars(False):
        assert [numba.njit(lambda x: x + 1)(value) for value in (1, 1.5)] == [2, 2.5]
    assert capsys.readouterr().err.count("Compiling") == 1
