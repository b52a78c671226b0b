"""NumPy and MATLAB files."""

import numpy as np
import pytest
import scipy.io

import gpucube
from tests import support

IMAGE = np.arange(20 * 30 * 4, dtype="f4").reshape(20, 30, 4)


def mat(tmp_path, **variables):
    scipy.io.savemat(tmp_path / "a.mat", variables)
    return tmp_path / "a.mat"


def test_npy_with_its_bands_first(tmp_path):
    np.save(tmp_path / "a.npy", IMAGE.transpose(2, 0, 1).astype(">f4"))
    found = gpucube.open(tmp_path / "a.npy", band_axis=0, nodata=5)
    np.testing.assert_array_equal(found, np.where(IMAGE == 5, np.nan, IMAGE))


@pytest.mark.parametrize("bands_first", [True, False])
def test_a_matrix_with_its_grid_in_bytes_is_a_column_major_image(tmp_path, bands_first):
    pixels = IMAGE.reshape(600, 4, order="F")
    grid = {"nRow": np.uint8(20), "nCol": np.uint8(30)}
    path = mat(tmp_path, V=pixels.T if bands_first else pixels, M=np.ones((4, 3)), **grid)
    assert np.array_equal(gpucube.open(path), IMAGE)


def test_the_one_cube_is_chosen_with_its_wavelengths(tmp_path):
    cube = gpucube.open(
        mat(tmp_path, data=IMAGE, labels=IMAGE[..., 0], Wavelength=[4, 5, 6, 7], note="x")
    )
    assert np.array_equal(cube, IMAGE)
    assert cube.wavelengths.tolist() == [4, 5, 6, 7]


def test_several_cubes_need_a_name(tmp_path):
    path = mat(tmp_path, raw=IMAGE, white=IMAGE + 1)
    with pytest.raises(gpucube.FormatError, match=r"variable= among raw \(20 x 30 x 4\), white"):
        gpucube.open(path)
    with pytest.raises(gpucube.FormatError, match="no array named 'dark'"):
        gpucube.open(path, variable="dark")
    assert np.array_equal(gpucube.open(path, variable="white"), IMAGE + 1)


@pytest.mark.parametrize("suffix", [".npy", ".mat", ".tif"])
@pytest.mark.parametrize("share", [0, 0.002, 0.5])
def test_truncated_and_unknown_files(tmp_path, suffix, share):
    np.save(tmp_path / "a.npy", IMAGE)
    whole = (mat(tmp_path, V=IMAGE) if suffix == ".mat" else tmp_path / "a.npy").read_bytes()
    (tmp_path / f"b{suffix}").write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(gpucube.FormatError, match=f"b{suffix}"):
        gpucube.open(tmp_path / f"b{suffix}")


def test_pickled_objects_are_not_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[{}]]))
    with pytest.raises(gpucube.FormatError, match="array of numbers"):
        gpucube.open(tmp_path / "a.npy")


def test_real_files():
    samson = np.asarray(support.reference_scene("samson")[0])
    stored = scipy.io.loadmat(support.data("samson/Samson.mat"))["V"]
    assert np.array_equal(samson[7, 2], stored[:, 2 * 95 + 7])
    assert support.reference_scene("jasper")[0].shape == (100, 100, 198)
    assert gpucube.open(support.data("indian_pines/Indian_pines_corrected.npy")).shape == (
        145,
        145,
        200,
    )


def test_wavelengths_show_which_axis_has_the_bands(tmp_path):
    cube = gpucube.open(mat(tmp_path, data=IMAGE[0].T, wavenumber=[4, 5, 6, 7]))
    assert np.array_equal(cube, IMAGE[0])
