"""Large files, Dask, batches and the GPU's link: python -m benchmarks.scale --help"""

import argparse
import multiprocessing
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import gpucube
from gpucube.synthetic import scene

LIMIT = "512MB"
METHODS = ("pca", "vca", "nnls", "kmeans", "hdbscan", "mcr")
_AXES = {"bip": (0, 1, 2), "bil": (0, 2, 1), "bsq": (2, 0, 1)}
_MODEL_BYTES = {"kmeans": 4, "hdbscan": 20}  # for each pixel: the images among its attributes


def work(method: str, cube: Any, truth: np.ndarray, out: Path, **options: Any) -> None:
    """Fit, and stream the method's maps to a file."""
    writing = {"out": out, "overwrite": True}
    with warnings.catch_warnings(action="ignore"):
        if method == "pca":
            gpucube.PCA(12, **options).fit_transform(cube, **writing)
        elif method == "vca":
            gpucube.VCA(len(truth), random_state=0, **options).fit_transform(cube, **writing)
        elif method == "nnls":
            gpucube.NNLS(truth, **options).transform(cube, **writing)
        elif method == "kmeans":
            model = gpucube.KMeans(16, max_iter=10, tol=0, random_state=0, **options)
            model.fit(cube).predict(cube, **writing)
        elif method == "hdbscan":
            options |= {"n_components": len(truth), "max_samples": 50_000, "random_state": 0}
            gpucube.HDBSCAN(0.01, 10, **options).fit(cube)
        else:
            gpucube.MCRALS(init=truth, max_iter=5, tol=0, **options).fit_transform(cube, **writing)


def write_scene(path: Path, interleave: str, side: int, copies: int) -> np.ndarray:
    """Copies of a scene below each other, each a little brighter. Returns its endmembers."""
    cube, truth, _ = scene(side)
    axes, shape = _AXES[interleave], (copies * side, side, cube.shape[2])
    stored = np.lib.format.open_memmap(path, "w+", cube.dtype, tuple(shape[a] for a in axes))
    for k in range(copies):
        stored.transpose(np.argsort(axes))[k * side : (k + 1) * side] = cube * (1 + k / 1000)
    stored.flush()
    return truth


def median_seconds(call: Callable[[], Any], rounds: int) -> float:
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _anonymous_bytes() -> int:
    used = psutil.Process().memory_info()
    return used.rss - used.shared


