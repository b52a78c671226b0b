"""One array among others, as NetCDF, Zarr and xarray describe it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np


class Variable(NamedTuple):
    name: str
    values: Any  # has a shape and a dtype, and reads when it is sliced
    dims: tuple[str, ...] = ()  # "" for an axis with no name
    attrs: Mapping[str, Any] = {}

    @property
    def last(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape or ())

    @property
    def is_numeric(self) -> bool:
        return getattr(self.values.dtype, "kind", "O") in "biuf"

    def read(self) -> np.ndarray:
        """As a vector, unpacked."""
        values = np.asarray(self.values[...]).reshape(-1)
        if not self.is_numeric:
            return np.array([text_of(item) for item in values])
        return values.astype(float) * self.number("scale_factor", 1) + self.number("add_offset", 0)

    @property
    def units(self) -> str | None:
        return self.text("units") or self.text("Units") or self.text("unit")

    def text(self, key: str) -> str | None:
        return text_of(self.attrs.get(key, "")) or None

    def number(self, key: str, default: Any = None) -> Any:
        value = np.asarray(self.attrs.get(key, "")).squeeze()
        if value.dtype.kind in "SU" and not value.ndim:  # as GDAL passes ENVI's entries on
            with suppress(ValueError):
                value = np.array(text_of(value).strip("{}").split(","), float).squeeze()
        return value.astype(float) if value.dtype.kind in "iuf" else default


def text_of(value: Any) -> str:
    parts = np.ravel(value).tolist()
    return "".join(p.decode(errors="replace") if isinstance(p, bytes) else str(p) for p in parts)
