"""Whatever carries an axis is paired by it, or refused."""

import numpy as np
import pandas as pd
import pytest

import gpucube
from gpucube import MCRALS, NNLS, Constraints, Cube, KMeans, NearestMean
from gpucube.metadata.georeference import entries_of
from gpucube.synthetic import scene
from tests import support
from tests.support import assert_close

VALUES, SPECTRA, AMOUNTS = scene(16, 12, 3)
CLASSES = np.digitize(AMOUNTS[..., 0], np.quantile(AMOUNTS[..., 0], [0.3, 0.6]))
AXIS, NAMES = np.linspace(400, 950, 12), [f"channel {c}" for c in "abcdefghijkl"]
PLACES = {"y": 5 + 2.0 * np.arange(16), "x": 100 + 10.0 * np.arange(16)}
SHUFFLE = np.random.default_rng(0).permutation(12)


def data_array(values, dims, **coordinates):
    return support.module("xarray").DataArray(values, coordinates, dims)


SHUFFLED = {
    "Cube": lambda s: Cube(s[:, SHUFFLE], AXIS[SHUFFLE]),
    "micrometres": lambda s: Cube(s[:, ::-1], AXIS[::-1] / 1e3, wavelength_units="um"),
    "more bands": lambda s: Cube(np.c_[s[:, :2], s], [*(AXIS[:2] - 100), *AXIS]),
    "DataFrame": lambda s: pd.DataFrame(s[:, SHUFFLE], columns=AXIS[SHUFFLE]),
    "names": lambda s: pd.DataFrame(s, columns=NAMES).iloc[:, SHUFFLE],
    "xarray": lambda s: data_array(s.T[::-1], ("wavelength", "material"), wavelength=AXIS[::-1]),
}
USES = {
    "endmembers": lambda s: NNLS(s),
    "centres": lambda s: KMeans(3, init=s),
    "start": lambda s: MCRALS(init=s, tol=0.1),
    "known": lambda s: MCRALS(init=SPECTRA, spectra=Constraints(known=s), tol=0.1),
    "classes": lambda s: NearestMean(spectra=s),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("form", SHUFFLED)
def test_spectra_are_paired_by_their_axis(form, use, tmp_path):
    cube = Cube(VALUES, AXIS, wavelength_units="nm", band_names=NAMES)
    expected = support.result_of(USES[use](SPECTRA).fit(cube), cube)
    model = USES[use](SHUFFLED[form](SPECTRA))
    model.save(tmp_path / "unfitted.npz")
    for own in (model, gpucube.load(tmp_path / "unfitted.npz")):
        assert np.array_equal(support.result_of(own.fit(cube), cube), expected)


@pytest.mark.parametrize("use", USES)
def test_spectra_on_other_wavelengths_are_refused(use):
    with pytest.raises(gpucube.InputError, match="no band at 400"):
        USES[use](Cube(SPECTRA, AXIS + 20)).fit(Cube(VALUES, AXIS))


def test_one_known_spectrum_may_be_a_series():
    known = Constraints(known={1: pd.Series(SPECTRA[1], AXIS)[::-1]})
    model = MCRALS(init=SPECTRA, spectra=known, tol=0.1).fit(Cube(VALUES, AXIS))
    assert_close(model.components_[1], SPECTRA[1])


def turned(image):
    """Transposed and upside down, as its axes say."""
    labelled = data_array(image, ("y", "x", "component")[: image.ndim], **PLACES)
    return labelled.transpose(..., "x", "y").isel(y=slice(None, None, -1))


def turned_cube(image):
    values = np.atleast_3d(image).transpose(1, 0, 2)[:, ::-1]
    return Cube(values, coordinates={"x": PLACES["x"], "y": PLACES["y"][::-1]})


CUBES = {
    "xarray": lambda: data_array(VALUES, ("y", "x", "band"), **PLACES),
    "positions": lambda: Cube(VALUES, coordinates=PLACES),
    "map": lambda: Cube(VALUES, georeference=entries_of(np.array([[10, 0, 95], [0, 2, 4]]), None)),
}
FITS = {
    "weights": lambda X, own: (
        KMeans(3, init=SPECTRA).fit(X, sample_weight=own(AMOUNTS[..., 0])).cluster_centers_
    ),
    "labels": lambda X, own: gpucube.LDA().fit(X, own(CLASSES)).means_,
    "start": lambda X, own: MCRALS(initial_concentrations=own(AMOUNTS), tol=0.1).fit(X).components_,
    "known": lambda X, own: (
        MCRALS(init=SPECTRA, concentrations=Constraints(known={0: own(AMOUNTS[..., 0])}), tol=0.1)
        .fit(X)
        .components_
    ),
}


@pytest.mark.parametrize("use", FITS)
@pytest.mark.parametrize("form", [turned, turned_cube])
@pytest.mark.parametrize("cube", CUBES)
def test_images_are_paired_by_their_axes(cube, form, use):
    assert_close(FITS[use](CUBES[cube](), form), FITS[use](VALUES, lambda image: image))


@pytest.mark.parametrize("use", FITS)
@pytest.mark.parametrize("cube", CUBES)
def test_images_at_other_places_are_refused(cube, use):
    with pytest.raises(gpucube.InputError, match="other coordinates"):
        FITS[use](CUBES[cube](), lambda image: turned(image).assign_coords(x=PLACES["x"] + 35))


@pytest.mark.parametrize("form", [turned, turned_cube])
@pytest.mark.parametrize("cube", CUBES)
def test_masks_are_paired_by_their_axes(cube, form):
    assert np.array_equal(Cube(CUBES[cube](), valid=form(CLASSES > 0)).valid, CLASSES > 0)


def test_a_masks_no_data_is_not_valid():
    mask = Cube(np.where(CLASSES > 0, 1, 9)[..., None], nodata=9)
    assert np.array_equal(Cube(VALUES, valid=mask).valid, CLASSES > 0)


def test_good_bands_are_paired_by_wavelength():
    good = AXIS < 600
    for given in (pd.Series(good, AXIS)[::-1], data_array(good, "nm", nm=AXIS)[SHUFFLE]):
        assert np.array_equal(Cube(VALUES, AXIS, good_bands=given).good_bands, good)


def test_numbered_bands_are_paired_by_their_numbers_and_other_names_are_refused():
    numbered = np.array([f"Band {k + 1}" for k in range(12)])
    model = NNLS(Cube(SPECTRA[:, SHUFFLE], band_names=numbered[SHUFFLE]))
    expected = NNLS(SPECTRA).transform(VALUES)
    assert_close(model.transform(Cube(VALUES, band_names=numbered)), expected)
    with pytest.raises(gpucube.InputError, match="other names"):
        NNLS(Cube(SPECTRA, band_names=list("mnopqrstuvwx"))).fit(Cube(VALUES, band_names=NAMES))


TABLE = pd.DataFrame(VALUES.reshape(-1, 12), columns=AXIS)
COLUMN = pd.Series(CLASSES.ravel())


@pytest.mark.parametrize(
    ("rows", "labels"),
    [
        (TABLE.rename("s{}".format), COLUMN.rename("s{}".format)[::-1]),
        (TABLE[::-2], COLUMN),
        (TABLE[::-2], COLUMN[::-2].reset_index(drop=True)),
        (TABLE.rename("s{}".format), COLUMN),
    ],
    ids=["named", "some rows", "numbered anew", "only numbered"],
)
def test_labels_are_paired_by_pandas_index(rows, labels):
    step = 1 if len(rows) == len(TABLE) else -2
    expected = gpucube.LDA().fit(TABLE.to_numpy()[::step], CLASSES.ravel()[::step])
    assert_close(gpucube.LDA().fit(rows, labels).means_, expected.means_)


def test_an_index_that_leaves_the_order_open_is_refused():
    for labels in (COLUMN, COLUMN.rename("s{}".format)):
        with pytest.raises(gpucube.InputError, match="another index"):
            gpucube.LDA().fit(TABLE[::-1], labels)


def test_priors_are_paired_by_class():
    priors = pd.Series([0.7, 0.2, 0.1], [2, 0, 1])
    model = gpucube.LDA(priors=priors).fit(VALUES, CLASSES)
    assert_close(model.priors_, [0.2, 0.1, 0.7])
