"""The methods beyond the core ones, beside their peers: python -m benchmarks.methods

Each contender fits and then maps the whole scene. An error is the largest difference from the
first peer in float64, as a share of the largest value; for labels, the share that differ.
"""

import argparse
import re
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from sklearn import cluster, cross_decomposition, decomposition, linear_model, neighbors
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.pipeline import make_pipeline

import gpucube
from benchmarks.kernels import kernel_times
from gpucube.backends import to_host
from gpucube.synthetic import scene

Run = Callable[[np.ndarray, np.ndarray], Any]  # from the cube and its abundances
_SMALL = 70  # pixels a side, for the exact tree
_SPARSE_ROUNDS = 10  # for the peer, whose time is thus a lower bound


class Case(NamedTuple):
    model: Any
    peers: dict[str, Run]
    target: Callable[[np.ndarray], Any] = lambda amounts: None
    prepare: Callable[[np.ndarray], np.ndarray] = lambda cube: cube
    result: str = ""  # the attribute to compare, if not the map


def _classes(amounts: np.ndarray) -> np.ndarray:
    return amounts.argmax(axis=-1)


def _sklearn(model: Any, target: Any = None, result: str = "") -> Run:
    def run(cube: np.ndarray, amounts: np.ndarray) -> Any:
        table, own = cube.reshape(-1, cube.shape[-1]), clone(model)
        if target is None:
            return getattr(own.fit(table), result) if result else own.fit_transform(table)
        y = target(amounts)
        return own.fit(table, y.reshape(len(table), *y.shape[2:])).predict(table)

    return run


def _spectral() -> Any:
    """Imported late, since a GPU machine may lack it."""
    import spectral

    spectral.settings.show_progress = False
    return spectral


