"""The commands and their options. Each imports its work late, so that `--help` is quick."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import gpucube
from gpucube.cli.options import (
    Backend,
    BadBands,
    BandAxis,
    CubePath,
    Jobs,
    MemoryLimit,
    Metric,
    Nodata,
    Out,
    Overwrite,
    Progress,
    Reading,
    Restarts,
    Scheduler,
    Seed,
    Variable,
    connected,
)

if TYPE_CHECKING:
    from gpucube.cube import Cube

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context,
    version: Annotated[bool, Option("--version", help="Show the version.")] = False,
) -> None:
    """Components, endmembers and abundance maps of hyperspectral cubes, on a GPU or a CPU."""
    if version or context.invoked_subcommand is None:
        print(f"gpucube {gpucube.__version__}" if version else context.get_help())
        raise typer.Exit


@app.command()
def analyze(
    path: CubePath,
    out: Out,
    endmembers: Annotated[
        int | None, Option(min=1, max=1024, help="How many materials. Default: estimated.")
    ] = None,
    components: Annotated[
        int | None, Option(min=1, help="How many principal components. Default: as many.")
    ] = None,
    sum_to_one: Annotated[
        bool, Option("--sum-to-one", help="Make each pixel's abundances sum to one.")
    ] = False,
    clusters: Annotated[
        int | None, Option(min=1, help="Also group the pixels into this many clusters, by k-means.")
    ] = None,
    metric: Metric = "euclidean",
    restarts: Restarts = None,
    backend: Backend = "auto",
    memory_limit: MemoryLimit = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    seed: Seed = 0,
    variable: Variable = None,
    band_axis: BandAxis = None,
    nodata: Nodata = None,
    bad_bands: BadBands = None,
    overwrite: Overwrite = False,
    progress: Progress = None,
) -> None:
    """Find a cube's principal components, endmembers and abundance maps, and write a report."""
    from gpucube.cli import kmeans, unmixing

    settings = {
        "cube": str(path),
        "endmembers": endmembers,
        "components": components,
        "sum_to_one": sum_to_one,
        **({"clusters": clusters, "metric": metric, "restarts": restarts} if clusters else {}),
        **_computing(backend, memory_limit, jobs, seed, scheduler, nodata),
    }
    stages = [unmixing.STAGE, kmeans.stage("kmeans.npz")] if clusters else [unmixing.STAGE]
    cube = Reading(variable, band_axis, nodata, bad_bands, scheduler).open(path)
    _run([cube], settings, stages, out, overwrite, progress)


@app.command()
def kmeans(
    path: CubePath,
    out: Out,
    clusters: Annotated[int, Option(min=1, help="How many clusters.")],
    metric: Metric = "euclidean",
    restarts: Restarts = None,
    backend: Backend = "auto",
    memory_limit: MemoryLimit = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    seed: Seed = 0,
    variable: Variable = None,
    band_axis: BandAxis = None,
    nodata: Nodata = None,
    bad_bands: BadBands = None,
    overwrite: Overwrite = False,
    progress: Progress = None,
) -> None:
    """Group a cube's pixels into clusters, and write their map, mean spectra and a report."""
    from gpucube.cli import kmeans

    settings = {"cube": str(path), "clusters": clusters, "metric": metric, "restarts": restarts}
    settings |= _computing(backend, memory_limit, jobs, seed, scheduler, nodata)
    cube = Reading(variable, band_axis, nodata, bad_bands, scheduler).open(path)
    _run([cube], settings, [kmeans.stage()], out, overwrite, progress)


@app.command()
def hdbscan(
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
    backend: Backend = "auto",
    memory_limit: MemoryLimit = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    seed: Seed = 0,
    variable: Variable = None,
    band_axis: BandAxis = None,
    nodata: Nodata = None,
    bad_bands: BadBands = None,
    overwrite: Overwrite = False,
    progress: Progress = None,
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
        **_computing(backend, memory_limit, jobs, seed, scheduler, nodata),
    }
    cube = Reading(variable, band_axis, nodata, bad_bands, scheduler).open(path)
    _run([cube], settings, [hdbscan.STAGE], out, overwrite, progress)


