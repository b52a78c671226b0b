"""Runs every method's host code on the real CuPy: python -m tests.emulator.replay FILE record|play

The host learns what kernels have computed only through downloads. So `record` keeps those of a run
on the stand-in, and `play` hands them to the same run on the null runtime.
"""

import os
import pickle
import sys
from collections import deque
from pathlib import Path
from unittest import mock

import numpy as np


def run_every_method():
    from gpucube import Cube
    from gpucube.synthetic import scene
    from tests.support import LAYOUTS, every_step

    np.random.seed(0)  # noqa: NPY002
    values, endmembers, amounts = scene(24, 20, 3)
    counts = LAYOUTS["bsq"]((values * 1e4).astype("u2"))
    with mock.patch("gpucube.backends.cupy.verdicts.objection", return_value=None):
        for cube in (Cube(counts, scale=1e-4), Cube(sys.modules["cupy"].asarray(values))):
            every_step(cube, endmembers, amounts, "cupy")


def record(path):
    from tests.emulator import cupy

    sys.modules["cupy"], cupy.cuda.downloads = cupy, []
    run_every_method()
    path.write_bytes(pickle.dumps(cupy.cuda.downloads))


def play(path):
    from tests.emulator import null_runtime

    downloads, mismatches = deque(pickle.loads(path.read_bytes())), []

    def downloaded(n_bytes):
        """An error cannot pass through C, so it waits until the end."""
        if len(recorded := downloads.popleft() if downloads else b"") != n_bytes:
            mismatches.append(f"CuPy copies {n_bytes} bytes, and the stand-in {len(recorded)}")
        return recorded.ljust(n_bytes, b"\0")

    null_runtime.install(downloaded)
    try:
        with null_runtime.without_compiling():
            run_every_method()
    finally:
        assert not mismatches, mismatches[0]
    assert not downloads
    os._exit(0)  # CuPy's objects would call the null runtime after Python has taken it apart


if __name__ == "__main__":
    {"record": record, "play": play}[sys.argv[2]](Path(sys.argv[1]))
