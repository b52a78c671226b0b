"""NumPy's `.npy` files."""

from pathlib import Path
from tokenize import TokenError

import numpy as np

from gpucube.cube import Cube
from gpucube.errors import FormatError


def read(path: Path, band_axis: int | None) -> Cube:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, OverflowError, SyntaxError, TokenError) as error:
        raise FormatError(
            f"{path} is not a whole .npy array of numbers ({error}): save it again with numpy.save."
        ) from error
    return Cube(array, band_axis=-1 if band_axis is None else band_axis)
