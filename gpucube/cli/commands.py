"""The commands and their options. Each imports its work late, so that `--help` is quick."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import gpucube
from gpucube.cli import general
from gpucube.cli.options import (
    SUFFIXES,
    Backend,
    BadBands,
    BandAxis,
    CubePath,
    Jobs,
    KeepBands,
    KeepFill,
    LibraryBandAxis,
    LibraryScale,
    LibraryVariable,
    MemoryLimit,
    Metric,
    Nodata,
    Out,
    Overwrite,
    Progress,
    Reading,
    Restarts,
    Seed,
    Shape,
    Shared,
    SumToOne,
    Variable,
    with_shared,
)
from gpucube.cli.repeats import Command
from gpucube.cli.running import run_stages
from gpucube.cli.scheduler import connected

_TIMED = "pca,vca,nnls,kmeans,hdbscan,mcr"

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def command(function: Callable[..., None]) -> Callable[..., None]:
    return app.command(cls=Command)(function)


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context,
    version: Annotated[bool, Option("--version", help="Show the version.")] = False,
) -> None:
    """Components, endmembers and abundance maps of hyperspectral cubes, on a GPU or a CPU."""
    if version or context.invoked_subcommand is None:
        print(f"gpucube {gpucube.__version__}" if version else context.get_help())
        raise typer.Exit


@command
@with_shared
def analyze(
    shared: Shared,
    path: CubePath,
    out: Out,
    endmembers: Annotated[
        int | None, Option(min=1, max=1024, help="How many materials. Default: estimated.")
    ] = None,
    components: Annotated[
        int | None, Option(min=1, help="How many principal components. Default: as many.")
    ] = None,
    method: Annotated[
        str, Option(help="For the endmembers: auto, pure, typical or facets.")
    ] = "auto",
    amounts: Annotated[
        bool, Option("--amounts", help="Map plain NNLS amounts, and not fractions.")
    ] = False,
    sum_to_one: Annotated[
        bool, Option("--sum-to-one", help="Map NNLS amounts that are constrained to sum to one.")
    ] = False,
    clusters: Annotated[
        int | None, Option(min=1, help="Also group the pixels into this many clusters, by k-means.")
    ] = None,
    metric: Metric = "euclidean",
    restarts: Restarts = None,
    seed: Seed = 0,
) -> None:
    """Find a cube's principal components, endmembers and abundance maps, and write a report."""
    from gpucube.cli import kmeans, unmixing

    settings = {
        "cube": str(path),
        "endmembers": endmembers,
        "components": components,
        "method": method,
        "amounts": amounts,
        "sum_to_one": sum_to_one,
        **({"clusters": clusters, "metric": metric, "restarts": restarts} if clusters else {}),
        "seed": seed,
    }
    stages = [unmixing.stage(settings), *([kmeans.stage("kmeans.npz")] if clusters else [])]
    run_stages([shared.reading.open(path)], settings, stages, out, shared)


@command
@with_shared
def unmix(
    shared: Shared,
    path: CubePath,
    library: Annotated[
        list[Path],
        Option(
            metavar="FILE", help="Named spectra: a text table or an ENVI library. Repeat for more."
        ),
    ],
    out: Out,
    library_scale: LibraryScale = None,
    library_variable: LibraryVariable = None,
    library_band_axis: LibraryBandAxis = None,
    sum_to_one: SumToOne = False,
) -> None:
    """Map the abundances of a library's spectra in a cube, and write a report."""
    from gpucube.cli.library import stage

    settings = {
        "cube": str(path),
        "library": list(map(str, library)),
        "library_scale": library_scale,
        "library_variable": library_variable,
        "library_band_axis": library_band_axis,
        "sum_to_one": sum_to_one,
    }
    stages = [stage(settings)]
    run_stages([shared.reading.open(path)], settings, stages, out, shared)


@command
@with_shared
def kmeans(
    shared: Shared,
    path: CubePath,
    out: Out,
    clusters: Annotated[int, Option(min=1, help="How many clusters.")],
    metric: Metric = "euclidean",
    restarts: Restarts = None,
    seed: Seed = 0,
) -> None:
    """Group a cube's pixels into clusters, and write their map, mean spectra and a report."""
    from gpucube.cli import kmeans

    settings = {"cube": str(path), "clusters": clusters, "metric": metric, "restarts": restarts}
    settings |= {"seed": seed}
    run_stages([shared.reading.open(path)], settings, [kmeans.stage()], out, shared)


