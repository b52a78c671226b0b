"""What the clustering commands share: classification images, and their parts of the report."""

from pathlib import Path

import numpy as np

from gpucube.cli import figures
from gpucube.cli.report import Section
from gpucube.colours import palette
from gpucube.cube import Cube
from gpucube.io import output


def cluster_names(count: int) -> list[str]:
    return [f"cluster {k + 1}" for k in range(count)]


def write_classes(
    path: Path, cube: Cube, labels: np.ndarray, names: list[str], colours: np.ndarray
) -> np.ndarray:
    """ENVI numbers its classes from 1, and keeps 0 for pixels that have none. Noise is the last."""
    entries = {
        "band names": ["cluster"],
        "file type": "ENVI Classification",
        "data ignore value": 0,
        "classes": len(names) + 1,
        "class names": ["Unclassified", *names],
        "class lookup": [0, 0, 0, *np.rint(colours * 255).astype(int).ravel().tolist()],
    }
    dtype = np.min_scalar_type(len(names))
    with output.create(path, cube, entries, dtype, overwrite=False) as image:
        np.add(labels, 1, out=image[..., 0], where=labels >= 0, casting="unsafe")
        np.copyto(image[..., 0], len(names), where=labels == -1, casting="unsafe")
    return image[..., 0]


def picture(heading: str, text: str, classes: np.ndarray, colours: np.ndarray) -> Section:
    place = " This is the volume's middle slice." if classes.ndim > 2 else ""
    text = f"{text}, and no-data in black.{place}"
    return Section(heading, text, lambda: figures.classes(classes, colours))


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
