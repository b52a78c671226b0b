"""The workers as the client sees them: their backend, their memory, and their results."""

import asyncio
import sys
import uuid
from collections import Counter, deque
from collections.abc import Callable, Generator
from functools import cached_property, partial
from math import inf
from typing import Any, NamedTuple

import cloudpickle
import dask

from gpucube import backends
from gpucube.backends.protocol import Backend
from gpucube.engine.budget import Budget
from gpucube.engine.dask.tasks import Parcel, Settings
from gpucube.errors import BackendError

_SMALL_STEP = 1 << 18  # bytes: as a task of its own, it would draw the blocks to one worker


class _Answer(NamedTuple):
    """What a worker says of itself."""

    backend: str
    fault: str | None  # of a GPU that it cannot use
    memory: Any  # names its host or its GPU, which other workers may share
    spare: int  # bytes of that
    allowed: float  # bytes, by its own limit


class Workers(Budget):
    """A budget over all of them."""

    def __init__(
        self, host: Backend, backend: str, limit: int | None, n_jobs: int | None, dtypes: Any
    ) -> None:
        super().__init__(host, limit)
        backends.check_name(backend)
        if backend == "cuml":
            raise BackendError('cuML needs all pixels on one GPU: use backend="cupy" with Dask.')
        self.asked, self.client = Settings(backend, limit, n_jobs, tuple(dtypes)), active_client()

    def _ask(self, settings: Settings) -> list[_Answer]:
        ask = Parcel(partial(_describe, settings))
        answers = self.client.run(_beside_the_loop, ask, on_error="ignore") if self.client else {}
        # A cluster may have no worker yet. A task waits for one, and raises what that raises.
        return list(answers.values()) or [dask.delayed(ask, unique("asking"))().compute()]

    @cached_property
    def _answers(self) -> list[_Answer]:
        """Unless all workers can use a GPU, all use their CPUs."""
        answers = self._ask(self.asked)
        for answer in answers:
            backends.warn_of(answer.fault)
        are_alike = len({answer.backend for answer in answers}) == 1
        return answers if are_alike else self._ask(self.asked._replace(backend="numpy"))

    @property
    def backend_name(self) -> str:
        return self._answers[0].backend

    @property
    def settings(self) -> Settings:
        """With the one backend that all of a fit's tasks must use."""
        return self.asked._replace(backend=self.backend_name)

    @cached_property
    def _room(self) -> int:
        shares, spare = Counter[Any](), {}
        for answer in self._answers:
            shares[answer.memory] += int(min(answer.spare, answer.allowed, (self.limit or inf) / 2))
            spare[answer.memory] = answer.spare
        return sum(min(share, spare[memory]) for memory, share in shares.items())

    def capacity(self, bytes_per_pixel: int) -> int:
        least = min(min(answer.spare, answer.allowed) for answer in self._answers)
        return int(self.limit or least) // bytes_per_pixel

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


async def _beside_the_loop(ask: Callable[..., _Answer], dask_worker: Any = None) -> _Answer:
    """The first check of a GPU takes seconds, in which the worker must go on answering."""
    return await asyncio.to_thread(ask, dask_worker.memory_manager.memory_limit)


def _describe(settings: Settings, worker_limit: int | None = None) -> _Answer:
    name, fault = backends.decide(settings.backend, None, settings.dtypes)
    with settings._replace(backend=name).opened() as (backend, _):
        memory, spare = backends.device_key(name), backend.spare_bytes()
    allowed = worker_limit / 2 if worker_limit and name == "numpy" else inf
    return _Answer(name, fault, memory, spare, allowed)
