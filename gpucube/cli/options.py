"""The options that several commands take, and the cubes that they describe."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Argument, Option

import gpucube
from gpucube.cli.steps import Steps

if TYPE_CHECKING:
    from gpucube.cube import Cube

SUFFIXES = {"envi": ".hdr", "geotiff": ".tif", "zarr": ".zarr", "npy": ".npy"}

CubePath = Annotated[
    Path,
    Argument(
        metavar="CUBE",
        help="ENVI, GeoTIFF, HDF5, NetCDF, Zarr, FITS, MATLAB, NumPy, .wdf, .spc or a text table.",
    ),
]
Variable = Annotated[str | None, Option(help="Which of the file's arrays is the cube.")]
BandAxis = Annotated[
    int | None, Option(help="The bands' axis in the stored array, where the file does not say.")
]
Shape = Annotated[
    str | None, Option(metavar="ROWSxCOLUMNS", help="Make an image of a table of spectra.")
]
Format = Annotated[str, Option(help="For the maps: envi, geotiff, zarr or npy.")]
SumToOne = Annotated[bool, Option("--sum-to-one", help="Make each pixel's abundances sum to one.")]
Nodata = Annotated[float | None, Option(help="The stored value that means no data.")]
BadBands = Annotated[list[str] | None, Option(help="Bands to leave out, counting from 0: 0-4,107.")]
LibraryScale = Annotated[
    list[float] | None,
    Option(help="Multiplies the library, to bring it to the cube's units. Once, or once for each."),
]
LibraryVariable = Annotated[list[str] | None, Option(help="--variable, for the library.")]
LibraryBandAxis = Annotated[list[int] | None, Option(help="--band-axis, for the library.")]
KeepFill = Annotated[
    bool, Option("--keep-fill", help="Keep pixels that hold an undeclared fill, such as -9999.")
]
KeepBands = Annotated[
    bool, Option("--keep-bands", help="Keep bands that hold no signal, as in water-vapour gaps.")
]
Backend = Annotated[str, Option(help="auto, numpy, cupy or cuml.")]
MemoryLimit = Annotated[str | None, Option(help="Working memory, such as 2GB.")]
Jobs = Annotated[int | None, Option(help="CPU threads. Default: all that are allowed.")]
Out = Annotated[Path, Option(metavar="DIR", help="The folder for the results.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Seeds the random choices.")]
Metric = Annotated[str, Option(help="For clusters: euclidean, or cosine to go by shape alone.")]
Restarts = Annotated[
    int | None, Option(min=1, help="k-means' starts. Default: 20, and down to 3 on large cubes.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier results.")]
Progress = Annotated[bool | None, Option(help="Show progress bars. Default: on a terminal.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on the Dask cluster of this scheduler.")
]


class Reading(NamedTuple):
    variable: str | None
    band_axis: int | None
    nodata: float | None = None
    bad_bands: list[str] | None = None
    scheduler: str | None = None
    shape: str | None = None

    def open(self, path: Path) -> "Cube":
        if self.shape is not None and not re.fullmatch(
            r"(\d{1,18}\s*[x,× ]\s*)*\d{1,18}", self.shape
        ):
            raise gpucube.InputError(
                f"--shape takes rows and columns, as in 20x30, not {self.shape!r}."
            )
        cube = gpucube.open(
            path,
            variable=self.variable,
            band_axis=self.band_axis,
            shape=[*map(int, re.findall(r"\d+", self.shape))] if self.shape else None,
            nodata=self.nodata,
            chunks="auto" if self.scheduler else None,
        )
        good = cube.good_bands.copy()
        for part in (p for text in self.bad_bands or () if text for p in text.split(",")):
            span = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", part)
            if not span or not int(span[1]) <= int(span[2] or span[1]) < len(good):
                raise gpucube.InputError(
                    f"--bad-bands takes bands from 0 to {len(good) - 1}, as in 0-2,7, not {part!r}."
                )
            good[int(span[1]) : int(span[2] or span[1]) + 1] = False
        return gpucube.Cube(cube, good_bands=good)


@dataclass
class Shared:
    """The options of every command that computes."""

    steps: Steps = field(default_factory=Steps)
    format: Format = "envi"
    backend: Backend = "auto"
    memory_limit: MemoryLimit = None
    jobs: Jobs = None
    scheduler: Scheduler = None
    variable: Variable = None
    band_axis: BandAxis = None
    shape: Shape = None
    nodata: Nodata = None
    bad_bands: BadBands = None
    keep_fill: KeepFill = False
    keep_bands: KeepBands = False
    overwrite: Overwrite = False
    progress: Progress = None

    def __post_init__(self) -> None:
        spelling = self.format.lower()
        self.format = "geotiff" if spelling in ("tif", "tiff", "gtiff") else spelling
        if self.format not in SUFFIXES:
            raise gpucube.InputError(f"--format must be {', '.join(SUFFIXES)}, not {spelling!r}.")

    @property
    def reading(self) -> Reading:
        return Reading(*(getattr(self, name) for name in Reading._fields))

    @property
    def settings(self) -> dict[str, Any]:
        own = {k: v for k, v in vars(self).items() if k not in ("steps", "overwrite", "progress")}
        return own | {"preprocessing": self.steps.given}

    def transformers(self, saved: Sequence[Any] = ()) -> list[Any]:
        computing = {"backend": self.backend, "memory_limit": self.memory_limit}
        return self.steps.transformers(saved, **computing, n_jobs=self.jobs)


def with_shared(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of `Shared` and `Steps` in the place of a command's first parameter."""
    own, fields, steps = (list(signature(f).parameters.values()) for f in (command, Shared, Steps))

    @wraps(command)
    def run(**given: Any) -> None:
        chosen, others = ({p.name: given.pop(p.name) for p in part} for part in (steps, fields[1:]))
        command(Shared(Steps(**chosen), **others), **given)

    vars(run)["__signature__"] = Signature(parameters := [*own[1:], *fields[1:], *steps])
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
