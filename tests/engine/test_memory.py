"""Limits hold, steps take what they declare, and a GPU that runs out all the same goes on."""

import gc
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest
from sklearn.base import clone

import gpucube
from gpucube import Cube
from gpucube.engine import pixels
from gpucube.engine.budget import Budget, Plan
from gpucube.synthetic import scene
from tests import support
from tests.emulator import memory, settings
from tests.support import SIX, assert_same_result, every_step, result_of, six_methods, write_envi

pytestmark = pytest.mark.usefixtures("device_memory")


@contextmanager
def peak_bytes(backend):
    """Yield a call that says by how much the backend's memory has grown at most."""
    if backend == "cupy":
        before = memory.usage.peak = memory.usage.now
        yield lambda: memory.usage.peak - before
        return
    tracemalloc.start()
    try:
        yield lambda: tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("stored", ["f4", "u2 by band"])
def test_each_step_stays_within_what_it_declares(backend, stored, monkeypatch):
    side, tile = (48, 1024) if support.is_slow(backend) else (140, 8192)
    values, endmembers, amounts = scene(side, 20, 3)
    cube = values
    if stored != "f4":
        cube = Cube(support.LAYOUTS["bsq"]((values * 1e4).astype("u2")), scale=1e-4)
    every_step(cube[:30, :30], endmembers, amounts[:30, :30], backend)  # compiles
    declared, excess, run_pass = [], {}, pixels.run_pass

    def plan(budget, n_pixels, reading, step, *_):
        declared.append(reading.plus(step))
        return Plan(tile, 1)

    def measured_pass(chosen, budget, label, job, plan, count, **options):
        need = declared[-1]

        def measured(run):
            with peak_bytes(chosen.name) as peak:
                result = job(run)
                over = peak() - need.per_pixel * len(run) - need.fixed
            excess[label] = max(excess.get(label, over), over)
            return result

        return run_pass(chosen, budget, label, measured, plan, count, **options)

    monkeypatch.setattr(Budget, "plan", plan)
    monkeypatch.setattr(pixels, "run_pass", measured_pass)
    every_step(cube, endmembers, amounts, backend)
    small_change = 16_000
    assert {label: over for label, over in excess.items() if over > small_change} == {}
    assert len(excess) > 15


@pytest.mark.parametrize("interleave", ["bsq", "bil", "bip"])
@pytest.mark.parametrize("name", SIX)
def test_a_file_ten_times_the_limit(backend, name, interleave, tmp_path):
    if support.is_slow(backend) and interleave != "bsq" and name in ("kmeans", "hdbscan", "mcr"):
        pytest.skip("slow on the emulator, where the other methods cover this interleave's upload")
    side, bands = (48, 60) if support.is_slow(backend) else (360, 60)
    cube, endmembers, _ = scene(side, bands, 3)
    header, limit = write_envi(tmp_path / "cube", cube, interleave), cube.nbytes // 10
    written, model = (tmp_path / "cube.img").stat(), six_methods(endmembers, backend=backend)[name]
    if name == "hdbscan":
        model.set_params(max_samples=side**2 // 15, random_state=0)
    expected = result_of(model.fit(cube), cube)
    with peak_bytes(backend) as peak:
        model = clone(model).set_params(memory_limit=limit, n_jobs=16).fit(header)
        found = result_of(model, header, out=tmp_path / "out.hdr")
        grown = peak()
    images = {"kmeans": 4, "hdbscan": 20}.get(name, 0) * side**2  # the model's own
    band_sized = 4 * 8 * 65 * 64  # the moments' running sum, and a tile's three tables
    assert grown < limit + (images if backend == "numpy" else band_sized)
    assert_same_result(found.stored().reshape(expected.shape), expected)
    assert (tmp_path / "cube.img").stat().st_mtime_ns == written.st_mtime_ns


@pytest.mark.parametrize("share", [0.3, 1.2])
@pytest.mark.parametrize("name", SIX)
def test_a_gpu_that_has_less_than_it_says_goes_on(cupy, name, share, monkeypatch):
    cube, endmembers, _ = scene(60, 60, 3)
    cube, model = support.LAYOUTS["bil"](cube), six_methods(endmembers, backend="cupy")[name]
    model.set_params(**({"max_samples": 400, "random_state": 0} if name == "hdbscan" else {}))
    expected = result_of(clone(model).set_params(backend="numpy").fit(cube), cube)
    gc.collect()
    monkeypatch.setattr(cupy.cuda.runtime, "memGetInfo", lambda: (8 << 30, 8 << 30))
    monkeypatch.setattr(settings, "device_bytes", memory.usage.now + int(share * cube.nbytes))
    assert_same_result(result_of(model.fit(cube), cube), expected)


@pytest.mark.parametrize("resident", [False, True])
def test_a_tile_that_fails_after_it_moved_its_labels_counts_once(cupy, resident, monkeypatch):
    from gpucube.backends.cupy.backend import CupyBackend

    cube, endmembers, _ = scene(30, 20, 3)
    model = gpucube.KMeans(3, init=endmembers, tol=0, backend="cupy")
    expected, assign, calls = clone(model).fit(cube), CupyBackend.assign, []

    def failing(*arguments):
        calls.append(assign(*arguments))
        if len(calls) in (1, 4):
            raise MemoryError
        return calls[-1]

    monkeypatch.setattr(CupyBackend, "assign", staticmethod(failing))
    model.fit(cupy.asarray(cube) if resident else cube)
    support.assert_close(model.cluster_centers_, expected.cluster_centers_)
    assert model.n_iter_ == expected.n_iter_


@pytest.mark.parametrize("left", [8_000, 100_000])
def test_resident_pixels_give_way_before_tiles_become_tiny(cupy, left, monkeypatch):
    cube, sizes = scene(100, 40, 3).cube, []
    gc.collect()
    monkeypatch.setattr(cupy.cuda.runtime, "memGetInfo", lambda: (8 << 30, 8 << 30))
    monkeypatch.setattr(settings, "device_bytes", memory.usage.now + cube.nbytes + left)
    with gpucube.progress(lambda label, done, _: label == "Projecting" and sizes.append(done)):
        gpucube.PCA(2, backend="cupy").fit_transform(cube)
    assert sizes[1] > 1000


def test_a_gpu_with_no_room_at_all_says_so(cupy, monkeypatch):
    monkeypatch.setattr(settings, "device_bytes", memory.usage.now + 3000)
    with pytest.raises(MemoryError):
        gpucube.NNLS(np.eye(2, 30), backend="cupy").transform(np.ones((900, 30), "f4"))
