"""What headers, tags, sidecars and products say of the values and the bands."""

import numpy as np
import pytest

import gpucube
from tests.io.samples import AXIS, IMAGE, labelled, write_tiff
from tests.support import module, write_envi

pytestmark = pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
COUNTS = IMAGE.astype("i2")
WIDTHS = np.arange(10.0, 16)


def listed(values):
    return "{" + ", ".join(map(str, values)) + "}"


@pytest.mark.parametrize(
    ("prefix", "gain", "offset", "factor", "expected"),
    [
        ("data", 1, -10, 100, (COUNTS - 10) / 100),
        ("data", 2, 5, 100, (2 * COUNTS + 5) / 100),
        ("data", 0.01, -0.1, 100, COUNTS / 100 - 0.1),
        ("data reflectance", 0.02, -0.1, 1, COUNTS / 50 - 0.1),
    ],
)
def test_envis_gains_offsets_and_scale_factor(tmp_path, prefix, gain, offset, factor, expected):
    extra = f"{prefix} gain values = {listed([gain] * 6)}\nreflectance scale factor = {factor}\n"
    extra += f"{prefix} offset values = {listed([offset] * 6)}"
    found = gpucube.open(write_envi(tmp_path / "a", COUNTS, extra=extra))
    np.testing.assert_allclose(found, expected, 0, 1e-6)


@pytest.mark.parametrize(
    ("form", "units"), [("{} nm", "nm"), ("Band 1 ({} Nanometers)", "Nanometers"), ("{}", None)]
)
def test_wavelengths_in_band_names(tmp_path, form, units):
    names = [form.format(wavelength) for wavelength in AXIS]
    array = module("xarray").DataArray(IMAGE, dims=("y", "x", "band"))
    for cube in (
        gpucube.open(write_envi(tmp_path / "a", IMAGE, extra=f"band names = {listed(names)}")),
        gpucube.Cube(array.assign_coords(band=names)),
        gpucube.Cube(array.assign_attrs(long_name=tuple(names))),
    ):
        assert (cube.wavelengths.tolist(), cube.wavelength_units) == (AXIS.tolist(), units)


@pytest.mark.parametrize("numbers", [[1, 2, 3, 4, 5, 7], [301, 112, 745, 200, 101, 530]])
def test_numbers_of_bands_or_samples_are_no_wavelengths(tmp_path, numbers):
    header = write_envi(tmp_path / "a", IMAGE, extra=f"band names = {listed(numbers)}")
    assert gpucube.open(header).wavelengths is None


def test_envis_pixel_size_gives_positions(tmp_path):
    header = write_envi(tmp_path / "a", IMAGE, extra="pixel size = {2, 1e+01, units=Meters}")
    expected = {"y": 10 * np.arange(20), "x": 2 * np.arange(30)}
    np.testing.assert_equal(gpucube.open(header).coordinates, expected)


@pytest.mark.parametrize(("units", "size"), [("Nanometers", 1), ("Micrometers", 1000)])
def test_gdals_copy_of_an_envi_file(tmp_path, units, size):
    extra = f"wavelength = {listed(AXIS / size)}\nfwhm = {listed(WIDTHS / size)}\n"
    write_envi(tmp_path / "a", COUNTS, extra=f"{extra}wavelength units = {units}\n")
    module("rasterio.shutil").copy(tmp_path / "a.img", tmp_path / "b.tif", driver="GTiff")
    cube = gpucube.open(tmp_path / "b.tif")
    np.testing.assert_allclose([cube.wavelengths, cube.fwhm], [AXIS / size, WIDTHS / size])


def test_envis_entries_among_a_tiffs_tags(tmp_path):
    with module("rasterio").open(path := write_tiff(tmp_path / "a.tif", COUNTS), "r+") as file:
        file.update_tags(ns="ENVI", fwhm=listed(WIDTHS), bbl="{1, 0}", reflectance_scale_factor=4)
    cube = gpucube.open(path)
    assert (cube.fwhm.tolist(), cube.good_bands.all()) == (WIDTHS.tolist(), True)
    assert np.array_equal(cube, COUNTS / 4)


