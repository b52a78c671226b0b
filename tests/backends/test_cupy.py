"""What is particular to the GPU: where arrays live, and what crosses the link."""

import gc
import itertools

import numpy as np
import pytest

import gpucube
from gpucube.synthetic import scene
from tests.emulator import memory, settings
from tests.support import EMULATED, assert_close

CUBE, ENDMEMBERS, _ = scene(24, 20, 3)


def traffic(stream, direction):
    return sum(entry[1] for entry in stream._log if entry[0] == direction)


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a[::2, 3:].transpose(1, 0, 2)])
def test_device_input_gives_device_output(cupy, view, monkeypatch):
    monkeypatch.delenv("GPUCUBE_BACKEND")
    resident = view(cupy.asarray(CUBE))
    for model in (
        gpucube.PCA(2),
        gpucube.VCA(3, random_state=0),
        gpucube.NNLS(cupy.asarray(ENDMEMBERS)),
    ):
        result = model.fit_transform(resident)
        assert isinstance(result, cupy.ndarray)
        assert isinstance(model.good_bands_, np.ndarray)
        assert_close(result.get(), model.set_params(backend="numpy").transform(view(CUBE)), 1e-4)


def test_out_may_be_on_either_side(cupy):
    model = gpucube.NNLS(ENDMEMBERS, backend="cupy")
    resident, expected = cupy.asarray(CUBE), model.transform(CUBE)
    assert np.array_equal(model.transform(CUBE, out=cupy.empty((24, 24, 3), "f4")).get(), expected)
    assert np.array_equal(model.transform(resident, out=np.empty((24, 24, 3))), expected)
    with pytest.raises(gpucube.InputError, match="never modified"):
        model.transform(resident, out=resident[..., :3])


def test_a_device_cube_takes_masks_and_lists_of_bands(cupy):
    valid = np.random.default_rng(0).random((24, 24)) > 0.3
    on_device = gpucube.Cube(cupy.asarray(CUBE), valid=cupy.asarray(valid))[2:, :, [1, 4, 9, 5]]
    on_host = gpucube.Cube(CUBE, valid=valid)[2:, :, [1, 4, 9, 5]]
    np.testing.assert_array_equal(on_device, on_host)
    found = gpucube.PCA(2, backend="cupy").fit_transform(on_device).get()
    assert_close(found, gpucube.PCA(2).fit_transform(on_host), 1e-4)


def test_uploads_larger_than_the_pinned_slots(cupy, monkeypatch):
    model = gpucube.NNLS(ENDMEMBERS, backend="cupy")
    expected = model.transform(CUBE)
    monkeypatch.setattr("gpucube.backends.cupy.link._LARGEST_SLOT", 1000)
    by_line = np.ascontiguousarray(CUBE.transpose(0, 2, 1)).astype(">f4").transpose(0, 2, 1)
    with cupy.cuda.Stream(non_blocking=True):
        assert np.array_equal(model.transform(by_line), expected)


def test_copies_run_beside_the_kernels_through_a_few_fixed_slots(emulator, monkeypatch):
    cube, model = scene(64, 20, 3).cube, gpucube.NNLS(ENDMEMBERS, backend="cupy", n_jobs=3)
    expected, sizes, allocate = model.transform(cube), [], emulator.cuda.alloc_pinned_memory
    monkeypatch.setattr("gpucube.backends.cupy.link._SMALLEST_SLOT", 1)
    monkeypatch.setattr(
        emulator.cuda, "alloc_pinned_memory", lambda n: sizes.append(n) or allocate(n)
    )
    with emulator.cuda.Stream() as stream:
        found = model.set_params(memory_limit="300kB").transform(cube)
    copies = [entry for entry in stream._log if entry[0] in ("upload", "download")]
    assert np.array_equal(found, expected)
    assert stream._log.count("copy aside") == len(copies) > 5 * len(sizes)
    assert "wait" not in stream._log
    assert sum(sizes) < 300_000 / 8


