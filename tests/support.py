"""What many tests share."""

import importlib.util
import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.linear_model import LogisticRegression

import gpucube
from gpucube import Constraints, Cube
from gpucube.synthetic import match_spectra
from tests.emulator import has_gpu, kernel

ROOT = Path(__file__).parents[1]
REAL_CUPY = importlib.util.find_spec("cupy_backends") is not None
LAYOUTS = {
    "bsq": lambda a: np.ascontiguousarray(a.transpose(2, 0, 1)).transpose(1, 2, 0),
    "bil": lambda a: np.ascontiguousarray(a.transpose(0, 2, 1)).transpose(0, 2, 1),
    "fortran": np.asfortranarray,
    "reversed": lambda a: a[::-1, :, ::-1].copy()[::-1, :, ::-1],
    "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    "unaligned": lambda a: np.frombuffer(b"." + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
}


EMULATED = not (REAL_CUPY and has_gpu())


def need(available, reason):
    """Skip without something that a machine may lack. In CI, nothing may be lacking."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def need_emulator():
    need(kernel.AVAILABLE, "the CUDA emulator needs Linux and g++")


def data(name):
    folder = os.environ.get("GPUCUBE_TEST_DATA")
    need(folder, "set GPUCUBE_TEST_DATA to the folder of real data")
    return Path(folder, name)


def reference_scene(name):
    """A real cube and its authors' endmembers."""
    cube, truth = {
        "samson": ("samson/Samson.mat", "samson/Samson_GT.mat"),
        "jasper": ("jasper_ridge/jasperRidge2_R198.mat", "jasper_ridge/Jasper_GT.mat"),
    }[name]
    return gpucube.open(data(cube)), scipy.io.loadmat(data(truth))["M"].T


def indian_pines():
    names = "Indian_pines_corrected.npy", "Indian_pines_gt.npy"
    return (np.load(data(f"indian_pines/{name}")) for name in names)


def raman_table(name):
    return np.genfromtxt(data(f"raman_tables/{name}.csv.xz"), delimiter=",", skip_header=1)[:, :-3]


def module(name):
    """An optional library."""
    if name == "h5py" and sys.version_info >= (3, 15) and not importlib.util.find_spec(name):
        pytest.skip("h5py has no build for this Python")
    need(importlib.util.find_spec(name.partition(".")[0]), f"needs {name}")
    with warnings.catch_warnings(action="ignore"):
        return importlib.import_module(name)


def is_slow(backend):
    """Whether to run the small twin of a large case."""
    return backend == "cupy" and EMULATED


def mixture(n_pixels, n_bands, n_materials, snr_db=None, seed=0, alpha=0.3, dtype=np.float32):
    """A table of mixed spectra whose first rows are pure; with its endmembers and abundances."""
    rng = np.random.default_rng(seed)
    walks = np.cumsum(rng.normal(size=(n_materials, n_bands)), axis=1) / np.sqrt(n_bands)
    endmembers = 0.5 + 0.4 * np.sin(2 * walks + rng.uniform(0, 6, (n_materials, 1)))
    abundances = rng.dirichlet(np.full(n_materials, alpha), n_pixels)
    abundances[:n_materials] = np.eye(n_materials)
    return noisy(abundances @ endmembers, snr_db, rng).astype(dtype), endmembers, abundances


def noisy(pixels, snr_db, rng):
    if snr_db is None:
        return pixels
    return pixels + rng.normal(size=pixels.shape) * np.sqrt(
        np.mean(pixels**2) / 10 ** (snr_db / 10)
    )


def angles(found, truth):
    return match_spectra(found, truth)[1]


def assert_close(found, expected, tolerance=1e-5, floor=0):
    """Agree within a share of the largest value, with NaN in the same places."""
    expected = np.asarray(expected, np.float64)
    scale = np.max(np.abs(expected), initial=0, where=~np.isnan(expected))
    assert np.shape(found) == expected.shape
    np.testing.assert_allclose(found, expected, rtol=0, atol=max(tolerance * scale, floor))


def write_envi(path, cube, interleave="bip", offset=0, extra="", suffix=".img"):
    """Write an ENVI file without gpucube's help, and return its header."""
    codes = {"u1": 1, "i2": 2, "i4": 3, "f4": 4, "f8": 5, "u2": 12, "u4": 13, "i8": 14, "u8": 15}
    axes = {"bsq": (2, 0, 1), "bil": (0, 2, 1), "bip": (0, 1, 2)}[interleave]
    path.with_suffix(suffix).write_bytes(b"\xff" * offset + cube.transpose(axes).tobytes())
    lines, samples, bands = cube.shape
    path.with_suffix(".hdr").write_text(
        f"ENVI\nsamples = {samples}\nlines = {lines}\nbands = {bands}\n"
        f"header offset = {offset}\ndata type = {codes[cube.dtype.str[1:]]}\n"
        f"interleave = {interleave}\nbyte order = {int(cube.dtype.str[0] == '>')}\n{extra}",
        "utf-8",
    )
    return path.with_suffix(".hdr")


def six_methods(endmembers, **options):
    """One model of each kind, for a cube of these materials."""
    count = len(endmembers)
    return {
        "pca": gpucube.PCA(count - 1, **options),
        "vca": gpucube.VCA(count, random_state=0, **options),
        "nnls": gpucube.NNLS(endmembers, sum_to_one=True, **options),
        "kmeans": gpucube.KMeans(count, random_state=0, tol=0.01, **options),
        "hdbscan": gpucube.HDBSCAN(
            0.05, 5, cluster_selection_method="leaf", n_components=count - 1, **options
        ),
        "mcr": gpucube.MCRALS(init=endmembers, tol=0.1, **options),
    }


