"""From a command's options to its results and its last words."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpucube.cli.options import Shared
from gpucube.cli.scheduler import connected

if TYPE_CHECKING:
    from gpucube.cube import Cube


def run_stages(cubes: "list[Cube]", settings: Any, stages: Any, out: Path, shared: Shared) -> None:
    from gpucube.cli import display, job

    with connected(shared.scheduler), display.progress_bars(shared.progress):
        done = job.run(cubes, settings, stages, out, shared)
    display.outcome(done.facts, sum(done.seconds.values()), out)