@command
@with_shared
def hdbscan(
    shared: Shared,
    path: CubePath,
    out: Out,
    min_cluster_size: Annotated[
        float | None,
        Option(help="In pixels, or a share below 1. Default: 0.01, and at least 10 pixels."),
    ] = None,
    min_samples: Annotated[
        int, Option(min=1, help="The pixels that a density is measured over.")
    ] = 10,
    selection: Annotated[
        str, Option(help="leaf for the finest clusters, or eom for the most stable.")
    ] = "leaf",
    epsilon: Annotated[
        float, Option(min=0, help="Clusters that part at a smaller distance stay together.")
    ] = 0.0,
    components: Annotated[
        str,
        Option(metavar="N", help="Principal components, or all for the bands. auto: at most 16."),
    ] = "auto",
    max_samples: Annotated[
        int | None, Option(min=2, help="Fit on this many pixels, and predict the rest.")
    ] = None,
    seed: Seed = 0,
) -> None:
    """Find clusters by density, and write their maps, outlier scores, mean spectra and a report."""
    from gpucube.cli import hdbscan

    settings = {
        "cube": str(path),
        "min_cluster_size": min_cluster_size,
        "min_samples": min_samples,
        "selection": selection,
        "epsilon": epsilon,
        "components": components,
        "max_samples": max_samples,
        "seed": seed,
    }
    run_stages([shared.reading.open(path)], settings, [hdbscan.STAGE], out, shared)


@command
@with_shared
def mcr(
    shared: Shared,
    paths: Annotated[
        list[Path], Argument(metavar="CUBE...", help="Files that share their bands and spectra.")
    ],
    out: Out,
    components: Annotated[
        int | None, Option(min=1, max=1024, help="How many components. Default: estimated.")
    ] = None,
    init: Annotated[
        str, Option(help="The start: auto, vca, simplisma, or a file of spectra.")
    ] = "auto",
    known: Annotated[
        Path | None, Option(metavar="FILE", help="Spectra to hold fixed, as the first components.")
    ] = None,
    library_scale: Annotated[
        float | None,
        Option(help="Multiplies those files' spectra, to bring them to the cube's units."),
    ] = None,
    presence: Annotated[
        str | None, Option(metavar="FLAGS", help="Which components each cube has, as in 011,111.")
    ] = None,
    closure: Annotated[
        bool, Option("--closure", help="Make each pixel's concentrations sum to one.")
    ] = False,
    normalize: Annotated[str | None, Option(help="Scale the spectra: l2, area or max.")] = None,
    unimodal: Annotated[
        str | None, Option(help="Give one peak to the spectra or to the concentrations.")
    ] = None,
    signed_spectra: Annotated[
        bool | None,
        Option(
            "--signed-spectra/--non-negative-spectra",
            help="May spectra be negative? Default: only for signed data, such as derivatives.",
        ),
    ] = None,
    max_iter: Annotated[int, Option(min=1, help="The most iterations.")] = 200,
    tol: Annotated[
        float | None,
        Option(
            min=0,
            help="Go on until an iteration gains less than this share. Default: stop at the noise.",
        ),
    ] = None,
    seed: Seed = 0,
) -> None:
    """Resolve cubes into pure spectra and concentration maps by MCR-ALS, and write a report."""
    from gpucube.cli import mcr

    settings = {
        "cube": str(paths[0]),
        "cubes": [str(path) for path in paths],
        "components": components,
        "init": init,
        "known": known and str(known),
        "library_scale": library_scale,
        "presence": presence,
        "closure": closure,
        "normalize": normalize,
        "unimodal": unimodal,
        "signed_spectra": signed_spectra,
        "max_iter": max_iter,
        "tol": tol,
        "seed": seed,
    }
    cubes = [shared.reading.open(path) for path in paths]
    run_stages(cubes, settings, [mcr.stage(settings)], out, shared)


for _command in general.COMMANDS:
    command(_command)


