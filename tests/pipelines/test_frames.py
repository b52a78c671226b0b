"""`prepare` gives what `predict` and `transform` give, without their planning."""

import tracemalloc

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import gpucube
from gpucube.preprocessing import Baseline, Normalize, Reflectance, SavitzkyGolay
from gpucube.synthetic import scene
from tests import support
from tests.support import SIX, assert_same_result, result_of

VALUES, ENDMEMBERS, AMOUNTS = scene(40, 24, 3, 40)
WHITE = np.random.default_rng(0).uniform(2e4, 3e4, (40, 24))
FRAMES = (VALUES.clip(0) * WHITE).astype("u2")
FRAMES[1, 3, 4] = 65535


def fitted(method, backend):
    last = support.six_methods(Normalize().transform(ENDMEMBERS), backend=backend)[method]
    steps = Reflectance(WHITE, backend=backend), Normalize(backend=backend), last
    return make_pipeline(*steps).fit(FRAMES[::4])


@pytest.mark.parametrize("method", SIX)
@pytest.mark.parametrize("band_axis", [-1, 0])
def test_it_equals_the_model(method, backend, band_axis):
    model = fitted(method, backend)
    frames = FRAMES if band_axis else FRAMES.transpose(0, 2, 1).copy()
    run = gpucube.prepare(model, frames.shape[1:], "u2", band_axis)
    out = np.empty((6, *run.shape), run.dtype)
    kept = run(frames[0])
    for frame, row in zip(frames, out, strict=False):
        assert run(frame, out=row) is row
    assert_same_result(out, result_of(model, FRAMES[:6]))
    np.testing.assert_array_equal(kept, out[0])


def test_images_other_models_and_other_arrays():
    classes = AMOUNTS.argmax(axis=-1)
    model = make_pipeline(gpucube.PCA(2), LogisticRegression(alpha=0.01)).fit(
        VALUES.reshape(-1, 24), classes.ravel()
    )
    run = gpucube.prepare(model, (40, 24, 40), ">f4", 1, nodata=0)
    assert_same_result(run(VALUES.transpose(0, 2, 1).astype(">f4")), gpucube.apply(model, VALUES))
    wide = gpucube.HDBSCAN(50, 5, cluster_selection_method="leaf").fit(VALUES.astype("f8"))
    tensor = support.module("torch").tensor(VALUES)
    assert_same_result(
        gpucube.prepare(wide, VALUES.shape, "f4")(tensor).numpy(), wide.predict(VALUES)
    )


@pytest.mark.parametrize("order", "CF")
def test_a_frame_allocates_nothing_large(order):
    frame = np.array(np.tile(FRAMES[0], (200, 4)), order=order)
    steps = Reflectance(np.tile(WHITE, (200, 4))), SavitzkyGolay(), Baseline("snip"), Normalize()
    run = gpucube.prepare(
        make_pipeline(*steps, gpucube.NNLS(np.tile(ENDMEMBERS, 4))), frame.shape, "u2"
    )
    out = run(frame)
    tracemalloc.start()
    run(frame, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * len(frame) + 20_000


@pytest.mark.parametrize("method", [method for method in SIX if method != "hdbscan"])
def test_device_frames_never_wait_for_the_host(emulator, method):
    model = fitted(method, "cupy")
    run, frame = gpucube.prepare(model, (40, 24), "u2"), emulator.asarray(FRAMES[1])
    out, log = emulator.empty(run.shape, run.dtype), emulator.cuda.get_current_stream()._log
    log.clear()
    run(frame, out=out)
    assert log
    assert all(isinstance(entry, str) and entry != "wait" for entry in log)
    np.testing.assert_array_equal(out.get(), run(FRAMES[1]))


def test_other_frames_and_places_are_refused():
    run, frame = gpucube.prepare(gpucube.NNLS(np.eye(24)), (40, 24), "f4"), VALUES[0]
    for given, out, message in [
        (frame[1:], None, "prepared for"),
        (FRAMES[0], None, "prepared for"),
        (np.ma.array(frame), None, "plain array"),
        (frame.tolist(), None, "plain array"),
        (frame, np.empty((40, 24)), "float32"),
        (frame, np.empty((24, 40), "f4").T, "contiguous"),
        (frame, frame, "shares memory"),
    ]:
        with pytest.raises(gpucube.InputError, match=message):
            run(given, out=out)
    with pytest.raises(gpucube.InputError, match="features"):
        gpucube.prepare(gpucube.NNLS(np.eye(24)), (24, 40), "f4")