def _mnf(cube: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    spectral = _spectral()
    found = spectral.mnf(spectral.calc_stats(cube), spectral.noise_from_diffs(cube))
    return found.reduce(cube, num=7).real


def _gaussian_classifier(cube: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    spectral = _spectral()
    classes = spectral.create_training_classes(cube, labels := _classes(amounts) + 1, True)
    for own in classes:
        own.class_prob = np.mean(labels == own.index)
    return spectral.GaussianClassifier(classes).classify_image(cube) - 1


def _angles(cube: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    labels = _classes(amounts)
    means = np.array([cube[labels == k].mean(axis=0) for k in range(amounts.shape[-1])])
    return _spectral().spectral_angles(cube, means).argmin(axis=-1)


def _micro_tree(cube: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    micro = cluster.KMeans(256, max_iter=10, random_state=0).fit(cube.reshape(-1, cube.shape[-1]))
    return cluster.AgglomerativeClustering(8).fit_predict(micro.cluster_centers_)[micro.labels_]


def _minisom(cube: np.ndarray, amounts: np.ndarray) -> float:
    """One epoch, pixel by pixel. Returns the quantisation error."""
    from minisom import MiniSom

    table = cube.reshape(-1, cube.shape[-1])
    som = MiniSom(10, 10, table.shape[1], random_seed=0)
    som.random_weights_init(table)
    som.train(table, len(table), random_order=True)
    return cdist(table[::10], som.get_weights().reshape(100, -1)).min(axis=1).mean()


def _scores(cube: np.ndarray) -> np.ndarray:
    return gpucube.PCA(7).fit_transform(cube)


def _as_is(amounts: np.ndarray) -> np.ndarray:
    return amounts


def _cases() -> dict[str, Case]:
    ica = partial(decomposition.FastICA, 7, random_state=0)
    sparse = {"n_components": 7, "alpha": 1, "max_iter": _SPARSE_ROUNDS, "tol": 0}
    lda = {s: _sklearn(LinearDiscriminantAnalysis(solver=s), _classes) for s in ("lsqr", "svd")}
    qda = QuadraticDiscriminantAnalysis(solver="eigen", tol=0)
    pcr = make_pipeline(decomposition.PCA(7), linear_model.LinearRegression())
    return {
        "mnf": Case(gpucube.MNF(7), {"Spectral Python": _mnf}),
        "sparse": Case(
            gpucube.SparsePCA(7, alpha=1),
            {m: _sklearn(decomposition.SparsePCA(**sparse, method=m)) for m in ("cd", "lars")},
        ),
        "ica": Case(gpucube.ICA(7, random_state=0), {"eigh": _sklearn(ica(whiten_solver="eigh"))}),
        "rx": Case(gpucube.RX(), {"Spectral Python": lambda cube, _: _spectral().rx(cube)}),
        "nearest": Case(
            gpucube.NearestMean(),
            {"NearestCentroid": _sklearn(neighbors.NearestCentroid(), _classes)},
            _classes,
        ),
        "angle": Case(gpucube.NearestMean(metric="angle"), {"Spectral Python": _angles}, _classes),
        "lda": Case(gpucube.LDA(shrinkage=None), lda, _classes),
        "qda": Case(
            gpucube.QDA(shrinkage=None),
            {"eigen": _sklearn(qda, _classes), "Spectral Python": _gaussian_classifier},
            _classes,
        ),
        "pls": Case(
            gpucube.PLS(7), {"PLS": _sklearn(cross_decomposition.PLSRegression(7), _as_is)}, _as_is
        ),
        "pcr": Case(gpucube.PCR(7), {"PCA and OLS": _sklearn(pcr, _as_is)}, _as_is),
        "ils": Case(
            gpucube.PCR(), {"OLS": _sklearn(linear_model.LinearRegression(), _as_is)}, _as_is
        ),
        "exact tree": Case(
            gpucube.HierarchicalClustering(8),
            {
                "Ward": _sklearn(
                    cluster.AgglomerativeClustering(8, compute_distances=True), None, "distances_"
                )
            },
            prepare=lambda cube: cube[::10, ::10][:_SMALL, :_SMALL].copy(),
            result="distances_",
        ),
        "micro tree": Case(
            gpucube.HierarchicalClustering(8, random_state=0),
            {"KMeans, Ward": _micro_tree},
            result="labels_",
        ),
        "som": Case(gpucube.SOM(), {"MiniSom": _minisom}, result="quantization_error_"),
        "groups": Case(gpucube.BandGroups(8), {}),
        "gaussians": Case(gpucube.GaussianBasis(8), {}),
        "quadtree": Case(
            gpucube.QuadtreeSegmenter(8, random_state=0), {}, prepare=_scores, result="labels_"
        ),
        "curve": Case(gpucube.LatentCurveDensity(), {}, _classes, _scores),
    }


def _ours(case: Case, backend: str, cube: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    model = clone(case.model).set_params(backend=backend).fit(cube, case.target(amounts))
    if case.result:
        return to_host(getattr(model, case.result))
    return to_host(getattr(model, "predict" if hasattr(model, "predict") else "transform")(cube))


def _error(found: Any, expected: np.ndarray) -> float:
    found, expected = (np.reshape(a, (-1, expected.shape[-1])) for a in (found, expected))
    if expected.dtype.kind != "f":
        return float(np.mean(found != expected))
    found = found * np.sign(np.sum(found * expected, axis=0))  # components have no sign
    return float(np.abs(found - expected).max() / np.abs(expected).max())


def _timed(runs: dict[str, Callable[[], Any]], rounds: int) -> dict[str, tuple[float, Any]]:
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    results = {}
    for name in [*runs] * rounds:
        start = time.perf_counter()
        results[name] = runs[name]()
        seconds[name].append(time.perf_counter() - start)
    return {name: (float(np.median(seconds[name])), results[name]) for name in runs}


def _report(name: str, case: Case, truth: Any, options: Any) -> None:
    cube, amounts = case.prepare(truth.cube), truth.abundances
    peers = case.peers if options.backend == "numpy" and not options.alone else {}
    runs = {"gpucube": partial(_ours, case, options.backend, cube, amounts)}
    runs["gpucube"]()
    runs |= {label: partial(peer, cube, amounts) for label, peer in peers.items()}
    is_comparable = peers and name not in ("sparse", "micro tree", "som")
    if is_comparable:  # in float32 a peer may be quick, and wrong
        label, first = next(iter(peers.items()))
        runs[exact := f"{label}, float64"] = lambda: first(
            cube.astype(float), amounts.astype(float)
        )
    found = _timed(runs, options.rounds)
    for label, (seconds, result) in found.items():
        line = f"{name:<11} {label:<26} {seconds:7.3f} s {seconds / found['gpucube'][0]:6.1f}x"
        line += f"  error {_error(result, found[exact][1]):.0e}" if is_comparable else ""
        print(line + (f"  quantisation error {result:.4f}" if name == "som" else ""), flush=True)
    if options.backend == "cupy":
        print(f"    {kernel_times(runs['gpucube'])}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="which cases; default: all")
    parser.add_argument("--backend", default="numpy")
    parser.add_argument("--side", type=int, default=700)
    parser.add_argument("--bands", type=int, default=224)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    options = parser.parse_args(arguments)
    truth = scene(options.side, options.bands)
    warnings.simplefilter("ignore")
    for name, case in _cases().items():
        if re.search(options.pattern, name):
            _report(name, case, truth, options)


if __name__ == "__main__":
    main()
