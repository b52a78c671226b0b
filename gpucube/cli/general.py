"""The commands that offer a choice of methods: reduce, segment, classify and detect."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from gpucube.cli.options import (
    CubePath,
    LibraryBandAxis,
    LibraryScale,
    LibraryVariable,
    Out,
    Seed,
    Shared,
    with_shared,
)
from gpucube.cli.running import run_stages

REDUCERS = "pca, mnf, ica, sparse-pca, band-groups or gaussians"

Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Any other parameter of the method's estimator."),
]
Reduce = Annotated[str | None, Option(help=f"Reduce the cube first, by {REDUCERS}.")]
Components = Annotated[
    int | None, Option(min=1, help="Reduce it to this many images first. Default: 8, if needed.")
]


@with_shared
def reduce(
    shared: Shared,
    path: CubePath,
    out: Out,
    method: Annotated[str, Option(help=f"{REDUCERS}.")] = "pca",
    components: Annotated[
        int | None, Option(min=1, help="How many images. Default: 8, or all of fewer bands.")
    ] = None,
    parameters: Settings = None,
    seed: Seed = 0,
) -> None:
    """Reduce a cube to a few images, and write them with their spectra and a report."""
    from gpucube.cli import reducing

    settings: dict[str, Any] = {"cube": str(path), "method": method, "components": components}
    settings |= {"parameters": parameters or [], "seed": seed}
    run_stages([shared.reading.open(path)], settings, [reducing.STAGE], out, shared)


@with_shared
def segment(
    shared: Shared,
    path: CubePath,
    out: Out,
    clusters: Annotated[int, Option(min=1, help="How many classes, or units of the SOM.")],
    method: Annotated[
        str, Option(help="quadtree, which favours whole regions; hierarchical; or som.")
    ] = "quadtree",
    reduce: Reduce = None,
    components: Components = None,
    parameters: Settings = None,
    seed: Seed = 0,
) -> None:
    """Part a cube into classes without labels, and write their map, spectra and a report."""
    from gpucube.cli import segmenting

    settings = {"cube": str(path), "method": method, "clusters": clusters, "reduce": reduce}
    settings |= {"components": components, "parameters": parameters or [], "seed": seed}
    run_stages([shared.reading.open(path)], settings, [segmenting.STAGE], out, shared)


@with_shared
def classify(
    shared: Shared,
    path: CubePath,
    out: Out,
    labels: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="An image of classes or amounts. Default: a table's own labels."
        ),
    ] = None,
    library: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE", help="Or named spectra, for angle and nearest-mean. Repeat for more."
        ),
    ] = None,
    method: Annotated[
        str | None,
        Option(help="lda (default), qda, nearest-mean, angle or curve; for amounts, pls or pcr."),
    ] = None,
    unlabelled: Annotated[
        str | None, Option(help="The label to ignore, or none. Default: 0 in a file of classes.")
    ] = None,
    shrinkage: Annotated[
        str | None, Option(help="For lda and qda: 0 to 1, auto or none. Default: suits few labels.")
    ] = None,
    library_scale: LibraryScale = None,
    library_variable: LibraryVariable = None,
    library_band_axis: LibraryBandAxis = None,
    reduce: Reduce = None,
    components: Components = None,
    parameters: Settings = None,
    seed: Seed = 0,
) -> None:
    """Learn from labelled pixels or a library, and map each pixel's class or amounts."""
    from gpucube.cli import classifying

    settings = {
        "cube": str(path),
        "labels": labels and str(labels),
        "library": [str(own) for own in library or ()],
        "method": method or ("angle" if library else "lda"),
        "unlabelled": unlabelled,
        "library_scale": library_scale,
        "library_variable": library_variable,
        "library_band_axis": library_band_axis,
        "reduce": reduce,
        "components": components,
        "parameters": [*([f"shrinkage={shrinkage}"] if shrinkage else []), *(parameters or [])],
        "seed": seed,
    }
    cube = shared.reading.open(path)
    run_stages([cube], settings, [classifying.stage(cube, settings)], out, shared)


@with_shared
def detect(
    shared: Shared,
    path: CubePath,
    out: Out,
    ellipsoids: Annotated[
        int, Option(min=1, max=256, help="How many kinds of background the cube has.")
    ] = 1,
    reduce: Reduce = None,
    components: Components = None,
    seed: Seed = 0,
) -> None:
    """Score each pixel by its distance from the background (RX), and list the strangest."""
    from gpucube.cli import detecting

    settings = {"cube": str(path), "method": "rx", "ellipsoids": ellipsoids, "reduce": reduce}
    settings |= {"components": components, "parameters": [], "seed": seed}
    run_stages([shared.reading.open(path)], settings, [detecting.STAGE], out, shared)


COMMANDS = (reduce, segment, classify, detect)
