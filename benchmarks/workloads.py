"""The inputs of the benchmarks."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

import gpucube
from gpucube.synthetic import scene

_REAL = {"jasper": ("jasper_ridge/jasperRidge2_R198.mat", "jasper_ridge/Jasper_GT.mat")}
_PINES = "indian_pines/Indian_pines_corrected.npy"
_AXES = {"bsq": (2, 0, 1), "bil": (0, 2, 1), "bip": (0, 1, 2)}
_scene = lru_cache(1)(scene)


@dataclass(frozen=True)
class Workload:
    """Scene S, unless a field says otherwise."""

    side: int = 700
    bands: int = 224
    materials: int = 8
    uint16: bool = False
    float64: bool = False
    shuffled: bool = False
    nodata: bool = False  # a fifth of the lines, and three bands
    layout: str | None = None  # of the array: an interleave, or "fortran"
    file: str | None = (
        None  # in the page cache: a .npy file's interleave, a format, "dask" or "cluster"
    )
    real: str | None = None
    scores: bool = False  # the leading principal components, one for each material

    @property
    def available(self) -> bool:
        return self.real is None or "GPUCUBE_TEST_DATA" in os.environ

    def generate(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the cube and its true endmembers."""
        if self.real == "pines":
            cube = np.load(Path(os.environ["GPUCUBE_TEST_DATA"], _PINES))
            return cube, cube[9::18, 9::18].reshape(-1, 200)[::4].astype(
                np.float32
            )  # it has no truth
        if self.real:
            path, truth = (Path(os.environ["GPUCUBE_TEST_DATA"], name) for name in _REAL[self.real])
            return np.asarray(gpucube.open(path)), scipy.io.loadmat(truth)["M"].T * 5000
        cube, endmembers, _ = _scene(self.side, self.bands, self.materials)
        if self.scores:
            pca = gpucube.PCA(self.materials, backend="numpy").fit(cube)
            cube, endmembers = pca.transform(cube), pca.transform(endmembers)
        if self.shuffled:
            pixels = np.random.default_rng(0).permutation(cube.reshape(-1, cube.shape[-1]))
            cube = pixels.reshape(cube.shape)
        if self.nodata:
            cube = cube.copy()
            cube[: self.side // 5] = cube[..., :3] = np.nan
        if self.uint16:
            return (cube * 10000).clip(0).astype(np.uint16), endmembers * 10000
        return cube.astype(np.float64) if self.float64 else cube, endmembers

    def source(self, cube: np.ndarray, folder: Path) -> "Source":
        if self.layout:
            axes = (2, 1, 0) if self.layout == "fortran" else _AXES[self.layout]
            cube = np.ascontiguousarray(cube.transpose(axes)).transpose(np.argsort(axes))
        if self.file is None:
            return Source(cube)
        if self.file in ("dask", "cluster"):
            import dask.array

            blocks = dask.array.from_array(cube, (-(-len(cube) // 4), -1, -1))
            blocks = blocks.persist() if self.file == "cluster" else blocks
            return Source(blocks, None, blocks.compute)
        if self.file not in _AXES:
            from benchmarks.formats import FORMATS

            return Source(folder / self.file, None, FORMATS[self.file](folder / self.file, cube))
        np.save(folder / "cube.npy", np.ascontiguousarray(cube.transpose(_AXES[self.file])))
        return Source(folder / "cube.npy", _AXES[self.file].index(2))


@dataclass(frozen=True)
class Source:
    """What the user starts from. Getting from here to a peer's table counts in its time."""

    data: Any  # an array or a path
    band_axis: int | None = 2
    read: Callable[[], np.ndarray] | None = None  # by the format's own library

    def cube(self) -> Any:
        if isinstance(self.data, Path):
            return gpucube.open(self.data, band_axis=self.band_axis)
        return self.data

    def table(self, nodata: bool) -> Any:
        array = self.read() if self.read else self.data
        if isinstance(array, Path):
            array = np.moveaxis(np.load(array, mmap_mode="r"), self.band_axis, -1)
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        table = array.reshape(-1, array.shape[-1])
        return table[~np.isnan(table[:, -1]), 3:] if nodata else table
