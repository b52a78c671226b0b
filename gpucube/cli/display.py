"""What the commands show on the terminal."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from rich.console import Console
from rich.progress import Progress, TaskID

from gpucube import io
from gpucube.cube import Cube
from gpucube.engine.progress import progress

if TYPE_CHECKING:
    from gpucube.synthetic import Scene


@contextmanager
def progress_bars(wanted: bool | None) -> Iterator[None]:
    """Show one bar for each kind of pass."""
    console = Console(stderr=True)
    if not (console.is_terminal if wanted is None else wanted):
        yield
        return
    bars, tasks = Progress(console=console), dict[str, TaskID]()

    def advance(label: str, done: int, total: int) -> None:
        if label not in tasks:
            tasks[label] = bars.add_task(label)
        bars.update(tasks[label], completed=done, total=total)

    with bars, progress(advance):
        yield


def spans(numbers: Any) -> str:
    """Write 0, 1, 2, 7 as "0-2, 7"."""
    groups = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1) if len(numbers) else []
    return ", ".join(f"{g[0]}-{g[-1]}" if len(g) > 1 else f"{g[0]}" for g in groups) or "none"


def table(rows: dict[str, Any]) -> None:
    for name, value in rows.items():
        # A file's own text could hold codes that the terminal would obey.
        print(f"{name:<20}", "".join(c if c.isprintable() else "?" for c in str(value)))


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


def description(cube: Cube) -> None:
    axis = "not given"
    if cube.wavelengths is not None and cube.n_bands:
        axis = f"{cube.wavelengths[0]:g} to {cube.wavelengths[-1]:g} {cube.wavelength_units or ''}"
    shape = " x ".join(map(str, cube.shape))
    size = cube.n_pixels * cube.n_bands * cube.dtype.itemsize
    table(
        {
            "Files": ", ".join(map(str, cube.paths)),
            "Shape": f"{shape} ({cube.n_pixels:,} pixels, {cube.n_bands} bands)",
            "Stored as": f"{cube.dtype.name}, {size / 1e6:,.1f} MB",
            "Wavelengths": axis,
            "Bad bands": spans(np.flatnonzero(~cube.good_bands)),
            "No-data value": "none" if cube.nodata is None else f"{cube.nodata:g}",
            "Scale": _range(cube.scale),
            "Offset": _range(cube.offset),
            "Map": (cube.georeference or {}).get("map info", "none"),
        }
    )


def _range(values: np.ndarray) -> str:
    return " to ".join(f"{x:g}" for x in sorted({*np.sort(values)[:1], *np.sort(values)[-1:]}))