@pytest.mark.parametrize("left_out", range(3))
def test_the_stand_in_notices_a_missing_wait_between_streams(emulator, left_out, monkeypatch):
    model = gpucube.NNLS(ENDMEMBERS, backend="cupy")
    expected, calls, wait = (
        model.transform(CUBE),
        itertools.count(),
        emulator.cuda.Stream.wait_event,
    )
    monkeypatch.setattr(
        emulator.cuda.Stream, "wait_event", lambda *two: next(calls) == left_out or wait(*two)
    )
    with pytest.raises((RuntimeError, AssertionError)):
        assert np.array_equal(model.transform(CUBE), expected)


def test_a_resident_transform_runs_on_the_current_stream_and_never_waits(emulator):
    resident = emulator.asarray(CUBE)
    with emulator.cuda.Stream() as stream:
        gpucube.NNLS(ENDMEMBERS, backend="cupy").unmix(resident)
    assert "pivot<float, 1>" in stream._log
    assert "wait" not in stream._log


def test_pixels_cross_the_link_once_in_their_stored_dtype(emulator):
    stored = (scene(64, 20, 3).cube * 1e4).astype("u2")
    with emulator.cuda.Stream() as stream:
        gpucube.VCA(3, random_state=0, backend="cupy").fit_transform(stored)
    assert stored.nbytes <= traffic(stream, "upload") < 1.05 * stored.nbytes


@pytest.mark.parametrize("limit", [None, 200_000])
def test_a_cube_larger_than_the_device_streams(cupy, device_memory, limit, monkeypatch):
    cube = scene(100, 40, 3).cube
    before = memory.usage.peak = memory.usage.now
    monkeypatch.setattr(settings, "device_bytes", before + cube.nbytes // 2)
    monkeypatch.setattr("gpucube.backends.cupy.backend._tile_bytes", lambda _: cube.nbytes // 32)
    found = gpucube.VCA(3, random_state=0, backend="cupy", memory_limit=limit).fit_transform(cube)
    assert_close(found, gpucube.VCA(3, random_state=0).fit_transform(cube), 1e-3)
    band_sized = 3 * 8 * 65 * 64
    assert limit is None or memory.usage.peak - before <= limit + band_sized


def test_k_means_waits_once_for_each_pass_and_keeps_its_labels_on_the_device(emulator):
    resident, model = emulator.asarray(CUBE), gpucube.KMeans(3, init=ENDMEMBERS, backend="cupy")
    waits = []
    for limit in (None, "60kB"):
        with emulator.cuda.Stream() as stream:
            labels = model.set_params(memory_limit=limit).fit_predict(resident)
        waits.append(stream._log.count("wait"))
    assert stream._log.count("assign<float>") > 5 * (model.n_iter_ + 1)
    assert waits[1] <= waits[0] + 2
    assert isinstance(labels, emulator.ndarray)
    assert np.array_equal(labels.get(), model.predict(resident).get())


def test_the_pool_gives_an_uploaded_cube_back(cupy, monkeypatch):
    pool, cube = cupy.get_default_memory_pool(), scene(100 if EMULATED else 600, 40, 3).cube
    gc.collect(), pool.free_all_blocks()
    monkeypatch.setattr("gpucube.backends.cupy.backend._MOST_IDLE", cube.nbytes // 2)
    before = pool.total_bytes()
    gpucube.KMeans(3, random_state=0, tol=1, backend="cupy").fit(cube)
    assert pool.total_bytes() - before < cube.nbytes / 2


def test_frames_are_computed_on_the_device_that_they_were_prepared_on(emulator, monkeypatch):
    run = gpucube.prepare(gpucube.NNLS(ENDMEMBERS, backend="cupy"), CUBE.shape, "f4")
    with emulator.cuda.Stream() as stream:
        monkeypatch.setattr(emulator.cuda.Device, "__enter__", lambda _: stream._log.append("in"))
        run(CUBE)
    assert stream._log[0] == "in"
