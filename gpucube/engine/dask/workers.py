"""The workers as the client sees them: their backend, their memory, and their results."""

import sys
import uuid
from collections import deque
from collections.abc import Generator
from contextlib import suppress
from functools import cached_property
from typing import Any

import cloudpickle
import dask

from gpucube import backends
from gpucube.backends.protocol import Backend
from gpucube.engine.budget import Budget
from gpucube.engine.dask.tasks import Parcel, Settings
from gpucube.errors import BackendError

_SMALL_STEP = 1 << 18  # bytes: as a task of its own, it would draw the blocks to one worker


class Workers(Budget):
    """A budget over all of them. One worker answers for the rest."""

    def __init__(self, host: Backend, backend: str, limit: int | None, n_jobs: int | None) -> None:
        super().__init__(host, limit)
        backends.check_name(backend)
        if backend == "cuml":
            raise BackendError('cuML needs all pixels on one GPU: use backend="cupy" with Dask.')
        self.settings, self.client = Settings(backend, limit, n_jobs), active_client()

    @cached_property
    def _answer(self) -> tuple[str, int]:
        return dask.delayed(_describe)(tuple(self.settings)).compute()

    @property
    def backend_name(self) -> str:
        return self._answer[0]

    @cached_property
    def _room(self) -> int:
        each = self._answer[1] if self.limit is None else min(self._answer[1], self.limit // 2)
        return each * max(1, len(self.client.nthreads()) if self.client else 1)

    def capacity(self, bytes_per_pixel: int) -> int:
        return (self.limit or self._answer[1]) // bytes_per_pixel

    def results(self, tasks: list[Any]) -> Generator[Any, None, None]:
        """Yield the results of delayed tasks in order. On a cluster, the later ones wait there."""
        if not self.client:
            yield from dask.compute(*tasks)
            return
        waiting = deque(self.client.compute(tasks))
        try:
            while waiting:
                yield waiting[0].result()
                waiting.popleft()
        finally:
            for future in waiting:  # an error's traceback would keep them running
                future.release()

    def shared(self, step: Any) -> Any:
        """A step as an argument of many tasks. A large one goes to each worker only once."""
        parcel = Parcel(step)
        if self.client and len(cloudpickle.dumps(parcel)) > _SMALL_STEP:
            return dask.delayed(parcel, unique("step"), traverse=False)
        return parcel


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
