"""The six core methods on a fixed grid of untuned inputs: python -m benchmarks.sweep --help

Each cell is the fastest peer's time over ours. A peer's time includes making its table.
"""

import argparse
import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.cases import Case
from benchmarks.compare import compare
from benchmarks.jobs import HDBSCAN, NNLS, PCA, VCA, KMeans
from benchmarks.mcr import MCRALS
from benchmarks.workloads import Workload

_BANDS_BY_SIDE = {
    32: (4, 200, 4000),
    101: (4, 37, 200, 4000),
    317: (4, 37, 200, 1000),
    1001: (4, 37),
    3163: (4,),
}
_VARIANTS: dict[str, dict[str, Any]] = {
    "uint16": {"uint16": True},
    "float64": {"float64": True},
    "BIL": {"layout": "bil"},
    "BSQ": {"layout": "bsq"},
    "Fortran": {"layout": "fortran"},
    "no-data": {"nodata": True},
}
_FILES = (
    "bil",
    "bil.hdr",
    "plain.h5",
    "plain.nc",
    "tiles.zarr",
    "by-pixel.tif",
    "plain.fits",
    "plain.mat",
    "dask",
    "cluster",
)
_TEXTS = ("rows.csv", "long.csv")
_MOST_FOR_HDBSCAN = 5_000_000  # values after the reduction: beyond, its peer takes many minutes


def _shape(side: int, bands: int) -> tuple[str, Workload]:
    return f"{side**2:,} x {bands:,}", Workload(side, bands, materials=min(5, bands - 1))


def grid() -> dict[str, Workload]:
    found = dict(_shape(side, n) for side, bands in _BANDS_BY_SIDE.items() for n in bands)
    for name, base in (_shape(32, 200), _shape(317, 200)):
        found |= {f"{name}, {word}": replace(base, **own) for word, own in _VARIANTS.items()}
    for (name, base), files in ((_shape(317, 200), _FILES), (_shape(101, 200), _TEXTS)):
        found |= {f"{name}, {file}": replace(base, uint16=True, file=file) for file in files}
    return found


def jobs(workload: Workload) -> dict[str, Any]:
    found = {
        "pca": PCA(min(10, workload.bands - 1)),
        "vca": VCA(),
        "nnls": NNLS(),
        "kmeans": KMeans(8, 20),
        "hdbscan": HDBSCAN("auto" if workload.bands > 16 else None, 20, peer="fast_hdbscan"),
        "mcr": MCRALS(),
    }
    if workload.side**2 * min(workload.bands, 16) > _MOST_FOR_HDBSCAN:
        del found["hdbscan"]
    return found


def cell(result: dict[str, Any]) -> str:
    others = dict(result["seconds"])
    ours = others.pop("gpucube")
    if not others:
        return "no peer"
    ratio = min(others.values()) / ours
    text = f"{ratio:.{2 if ratio < 1 else 1 if ratio < 10 else 0}f}"
    return f"**{text}**" if ratio < 1 else text


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="?", default="", help="which inputs; default: all")
    parser.add_argument("methods", nargs="?", default="", help="which methods; default: all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, help="also write the times and errors here")
    options, results = parser.parse_args(arguments), []
    methods = [name for name in jobs(Workload(1)) if re.search(options.methods, name)]
    print("| Pixels x bands |", " | ".join(methods), "|\n|" + "---|" * (1 + len(methods)))
    for name, workload in grid().items():
        if not re.search(options.inputs, name):
            continue
        own = {
            method: compare(Case(f"{method} {name}", job, workload), options.rounds)
            for method, job in jobs(workload).items()
            if method in methods
        }
        cells = (cell(own[method]) if method in own else "" for method in methods)
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
        results += own.values()
        if options.json:
            options.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
