"""What is drawn, read back from the axes; and what a notebook shows."""

import io

import numpy as np
import pytest
from matplotlib.figure import Figure

import gpucube
from gpucube.metadata.georeference import entries_of
from tests import support

TABLE, ENDMEMBERS, _ = support.mixture(600, 12, 3, 30)
IMAGE, AXIS = TABLE.reshape(20, 30, 12), np.array([*range(400, 460, 10), *range(600, 660, 10)])
CUBE = gpucube.Cube(IMAGE, AXIS, wavelength_units="nm")
HOSTILE = ["$\\frac$", "_hidden", "<script>"]


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.add_subplot()
    figure.savefig(io.BytesIO(), dpi=20)


@pytest.fixture
def pyplot():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    yield pyplot
    pyplot.close("all")


@pytest.mark.parametrize("kind", ["array", "file", "xarray", "cupy"])
def test_maps(pyplot, tmp_path, kind, request):
    model = gpucube.NNLS(ENDMEMBERS, names=HOSTILE)
    values = expected = model.transform(IMAGE)
    if kind == "file":
        model.transform(IMAGE, out=(values := tmp_path / "a.hdr"))
    elif kind == "xarray":
        values = model.transform(support.module("xarray").DataArray(IMAGE))
    elif kind == "cupy":
        values = request.getfixturevalue("cupy").asarray(values)
    axes = gpucube.plot.maps(values)
    np.testing.assert_array_equal(np.dstack([a.images[0].get_array() for a in axes]), expected)
    assert axes[2].get_title() == ("<script>" if kind in ("file", "xarray") else "map 3")
    pyplot.savefig(io.BytesIO(), dpi=20)
    assert len(gpucube.plot.maps(values[..., 0] if kind != "file" else expected[..., 0])) == 1


def test_limits_and_orientation(ax):
    gpucube.plot.maps(gpucube.Cube(IMAGE[..., :1] - 0.5, bottom_up=True), vmax=3, ax=ax)
    low, high = ax.images[0].get_clim()
    assert (low < 0, high, ax.get_ylim()) == (True, 3, (-0.5, 19.5))
    with pytest.raises(gpucube.InputError, match="too few axes"):
        gpucube.plot.maps(IMAGE, ax=ax)


def test_spectra_break_at_gaps_and_bad_bands(ax):
    vca = gpucube.VCA(3, random_state=0).fit(gpucube.Cube(CUBE, good_bands=AXIS != 620))
    gpucube.plot.spectra(vca, names=HOSTILE, ax=ax)
    np.testing.assert_array_equal(ax.lines[1].get_xdata(), np.insert(AXIS * 1.0, 6, np.nan))
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), np.insert(vca.endmembers_[1], 6, np.nan))
    assert (len(ax.get_legend().texts), ax.get_xlabel()) == (3, "wavelength (nm)")
    assert len(gpucube.plot.spectra(CUBE[3, 4], ax=ax).lines) == 4
    with pytest.raises(gpucube.InputError, match="fit it first"):
        gpucube.plot.spectra(gpucube.PCA(), ax=ax)


def test_composite(ax):
    valid = IMAGE[..., 0] < np.quantile(IMAGE[..., 0], 0.9)
    gpucube.plot.composite(
        gpucube.Cube(CUBE, valid=valid), wavelengths=(648, 452, 400), clip=0, ax=ax
    )
    drawn, shown = ax.images[0].get_array(), IMAGE[valid][:, [11, 5, 0]]
    np.testing.assert_array_equal(drawn[..., 3], valid)
    support.assert_close(drawn[valid][:, :3], (shown - shown.min(axis=0)) / np.ptp(shown, axis=0))
    for options in ({"bands": (650, 550, 450)}, {"wavelengths": (0.65, 0.55, 0.45)}):
        with pytest.raises(gpucube.InputError, match="three"):
            gpucube.plot.composite(CUBE, ax=ax, **options)


def test_scree(ax):
    gpucube.plot.scree(pca := gpucube.PCA(5).fit(IMAGE), ax=ax)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), pca.explained_variance_ratio_)


def test_classes(ax):
    gpucube.plot.classes(np.array([[0, 1, -1], [-2, 1, 0]]), names=["soil", "leaf"], ax=ax)
    drawn = ax.images[0].get_array()
    assert (len(np.unique(drawn.reshape(-1, 3), axis=0)), drawn[1, 0].sum()) == (4, 0)
    assert [text.get_text() for text in ax.get_legend().texts] == [
        "soil",
        "leaf",
        "no data",
        "noise",
    ]


def test_a_cube_in_a_notebook():
    page = gpucube.Cube(CUBE, band_names=HOSTILE * 4)._repr_html_()
    assert all(part in page for part in ("20 x 30 x 12", "400 to 650 nm", "<img", "&lt;script"))
    assert "<script" not in page
    for other in (CUBE[0], CUBE[:0], gpucube.Cube(IMAGE * np.nan), CUBE[..., :1]):
        assert "Shape" in other._repr_html_()


@pytest.mark.parametrize("method", support.SIX)
def test_a_model_in_a_notebook(method):
    model = support.six_methods(ENDMEMBERS)[method]
    assert "<img" not in model._repr_mimebundle_()["text/html"]
    page = model.fit(CUBE)._repr_mimebundle_()["text/html"]
    assert all(part in page for part in ("Bands left out", "<img"))


@pytest.mark.parametrize(
    ("place", "height"),
    [
        ({}, 1),
        ({"coordinates": {"y": np.arange(20) * -10, "x": np.arange(30) * 2}}, 5),
        ({"coordinates": {"y (mm)": np.arange(20) / 500, "x (µm)": np.arange(30) * 10}}, 0.2),
        ({"coordinates": {"time": np.arange(20) * 60, "x": np.arange(30)}}, 1),
        ({"coordinates": {"dec": np.linspace(59, 61, 20), "ra": np.arange(30) * 4 / 19}}, 1),
        ({"georeference": entries_of(np.array([[1.2, 8, 0], [1.6, -6, 0]]), None)}, 5),
        ({"georeference": {"map info": "Geographic Lat/Lon, 1, 1, 9, 61, 0.1, 0.1"}}, 2),
        ({"georeference": {"gpucube sky": "CDELT1=-0.001, CDELT2=0.004"}}, 4),
    ],
)
def test_pixels_have_their_true_proportions(place, height):
    cube, plot = gpucube.Cube(IMAGE.round(), **place), gpucube.plot
    for draw, values in (
        (plot.maps, cube[..., :1]),
        (plot.classes, cube[..., :1]),
        (plot.composite, cube),
    ):
        draw(values, ax=(ax := Figure().add_subplot()))
        ax.apply_aspect()
        across, down = np.abs(np.diff(ax.transData.transform([[0, 0], [1, 1]]), axis=0))[0]
        assert down / across == pytest.approx(height)


def test_a_long_legend_lists_the_largest_classes(ax):
    gpucube.plot.classes(np.repeat(np.arange(40), np.arange(40) + 1)[None], ax=ax)
    assert [text.get_text() for text in ax.get_legend().texts] == list(map(str, range(8, 40)))
