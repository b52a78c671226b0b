"""A no-data value that a header has rounded still finds its pixels."""

import numpy as np
import pytest

import gpucube
from tests import support
from tests.io.samples import IMAGE, write_tiff
from tests.support import module

LOWEST = float(np.finfo("f4").min)
CASES = [
    ("f4", LOWEST, "-3.40282e+38"),
    ("f4", LOWEST, "-3.4e+38"),
    ("f4", -3.40282e38, "-3.40282e+38"),
    (">f4", -LOWEST, "3.403e+38"),
    ("f4", np.finfo("f4").tiny, "1.17549e-38"),
    ("f8", LOWEST, "-3.40282e+38"),
    ("f8", np.finfo("f8").min, "-1.79769e+308"),
    ("f8", 15 << 119, "9.96921e+36"),
    ("f8", np.float32(-9999.9), "-9999.9"),
    ("i4", -(2**31), "-2.14748e+09"),
    ("u4", 2**32 - 1, "4.29497e+09"),
]


def filled(dtype, fill):
    image, expected = IMAGE.astype(dtype), IMAGE.copy()
    image[13, 7], expected[13, 7] = fill, np.nan
    return image, expected


@pytest.mark.parametrize(("dtype", "fill", "printed"), CASES)
def test_one_fill_pixel_is_found(tmp_path, dtype, fill, printed):
    image, expected = filled(dtype, fill)
    header = support.write_envi(tmp_path / "a", image, extra=f"data ignore value = {printed}")
    for cube in (gpucube.open(header), gpucube.Cube(image, nodata=float(printed))):
        np.testing.assert_array_equal(cube, expected)
        np.testing.assert_array_equal(cube.physical(image), expected)


def test_fits_leave_it_out(tmp_path, backend):
    image, expected = filled("f4", LOWEST)
    cube, right = gpucube.Cube(image, nodata=-3.40282e38), gpucube.PCA(2).fit_transform(expected)
    xp = module("cupy") if backend == "cupy" else np
    for given in (cube, gpucube.Cube(xp.asarray(image), nodata=-3.40282e38)):
        found = gpucube.PCA(2, backend=backend).fit_transform(given)
        support.assert_close(found if given is cube or xp is np else found.get(), right, 1e-4)
    for other in (cube, expected):
        support.assert_close(gpucube.PCA(2).fit_transform([cube, other])[0], right, 1e-4)
    assert image[13, 7, 0] == LOWEST


def test_on_dask():
    support.need_dask()
    image, expected = filled("f4", LOWEST)
    cube = gpucube.Cube(module("dask.array").from_array(image, 8), nodata=-3.40282e38)
    support.assert_close(gpucube.PCA(2).fit(cube).mean_, np.nanmean(expected, axis=(0, 1)))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_tolerance_is_gdals(tmp_path, dtype):
    image = np.zeros((1, 7, 1), dtype)
    image[0, :, 0] = -999.9 * (1 + np.array([-1e-5, -7e-7, -3e-7, 0, 3e-7, 7e-7, 1e-5]))
    with module("rasterio").open(path := write_tiff(tmp_path / "a.tif", image, nodata=-999.9)) as f:
        missing = f.read_masks(1) == 0
    assert missing.sum() == 3
    np.testing.assert_array_equal(np.isnan(gpucube.open(path))[..., 0], missing)


@pytest.mark.parametrize("more", [{}, {"missing_value": -1}])
def test_attributes(tmp_path, more):
    image, expected = filled("f4", LOWEST)
    with module("h5py").File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", data=image).attrs.update({"_FillValue": -3.40282e38, **more})
    np.testing.assert_array_equal(gpucube.open(tmp_path / "a.h5"), expected)
