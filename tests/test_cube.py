import pickle

import numpy as np
import pytest
from sklearn.base import clone

import gpucube
from gpucube import Cube
from gpucube.layout import boxes

VALUES = np.arange(4 * 5 * 6, dtype=np.int16).reshape(4, 5, 6)


class Chunked:
    """Reads like an HDF5 dataset: only ascending slices, and it counts what it hands out."""

    def __init__(self, array):
        self._array, self.shape, self.dtype = array, array.shape, array.dtype
        self.chunks, self.largest_read = (2,) * array.ndim, 0

    def __getitem__(self, key):
        assert all(not isinstance(part, slice) or (part.step or 1) > 0 for part in key)
        self.largest_read = max(self.largest_read, self._array[key].size)
        return self._array[key].copy()


def test_boxes_cover_any_run_in_order():
    rng = np.random.default_rng(0)
    for _ in range(200):
        shape = tuple(rng.integers(1, 5, rng.integers(1, 5)).tolist())
        numbers = np.arange(np.prod(shape)).reshape(shape)
        start, stop = np.sort(rng.choice(numbers.size + 1, 2, replace=False))
        covered = [numbers[box].ravel() for box in boxes(shape, range(start, stop))]
        assert np.concatenate(covered).tolist() == list(range(start, stop))
        assert len(covered) < 2 * len(shape)


def test_conversion_applies_scale_nodata_and_mask_and_keeps_bad_bands():
    valid, good = VALUES[..., 0] != 30, np.arange(6) != 2
    found = np.asarray(Cube(VALUES, nodata=7, valid=valid, good_bands=good, scale=0.5, offset=1))
    expected = np.where((VALUES != 7) & valid[..., None], VALUES * 0.5 + 1, np.nan)
    assert found.dtype == np.float32
    np.testing.assert_array_equal(found, expected)


def test_nodata_is_rounded_as_the_values_were():
    assert np.isnan(Cube(np.full((1, 1), -3.4e38, "f4"), nodata=-3.4e38)).all()
    assert np.isnan(Cube(np.full((1, 1), -9999, "f2"), nodata=-9999)).all()
    assert not np.isnan(Cube(np.full((1, 1), 55537, "u2"), nodata=-9999)).any()


@pytest.mark.parametrize("wrap", [np.asarray, Chunked])
@pytest.mark.parametrize(
    "key",
    [
        1,
        np.s_[1:3],
        np.s_[::-1, 3],
        np.s_[..., 1::2],
        np.s_[:, 1:, [4, 0]],
        np.s_[2, -1],
        np.s_[..., -2],
    ],
    ids=str,
)
def test_slicing_matches_numpy(wrap, key):
    stored = wrap(np.ascontiguousarray(VALUES.transpose(2, 0, 1)))
    cube = Cube(
        stored, np.arange(6), valid=VALUES[..., 0] != 36, band_axis=0, scale=np.arange(1, 7)
    )
    part = cube[key]
    assert getattr(stored, "largest_read", 0) == 0 or isinstance(part, np.ndarray)
    np.testing.assert_array_equal(part, np.asarray(cube)[key])
    if isinstance(part, Cube):
        assert np.array_equal(part.wavelengths + 1, part.scale)
        np.testing.assert_array_equal(part[..., ::-1], np.asarray(cube)[key][..., ::-1])


@pytest.mark.parametrize(
    ("model", "call"),
    [
        (gpucube.PCA(2), "fit_transform"),
        (gpucube.MCRALS(init=np.eye(2, 20, 18), tol=0.1), "fit_transform"),
        (gpucube.HDBSCAN(0.1, 5, n_components=2, max_samples=200, random_state=0), "fit_predict"),
    ],
    ids=["pca", "mcr", "hdbscan"],
)
def test_a_cube_chunked_along_its_bands_is_read_in_tiles(backend, model, call):
    values = np.random.default_rng(0).normal(size=(20, 30, 40)).astype("f4")
    values[-2, :12] += 40
    values[-1, :, :25] += 25
    stored, tiled = Chunked(values), clone(model).set_params(backend=backend, memory_limit="200kB")
    found = getattr(tiled, call)(Cube(stored, band_axis=0))
    expected = getattr(clone(model), call)(values.transpose(1, 2, 0))
    assert np.ptp(expected) >= 3
    np.testing.assert_allclose(found, expected, atol=1e-2)
    assert stored.largest_read < values.size / 3


def test_only_the_whole_image_keeps_its_place_on_the_map():
    cube = Cube(VALUES, georeference={"map info": "UTM, 1, 1"})
    assert cube[..., 1:].georeference == cube.georeference
    assert cube[1:].georeference is None


def test_a_cube_of_a_cube_inherits_and_pickles():
    cube = pickle.loads(
        pickle.dumps(Cube(Cube(VALUES, range(6), nodata=3), good_bands=[1] * 5 + [0]))
    )
    assert (cube.nodata, cube.wavelengths[-1], cube.good_bands.sum()) == (3, 5, 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wavelengths": [1, 2]}, r"wavelengths has shape \(2,\)"),
        ({"valid": np.ones((5, 4), bool)}, r"needs \(4, 5\)"),
        ({"good_bands": range(6)}, "mask of True and False"),
        ({"band_axis": 3}, "no axis 3"),
    ],
)
def test_metadata_must_fit(options, message):
    with pytest.raises(gpucube.InputError, match=message):
        Cube(VALUES, **options)


def test_what_a_cube_masks_stays_masked():
    first = Cube(VALUES, valid=VALUES[..., 0] > 0, good_bands=np.arange(6) > 0)
    second = Cube(first, valid=VALUES[..., 0] < 114, good_bands=np.arange(6) < 5)
    assert (second.valid.sum(), second.good_bands.sum(), first.good_bands.sum()) == (18, 4, 5)
