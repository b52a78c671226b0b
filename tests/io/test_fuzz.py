"""Damaged files open, or get one of our errors. GPUCUBE_FUZZ_ROUNDS asks for a longer run."""

import os
import re

import numpy as np
import pytest

import gpucube
from gpucube import overview
from tests import support
from tests.io import test_text
from tests.io.samples import IMAGE, WRITERS

ROUNDS = int(os.environ.get("GPUCUBE_FUZZ_ROUNDS", 40))
WORDS = [
    *(b"", b"-1", b"0", b"1e308", b"99999999999999", b"nan", b"inf", b"1e-320", b"x", b"y", b"NA"),
    *(
        b"wavelength",
        b"label",
        b'"',
        b"{",
        b"}",
        b",",
        b";",
        b"\t",
        b"\n",
        b"#",
        b"=",
        b"\xff",
        b" ",
    ),
]
HEADER = (
    "wavelength = {1, 2, 3, 4, 5, 6}\nfwhm = {1}\nbbl = {1, 1, 0, 1, 1, 1}\ndata ignore value = 7\n"
    "map info = {UTM, 1, 1, 4e5, 3e6, 5, 5, 11, North, WGS-84, rotation=10}\n"
    "reflectance scale factor = 100\ngpucube spatial shape = {20, 30}\n"
)


def with_other_words(text, rng):
    parts = re.split(rb"([^\w.+-])", text)
    for _ in range(rng.integers(1, 5)):
        at = int(len(parts) * rng.random() ** 2)
        parts[at : at + rng.choice([0, 1, 1, 1, 8])] = [WORDS[rng.integers(len(WORDS))]]
    return b"".join(parts[: rng.integers(len(parts)) if rng.random() < 0.15 else None])


def with_other_bytes(content, rng, reach):
    content = bytearray(content)
    for at in rng.integers(0, min(reach, len(content)), rng.integers(1, 4)):
        content[at : at + 4] = [bytes(4), b"\xff\xff\xff\x7f", rng.bytes(4)][rng.integers(3)]
    return content[: rng.integers(len(content)) if rng.random() < 0.1 else None]


def survive(path, damage, rounds=ROUNDS):
    whole, n_refused = path.read_bytes(), 0
    for seed in range(rounds):
        path.unlink()  # an earlier cube may still map it
        path.write_bytes(damage(whole, np.random.default_rng(seed)))
        try:
            cube = gpucube.open(path)
            assert overview.facts(cube)
            part = cube[(slice(1, 40),) * (cube.ndim - 1)][..., :2000]
            with np.errstate(all="ignore"):
                assert np.asarray(part).shape == part.shape
        except gpucube.FormatError as error:
            # The last resort is for libraries. Our own parsing must know what it refuses.
            assert path.suffix != ".csv" or "damaged" not in str(error), seed  # noqa: PT017
            n_refused += 1
    return n_refused


@pytest.mark.parametrize("layout", test_text.LAYOUTS)
def test_text_tables(tmp_path, layout):
    for style in ("clean", "decimal commas"):
        (path := tmp_path / "a.csv").write_text(
            test_text.STYLES[style](test_text.LAYOUTS[layout][0])
        )
        assert 0 < survive(path, with_other_words) < ROUNDS


def test_envi_headers(tmp_path):
    assert survive(
        support.write_envi(tmp_path / "a", IMAGE, extra=HEADER), with_other_words, 5 * ROUNDS
    )


@pytest.mark.parametrize("kind", ["fits", "netcdf 3", "geotiff", "npz", "npy"])
def test_binary_headers(tmp_path, kind):
    np.save(tmp_path / "a.npy", IMAGE)
    path = tmp_path / "a.npy" if kind == "npy" else WRITERS[kind](tmp_path, IMAGE)
    assert survive(
        path, lambda content, rng: with_other_bytes(content, rng, 128 if kind == "npy" else 900)
    )


@pytest.mark.parametrize(
    "name", ["renishaw/interrupted_acquisition.wdf", "spc/Witec-Map.spc", "spc/sample.spc"]
)
def test_instruments_headers(tmp_path, name):
    source = support.data(name)
    (path := tmp_path / source.name).write_bytes(source.read_bytes())
    assert survive(
        path, lambda content, rng: with_other_bytes(content, rng, rng.choice([32, 100, 560]))
    )
