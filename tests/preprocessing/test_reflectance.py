import numpy as np
import pytest

import gpucube
from gpucube import Cube
from gpucube.preprocessing import Reflectance
from tests import support
from tests.support import assert_close

RNG = np.random.default_rng(0)
SHAPE = (6, 9, 21)
TRUTH = RNG.uniform(0.1, 0.5, (6, 9, 1)) + 0.02 * np.arange(21)  # straight, so that fills are exact
DARK, WHITE = RNG.uniform(90, 110, SHAPE).round(), RNG.uniform(30000, 40000, SHAPE).round()


def counts(white, dark):
    return np.rint(dark + TRUTH * (white - dark)).astype("u2")


@pytest.mark.parametrize("white", [WHITE, WHITE[0], WHITE[0, 0]], ids=np.ndim)
@pytest.mark.parametrize("dark", [DARK, DARK[0], 100], ids=np.ndim)
@pytest.mark.parametrize("layout", ["bil", "fortran"])
def test_each_pixel_meets_its_own_reference(backend, white, dark, layout):
    raw = support.LAYOUTS[layout](counts(white, dark))
    step = Reflectance(white, dark, backend=backend, memory_limit=20_000)
    assert_close(step.transform(raw), TRUTH, 3e-5)
    lazy = step.fit_transform(Cube(raw))
    for key in (np.s_[4:0:-2, 2:7], np.s_[3], np.s_[:, 5, 2:9]):
        assert_close(lazy[key], TRUTH[key], 5e-5)
        expected = TRUTH[key].reshape(-1, lazy[key].n_bands)
        assert_close(
            gpucube.PCA(1, backend=backend).fit(lazy[key]).mean_, expected.mean(axis=0), 3e-5
        )


def test_pixels_that_are_picked_meet_theirs_too(backend):
    lazy = Reflectance(WHITE, DARK, backend=backend).transform(Cube(counts(WHITE, DARK)))
    with gpucube.engine.opening.open_spectra(lazy, backend) as pixels:
        assert_close(
            pixels.on_host(np.array([40, 3, 17])), TRUTH.reshape(-1, 21)[[40, 3, 17]], 3e-5
        )


def test_a_scan_of_references_is_averaged(tmp_path):
    noise = np.array([-300, 300, 0, 0])[:, None, None]
    header = support.write_envi(tmp_path / "white", (WHITE[0] + noise).astype("u2"), "bil")
    step = Reflectance(header, DARK[:1]).fit(counts(WHITE[0], DARK[0]))
    step.save(tmp_path / "a.npz")
    header.unlink()
    assert_close(
        gpucube.load(tmp_path / "a.npz").transform(counts(WHITE[0], DARK[0])[2]), TRUTH[2], 3e-5
    )
    assert_close(Reflectance(WHITE, per="line").fit(TRUTH).white_, WHITE.mean(axis=0))
    assert_close(
        Reflectance(WHITE[:, :4], per="spectrum").fit(TRUTH).white_, WHITE[:, :4].mean(axis=(0, 1))
    )


@pytest.mark.parametrize("absorbance", [False, True])
def test_dead_elements_are_filled_and_saturated_pixels_dropped(every_mode, absorbance):
    white, expected = WHITE[0].copy(), TRUTH.copy()
    white[2, 5], white[4, 7:9], white[5, 0], white[:, 11], white[7], white[:, 17:] = (
        0,
        150,
        0,
        0,
        0,
        0,
    )
    white[1, 3] = 65535
    raw = counts(white, DARK[0])
    raw[:, 1, 3], raw[3, 3, 4], raw[0, 0, 9] = 65535, 65535, 0
    expected[:, 5, 0], expected[0, 0, 9] = TRUTH[:, 5, 1], -DARK[0, 0, 9] / (white - DARK[0])[0, 9]
    expected[3, 3] = expected[:, 7] = expected[..., 17:] = np.nan
    step = Reflectance(white, DARK[0], absorbance=absorbance, backend=every_mode).fit(raw)
    assert_close(
        step.transform(raw), -np.log10(expected.clip(1e-6)) if absorbance else expected, 3e-5
    )
    np.testing.assert_array_equal(step.dead_, (white < 200) | (white == 65535))
    assert np.flatnonzero(~step.transform(Cube(raw)).good_bands).tolist() == [17, 18, 19, 20]


def test_saturation_is_a_stored_value(backend):
    raw = np.array([[4095, 7], [4094, 7]], "u2")
    found = Reflectance([3.0, 3.0], saturation=4095, backend=backend).transform(
        Cube(raw, scale=1e-3)
    )
    assert np.isnan(np.asarray(found)[:, 1]).tolist() == [True, False]


@pytest.mark.parametrize(
    ("white", "dark", "message"),
    [
        (DARK, WHITE, "swapped"),
        (WHITE[:, :5], 0, "neither a line"),
        (WHITE[..., 1:], 0, "same bands"),
    ],
    ids=range(3),
)
def test_references_that_do_not_fit_are_refused(white, dark, message):
    with pytest.raises(gpucube.InputError, match=message):
        Reflectance(white, dark).transform(counts(WHITE, DARK))
    with pytest.raises(gpucube.InputError, match="same detector"):
        Reflectance(WHITE[0]).fit(TRUTH).transform(TRUTH[:, :5])


