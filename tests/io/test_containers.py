"""HDF5, NetCDF, Zarr, MATLAB 7.3, FITS and GeoTIFF, as their own libraries write them."""

import sys
import tracemalloc

import numpy as np
import pytest

import gpucube
from gpucube import lazy
from tests import support
from tests.io.samples import AXIS, IMAGE, WRITERS, labelled, write_mat73, write_tiff
from tests.support import module


@pytest.mark.parametrize("kind", WRITERS)
def test_values_axis_and_slices(tmp_path, kind):
    cube = gpucube.open(WRITERS[kind](tmp_path, IMAGE))
    np.testing.assert_array_equal(cube, IMAGE)
    np.testing.assert_allclose(cube.wavelengths, AXIS)
    for key in [np.s_[3:17:4, ::-2, 1:5], np.s_[5], np.s_[:, 7, [4, 0]], np.s_[2, 3], np.s_[4:4]]:
        np.testing.assert_array_equal(cube[key], IMAGE[key])


@pytest.mark.parametrize("kind", WRITERS)
def test_fits_equal_those_in_memory(tmp_path, kind, backend):
    """The signal is in the last band, and so in the last chunk."""
    image = IMAGE.copy()
    image[..., -1] *= 50
    path, options = WRITERS[kind](tmp_path, image), {"backend": backend, "memory_limit": 30_000}
    expected = gpucube.PCA(2).fit_transform(image)
    support.assert_close(gpucube.PCA(2, **options).fit_transform(path), expected, 1e-4)
    support.assert_close(
        gpucube.PCA(2, backend=backend).fit_transform([path, path])[1], expected, 1e-4
    )


@pytest.mark.parametrize("kind", WRITERS)
def test_on_dask(tmp_path, kind):
    support.need_dask()
    cube = gpucube.open(WRITERS[kind](tmp_path, IMAGE), chunks=7)
    assert cube.blocks.numblocks != (1, 1, 1)
    np.testing.assert_array_equal(cube, IMAGE)
    np.testing.assert_array_equal(gpucube.open(cube.paths[0], chunks="auto")[3, 2:9], IMAGE[3, 2:9])


