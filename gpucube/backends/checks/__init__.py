"""Runs every operation of a backend on small inputs, beside the same job in plain NumPy and SciPy.

Between them, the checks of a dtype launch every kernel that is compiled for it. Their references
need no compiler, whereas the CPU backend would take a minute to build all its loops.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from gpucube.backends import to_host
from gpucube.backends.checks import filters, points, tiles
from gpucube.backends.protocol import Backend
from gpucube.backends.threads import thread_count

Check = Callable[[Backend, np.dtype], Iterator[tuple[Any, Any]]]  # yields (found, expected)


def checks_of(dtype: np.dtype) -> dict[str, Check]:
    checks = tiles.CHECKS + (points.CHECKS + filters.CHECKS if dtype.kind == "f" else [])
    return {check.__name__.replace("_", " "): check for check in checks}


def tolerance(dtype: np.dtype) -> float:
    """As a share of the largest value: far above rounding, and far below a fault."""
    return 1e-9 if dtype == np.float64 else 1e-4


def difference(found: Any, expected: Any) -> float:
    """The largest, as a share of the largest value. A NaN must meet a NaN."""
    found, expected = to_host(found).astype(float), np.asarray(expected, float)
    apart = np.where(np.isnan(found) & np.isnan(expected), 0, np.abs(found - expected)).max()
    return np.inf if np.isnan(apart) else apart / (np.nan_to_num(np.abs(expected)).max() or 1)


def gap(check: Check, dtype: np.dtype, new_backend: Callable[[], Backend]) -> float:
    with new_backend() as backend, np.errstate(all="ignore"):
        return max(difference(*pair) for pair in check(backend, dtype))


def gaps(
    dtypes: Sequence[np.dtype], new_backend: Callable[[], Backend]
) -> Generator[tuple[np.dtype, str, Callable[[], float]]]:
    """Yield each check's dtype and name, and a call that gives its gap or raises its error.

    They run side by side, since most of their time goes to compiling. Closing this ends them.
    """
    jobs = [(dtype, *named) for dtype in dtypes for named in checks_of(dtype).items()]
    for dtype, name, check in jobs[:1]:  # alone, so that a GPU that cannot work at all fails early
        yield dtype, name, partial(gap, check, dtype, new_backend)
    pool = ThreadPoolExecutor(thread_count(-1), "gpucube-checks")
    try:
        started = [
            (d, name, pool.submit(gap, check, d, new_backend)) for d, name, check in jobs[1:]
        ]
        yield from ((dtype, name, future.result) for dtype, name, future in started)
    finally:
        pool.shutdown(cancel_futures=True)
