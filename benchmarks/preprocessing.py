"""Preprocessing and frames beside their peers: python -m benchmarks.preprocessing"""

import argparse
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.optimize
import scipy.signal

import gpucube
from benchmarks.kernels import kernel_times
from benchmarks.scale import median_seconds
from gpucube import preprocessing
from gpucube.backends import to_host
from gpucube.synthetic import scene

_PEER_SHARE = 100  # loops over spectra are timed on this part of them, and scaled
_DISTINCT = 50_000  # spectra for a GPU: making millions would take longer than all the timings
_FRAME, _WARM_FRAMES = (1024, 224), 20


def raman(n_pixels: int, n_bands: int = 1024) -> np.ndarray:
    """Twelve peaks on a fluorescent background, with shot noise."""
    rng, x = np.random.default_rng(0), np.linspace(0, 1, n_bands, dtype=np.float32)
    peaks = 1 / (
        1 + ((x - rng.uniform(0.05, 0.95, (12, 1))) / rng.uniform(0.003, 0.01, (12, 1))) ** 2
    )
    shapes = np.vstack([peaks, 3 * np.exp(-3 * (x - np.array([[0.2], [0.8]])) ** 2)])
    values = rng.uniform(0, 500, (n_pixels, 14)).astype("f4") @ shapes.astype("f4")
    return values + np.sqrt(values) * rng.standard_normal(values.shape, np.float32)


def _pybaselines(method: str, **options: Any) -> Callable[[np.ndarray], np.ndarray]:
    def loop(values: np.ndarray) -> np.ndarray:
        from pybaselines import Baseline

        fit = getattr(Baseline(np.arange(values.shape[1])), method)
        return np.array([row - fit(row, **options)[0] for row in values.astype(float)])

    return loop


def _unit_length(values: np.ndarray) -> np.ndarray:
    return values / np.linalg.norm(values, axis=1, keepdims=True)


_SAVGOL = partial(scipy.signal.savgol_filter, window_length=11, polyorder=2)
# The transformer, its peer, and whether that is a loop.
FILTERS: dict[str, tuple[Any, Any, bool]] = {
    "arpls": (preprocessing.Baseline(lam=1e5), _pybaselines("arpls"), True),
    "snip": (
        preprocessing.Baseline("snip", half_window=40),
        _pybaselines("snip", max_half_window=40),
        True,
    ),
    "rubberband": (preprocessing.Baseline("rubberband"), _pybaselines("rubberband"), True),
    "savgol": (preprocessing.SavitzkyGolay(), _SAVGOL, False),
    "normalize": (preprocessing.Normalize(), _unit_length, False),
    "despike": (preprocessing.Despike(), None, False),
    "auto-arpls": (preprocessing.Baseline(), None, False),
    "auto-snip": (preprocessing.Baseline("snip"), None, False),
}


def _repeated_on_gpu(values: np.ndarray, n_pixels: int) -> Any:
    import cupy

    return cupy.concatenate([cupy.asarray(values)] * -(-n_pixels // len(values)))[:n_pixels]


def filters(
    backend: str, n_pixels: int, pattern: str, rounds: int, n_bands: int = 1024
) -> Iterator[str]:
    values = raman(n_pixels if backend == "numpy" else min(n_pixels, _DISTINCT), n_bands)
    given = values if backend == "numpy" else _repeated_on_gpu(values, n_pixels)
    for name in filter(re.compile(pattern).search, FILTERS):
        step, peer, is_loop = FILTERS[name]
        step.set_params(backend=backend)
        found = to_host(step.transform(given[: (count := max(1, n_pixels // _PEER_SHARE))]))
        own = median_seconds(lambda step=step: to_host(step.transform(given)[:1]), rounds)
        line = f"{name:<11} {own:.3f} s, {own / n_pixels * 1e6:.2f} µs a spectrum"
        if peer and backend == "numpy":
            part, expected = values[:count] if is_loop else values, peer(values[:count])
            other = median_seconds(partial(peer, part), rounds) * n_pixels / len(part)
            error = np.abs(found - expected).max() / np.abs(expected).max()
            line += f"; {other / own:.1f}x the peer, from which it differs by {error:.0e}"
        elif backend == "cupy":
            line += f"; {kernel_times(partial(step.transform, given))}"
        yield line


def frames(backend: str, n_frames: int) -> str:
    """Reflectance, Normalize and NNLS on a line-scan camera's frames, one at a time."""
    rng, (values, endmembers, _) = np.random.default_rng(0), scene(256)
    dark, white = rng.uniform(90, 110, _FRAME), rng.uniform(3e4, 4e4, _FRAME)
    lines = (dark + values.reshape(-1, *_FRAME).clip(0) * (white - dark)).astype(np.uint16)
    spectra = _unit_length(endmembers)
    steps = preprocessing.Reflectance(white, dark), preprocessing.Normalize(), gpucube.NNLS(spectra)
    model = gpucube.Pipeline(list(zip("abc", steps, strict=True))).fit(lines[:4])
    run = gpucube.prepare(model, _FRAME, np.uint16, backend=backend)
    out, gain, offset = (
        np.empty(run.shape, run.dtype),
        np.float32(1 / (white - dark)),
        np.float32(dark),
    )
    basis, triangle = np.linalg.qr(spectra.T)  # the same problem, in the endmembers' span

    def peer(frame: np.ndarray) -> np.ndarray:
        points = _unit_length((frame - offset) * gain) @ basis
        return np.array([scipy.optimize.nnls(triangle, point)[0] for point in points])

    def milliseconds(call: Callable[[np.ndarray], Any], count: int) -> np.ndarray:
        times = []
        for k in range(count + _WARM_FRAMES):
            start = time.perf_counter()
            call(lines[k % len(lines)])
            times.append(time.perf_counter() - start)
        return 1e3 * np.array(times[_WARM_FRAMES:])

    own, other = (
        milliseconds(partial(run, out=out), n_frames),
        milliseconds(peer, n_frames // 50 + 1),
    )
    error = np.abs(run(lines[0]) - peer(lines[0])).max()
    return (
        f"frames      median {np.median(own):.3f} ms, 99% {np.percentile(own, 99):.3f}, "
        f"worst {own.max():.2f}; {np.median(other) / np.median(own):.1f}x the peer, "
        f"from which it differs by {error:.0e}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="which cases; default: all")
    parser.add_argument("--backend", default="numpy")
    parser.add_argument("--pixels", type=int, default=50_000)
    parser.add_argument("--bands", type=int, default=1024)
    parser.add_argument("--frames", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for line in filters(
        options.backend, options.pixels, options.pattern, options.rounds, options.bands
    ):
        print(line, flush=True)
    if re.search(options.pattern, "frames"):
        print(frames(options.backend, options.frames))


if __name__ == "__main__":
    main()
