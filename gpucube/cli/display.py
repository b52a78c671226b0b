"""What the commands show on the terminal."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from rich.console import Console
from rich.progress import Progress, TaskID

from gpucube import io
from gpucube.engine.progress import progress

if TYPE_CHECKING:
    from gpucube.synthetic import Scene


_COMPILING = "Compiling for this kind of data, which takes some seconds. Later runs reuse it."


@contextmanager
def progress_bars(wanted: bool | None) -> Iterator[None]:
    """Show one bar for each kind of pass; and with or without them, say when loops compile."""
    from gpucube.backends.numpy.compiling import when_compiling

    console = Console(stderr=True)
    bars = _bars(console) if (console.is_terminal if wanted is None else wanted) else nullcontext()
    with when_compiling(partial(console.print, _COMPILING, soft_wrap=True)), bars:
        yield


@contextmanager
def _bars(console: Console) -> Iterator[None]:
    bars, tasks = Progress(console=console), dict[str, TaskID]()

    def advance(label: str, done: int, total: int) -> None:
        if label not in tasks:
            tasks[label] = bars.add_task(label)
        bars.update(tasks[label], completed=done, total=total)

    with bars, progress(advance):
        yield


def table(rows: dict[str, Any]) -> None:
    for name, value in rows.items():
        # A file's own text could hold codes that the terminal would obey.
        print(f"{name:<22}", "".join(c if c.isprintable() else "?" for c in str(value)))


def outcome(facts: dict[str, str], seconds: float, out: Path) -> None:
    table(facts | {"Time": f"{seconds:.2f} s", "Report": out / "report.html"})


def comparison(out: Path, truth: "Scene") -> None:
    from gpucube.synthetic import match_spectra

    endmembers = np.loadtxt(out / "endmembers.csv", delimiter=",", skiprows=1)[:, 1:].T
    abundances = np.asarray(io.open(out / "abundances.hdr"))
    rows: dict[str, Any] = {"True endmembers": len(truth.endmembers)}
    if len(endmembers) >= len(truth.endmembers):
        order, angles = match_spectra(endmembers, truth.endmembers)
        error = np.sqrt(np.mean((abundances[..., order] - truth.abundances) ** 2))
        rows["Angle to the truth"] = (
            f"{angles.mean():.4f} rad on average, {angles.max():.4f} at most"
        )
        rows["Abundance error"] = f"{error:.4f} (root mean square)"
    table(rows)
