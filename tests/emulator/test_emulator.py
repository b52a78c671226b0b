"""The emulator and the stand-in catch what they are there to catch."""

from pathlib import Path

import numpy as np
import pytest

from tests import support
from tests.emulator import cupy, kernel, memory, settings

CODE = Path(__file__).with_name("defects.cu").read_text()
VALUES = np.arange(150, dtype=np.float32)


@pytest.fixture(autouse=True)
def _compiler():
    support.need_emulator()


def arguments():
    counter = memory.copy_of(np.zeros(1, np.int32))
    return [memory.copy_of(VALUES), np.int32(150), memory.empty(3, np.float32), counter]


def sums_are_right(fault, passed=None):
    passed = passed or arguments()
    kernel.launch(CODE, f"block_sums<{fault}>", (), (3,), (64,), passed, 8)
    return np.array_equal(passed[2], np.add.reduceat(VALUES, [0, 64, 128])) and passed[3][0] == 3


@pytest.mark.parametrize("race_check", [False, True])
@pytest.mark.parametrize("order", [0, 1, 7])
def test_a_sound_kernel_passes(order, race_check, monkeypatch):
    monkeypatch.setattr(settings, "order", order)
    monkeypatch.setattr(settings, "race_check", race_check)
    assert sums_are_right("NONE")


@pytest.mark.parametrize("fault", ["NO_BARRIER", "NO_WARP_BARRIER", "UNWRITTEN_SHARED"])
def test_poisoned_memory_spoils_the_result(fault):
    assert not sums_are_right(fault)


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize(
    "fault", ["NO_BARRIER", "NO_WARP_BARRIER", "NO_ATOMIC", "UNWRITTEN_SHARED"]
)
def test_the_race_check_names_the_line(fault, order, monkeypatch):
    monkeypatch.setattr(settings, "order", order)
    monkeypatch.setattr(settings, "race_check", True)
    with pytest.raises(kernel.KernelError, match=r"(data race|nothing has written), kernel.cu:\d+"):
        sums_are_right(fault)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("SHARED_INDEX", "undefined behaviour"),
        ("MISALIGNED", "undefined behaviour"),
        ("READ_PAST_END", "illegal address"),
        ("WRITE_PAST_END", "write outside"),
        ("EARLY_RETURN", "not taking part|not reached by every"),
        ("DIVERGENT_WARP", "never arrive"),
        ("EXITED_LANE", "not taking part"),
        ("DYNAMIC_OVERRUN", "dynamic shared"),
    ],
)
def test_faults_end_the_launch(fault, message):
    with pytest.raises(kernel.KernelError, match=message):
        sums_are_right(fault)


@pytest.mark.parametrize(
    ("position", "make"),
    [
        (1, lambda: 150),
        (1, lambda: np.float32(150)),
        (0, lambda: VALUES),
        (0, lambda: memory.empty(150, np.float64)),
        (0, lambda: memory.empty(300, np.float32)[::2]),
    ],
)
def test_wrong_arguments_are_refused(position, make):
    passed = arguments()
    passed[position] = make()
    with pytest.raises(TypeError, match=f"argument {position}"):
        sums_are_right("NONE", passed)


def test_denormals_are_flushed_only_during_a_launch():
    tiny = np.finfo(np.float32).tiny
    value = memory.copy_of([tiny])
    kernel.launch(CODE, "halve", (), (1,), (1,), [value])
    assert value[0] == 0
    assert tiny / np.float32(2) > 0


def test_device_and_host_arrays_do_not_mix():
    device, host = cupy.zeros(3), np.zeros(3)
    for mistake in (
        lambda: device + host,
        lambda: host + device,
        lambda: np.asarray(device),
        lambda: cupy.where(device > 0, device, host),
        lambda: device.__setitem__(..., host),
        lambda: device.set(host.astype(">f8")),
    ):
        with pytest.raises(TypeError):
            mistake()


def test_device_memory_runs_out(monkeypatch):
    monkeypatch.setattr(settings, "device_bytes", memory.usage.now + 1000)
    with pytest.raises(MemoryError):
        cupy.empty(200)


@pytest.mark.parametrize("mistake", ["changed", "freed"])
def test_an_upload_needs_its_source_until_it_is_waited_for(mistake):
    with cupy.cuda.Stream() as stream:
        source = np.frombuffer(cupy.cuda.alloc_pinned_memory(8), np.float64)
        target = cupy.empty(1)
        target.set(source)
        source += 1
        if mistake == "freed":
            del source
        with pytest.raises(RuntimeError, match=mistake):
            stream.synchronize()
