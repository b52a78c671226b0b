import sys

import numpy as np
import pytest

import gpucube
from gpucube.engine.budget import parse_size


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("2GB", 2 * 10**9),
        (" 1.5 MiB", 3 << 19),
        ("512m", 512 * 10**6),
        ("100", 100),
        (4e6, 4 * 10**6),
    ],
)
def test_sizes(given, expected):
    assert parse_size(given) == expected


@pytest.mark.parametrize("given", ["lots", "", "-1GB", "1,5GB", 0, np.nan, np.inf, True, "1e999"])
def test_what_is_no_size_is_refused(given):
    with pytest.raises(gpucube.InputError, match="memory_limit"):
        parse_size(given)


def test_a_limit_too_small_for_the_bands_names_one_that_works(backend):
    cube = np.random.default_rng(0).random((710, 700), np.float32)
    with pytest.raises(gpucube.MemoryLimitError, match=r"at least \d+MB") as raised:
        gpucube.PCA(2, backend=backend, memory_limit="1MB").fit(cube)
    enough = str(raised.value).split()[-1].rstrip(".")
    assert gpucube.PCA(2, backend=backend, memory_limit=enough).fit(cube).n_samples_ == 710


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has control groups")
def test_the_default_budget_respects_a_containers_limit(tmp_path, monkeypatch):
    limit, points = tmp_path / "memory.max", np.random.default_rng(0).random((100, 2))
    monkeypatch.setattr("gpucube.backends.numpy.host_memory.LIMIT_FILES", ["absent", limit])
    limit.write_text("max\n")
    assert gpucube.HDBSCAN().fit(points).n_samples_ == 100
    limit.write_text("1000000\n")
    with pytest.raises(gpucube.MemoryLimitError):
        gpucube.HDBSCAN().fit(points)
