import csv
import json

import numpy as np
import pytest
import scipy.optimize

import gpucube
from gpucube.cli import main
from gpucube.metadata.resampling import resampling
from tests import support

FINE, AXIS = np.arange(400.0, 1001), np.arange(383.0, 1030, 10)


def curves(axis):
    return 0.4 + 0.3 * np.sin(axis / np.array([[50], [70], [110]]))


AMOUNTS = np.random.default_rng(0).dirichlet([0.5] * 3, (10, 12))
CUBE = gpucube.Cube(AMOUNTS @ curves(AXIS), AXIS, wavelength_units="Nanometers")


def run(*arguments):
    return main([str(argument) for argument in arguments])


@pytest.mark.parametrize("seed", range(10))
def test_resampling_is_interpolation_and_never_more(seed):
    rng = np.random.default_rng(seed)
    source, target = np.cumsum(rng.uniform(1, 2, 30)), rng.uniform(-5, 55, 40)
    values, way = rng.normal(size=30), rng.choice([1, -1])
    weights = resampling(source[::way], target)
    found = np.where(weights.sum(axis=1) > 0, weights @ values[::way], np.nan)
    far = np.abs(target[:, None] - source).min(axis=1) > 0.02
    support.assert_close(found[far], np.interp(target, source, values, np.nan, np.nan)[far], 1e-12)


def test_a_fine_library_follows_the_bands_response():
    """A Gaussian line seen through a Gaussian band: their variances add."""
    line, target = np.exp(-0.5 * ((FINE - 700) / 3) ** 2), np.arange(680.0, 720, 5)
    width = np.hypot(3, 12 / 2.3548)
    expected = 3 / width * np.exp(-0.5 * ((target - 700) / width) ** 2)
    support.assert_close(resampling(FINE, target, np.full(8, 12.0)) @ line, expected, 0.03)


@pytest.mark.parametrize(
    ("factor", "units"), [(1, None), (1e-3, None), (1e-3, "µm"), (10, "Angstrom")]
)
def test_units_ends_gaps_and_missing_bands(factor, units):
    axis = FINE[(FINE < 600) | (FINE > 640)]
    spectra = curves(axis) * ((axis < 800) | (axis > 823))
    spectra[0, axis == 503] = np.nan
    found = gpucube.Library(spectra, wavelengths=axis * factor, wavelength_units=units).match(CUBE)
    assert AXIS[found.outside].tolist() == [383, 393, 603, 613, 623, 633, 1003, 1013, 1023]
    assert AXIS[found.missing].tolist() == [503, 803, 813, 823]
    assert np.isnan(found.spectra).any(axis=0).sum() == 13
    support.assert_close(gpucube.NNLS(found.spectra).transform(CUBE), AMOUNTS, 1e-9)


@pytest.mark.parametrize(
    ("options", "scale", "message"),
    [
        ({"wavelengths": FINE + 2000}, None, "none of the cube's good bands"),
        ({"wavelengths": FINE, "wavelength_units": "cm-1"}, None, "convert one"),
        ({}, None, "library has no wavelengths"),
        ({"wavelengths": FINE, "scale": 100}, None, "library_scale=0.01"),
        ({"wavelengths": FINE, "scale": 1 / 40}, None, "times smaller"),
        ({"wavelengths": FINE, "scale": 1e4}, 1e4, "library_scale=0.0001"),
        ({"wavelengths": FINE}, -1, "positive"),
    ],
)
def test_what_does_not_match_is_refused(options, scale, message):
    with pytest.raises(gpucube.InputError, match=message):
        gpucube.Library(curves(FINE), **options).match(CUBE, library_scale=scale)


@pytest.mark.parametrize("form", ["envi", "geotiff", "zarr", "npy"])
def test_the_command_sums_repeated_names_and_keeps_them_text(tmp_path, form):
    names, suffix = (
        ["=SUM(A1)", "<script>", "=SUM(A1)"],
        {"envi": "hdr", "geotiff": "tif"}.get(form, form),
    )
    with (tmp_path / "library.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [["Wavelength (um)", *names], *zip(FINE / 1000, *curves(FINE), strict=True)]
        )
    header = support.write_envi(
        tmp_path / "a", np.asarray(CUBE), extra=f"wavelength = {{{str(AXIS.tolist())[1:-1]}}}"
    )
    out = tmp_path / "out"
    assert (
        run("unmix", header, "--library", tmp_path / "library.csv", "--out", out, "--format", form)
        == 0
    )
    maps, sums = (gpucube.open(out / f"abundances{end}.{suffix}") for end in ("", "_by_name"))
    support.assert_close(maps, AMOUNTS)
    support.assert_close(sums, AMOUNTS @ [[1, 0], [0, 1], [1, 0]])
    if form != "npy":
        assert maps.band_names.tolist() == ["=SUM(A1) 1", "<script>", "=SUM(A1) 2"]
        assert sums.band_names.tolist() == names[:2]
    assert (out / "endmembers.csv").read_text().startswith("wavelength,'=SUM(A1) 1,<script>,'=")
    assert "<script" not in (out / "report.html").read_text()
    np.testing.assert_array_equal(gpucube.apply(out / "model.npz", header), maps)
    # What it wrote is a library in turn, and as an input is never replaced.
    again = ["unmix", header, "--library", out / "endmembers.csv", "--overwrite", "--out"]
    assert (run(*again, out), run(*again, tmp_path / "again")) == (1, 0)
    found = gpucube.open(tmp_path / "again/abundances.hdr")
    support.assert_close(found, AMOUNTS)
    assert found.band_names[0] == "=SUM(A1) 1"


