"""Dask arrays: on a real cluster of processes, and on Dask's threads for the many small cases."""

import gc
import itertools
import json
import os
import pickle
import signal

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.neighbors import KNeighborsClassifier

import gpucube
from gpucube import Constraints, Cube, backends
from gpucube.engine.opening import open_spectra
from gpucube.layout import BlockOrder
from gpucube.synthetic import scene
from tests import support
from tests.support import SIX, assert_close, assert_same_result, result_of, six_methods, write_envi

CUBE, ENDMEMBERS, AMOUNTS = scene(60, 24, 3, 35)
LARGE = scene(160, 24, 3, 35).cube


@pytest.fixture
def da():
    support.need_dask()
    import dask.array

    with dask.config.set(scheduler="synchronous"):
        yield dask.array


@pytest.fixture(scope="module")
def cluster():
    support.need_dask()
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as started:
        yield started


@pytest.fixture
def client(cluster):
    with cluster.get_client() as connected:
        connected.wait_for_workers(2, timeout=60)
        yield connected


@pytest.fixture
def header(tmp_path):
    counts = (LARGE * 1e4).astype(">i2")
    counts[:3] = counts[..., 5] = -9999
    extra = "data ignore value = -9999\nreflectance scale factor = 10000\n"
    return write_envi(tmp_path / "cube", counts, "bsq", 64, extra)


def assert_equal(found, expected):
    np.testing.assert_array_equal(np.asarray(found), np.asarray(expected))


def traffic(client):
    return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())


@pytest.mark.parametrize("name", SIX)
def test_a_cluster_gives_the_local_results(client, header, tmp_path, name):
    local = six_methods(ENDMEMBERS)[name].fit(header)
    cube = gpucube.open(header, chunks=9)
    model = clone(local).fit(cube)
    lazy, expected = result_of(model, cube), result_of(local, header)
    assert (lazy.numblocks[0], lazy.dtype, model.backend_) == (18, expected.dtype, "numpy")
    assert_same_result(lazy.compute(), expected)
    assert_equal(getattr(model, "labels_", lazy), lazy)
    written = result_of(model, cube, out=tmp_path / "result.npy")
    assert_equal(written.stored().reshape(lazy.shape), lazy)


@pytest.mark.parametrize("name", ["pca", "vca", "kmeans", "mcr"])
def test_only_partials_travel(client, tmp_path, name):
    cube, endmembers, _ = scene(400, 64, 3)
    np.save(tmp_path / "a.npy", cube)
    before = traffic(client)
    model = six_methods(endmembers)[name].fit(gpucube.open(tmp_path / "a.npy", chunks=200))
    assert model.n_excluded_ == 0
    assert traffic(client) - before < cube.nbytes / 10  # k-means sends the client a sample


@pytest.mark.parametrize(("name", "after"), [("kmeans", 9), ("vca", 3), ("mcr", 3), ("hdbscan", 1)])
def test_a_worker_may_be_killed_in_mid_fit(client, header, name, after):
    cube, model = gpucube.open(header, chunks=20), six_methods(ENDMEMBERS)[name]
    model.set_params(**({"tol": 0} if name == "kmeans" else {}))
    expected = result_of(clone(model).fit(cube), cube).compute()
    victim, passes = min(client.run(os.getpid).values()), []

    def kill(label, done, total):
        if 0 < done < total and len(passes) == after:
            passes.append(os.kill(victim, signal.SIGKILL))
        passes.extend([label] * (done == total))

    with gpucube.progress(kill):
        model.fit(cube)
    assert None in passes[:-1]
    assert_equal(result_of(model, cube), expected)


def test_a_large_model_serves_many_blocks(client, header):
    model = six_methods(ENDMEMBERS)["hdbscan"].fit(header)
    lazy = model.predict(gpucube.open(header, chunks=4))
    assert len(pickle.dumps(lazy)) < 2 * len(pickle.dumps(model))
    assert sum(key.startswith("gpucube_step") for key in lazy.dask.layers) == 1
    assert_equal(lazy, model.labels_)


