"""One rule says where the bands are in an array of unnamed axes, whatever its format."""

import numpy as np
import pytest
import scipy.io

import gpucube
from gpucube.synthetic import scene
from tests import support
from tests.io.samples import write_mat73
from tests.support import module

CUBE, SPECTRA, _ = scene(48, 30, 4, seed=2)


def saved(folder, kind, array, **vectors):
    path = folder / f"a.{kind}"
    if kind == "npy":
        np.save(path, array)
    elif kind == "npz":
        np.savez(path, cube=array, **vectors)
    elif kind == "mat":
        scipy.io.savemat(path, {"cube": array, **vectors})
    elif kind == "73.mat":
        write_mat73(path, None, cube=array, **{name: [v] for name, v in vectors.items()})
    elif kind == "zarr":
        module("zarr").create_array(path, data=array, overwrite=True)
    else:
        with module("h5py").File(path, "w") as file:
            file.create_dataset("cube", data=array, chunks=True)
            file.attrs.update(vectors)
    return path


@pytest.mark.parametrize("kind", ["npy", "npz", "mat", "73.mat", "h5", "zarr"])
@pytest.mark.parametrize("shape", [(48, 48), (41, 48), (30, 48), (48, 30), (30, 30)])
def test_bands_that_are_not_last_are_never_taken_to_be(tmp_path, kind, shape):
    image = CUBE[: shape[0], : shape[1]]
    assert np.array_equal(gpucube.open(saved(tmp_path, kind, image)), image)
    for axis in (0, 1):
        path = saved(tmp_path, kind, np.moveaxis(image, -1, axis))
        with pytest.raises(gpucube.FormatError, match=f"pass band_axis={axis} or"):
            gpucube.open(path)
        assert np.array_equal(gpucube.open(path, band_axis=axis), image)


@pytest.mark.parametrize("kind", ["npy", "mat", "73.mat", "h5"])
@pytest.mark.parametrize("table", [SPECTRA, CUBE.reshape(-1, 30)], ids=["few", "pixels"])
def test_nor_are_those_of_a_table(tmp_path, kind, table):
    assert np.array_equal(gpucube.open(saved(tmp_path, kind, table)), table)
    with pytest.raises(gpucube.FormatError, match="band_axis=0"):
        gpucube.open(saved(tmp_path, kind, table.T))


@pytest.mark.parametrize("kind", ["npz", "mat", "73.mat", "h5"])
def test_a_vector_of_any_usual_name_settles_it(tmp_path, kind):
    axis = np.arange(400.0, 700, 10)
    cube = gpucube.open(saved(tmp_path, kind, CUBE.transpose(2, 0, 1), wl=axis, fwhm=axis / 50))
    assert np.array_equal(cube, CUBE)
    np.testing.assert_allclose([cube.wavelengths, cube.fwhm], [axis, axis / 50], 1e-6)


def test_where_the_values_show_nothing_the_shape_must_agree(tmp_path):
    noise = np.random.default_rng(0).random
    for shape in [(20, 30, 6), (20, 20, 300), (12, 13, 10), (2, 10, 12, 5)]:
        assert gpucube.open(saved(tmp_path, "npy", noise(shape))).shape == shape
    for shape in [(6, 20, 20), (20, 6, 20), (4, 50, 60), (200, 50, 60)]:
        with pytest.raises(gpucube.FormatError, match="say it with band_axis="):
            gpucube.open(saved(tmp_path, "npy", noise(shape)))


def test_fills_stripes_and_labels_mislead_nothing(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.01, (40, 40, 30))
    arrays = [
        np.pad(CUBE, ((20, 0), (0, 0), (0, 0)), constant_values=fill)
        for fill in (np.nan, -9999, np.finfo("f4").min)
    ]
    arrays += [SPECTRA[np.arange(40) // 10] + noise, np.zeros((5, 6, 7)), 1e-25 * CUBE[:20]]
    for array in [*arrays, np.tile(np.arange(30) % 3, (40, 1))]:
        assert gpucube.open(saved(tmp_path, "npy", array)).shape == array.shape


@pytest.mark.parametrize(
    "name",
    [
        "samson/Samson.mat",
        "indian_pines/Indian_pines_corrected.npy",
        "envi/corn-kernel-hyperspectral.hdr",
        "envi/toy.hdr",
        "renishaw/renishaw_test_map2.wdf",
        "raman_tables/map.txt",
    ],
)
def test_real_cubes(tmp_path, name):
    image = np.asarray(gpucube.open(support.data(name)))[:-3]
    assert gpucube.open(saved(tmp_path, "npy", image)).shape == image.shape
    for axis in (0, 1):
        with pytest.raises(gpucube.FormatError, match=f"pass band_axis={axis} or"):
            gpucube.open(saved(tmp_path, "npy", np.moveaxis(image, -1, axis)))
