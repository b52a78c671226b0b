"""Saved models come back whole, on any backend, or not at all."""

import contextlib
import dataclasses
import json
import zipfile

import numpy as np
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpucube
from gpucube import Constraints, Cube
from gpucube.backends import to_host
from gpucube.engine import saving
from gpucube.synthetic import scene
from tests import support
from tests.support import SIX, assert_same_result, result_of, six_methods

VALUES, ENDMEMBERS, AMOUNTS = scene(20, 12, 3, 35)
CUBE = Cube(VALUES, np.arange(12.0), good_bands=np.arange(12) != 4, wavelength_units="<µm>")
RELEASED = sorted((support.ROOT / "tests/pipelines/released").glob("version*"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def assert_alike(found, expected):
    if hasattr(expected, "dtype") and not isinstance(expected, np.dtype):
        assert isinstance(found, np.generic) == isinstance(expected, np.generic)
        np.testing.assert_array_equal(found, to_host(expected), strict=True)
        return
    assert type(found) is type(expected)
    if isinstance(expected, np.random.RandomState):
        assert_alike(found.get_state(), expected.get_state())
    elif isinstance(expected, BaseEstimator) or dataclasses.is_dataclass(expected):
        assert_alike(vars(found), vars(expected))
    elif isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected:
            assert_alike(found[key], expected[key])
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair)
    else:
        np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("name", SIX)
def test_a_model_comes_back_whole_and_runs_on_the_other_backend(backend, cupy, name, path):
    model = six_methods(ENDMEMBERS, backend=backend)[name]
    model.fit(CUBE if backend == "numpy" else CUBE.with_values(cupy.asarray(VALUES))).save(path)
    assert_alike(gpucube.load(path), model)
    other = gpucube.load(path, backend="cupy" if backend == "numpy" else "numpy")
    assert other.backend != backend == other.backend_
    assert_same_result(result_of(other, CUBE), result_of(model, CUBE))
    with np.load(path, allow_pickle=False) as arrays:
        assert np.array_equal(arrays["good_bands_"], model.good_bands_)


@pytest.mark.parametrize(
    "model",
    [
        gpucube.PCA(0.9, whiten=np.True_, memory_limit="1GB"),
        gpucube.VCA(np.int64(3), random_state=np.random.RandomState(1)),
        gpucube.KMeans(3, init=ENDMEMBERS.tolist()),
        gpucube.HDBSCAN(9, max_samples=99, cluster_selection_epsilon=np.inf),
        gpucube.MCRALS(
            3,
            concentrations=Constraints(closure=(0, 1, 2)),
            spectra=Constraints(known={1: ENDMEMBERS[1]}, non_negative=[0, 2]),
            presence=np.ones((2, 3), bool),
            tol=0.1,
        ),
    ],
    ids=lambda model: type(model).__name__,
)
def test_any_parameters_before_and_after_a_fit_to_a_list(model, path):
    for saved in (model, clone(model).fit([CUBE[:5], CUBE[5:]])):
        saved.save(path, overwrite=True)
        assert_alike(gpucube.load(path), saved)


def test_a_loaded_model_can_go_on(path):
    gpucube.PCA(2).fit(CUBE[:9]).save(path)
    more = gpucube.load(path).partial_fit(CUBE[9:])
    support.assert_close(more.components_, gpucube.PCA(2).fit(CUBE).components_, 1e-4)
    model = gpucube.HDBSCAN(5).fit(CUBE)
    model.save(path, overwrite=True)
    assert_alike(*(m.reselect(CUBE, min_cluster_size=30) for m in (gpucube.load(path), model)))


def test_pipelines(path, tmp_path):
    inner = make_pipeline(gpucube.PCA(3), "passthrough")
    chain = gpucube.Pipeline([("reduce", inner), ("group", gpucube.KMeans(3, random_state=0))])
    chain.fit(CUBE).save(path)
    loaded = gpucube.load(path, backend="numpy")
    assert np.array_equal(loaded.predict(CUBE), chain.predict(CUBE))
    assert loaded[0][0].backend == loaded["group"].backend == "numpy"
    gpucube.save(inner, tmp_path / "inner.npz")
    assert np.array_equal(
        gpucube.load(tmp_path / "inner.npz").transform(CUBE), inner.transform(CUBE)
    )


class Own(gpucube.PCA):
    pass


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (make_pipeline(StandardScaler(), gpucube.PCA()), "is a StandardScaler"),
        (
            gpucube.MCRALS(spectra=Constraints(function=abs)),
            "spectra.function is a Python function",
        ),
        (Own(), "The model is a Own"),
        (gpucube.NNLS(np.array([[object()]])), "endmembers is a ndarray"),
    ],
)
def test_what_would_need_a_pickle_is_refused(model, message, path):
    with pytest.raises(gpucube.InputError, match=message):
        gpucube.save(model, path)
    assert not list(path.parent.iterdir())


def test_a_model_is_replaced_only_on_request(path):
    gpucube.PCA(1).save(path)
    with pytest.raises(gpucube.OutputExistsError):
        gpucube.PCA(2).save(path)
    assert gpucube.load(path).n_components == 1


