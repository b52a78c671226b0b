"""Stands for a cube whose values a step computes from another's, when they are asked for."""

from typing import Any

import numpy as np

from gpucube.cube import Cube


class Computed(Cube):
    """It has the source's place on the map and in memory, and no values of its own."""

    def __init__(
        self, source: Cube, width: int, dtype: np.dtype, bands: Cube | None = None
    ) -> None:
        shape = (*source.shape[:-1], width)
        blank = np.broadcast_to(np.full((), np.nan, dtype), shape)
        super().__init__(source.with_bands(blank, bands))
        self._source, vars(self)["order"] = source, source.order

    @property
    def device_array(self) -> Any:
        return self._source.device_array

    def overlaps(self, array: Any) -> bool:
        return self._source.overlaps(array)
