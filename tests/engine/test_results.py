"""Results in the caller's array or in files."""

import numpy as np
import pytest

import gpucube
from gpucube.synthetic import scene
from tests import support

CUBE, ENDMEMBERS, _ = scene(20, 18, 3)
CUBE[3, 4] = np.nan
MODEL = gpucube.NNLS(ENDMEMBERS, memory_limit="50kB")


@pytest.fixture(params=["out.hdr", "out.npy", "out.dat"])
def path(request, tmp_path):
    return tmp_path / request.param


@pytest.mark.parametrize("shape", [(20, 20), (400,), (4, 5, 20)])
def test_a_streamed_result_equals_the_one_in_memory(backend, path, shape):
    model = gpucube.NNLS(ENDMEMBERS, backend=backend, memory_limit="50kB")
    cube = np.asfortranarray(CUBE.reshape(*shape, -1))
    result = model.transform(cube, out=path)
    assert isinstance(result, gpucube.Cube)
    np.testing.assert_array_equal(result, model.transform(cube))
    np.testing.assert_array_equal(gpucube.open(path), result)
    assert not list(path.parent.glob(".*"))


def test_spectral_python_reads_the_result_with_its_place_on_the_map(tmp_path):
    place = "map info = {UTM, 1, 1, 5e5, 4e6, 30, 30, 33, North, WGS-84}\n"
    header = support.write_envi(tmp_path / "in", CUBE, extra=place)
    import spectral

    expected = MODEL.transform(header, out=tmp_path / "out.hdr")
    image = spectral.open_image(str(tmp_path / "out.hdr"))
    image.fid.close()
    np.testing.assert_array_equal(image.open_memmap(), expected)
    assert image.metadata["band names"] == ["endmember 1", "endmember 2", "endmember 3"]
    assert image.metadata["map info"][3:5] == ["5e5", "4e6"]


def test_an_earlier_result_is_replaced_only_on_request(path):
    first = np.asarray(MODEL.transform(CUBE, out=path))
    with pytest.raises(gpucube.OutputExistsError, match="overwrite=True"):
        MODEL.transform(CUBE[:5], out=path)
    np.testing.assert_array_equal(gpucube.open(path), first)
    assert MODEL.transform(CUBE[:5], out=path, overwrite=True).shape == (5, 20, 3)


def test_a_fit_is_not_wasted_on_an_output_that_will_be_refused(tmp_path):
    (tmp_path / "out.npy").touch()
    model = gpucube.PCA(2)
    with pytest.raises(gpucube.OutputExistsError):
        model.fit_transform(CUBE, out=tmp_path / "out.npy")
    assert not hasattr(model, "components_")


@pytest.mark.parametrize("name", ["in.hdr", "in.img", "in.dat", "link.npy"])
def test_an_input_is_never_replaced(tmp_path, name):
    header = support.write_envi(tmp_path / "in", CUBE)
    (tmp_path / "link.npy").symlink_to(tmp_path / "in.img")
    with pytest.raises(gpucube.OutputExistsError, match="is the input"):
        MODEL.transform(gpucube.open(header)[1:], out=tmp_path / name, overwrite=True)
    np.testing.assert_array_equal(gpucube.open(header), CUBE)


def test_a_view_of_a_memory_map_is_an_input_too(tmp_path):
    np.save(tmp_path / "in.npy", CUBE)
    view = np.asarray(np.load(tmp_path / "in.npy", mmap_mode="r"))[2:]
    with pytest.raises(gpucube.OutputExistsError, match="is the input"):
        MODEL.transform(view, out=tmp_path / "in.npy", overwrite=True)


def test_a_failure_leaves_the_earlier_result_and_nothing_else(path):
    def interrupt(label, done, total):
        if done:
            raise KeyboardInterrupt

    first, before = np.asarray(MODEL.transform(CUBE, out=path)), sorted(path.parent.iterdir())
    with gpucube.progress(interrupt), pytest.raises(KeyboardInterrupt):
        MODEL.transform(CUBE * 2, out=path, overwrite=True)
    assert sorted(path.parent.iterdir()) == before
    np.testing.assert_array_equal(gpucube.open(path), first)


def test_out_takes_an_array_of_any_layout(backend):
    out = np.zeros((3, 20, 40)).transpose(1, 2, 0)[:, ::2]
    model = gpucube.NNLS(ENDMEMBERS, backend=backend)
    assert model.transform(CUBE, out=out) is out
    np.testing.assert_array_equal(out, model.transform(CUBE))


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.zeros((20, 20, 4)), r"shape \(20, 20, 3\)"),
        (np.zeros((20, 20, 3), int), "floating-point"),
        (np.broadcast_to(0.0, (20, 20, 3)), "read-only"),
        (CUBE[..., :3], "never modified"),
        ("out.xyz", r"\.hdr \(ENVI\), \.tif, \.zarr or \.npy"),
        ([], "a path, or"),
    ],
)
def test_an_unusable_out_is_refused(out, message):
    with pytest.raises(gpucube.InputError, match=message):
        MODEL.transform(CUBE, out=out)


@pytest.mark.parametrize(("first", "second"), [("y.img.hdr", "y.hdr"), ("s.hdr", "s.dat")])
def test_a_result_is_not_mixed_with_another_envi_image(tmp_path, first, second):
    earlier = np.asarray(MODEL.transform(CUBE, out=tmp_path / first))
    with pytest.raises(gpucube.OutputExistsError, match="confused with"):
        MODEL.residual(CUBE, out=tmp_path / second, overwrite=True)
    np.testing.assert_array_equal(gpucube.open(tmp_path / first), earlier)


def test_two_results_need_two_places(tmp_path):
    both = np.empty((20, 20, 3))
    for out, other in ((tmp_path / "v.hdr", tmp_path / "v.img"), (both, both[..., 0])):
        with pytest.raises(gpucube.InputError, match="same place"):
            MODEL.unmix(CUBE, out=out, residual_out=other, overwrite=True)