def _measured(
    method: str, path: Path, band_axis: int, loaded: bool, truth: np.ndarray, rounds: int
) -> tuple[float, float, int]:
    """The seconds for the whole and for a tenth, and the growth of anonymous memory."""
    cube = gpucube.Cube(np.load(path)) if loaded else gpucube.open(path, band_axis=band_axis)
    call = partial(work, method, truth=truth, out=path.with_name("out.npy"), memory_limit=LIMIT)
    call(cube[:20], backend="numpy")  # loads the libraries and the compiled loops
    before, samples, ended = _anonymous_bytes(), [], threading.Event()

    def watch() -> None:
        while not ended.wait(0.02):
            samples.append(_anonymous_bytes())

    threading.Thread(target=watch).start()
    try:
        call(cube, backend="numpy")  # also brings the file into the cache
    finally:
        ended.set()
    parts = cube, cube[: len(cube) // 10]
    whole, tenth = (median_seconds(partial(call, part, backend="numpy"), rounds) for part in parts)
    return whole, tenth, max(samples, default=before) - before


def files(folder: Path, side: int, methods: list[str], rounds: int) -> Iterator[str]:
    """A 10 GB file in each interleave, beside the same pixels in a plain array."""
    path, copies, in_memory = folder / "cube.npy", 23, {}
    for interleave, loaded in [("bip", True), *((name, False) for name in _AXES)]:
        if loaded or interleave != "bip":
            truth = write_scene(path, interleave, side, copies)
        for method in methods:
            job = method, path, _AXES[interleave].index(2), loaded, truth, rounds
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                whole, tenth, grown = fresh.submit(_measured, *job).result()
            ratio = whole / in_memory.setdefault(method, whole)
            asked = _MODEL_BYTES.get(method, 0) * copies * side**2
            source = "memory" if loaded else interleave
            yield (
                f"{method:<8} {source:<7} {whole:6.2f} s  {ratio:4.2f}x "
                f"memory's  {whole / tenth:4.1f}x a tenth's  grew {grown / 1e6:4.0f} MB, "
                f"{asked / 1e6:.0f} of them results"
            )


def workers(folder: Path, side: int, methods: list[str], rounds: int) -> Iterator[str]:
    """One worker against two, of one thread each, on a 4.4 GB file; and the same without Dask."""
    from distributed import Client

    path, seconds = folder / "cube.npy", {method: [] for method in methods}
    truth = write_scene(path, "bip", side, 10)
    for count in (0, 1, 2):
        cube = gpucube.open(path, band_axis=-1, chunks="auto" if count else None)
        cluster = {"threads_per_worker": 1, "memory_limit": "8GB", "dashboard_address": ":0"}
        with Client(n_workers=count, host="127.0.0.1", **cluster):
            for method in methods:
                call = partial(work, method, cube, truth, folder / "out.npy", backend="numpy")
                call()
                seconds[method].append(median_seconds(call, rounds))
    for method, (local, one, two) in seconds.items():
        yield (
            f"{method:<8} one worker {one:6.2f} s  two {two:6.2f} s ({one / two:.2f}x)  "
            f"without Dask {local:6.2f} s"
        )


def batch(folder: Path, side: int, methods: list[str], rounds: int) -> Iterator[str]:
    """`gpucube apply` on 200 cubes of 256 x 256 x 224, from its start to its exit."""
    cube, truth, _ = scene(side * 256 // 700)
    paths = [folder / f"cube{k}.npy" for k in range(200)]
    for path in paths:
        np.save(path, cube)
    models = {
        "pca": gpucube.PCA(12),
        "nnls": gpucube.NNLS(truth),
        "kmeans": gpucube.KMeans(16, random_state=0),
    }
    for method in filter(models.get, methods):
        models[method].fit(cube).save(folder / f"{method}.npz")
        command = [sys.executable, "-m", "gpucube", "apply", folder / f"{method}.npz", *paths]
        command += ["--out", folder / method, "--backend", "numpy"]
        run = partial(subprocess.run, check=True, capture_output=True)
        whole = median_seconds(partial(run, [*command, "--overwrite"]), rounds)
        rerun = median_seconds(partial(run, command), rounds)
        yield f"{method:<8} {len(paths) / whole:5.1f} cubes a second; a rerun takes {rerun:.2f} s"


def link(folder: Path, side: int, methods: list[str], rounds: int) -> Iterator[str]:
    """A streamed pass on a GPU, as a share of the rate of one pinned copy. The target is 80%."""
    import cupy

    for interleave, axes in _AXES.items():
        truth = write_scene(folder / "cube.npy", interleave, side, 8)
        cube = gpucube.open(folder / "cube.npy", band_axis=axes.index(2))
        size = cube.n_pixels * cube.n_bands * cube.dtype.itemsize
        pinned = np.frombuffer(cupy.cuda.alloc_pinned_memory(size // 8), np.uint8, size // 8)
        target, stream = cupy.empty(len(pinned), np.uint8), cupy.cuda.get_current_stream()

        def copy(target: Any = target, pinned: Any = pinned, stream: Any = stream) -> None:
            for _ in range(8):
                target.set(pinned)
            stream.synchronize()

        calls = {
            "copy": copy,
            "pca": partial(gpucube.PCA(12, backend="cupy").fit, cube),
            "nnls": partial(gpucube.NNLS(truth, backend="cupy").transform, cube),
        }
        rates = {}
        for name, call in calls.items():
            call()
            rates[name] = size / median_seconds(call, rounds) / 1e9
        for name in filter(calls.get, methods):
            rate, most = rates[name], rates["copy"]
            yield f"{name:<8} {interleave} {rate:5.1f} GB/s, {rate / most:.0%} of {most:.1f}"


PARTS = {part.__name__: part for part in (files, workers, batch, link)}


def main() -> None:
    described = "; ".join(f"{name}: {part.__doc__}" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(description=described)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("pattern", nargs="?", default="", help="which methods; default: all")
    parser.add_argument("--side", type=int, default=700, help="scales the inputs")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    methods = [method for method in METHODS if re.search(options.pattern, method)]
    with tempfile.TemporaryDirectory() as folder:
        for line in PARTS[options.part](Path(folder), options.side, methods, options.rounds):
            print(line, flush=True)


if __name__ == "__main__":
    main()
