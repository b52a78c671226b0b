"""The GPU backend's device and budget, and its table of operations."""

from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, ExitStack
from functools import cache
from typing import Any

import cupy

from gpucube.backends.cupy import (
    assign,
    extremes,
    filters,
    labelled,
    moments,
    neighbours,
    nnls,
    problem,
    project,
    residuals,
    splitting,
    transfer,
)
from gpucube.backends.cupy.launch import WARP
from gpucube.backends.cupy.link import Downlink, Uplink
from gpucube.errors import BackendError

_LARGEST_TILE = 4 << 30
_TILES_IN_MEMORY = 16
_MOST_IDLE = 1 << 30


def identity() -> tuple[bytes, bytes]:
    """The current GPU's name and UUID, which are the same in every process."""
    properties = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())
    return properties["name"], properties["uuid"]


def trim_pool(device: int) -> None:
    """Other libraries cannot use what CuPy's pool holds. A little is left for the next call."""
    with cupy.cuda.Device(device):
        if (pool := cupy.get_default_memory_pool()).free_bytes() > _MOST_IDLE:
            pool.free_all_blocks()


@cache
def _tile_bytes(device: int) -> int:
    return min(_LARGEST_TILE, cupy.cuda.runtime.memGetInfo()[1] // _TILES_IN_MEMORY)


class CupyBackend:
    """Queues all work on the current stream, and waits for it only to bring results home."""

    name = "cupy"
    fan_out = WARP
    library: Any = None
    xp: Any = cupy
    n_workers = 1
    shortages: tuple[type[Exception], ...] = (MemoryError,)

    def __init__(self, n_threads: int, device: int | None = None) -> None:
        self._device = cupy.cuda.Device(device)
        self._uplink, self._downlink = Uplink(n_threads), Downlink(n_threads)

    def __enter__(self) -> "CupyBackend":
        self._device.__enter__()
        self._pooled = cupy.get_default_memory_pool().total_bytes()
        return self

    def __exit__(self, *error: object) -> None:
        with ExitStack() as closing:
            closing.push(self._device)
            closing.callback(self._trim_pool)
            closing.callback(self._uplink.close)
            closing.callback(self._downlink.close)

    def _trim_pool(self) -> None:
        if cupy.get_default_memory_pool().total_bytes() > self._pooled:
            trim_pool(self._device.id)

    def current(self) -> AbstractContextManager[Any]:
        if found := problem():  # after a fork
            raise BackendError(f'The "{self.name}" backend cannot run: {found.words}.')
        return self._device

    def tile_bytes(self, total: int, tables: int, factor: int) -> int:
        return _tile_bytes(self._device.id)

    def spare_bytes(self) -> int:
        pool = cupy.get_default_memory_pool()
        free = cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        if limit := pool.get_limit():
            free = min(free, limit - pool.used_bytes())
        return free - 3 * _tile_bytes(self._device.id)

    def run(
        self, job: Callable[[range], Any], runs: list[range], n_workers: int
    ) -> Generator[Any, None, None]:
        yield from map(job, runs)

    def flush(self) -> None:
        self._downlink.finish()

    def free_buffers(self) -> None:
        self._downlink.finish()
        self._uplink.finish()

    def owns(self, array: Any) -> bool:
        return isinstance(array, cupy.ndarray) and array.device.id == self._device.id

    def load(self, pieces: list[Any], dtype: Any) -> Any:
        return transfer.load(pieces, dtype, self._uplink)

    def in_place(self, arranged: Any, run: range, dtype: Any) -> None:
        """The kernels read tables only."""

    def for_float64(self, values: Any) -> Any:
        return values.astype("float64", copy=False)

    def store(self, table: Any, pieces: list[Any]) -> None:
        transfer.store(table, pieces, self._downlink)

    census = staticmethod(moments.census)
    moments_memory = staticmethod(moments.memory)
    moments = staticmethod(moments.moments)
    residual_norms = staticmethod(project.residual_norms)
    decode = staticmethod(project.decode)
    mahalanobis = staticmethod(project.mahalanobis)
    project = staticmethod(project.project)
    squared_norms = staticmethod(extremes.squared_norms)
    ball_sums = staticmethod(extremes.ball_sums)
    extremes = staticmethod(extremes.extremes)
    nnls_memory = staticmethod(nnls.memory)
    nnls = staticmethod(nnls.nnls)
    assign_memory = staticmethod(assign.memory)
    distances = staticmethod(assign.distances)
    assign = staticmethod(assign.assign)
    label_sums = staticmethod(labelled.label_sums)
    tree_order = staticmethod(splitting.tree_order)
    search_memory = staticmethod(neighbours.memory)
    core_distances = staticmethod(neighbours.core_distances)
    cheapest_edges = staticmethod(neighbours.cheapest_edges)
    residual_sums_memory = staticmethod(residuals.memory)
    residual_sums = staticmethod(residuals.residual_sums)
    calibrate = staticmethod(filters.calibrate)
    weigh = staticmethod(filters.weigh)
    normalize = staticmethod(filters.normalize)
    despike = staticmethod(filters.despike)
    mend = staticmethod(filters.mend)
    arpls = staticmethod(filters.arpls)
    snip = staticmethod(filters.snip)
    rubberband = staticmethod(filters.rubberband)
    baseline_memory = staticmethod(filters.baseline_memory)