def test_emit_and_its_library(tmp_path, capsys, backend):
    cube = support.data("envi/emit20250324t221005_jpl_unmix_ex.hdr")
    command = ["unmix", cube, "--library", support.data("envi/basic_endmember_library.csv")]
    assert run(*command, "--out", tmp_path) == 1
    assert "--library-scale 0.0001" in capsys.readouterr().err
    assert run(*command, "--out", tmp_path, "--library-scale", "1e-4", "--backend", backend) == 0
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["left_out"]["missing_in_the_library"] == [126]
    assert summary["median_relative_residual"] < 0.08
    sums = gpucube.open(tmp_path / "abundances_by_name.hdr")
    assert sums.band_names.tolist() == ["SOIL", "PV", "NPV"]
    assert np.asarray(sums).sum(axis=-1).mean() == pytest.approx(0.76, abs=0.01)
    model = gpucube.load(tmp_path / "model.npz")
    good, pixel = model.good_bands_, np.asarray(gpucube.open(cube))[4, 7]
    expected = scipy.optimize.nnls(model.endmembers[:, good].T, pixel[good])[0]
    support.assert_close(
        np.asarray(gpucube.open(tmp_path / "abundances.hdr"))[4, 7], expected, 1e-3
    )


def test_an_envi_library_has_its_names():
    library = gpucube.Library(support.data("envi/gamsberg_field_library.hdr"))
    found = library.match(support.data("geotiff/enmap_potsdam_tile_128_128.tif"))
    assert (found.names[0], found.spectra.shape) == ("16_03_12_2_C1_mica_shist", (27, 224))


def test_one_spectrum_in_other_units_is_named():
    library = gpucube.Library(curves(FINE) * [[1], [1e4], [1]], wavelengths=FINE, labels=[*"abc"])
    with pytest.raises(gpucube.InputError, match="spectrum 'b' is"):
        library.match(CUBE)
    assert library.match(CUBE, library_scale=1).names == [*"abc"]


COLOURS, NAMES = ["blue", "green", "red", "nir"], ["soil", "leaf", "water"]
FOUR, SHUFFLED = np.array([450.0, 550, 650, 850]), [2, 0, 3, 1]


@pytest.mark.parametrize("form", ["table", "turned table", "xarray", "turned xarray", "file"])
@pytest.mark.parametrize(
    "bands",
    [FOUR, COLOURS, ["Band 1", "Band 2", "Band 3", "Band 4"], [f"{x} nm" for x in FOUR]],
    ids=["wavelengths", "names", "numbers", "units"],
)
def test_every_form_is_paired_by_its_axis(tmp_path, form, bands):
    spectra, pandas = curves(FOUR), support.module("pandas")
    cube = gpucube.Cube(spectra, FOUR if bands is FOUR else None, band_names=bands)
    order = [3, 2, 1, 0] if bands is FOUR or "nm" in bands[0] else SHUFFLED
    table = pandas.DataFrame(spectra, NAMES, bands).iloc[:, order]
    source = table.rename_axis(columns="wavelength" if bands is FOUR else "band")
    source = support.module("xarray").DataArray(source) if "xarray" in form else source
    source = source.T if "turned" in form else source
    if form == "file":
        table.rename_axis("name").to_csv(source := tmp_path / "a.csv")
    found = gpucube.Library(source).match(cube)
    assert found.names == NAMES
    support.assert_close(found.spectra, spectra, 1e-12)


def test_numbered_bands_are_paired_by_their_numbers(tmp_path):
    spectra, numbers = curves(FOUR), np.array(SHUFFLED) + 1
    rows = np.column_stack([numbers, spectra.T[SHUFFLED]])
    np.savetxt(tmp_path / "a.csv", rows, delimiter=",", header="Band,soil,leaf,water", comments="")
    array = support.module("xarray").DataArray(spectra[:, SHUFFLED], {"k": NAMES, "band": numbers})
    for source in (tmp_path / "a.csv", array):
        support.assert_close(gpucube.Library(source).match(spectra).spectra, spectra, 1e-12)


def test_what_cannot_be_paired_is_refused():
    spectra = curves(FOUR)
    cube = gpucube.Cube(spectra, band_names=["B2", "B3", "B4", "B8"])
    with pytest.raises(gpucube.InputError, match="other names than the cube's"):
        gpucube.Library(spectra, band_names=COLOURS).match(cube)
    series = [support.module("pandas").Series(row, FOUR) for row in spectra]
    for source in (series, dict(zip(NAMES, spectra, strict=True))):
        with pytest.raises(gpucube.InputError, match="one table"):
            gpucube.Library(source)
