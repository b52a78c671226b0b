"""Between arrays of any layout, on either side of the link, and contiguous tables on the device."""

from typing import Any

import cupy
import numpy as np

from gpucube import layout
from gpucube.backends.cupy.link import Downlink, Uplink


def load(pieces: list[Any], dtype: np.dtype, uplink: Uplink) -> Any:
    first = pieces[0]
    if isinstance(first, cupy.ndarray) and layout.is_table(pieces, dtype):
        return first.reshape(-1, first.shape[-1])
    table = cupy.empty(layout.table_shape(pieces), dtype)
    for rows, piece in layout.split_like(table, pieces):
        if isinstance(piece, cupy.ndarray):
            rows[...] = piece
            continue
        # The values travel in their own interleave, and are rearranged on the device.
        axes = layout.slowest_first(piece.strides)
        target = rows.transpose(axes)
        arrival = target if target.flags.c_contiguous else cupy.empty(target.shape, dtype)
        uplink.send(piece.transpose(axes), arrival)
        if arrival is not target:
            target[...] = arrival
    return table


def store(table: Any, pieces: list[Any], downlink: Downlink) -> None:
    for rows, piece in layout.split_like(table, pieces):
        if isinstance(piece, cupy.ndarray):
            piece[...] = rows
        else:
            downlink.send(rows, piece)
