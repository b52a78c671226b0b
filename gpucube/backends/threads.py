"""How many CPU threads a call may use, and the guard that holds BLAS to one meanwhile."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from numbers import Integral
from typing import Any

from gpucube.errors import InputError


def thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs`: -1 is every core that the process may use, -2 all but one."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cores = cores or 1
    if n_jobs is None:
        wanted = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        return min(cores, int(wanted) or cores) if wanted.isdecimal() else cores
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise InputError(f"n_jobs must be a number of threads, or -1 for all, not {n_jobs!r}.")
    return int(n_jobs if n_jobs > 0 else max(1, cores + 1 + n_jobs))


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (the controller sees only the libraries loaded before it)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


class _BlasGuard:
    """Counts its users, since two overlapping threadpoolctl limits would leave BLAS at one thread.

    Our own threads use the cores better, and BLAS's results would change with its thread count.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._before: list[tuple[Any, int]] = []
        if hasattr(os, "register_at_fork"):  # a child must not inherit a lock that is held
            release = self._lock.release
            os.register_at_fork(
                before=self._lock.acquire, after_in_parent=release, after_in_child=release
            )

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._before = [(library, library.get_num_threads()) for library in _blas()]
                for library, _ in self._before:
                    library.set_num_threads(1)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    for library, count in self._before:
                        library.set_num_threads(count)


single_threaded_blas = _BlasGuard()
