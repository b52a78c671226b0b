"""What a result keeps of its cube's place, in entries of text that every format has room for."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

import numpy as np

from gpucube.cube import Cube
from gpucube.metadata import georeference

BOTTOM_UP = "gpucube bottom up"  # 1 where pictures have the first row at the bottom
_SHAPE = "gpucube placed shape"  # other programs copy the entries into their crops
_MOST_POSITIONS = 200_000  # which a header can list


def entries_of(like: Cube, written: Collection[str] = ()) -> dict[str, str]:
    """`written` names what the format holds itself: georeference entries, or "coordinates"."""
    entries = {_own(k): text for k, text in (like.georeference or {}).items() if k not in written}
    if "coordinates" not in written and sum(like.shape[:-1]) <= _MOST_POSITIONS:
        for k, (name, along) in enumerate((like.coordinates or {}).items(), 1):
            words = [quote(name, safe="") or "_", *map(str, along.tolist())]
            entries[f"gpucube axis {k}"] = ", ".join(words)
    return entries | ({_SHAPE: " ".join(map(str, like.shape[:-1]))} if entries else {})


def restored(cube: Cube, entry: Callable[[str], Any]) -> Cube:
    """`entry` gives the file's entry of a name, or None."""
    cube = Cube(cube, bottom_up=str(entry(BOTTOM_UP)) == "1")
    if str(entry(_SHAPE)).split() != [*map(str, cube.shape[:-1])]:
        return cube
    entries = {key: str(text) for key in georeference.KEYS if (text := entry(_own(key)))}
    axes = [str(entry(f"gpucube axis {k}")).split(",") for k in range(1, cube.ndim)]
    with suppress(ValueError):  # there are none
        along = {unquote(name): np.array(values, float) for name, *values in axes}
        cube = Cube(cube, coordinates=along)
    return Cube(cube, georeference=entries | dict(cube.georeference or {}))


def _own(key: str) -> str:
    """No other program takes it for an entry that it knows."""
    return f"gpucube {key.removeprefix('gpucube ')}"
