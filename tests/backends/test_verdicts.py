"""No result comes from a kernel that has not agreed with the CPU."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import nullcontext
from functools import partial
from unittest import mock

import numpy as np
import pytest
from sklearn.base import clone

import gpucube
from gpucube import BackendError, BackendWarning, backends
from gpucube.backends import checks
from gpucube.backends import cupy as package
from gpucube.backends.cupy import launch, source
from gpucube.synthetic import scene
from tests import support
from tests.emulator import settings
from tests.emulator.test_real_cupy import SPECIALISATIONS, STORED

CUBE, ENDMEMBERS, AMOUNTS = scene(24, 20, 3)
COUNTS = (CUBE * 1e4).astype("u2")
EXPECTED = partial(gpucube.NNLS(ENDMEMBERS, backend="numpy").transform, CUBE)
KERNELS = {
    (f"{file.removesuffix('.cu')}.{name}", template)
    for file, kernels in SPECIALISATIONS.items()
    for name, templates in kernels.items()
    for template in templates
}
F4, F8, U2 = map(np.dtype, ("f4", "f8", "u2"))


def watch(monkeypatch, idle=lambda kernel, template: False):
    """List the kernels that are launched, and make the `idle` ones do nothing."""
    launched, compiled = [], launch.compiled

    def watched(kernel, template, device):
        launched.append((kernel, template))
        if idle(kernel, template):
            return lambda *arguments, **options: None
        return compiled(kernel, template, device)

    monkeypatch.setattr(launch, "compiled", watched)
    return launched


@pytest.fixture
def quick(verdicts, monkeypatch):
    """With a few of the checks."""
    every = checks.checks_of
    some = ("decode", "project", "extremes")
    monkeypatch.setattr(
        checks, "checks_of", lambda dtype: {n: c for n, c in every(dtype).items() if n in some}
    )
    return verdicts


@pytest.mark.parametrize("dtype", STORED, ids=str)
def test_the_checks_pass_and_launch_every_kernel_of_their_dtype(backend, dtype, monkeypatch):
    if dtype not in (F4, F8, U2) and (backend == "numpy" or support.EMULATED):
        pytest.skip("each dtype takes long to compile")
    launched = watch(monkeypatch)
    for _, name, gap in checks.gaps([dtype], partial(backends.select, backend, 1)):
        assert gap() < checks.tolerance(dtype) / 10, name
    assert backend == "numpy" or {own for own in KERNELS if own[1][0] == dtype} <= set(launched)


def zeros(empty, *arguments, **options):
    """A pool may hand out memory that still holds the right answer."""
    (array := empty(*arguments, **options)).fill(0)
    return array


@pytest.mark.parametrize("check", checks.checks_of(F4))
def test_a_check_notices_each_kernel_that_does_nothing(cupy, check, monkeypatch):
    gap = partial(checks.gap, checks.checks_of(F4)[check], F4, partial(backends.select, "cupy", 1))
    with monkeypatch.context() as patch:
        launched = watch(patch)
        gap()
    # These only order the points, which changes the time of a search and not its result.
    harmless = ("extremes.squared_norms", "splitting.widest_axes", "splitting.split_keys")
    for kernel in dict.fromkeys(launched):
        if check == "searches" and kernel[0] in harmless:
            continue
        with monkeypatch.context() as patch:
            watch(patch, lambda *own, kernel=kernel: own == kernel)
            patch.setattr(cupy, "empty", partial(zeros, cupy.empty))
            assert gap() > checks.tolerance(F4), kernel


def test_a_verdict_is_remembered_by_gpu_driver_cupy_and_source(quick, cupy, monkeypatch):
    launched = watch(monkeypatch)

    def is_checked_by_a_new_process():
        quick._known.clear(), launched.clear()
        assert backends.resolve("auto") == "cupy"
        return bool(launched)

    assert is_checked_by_a_new_process()
    assert not is_checked_by_a_new_process()
    edited = shutil.copytree(source.folder(), quick._folder().parent / "kernels")
    (edited / "tile.cuh").write_text((edited / "tile.cuh").read_text() + "\n")
    for change in [
        (quick, "identity", lambda: "another"),
        (cupy.cuda.runtime, "driverGetVersion", lambda: 99),
        (cupy, "__version__", "99"),
        (source, "folder", lambda: edited),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(*change)
            assert is_checked_by_a_new_process()


def test_a_gpu_is_checked_where_nothing_can_be_written(quick, monkeypatch):
    monkeypatch.setattr(quick, "_folder", lambda: support.ROOT / "README.md/verdicts")
    assert gpucube.PCA(2).fit(CUBE).backend_ == "cupy"


def test_wrong_results_give_one_warning_and_the_cpus_result(quick, monkeypatch):
    launched = watch(monkeypatch, lambda *own: own == ("project.project", (F4, 1)))
    with pytest.warns(BackendWarning, match='differ from the CPU.s in "project"') as caught:
        results = [gpucube.NNLS(ENDMEMBERS).transform(CUBE) for _ in range(2)]
    assert len(caught) == 1
    assert np.array_equal(results[0], EXPECTED())
    quick._known.clear(), launched.clear()
    for name in ("cupy", "cuml"):
        with pytest.raises(BackendError, match=f'"{name}" backend .*"project" on float32'):
            gpucube.PCA(2, backend=name).fit(CUBE)
    assert not launched


def preprocessed(values):
    return gpucube.preprocessing.Normalize().transform(gpucube.Cube(values))


CALLS = {
    "cube": lambda: gpucube.PCA(2).fit(COUNTS),
    "list": lambda: gpucube.PCA(2).fit([CUBE, COUNTS]),
    "multiset": lambda: gpucube.MNF(2).fit([CUBE, COUNTS]),
    "preprocessed": lambda: gpucube.PCA(2).fit(preprocessed(COUNTS)),
    "frames": lambda: gpucube.prepare(gpucube.NNLS(ENDMEMBERS), COUNTS.shape, "u2")(COUNTS),
    "dask": lambda: gpucube.PCA(2).fit(support.module("dask.array").from_array(COUNTS)),
}


@pytest.mark.parametrize("call", CALLS)
def test_each_stored_dtype_is_checked_before_a_call_starts(quick, call, monkeypatch):
    watch(monkeypatch, lambda kernel, template: template[0] == U2)
    assert backends.resolve("auto") == "cupy"
    with pytest.warns(BackendWarning, match="on uint16"):
        result = CALLS[call]()
    assert result.min() >= 0 if call == "frames" else result.backend_ == "numpy"


def test_an_error_is_named_and_not_remembered(quick, monkeypatch):
    def failing(*arguments):
        raise RuntimeError('tile.cuh(3): cannot open source file "x.h"\nand more')

    with monkeypatch.context() as patch:
        patch.setattr(launch, "compiled", failing)
        with pytest.warns(BackendWarning, match="RuntimeError .tile.cuh.3.: cannot open"):
            assert np.array_equal(gpucube.NNLS(ENDMEMBERS).transform(CUBE), EXPECTED())
        with pytest.raises(BackendError, match="cannot open source file"):
            gpucube.NNLS(ENDMEMBERS, backend="cupy").transform(CUBE)
    quick._known.clear()
    assert backends.resolve("auto") == "cupy"


def test_an_error_in_one_dtype_leaves_the_others_on_the_gpu(quick, monkeypatch):
    watch(monkeypatch, lambda kernel, template: template[0] == U2 and 1 / 0)
    with pytest.warns(BackendWarning, match="ZeroDivisionError"):
        assert gpucube.PCA(2).fit(COUNTS).backend_ == "numpy"
    assert gpucube.PCA(2).fit(CUBE).backend_ == "cupy"


def test_a_busy_gpu_is_tried_again(quick, cupy):
    busy = RuntimeError("cudaErrorMemoryAllocation: out of memory")
    with mock.patch.object(cupy.cuda.runtime, "memGetInfo", side_effect=busy):
        assert backends.decide("auto")[0] == "numpy"
    assert backends.decide("auto") == ("cupy", None)


def test_a_full_gpu_is_tried_again(quick, device_memory, monkeypatch):
    with (
        mock.patch.object(settings, "device_bytes", 0),
        pytest.warns(BackendWarning, match="no free"),
    ):
        assert backends.resolve("auto") == "numpy"
    assert backends.resolve("auto") == "cupy"


@pytest.mark.parametrize(
    ("driver", "error", "is_fault"),
    [
        (0, "cudaErrorInsufficientDriver", False),
        (13000, "cudaErrorNoDevice", False),
        (11040, "cudaErrorInsufficientDriver", True),
    ],
)
def test_only_a_missing_gpu_passes_in_silence(verdicts, cupy, monkeypatch, driver, error, is_fault):
    monkeypatch.setattr(package, "_started", {})
    monkeypatch.setattr(cupy.cuda.runtime, "driverGetVersion", lambda: driver)
    monkeypatch.setattr(
        cupy.cuda.runtime, "getDeviceCount", mock.Mock(side_effect=RuntimeError(error))
    )
    with pytest.warns(BackendWarning, match=error) if is_fault else nullcontext():
        assert gpucube.PCA(2).fit(CUBE).backend_ == "numpy"


@pytest.mark.parametrize("name", [*support.SIX, *support.MORE])
def test_the_cpu_serves_a_cube_on_the_gpu_and_returns_its_result_there(cupy, name, monkeypatch):
    models = support.six_methods(ENDMEMBERS) | support.more_methods()
    model, launched = models[name].set_params(backend="numpy"), watch(monkeypatch)
    target, resident = support.target_for(model, AMOUNTS), cupy.asarray(CUBE)
    expected = support.result_of(clone(model).fit(CUBE, target), CUBE)
    found = support.result_of(model.fit(resident, target), resident)
    support.assert_same_result(found.get(), expected)
    out = support.result_of(model, resident, out=cupy.empty(found.shape, found.dtype))
    support.assert_same_result(out.get(), expected)
    assert isinstance(getattr(model, "labels_", found), cupy.ndarray)
    assert not launched


def test_the_cpu_serves_frames_and_outputs_on_the_gpu(cupy):
    model, out = gpucube.NNLS(ENDMEMBERS, backend="numpy"), cupy.zeros((24, 24, 3), "f4")
    support.assert_close(model.transform(CUBE, out=out).get(), EXPECTED())
    run = gpucube.prepare(model, (24, 20, 24), "f4", band_axis=1)
    support.assert_close(run(cupy.asarray(CUBE.transpose(0, 2, 1).copy())).get(), EXPECTED())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_forked_child_says_why_it_uses_the_cpu(cupy):
    code = """
import os, sys, numpy, gpucube, tests.conftest
del os.environ["GPUCUBE_BACKEND"]
show = lambda: print(gpucube.PCA(1).fit(numpy.eye(3)).backend_, flush=True)
run = gpucube.prepare(gpucube.NNLS(numpy.eye(3)), (3, 3), float)
show()
if not os.fork():
    show()
    try:
        run(numpy.eye(3))
    except gpucube.BackendError:
        print("refused", flush=True)
    os._exit(0)
os.wait()
show()
"""
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, capture_output=True, text=True, cwd=support.ROOT)
    assert done.stdout.split() == ["cupy", "numpy", "refused", "cupy"], done.stderr
    assert re.search('BackendWarning: .* was forked .* "spawn"', done.stderr)
