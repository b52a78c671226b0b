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
) -> Generator[tuple[range, Any], None, None]:
    """Yield each tile's pixels and result, in order. A job that fails must change no state."""
    size, done = plan.tile_pixels, 0
    report(label, 0, count)
    while done < count:
        tiles = runs(count - done, size, done)
        with closing(backend.run(job, tiles, plan.n_workers)) as results:
            for run in tiles:
                try:
                    result = next(results)
                except backend.shortages:
                    if not (size := _smaller(budget, len(run))):
                        raise
                    backend.free_buffers()
                    break
                report(label, done := run.stop, count)
                yield run, result
    backend.flush()


def _smaller(budget: Budget, size: int) -> int:
    """Make room, and return the size to try next; or 0 if nothing is left to give up."""
    if size <= _WORTH_HALVING and budget.evict():
        return size
    budget.halve_tiles()
    return size // 2 if size > _FEWEST else 0
