"""What a cube remembers of the array that it was made of, so that results can be like that."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from gpucube.backends.exchange import Library, in_step


class Kind:
    """NumPy's, CuPy's and Dask's arrays, which results are already."""

    columns: np.ndarray | None = None  # a table's names for the bands
    rows: Any = None  # and for the spectra
    index: Any = None  # pandas' own for the spectra

    def wrap(self, values: Any, bands: Mapping[str, Any]) -> Any:
        """`values` has the cube's spatial shape, and perhaps the bands of some ENVI entries."""
        return values

    def sliced(self, spatial: Sequence[int | slice], bands: Any) -> "Kind":
        return self

    def aligned(self, labelled: Any, name: str) -> Any:
        """An xarray with a value for each pixel, in the order of the cube's own."""
        return labelled

    def stream(self) -> AbstractContextManager[None]:
        """Holds around a call on this cube."""
        return nullcontext()

    def lent(self) -> AbstractContextManager[None]:
        """Holds around a call that reads this cube, but runs on another's stream."""
        return in_step()


class Shared(Kind):
    def __init__(self, library: Library) -> None:
        self._library = library

    def wrap(self, values: Any, bands: Mapping[str, Any]) -> Any:
        return self._library.exported(values)

    def stream(self) -> AbstractContextManager[None]:
        return self._library.stream()

    def lent(self) -> AbstractContextManager[None]:
        return self._library.lent()