def test_any_damage_is_refused_or_harmless(path):
    model = gpucube.PCA(2).fit(CUBE)
    model.save(path)
    whole, rng, n_refused = path.read_bytes(), np.random.default_rng(0), 0
    for trial in range(300):
        damaged, at = bytearray(whole), rng.integers(len(whole))
        damaged[at] ^= 1 << rng.integers(8)
        path.write_bytes(damaged if trial % 5 else whole[:at])
        try:
            assert_alike(gpucube.load(path), model)
        except gpucube.FormatError:
            n_refused += 1
    assert n_refused > 200


def rewritten(path, change, **members):
    with zipfile.ZipFile(path) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    change(tree := json.loads(contents["model.json"]))
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (contents | {"model.json": json.dumps(tree)} | members).items():
            archive.writestr(name, content)


@pytest.mark.parametrize(
    "change",
    [
        lambda tree: tree.update(version=saving.VERSION + 1),
        lambda tree: tree["model"].update({"class": "MNF"}),
        lambda tree: tree["model"]["parameters"].update(novel=1),
    ],
)
def test_a_newer_file_asks_for_an_upgrade(path, change):
    gpucube.PCA(2).save(path)
    rewritten(path, change)
    with pytest.raises(gpucube.FormatError, match="upgrade gpucube"):
        gpucube.load(path)


def test_no_pickle_is_read(path, tmp_path):
    gpucube.NNLS(ENDMEMBERS).save(path)
    np.save(tmp_path / "objects.npy", np.array([print]))
    rewritten(path, len, **{"endmembers.npy": (tmp_path / "objects.npy").read_bytes()})
    np.savez(tmp_path / "plain.npz", a=1)
    for name in ("model.npz", "objects.npy", "plain.npz"):
        with pytest.raises(gpucube.FormatError, match="is no model"):
            gpucube.load(tmp_path / name)


# What a released file may lack.
OPTIONAL = {"._usual_size", ".n_spikes_", ".line_heights_", "._subspace", ".noise_"}


def fields(value, place=""):
    if isinstance(value, BaseEstimator) or dataclasses.is_dataclass(value):
        return {f for name, part in vars(value).items() for f in fields(part, f"{place}.{name}")}
    return {place}


def later_models():
    made = gpucube.preprocessing
    return support.more_methods() | {
        "reflectance": made.Reflectance(np.full(12, 2.0), 0.1),
        "crop": made.Crop((2, 9)),
        "resample": made.Resample([6.5, 8.5]),
        "despike": made.Despike(),
        "baseline": made.Baseline(),
        "savgol": made.SavitzkyGolay(3, 1),
        "normalize": made.Normalize(),
    }


@pytest.mark.parametrize("name", later_models())
def test_released_files_of_the_other_models_open_whole(name):
    """They hold `later_models`, fitted to CUBE. If this fails, they need a migration."""
    folder, model = RELEASED[0] / "more", later_models()[name]
    loaded = gpucube.load(folder / f"{name}.npz")
    assert (
        fields(loaded) | OPTIONAL
        == fields(model.fit(CUBE, support.target_for(model, AMOUNTS))) | OPTIONAL
    )
    with np.load(folder / "results.npz") as results:
        assert_same_result(result_of(loaded, VALUES[::4, ::4]), results[name])


@pytest.mark.parametrize("folder", RELEASED, ids=lambda folder: folder.name)
@pytest.mark.parametrize("name", SIX)
def test_released_files_open_whole(folder, name, backend):
    """They hold `six_methods`, fitted to CUBE. If this fails, they need a migration."""
    loaded = gpucube.load(folder / f"{name}.npz", backend=backend)
    assert fields(loaded) | OPTIONAL == fields(six_methods(ENDMEMBERS)[name].fit(CUBE)) | OPTIONAL
    with np.load(folder / "results.npz") as results:
        assert_same_result(result_of(loaded, results["cube"]), results[name])


def lies(value):
    """Other sizes for an array or a count."""
    if isinstance(value, np.ndarray) and value.ndim:
        return [np.delete(value, 0, axis) for axis in range(value.ndim)]
    return [10**9]


@pytest.mark.parametrize(
    "path", sorted((support.ROOT / "tests/pipelines/released").rglob("*.npz")), ids=lambda p: p.stem
)
def test_a_model_whose_sizes_disagree_is_refused_or_unharmed(path, tmp_path):
    """Unharmed, because some attributes only describe the fit."""
    if path.stem == "results":
        return
    model = gpucube.load(path, backend="numpy")
    cube = support.mixture(64, 12, 3, 30)[0].reshape(8, 8, 12)
    expected = support.result_of(model, cube)
    for name, value in list(vars(model).items()):
        is_size = isinstance(value, np.ndarray) or (type(value) is int and "n_" in name)
        for lie in lies(value) if is_size and "_" in (name[0], name[-1]) and np.size(value) else ():
            setattr(model, name, lie)
            model.save(tmp_path / "m.npz", overwrite=True)
            with contextlib.suppress(gpucube.GpucubeError):
                found = support.result_of(gpucube.load(tmp_path / "m.npz"), cube)
                np.testing.assert_array_equal(found, expected, name)
        setattr(model, name, value)
