"""Control points, sensor models, the sky and a stage's positions: read, cropped and written."""

import numpy as np
import pytest

import gpucube
from gpucube.io import npy
from gpucube.metadata.georeference import pixels_apart
from tests import support
from tests.io.samples import IMAGE, write_tiff
from tests.support import module

pytestmark = pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
MODEL = gpucube.NNLS(IMAGE[0, :2])
SUFFIXES = [".hdr", ".tif", ".zarr", ".npy"]
CROP = np.s_[3:17:2, 25:4:-3]
ROWS, COLUMNS = np.arange(20)[CROP[0]][[0, 2, 5]], np.arange(30)[CROP[1]][[0, 4, 1]]


def through(tmp_path, cube, suffix, last=".tif"):
    """A result in one format, and a result of that."""
    MODEL.transform(cube, out=tmp_path / f"a{suffix}")
    gpucube.NNLS(np.eye(2)).transform(tmp_path / f"a{suffix}", out=tmp_path / f"b{last}")
    return tmp_path / f"b{last}"


@pytest.mark.parametrize(
    "numbers",
    [
        "1, 1, 4e5, 3e6, 5, 8, 11, North, WGS-84, rotation=180",
        "2.5, 3, 4e5, 3e6, 5, 8, 11, North, WGS-84, rotation=-180.0",
        "1.5, 1.5, 4e5, 3e6, 5, 8, 11, North, WGS-84, rotation=30",
        "1, 1, 4e5, 3e6, 5, 5, 11, North, WGS-84, rotation=-140",
    ],
)
@pytest.mark.parametrize("out", ["a.tif", "a.img"])
def test_a_crop_lies_where_gdal_places_the_input(tmp_path, numbers, out):
    header = support.write_envi(tmp_path / "in", IMAGE, extra=f"map info = {{UTM, {numbers}}}")
    MODEL.transform(gpucube.open(header)[2::3, 4::3], out=tmp_path / out)
    with module("rasterio").open(tmp_path / "in.img") as a:
        expected = a.xy([2, 8], [4, 19])
    with module("rasterio").open(tmp_path / out) as b:
        np.testing.assert_allclose(b.xy([0, 2], [0, 5]), expected, 0, 1e-6)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_control_points(tmp_path, suffix):
    rasterio = module("rasterio")
    places = [(0, 0, 4e5, 5e6, 10), (0, 30, 4.1e5, 5.01e6, 20), (20, 0, 4.02e5, 4.9e6, 30)]
    points = [rasterio.control.GroundControlPoint(*place) for place in places]
    path = write_tiff(tmp_path / "in.tif", IMAGE, None, gcps=points)
    cube = gpucube.open(path)
    with rasterio.open(through(tmp_path, cube[CROP], suffix)) as file:
        found, system = file.gcps
    np.testing.assert_allclose(
        rasterio.transform.xy(found, [0, 2, 5], [0, 4, 1]),
        rasterio.transform.xy(points, ROWS, COLUMNS),
    )
    assert (system.to_epsg(), [point.z for point in found]) == (32633, [10, 20, 30])
    assert pixels_apart(cube[:9].georeference, cube[4:13].georeference, (9, 30)) == 4
    if suffix == ".hdr":
        with rasterio.open(tmp_path / "a.img") as file:
            assert [(p.row, p.x) for p in file.gcps[0]] == [(p.row, p.x) for p in found]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_sensor_model(tmp_path, suffix):
    rasterio, terms = module("rasterio"), np.eye(20)
    model = rasterio.rpc.RPC(
        **{"height_off": 0, "lat_off": 50, "long_off": 10, "line_off": 9, "samp_off": 14},
        **{"height_scale": 1, "lat_scale": 1, "long_scale": 1, "line_scale": 8, "samp_scale": 12},
        line_num_coeff=list(0.1 * terms[1] - terms[2]),
        samp_num_coeff=list(terms[1] + 0.2 * terms[2]),
        line_den_coeff=list(terms[0]),
        samp_den_coeff=list(terms[0]),
    )
    cube = gpucube.open(write_tiff(tmp_path / "in.tif", IMAGE, None, None, rpcs=model))
    with rasterio.open(through(tmp_path, cube[CROP], suffix)) as file:
        found = rasterio.transform.xy(file.rpcs, [0, 2, 5], [0, 4, 1])
    np.testing.assert_allclose(found, rasterio.transform.xy(model, ROWS, COLUMNS), 0, 1e-6)


SKY = {
    "CTYPE1": "RA---TAN",
    "CTYPE2": "DEC--TAN",
    "CRVAL1": 150,
    "CRVAL2": -60,
    "CRPIX1": 9,
    "CRPIX2": 4,
}
SIP = {"CTYPE1": "RA---TAN-SIP", "CTYPE2": "DEC--TAN-SIP", "A_ORDER": 2, "B_ORDER": 2}


