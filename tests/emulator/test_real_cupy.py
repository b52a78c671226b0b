"""The gates that need the real CuPy, though no GPU. It runs in a process of its own."""

import inspect
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

from gpucube.backends.cupy import source
from tests import support
from tests.emulator import cupy as stand_in

STORED = [np.dtype(code) for code in ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8")]
REAL = STORED[-2:]
SPECIALISATIONS = {
    "assign.cu": {name: [(t,) for t in STORED] for name in ("sketch", "assign", "distances")},
    "labelled.cu": {"sum_stretches": [(t,) for t in STORED], "sum_labels": [(REAL[1],)]},
    "splitting.cu": {name: [(t,) for t in REAL] for name in ("widest_axes", "split_keys")},
    "neighbours.cu": {
        "core_distances": [(t, long) for t in REAL for long in (0, 1)],
        "cheapest_edges": [(t,) for t in REAL],
    },
    "filters.cu": {
        name: [(t,) for t in REAL]
        for name in ("calibrate", "weigh", "normalize", "despike", "mend")
    },
    "baselines.cu": {name: [(t,) for t in REAL] for name in ("arpls", "snip", "rubberband")},
    "residuals.cu": {"residual_sums": [(t,) for t in STORED]},
    "moments.cu": {"census": [(t,) for t in STORED], "sum_products": [(t,) for t in STORED]},
    "project.cu": {
        "project": [(t, quads) for t in STORED for quads in (1, 2, 3, 4)],
        "decode": [(t,) for t in STORED],
        "residual_norms": [(t,) for t in STORED],
        "mahalanobis": [(t,) for t in STORED],
    },
    "extremes.cu": {
        name: [(t,) for t in REAL]
        for name in ("extremes", "best_of_warps", "squared_norms", "ball_sums")
    },
    "nnls.cu": {
        "pivot": [(t, quads) for t in REAL for quads in (1, 2, 3)],
        "active_set": [(t, few) for t in REAL for few in (0, 1)],
    },
}


def in_real_cupy(arguments, request):
    support.need(support.REAL_CUPY, "needs CuPy with NVRTC, but no GPU")
    command = [sys.executable, "-P", *arguments]  # -P keeps the stand-in off the path
    done = subprocess.run(command, input=json.dumps(request), text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_every_kernel_is_listed():
    files = [path.name for path in source.folder().iterdir() if path.name.endswith(".cu")]
    pattern = r"__global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)"
    found = {file: set(re.findall(pattern, source.text(file))) for file in files}
    assert found == {file: set(kernels) for file, kernels in SPECIALISATIONS.items()}


@pytest.mark.slow
@pytest.mark.parametrize("file", SPECIALISATIONS)
def test_kernels_compile_without_spilling(file):
    kernels = SPECIALISATIONS[file].items()
    names = [source.specialisation(name, t) for name, templates in kernels for t in templates]
    jobs = [[source.text(file), source.OPTIONS, names, arch] for arch in ("75", "80", "90", "120")]
    for log in in_real_cupy([support.ROOT / "tests/emulator/nvrtc.py"], jobs):
        assert "warning" not in log
        frames = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", log)
        assert len(frames) >= len(names)
        assert set(frames) == {("0", "0")}, log


DESCRIBE = """
import inspect, json, operator, sys, cupy
def describe(name):
    found = operator.attrgetter(name)(cupy)
    try:
        return str(inspect.signature(found)) + (found.__doc__ or "")
    except (TypeError, ValueError):
        return found.__doc__ or ""
json.dump({name: describe(name) for name in json.load(sys.stdin)}, sys.stdout)
"""


def offered(holder, prefix=""):
    for name in getattr(holder, "__all__", None) or [n for n in vars(holder) if n[0] != "_"]:
        member = getattr(holder, name)
        yield prefix + name, member
        if inspect.isclass(member) or name in ("cuda", "runtime", "nvrtc"):
            yield from offered(member, f"{prefix}{name}.")


def test_the_stand_in_offers_only_what_cupy_has():
    members = dict(offered(stand_in))
    members |= dict(offered(type(stand_in.get_default_memory_pool()), "cuda.MemoryPool."))
    members["minimum.at"] = stand_in.minimum.at
    real = in_real_cupy(["-c", DESCRIBE], list(members))
    assert len(real) > 40
    for name, member in members.items():
        if inspect.isfunction(member) or inspect.isclass(member):
            for parameter in inspect.signature(member).parameters.values():
                if parameter.default is not parameter.empty:
                    assert re.search(rf"\b{parameter.name}\b", real[name]), (name, parameter.name)


def in_checkout(*arguments, **environment):
    support.need(support.REAL_CUPY, "needs CuPy with NVRTC, but no GPU")
    environment = os.environ | environment
    command = [sys.executable, *arguments]
    done = subprocess.run(
        command, cwd=support.ROOT, env=environment, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.mark.slow
def test_every_methods_host_code_runs_on_the_real_cupy(tmp_path):
    support.need_emulator()
    for phase in ("record", "play"):
        assert not in_checkout("-m", "tests.emulator.replay", tmp_path / "downloads", phase)


ON_A_BROKEN_GPU = """
import os, sys, numpy, gpucube
from tests.emulator import null_runtime
null_runtime.install()
from gpucube.backends.cupy import launch
launch.OPTIONS += tuple(sys.argv[1:])
table = numpy.eye(3, 20, dtype="f4")
for _ in range(2):
    assert numpy.allclose(gpucube.NNLS(table).transform(table), numpy.eye(3))
try:
    gpucube.NNLS(table, backend="cupy").transform(table)
except gpucube.BackendError as error:
    print(error)
os._exit(0)
"""


@pytest.mark.parametrize(
    ("options", "cause"),
    [([], "results differ from the CPU's"), (["-DWARP=0"], "CompileException")],
    ids=["kernels do nothing", "kernels do not compile"],
)
def test_a_broken_gpu_gives_one_warning_or_an_error(options, cause, tmp_path):
    settings = {"GPUCUBE_BACKEND": "auto", "CUPY_CACHE_DIR": str(tmp_path)}
    printed = in_checkout("-u", "-c", ON_A_BROKEN_GPU, *options, **settings)
    assert (printed.count(cause), printed.count("BackendWarning: ")) == (2, 1)
