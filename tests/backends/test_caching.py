"""The compiled loops' cache."""

import shutil
from pathlib import Path

from numba.core import config

import gpucube
from gpucube.backends.host import jit
from gpucube.backends.numpy.compiling import when_compiling
from tests.support import mixture


def test_an_edit_to_a_helper_gives_every_loop_another_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "cache"))
    assert jit.compiled(lambda x: x + 1)(1) == 2
    (index,) = (tmp_path / "cache").rglob("*.nbi")
    source = Path(jit.__file__).parents[1]
    copy = shutil.copytree(source, tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__"))
    assert jit.digest(copy) in index.name
    (copy / "numpy/simd.py").write_text("LANES = 8")
    assert jit.digest(copy) not in index.name


def test_a_loop_runs_where_no_cache_can_be_kept():
    assert jit.compiled(eval("lambda x: x + 1"))(1) == 2  # it has no file to keep one beside


def test_a_new_number_of_components_compiles_nothing():
    def fit(count):
        table, endmembers, _ = mixture(300, 40, count, 30)
        for model in (gpucube.PCA(count), gpucube.NNLS(endmembers), gpucube.KMeans(count)):
            model.fit_transform(table)

    fit(4), fit(12)  # the two solvers of NNLS
    compiled = []
    with when_compiling(lambda: compiled.append(True)):
        fit(2), fit(9), fit(17), fit(33)
    assert not compiled
