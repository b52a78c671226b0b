"""The parts of the report that several commands have."""

from collections.abc import Sequence

import numpy as np

from gpucube.cli import figures
from gpucube.cli.classes import cluster_names
from gpucube.cli.job import Job
from gpucube.cli.report import Section
from gpucube.colours import palette
from gpucube.cube import Cube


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
    largest = np.sort(np.argsort(sizes)[::-1][: figures.MOST_PANELS])
    names, colours = cluster_names(len(sizes)), palette(len(sizes))[largest]
    legend = [f"{names[k]} ({sizes[k]:,} pixels)" for k in largest]
    some = f" The largest {len(largest)} are shown." if len(largest) < len(sizes) else ""
    return Section(
        "Mean spectra",
        f"Each cluster's mean {kind}.{some}",
        lambda: figures.spectra(means[largest], legend, cube, colours),
    )


def abundance_sections(job: Job, abundances: Cube, residual: Cube) -> list[Section]:
    shown = abundances[..., : figures.MOST_PANELS]
    constraint = "sum to one" if job.settings["sum_to_one"] else "are free to sum to anything"
    return [
        Section(
            "Abundances",
            f"The amounts that fit best without being negative. They {constraint}."
            + figures.remarks(abundances),
            lambda: figures.maps(shown),
        ),
        Section(
            "Residual",
            "Each pixel's distance from its mixture, in the cube's units. "
            f"Structure here suggests a missing endmember.{figures.remarks(residual)}",
            lambda: figures.maps(residual, "magma", least_top=0),
        ),
    ]
