"""The CPU reads band-major pixels where they lie, and gets the bits that a table gives."""

import numpy as np
import pytest

import gpucube
from gpucube import Cube
from gpucube.backends.numpy.lines import Lines
from gpucube.engine.budget import Plan
from gpucube.engine.opening import open_spectra
from tests import support
from tests.emulator import memory, settings


def results(cube, endmembers):
    pca, kmeans = gpucube.PCA(9).fit(cube), gpucube.KMeans(3, init=endmembers, tol=0).fit(cube)
    yield from (pca.components_, pca.transform(cube), kmeans.labels_, kmeans.cluster_centers_)
    yield from (kmeans.transform(cube), kmeans.predict(cube))
    yield from gpucube.NNLS(endmembers).unmix(cube)
    yield gpucube.MCRALS(init=endmembers, tol=0.05).fit(cube).components_
    yield gpucube.HDBSCAN(20, 3, n_components=None).fit(cube).cluster_centers_


@pytest.mark.parametrize("seed", range(16))
def test_any_width_tile_and_direction(seed, monkeypatch):
    support.need_emulator()
    rng, dtype = np.random.default_rng(seed), ["f4", "u2", "f8", "u1"][seed % 4]
    width, n_bands, tile = rng.integers(16, 50), rng.integers(16, 50), int(rng.integers(5, 300))
    table, endmembers, _ = support.mixture(9 * width, n_bands, 3, 30, seed)
    values, endmembers = (table.reshape(9, width, -1).clip(0) * 200).astype(dtype), endmembers * 200
    axes = (0, 2, 1) if seed % 3 else (2, 0, 1)
    monkeypatch.setattr(settings, "guard_front", seed % 8 > 3)  # reading past either end kills
    flip = np.s_[:: rng.choice([1, -1]), :, :: rng.choice([1, -1])]
    stored = memory.copy_of(values[flip].transpose(axes)).transpose(np.argsort(axes))[flip]
    options = {"valid": rng.random((9, width)) > 0.1, "nodata": 77} if seed > 7 else {}
    monkeypatch.setattr("gpucube.engine.budget.Budget.plan", lambda *_: Plan(tile, 2))
    monkeypatch.setattr("gpucube.engine.spectra.Spectra.keep", lambda _: None)
    with open_spectra(stored) as pixels:
        assert isinstance(pixels.tile(range(9), as_table=False).values, Lines)
    both = (results(Cube(array, **options), endmembers) for array in (stored, values))
    for found, expected in zip(*both, strict=True):
        np.testing.assert_array_equal(found, expected)