def test_dead_clusters_unlit_columns_and_a_flash_in_the_white():
    white, expected = np.tile(WHITE[0], (10, 1, 1)), TRUTH.copy()
    white[:, 2, 8:13], white[:, 5], expected[:, 5] = DARK[0, 2, 8:13] + 1, DARK[0, 5] + 2, np.nan
    raw = counts(white[0], DARK[0])
    white[3, 7, 4] = white[:5, 1, 9] = 65535
    step = Reflectance(white, DARK[0]).fit(raw)
    assert_close(step.transform(raw), expected, 3e-5)
    assert step.n_dead_ == 5 + 21 + 1


def test_a_reference_keeps_its_file_and_must_have_the_cubes_wavelengths(tmp_path):
    header, raw = support.write_envi(tmp_path / "white", WHITE), counts(WHITE, 0)
    for step, given in (
        (Reflectance(header), raw),
        (gpucube.PCA(1), Reflectance(gpucube.open(header)).transform(Cube(raw))),
    ):
        with pytest.raises(gpucube.OutputExistsError, match="input"):
            step.fit_transform(given, out=header, overwrite=True)
    with pytest.raises(gpucube.InputError, match="other wavelengths"):
        Reflectance(Cube(WHITE, np.arange(21.0) + 0.5)).transform(Cube(raw, np.arange(21.0)))


def lost(step, raw):
    return np.argwhere(np.isnan(np.asarray(step.transform(raw))).any(axis=-1)).tolist()


@pytest.mark.parametrize(
    ("bits", "shift", "dtype"),
    [(8, 0, "i2"), (10, 0, "u2"), (12, 0, "u2"), (14, 0, "u2"), (12, 4, "u2"), (12, 0, "f4")],
)
def test_a_camera_of_fewer_bits_saturates_at_its_own_full_scale(backend, bits, shift, dtype):
    white, top = np.rint(WHITE[0] / 2 ** (16 - bits)) * 2**shift, (2**bits - 1) << shift
    white[4, 7] = top
    dim = (counts(white, 0) >> shift << shift).astype(dtype)
    raw = dim.copy()
    raw[2, 3, 5], raw[1, 1, 9], raw[:, 4, 7] = top, top - 2**shift, top
    assert lost(Reflectance(white, backend=backend), raw) == [[2, 3]]
    fitted = Reflectance(white, backend=backend).fit(dim)
    assert (fitted.full_scale_, np.argwhere(fitted.dead_).tolist()) == (top, [[4, 7]])
    assert lost(fitted, raw) == [[2, 3]]
    assert lost(fitted, raw[2]) == [[3]]
    assert lost(Reflectance(white, saturation=None, backend=backend), raw) == []


def test_counts_that_pass_a_full_scale_are_not_saturated(every_mode):
    raw = counts(white := WHITE[0] / 10, 0)
    step = Reflectance(white, backend=every_mode).fit(raw)
    raw[0, 0, 3:6] = 4095, 4096, 4095
    assert lost(step, raw) == []
    raw[1, 1, 4] = 4095
    assert lost(Reflectance(white, backend=every_mode), raw) == []


def test_the_full_scale_is_a_stored_value_and_is_saved(tmp_path):
    raw = counts(WHITE[0] / 10, 0)
    raw[5, 5, 5] = 4095
    cube = Cube(raw, scale=np.linspace(1e-4, 2e-4, 21), offset=0.01)
    Reflectance(0.4).fit(cube).save(tmp_path / "a.npz")
    assert lost(gpucube.load(tmp_path / "a.npz"), cube) == [[5, 5]]


def test_references_are_paired_by_wavelengths_and_band_names():
    axis, raw = np.linspace(400, 900, 21), counts(WHITE[0, 0], 0)
    table = support.module("pandas").DataFrame(WHITE[0, :1, ::-1], columns=axis[::-1])
    in_microns = Cube(WHITE[0, 0, ::-1], axis[::-1] / 1000, wavelength_units="um")
    cube = Cube(raw, axis, wavelength_units="nm")
    for white in (table, table.iloc[0], in_microns):
        assert_close(Reflectance(white).transform(cube[..., 3:9]), TRUTH[..., 3:9], 5e-5)
    names = np.array([*"abcdefghijklmnopqrstu"])
    white = Cube(WHITE[0, 0, ::-1], band_names=names[::-1])
    assert_close(Reflectance(white).transform(Cube(raw, band_names=names)), TRUTH, 5e-5)


def test_references_are_paired_by_dims_and_coordinates():
    def labelled(values):
        coords = {"y": np.arange(6) + 10.0, "x": np.arange(9) * 0.5}
        return support.module("xarray").DataArray(values, coords, ("y", "x", "band"))

    raw, white = labelled(counts(WHITE, 0)), labelled(WHITE)
    for given in (white.transpose("band", "x", "y"), white[::-1, ::-1]):
        assert_close(Reflectance(given).transform(raw), TRUTH, 3e-5)
        assert_close(Reflectance(given).transform(raw[1:4, 2:5]), TRUTH[1:4, 2:5], 5e-5)
    scan = labelled(np.tile(WHITE[0], (6, 1, 1)))[:4, ::-1].rename(y="time").drop_vars("time")
    step = Reflectance(scan.transpose("x", "time", "band")).fit(
        lines := labelled(counts(WHITE[0], 0))
    )
    assert_close(step.transform(lines[::-1]), TRUTH[::-1], 3e-5)
    with pytest.raises(gpucube.InputError, match="another place or direction"):
        step.transform(lines[:, ::-1])
    with pytest.raises(gpucube.InputError, match="other coordinates"):
        Reflectance(white.assign_coords(x=white.x + 0.2)).transform(raw)
    with pytest.raises(gpucube.InputError, match="last spatial axis"):
        Reflectance(white[:, 0]).transform(raw[:, :6])
