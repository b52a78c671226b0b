"""One fitted model on frame after frame, with all planning done beforehand."""

import copy
import os
import threading
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from gpucube import backends
from gpucube.backends.exchange import imported, lent, library_of
from gpucube.backends.protocol import Tile
from gpucube.cube import Cube, with_one_fill
from gpucube.engine.budget import Budget
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import uploaded
from gpucube.errors import InputError
from gpucube.interop.kinds import Kind, Shared
from gpucube.pipelines.models import load
from gpucube.pipelines.streaming import Chain


def prepare(
    model: Any,
    shape: Sequence[int],
    dtype: Any,
    band_axis: int = -1,
    *,
    method: str | None = None,
    nodata: float | None = None,
    wavelengths: Any = None,
    backend: str | None = None,
) -> "Prepared":
    """Plan, compile and allocate once, for frames that come in real time.

    `run = prepare(...)`, and then `run(frame, out=array)` equals `gpucube.apply(model, frame)`.

    Parameters
    ----------
    model : estimator, Pipeline or path of a saved one
        Later changes to it have no effect.
    shape, dtype, band_axis
        Those of each frame, such as (1024, 224) for a line-scan camera.
    method : str, optional
        As in `apply`: by default `predict`, or else `transform`.
    nodata, wavelengths : optional
        As in `Cube`. By default the wavelengths are those of the fit.
    backend : str, optional
        By default that of the model's first step.
    """
    model = load(model) if isinstance(model, str | os.PathLike) else model
    try:
        blank = np.broadcast_to(np.ones((), dtype), tuple(shape))
    except (TypeError, ValueError) as error:
        raise InputError(f"shape and dtype must be those of a frame ({error}).") from None
    if blank.ndim < 2 or not blank.size:
        raise InputError(f"A frame has pixels and bands, not the shape {blank.shape}.")
    cube = Cube(blank, wavelengths, nodata, band_axis=band_axis).in_row_order()
    return Prepared(Chain(model, method, backend, None, None), cube, blank, band_axis)


class _Recycling(ModuleType):
    """NumPy, whose `empty` gives the arrays again that it gave for the last frame."""

    def __init__(self) -> None:
        super().__init__("numpy")
        self._arrays: list[np.ndarray] = []
        self.count = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def empty(self, shape: Any, dtype: Any = float) -> np.ndarray:
        k, self.count = self.count, self.count + 1
        known = self._arrays[k : k + 1]
        if not (known and known[0].shape == shape and known[0].dtype == dtype):
            self._arrays[k : k + 1] = [np.empty(shape, dtype)]
        return self._arrays[k]


class Prepared:
    """Call it on a frame. It computes on the calling thread, one frame at a time.

    Attributes
    ----------
    shape, dtype
        Those of its result, for making `out`.
    """

    def __init__(self, chain: Chain, cube: Cube, blank: np.ndarray, band_axis: int) -> None:
        backend = backends.select(chain.settings[0], 1, dtypes=[cube.tile_dtype])
        work = chain.planned(Spectra(cube, backend, Budget(backend, None)))
        if work.step.is_looked_up:
            raise InputError(
                f"A {type(chain.last).__name__} needs a whole image at once: call its predict."
            )
        self._stages = [
            (uploaded(step, backend), real)
            for step, real in [*work.pixels.stages, (work.step, work.pixels.real)]
        ]
        self._blank, self._tile_dtype, self._count = blank, cube.tile_dtype, cube.n_pixels
        self._axes = (*np.delete(range(blank.ndim), band_axis).tolist(), band_axis % blank.ndim)
        self._order, self._width, self._nodata = cube.order, work.step.width, cube.nodata
        self.shape = cube.shape[:-1] + (
            () if isinstance(work.result.names, str) else (self._width,)
        )
        self.dtype = work.step.out_dtype(work.pixels.real)
        self._backend, self._lock = copy.copy(backend), threading.Lock()
        self._pool = _Recycling()  # CuPy has a pool of its own
        self._backend.xp = self._pool if backend.xp is np else backend.xp
        self(np.array(blank))  # compiles, and fills the pool

    def __call__(self, frame: Any, out: Any = None) -> Any:
        """Return the frame's result: in `out` if that is given, or else in a new array."""
        library = library_of(frame)
        kind = Kind() if library is None else Shared(library)
        with self._lock, kind.stream(), lent(out), self._backend.current():
            values = self._checked(imported(frame))
            if out is not None:
                self._run(values, self._target(imported(out, is_output=True), values))
                return out
            with backends.beside(values) as xp:
                self._run(values, result := xp.empty(self.shape, self.dtype))
            return kind.wrap(result, {})

    def _checked(self, frame: Any) -> Any:
        blank = self._blank
        if not backends.reaches(self._backend, frame) or np.ma.isMaskedArray(frame):
            raise InputError(
                f"A frame must be a plain array that the {self._backend.name} backend can read, "
                f"not a {type(frame).__module__}.{type(frame).__name__}."
            )
        if (frame.shape, frame.dtype) != (blank.shape, blank.dtype):
            raise InputError(
                f"This was prepared for {blank.dtype} {blank.shape}, not {frame.dtype} "
                f"{frame.shape}: call prepare again."
            )
        return with_one_fill(frame, self._nodata).transpose(*self._axes)

    def _target(self, out: Any, values: Any) -> Any:
        is_array = backends.reaches(self._backend, out)
        if not (is_array and out.shape == self.shape and out.dtype == self.dtype):
            raise InputError(f"out must be an array of {self.dtype} and the shape {self.shape}.")
        if not (out.flags.c_contiguous and getattr(out.flags, "writeable", True)):
            raise InputError("out must be C-contiguous and writable.")
        if backends.share_memory(out, values):
            raise InputError("out shares memory with the frame, which is never modified.")
        return out

    def _run(self, values: Any, out: Any) -> None:
        backend, self._pool.count = self._backend, 0
        *earlier, (last, real) = self._stages
        tile = Tile(self._table(values, self._stages[0][0].needs_table), None, 0)
        for step, own in earlier:
            tile = Tile(step.new(backend, tile, own), None, 0)
        table = out.reshape(self._count, self._width)
        if backend.owns(out):
            last(backend, tile, table)
        else:
            backend.store(last.new(backend, tile, real), [table])
            backend.flush()

    def _table(self, values: Any, needs_table: bool) -> Any:
        backend, dtype, arranged = self._backend, self._tile_dtype, self._order.arrange(values)
        if (
            backend.xp is not self._pool
            or backends.on_device(arranged)
            or (arranged.flags.c_contiguous and arranged.dtype == dtype)
        ):
            return backend.load([arranged], dtype)
        lines = None if needs_table else backend.in_place(arranged, range(self._count), dtype)
        if lines is not None:
            return lines
        table = self._pool.empty((self._count, values.shape[-1]), dtype)
        table.reshape(values.shape)[...] = values
        return table
