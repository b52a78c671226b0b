"""Each command from its start to its exit, beside a script: python -m benchmarks.commands

The script loads the cube, calls the fastest peers and saves their maps. It draws no report.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.scale import median_seconds
from gpucube.synthetic import scene

_LOAD = "import numpy as np; X = np.load('cube.npy').reshape(-1, 200)"
_PCA = "from sklearn.decomposition import PCA; Y = PCA({}).fit_transform(X)"
_VCA = """
import sys, unittest.mock
sys.modules |= dict.fromkeys(("colorcet", "hdbscan", "spc_spectra"), unittest.mock.MagicMock())
from spectramap.spmap import vca
E = vca(X.T, 5, verbose=False)[0].T.astype(X.dtype)
"""
_NNLS = """
import spams
Y = spams.lasso(X.T, D=np.asfortranarray(E.T), pos=True, lambda1=0.0).T.toarray()
"""
_KMEANS = "from sklearn.cluster import KMeans; Y = KMeans(8, n_init=3).fit_predict(X)"
_HDBSCAN = """
import fast_hdbscan
Y = fast_hdbscan.HDBSCAN(min_cluster_size=20, min_samples=9).fit_predict(Y)
"""
_CLIPPING = """
for _ in range(10):
    Y = np.maximum(X @ np.linalg.pinv(E), 0)
    E = np.maximum(np.linalg.solve(Y.T @ Y, Y.T @ X), 0)
"""
COMMANDS = {
    "reduce --components 10": [_PCA.format(10)],
    "analyze --endmembers 5": [_PCA.format(5), "np.save('scores.npy', Y)", _VCA, _NNLS],
    "unmix --library spectra.npy": ["E = np.load('spectra.npy')", _NNLS],
    "kmeans --clusters 8 --restarts 3": [_KMEANS],
    "hdbscan --min-cluster-size 20 --min-samples 10 --components 16": [_PCA.format(16), _HDBSCAN],
    "mcr --components 5 --max-iter 10": [_VCA, _CLIPPING],
}


def _seconds(arguments: list[str], folder: Path, rounds: int) -> float:
    call = [sys.executable, *arguments]
    run = partial(subprocess.run, call, cwd=folder, check=True, capture_output=True)
    run()
    return median_seconds(run, rounds)


def lines(folder: Path, side: int, pattern: str, rounds: int) -> Iterator[str]:
    cube, spectra, _ = scene(side, 200, 5)
    np.save(folder / "cube.npy", cube)
    np.save(folder / "spectra.npy", spectra.astype(cube.dtype))
    for command in filter(re.compile(pattern).match, COMMANDS):
        name, *options = command.split()
        options += ["--out", "out", "--overwrite", "--backend", "numpy"]
        own = _seconds(["-m", "gpucube", name, "cube.npy", *options], folder, rounds)
        script = "\n".join([_LOAD, *COMMANDS[command], "np.save('result.npy', Y)"])
        other = _seconds(["-c", script], folder, rounds)
        yield f"{name:<8} {side**2:>9,} pixels {own:6.2f} s, {other / own:.2f}x the script"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="which commands; default: all")
    parser.add_argument("--sides", type=int, nargs="+", default=[32, 500])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for side in options.sides:
        with tempfile.TemporaryDirectory() as folder:
            for line in lines(Path(folder), side, options.pattern, options.rounds):
                print(line, flush=True)


if __name__ == "__main__":
    main()
