"""The benchmarks run, on small twins of their inputs. Nothing here looks at a time."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks import compare, jobs, mcr, scale
from benchmarks.cases import CASES
from gpucube.synthetic import scene
from tests import support

ACCURATE = {
    jobs.PCA: 1e-4,
    jobs.VCA: 0.25,
    jobs.NNLS: 1e-4,
    jobs.KMeans: 0.7,
    jobs.HDBSCAN: 1e-5,
    mcr.MCRALS: 0.05,
}


def on_gpu_if(condition, value):
    return pytest.param(value, marks=[pytest.mark.gpu] if condition else [])


@pytest.mark.parametrize(
    "case",
    [on_gpu_if(case.backend == "cupy", case) for case in CASES if case.workload.available],
    ids=lambda case: case.name,
)
def test_each_case_runs_and_is_accurate(case, request, monkeypatch):
    if case.backend == "cupy":
        request.getfixturevalue("cupy")
    monkeypatch.setattr(
        type(case.job), "peers", lambda *_: {"absent": lambda *_: __import__("no_peer")}
    )
    small = replace(
        case, workload=replace(case.workload, side=24, bands=min(case.workload.bands, 224))
    )
    result = compare.compare(small, 1)
    assert result["errors"]["gpucube"] < ACCURATE[type(case.job)]
    assert case.name in compare.line(small, result)


def test_the_scene_generator_does_not_drift():
    """Figures from different commits are comparable only on the same data."""
    cube, endmembers, _ = scene(20, 9, 3)
    np.testing.assert_allclose([cube[3, 4, 5], endmembers[2, 7]], [0.6237684, 0.7862688], rtol=1e-5)


@pytest.mark.parametrize("part", [on_gpu_if(part == "link", part) for part in scale.PARTS])
def test_the_benchmarks_of_scale_run(part, request, tmp_path):
    request.getfixturevalue("cupy") if part == "link" else support.need_dask()
    lines = list(scale.PARTS[part](tmp_path, 12, ["nnls"], 1))
    assert lines
    assert all(line.startswith("nnls") for line in lines)


@pytest.mark.parametrize("method", scale.METHODS)
def test_each_method_has_its_work_at_scale(method, tmp_path):
    cube, truth, _ = scene(24)
    scale.work(method, cube, truth, tmp_path / "out.npy")
    assert (tmp_path / "out.npy").exists() == (method != "hdbscan")


def test_the_benchmark_of_formats_runs(tmp_path):
    for name in ("h5py", "rasterio", "zarr", "astropy", "xarray", "netCDF4"):
        support.module(name)
    from benchmarks import formats

    assert len(list(formats.lines(tmp_path, 20, "", 1))) == len(formats.FORMATS)


def test_the_benchmark_of_preprocessing_runs(backend):
    if backend == "numpy":
        support.module("pybaselines")
    from benchmarks import preprocessing

    assert len(list(preprocessing.filters(backend, 2, "", 1))) == len(preprocessing.FILTERS)
    if not support.is_slow(backend):
        assert float(preprocessing.frames(backend, 1).split()[-1]) < 1e-4


def test_the_benchmark_of_the_other_methods_runs(capsys):
    support.module("spectral")
    from benchmarks import methods

    methods.main(["mnf|nearest", "--side", "24", "--rounds", "1"])
    errors = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert len(errors) == 6
    assert max(errors) < 0.01


def test_the_sweep_runs(capsys, monkeypatch):
    from benchmarks import sweep

    monkeypatch.setattr(jobs.NNLS, "peers", lambda *_: {"pinv": lambda X, E: X @ np.linalg.pinv(E)})
    sweep.main(["1,024 x 200, Fortran", "nnls", "--rounds", "1"])
    assert float(capsys.readouterr().out.split("|")[-2].strip("* ")) > 0


def test_the_benchmark_of_commands_runs(tmp_path, monkeypatch):
    from benchmarks import commands

    monkeypatch.setenv("PYTHONPATH", str(support.ROOT))
    (line,) = commands.lines(tmp_path, 8, "reduce", 1)
    assert line.startswith("reduce")
    assert np.load(tmp_path / "result.npy").shape == (64, 10)


def test_the_benchmark_of_endmembers_runs():
    support.data("")
    from benchmarks import endmembers

    assert list(endmembers.lines("Samson", 1))[-1].startswith("| Samson | 0.025 | 0.022 (")