SIX = list(six_methods(np.eye(2)))


def more_methods(**options):
    """The other estimators, with settings that are quick on a small cube of three materials."""
    seeded = {"random_state": 0, **options}
    return {
        "endmembers": gpucube.Endmembers(3, method="typical", **seeded),
        "mnf": gpucube.MNF(2, **options),
        "sparse": gpucube.SparsePCA(2, tol=1e-6, **options),
        "ica": gpucube.ICA(2, **seeded),
        "groups": gpucube.BandGroups(3, axis="ica", **options),
        "gaussians": gpucube.GaussianBasis(4, **options),
        "quadtree": gpucube.QuadtreeSegmenter(3, tol=0.5, **seeded),
        "som": gpucube.SOM((3, 2), n_epochs=4, **options),
        "tree": gpucube.HierarchicalClustering(3, max_exact=1, n_micro_clusters=8, **seeded),
        "rx": gpucube.RX(**options),
        "nearest": gpucube.NearestMean(bounds=2.5, **options),
        "lda": gpucube.LDA(shrinkage="auto", **options),
        "qda": gpucube.QDA(shrinkage=None, **options),
        "pls": gpucube.PLS(2, **options),
        "pcr": gpucube.PCR(**options),
        "curve": gpucube.LatentCurveDensity(4, smoothness=0.2, n_points=8, tol=0.5, **options),
    }


MORE = list(more_methods())


def target_for(model, amounts):
    """The `y` that a model takes, from a scene's abundances."""
    if is_classifier(model):
        return amounts.argmax(axis=-1)
    return amounts[..., :2] if is_regressor(model) else None


def result_of(model, cube, **options):
    return (model.predict if hasattr(model, "predict") else model.transform)(cube, **options)


def every_step(cube, endmembers, amounts, backend):
    """Between them, these calls run all the steps that there are."""
    options = {"backend": backend, "n_jobs": 1}
    values, models = np.asarray(cube), six_methods(endmembers, **options)
    for model in models.values():
        result_of(model.fit(cube), cube)
    pca, kmeans, hdbscan = (models[name] for name in ("pca", "kmeans", "hdbscan"))
    pca.score(cube), pca.inverse_transform(pca.transform(cube)), models["nnls"].unmix(cube)
    kmeans.transform(cube), kmeans.score(cube), hdbscan.predict(cube, fill_noise=True)
    gpucube.KMeans(3, init=endmembers * [[1], [1], [99]], tol=1, **options).fit(
        cube, None, amounts[..., 0]
    )
    clone(hdbscan).set_params(max_samples=200, n_components=None).fit(cube)
    gpucube.VCA(3, method="classic", **options).fit(values - values.mean(axis=(0, 1)))
    flawed = values.copy()
    flawed[0, :3], flawed[1, 0, 5] = 0, 99
    clone(models["vca"]).fit(flawed)
    flawed[1:], flawed[..., 0] = np.nan, np.nan
    clone(models["nnls"]).fit(flawed)
    known = np.where(amounts[..., :1] > 0.5, amounts, np.nan)
    for rules in (
        Constraints(normalize="max"),
        Constraints([0], closure=True, known=known / known.sum(axis=2, keepdims=True)),
    ):
        clone(models["mcr"]).set_params(concentrations=rules, max_iter=1).fit_transform(cube)
    made = gpucube.preprocessing
    for step in (
        made.Reflectance(2 + values[0], absorbance=True, **options),
        made.Crop(**options),
        made.SavitzkyGolay(**options),
        made.Normalize(**options),
        made.Despike(**options),
        made.Baseline(max_rounds=1, **options),
    ):
        step.transform(Cube(cube, good_bands=np.arange(20) != 3), out=np.empty_like(values))
    gpucube.PCA(2, **options).fit(step.transform(Cube(cube))[..., 2:])
    more = more_methods(**options)
    for model in more.values():
        result_of(model.fit(cube, target_for(model, amounts)), cube)
    more["mnf"].denoise(cube), more["mnf"].residual(cube), more["sparse"].path(cube, [0.1])
    more["nearest"].transform(cube), more["qda"].predict_log_proba(cube)
    more["curve"].transform(cube), more["curve"].score_samples(cube)
    more["ica"].set_params(fun="exp", tol=1).fit(cube)
    classifier = LogisticRegression().fit(endmembers, range(3))
    gpucube.apply(classifier, cube, **options)
    gpucube.apply(gpucube.Pipeline([("a", pca), ("b", gpucube.NNLS(np.eye(2)))]), cube)


def assert_same_result(found, expected):
    """Equal up to rounding, which may flip a near-tie between labels."""
    found, expected = np.asarray(found), np.asarray(expected)
    if expected.dtype.kind == "f":
        return assert_close(found, expected, 3e-4)
    assert found.shape == expected.shape
    assert np.array_equal(found == -2, expected == -2)
    assert np.mean(found != expected) < 0.002
    assert len(np.unique(expected[expected >= 0])) > 1


def need_dask():
    need(importlib.util.find_spec("distributed"), "needs Dask and its distributed scheduler")