@pytest.mark.parametrize("name", ["a.hdr", "a.tif.hdr"])
def test_a_header_beside_a_tiff(tmp_path, name):
    extra = f"file type = TIFF\nfwhm = {listed(WIDTHS)}\nbbl = {{1, 0, 1, 1, 1, 1}}\n"
    extra += "data ignore value = 7\nreflectance scale factor = 4\n"
    header = write_envi(tmp_path / "b", COUNTS, extra=extra).rename(tmp_path / name)
    for path in (write_tiff(tmp_path / "a.tif", COUNTS), header):
        cube = gpucube.open(path)
        np.testing.assert_array_equal(cube, np.where(COUNTS == 7, np.nan, COUNTS / 4))
        assert (cube.fwhm.tolist(), cube.good_bands.sum()) == (WIDTHS.tolist(), 5)
        assert set(cube.paths) == {header, tmp_path / "a.tif"}


def test_another_files_header_is_not_the_tiffs(tmp_path):
    write_envi(tmp_path / "a", COUNTS + 1, extra="reflectance scale factor = 4")
    assert np.array_equal(gpucube.open(write_tiff(tmp_path / "a.tif", COUNTS)), COUNTS)
    assert np.array_equal(gpucube.open(tmp_path / "a.hdr"), (COUNTS + 1) / 4)


def place_of_result(cube, path):
    gpucube.PCA(2).fit_transform(cube, out=path)
    with module("rasterio").open(path) as file:
        return file.transform[:6], file.crs.to_epsg()


def test_neon(tmp_path):
    with module("h5py").File(tmp_path / "a.h5", "w") as file:
        group = file.create_group("SJER/Reflectance")
        group.attrs["Band_Window_1_Nanometers"] = [490, 510]
        group["Reflectance_Data"] = COUNTS
        group["Reflectance_Data"].attrs.update(Scale_Factor=100.0, Data_Ignore_Value=7.0)
        group["Metadata/Ancillary_Imagery/Weather_Quality_Indicator"] = COUNTS[..., :3]
        group["Metadata/Spectral_Data/Wavelength"] = AXIS
        entry = "UTM,  1.000,  1.000,  257000.0,  4112000.0,  1.0,  1.0,  11,  North,  WGS-84, 0"
        group["Metadata/Coordinate_System/Map_Info"] = entry
    cube = gpucube.open(tmp_path / "a.h5")
    np.testing.assert_allclose(cube, np.where(COUNTS == 7, np.nan, COUNTS / 100), 1e-6)
    assert cube.good_bands.tolist() == (AXIS != 500).tolist()
    assert place_of_result(cube[5:], tmp_path / "a.tif") == ((1, 0, 257000, 0, -1, 4111995), 32611)


def test_prisma(tmp_path):
    with module("h5py").File(tmp_path / "a.he5", "w") as file:
        for name in ("VNIR_Cube", "VNIR_PIXEL_L2_ERR_MATRIX"):
            file[f"HDFEOS/SWATHS/PRS_L2D_HCO/Data Fields/{name}"] = COUNTS.transpose(0, 2, 1)
        file.attrs.update(List_Cw_Vnir=[0, *AXIS[1:]], List_Fwhm_Vnir=WIDTHS, Epsg_Code=32733)
        file.attrs.update(L2ScaleVnirMin=0.25, L2ScaleVnirMax=0.75)
        file.attrs.update(Product_ULcorner_easting=500015, Product_LRcorner_easting=500885)
        file.attrs.update(Product_ULcorner_northing=7000585, Product_LRcorner_northing=7000015)
    cube = gpucube.open(tmp_path / "a.he5")
    np.testing.assert_allclose(cube, 0.25 + COUNTS * 0.5 / 65535, 1e-6)
    assert cube.wavelengths[cube.good_bands].tolist() == AXIS[1:].tolist()
    assert place_of_result(cube, tmp_path / "a.tif") == ((30, 0, 5e5, 0, -30, 7000600), 32733)


