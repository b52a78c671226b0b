"""Every real file opens rightly, or says what to pass."""

import numpy as np
import pytest

import gpucube
from tests.support import data, module

# Options, shape, the axis' ends and units, and the number of pixels that have a spectrum.
FILES = {
    "envi/4_noimage_agg256.hdr": ({}, (8, 8, 9), (1990.2, 2113.6, None), 64),
    "envi/basic_endmember_library.csv": ({}, (5, 224), (365.9, 2495.3, None), 5),
    "envi/gamsberg_field_library": ({}, (27, 2151), (350, 2500, "Nanometers"), 27),
    "cuprite_endmembers/Cuprite_GT_nEnd12.mat": ({}, (12, 224), (0.4, 2.5, None), 12),
    "ftir_collagen/collagen.csv": ({}, (731, 234), (1801.3, 902.6, None), 731),
    "geotiff/enmap_potsdam_tile_128_128.tif": (
        {},
        (32, 32, 224),
        (418.2, 2445.5, "Nanometers"),
        1024,
    ),
    "hdf5/Hyper_Sample.ptir": (
        {"variable": "Measurement_000/Channel_000/Raw_Data"},
        (5, 7, 451),
        (900, 1800, "cm-1"),
        35,
    ),
    "hdf5/small_diamond_nxs.nxs": ({}, (7, 6, 8), (278, 282.2, None), 42),
    "matlab_v73/bundles.mat": ({"band_axis": 0}, (50, 144), None, 50),
    "mcr_als/als2004dataset.MAT": ({"variable": "MATRIX"}, (204, 96), None, 204),
    "mcr_als/carbs.npz": ({"variable": "D"}, (21, 1401), None, 21),
    "radio/l1448_13co.fits": ({}, (105, 105, 53), (2528.2, 5982.2, "m s-1"), 11025),
    "raman_tables/Witec-Map_full.txt": ({}, (5, 5, 1024), (87.7, 2821.3, "rel. 1/cm"), 25),
    "raman_tables/bladder.csv.xz": ({}, (18, 20, 390), (602.2, 1800.8, None), 360),
    "raman_tables/layers.csv.xz": ({}, (165, 3568), (249.3, 3459.6, None), 165),
    "raman_tables/red.csv.xz": ({}, (20, 3567), (249.3, 3458.7, None), 20),
    "raman_tables/map.txt": ({}, (20, 37, 616), (50, 3500, None), 398),
    "renishaw/interrupted_acquisition.wdf": ({}, (4, 4, 1010), (1128.6, -163.7, "cm-1"), 12),
    "renishaw/renishaw_test_map2.wdf": ({}, (20, 20, 1015), (412.4, 326.2, "nm"), 400),
    "spc/Witec-Map.spc": ({}, (25, 1024), (87.7, 2821.3, "cm-1"), 25),
    "spc/sample.spc": ({}, (1, 1024), (187.5, 1956.2, "cm-1"), 1),
    "usgs_library/USGS_1995_Library.mat": (
        {"variable": "datalib", "band_axis": 0},
        (501, 224),
        None,
        501,
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_shape_axis_and_no_data(name):
    options, shape, axis, n_valid = FILES[name]
    for option in options:
        with pytest.raises(gpucube.FormatError, match=f"{option}="):
            gpucube.open(data(name))
    cube = gpucube.open(data(name), **options)
    assert cube.shape == shape
    assert np.isfinite(np.asarray(cube)[..., cube.good_bands]).all(axis=-1).sum() == n_valid
    found = cube.wavelengths
    assert (axis is None) == (found is None)
    assert axis is None or (*found[[0, -1]].round(1), cube.wavelength_units) == axis


def test_no_other_file_gets_more_than_a_message():
    refused = []
    for path in filter(lambda path: path.is_file(), data("").rglob("*")):
        try:
            assert gpucube.open(path).n_pixels
        except gpucube.FormatError as error:
            refused += [] if "variable=" in str(error) or "band_axis=" in str(error) else [path]
    refused = [path.stem for path in refused if path.parent.name != "vendor"]  # unsupported formats
    assert sorted(refused) == ["HySpexNIR", "README", "enmap_berlin", "jasperRidge2_F224", "m_xyxy"]


def test_one_map_in_two_formats():
    text = gpucube.open(data("raman_tables/Witec-Map_full.txt"))
    np.testing.assert_array_equal(gpucube.open(data("spc/Witec-Map.spc"), shape=(5, 5)), text)
    assert text.labels[1, 3].endswith("(3/1)")


def test_each_spectrum_lies_at_its_position():
    rows = np.loadtxt(data("raman_tables/map.txt"), skiprows=1)
    cube = gpucube.open(data("raman_tables/map.txt"))
    at = [np.searchsorted(cube.coordinates[name], rows[:, k]) for name, k in (("y", 1), ("x", 0))]
    np.testing.assert_array_equal(np.asarray(cube)[*at], rows[:, 2:])
    in_order = gpucube.open(data("raman_tables/map.txt"), shape=(20, 20))
    np.testing.assert_array_equal(np.asarray(in_order).reshape(400, -1)[:398], rows[:, 2:])

    path = data("hdf5/Hyper_Sample.ptir")
    with module("h5py").File(path) as file:
        x, y = file["Measurement_001/Position_Indices"][...].T
        cube = gpucube.open(path, variable="Measurement_001/Channel_000/Raw_Data")
        np.testing.assert_array_equal(
            np.asarray(cube)[y, x], file["Measurement_001/Channel_000/Raw_Data"]
        )


@pytest.mark.parametrize("name", ["interrupted_acquisition", "renishaw_test_map2"])
def test_renishaw_maps_equal_the_librarys(name):
    reader = module("renishawWiRE").WDFReader(path := data(f"renishaw/{name}.wdf"))
    reader.close()
    cube = gpucube.open(path)
    table = np.asarray(cube).reshape(cube.n_pixels, -1)
    np.testing.assert_array_equal(table[: reader.count].ravel(), reader.spectra.ravel())
    assert (
        gpucube.KMeans(2, random_state=0).fit_predict(cube) == -2
    ).sum() == reader.capacity - reader.count


def test_the_radio_cube_equals_astropys():
    path = data("radio/l1448_13co.fits")
    np.testing.assert_array_equal(
        gpucube.open(path), np.moveaxis(module("astropy.io.fits").getdata(path), 0, -1)
    )


@pytest.mark.parametrize("is_marked", [True, False])
def test_enmaps_empty_bands_lose_no_pixel(backend, is_marked):
    cube = gpucube.open(path := data("geotiff/enmap_potsdam_tile_128_128.tif"))
    with module("rasterio").open(path) as file:
        expected = file.read(masked=True).filled(np.nan).transpose(1, 2, 0) * 1e-4
    np.testing.assert_allclose(cube, expected, rtol=1e-6)
    pca = gpucube.PCA(3, backend=backend).fit(cube if is_marked else np.asarray(cube))
    assert (np.flatnonzero(~pca.good_bands_).tolist(), pca.n_excluded_) == ([*range(129, 135)], 0)
