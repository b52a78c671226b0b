"""The benchmarks run, on small twins of their inputs. Nothing here looks at a time."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks import compare, jobs, mcr
from benchmarks.cases import CASES
from gpucube.synthetic import scene

ACCURATE = {
    jobs.PCA: 1e-4,
    jobs.VCA: 0.25,
    jobs.NNLS: 1e-4,
    jobs.KMeans: 0.7,
    jobs.HDBSCAN: 1e-5,
    mcr.MCRALS: 0.05,
}


@pytest.mark.parametrize(
    "case", [case for case in CASES if case.workload.available], ids=lambda c: c.name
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
