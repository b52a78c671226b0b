"""Files whose few bands have names rather than wavelengths, and labels on a map."""

import json

import numpy as np
import pytest
from matplotlib.figure import Figure

import gpucube
from gpucube import Cube, plot
from gpucube.cli import main
from gpucube.colours import palette
from gpucube.io import output
from gpucube.metadata.georeference import entries_of
from gpucube.synthetic import scene
from tests.support import assert_close

NAMES, SWAPPED = ["blue", "green", "red", "nir"], [2, 1, 0, 3]
VALUES, SPECTRA, AMOUNTS = scene(20, 4, 3)
LABELS = (1 + AMOUNTS.argmax(axis=-1))[..., None].astype("u1")


def placed(values, east=0.0):
    system = 'PROJCS["WGS 84 / UTM zone 33N"]'
    return Cube(values, georeference=entries_of(np.array([[10, 0, east], [0, -10, 5e6]]), system))


CUBE = Cube(placed(VALUES), band_names=NAMES)


def written(path, cube):
    names = {"band names": ["class"] if cube.band_names is None else cube.band_names.tolist()}
    nodata = {"data ignore value": 255} if cube.dtype == "u1" else {}
    with output.create(path, cube, names | nodata, cube.dtype, False) as image:
        image[...] = cube.stored()
    return str(path)


def test_a_model_refuses_bands_in_another_order(tmp_path):
    gpucube.PCA(2).fit([CUBE, CUBE]).save(tmp_path / "model.npz")
    model = gpucube.load(tmp_path / "model.npz")
    with pytest.raises(gpucube.InputError, match="'blue' as band 2 rather than 0"):
        model.transform(CUBE[..., SWAPPED])
    with pytest.raises(gpucube.InputError, match="Cube 2 of the list has its bands in another"):
        gpucube.PCA(2).fit([CUBE, CUBE[..., SWAPPED]])
    for same in (VALUES, Cube(VALUES, band_names=["B2", "B3", "B4", "NIR"])):
        assert np.array_equal(model.transform(same), model.transform(CUBE))
    assert model.fit(VALUES).transform(CUBE[..., SWAPPED]).shape == (20, 20, 2)


def test_a_library_is_paired_by_name():
    library = gpucube.Library(SPECTRA, band_names=[name.upper() for name in NAMES])
    for bands in (SWAPPED, [3, 0, 1]):
        assert_close(library.match(CUBE[..., bands]).spectra, SPECTRA[:, bands])
    with pytest.raises(gpucube.InputError, match="another order than the cube"):
        library.match(Cube(VALUES, band_names=["green", "red", "edge", "nir"]))


def test_labels_must_lie_where_the_cube_does():
    expected = gpucube.LDA().fit(CUBE, LABELS[..., 0]).predict(CUBE)
    for labels in (placed(LABELS, 5), Cube(LABELS)):
        assert np.array_equal(gpucube.LDA().fit(CUBE, labels).predict(CUBE), expected)
    for model in (gpucube.LDA(), gpucube.PLS(2)):
        with pytest.raises(gpucube.InputError, match="up to 50 pixels from the cube"):
            model.fit(CUBE, placed(LABELS, 500))


@pytest.mark.parametrize("method", ["lda", "pls"])
def test_classify_counts_all_no_data(tmp_path, method):
    values, labels = VALUES.copy(), LABELS.copy()
    values[:3], labels[1:3] = np.nan, 0
    cube = written(tmp_path / "cube.hdr", Cube(values, band_names=NAMES))
    options = ["--labels", written(tmp_path / "labels.hdr", Cube(labels)), "--unlabelled", "0"]
    assert main(["classify", cube, *options, "--method", method, "--out", str(tmp_path / "o")]) == 0
    assert json.loads((tmp_path / "o/summary.json").read_text())["left_out"]["nodata_pixels"] == 60


def test_a_border_of_zeros_is_left_out_and_labels_keep_their_colours(tmp_path):
    np.save(tmp_path / "cube.npy", np.pad(VALUES, ((8, 0), (0, 0), (0, 0))))
    out = tmp_path / "o"
    assert main(["kmeans", str(tmp_path / "cube.npy"), "--clusters", "3", "--out", str(out)]) == 0
    assert json.loads((out / "summary.json").read_text())["suspected_nodata"] == 0
    labels = gpucube.open(out / "labels.hdr")
    drawn = plot.classes(labels, ax=Figure().add_subplot()).images[0].get_array()
    assert np.allclose(drawn, np.r_[[[0, 0, 0]], palette(3)][labels.stored()[..., 0]])
    assert not drawn[:8].any()


def test_a_composite_takes_the_bands_named_for_its_colours():
    title = plot.composite(CUBE, ax=Figure().add_subplot()).get_title()
    assert title == "R: red   G: green   B: blue"


def test_a_colour_bar_shows_that_values_lie_beyond_it():
    axes = [Figure().add_subplot() for _ in range(2)]
    plot.maps(np.dstack([AMOUNTS[..., 0]] * 2), vmin=0, vmax=[0.5, 1], ax=axes)
    assert [panel.images[0].colorbar.extend for panel in axes] == ["max", "neither"]


@pytest.mark.parametrize("suffix", [".hdr", ".tif", ".zarr"])
@pytest.mark.parametrize("bottom_up", [False, True])
def test_results_keep_which_way_is_up(tmp_path, suffix, bottom_up):
    path = tmp_path / f"scores{suffix}"
    gpucube.PCA(2).fit_transform(Cube(VALUES, bottom_up=bottom_up), out=path)
    assert gpucube.open(path).bottom_up == bottom_up


def test_names_that_only_count_the_bands_say_nothing(tmp_path):
    """GDAL counts from 1, and our own files from 0."""
    cube = Cube(VALUES, band_names=[f"Band {k}" for k in range(1, 5)])
    pca = gpucube.PCA(3).fit(cube)
    rebuilt = pca.inverse_transform(scores := pca.transform(cube), out=tmp_path / "rebuilt.hdr")
    assert_close(pca.transform(rebuilt), scores, 1e-4)
    library = gpucube.Library(SPECTRA, band_names=rebuilt.band_names)
    assert_close(library.match(cube).spectra, SPECTRA)
