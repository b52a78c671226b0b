"""The parts of the report that several commands have."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpucube.cli import figures
from gpucube.cli.classes import cluster_names
from gpucube.cli.job import Job
from gpucube.cli.report import Section
from gpucube.colours import palette
from gpucube.cube import Cube
from gpucube.layout import runs

_VALUES_AT_ONCE = 1 << 20


def largest(maps: Sequence[Cube], weights: Any = 1, power: int = 1) -> tuple[np.ndarray, str]:
    """Which bands of some results to draw, and a sentence if those are not all.

    A band's size is the sum over the pixels of a power of its values, times its weight.
    """
    if (count := maps[0].n_bands) <= figures.MOST_PANELS:
        return np.arange(count), ""
    sizes = np.zeros(count)
    for cube in maps:
        for run in runs(len(cube), _VALUES_AT_ONCE * len(cube) // (cube.n_pixels * count) + 1):
            strip = np.asarray(cube[run.start : run.stop], float).reshape(-1, count)
            sizes += np.nansum(np.abs(strip) ** power, axis=0) * weights
    shown = np.argsort(-sizes, kind="stable")[: figures.MOST_PANELS]
    share = sizes[shown].sum() / (sizes.sum() or 1)
    return shown, f" The largest {len(shown)} of {count} are shown, with {share:.0%} of the total."


def picture(
    heading: str,
    text: str,
    classes: np.ndarray,
    colours: np.ndarray,
    cube: Cube,
    names: Sequence[str] = (),
) -> Section:
    place = " This is the volume's middle slice." if classes.ndim > 2 else ""
    text = f"{text}, and no-data in black.{place}"
    return Section(heading, text, lambda: figures.classes(classes, colours, cube, names))


def mean_spectra(means: np.ndarray, sizes: list[int], cube: Cube, kind: str) -> Section:
    shown = np.sort(np.argsort(sizes)[::-1][: figures.MOST_PANELS])
    names, colours = cluster_names(len(sizes)), palette(len(sizes))[shown]
    legend = [f"{names[k]} ({sizes[k]:,} pixels)" for k in shown]
    some = f" The largest {len(shown)} are shown." if len(shown) < len(sizes) else ""
    return Section(
        "Mean spectra",
        f"Each cluster's mean {kind}.{some}",
        lambda: figures.spectra(means[shown], legend, cube, colours),
    )


def abundance_sections(
    job: Job, shown: Cube, some: str, residual: Cube, brightness: Cube | None = None
) -> list[Section]:
    constraint = "sum to one" if job.settings["sum_to_one"] else "are free to sum to anything"
    text, more = f"The amounts that fit best without being negative. They {constraint}.", []
    if brightness is not None:
        text = "Each material's fraction of the pixel. They sum to one, whatever its brightness."
        about = f"The sum of the amounts, in the cube's units.{figures.remarks(brightness)}"
        more = [Section("Brightness", about, lambda: figures.maps(brightness, "gray", least_top=0))]
    return [
        Section("Abundances", text + some + figures.remarks(shown), lambda: figures.maps(shown)),
        *more,
        Section(
            "Residual",
            "Each pixel's distance from its mixture, in the cube's units. "
            f"Structure here suggests a missing endmember.{figures.remarks(residual)}",
            lambda: figures.maps(residual, "magma", least_top=0),
        ),
    ]
