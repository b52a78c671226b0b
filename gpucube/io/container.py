"""Files that hold several arrays: which of them is the cube."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from gpucube.cube import Cube
from gpucube.errors import BackendError, FormatError
from gpucube.io import unnamed
from gpucube.io.guards import check_claim, library, quiet
from gpucube.metadata.conventions import BAND_DIMENSION, meaning
from gpucube.metadata.georeference import WKT
from gpucube.metadata.variables import Variable

BAND_AXIS = "_stored_band_axis"  # left on the cube, so that Dask's workers need not look for it
_MOST_LISTED = 12


def choose(
    path: Path,
    shapes: Mapping[str, tuple[int, ...]],
    variable: str | None,
    likely: Sequence[str] = (),
    preferred: Sequence[Sequence[str]] = (),
) -> str:
    """The one image or `likely` array; or else the one table. The end of a path will do.

    Among several, each list of `preferred` names narrows the choice.
    """
    long_axes = {name: sum(size > 1 for size in shape) for name, shape in shapes.items()}
    tables = [name for name, shape in shapes.items() if long_axes[name] > 1 or len(shape) > 2]
    if variable is None:
        candidates = [name for name in tables if len(shapes[name]) > 2 or name in likely]
        candidates = [name for name in candidates if long_axes[name] > 2] or candidates or tables
        candidates = candidates or [name for name in shapes if len(shapes[name]) == 2]
        for names in preferred:
            candidates = [name for name in candidates if name in names] or candidates
    else:
        wanted = str(variable).strip("/")
        candidates = [name for name in shapes if name == wanted]
        candidates = candidates or [name for name in shapes if name.endswith(f"/{wanted}")]
    if len(candidates) == 1:
        return candidates[0]
    if not (listed := candidates or tables):
        raise FormatError(
            f"{path} holds no numeric matrix outside structs and cells: "
            "save the cube as a variable of its own."
        )
    problem = "several arrays" if candidates else f"no array named {variable!r}"
    choices = ", ".join(f"{n} ({' x '.join(map(str, shapes[n]))})" for n in listed[:_MOST_LISTED])
    more = f" and {len(listed) - _MOST_LISTED} more" * (len(listed) > _MOST_LISTED)
    is_plain = any(len(shapes[name]) == 2 and name not in likely for name in listed)
    columns = "; where each column is a spectrum, add band_axis=0" * is_plain
    raise FormatError(
        f"{path} holds {problem}: choose with variable= among {choices}{more}{columns}."
    )


def chosen(
    path: Path,
    variables: Sequence[Variable],
    variable: str | None,
    likely: Sequence[str] = (),
    preferred: Sequence[Sequence[str]] = (),
) -> Variable:
    numeric = {v.name: v for v in variables if v.is_numeric}
    shapes = {name: v.shape for name, v in numeric.items()}
    extras = {name for v in variables for name in (v.text("ancillary_variables") or "").split()}
    own = [name for name, v in numeric.items() if v.last not in extras]  # CF's errors and flags
    main = numeric[choose(path, shapes, variable, likely, [*preferred, own])]
    check_claim(path, main.shape, main.values.dtype.itemsize)
    return main


def cube_of(path: Path, main: Variable, others: Sequence[Variable], band_axis: int | None) -> Cube:
    arguments = meaning(main, others, band_axis, unnamed.band_axis)
    if (place := arguments["georeference"]) and WKT not in place:
        arguments["georeference"] = place | _system(path, main.name)
    cube = Cube(**arguments, paths=[path.absolute()])
    cube = cube if BAND_DIMENSION in main.attrs else squeezed(cube)  # a result keeps its shape
    vars(cube)[BAND_AXIS] = arguments["band_axis"]
    return cube


def _system(path: Path, name: str) -> dict[str, str]:
    """CF may give a projection only by its parameters, which GDAL knows, if it is installed."""
    address = f'NETCDF:"{path.absolute()}":{name}'
    with suppress(BackendError, OSError), quiet(), library("rasterio").open(address) as file:
        return {WKT: file.crs.to_wkt()} if file.crs else {}
    return {}


def squeezed(cube: Cube, ndim: int = 3) -> Cube:
    """Without axes of one place, such as one time or one Stokes parameter, down to `ndim`."""
    while cube.ndim > ndim and 1 in cube.shape[:-1]:
        cube = cube[(*[slice(None)] * cube.shape.index(1), 0)]
    return cube
