"""One pass over tiles. Where a GPU runs out of memory, the tiles shrink and the pass goes on."""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any

from gpucube.backends.protocol import Backend
from gpucube.engine.budget import Budget, Plan
from gpucube.engine.progress import report
from gpucube.layout import runs

_WORTH_HALVING = 4096  # pixels: smaller tiles cost more than losing the resident arrays
_FEWEST = 32


def run_pass(
    backend: Backend,
    budget: Budget,
    label: str,
    job: Callable[[range], Any],
    plan: Plan,
    count: int,
    is_optional: bool = False,
) -> Generator[tuple[range, Any], None, None]:
    """Yield each tile's pixels and result, in order. A job that fails must change no state.

    A pass that `is_optional` fails rather than go on with small tiles.
    """
    size, done = plan.tile_pixels, 0
    report(label, 0, count)
    while done < count:
        tiles = runs(count - done, size, done)
        with closing(backend.run(job, tiles, plan.n_workers)) as results:
            for run in tiles:
                try:
                    result = next(results)
                except backend.shortages:
                    is_small = len(run) <= _WORTH_HALVING
                    if is_small and not is_optional and budget.evict():
                        size = plan.tile_pixels
                    elif (is_small and is_optional) or len(run) <= _FEWEST:
                        raise
                    else:
                        budget.halve_tiles()
                        size = len(run) // 2
                    backend.free_buffers()
                    break
                report(label, done := run.stop, count)
                yield run, result
    backend.flush()


def with_room[T](backend: Backend, budget: Budget, call: Callable[[], T]) -> T:
    """Make a small call between passes, and give up the resident tables if it needs their room."""
    try:
        return call()
    except backend.shortages:
        backend.free_buffers()
        budget.evict()
    return call()
