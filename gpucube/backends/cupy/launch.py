"""Compiles the files of `kernels/` on demand, and checks every launch."""

from functools import cache
from typing import Any

import cupy
import numpy as np

from gpucube.backends.cupy.source import OPTIONS, specialisation, text
from gpucube.backends.protocol import Decoding, Tile

WARP = 32
BLOCK = 4 * WARP


def blocks_for(count: int, per_block: int) -> int:
    return -(-count // per_block)


def tile_arguments(tile: Tile, decoding: Decoding) -> tuple[Any, ...]:
    """The TILE_PARAMETERS of tile.cuh."""
    n_pixels, n_bands = tile.values.shape
    coding = decoding.shift, decoding.gain, decoding.offset, decoding.nodata
    return tile.values, tile.valid, np.int64(n_pixels), n_bands, *coding


def launch(
    kernel: str,
    template: tuple[Any, ...],
    grid: tuple[int, ...],
    *arguments: Any,
    block: int = BLOCK,
    shared_bytes: int = 0,
) -> None:
    """Run "file.kernel" on the current stream.

    A Python int goes as a C int and None as a null pointer. Other scalars must carry their dtype.
    """
    if min(grid) < 1:  # CuPy would run one block
        return
    function = compiled(kernel, template, cupy.cuda.runtime.getDevice())
    function(grid, (block,), tuple(map(_checked, arguments)), shared_mem=shared_bytes)


@cache
def compiled(kernel: str, template: tuple[Any, ...], device: int) -> Any:
    file, _, name = kernel.partition(".")
    name = specialisation(name, template)
    module = cupy.RawModule(code=text(f"{file}.cu"), options=OPTIONS, name_expressions=[name])
    return module.get_function(name)


def _checked(argument: Any) -> Any:
    if argument is None:
        return np.uint64(0)
    if isinstance(argument, bool):
        return np.bool_(argument)
    if isinstance(argument, int):
        return np.int32(argument)
    if isinstance(argument, np.generic):
        return argument
    if isinstance(argument, cupy.ndarray) and argument.ndim and argument.flags.c_contiguous:
        return argument
    raise TypeError(f"A kernel takes typed scalars and contiguous device arrays, not {argument!r}.")
