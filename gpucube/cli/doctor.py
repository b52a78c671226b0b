"""Which backends work here, and whether each GPU operation agrees with the CPU's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpucube import (
    HDBSCAN,
    MCRALS,
    NNLS,
    PCA,
    RX,
    BackendError,
    Cube,
    KMeans,
    QuadtreeSegmenter,
    __version__,
    preprocessing,
)
from gpucube.backends import select, to_host
from gpucube.backends.protocol import padded
from gpucube.backends.threads import thread_count
from gpucube.cli.display import table
from gpucube.engine.opening import open_spectra
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import uploaded
from gpucube.synthetic import Scene, scene

_HANDED_TO_CUML = ["moments", "assign", "spanning tree"]
_TOLERANCE = 1e-3  # of the largest value: far above rounding, far below a fault


def examine() -> bool:
    """Print the findings. A missing GPU is no failure, but a wrong result is."""
    table({"gpucube": __version__})
    checks = _checks()
    expected = {name: check("numpy") for name, check in checks.items()}
    table({"numpy backend": f"works, with {thread_count(None)} threads"})
    all_agree = True
    for backend, names in (("cupy", list(checks)), ("cuml", _HANDED_TO_CUML)):
        problem = _problem(backend)
        table({f"{backend} backend": f"cannot run: {problem}" if problem else "runs"})
        for name in () if problem else names:
            verdict = _verdict(checks[name], backend, expected[name])
            table({f"  {name}": verdict})
            all_agree &= verdict.startswith("agrees")
    return all_agree


def _problem(backend: str) -> str | None:
    try:
        select(backend, 1)
    except BackendError as error:
        return str(error).removeprefix(f'The "{backend}" backend cannot run: ').rstrip(".")
    return None


def _verdict(check: Callable[[str], np.ndarray], backend: str, expected: np.ndarray) -> str:
    try:
        found = check(backend)
    except Exception as error:
        return f"FAILS: {type(error).__name__}: {' '.join(str(error).split())[:300]}"
    gaps = np.where(np.isnan(found) & np.isnan(expected), 0, np.abs(found - expected))
    gap = gaps.max() / np.nanmax(np.abs(expected))
    return f"{'agrees with' if gap <= _TOLERANCE else 'DIFFERS from'} the CPU (by {gap:.0e})"


def _checks() -> dict[str, Callable[[str], np.ndarray]]:
    truth = scene(36, 70, 4)
    stored = np.ascontiguousarray((truth.cube * 10000).astype(np.int16).transpose(2, 0, 1))
    stored[:, :3] = -9999
    cube = Cube(stored, nodata=-9999, band_axis=0, scale=1e-4)
    points, many = truth.cube.reshape(-1, 70)[:, ::10].copy(), truth.cube[::3, 5]

    spiked = truth.cube[:3].copy()
    spiked[:, ::4, 30] += 9
    few_kinds = np.repeat(truth.endmembers, [9, 20, 12, 30], axis=0)

    def operation(compute: Callable[[Spectra], Any], data: Any = cube) -> Callable[[str], Any]:
        def run(backend: str) -> np.ndarray:
            with open_spectra(data, backend) as pixels:
                return to_host(compute(pixels)).astype(np.float64)

        return run

    def whole(pixels: Spectra) -> Any:
        return pixels.tile(range(pixels.cube.n_pixels))

    def census(pixels: Spectra) -> Any:
        decoding = uploaded(pixels.decoding(cube.good_bands), pixels.backend)
        return pixels.backend.census(whole(pixels), decoding, decoding.shift)

    def extremes(pixels: Spectra) -> Any:
        forms = padded(np.eye(8), np.float32), np.eye(8, dtype=np.float32)[-1]
        return pixels.backend.extremes(
            whole(pixels).values, *map(pixels.backend.xp.asarray, forms)
        )[0]

    def ball_sums(pixels: Spectra) -> Any:
        balls = points[:3], np.full(3, 0.1, np.float32)
        return pixels.backend.ball_sums(
            whole(pixels).values, *map(pixels.backend.xp.asarray, balls)
        )

    model = PCA(4, backend="numpy").fit(cube)
    regions = QuadtreeSegmenter(2, tol=1, backend="numpy").fit(truth.cube[..., :3])
    return {
        "transfer": operation(lambda pixels: whole(pixels).values),
        "census": operation(census),
        "moments": operation(lambda pixels: PCA(4).fit(pixels).explained_variance_),
        "project": operation(model.transform),
        "residual norms": operation(NNLS(truth.endmembers).residual),
        "mahalanobis": operation(RX(backend="numpy").fit(cube).transform),
        "float64 products": operation(regions.predict_proba, truth.cube[:9, :9, :3]),
        "extremes": operation(extremes, points),
        "squared norms": operation(lambda p: p.backend.squared_norms(whole(p).values), points),
        "ball sums": operation(ball_sums, points),
        "assign": operation(lambda p: KMeans(4, init=many[::3], tol=0).fit(p).cluster_centers_),
        "distances": operation(
            KMeans(4, init=truth.endmembers, backend="numpy").fit(cube).transform
        ),
        "nnls, by table": operation(NNLS(truth.endmembers, sum_to_one=True).transform),
        "nnls, active set": operation(NNLS(many).transform, cube[:6]),
        "residual sums": operation(lambda p: MCRALS(init=many[::4], tol=1).fit(p).components_),
        "spanning tree": operation(lambda p: HDBSCAN(8).fit(p).spanning_tree_weight_, points[::9]),
        "many neighbours": operation(lambda p: HDBSCAN(40).fit(p).outlier_scores_, points[::9]),
        **{name: operation(step.transform, spiked) for name, step in _filters(truth).items()},
        "label sums": operation(lambda p: HDBSCAN(8).fit(p).cluster_centers_, few_kinds),
    }


def _filters(truth: Scene) -> dict[str, Any]:
    white = 1 + truth.cube[0]
    white[3, 9] = 0
    return {
        "calibrate": preprocessing.Reflectance(white, 0.01, absorbance=True),
        "weigh": preprocessing.SavitzkyGolay(deriv=1),
        "normalize": preprocessing.Normalize("snv"),
        "despike": preprocessing.Despike(),
        "arpls": preprocessing.Baseline(lam=100, max_rounds=3, tol=0),
        "snip": preprocessing.Baseline("snip"),
        "rubberband": preprocessing.Baseline("rubberband"),
    }
