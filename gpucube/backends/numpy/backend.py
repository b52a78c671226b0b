"""The CPU backend's threads and budget, and its table of operations."""

import math
import threading
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np

from gpucube.backends.numpy import (
    assign,
    baselines,
    decode,
    extremes,
    filters,
    host_memory,
    labelled,
    lines,
    mahalanobis,
    moments,
    neighbours,
    nnls,
    project,
    residuals,
    spikes,
    splitting,
    transfer,
)
from gpucube.backends.numpy.simd import LANES
from gpucube.backends.protocol import Edges, Marks, Tree

_SMALLEST_TILE = 4 << 20  # of a large job: below it, Python takes much of the time
_HANDOVER = 5 << 18  # bytes whose work takes as long as giving a tile to a thread
_LARGEST_TILE = 8 << 20  # above it, a transposed tile leaves the cache before it is used
_TILES_TO_SHARE = 32
_MOST_EXCESS = 1.25  # of a tile over the best size


class NumpyBackend:
    name = "numpy"
    fan_out = LANES
    library: Any = None
    xp: Any = np
    shortages: tuple[type[Exception], ...] = ()

    def __init__(self, n_threads: int) -> None:
        self.n_workers = n_threads
        self._thread_name = f"gpucube-{id(self)}"

    @cached_property
    def _pool(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.n_workers, self._thread_name)

    def __enter__(self) -> "NumpyBackend":
        return self

    def __exit__(self, *error: object) -> None:
        if "_pool" in vars(self):
            self._pool.shutdown(cancel_futures=True)

    def current(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def tile_bytes(self, total: int, tables: int, factor: int) -> int:
        worthwhile = min(max(total // _TILES_TO_SHARE * factor, 6 * tables), _LARGEST_TILE * factor)
        smallest = min(_SMALLEST_TILE, math.isqrt(total * _HANDOVER * factor))
        for_tables = min(max(total // _TILES_TO_SHARE, tables // 2), 2 * tables)
        size = max(worthwhile, smallest, for_tables, 1)
        if total > size * _TILES_TO_SHARE // 2:
            return size
        # A few tiles keep the threads busy only if they are equal, and a power of two.
        return -(-total // 2 ** math.ceil(math.log2(max(total / size / _MOST_EXCESS, 1))))

    def spare_bytes(self) -> int:
        return host_memory.available_bytes() // 2

    def run(
        self, job: Callable[[range], Any], runs: list[range], n_workers: int
    ) -> Generator[Any, None, None]:
        if n_workers == 1 or self.n_workers == 1 or len(runs) <= 1:
            yield from map(job, runs)
            return
        under_way: deque[Future[Any]] = deque()
        try:
            if len(runs) <= min(n_workers, self.n_workers):  # this thread is awake already
                under_way.extend(self._pool.submit(job, run) for run in runs[1:])
                yield job(runs[0])
                runs = []
            for run in runs:
                if len(under_way) == n_workers:
                    yield under_way.popleft().result()
                under_way.append(self._pool.submit(job, run))
            while under_way:
                yield under_way.popleft().result()
        finally:
            # After an error, nothing may start, or go on writing.
            wait([future for future in under_way if not future.cancel()])

    def flush(self) -> None:
        """Nothing is left under way."""

    def free_buffers(self) -> None:
        """There are none."""

    def owns(self, array: Any) -> bool:
        return isinstance(array, np.ndarray)

    def for_float64(self, values: Any) -> Any:
        """The loops convert as they read."""
        return values

    def tree_order(self, points: np.ndarray) -> np.ndarray:
        return splitting.tree_order(points, self._share)

    def core_distances(self, tree: Tree, queries: np.ndarray, rank: int) -> np.ndarray:
        return neighbours.core_distances(tree, queries, rank, self._share)

    def cheapest_edges(
        self, tree: Tree, marks: Marks, queries: Any, edges: Edges, bounds: Any, alone: bool
    ) -> None:
        neighbours.cheapest_edges(tree, marks, queries, edges, bounds, alone, self._share)

    def _share(self, job: Callable[[range], Any], runs: list[range]) -> None:
        """Spread one operation over the threads, unless it is part of a tile's own job."""
        in_a_tile = threading.current_thread().name.startswith(self._thread_name)
        deque(self.run(job, runs, 1 if in_a_tile else len(runs)), maxlen=0)

    load = staticmethod(transfer.load)
    in_place = staticmethod(lines.in_place)
    store = staticmethod(transfer.store)
    census = staticmethod(moments.census)
    moments_memory = staticmethod(moments.memory)
    moments = staticmethod(moments.moments)
    residual_norms = staticmethod(project.residual_norms)
    decode = staticmethod(decode.decode)
    label_sums = staticmethod(labelled.label_sums)
    search_memory = staticmethod(neighbours.memory)
    mahalanobis = staticmethod(mahalanobis.mahalanobis)
    project = staticmethod(project.project)
    squared_norms = staticmethod(extremes.squared_norms)
    ball_sums = staticmethod(extremes.ball_sums)
    extremes = staticmethod(extremes.extremes)
    nnls_memory = staticmethod(nnls.memory)
    nnls = staticmethod(nnls.nnls)
    assign_memory = staticmethod(assign.memory)
    distances = staticmethod(assign.distances)
    assign = staticmethod(assign.assign)
    residual_sums_memory = staticmethod(residuals.memory)
    residual_sums = staticmethod(residuals.residual_sums)
    calibrate = staticmethod(filters.calibrate)
    weigh = staticmethod(filters.weigh)
    normalize = staticmethod(filters.normalize)
    despike = staticmethod(spikes.despike)
    mend = staticmethod(spikes.mend)
    arpls = staticmethod(baselines.arpls)
    snip = staticmethod(baselines.snip)
    rubberband = staticmethod(baselines.rubberband)
    baseline_memory = staticmethod(baselines.memory)
