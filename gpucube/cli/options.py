"""The options that several commands take, and the cubes that they describe."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

from typer import Argument, Option

import gpucube
from gpucube.errors import cause_of

if TYPE_CHECKING:
    from gpucube.cube import Cube

CubePath = Annotated[Path, Argument(metavar="CUBE", help="An ENVI, .npy or .mat file.")]
Variable = Annotated[str | None, Option(help="Which array of a .mat file is the cube.")]
BandAxis = Annotated[
    int | None, Option(help="The bands' axis in a .npy or .mat array, if not last.")
]
Nodata = Annotated[float | None, Option(help="The stored value that means no data.")]
BadBands = Annotated[str | None, Option(help="Bands to leave out, counting from 0: 0-4,107.")]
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

_CONNECTING_SECONDS = 10


class Reading(NamedTuple):
    variable: str | None
    band_axis: int | None
    nodata: float | None = None
    bad_bands: str | None = None
    scheduler: str | None = None

    def open(self, path: Path) -> "Cube":
        cube = gpucube.open(
            path,
            variable=self.variable,
            band_axis=self.band_axis,
            nodata=self.nodata,
            chunks="auto" if self.scheduler else None,
        )
        good = cube.good_bands.copy()
        for part in self.bad_bands.split(",") if self.bad_bands else ():
            span = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", part)
            if not span or not int(span[1]) <= int(span[2] or span[1]) < len(good):
                raise gpucube.InputError(
                    f"--bad-bands takes bands from 0 to {len(good) - 1}, as in 0-2,7, not {part!r}."
                )
            good[int(span[1]) : int(span[2] or span[1]) + 1] = False
        return gpucube.Cube(cube, good_bands=good)


@contextmanager
def connected(scheduler: str | None) -> Iterator[None]:
    if not scheduler:
        yield
        return
    import asyncio

    from gpucube.io.chunked import INSTALL

    try:
        from distributed import Client

        # Client's own timeout does not cover a port that accepts, and then says nothing.
        asyncio.run(asyncio.wait_for(_greet(scheduler), _CONNECTING_SECONDS))
        client = Client(scheduler)
    except ImportError:
        raise gpucube.BackendError(f"--scheduler needs Dask: {INSTALL}.") from None
    except (OSError, ValueError, RuntimeError) as error:
        raise gpucube.BackendError(
            f"No Dask scheduler answers at {scheduler} ({cause_of(error)}): start one, "
            "and give its address as tcp://HOST:PORT."
        ) from None
    with client:
        yield


async def _greet(scheduler: str) -> None:
    from distributed import Security, comm

    await (await comm.connect(scheduler, **Security().get_connection_args("client"))).close()
