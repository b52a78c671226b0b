"""Which backends work here, and whether each GPU operation agrees with the CPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpucube import HDBSCAN, PCA, BackendError, KMeans, __version__
from gpucube.backends import checks, device_name, select
from gpucube.backends.cupy import problem
from gpucube.backends.threads import thread_count
from gpucube.cli.display import table
from gpucube.errors import cause_of
from gpucube.synthetic import scene

_DTYPES = [np.dtype(code) for code in ("f4", "f8", "u2")]
_CUML_TOLERANCE = 1e-3


def examine() -> bool:
    """Print the findings. A missing GPU is no failure, but one that does not work is."""
    table({"gpucube": __version__, "numpy backend": f"works, with {thread_count(None)} threads"})
    if found := problem():
        table({"cupy backend": f"cannot run: {found.words}"})
        return not found.is_fault
    return _examine_kernels() and _examine_cuml()


def _examine_kernels() -> bool:
    from gpucube.backends.cupy import verdicts
    from gpucube.backends.cupy.backend import CupyBackend

    verdicts.forget()
    table({"cupy backend": f"runs on {device_name('cupy')}"})
    results = checks.gaps(_DTYPES, partial(CupyBackend, 1))
    agreed = [_shown(f"{name}, {own}", gap, checks.tolerance(own)) for own, name, gap in results]
    return all(agreed)


def _examine_cuml() -> bool:
    try:
        select("cuml", 1)
    except BackendError as error:
        table({"cuml backend": str(error).removeprefix('The "cuml" backend ').rstrip(".")})
        return True
    table({"cuml backend": "runs"})
    cube, spectra, _ = scene(36, 70, 4)
    fits = [
        (PCA(4), cube, "explained_variance_"),
        (KMeans(4, init=spectra, tol=0), cube, "inertia_"),
        (HDBSCAN(8), cube[::3, ::3, ::10], "spanning_tree_weight_"),
    ]
    agreed = [_shown(type(f[0]).__name__, partial(_cuml_gap, *f), _CUML_TOLERANCE) for f in fits]
    return all(agreed)


def _cuml_gap(model: Any, values: np.ndarray, result: str) -> float:
    fits = (model.set_params(backend=name).fit(values) for name in ("cuml", "numpy"))
    return checks.difference(*(getattr(fit, result) for fit in fits))


def _shown(name: str, measure: Callable[[], float], tolerance: float) -> bool:
    try:
        gap = measure()
    except Exception as error:
        table({f"  {name}": f"FAILS: {type(error).__name__}: {cause_of(error)}"})
        return False
    verdict = "agrees with" if gap <= tolerance else "DIFFERS from"
    table({f"  {name}": f"{verdict} the CPU (by {gap:.0e})"})
    return gap <= tolerance