@pytest.mark.parametrize("scheduler", ["synchronous", "processes"])
def test_writing_computes_each_block_once(da, scheduler):
    import dask

    reads, model = [], gpucube.NNLS(ENDMEMBERS)
    blocks = da.from_array(CUBE, (1, -1, -1)).map_blocks(
        lambda b: reads.append(1) or b, meta=CUBE[:0]
    )
    with dask.config.set(scheduler=scheduler):
        found = model.transform(blocks / blocks.max(), out=np.empty((60, 60, 3), "f4"))
    assert len(reads) == 60
    assert_close(found, model.transform(CUBE / CUBE.max()))


def test_a_model_outlives_its_cluster(cluster, header, tmp_path):
    with cluster.get_client():
        model = gpucube.KMeans(3, random_state=0).fit(
            Cube(gpucube.open(header, chunks=50), valid=np.ones((160, 160), bool))
        )
    model.save(tmp_path / "model.npz")
    for again in (gpucube.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert_equal(again.labels_, model.predict(header))


def test_errors_of_workers_arrive_as_they_are(client, header):
    cube = gpucube.open(header, chunks="auto")
    with pytest.raises(gpucube.BackendError, match='backend="cupy" with Dask'):
        gpucube.PCA(2, backend="cuml").fit(cube)
    with pytest.raises(gpucube.MemoryLimitError, match="max_samples"):
        gpucube.HDBSCAN(memory_limit="1MB").fit(cube)
    header.unlink()
    with pytest.raises(gpucube.FormatError, match="A worker cannot find"):
        gpucube.PCA(2).fit(cube)


@pytest.mark.parametrize("command", ["analyze --clusters 3 --restarts 1", "hdbscan", "mcr"])
def test_the_command_line_takes_a_scheduler(cluster, tmp_path, command):
    from gpucube.cli import main

    header, address = str(write_envi(tmp_path / "a", CUBE, "bil")), cluster.scheduler_address
    assert main([*command.split(), header, "--out", f"{tmp_path}/fit", "--scheduler", address]) == 0
    summary = json.loads((tmp_path / "fit/summary.json").read_text())
    assert summary["settings"]["scheduler"] == address
    for out, more in (("here", []), ("there", ["--scheduler", address])):
        arguments = f"{tmp_path}/fit/model.npz", header, "--out", f"{tmp_path}/{out}"
        assert main(["apply", *arguments, *more]) == 0
    assert_close(*(np.asarray(gpucube.open(tmp_path / out / "a.hdr")) for out in ("here", "there")))


@pytest.mark.parametrize("name", SIX)
def test_any_chunks_masks_and_backend(da, backend, name):
    values = CUBE[:24, :30].copy() if support.is_slow(backend) else LARGE.copy()
    values[:7, :9], valid = np.nan, np.random.default_rng(0).random(values.shape[:2]) > 0.1
    half = len(values) // 2
    blocks = da.from_array(values.transpose(2, 0, 1), (10, (7, 0, half - 7, half), half))
    cube = Cube(blocks, valid=valid, band_axis=0)
    model = six_methods(ENDMEMBERS, backend=backend)[name]
    expected = result_of(clone(model).fit(Cube(values, valid=valid)), Cube(values, valid=valid))
    assert_same_result(result_of(model.fit(cube), cube), expected)
    assert model.backend_ == backend


def test_transform_computes_nothing(da):
    def fail(block):
        raise AssertionError

    blocks = da.from_array(CUBE, 20).map_blocks(fail, meta=CUBE[:0])
    for model in six_methods(ENDMEMBERS).values():
        assert result_of(model.fit(CUBE), blocks).shape[:2] == (60, 60)
    assert [a.ndim for a in gpucube.NNLS(ENDMEMBERS).unmix(blocks)] == [3, 2]


def test_blocks_on_the_gpu_stay_there(da, cupy):
    blocks = da.from_array(CUBE[:20], (10, -1, -1))
    blocks = blocks.map_blocks(cupy.asarray, meta=np.empty(0, "f4"))
    found = gpucube.PCA(2, backend="cupy").fit_transform(blocks).to_delayed()[1, 0, 0].compute()
    assert_close(found.get(), gpucube.PCA(2).fit_transform(CUBE[:20])[10:], 1e-4)


SPIKED = np.where(np.random.default_rng(0).random(CUBE.shape) < 1e-4, 50, CUBE)
SPIKED[:2] = 0
KNOWN = np.where(np.random.default_rng(0).random((60, 60, 1)) < 0.02, AMOUNTS, np.nan)


@pytest.mark.parametrize(
    ("model", "values", "options"),
    [
        (gpucube.VCA(3, random_state=0), SPIKED, {}),
        (gpucube.VCA(3, method="classic", random_state=0), CUBE, {}),
        (gpucube.PCA(2), CUBE[0, :9], {}),
        (gpucube.PCA(2), np.ma.masked_greater((CUBE * 100).astype("u1"), 90), {}),
        (
            gpucube.PCA(2, memory_limit="200kB"),
            np.where(np.eye(60)[-1, :, None, None], CUBE, np.nan),
            {},
        ),
        (gpucube.KMeans(3, random_state=0), CUBE, {"sample_weight": AMOUNTS[..., 0]}),
        (gpucube.KMeans(3, init=ENDMEMBERS * [[1], [1], [99]]), CUBE, {}),
        (gpucube.KMeans(3, metric="cosine", n_init=2, random_state=0), CUBE.astype("f8"), {}),
        (
            gpucube.HDBSCAN(
                99, 5, cluster_selection_method="leaf", max_samples=900, random_state=0
            ),
            CUBE,
            {},
        ),
        (
            gpucube.MCRALS(3, concentrations=Constraints(known=KNOWN), tol=0.1, random_state=0),
            CUBE,
            {},
        ),
        (
            gpucube.MCRALS(init=ENDMEMBERS, concentrations=Constraints(normalize="max"), tol=0.1),
            CUBE,
            {},
        ),
        (gpucube.MCRALS(initial_concentrations=AMOUNTS, tol=0.1), CUBE, {}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_less_usual_paths(da, model, values, options):
    blocks = da.from_array(values, (*[25] * (values.ndim - 1), -1))
    call = "fit_predict" if hasattr(model, "predict") else "fit_transform"
    expected = getattr(clone(model), call)(values, **options)
    assert_same_result(getattr(model, call)(blocks, **options), expected)


@pytest.mark.parametrize("name", SIX)
def test_a_list_may_mix_dask_and_numpy(da, name):
    counts = (CUBE[:30] * 1e4).astype("i2")
    here = [Cube(counts, scale=1e-4), CUBE[30:]]
    there = [Cube(da.from_array(counts, (8, 40, -1)), scale=1e-4), CUBE[30:]]
    models = [six_methods(ENDMEMBERS)[name].fit(cubes) for cubes in (there, here)]
    assert_same_result(*(result_of(model, CUBE) for model in models))


def test_a_chain_with_scikit_learn_stays_lazy(da):
    table, classes = CUBE.reshape(-1, 24), AMOUNTS.argmax(axis=2).reshape(-1)
    chain = gpucube.Pipeline([("pca", gpucube.PCA(2)), ("knn", KNeighborsClassifier())])
    lazy = gpucube.apply(chain.fit(table, classes), da.from_array(CUBE, 25))
    assert_same_result(lazy.compute(), chain.predict(table).reshape(60, 60))


def test_a_cube_of_blocks_slices_and_converts(da, header):
    cube, plain = gpucube.open(header, chunks=(50, 70)), gpucube.open(header)
    key = np.s_[90:2:-3, 60:80, [7, 2, 9]]
    np.testing.assert_array_equal(cube[key], plain[key])
    assert_close(*(np.asarray(gpucube.PCA(1).fit_transform(c[key])) for c in (cube, plain)), 1e-4)
    with pytest.raises(gpucube.InputError, match="chunks must be"):
        gpucube.open(header, chunks="large")
    with pytest.raises(gpucube.InputError, match="compute_chunk_sizes"):
        gpucube.PCA().fit(cube.blocks[cube.blocks[:, 0, 0] > 0])


@pytest.mark.parametrize("seed", range(5))
def test_block_order_numbers_every_pixel_once(seed):
    rng = np.random.default_rng(seed)
    order = BlockOrder(
        tuple(tuple(rng.integers(1, 5, rng.integers(1, 4))) for _ in range(1 + seed % 3))
    )
    numbers = np.arange(order.starts[-1])
    image = order.image(numbers)
    assert np.array_equal(image[order.coordinates(numbers)], numbers)
    assert np.array_equal(order.numbers(tuple(np.indices(order.shape))), image)
    assert np.array_equal(order.flat(image), numbers)


def test_preprocessing_runs_on_the_workers(client, header):
    made, white = gpucube.preprocessing, np.random.default_rng(0).uniform(1, 2, (160, 24))
    steps = made.Reflectance(white), made.Baseline("snip"), made.Normalize(), gpucube.PCA(2)
    model = gpucube.Pipeline(list(zip("abcd", steps, strict=True)))
    found = clone(model).fit_transform(gpucube.open(header, chunks=(90, 70)))
    assert hasattr(found, "dask")
    assert_close(np.asarray(found), model.fit_transform(header), 1e-4)


@pytest.fixture
def two_workers():
    """In this process, so that they see its CuPy."""
    from distributed import Client

    options = {"processes": False, "dashboard_address": "127.0.0.1:0", "host": "tcp://127.0.0.1"}
    with Client(n_workers=2, threads_per_worker=1, memory_limit=None, **options) as client:
        yield client


@pytest.mark.parametrize("n_devices", [1, 2])
def test_memory_that_workers_share_counts_once(da, two_workers, backend, n_devices, monkeypatch):
    devices = itertools.cycle(range(n_devices))
    monkeypatch.setattr("gpucube.backends.device_key", lambda _: next(devices))
    monkeypatch.setattr(type(backends.select(backend, 1)), "spare_bytes", lambda _: 1000)
    with open_spectra(da.ones((9, 9, 3)), backend) as pixels:
        assert pixels.budget.reserve(pixels, 10**7, 1) == 1000 * n_devices


def test_one_faulty_gpu_puts_the_whole_fit_on_cpus(da, two_workers, verdicts, monkeypatch):
    objections = iter(["the GPU is faulty"])
    monkeypatch.setattr(verdicts, "objection", lambda *_: next(objections, None))
    monkeypatch.setattr("gpucube.backends.cupy.launch.compiled", None)
    with pytest.warns(gpucube.BackendWarning, match="the GPU is faulty"):
        model = gpucube.MNF(2).fit(da.from_array(CUBE, (9, -1, -1)))
    assert model.backend_ == "numpy"


def test_the_pool_gives_resident_blocks_back(da, cupy, monkeypatch):
    pool, cube = cupy.get_default_memory_pool(), scene(100, 40, 3).cube
    gc.collect(), pool.free_all_blocks()
    monkeypatch.setattr("gpucube.backends.cupy.backend._MOST_IDLE", cube.nbytes // 4)
    before, model = pool.total_bytes(), gpucube.KMeans(3, random_state=0, tol=1, backend="cupy")
    model.fit(da.from_array(cube, (10, -1, -1)))
    gc.collect()
    assert pool.total_bytes() - before < cube.nbytes / 2
