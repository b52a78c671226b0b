"""The main job: a cube goes in; scores, endmembers, abundance maps and a report come out."""

import csv
import json
import math
import platform
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpucube import __version__
from gpucube.cli import report
from gpucube.cube import Cube
from gpucube.decomposition.pca import PCA
from gpucube.decomposition.rank import rank_from
from gpucube.engine.pixels import open_spectra
from gpucube.engine.summation import moments_of
from gpucube.errors import OutputExistsError
from gpucube.io import output
from gpucube.unmixing.nnls import NNLS
from gpucube.unmixing.vca import VCA

_IMAGES = ("scores.hdr", "abundances.hdr", "residual.hdr")
_TEXTS = (
    "endmembers.csv",
    "report.html",
    "summary.json",
)  # the summary, last, marks a whole result


@dataclass(frozen=True)
class Settings:
    cube: str
    endmembers: int | None = None
    components: int | None = None
    sum_to_one: bool = False
    backend: str = "auto"
    memory_limit: str | None = None
    jobs: int | None = None
    seed: int = 0


class Outcome(NamedTuple):
    summary: dict[str, Any]
    endmembers: np.ndarray


def run(cube: Cube, settings: Settings, out: Path, overwrite: bool) -> Outcome:
    """Write everything into a hidden folder, and move it into place only once it is complete."""
    if out.exists() and not out.is_dir():
        raise OutputExistsError(f"{out} is a file: give --out a folder.")
    paths = _files(out)
    output.check_free(paths, cube, overwrite)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=out) as folder:
        outcome = _analyze(cube, settings, Path(folder))
        output.publish(_files(Path(folder)), paths)
    return outcome


def _files(folder: Path) -> list[Path]:
    images = [path for name in _IMAGES for path in output.files_of(folder / name)]
    return [*images, *(folder / name for name in _TEXTS)]


def _analyze(cube: Cube, settings: Settings, folder: Path) -> Outcome:
    seconds: dict[str, float] = {}
    scores, abundances, residual = (folder / name for name in _IMAGES)
    with open_spectra(cube, settings.backend, settings.memory_limit, settings.jobs) as pixels:
        with _timed(seconds, "covariance"):
            pixels.expect_passes()
            moments = moments_of(pixels)
        with _timed(seconds, "endmembers"):
            vca = VCA(settings.endmembers, random_state=settings.seed).fit(pixels)
            rank = rank_from(moments)
        with _timed(seconds, "scores"):
            pca = PCA(settings.components or vca.n_endmembers_).fit(pixels)
            pca.transform(pixels, out=scores)
        with _timed(seconds, "abundances"):
            nnls = NNLS(vca.endmembers_, sum_to_one=settings.sum_to_one)
            maps = nnls.unmix(pixels, out=abundances, residual_out=residual)
        variances = moments.eigenvalues()[: moments.count - 1]
    summary = _summary(cube, settings, pca, vca, rank)
    summary |= {"suspected_nodata": _flat_value(cube, vca), "timings_seconds": seconds}
    table, page, record = (folder / name for name in _TEXTS)
    _write_endmembers(table, cube, vca.endmembers_)
    with _timed(seconds, "report"):
        page.write_text(report.page(summary, cube, variances, vca.endmembers_, *maps), "utf-8")
    record.write_text(json.dumps(summary, indent=2, allow_nan=False) + "\n")
    return Outcome(summary, vca.endmembers_)


@contextmanager
def _timed(seconds: dict[str, float], stage: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[stage] = round(time.perf_counter() - start, 4)


def _summary(cube: Cube, settings: Settings, pca: PCA, vca: VCA, rank: int) -> dict[str, Any]:
    packages = ["numpy", "scipy", "sklearn", "numba" if vca.backend_ == "numpy" else "cupy"]
    versions = {name: import_module(name).__version__ for name in packages}
    return {
        "settings": asdict(settings) | {"nodata": _finite(cube.nodata)},
        "versions": {"gpucube": __version__, "python": platform.python_version(), **versions},
        "backend": vca.backend_,
        "shape": cube.shape,
        "estimated_rank": rank,
        "n_endmembers": vca.n_endmembers_,
        "snr_db": _finite(vca.snr_),
        "endmember_pixels": np.transpose(np.unravel_index(vca.indices_, cube.shape[:-1])).tolist(),
        "explained_variance_ratio": pca.explained_variance_ratio_.tolist(),
        "left_out": {
            "bands": np.flatnonzero(~vca.good_bands_).tolist(),
            "nodata_pixels": vca.n_excluded_,
            "dead_or_spiked_pixels": vca.n_screened_,
        },
    }


def _flat_value(cube: Cube, vca: VCA) -> float | None:
    """An endmember's pixel that holds one value in every band is likely a fill, not a material."""
    for pixel in zip(*np.unravel_index(vca.indices_, cube.shape[:-1]), strict=True):
        stored = np.asarray(Cube(cube, scale=1, offset=0)[pixel], np.float64)[vca.good_bands_]
        if len(stored) > 2 and (stored == stored[0]).all():
            return float(stored[0])
    return None


def _finite(number: float | None) -> float | None:
    """JSON has no infinity and no NaN."""
    return number if number is not None and math.isfinite(number) else None


def _write_endmembers(path: Path, cube: Cube, endmembers: np.ndarray) -> None:
    columns: dict[str, Any] = {"band": range(cube.n_bands)}
    if cube.wavelengths is not None:
        units = f" ({cube.wavelength_units})" if cube.wavelength_units else ""
        columns = {f"wavelength{units}": cube.wavelengths.tolist()}
    elif cube.band_names is not None:
        columns = {"band": [_as_text(name) for name in cube.band_names]}
    for k, spectrum in enumerate(endmembers):
        columns[f"endmember {k + 1}"] = ["" if np.isnan(x) else f"{x:.9g}" for x in spectrum]
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


def _as_text(name: str) -> str:
    """Keep a spreadsheet from reading a name as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
