"""The workers as the client sees them: their backend, their memory, and their results."""

import sys
import uuid
from collections.abc import Generator
from contextlib import suppress
from typing import Any

import dask

from gpucube import backends
from gpucube.backends.protocol import Backend
from gpucube.caching import cached
from gpucube.engine.budget import Budget
from gpucube.engine.dask.tasks import Settings
from gpucube.errors import BackendError
from gpucube.layout import runs


class Workers(Budget):
    """A budget over all of them. One worker answers for the rest."""

    def __init__(self, host: Backend, backend: str, limit: int | None, n_jobs: int | None) -> None:
        super().__init__(host, limit)
        backends.check_name(backend)
        if backend == "cuml":
            raise BackendError('cuML needs all pixels on one GPU: use backend="cupy" with Dask.')
        self.settings, self.client = Settings(backend, limit, n_jobs), active_client()

    @cached
    def _answer(self) -> tuple[str, int]:
        return dask.delayed(_describe)(tuple(self.settings)).compute()

    @property
    def backend_name(self) -> str:
        return self._answer[0]

    @cached
    def _room(self) -> int:
        each = self._answer[1] if self.limit is None else min(self._answer[1], self.limit // 2)
        return each * max(1, len(self.client.nthreads()) if self.client else 1)

    def capacity(self, bytes_per_pixel: int) -> int:
        return (self.limit or self._answer[1]) // bytes_per_pixel

    def results(self, tasks: list[Any], at_once: int | None = None) -> Generator[Any, None, None]:
        """Yield the results of delayed tasks in order, with at most `at_once` for each thread."""
        n_threads = sum(self.client.nthreads().values()) if self.client and at_once else 0
        size = at_once * max(n_threads, self._backend.n_workers) if at_once else len(tasks)
        batches = [tasks[run.start : run.stop] for run in runs(len(tasks), size)]
        if not self.client:
            for batch in batches:
                yield from dask.compute(*batch)
            return
        waiting: list[Any] = []
        try:
            for batch in [*batches, []]:  # the next batch is under way while this one is fetched
                n_earlier, waiting = len(waiting), waiting + self.client.compute(batch)
                for _ in range(n_earlier):
                    yield waiting[0].result()
                    del waiting[0]
        finally:
            for future in waiting:  # an error's traceback would keep them running
                future.release()


def unique(label: str) -> str:
    """A name for tasks. Hashing their arguments instead would take longer than many passes."""
    return f"gpucube_{label.lower().replace(' ', '_')}-{uuid.uuid4().hex}"


def active_client() -> Any:
    """The client that Dask would compute on, if any."""
    scheduler = dask.base.get_scheduler()
    owner = getattr(scheduler, "__self__", None)
    client_class = getattr(sys.modules.get("distributed"), "Client", ())
    return owner if isinstance(owner, client_class) else None


def _describe(settings: Any) -> tuple[str, int]:
    """This worker's backend, and the memory that it can spare."""
    with Settings(*settings).opened() as (backend, _):
        spare = backend.spare_bytes()
    if backend.name == "numpy" and "distributed" in sys.modules:
        with suppress(ValueError):  # this is no worker
            limit = sys.modules["distributed"].get_worker().memory_manager.memory_limit
            spare = min(spare, limit // 2) if limit else spare
    return backend.name, spare
