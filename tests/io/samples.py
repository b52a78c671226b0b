"""One small cube in each format, written without gpucube."""

import numpy as np

from tests.support import module

IMAGE = np.random.default_rng(0).integers(0, 100, (20, 30, 6)).astype("f4")
AXIS = np.linspace(400, 650, 6)


def labelled(image):
    coords = {"wavelength": ("wavelength", AXIS, {"units": "nm"})}
    array = module("xarray").DataArray(image, coords, ("y", "x", "wavelength"), "cube")
    return array.transpose("wavelength", ...)


def write_tiff(
    path, image, transform=(30, 0, 366015, 0, -30, 5806125), crs="EPSG:32633", **options
):
    rasterio, (height, width, count) = module("rasterio"), image.shape
    options |= {"transform": transform and rasterio.Affine(*transform), "crs": crs}
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=image.dtype, **options
    ) as file:
        file.write(image.transpose(2, 0, 1))
        for band, wavelength in enumerate(AXIS[:count], 1):
            file.update_tags(band, wavelength=wavelength)
    return path


def write_mat73(path, chunks, **arrays):
    with module("h5py").File(path, "w", userblock_size=512) as file:
        for name, values in arrays.items():
            dataset = file.create_dataset(name, data=np.array(values, "f4").T, chunks=chunks)
            dataset.attrs["MATLAB_class"] = np.bytes_("single")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return path


def _hdf5(folder, image, **options):
    with module("h5py").File(folder / "a.h5", "w") as file:
        file.create_dataset("scan/data", data=image.transpose(0, 2, 1), **options)
        file["scan/axes/Wavelength"] = AXIS
    return folder / "a.h5"


def _nexus(folder, image):
    with module("h5py").File(folder / "a.nxs", "w") as file:
        file["entry/data/counts"], file["entry/data/energy"] = image.transpose(2, 0, 1), AXIS
        file["entry/data"].attrs.update({"signal": "counts", "axes": ["energy", ".", "."]})
    return folder / "a.nxs"


def _netcdf(folder, image, **options):
    module("netCDF4")
    labelled(image).to_netcdf(folder / "a.nc", **options)
    return folder / "a.nc"


def _zarr(folder, image, version):
    module("zarr")
    chunks = {"cube": {"chunks": (2, 8, 16)}}
    labelled(image).to_zarr(
        folder / "a.zarr", zarr_format=version, consolidated=False, encoding=chunks
    )
    return folder / "a.zarr"


def _zarr_array(folder, image):
    module("zarr")
    attributes = {"wavelengths": AXIS.tolist()}
    module("zarr").create_array(folder / "b", data=image, chunks=(20, 30, 2), attributes=attributes)
    return folder / "b"


def _fits(folder, image, name="a.fits", is_tiled=False):
    fits = module("astropy.io.fits")
    header = fits.Header(
        {"CTYPE3": "AWAV", "CUNIT3": "nm", "CRVAL3": 400, "CDELT3": 50, "CRPIX3": 1}
    )
    values = image.transpose(2, 0, 1)
    unit = (
        fits.CompImageHDU(values.astype("i4"), header)
        if is_tiled
        else fits.PrimaryHDU(values, header)
    )
    unit.writeto(folder / name)
    return folder / name


def _npz(folder, image):
    np.savez_compressed(folder / "a.npz", cube=image.transpose(2, 0, 1), wavelengths=AXIS, note="x")
    return folder / "a.npz"


_TILES = {"tiled": True, "blockxsize": 16, "blockysize": 16, "compress": "deflate"}
WRITERS = {
    "hdf5": _hdf5,
    "hdf5 by band": lambda f, a: _hdf5(f, a.astype(">f4"), chunks=(20, 1, 30), compression="gzip"),
    "nexus": _nexus,
    "netcdf 4": lambda f, a: _netcdf(f, a, encoding={"cube": {"zlib": True}}),
    "netcdf 3": lambda f, a: _netcdf(f, a, format="NETCDF3_64BIT"),
    "zarr 2": lambda f, a: _zarr(f, a, 2),
    "zarr 3": lambda f, a: _zarr(f, a, 3),
    "zarr array": _zarr_array,
    "matlab": lambda f, a: write_mat73(f / "a.mat", None, cube=a, wavelength=[AXIS]),
    "matlab in chunks": lambda f, a: write_mat73(f / "a.mat", True, cube=a, wavelength=[AXIS]),
    "fits": _fits,
    "fits gz": lambda f, a: _fits(f, a, "a.fits.gz"),
    "fits in tiles": lambda f, a: _fits(f, a, "a.fits.fz", True),
    "geotiff": lambda f, a: write_tiff(f / "a.tif", a),
    "geotiff by band": lambda f, a: write_tiff(f / "a.tif", a, interleave="band"),
    "geotiff in tiles": lambda f, a: write_tiff(f / "a.tif", a, **_TILES),
    "npz": _npz,
}
