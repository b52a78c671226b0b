"""Choosing a backend, and leaving the process as it was found."""

import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import gpucube
from gpucube import backends
from gpucube.backends.threads import single_threaded_blas, thread_count
from gpucube.synthetic import scene
from tests import support

X = support.mixture(300, 20, 3, 30)[0]


def python(code):
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, cwd=support.ROOT
    )
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def test_auto_takes_the_gpu_unless_the_environment_says_otherwise(cupy, monkeypatch):
    assert gpucube.PCA(2).fit(X).backend_ == "numpy"
    assert gpucube.PCA(2, backend="cupy").fit(X).backend_ == "cupy"
    monkeypatch.delenv("GPUCUBE_BACKEND")
    assert gpucube.PCA(2).fit(X).backend_ == "cupy"
    monkeypatch.setenv("GPUCUBE_BACKEND", "gpu")
    with pytest.raises(gpucube.InputError, match="GPUCUBE_BACKEND must be one of"):
        gpucube.PCA(2).fit(X)


def test_without_cupy_auto_is_silent_and_a_named_backend_is_an_error():
    printed = python("""
import os, sys, numpy, gpucube
del os.environ["GPUCUBE_BACKEND"]
sys.modules["cupy"] = None
assert gpucube.PCA(1).fit(numpy.eye(3)).backend_ == "numpy"
try:
    gpucube.PCA(1, backend="cupy").fit(numpy.eye(3))
except gpucube.BackendError as error:
    print(error)
""")
    assert printed.count("\n") == 1
    assert '"cuda12" or "cuda13"' in printed


def test_importing_loads_nothing_heavy():
    heavy = "{'numpy', 'numba', 'sklearn', 'cupy'}"
    assert python(f"import sys, gpucube; print({heavy} & set(sys.modules))") == "set()\n"


def test_thread_count(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "3,1")
    assert [thread_count(n) for n in (None, 5, -1, -2, -99)] == [3, 5, 8, 7, 1]
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert thread_count(None) == 8
    with pytest.raises(gpucube.InputError, match="n_jobs"):
        thread_count(0)


def blas_threads():
    return {
        lib["num_threads"] for lib in threadpoolctl.threadpool_info() if lib["user_api"] == "blas"
    }


def test_overlapping_calls_restore_the_blas_threads():
    with threadpoolctl.threadpool_limits(2, "blas"):
        before, first, second = blas_threads(), single_threaded_blas(), single_threaded_blas()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert 1 in blas_threads()
        second.__exit__(None, None, None)
        assert blas_threads() == before


def test_calls_from_several_threads_agree_and_leave_nothing_behind():
    n_threads, state = threading.active_count(), np.random.get_state()[1].copy()  # noqa: NPY002
    expected = gpucube.VCA(3, random_state=0).fit_transform(X)
    with ThreadPoolExecutor(4) as pool:
        results = list(
            pool.map(lambda _: gpucube.VCA(3, random_state=0).fit_transform(X), range(8))
        )
    gpucube.VCA(3).fit(X)
    assert all(np.array_equal(result, expected) for result in results)
    assert threading.active_count() == n_threads
    assert np.array_equal(np.random.get_state()[1], state)  # noqa: NPY002


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_give_the_same_results_while_a_thread_computes(start, tmp_path):
    if start not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this system cannot {start}")
    (tmp_path / "job.py").write_text(f"""
import multiprocessing, threading, warnings
import numpy as np, gpucube
from gpucube.synthetic import scene

CUBE = scene(100, 40, 3).cube

def work(_):
    maps = gpucube.MCRALS(3, random_state=0, n_jobs=2).fit_transform(CUBE)
    return gpucube.HDBSCAN(50, n_jobs=2).fit_predict(maps)

def busy():
    while not done.is_set():
        work(0)

if __name__ == "__main__":
    warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
    expected, done = work(0), threading.Event()
    threading.Thread(target=busy).start()
    try:
        with multiprocessing.get_context("{start}").Pool(2) as pool:
            results = pool.map_async(work, range(2)).get(120)
    finally:
        done.set()
    print(all(np.array_equal(result, expected) for result in results))
""")
    environment = os.environ | {"PYTHONPATH": str(support.ROOT)}
    command = [sys.executable, tmp_path / "job.py"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.stdout == "True\n", done.stderr


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_child_forked_in_the_middle_of_a_fit_can_fit():
    printed = python("""
import faulthandler, os, threading, warnings, numpy, gpucube
from gpucube.backends.numpy import host_memory
warnings.simplefilter("ignore", DeprecationWarning)
fit = lambda: gpucube.HDBSCAN().fit(numpy.eye(9))
fit()
inside, forked, measure = threading.Event(), threading.Event(), host_memory.available_bytes
host_memory.available_bytes = lambda: (inside.set(), forked.wait(), measure())[-1]
threading.Thread(target=fit).start()
inside.wait()
if not (child := os.fork()):
    host_memory.available_bytes = measure
    faulthandler.dump_traceback_later(30, exit=True)
    fit()
    os._exit(0)
forked.set()
print(os.waitpid(child, 0)[1])
""")
    assert printed == "0\n"


def test_an_error_stops_the_jobs_that_have_not_started():
    started = []

    def job(run):
        started.append(run)
        threading.Event().wait(0.01)
        return 1 / run.start

    with backends.select("numpy", 2) as backend, pytest.raises(ZeroDivisionError):
        list(backend.run(job, [range(k, k + 1) for k in range(500)], 500))
    assert len(started) < 250


@pytest.mark.parametrize("name", support.SIX)
def test_one_model_serves_several_threads(backend, name):
    cube, endmembers, _ = scene(24, 20, 3)
    model = support.six_methods(endmembers, backend=backend)[name].fit(cube)
    with ThreadPoolExecutor(4) as pool:
        lines = list(pool.map(lambda k: support.result_of(model, cube[k::8]), range(8)))
    whole = support.result_of(model, cube)
    assert all(np.array_equal(part, whole[k::8]) for k, part in enumerate(lines))