@app.command()
def mcr(
    paths: Annotated[
        list[Path], Argument(metavar="CUBE...", help="Files that share their bands and spectra.")
    ],
    out: Out,
    components: Annotated[
        int | None, Option(min=1, max=1024, help="How many components. Default: estimated.")
    ] = None,
    init: Annotated[str, Option(help="The start: vca or simplisma.")] = "vca",
    closure: Annotated[
        bool, Option("--closure", help="Make each pixel's concentrations sum to one.")
    ] = False,
    normalize: Annotated[str | None, Option(help="Scale the spectra: l2, area or max.")] = None,
    unimodal: Annotated[
        str | None, Option(help="Give one peak to the spectra or to the concentrations.")
    ] = None,
    signed_spectra: Annotated[
        bool, Option("--signed-spectra", help="Let spectra be negative, as derivatives are.")
    ] = False,
    max_iter: Annotated[int, Option(min=1, help="The most iterations.")] = 200,
    tol: Annotated[
        float,
        Option(min=0, help="Stop when an iteration gains less than this share of the misfit."),
    ] = 5e-4,
    backend: Backend = "auto",
    memory_limit: MemoryLimit = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    seed: Seed = 0,
    variable: Variable = None,
    band_axis: BandAxis = None,
    nodata: Nodata = None,
    bad_bands: BadBands = None,
    overwrite: Overwrite = False,
    progress: Progress = None,
) -> None:
    """Resolve cubes into pure spectra and concentration maps by MCR-ALS, and write a report."""
    from gpucube.cli import mcr

    settings = {
        "cube": str(paths[0]),
        "cubes": [str(path) for path in paths],
        "components": components,
        "init": init,
        "closure": closure,
        "normalize": normalize,
        "unimodal": unimodal,
        "signed_spectra": signed_spectra,
        "max_iter": max_iter,
        "tol": tol,
        **_computing(backend, memory_limit, jobs, seed, scheduler, nodata),
    }
    cubes = [
        Reading(variable, band_axis, nodata, bad_bands, scheduler).open(path) for path in paths
    ]
    _run(cubes, settings, [mcr.stage(cubes)], out, overwrite, progress)


@app.command()
def apply(
    model: Annotated[Path, Argument(metavar="MODEL", help="A saved model, such as model.npz.")],
    paths: Annotated[list[Path], Argument(metavar="CUBE...", help="Files with the model's bands.")],
    out: Out,
    method: Annotated[
        str | None, Option(help="What to compute. Default: predict, or else transform.")
    ] = None,
    backend: Backend = "auto",
    memory_limit: MemoryLimit = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    variable: Variable = None,
    band_axis: BandAxis = None,
    nodata: Nodata = None,
    bad_bands: BadBands = None,
    overwrite: Overwrite = False,
    progress: Progress = None,
) -> None:
    """Apply a saved model to any number of cubes. A rerun skips those that are finished."""
    from gpucube.cli import batch, display

    reading = Reading(variable, band_axis, nodata, bad_bands, scheduler)
    work = batch.Batch(model, method, (backend, memory_limit, jobs), reading, overwrite)
    with connected(scheduler), display.progress_bars(progress):
        facts = work.run(paths, out)
    display.table(facts)
    raise typer.Exit(1 if facts["Failed"] else 0)


@app.command()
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
        "sum_to_one": True,
    }
    _run([cube], settings | _computing(backend), [unmixing.STAGE], out, overwrite, progress)
    display.comparison(out, truth)


@app.command()
def info(path: CubePath, variable: Variable = None, band_axis: BandAxis = None) -> None:
    """Show a cube's shape and metadata."""
    from gpucube.cli import display

    display.description(Reading(variable, band_axis).open(path))


@app.command()
def doctor() -> None:
    """Say which backends work, and check each GPU operation against the CPU."""
    from gpucube.cli.doctor import examine

    raise typer.Exit(0 if examine() else 1)


def _computing(
    backend: str,
    memory_limit: str | None = None,
    jobs: int | None = None,
    seed: int = 0,
    scheduler: str | None = None,
    nodata: float | None = None,
) -> dict[str, Any]:
    return {
        "backend": backend,
        "memory_limit": memory_limit,
        "jobs": jobs,
        "seed": seed,
        "scheduler": scheduler,
        "nodata": nodata,
    }


def _run(
    cubes: "list[Cube]",
    settings: Any,
    stages: Any,
    out: Path,
    overwrite: bool,
    progress: bool | None,
) -> None:
    from gpucube.cli import display, job

    with connected(settings["scheduler"]), display.progress_bars(progress):
        done = job.run(cubes, settings, stages, out, overwrite)
    display.outcome(done.facts, sum(done.seconds.values()), out)
