"""Results in each format, read back by rasterio, Spectral Python and xarray."""

import sys

import numpy as np
import pytest

import gpucube
from tests import support
from tests.io.samples import AXIS, IMAGE, write_tiff
from tests.support import module

SUFFIXES = [".hdr", ".tif", ".zarr", ".npy"]
NAMES = ["=SUM(A1)", "<script>"]
MODEL = gpucube.NNLS(IMAGE[0, :2], names=NAMES)
PLACES = {
    "utm": ((30, 0, 366015, 0, -30, 5806125), "EPSG:32633"),
    "degrees": ((0.01, 0, 13.1, 0, -0.02, 52.4), "EPSG:4326"),
    "turned": ((4, 3, 400000, 3, -4, 140000), "EPSG:27700"),
    "mirrored": ((-30, 0, 4e6, 0, -30, 3e6), "EPSG:3035"),
    "south up": ((30, 0, 4e6, 0, 30, 3e6), "EPSG:3035"),
}


def place_of(path):
    if path.suffix == ".zarr":
        module("rioxarray")
        array = module("xarray").open_zarr(path, decode_coords="all")["data"]
        return array.rio.transform(), array.rio.crs, array.values, array.band_name.values.tolist()
    with module("rasterio").open(
        path.with_suffix(".img") if path.suffix == ".hdr" else path
    ) as file:
        assert np.isnan(file.nodata)
        return file.transform, file.crs, file.read(), list(file.descriptions)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("suffix", SUFFIXES[:3])
def test_place_names_and_no_data_are_carried_over(tmp_path, suffix, place):
    transform, crs = PLACES[place]
    cube = gpucube.open(write_tiff(tmp_path / "in.tif", IMAGE, transform, crs, nodata=7))
    expected = MODEL.transform(cube)
    assert np.isnan(expected).any()
    written = MODEL.transform(cube, out=tmp_path / f"a{suffix}")
    again = gpucube.open(tmp_path / f"a{suffix}")
    assert again.band_names.tolist() == written.band_names.tolist() == NAMES
    gpucube.NNLS(np.eye(2), names=NAMES).transform(again, out=tmp_path / "b.tif")
    for path in (tmp_path / f"a{suffix}", tmp_path / "b.tif"):
        found, system, values, names = place_of(path)
        np.testing.assert_allclose(found[:6], transform, atol=1e-7)
        assert (system.to_string(), names) == (crs, NAMES)
        support.assert_close(values.transpose(1, 2, 0), expected)
    assert {path.name[0] for path in tmp_path.iterdir()} == {*"iab"}


def test_spectral_python_reads_envi_from_a_geotiff(tmp_path):
    cube = gpucube.open(write_tiff(tmp_path / "in.tif", IMAGE))
    MODEL.transform(cube, out=tmp_path / "a.hdr")
    entry = "UTM 1 1 366015.0 5806125.0 30.0 30.0 33 North WGS-84"
    image = module("spectral").open_image(str(tmp_path / "a.hdr"))
    np.testing.assert_array_equal(image.open_memmap(), MODEL.transform(IMAGE))
    assert image.metadata["band names"] == NAMES
    assert " ".join(image.metadata["map info"]) == entry
    image.fid.close()


def test_gdal_reads_the_zarr(tmp_path):
    MODEL.transform(write_tiff(tmp_path / "in.tif", IMAGE), out=tmp_path / "a.zarr")
    with module("rasterio").open(f'ZARR:"{tmp_path / "a.zarr"}":/data') as file:
        assert (file.transform[:6], file.crs.to_string()) == PLACES["utm"]
        np.testing.assert_array_equal(file.read().transpose(1, 2, 0), MODEL.transform(IMAGE))


