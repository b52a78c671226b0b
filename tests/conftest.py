"""Puts the stand-in in CuPy's place where there is no GPU, so that every test runs anywhere."""

import importlib.util
import os
import sys
from contextlib import nullcontext

import pytest

from gpucube import backends
from gpucube.io import guards
from tests import support
from tests.counted import counted_memory
from tests.emulator import cupy as stand_in
from tests.emulator import settings

if support.EMULATED:
    sys.modules["cupy"] = stand_in
    sys.modules["cupyx"] = None  # Dask would leave the real one half imported
elif os.environ.get("GPUCUBE_TEST_NO_POOL"):  # for compute-sanitizer
    __import__("cupy").cuda.set_allocator(None)
os.environ["GPUCUBE_BACKEND"] = "numpy"

# Each test judges the kernels for itself. Those that are about the verdict ask for `verdicts`.
_verdicts = importlib.import_module("gpucube.backends.cupy.verdicts")
_objection, _verdicts.objection = _verdicts.objection, lambda *_: None


@pytest.fixture
def verdicts(cupy, monkeypatch, tmp_path):
    """A process that has not yet checked its GPU, on a machine that remembers no check."""
    monkeypatch.setattr(_verdicts, "objection", _objection)
    monkeypatch.setattr(_verdicts, "_known", {})
    monkeypatch.setattr(_verdicts, "_folder", lambda: tmp_path / "verdicts")
    monkeypatch.setattr(backends, "_warned", set())
    monkeypatch.delenv("GPUCUBE_BACKEND")
    return _verdicts


@pytest.fixture(autouse=True)
def _threads(monkeypatch):
    """Starting a Dask cluster sets this for the whole process."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


_LACKING = {name for name in guards._EXTRAS if not importlib.util.find_spec(name)}


@pytest.fixture(autouse=bool(_LACKING))
def _skip_formats_that_lack_their_library(monkeypatch):
    def imported(name):
        is_lacking = name.partition(".")[0] in _LACKING and name not in sys.modules
        return support.module(name) if is_lacking else importlib.import_module(name)

    monkeypatch.setattr(guards, "import_module", imported)


def pytest_itemcollected(item):
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    names = {value for value in values if isinstance(value, str)}
    if "cupy" in item.fixturenames or names & {"cupy", "cuml", *MODES}:
        item.add_marker("gpu")


@pytest.fixture
def cupy(request):
    assert request.node.get_closest_marker("gpu"), "ci/gpu would miss this test: mark it as gpu"
    if support.EMULATED:
        support.need_emulator()
    import cupy

    return cupy


@pytest.fixture
def cuml(cupy, monkeypatch):
    """The real cuML where it can run, and otherwise its stand-in."""
    if support.EMULATED or not importlib.util.find_spec("cuml"):
        monkeypatch.syspath_prepend(support.ROOT / "tests/emulator/rapids")
    from gpucube.backends.cuml import module

    return module()


@pytest.fixture(params=["numpy", "cupy"])
def backend(request):
    if request.param != "numpy":
        request.getfixturevalue(request.param)
    return request.param


@pytest.fixture
def emulator(cupy):
    """For tests that look inside the stand-in."""
    if not support.EMULATED:
        pytest.skip("looks inside the CuPy stand-in, and this machine has a real GPU")
    return cupy


@pytest.fixture
def device_memory():
    """For tests that read `memory.usage` or set `settings.device_bytes`."""
    with nullcontext() if support.EMULATED else counted_memory(__import__("cupy")):
        yield


MODES = {
    "ascending": {},
    "descending": {"order": 1, "guard_front": True, "poison": 0x7F},
    "shuffled": {"order": 7, "fused": True},
    "races": {"order": 3, "race_check": True},
}


@pytest.fixture(params=["numpy", *(MODES if support.EMULATED else ["cupy"])])
def every_mode(request, monkeypatch):
    """Like `backend`, but the emulator runs in each thread order and under its race check."""
    if request.param == "numpy":
        return "numpy"
    request.getfixturevalue("cupy")
    for name, value in MODES.get(request.param, {}).items():
        monkeypatch.setattr(settings, name, value)
    return "cupy"


@pytest.fixture
def ops(every_mode):
    with backends.select(every_mode, 1) as chosen:
        yield chosen
