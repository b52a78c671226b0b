"""Sets a case up, and times calls."""

import os
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.cases import Case
from benchmarks.workloads import Source
from gpucube.backends import to_host

_SMALL_VALUES = 5_000_000
_LEAST_SECONDS = 0.04  # a quicker call is repeated, as a pipeline would


class Prepared:
    """A case with its data in place."""

    def __init__(self, case: Case) -> None:
        self.case, self._held = case, ExitStack()
        folder = self._held.enter_context(tempfile.TemporaryDirectory())
        if case.workload.file == "cluster":
            from distributed import Client

            self._held.enter_context(
                mock.patch.dict(os.environ)
            )  # it sets OMP_NUM_THREADS here too
            options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
            self._held.enter_context(Client(n_workers=2, **options))
        self._cube, self._truth = case.workload.generate()
        self._source = case.workload.source(self._cube, Path(folder))
        self._peer_truth = self._truth[:, 3:] if case.workload.nodata else self._truth
        if case.resident:
            import cupy

            self._source = Source(cupy.asarray(self._cube))

    def close(self) -> None:
        self._held.close()

    def ours(self) -> Any:
        result = self.case.job.ours(self._source.cube(), self._truth, self.case.backend)
        return result.compute() if hasattr(result, "dask") else result

    def peers(self) -> dict[str, Callable[[], Any]]:
        if self.case.backend == "cupy" and not self.case.resident:
            return {}
        peers = self.case.job.peers(self.case.backend)
        return {name: partial(self._run_peer, peer) for name, peer in peers.items()}

    @property
    def is_small(self) -> bool:
        """Then a peer's several pools of threads may hold each other up."""
        return self.case.backend == "numpy" and self._cube.size <= _SMALL_VALUES

    def _run_peer(self, peer: Any) -> Any:
        return peer(self._source.table(self.case.workload.nodata), self._peer_truth)

    @cached_property
    def _checker(self) -> Callable[[np.ndarray], float]:
        table = Source(self._cube).table(self.case.workload.nodata)
        return self.case.job.checker(table, self._peer_truth)

    def error(self, result: Any) -> float:
        return float(self._checker(to_host(result.cpu() if hasattr(result, "cpu") else result)))

    def seconds(self, call: Callable[[], Any]) -> float:
        if self.case.backend == "numpy":
            start, count = time.perf_counter(), 0
            while not count or time.perf_counter() - start < _LEAST_SECONDS:
                call()
                count += 1
            return (time.perf_counter() - start) / count
        import cupy

        begun, ended = cupy.cuda.Event(), cupy.cuda.Event()
        cupy.cuda.get_current_stream().synchronize()
        begun.record()
        call()
        ended.record()
        ended.synchronize()
        return cupy.cuda.get_elapsed_time(begun, ended) / 1000