@pytest.mark.parametrize("suffix", SUFFIXES[1:3])
@pytest.mark.parametrize(
    "entry",
    [
        "UTM, 1.5, 1.5, 4e5, 3.7e6, 5, 5, 11, North, WGS-84, units=Meters",
        "UTM, 1, 1, 4e5, 3.7e6, 5, 5, 11, South, WGS-84, units=Meters, rotation=25.0",
        "Geographic Lat/Lon, 1, 1, 13, 52, 0.01, 0.02, WGS-84",
    ],
)
def test_envis_map_info_means_what_gdal_reads(tmp_path, suffix, entry):
    header = support.write_envi(tmp_path / "in", IMAGE, extra=f"map info = {{{entry}}}")
    MODEL.transform(header, out=tmp_path / f"a{suffix}")
    transform, crs = place_of(tmp_path / f"a{suffix}")[:2]
    with module("rasterio").open(tmp_path / "in.img") as file:
        np.testing.assert_allclose(transform, file.transform)
        assert crs.to_epsg() == file.crs.to_epsg() is not None


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("key", [np.s_[3:9, 5:], np.s_[1::3, 2::2], np.s_[::-1, 9:2:-2]])
def test_a_crop_stays_where_it_is(tmp_path, place, key):
    transform, crs = PLACES[place]
    cube = gpucube.open(write_tiff(tmp_path / "in.tif", IMAGE, transform, crs))
    MODEL.transform(cube[key], out=tmp_path / "a.tif")
    row, column = (range(size)[part][2] for size, part in zip(IMAGE.shape, key, strict=False))
    found = np.reshape(place_of(tmp_path / "a.tif")[0][:6], (2, 3)) @ (2.5, 2.5, 1)
    np.testing.assert_allclose(found, np.reshape(transform, (2, 3)) @ (column + 0.5, row + 0.5, 1))


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("shape", [(600,), (20, 30), (1, 600), (4, 5, 30)])
def test_every_shape_and_kind_of_result(tmp_path, suffix, shape, backend):
    cube = gpucube.Cube(
        IMAGE.reshape(*shape, 6), AXIS, 7, good_bands=AXIS != 500, wavelength_units="nm"
    )
    kmeans, pca = (
        gpucube.KMeans(3, random_state=0).fit(cube),
        gpucube.PCA(2, backend=backend).fit(cube),
    )
    labels = kmeans.predict(cube, out=tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(labels.stored()[..., 0], kmeans.labels_)
    scores = pca.transform(cube, out=tmp_path / f"b{suffix}")
    spectra = pca.inverse_transform(scores, out=tmp_path / f"c{suffix}")
    support.assert_close(spectra, pca.inverse_transform(pca.transform(cube)))
    if suffix != ".npy":
        assert (labels.nodata, spectra.wavelength_units) == (-2, "nm")
        np.testing.assert_array_equal(spectra.wavelengths, AXIS)
        np.testing.assert_array_equal(spectra.good_bands, cube.good_bands)


@pytest.mark.parametrize("suffix", SUFFIXES[1:3])
def test_results_are_replaced_only_on_request_and_inputs_never(tmp_path, suffix, monkeypatch):
    path, identity = tmp_path / f"a{suffix}", gpucube.NNLS(np.eye(2))
    first = MODEL.transform(IMAGE, out=path)
    with pytest.raises(gpucube.OutputExistsError, match="overwrite"):
        MODEL.transform(IMAGE, out=path)
    for out in (path, path / "inner.npy")[: 1 + path.is_dir()]:
        with pytest.raises(gpucube.OutputExistsError, match="is the input"):
            identity.transform(first, out=out, overwrite=True)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(np, "moveaxis", lambda *_: 1 / 0)
        MODEL.transform(IMAGE[:5], out=path, overwrite=True)
    np.testing.assert_array_equal(first, MODEL.transform(IMAGE))
    assert MODEL.transform(IMAGE[:5], out=path, overwrite=True).shape == (5, 30, 2)
    assert list(tmp_path.iterdir()) == [path]


def test_a_folder_that_is_no_store_or_holds_the_input_is_kept(tmp_path):
    (tmp_path / "mine.zarr").mkdir()
    with pytest.raises(gpucube.OutputExistsError, match="is a folder"):
        MODEL.transform(IMAGE, out=tmp_path / "mine.zarr", overwrite=True)
    module("zarr").create_array(tmp_path / "theirs.zarr", data=IMAGE)
    with pytest.raises(gpucube.OutputExistsError, match="no result of gpucube"):
        MODEL.transform(IMAGE, out=tmp_path / "theirs.zarr", overwrite=True)
    MODEL.transform(IMAGE, out=tmp_path / "a.zarr")
    with pytest.raises(gpucube.OutputExistsError, match="is the input"):
        gpucube.PCA(1).fit_transform(
            module("zarr").open(tmp_path / "a.zarr")["data"],
            out=tmp_path / "a.zarr",
            overwrite=True,
        )
    np.save(tmp_path / "a.zarr/in.npy", IMAGE)
    with pytest.raises(gpucube.OutputExistsError, match="is the input"):
        MODEL.transform(tmp_path / "a.zarr/in.npy", out=tmp_path / "a.zarr", overwrite=True)


def test_a_missing_library_is_found_before_the_fit(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rasterio", None)
    with pytest.raises(gpucube.BackendError, match="geotiff"):
        (pca := gpucube.PCA(2)).fit_transform(IMAGE, out=tmp_path / "a.tif")
    assert not hasattr(pca, "components_")


def test_a_store_that_xarray_has_cropped_lies_where_its_coordinates_say(tmp_path):
    MODEL.transform(write_tiff(tmp_path / "in.tif", IMAGE), out=tmp_path / "a.zarr")
    crop = module("xarray").open_zarr(tmp_path / "a.zarr", chunks=None).isel(x=slice(10, None))
    crop.to_zarr(tmp_path / "b.zarr", zarr_format=2)
    assert (
        gpucube.open(tmp_path / "b.zarr").georeference
        == gpucube.open(tmp_path / "in.tif")[:, 10:].georeference
    )


@pytest.mark.parametrize("name", ["energy", "data", "a/b"])
def test_coordinates_of_any_name(tmp_path, name):
    cube = gpucube.Cube(IMAGE, coordinates={name: np.arange(20.0), "x": np.arange(30.0)})
    np.testing.assert_array_equal(
        MODEL.transform(cube, out=tmp_path / "a.zarr"), MODEL.transform(IMAGE)
    )
