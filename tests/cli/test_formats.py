"""The commands' options for reading and writing."""

import numpy as np
import pytest

import gpucube
from gpucube.cli import main
from tests import support
from tests.io.samples import IMAGE, WRITERS

FORMATS = {"geotiff": ".tif", "zarr": ".zarr", "npy": ".npy"}


def run(*arguments):
    return main([str(argument) for argument in arguments])


@pytest.mark.parametrize(
    ("command", "form"),
    [
        *((["analyze", "--clusters", 2], form) for form in FORMATS),
        (["hdbscan"], "geotiff"),
        (["mcr", "--max-iter", 3], "zarr"),
    ],
)
def test_each_format_holds_what_envi_holds(tmp_path, command, form):
    path = WRITERS["geotiff"](tmp_path, support.mixture(600, 6, 2, 30)[0].reshape(IMAGE.shape))
    assert run(*command, path, "--out", tmp_path / "a") == 0
    for again in ([], ["--overwrite"]):
        assert run(*command, path, "--out", tmp_path / "b", "--format", form, *again) == 0
    headers = list((tmp_path / "a").glob("*.hdr"))
    assert len(headers) == len(list((tmp_path / "b").glob(f"*{FORMATS[form]}"))) > 0
    for header in headers:
        expected, found = (
            gpucube.open(header),
            gpucube.open(tmp_path / "b" / f"{header.stem}{FORMATS[form]}"),
        )
        np.testing.assert_array_equal(found.stored(), expected.stored())
        if form != "npy":
            np.testing.assert_array_equal(found, expected)
            assert found.georeference["map info"] == expected.georeference["map info"]


@pytest.mark.parametrize("form", FORMATS)
def test_a_rerun_of_apply_skips_what_is_finished(tmp_path, form, capsys):
    paths = [WRITERS[kind](tmp_path, IMAGE) for kind in ("zarr array", "fits gz")]
    (model := gpucube.KMeans(3, random_state=0).fit(IMAGE)).save(tmp_path / "model.npz")
    command = ["apply", tmp_path / "model.npz", *paths, "--out", tmp_path / "out", "--format", form]
    assert (run(*command), run(*command)) == (0, 0)
    assert "Done 0 Skipped 2 Failed 0" in " ".join(capsys.readouterr().out.split())
    for name in "ab":
        found = gpucube.open(tmp_path / f"out/{name}{FORMATS[form]}")
        np.testing.assert_array_equal(found.stored()[..., 0], model.labels_ + 1)
    support.module("zarr").open_array(paths[0])[0] = 1
    assert run(*command) == 1
    assert "earlier state of this cube" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("matlab_v73/bundles.mat", [], "--band-axis 0 or --band-axis 1"),
        ("matlab_v73/bundles.mat", ["--band-axis", 0], "50 x 144"),
        ("hdf5/Hyper_Sample.ptir", [], "--variable among Measurement_000"),
        ("spc/Witec-Map.spc", ["--shape", "5x5"], "5 x 5 x 1024"),
        ("spc/Witec-Map.spc", ["--shape", "5,4"], "--shape has room for 20"),
        ("spc/Witec-Map.spc", ["--shape", "five"], "--shape takes"),
        ("spc/Witec-Map.spc", ["--variable", "a"], "leave --variable out"),
    ],
)
def test_messages_name_the_options(capsys, name, options, words):
    run("info", support.data(name), *options)
    assert words in "".join(capsys.readouterr())