class Counting:
    """A chunked array that counts how often it decompresses each chunk."""

    def __init__(self, values, chunks):
        self._values, self.chunks, self.shape, self.dtype = (
            values,
            chunks,
            values.shape,
            values.dtype,
        )
        self.counts = np.zeros([-(-n // c) for n, c in zip(values.shape, chunks, strict=True)], int)

    def __getitem__(self, key):
        along = (
            np.ravel(np.arange(n)[k]) // c
            for n, k, c in zip(self.shape, key, self.chunks, strict=True)
        )
        self.counts[np.ix_(*map(np.unique, along))] += 1
        return self._values[key].copy()


@pytest.mark.parametrize("chunks", [(256, 300, 1), (64, 64, 32), (100, 300, 32)])
@pytest.mark.parametrize("method", ["pca", "nnls", "kmeans"])
def test_each_chunk_is_decompressed_once(chunks, method, monkeypatch):
    monkeypatch.setattr(lazy, "SLAB_BYTES", 1 << 20)
    monkeypatch.setattr("gpucube.backends.numpy.backend._SMALLEST_TILE", 1 << 20)  # within a slab
    table, endmembers, _ = support.mixture(256 * 300, 32, 3, 30)
    array = Counting(table.reshape(256, 300, 32), chunks)
    model = support.six_methods(endmembers)[method]
    found = model.transform(array) if method == "nnls" else model.fit_transform(array)
    support.assert_close(found.reshape(len(table), -1), model.transform(table), 1e-4)
    assert array.counts.max() == 1


@pytest.mark.parametrize("chunks", [(2, 200, 500, 1), (1, 32, 32, 50), (1, 200, 200, 7)])
def test_chunks_beyond_the_limit_are_still_read_once(chunks):
    values = np.random.default_rng(0).random((2, 200, 500, 50), np.float32)
    gpucube.PCA(2).fit(np.asfortranarray(values[0]))
    gpucube.PCA(2).fit(values[0])
    tracemalloc.start()
    found = gpucube.PCA(2, memory_limit="16MB").fit(array := Counting(values, chunks))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (peak < 16e6, array.counts.max()) == (True, 1)
    support.assert_close(found.mean_, values.mean(axis=(0, 1, 2), dtype=float))


def h5(tmp_path, **arrays):
    with module("h5py").File(tmp_path / "a.h5", "w") as file:
        for name, values in arrays.items():
            file[name.replace("__", "/")] = values
    return tmp_path / "a.h5"


def test_what_is_ambiguous_asks(tmp_path):
    path = h5(tmp_path, scan__raw=IMAGE, scan__white=IMAGE + 1, mask=IMAGE[..., 0])
    with pytest.raises(
        gpucube.FormatError, match=r"variable= among scan/raw \(20 x 30 x 6\), scan"
    ):
        gpucube.open(path)
    for name in ("white", "/scan/white"):
        np.testing.assert_array_equal(gpucube.open(path, variable=name), IMAGE + 1)
    for arrays in (
        {"data": IMAGE[:, :20].T},
        {"data": IMAGE[:6]},
        {"data": IMAGE[:6], "wavelength": AXIS},
    ):
        with pytest.raises(gpucube.FormatError, match="band_axis="):
            gpucube.open(path := h5(tmp_path, **arrays))
        assert gpucube.open(path, band_axis=0).n_bands == 6


def test_emits_layout(tmp_path):
    bands = {"wavelengths": AXIS, "fwhm": AXIS / 50, "good_wavelengths": [1, 1, 0, 1, 1, 1]}
    arrays = {f"sensor_band_parameters__{name}": values for name, values in bands.items()}
    cube = gpucube.open(h5(tmp_path, reflectance=IMAGE, location__lat=IMAGE[..., 0], **arrays))
    for found, expected in zip(
        (cube.wavelengths, cube.fwhm, cube.good_bands), bands.values(), strict=True
    ):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC", 2, 3])
@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_packed_values_and_fill_values(tmp_path, form, dtype):
    array = labelled(IMAGE).where(labelled(IMAGE) > 5)
    array.encoding = {"dtype": dtype, "scale_factor": 0.5, "add_offset": 3.0, "_FillValue": -99}
    if isinstance(form, str):
        module("netCDF4")
        array.to_netcdf(path := tmp_path / "a.nc", format=form)
    else:
        array.to_zarr(path := tmp_path / "a.zarr", zarr_format=form, consolidated=False)
    np.testing.assert_array_equal(gpucube.open(path), np.where(IMAGE > 5, IMAGE, np.nan))


def test_two_fill_values(tmp_path):
    with module("h5py").File(tmp_path / "a.h5", "w") as file:
        file["data"] = IMAGE
        file["data"].attrs.update({"_FillValue": 1, "missing_value": 2})
    expected = np.where(np.isin(IMAGE, (1, 2)), np.nan, IMAGE)
    np.testing.assert_array_equal(gpucube.open(tmp_path / "a.h5"), expected)


@pytest.mark.parametrize("chunks", [None, True])
def test_a_matlab_73_matrix_with_its_grid(tmp_path, chunks):
    matrix = IMAGE.reshape(600, 6, order="F").T
    path = write_mat73(tmp_path / "a.mat", chunks, V=matrix, nRow=[[20]], nCol=[[30]])
    np.testing.assert_array_equal(gpucube.open(path), IMAGE)
    support.assert_close(
        gpucube.PCA(2).fit_transform(path), gpucube.PCA(2).fit_transform(IMAGE), 1e-4
    )


def test_fits_with_stokes_blanks_and_extensions(tmp_path):
    fits = module("astropy.io.fits")
    stored = IMAGE.astype("i2").transpose(2, 0, 1)[:, None]
    cards = {
        "CTYPE3": "STOKES",
        "CTYPE4": "FREQ",
        "CUNIT4": "GHz",
        "CRVAL4": 110,
        "CDELT4": -0.5,
        "CRPIX4": 2,
    }
    unit = fits.ImageHDU(stored, fits.Header(cards), "DATA")
    unit.header.update({"BSCALE": 2, "BZERO": 1, "BLANK": 3})
    fits.HDUList([fits.PrimaryHDU(), unit, fits.ImageHDU(stored, name="STAT")]).writeto(
        path := tmp_path / "a.fits"
    )
    with pytest.raises(gpucube.FormatError, match="variable= among DATA"):
        gpucube.open(path)
    cube = gpucube.open(path, variable="data")
    np.testing.assert_array_equal(cube, np.where(IMAGE == 3, np.nan, 2 * IMAGE + 1))
    np.testing.assert_allclose(cube.wavelengths, 110.5 - 0.5 * np.arange(6))
    assert cube.wavelength_units == "GHz"
    with pytest.raises(gpucube.FormatError, match="band_axis="):
        gpucube.open(path, variable="2")
    assert gpucube.open(path, variable="STAT", band_axis=0).shape == IMAGE.shape


def test_a_geotiffs_mask(tmp_path):
    path, valid = write_tiff(tmp_path / "a.tif", IMAGE), IMAGE[..., 0] > 9
    with module("rasterio").open(path, "r+") as file:
        file.write_mask(valid)
    np.testing.assert_array_equal(gpucube.open(path), np.where(valid[..., None], IMAGE, np.nan))


def test_a_stack_of_tiff_pages_is_not_read_as_its_first(tmp_path):
    pages = [module("PIL.Image").fromarray(band) for band in IMAGE.T.copy()]
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    with pytest.raises(gpucube.FormatError, match="6 pages"):
        gpucube.open(tmp_path / "a.tif")


@pytest.mark.parametrize("kind", ["h5", "zarr", "tif", "fits", "npz", "bands"])
def test_an_absurd_size_is_refused(tmp_path, kind):
    path, shape = tmp_path / f"a.{kind}", (10**8, 10**8, 200)
    if kind in ("h5", "bands"):
        with module("h5py").File(path := tmp_path / "a.h5", "w") as file:
            file.create_dataset(
                "a", shape if kind == "h5" else (2, 3, 10**10), "f4", chunks=(1, 1, 8)
            )
    elif kind == "zarr":
        module("zarr").create_array(path, shape=shape, chunks=(8, 8, 8), dtype="f4")
    elif kind == "tif":
        sizes = {
            "height": 10**7,
            "width": 10**7,
            "count": 200,
            "dtype": "float32",
            "sparse_ok": True,
        }
        tiles = {"tiled": True, "blockxsize": 2048, "blockysize": 2048, "bigtiff": "yes"}
        place = {"transform": module("rasterio").Affine(2, 0, 0, 0, -2, 0)}
        module("rasterio").open(
            path, "w", "GTiff", **sizes | {"height": 10**6, "width": 10**6}, **tiles, **place
        ).close()
    elif kind == "fits":
        text = WRITERS["fits"](tmp_path, IMAGE).read_bytes()
        path.write_bytes(
            text.replace(b"NAXIS1  =" + b"30".rjust(21), b"NAXIS1  =" + b"30000000".rjust(21))
        )
    else:
        with (
            __import__("zipfile").ZipFile(path, "w") as archive,
            archive.open("a.npy", "w") as file,
        ):
            np.lib.format.write_array_header_1_0(
                file, {"descr": "<f4", "fortran_order": False, "shape": shape}
            )
    with pytest.raises(gpucube.FormatError, match=r"its header describes|more than \d+ bands"):
        gpucube.open(path)


@pytest.mark.parametrize(
    ("suffix", "name", "extra"),
    [
        ("h5", "h5py", "hdf5"),
        ("tif", "rasterio", "geotiff"),
        ("fits", "astropy.io.fits", "fits"),
        ("wdf", "renishawWiRE", "raman"),
        ("spc", "spc_io", "raman"),
        ("zarr", "zarr", "zarr"),
    ],
)
def test_a_missing_library_names_its_extra(tmp_path, monkeypatch, suffix, name, extra):
    monkeypatch.setitem(sys.modules, name, None)
    (tmp_path / f"a.{suffix}").write_bytes(b"0")
    with pytest.raises(gpucube.BackendError, match=f'"{extra}" extra'):
        gpucube.open(tmp_path / f"a.{suffix}")


def test_only_a_near_vector_that_varies_is_the_axis(tmp_path):
    assert gpucube.open(h5(tmp_path, cube=IMAGE, beam__energy=np.full(20, 3.0))).n_bands == 6
    path = h5(tmp_path, a__cube=IMAGE, a__wavelength=AXIS, b__wavelength=np.arange(30.0))
    np.testing.assert_array_equal(gpucube.open(path).wavelengths, AXIS)


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize(
    ("dtype", "attrs"),
    [
        ("i2", {"_Unsigned": "true", "scale_factor": 0.01}),
        ("i2", {"valid_range": np.array([-20000, 20000], "i2")}),
        ("f4", {"valid_min": np.float32(0)}),
        ("i2", {}),
        ("f4", {}),
    ],
)
def test_values_equal_the_netcdf_librarys(tmp_path, form, dtype, attrs):
    with module("netCDF4").Dataset(tmp_path / "a.nc", "w", format=form) as file:
        for name, size in zip(("time", "y", "x", "band"), (1, *IMAGE.shape), strict=True):
            file.createDimension(name, size)
        variable = file.createVariable("a", dtype, ("time", "y", "x", "band"))
        n_written = 20 if "_Unsigned" in attrs else 15
        variable[0, :n_written] = (IMAGE[:n_written] - 50) * 600
        variable.setncatts(attrs)
        expected = variable[0].astype(float).filled(np.nan)
    np.testing.assert_allclose(gpucube.open(tmp_path / "a.nc"), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("cards", "expected"),
    [
        (
            {"CD1_1": 1e-4, "CD2_2": 1e-4, "CUNIT3": "ANGSTROM", "CUNIT1": "pixel"},
            4000 + 2.0 * np.arange(6),
        ),
        ({"CD3_3": 3, "CTYPE1": "RA---TAN"}, 4000 + 3.0 * np.arange(6)),
        ({"CTYPE3": "WAVE-LOG", "CUNIT3": "ANGSTROM"}, 4000 * np.exp(np.arange(6) / 2000)),
        ({"CTYPE3": "WAVE-F2W", "CUNIT3": "nm"}, 4000 / (1 - np.arange(6) / 2000)),
        ({"CRVAL3": 3.6, "CDELT3": 0.01, "DC-FLAG": 1}, 10 ** (3.6 + np.arange(6) / 100)),
    ],
)
def test_fits_axes_and_unsigned_values(tmp_path, cards, expected):
    fits = module("astropy.io.fits")
    header = fits.Header({"CTYPE3": "WAVE", "CRVAL3": 4000, "CDELT3": 2, "CRPIX3": 1} | cards)
    fits.writeto(tmp_path / "a.fits", IMAGE.transpose(2, 0, 1).astype("u2"), header)
    cube = gpucube.open(tmp_path / "a.fits", nodata=0)
    np.testing.assert_array_equal(cube, np.where(IMAGE, IMAGE, np.nan))
    np.testing.assert_allclose(cube.wavelengths, expected)
    assert cube.wavelength_units == cards.get("CUNIT3")


@pytest.mark.parametrize("count", [4, 6])
@pytest.mark.parametrize("is_mask", [True, False])
def test_an_alpha_band_is_a_mask_only_if_it_is_like_one(tmp_path, count, is_mask):
    image, valid = IMAGE[..., :count].astype("u1"), IMAGE[..., :1] > 9
    image[..., -1:] = 255 * valid if is_mask else image[..., -1:]
    with module("rasterio").open(path := write_tiff(tmp_path / "a.tif", image), "r+") as file:
        file.colorinterp = [*file.colorinterp[:-1], module("rasterio.enums").ColorInterp.alpha]
    expected = np.where(valid, image[..., :-1], np.nan) if is_mask else image
    np.testing.assert_array_equal(gpucube.open(path), expected)
