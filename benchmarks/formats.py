"""PCA from a file in each format, beside its peers: python -m benchmarks.formats"""

import argparse
import re
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas
import rasterio
import scipy.io
import spectral
import xarray
import zarr
from astropy.io import fits
from sklearn.decomposition import PCA

import gpucube
from benchmarks.scale import median_seconds
from gpucube.synthetic import scene

Reader = Callable[[], np.ndarray]  # of the whole cube, with its bands last
_COMPONENTS = 12
_TEXT_STEP = 4  # text holds every fourth row and column


def _hdf5(path: Path, cube: np.ndarray, chunks: tuple[int, ...] | None) -> Reader:
    options = chunks and {"chunks": tuple(map(min, chunks, cube.shape)), "compression": "gzip"}
    with h5py.File(path, "w") as file:
        file.create_dataset("cube", data=cube, **options or {})

    def read() -> np.ndarray:
        with h5py.File(path) as file:
            return file["cube"][...]

    return read


def _zarr(path: Path, cube: np.ndarray, chunks: tuple[int, ...]) -> Reader:
    zarr.create_array(path, data=cube, chunks=tuple(map(min, chunks, cube.shape)))
    return lambda: zarr.open_array(path)[...]


def _geotiff(path: Path, cube: np.ndarray, **options: Any) -> Reader:
    height, width, count = cube.shape
    options |= {"dtype": cube.dtype, "transform": rasterio.Affine(30, 0, 0, 0, -30, 0)}
    with rasterio.open(path, "w", "GTiff", width, height, count, **options) as file:
        file.write(cube.transpose(2, 0, 1))

    def read() -> np.ndarray:
        with rasterio.open(path, num_threads="all_cpus") as file:
            return file.read().transpose(1, 2, 0)

    return read


def _fits(path: Path, cube: np.ndarray) -> Reader:
    fits.writeto(path, cube.transpose(2, 0, 1).copy(), fits.Header({"CTYPE3": "FREQ"}))
    return lambda: fits.getdata(path, memmap=False).transpose(1, 2, 0)


def _envi(path: Path, cube: np.ndarray) -> Reader:
    spectral.envi.save_image(str(path), cube, interleave="bil")
    return lambda: spectral.envi.open(str(path)).open_memmap()


def _netcdf(path: Path, cube: np.ndarray) -> Reader:
    xarray.DataArray(cube, dims=("y", "x", "band"), name="cube").to_netcdf(path)
    return lambda: xarray.load_dataarray(path).to_numpy()


def _matlab(path: Path, cube: np.ndarray) -> Reader:
    scipy.io.savemat(path, {"cube": cube})
    return lambda: scipy.io.loadmat(path)["cube"]


def _text(path: Path, cube: np.ndarray, is_long: bool, blanks: bool = False) -> Reader:
    axis = np.linspace(400, 2500, cube.shape[-1]).round(2)
    y, x = np.indices(cube.shape[:2]).reshape(2, -1)
    table = pandas.DataFrame(cube.reshape(len(x), -1).astype(float), columns=axis).assign(x=x, y=y)
    if blanks:
        table.iloc[::50, 3] = np.nan
    table = table.melt(["x", "y"], var_name="wavelength") if is_long else table
    table.to_csv(path, index=False, float_format="%.6g")

    def read() -> np.ndarray:
        found = pandas.read_csv(path)
        if is_long:
            return found.pivot(index=["y", "x"], columns="wavelength", values="value").to_numpy()
        return found.dropna().to_numpy()[:, :-2]

    return read


_TILES = {"tiled": True, "blockxsize": 256, "blockysize": 256, "compress": "deflate"}
FORMATS: dict[str, Callable[[Path, np.ndarray], Reader]] = {
    "bil.hdr": _envi,
    "plain.mat": _matlab,
    "plain.nc": _netcdf,
    "plain.h5": partial(_hdf5, chunks=None),
    "gzip-tiles.h5": partial(_hdf5, chunks=(64, 64, 32)),
    "gzip-bands.h5": partial(_hdf5, chunks=(10**6, 10**6, 1)),
    "tiles.zarr": partial(_zarr, chunks=(128, 128, 10**6)),
    "bands.zarr": partial(_zarr, chunks=(10**6, 10**6, 1)),
    "by-pixel.tif": _geotiff,
    "by-band.tif": partial(_geotiff, interleave="band"),
    "deflate-tiles.tif": partial(_geotiff, **_TILES),
    "plain.fits": _fits,
    "rows.csv": partial(_text, is_long=False),
    "rows-with-blanks.csv": partial(_text, is_long=False, blanks=True),
    "long.csv": partial(_text, is_long=True),
}


def lines(folder: Path, side: int, pattern: str, rounds: int) -> Iterator[str]:
    cube = (scene(side).cube * 10_000).clip(0).astype(np.int16)
    for name in filter(re.compile(pattern).search, FORMATS):
        path = folder / name
        read = FORMATS[name](path, cube[::_TEXT_STEP, ::_TEXT_STEP] / 7 if ".csv" in name else cube)

        def peer(read: Reader = read) -> None:
            table = read().reshape(-1, cube.shape[-1])
            PCA(_COMPONENTS).fit_transform(table.astype(np.float32))

        ours = partial(gpucube.PCA(_COMPONENTS, backend="numpy").fit_transform, path)
        ours()
        own, other, reading = (median_seconds(call, rounds) for call in (ours, peer, read))
        yield f"{name:<22} {own:.2f} s, {other / own:.1f}x the peer; its reading {reading:.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="which files; default: all")
    parser.add_argument("--side", type=int, default=700)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for line in lines(Path(folder), options.side, options.pattern, options.rounds):
            print(line, flush=True)


if __name__ == "__main__":
    main()