@pytest.mark.parametrize(
    ("suffix", "cards"),
    [
        (".hdr", {"CDELT1": -0.01, "CDELT2": 0.02, "CROTA2": 20}),
        (".tif", {"CD1_1": -0.01, "CD1_2": 0.003, "CD2_1": 0.002, "CD2_2": 0.01, "CD3_3": 1}),
        (".zarr", {"CDELT1": -9, "CDELT2": 9, "CUNIT1": "arcmin", "CUNIT2": "arcmin"}),
        (".hdr", {"CTYPE1": "RA---NCP", "CTYPE2": "DEC--NCP", "CDELT1": -0.1, "PC002002": 0.1}),
        (".tif", SIP | {"A_2_0": 1e-3, "B_1_1": 2e-3, "CDELT1": -0.01, "CDELT2": 0.01}),
    ],
)
@pytest.mark.filterwarnings("ignore:::astropy")
def test_the_sky(tmp_path, suffix, cards):
    fits, world = module("astropy.io.fits"), module("astropy.wcs").WCS
    header = fits.Header(SKY | cards | {"CTYPE3": "FREQ", "CTYPE4": "STOKES", "EQUINOX": 1950.0})
    fits.writeto(tmp_path / "in.fits", IMAGE.transpose(2, 0, 1)[None], header)
    cube = gpucube.open(tmp_path / "in.fits")
    found = world(gpucube.open(through(tmp_path, cube[CROP], suffix, ".hdr")).sky)
    expected = world(header, naxis=2).pixel_to_world(COLUMNS, ROWS)
    assert found.pixel_to_world([0, 4, 1], [0, 2, 5]).separation(expected).arcsec.max() < 1e-5
    assert pixels_apart(cube[:9].georeference, cube[4:13].georeference, (9, 30)) == 4


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("shape", [(600,), (20, 30), (4, 5, 30)])
def test_stage_positions(tmp_path, suffix, shape):
    names = ["depth; z", "y, µm", "x {stage}"][-len(shape) :]
    along = {name: np.arange(size) ** 1.1 / 3 for name, size in zip(names, shape, strict=True)}
    cube = gpucube.Cube(IMAGE.reshape(*shape, 6), coordinates=along)[1:]
    found = gpucube.open(through(tmp_path, cube, suffix, ".hdr")).coordinates
    np.testing.assert_equal(list(found.items()), list(cube.coordinates.items()))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_volume_keeps_its_map(tmp_path, suffix):
    place = gpucube.open(write_tiff(tmp_path / "in.tif", IMAGE)).georeference
    cube = gpucube.Cube(np.stack([IMAGE, IMAGE]), georeference=place)
    assert (
        gpucube.open(through(tmp_path, cube, suffix)).georeference["map info"] == place["map info"]
    )


def test_another_programs_crop_does_not_keep_the_whole_images_place(tmp_path):
    cube = gpucube.Cube(IMAGE, coordinates={"y": np.arange(20), "x": np.arange(30)})
    MODEL.transform(cube, out=tmp_path / "a.tif")
    with module("rasterio").open(tmp_path / "a.tif") as file:
        tags = file.tags()
    with module("rasterio").open(write_tiff(tmp_path / "b.tif", IMAGE[5:]), "r+") as file:
        file.update_tags(**tags)
    assert gpucube.open(tmp_path / "b.tif").coordinates is None


def test_gdal_reads_past_a_long_list(tmp_path):
    place = gpucube.open(write_tiff(tmp_path / "in.tif", IMAGE)).georeference
    values = np.random.default_rng(0).random((2, 3, 900))
    cube = gpucube.Cube(values, np.linspace(400, 999, 900), georeference=place)
    pca = gpucube.PCA(2).fit(cube)
    pca.inverse_transform(pca.transform(cube, out=tmp_path / "a.tif"), out=tmp_path / "b.hdr")
    with module("rasterio").open(tmp_path / "b.img") as file:
        assert (file.transform.c, float(file.tags(900)["wavelength"])) == (366015, 999)


def test_entries_after_an_npy_array_give_its_layout_bands_and_place(tmp_path):
    cube = gpucube.Cube(IMAGE[:6], coordinates={"y": np.arange(6) / 3, "x": np.arange(30)})
    np.save(tmp_path / "a.npy", IMAGE[:6])
    npy.append_entries(tmp_path / "a.npy", npy.entries_of(cube, {"band names": [*"abcdef"]}))
    found = gpucube.open(tmp_path / "a.npy")
    np.testing.assert_equal((found.coordinates, found.band_names), (cube.coordinates, [*"abcdef"]))
    assert np.array_equal(np.load(tmp_path / "a.npy"), found)