@pytest.mark.parametrize("form", ["group", "field", "soft link", "default"])
def test_the_nexus_signal_is_the_cube(tmp_path, form):
    h5py, stack = module("h5py"), IMAGE.transpose(2, 0, 1)
    with h5py.File(tmp_path / "a.nxs", "w") as file:
        file["entry/a_detector/data"] = stack
        group = file.create_group("entry/plot")
        group.attrs.update(NX_class="NXdata", e_indices=[0])
        is_soft, target = form == "soft link", "/entry/a_detector/data"
        group["counts"] = h5py.SoftLink(target) if is_soft else file[target]
        group["errors"], group["e"] = stack / 9, np.arange(375.0, 700, 50)  # the bins' edges
        group["e"].attrs["units"] = "eV"
        group["counts_scaling_factor"], group["counts_offset"] = 2.0, -1.0
        if form == "field":
            group["counts"].attrs["signal"] = 1
        else:
            group.attrs["signal"] = "counts"
        if form == "default":
            file["entry/white/counts"] = stack + 1
            file["entry/white"].attrs["signal"] = "counts"
            file.attrs["default"], file["entry"].attrs["default"] = "entry", "plot"
    cube = gpucube.open(tmp_path / "a.nxs")
    assert np.array_equal(cube, (IMAGE - 1) * 2)
    assert (cube.wavelengths.tolist(), cube.wavelength_units) == (AXIS.tolist(), "eV")


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_a_projection_that_cf_gives_only_by_its_parameters(tmp_path, form):
    module("netCDF4")
    system = {"grid_mapping_name": "transverse_mercator", "longitude_of_central_meridian": 15.0}
    system |= {"scale_factor_at_central_meridian": 0.9996, "false_easting": 5e5}
    array = labelled(IMAGE).assign_coords(
        y=("y", 5e6 - np.arange(20.0), {"standard_name": "projection_y_coordinate", "units": "m"}),
        x=("x", 4e5 + np.arange(30.0), {"standard_name": "projection_x_coordinate", "units": "m"}),
        crs=((), 0, system),
    )
    array.assign_attrs(grid_mapping="crs").to_netcdf(tmp_path / "a.nc", format=form)
    gpucube.PCA(2).fit_transform(tmp_path / "a.nc", out=tmp_path / "a.tif")
    with module("rasterio").open(tmp_path / "a.tif") as file:
        assert (file.xy(0, 0), file.crs.to_dict()["zone"]) == ((4e5, 5e6), 33)


def test_cfs_ancillary_variables_are_not_the_cube(tmp_path):
    with module("h5py").File(tmp_path / "a.nc", "w") as file:
        file["flags"], file["radiance"] = COUNTS * 0, IMAGE
        file["radiance"].attrs["ancillary_variables"] = "flags"
    assert np.array_equal(gpucube.open(tmp_path / "a.nc"), IMAGE)


@pytest.mark.parametrize(
    ("cards", "units"),
    [
        ({"CTYPE3": "FREQ", "CRVAL3": 1e9, "CDELT3": 2, "PC003003": 1e5}, "Hz"),
        ({"CTYPE3": "FREQ", "CRVAL3": 1e9, "CD003003": 1e5}, "Hz"),
        ({"CTYPE3": "FREQ", "CRVAL3": 1e9, "CDELT3": 2, "PC03_03": 1e5, "CD3_3": 7}, "Hz"),
        ({"CTYPE3": "VRAD", "CDELT3": 500, "CRPIX3": 3}, "m/s"),
        ({"CTYPE3": "WAVE", "CRVAL3": 5e-7, "CDELT3": 1e-9}, "m"),
        ({"CTYPE3": "FELO-HEL", "CRVAL3": 2e7, "CDELT3": -1e6}, "m/s"),
        ({"CTYPE3": "VOPT-F2W", "CRVAL3": 2e7, "CDELT3": -1e6, "RESTFRQ": 0}, "m/s"),
    ],
)
@pytest.mark.filterwarnings("ignore:::astropy")
def test_old_and_default_fits_keywords_mean_what_wcslib_reads(tmp_path, cards, units):
    fits = module("astropy.io.fits")
    fits.writeto(tmp_path / "a.fits", IMAGE.transpose(2, 0, 1), fits.Header(cards))
    world = module("astropy.wcs").WCS(fits.Header(cards | {"RESTFRQ": 1.42e9}))
    cube = gpucube.open(tmp_path / "a.fits")
    np.testing.assert_allclose(cube.wavelengths, world.wcs_pix2world(0, 0, range(6), 0)[2], 1e-9)
    assert cube.wavelength_units == units


def test_linear_fits_axes_are_positions(tmp_path):
    fits, cards = module("astropy.io.fits"), {"CDELT1": 2, "CRVAL2": 5, "CTYPE3": "WAVE"}
    fits.writeto(tmp_path / "a.fits", IMAGE.transpose(2, 0, 1), fits.Header(cards))
    expected = {"y": 6 + np.arange(20), "x": 2 + 2 * np.arange(30)}
    np.testing.assert_equal(gpucube.open(tmp_path / "a.fits").coordinates, expected)
