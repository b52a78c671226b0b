"""Between arrays of any layout and contiguous tables of pixels."""

from ctypes import addressof, c_char
from typing import Any

import numpy as np

from gpucube.backends import beside, on_device
from gpucube.backends.numpy.shuffles import transpose
from gpucube.backends.numpy.simd import LANES, compiled
from gpucube.layout import is_table, split_like, table_shape


def load(pieces: list[Any], dtype: np.dtype) -> np.ndarray:
    pieces = [piece if isinstance(piece, np.ndarray) else _fetched(piece) for piece in pieces]
    if is_table(pieces, dtype) and pieces[0].flags.aligned:
        return pieces[0].reshape(table_shape(pieces))
    table = np.empty(table_shape(pieces), dtype)
    for rows, piece in split_like(table, pieces):
        _copy(piece, rows)
    return table


def store(table: np.ndarray, pieces: list[Any]) -> None:
    for rows, piece in split_like(table, pieces):
        if not on_device(piece):
            piece[...] = rows
            continue
        with beside(piece) as xp:
            piece.device.synchronize()
            piece[...] = xp.asarray(rows)
            piece.device.synchronize()


def _fetched(piece: Any) -> np.ndarray:
    """From a GPU. Our threads do not know the caller's stream, so they wait for all streams."""
    piece.device.synchronize()
    return piece.get()


def read_only(array: np.ndarray) -> np.ndarray:
    """Numba would compile every loop twice, for writable and for read-only input."""
    view = array.view()
    view.setflags(write=False)
    return view


def aligned(shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    """Make zeros that start on a cache line."""
    size = shape[0] * shape[1]
    memory = np.zeros(size + 64 // dtype.itemsize, dtype)
    skip = -addressof(c_char.from_buffer(memory.data)) % 64 // memory.itemsize
    return memory[skip : skip + size].reshape(shape)


def _copy(piece: np.ndarray, rows: np.ndarray) -> None:
    size = piece.itemsize
    band_major = piece.strides[-2] == size and piece.shape[-2] >= LANES and piece.ndim <= 3
    if not (band_major and piece.flags.aligned and piece.dtype.newbyteorder("=") == rows.dtype):
        rows[...] = piece
    elif piece.shape[-1] < LANES:
        for band in range(piece.shape[-1]):  # NumPy would make the few bands its inner loop
            rows[..., band] = piece[..., band]
    else:
        lines = piece if piece.ndim == 3 else piece[None]
        _interleave(read_only(lines.view(f"u{size}")), rows.view(f"u{size}").reshape(-1))
        if not piece.dtype.isnative:
            rows.byteswap(inplace=True)


@compiled
def _interleave(lines: Any, out: Any) -> None:
    """Transpose band-major lines in squares. The last square of a row overlaps its neighbour."""
    n_lines, n_pixels, n_bands = lines.shape
    line_step, band_step = lines.strides[0] // lines.itemsize, lines.strides[2] // lines.itemsize
    span = 32 * LANES  # pixels whose output stays in the cache while all their bands arrive
    for line in range(n_lines):
        for first in range(0, n_pixels, span):
            for next_band in range(0, n_bands, LANES):
                band = min(next_band, n_bands - LANES)
                for next_pixel in range(first, min(first + span, n_pixels), LANES):
                    pixel = min(next_pixel, n_pixels - LANES)
                    source = line * line_step + band * band_step + pixel
                    target = (line * n_pixels + pixel) * n_bands + band
                    transpose(lines, source, band_step, out, target, n_bands)
