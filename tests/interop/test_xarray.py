import numpy as np
import pytest

import gpucube
from tests import support
from tests.io.samples import write_tiff
from tests.support import SIX, module

TABLE, ENDMEMBERS, _ = support.mixture(600, 12, 3, 30)
IMAGE, AXIS = TABLE.reshape(20, 30, 12), np.linspace(400, 950, 12)


@pytest.fixture
def array():
    coords = {
        "y": ("y", np.arange(20.0)[::-1], {"units": "m"}),
        "x": np.arange(30.0),
        "wavelength": ("band", AXIS, {"units": "nm"}),
        "height": (("y", "x"), IMAGE[..., 0]),
        "day": np.datetime64("2024-05-03"),
    }
    return module("xarray").DataArray(IMAGE, coords, ("y", "x", "band"), attrs={"units": "W"})


@pytest.mark.parametrize("dims", [("band", "y", "x"), ("y", "band", "x"), ("x", "y", "band")])
@pytest.mark.parametrize("method", SIX)
def test_results_keep_the_coordinates(array, method, dims, backend):
    model, array = support.six_methods(ENDMEMBERS, backend=backend)[method], array.transpose(*dims)
    fitted = (model.fit_predict if hasattr(model, "predict") else model.fit_transform)(array)
    for result in (fitted, support.result_of(model, array), *support.result_of(model, [array])):
        assert result.dims[:2] == tuple(dim for dim in dims if dim != "band")
        assert set(result.coords) - {"component"} == {"x", "y", "height", "day"}
        assert result.height.identical(array.height)
        assert not {"units"} & set(result.attrs)
        support.assert_same_result(result.transpose("y", "x", ...), support.result_of(model, IMAGE))
    assert (model.wavelengths_.tolist(), model.wavelength_units_) == (AXIS.tolist(), "nm")


def test_names_chains_and_slices(array):
    model = gpucube.NNLS(ENDMEMBERS, names=["soil", "leaf", "water"])
    assert model.transform(array).sel(component="leaf").dims == ("y", "x")
    assert model.residual(array).name == "residual"
    assert model.transform(gpucube.Cube(array)[3, ::2]).x.identical(array[3, ::2].x)
    chain = gpucube.Pipeline([("a", gpucube.PCA(2)), ("b", gpucube.KMeans(3, random_state=0))])
    assert chain.fit(array).predict(array).identical(gpucube.apply(chain, array))
    spectra = chain[0].inverse_transform(chain[0].transform(array))
    assert spectra.wavelength.values.tolist() == AXIS.tolist()


@pytest.mark.parametrize(
    ("dims", "axis"),
    [
        (("dim_0", "dim_1", "dim_2"), 2),
        (("time", "lat", "lon"), 0),
        (("Raman shift", "a", "b"), 0),
        (("x", "y", "z"), None),
        (("band", "x", "wavelength"), None),
        (("a", "b", "x"), None),
    ],
)
def test_which_dimension_has_the_bands(dims, axis):
    array = module("xarray").DataArray(IMAGE, dims=dims)
    if axis is None:
        with pytest.raises(gpucube.InputError, match="band_axis="):
            gpucube.Cube(array)
    scores = gpucube.PCA(2).fit_transform(
        gpucube.Cube(array, band_axis=1) if axis is None else array
    )
    assert set(dims) - set(scores.dims) == {dims[1 if axis is None else axis]}


def test_a_dataset_names_its_variables(array):
    with pytest.raises(gpucube.InputError, match=r"dataset\['a'\]"):
        gpucube.PCA().fit(array.to_dataset(name="a"))


def test_dask_and_files_stay_lazy(array, tmp_path):
    support.need_dask()
    model = gpucube.NNLS(ENDMEMBERS)
    maps = model.transform(array.chunk(y=7))
    assert maps.chunks
    support.assert_close(maps, model.transform(IMAGE))
    module("netCDF4")
    array.to_netcdf(tmp_path / "a.nc")
    with module("xarray").open_dataarray(tmp_path / "a.nc") as unread:
        support.assert_close(model.transform(unread), maps)
        assert not unread.variable._in_memory


def test_rioxarrays_scale_no_data_and_place(tmp_path):
    path = write_tiff(tmp_path / "a.tif", (IMAGE[..., :6] * 100).astype("i2"), nodata=50)
    with module("rasterio").open(path, "r+") as file:
        file.scales = [0.01] * 6
    model = gpucube.NNLS(ENDMEMBERS[:, :6])
    with module("rioxarray").open_rasterio(path) as array:
        crop = array[:, 3:, 5:]
        maps = model.transform(crop)
        support.assert_close(maps, model.transform(path)[3:, 5:])
        assert gpucube.Cube((crop * 0.01).assign_attrs(crop.attrs)).scale[0] == 1
        model.transform(crop, out=tmp_path / "b.tif")
        with module("rasterio").open(tmp_path / "b.tif") as file:
            assert (file.crs, file.transform) == (maps.rio.crs, crop.rio.transform())


def test_a_table_has_its_bands_last_and_a_time_step_its_map():
    xarray = module("xarray")
    assert gpucube.Cube(xarray.DataArray(TABLE, dims=("obs", "pixel"))).shape == TABLE.shape
    coords = {"time": [1, 2], "lat": np.arange(20.0)[::-1], "lon": np.arange(30.0), "nm": AXIS}
    cube = gpucube.Cube(xarray.DataArray(np.stack([IMAGE, IMAGE]), coords))
    assert (
        cube[1]
        .georeference["map info"]
        .startswith("Geographic Lat/Lon, 1, 1, -0.5, 19.5, 1.0, 1.0")
    )