@command
@with_shared
def apply(
    shared: Shared,
    model: Annotated[Path, Argument(metavar="MODEL", help="A saved model, such as model.npz.")],
    paths: Annotated[list[Path], Argument(metavar="CUBE...", help="Files with the model's bands.")],
    out: Out,
    method: Annotated[
        str | None, Option(help="What to compute. Default: predict, or else transform.")
    ] = None,
    scale: Annotated[
        float | None, Option(help="Multiplies the cubes, to bring them to the model's units.")
    ] = None,
) -> None:
    """Apply a saved model to any number of cubes. A rerun skips those that are finished."""
    from gpucube.cli import batch, display

    work = batch.Batch(model, method, scale, shared)
    with connected(shared.scheduler), display.progress_bars(shared.progress):
        facts = work.run(paths, out, SUFFIXES[shared.format])
    display.table(facts)
    raise typer.Exit(1 if facts["Failed"] else 0)


@command
def demo(
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The folder for the results. Default: a new one.")
    ] = None,
    backend: Backend = "auto",
    side: Annotated[int, Option(min=128, max=4096, help="The scene's width in pixels.")] = 256,
    overwrite: Overwrite = False,
    progress: Progress = None,
) -> None:
    """Analyze a synthetic scene of five materials, and compare the result with its truth."""
    import numpy as np

    from gpucube.cli import display, unmixing
    from gpucube.synthetic import scene

    truth = scene(side, n_endmembers=5, seed=1)
    wavelengths = np.linspace(400, 2500, truth.cube.shape[-1])
    cube = gpucube.Cube(truth.cube, wavelengths, wavelength_units="nm")
    out = out or Path(tempfile.mkdtemp(prefix="gpucube-demo-"))
    settings = {
        "cube": "synthetic scene",
        "endmembers": None,
        "components": None,
        "method": "auto",
        "amounts": False,
        "sum_to_one": False,
    }
    run_stages(
        [cube],
        settings | {"seed": 0},
        [unmixing.stage(settings)],
        out,
        Shared(backend=backend, overwrite=overwrite, progress=progress),
    )
    display.comparison(out, truth)


@command
def bench(
    path: Annotated[
        Path | None, Argument(metavar="[CUBE]", help="Your own cube. Default: a synthetic scene.")
    ] = None,
    out: Annotated[
        Path | None,
        Option("--json", "--out", metavar="FILE", help="Also write the figures as JSON."),
    ] = None,
    methods: Annotated[list[str] | None, Option(help=f"Which to time. Default: {_TIMED}.")] = None,
    side: Annotated[int, Option(min=16, max=4096, help="The scene's width in pixels.")] = 700,
    bands: Annotated[int, Option(min=4, max=8192, help="The scene's bands.")] = 224,
    endmembers: Annotated[
        int | None, Option(min=1, max=64, help="Materials. Default: 8, or estimated in your cube.")
    ] = None,
    rounds: Annotated[int, Option(min=1, help="Timed calls, after one that is not.")] = 3,
    resident: Annotated[
        bool, Option("--resident", help="Put the cube on the GPU first, and time no transfer.")
    ] = False,
    backend: Backend = "auto",
    memory_limit: MemoryLimit = None,
    jobs: Jobs = None,
    variable: Variable = None,
    band_axis: BandAxis = None,
    nodata: Nodata = None,
    bad_bands: BadBands = None,
    keep_fill: KeepFill = False,
    keep_bands: KeepBands = False,
    overwrite: Overwrite = False,
) -> None:
    """Time the six core methods on this machine, and check their results."""
    from gpucube.cli import bench, display

    cube = None if path is None else Reading(variable, band_axis, nodata, bad_bands).open(path)
    settings = {
        "cube": "synthetic scene" if path is None else str(path),
        "methods": ",".join(methods or [_TIMED]),
        "side": side,
        "bands": bands,
        "endmembers": endmembers,
        "rounds": rounds,
        "resident": resident,
        "backend": backend,
        "shared": Shared(
            memory_limit=memory_limit, jobs=jobs, keep_fill=keep_fill, keep_bands=keep_bands
        ),
        "options": {"memory_limit": memory_limit, "n_jobs": jobs},
    }
    with display.progress_bars(False):
        raise typer.Exit(0 if bench.run(cube, settings, out, overwrite) else 1)


@command
def info(
    path: CubePath, variable: Variable = None, band_axis: BandAxis = None, shape: Shape = None
) -> None:
    """Show a cube's shape and metadata."""
    from gpucube import overview
    from gpucube.cli import display

    display.table(overview.facts(Reading(variable, band_axis, shape=shape).open(path)))


@command
def doctor() -> None:
    """Say which backends work, and check each GPU operation against the CPU."""
    from gpucube.cli.doctor import examine

    raise typer.Exit(0 if examine() else 1)
