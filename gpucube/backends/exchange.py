"""Other libraries' arrays, such as PyTorch's and JAX's, shared through DLPack."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from gpucube.backends.cupy import problem
from gpucube.errors import BackendError, InputError, cause_of

_ON_A_GPU = (2, 13)  # DLPack's codes for CUDA memory, plain and managed
_displaced = ContextVar[Any]("CuPy's stream, while PyTorch's takes its place", default=None)


class _Handle(NamedTuple):
    """PyTorch's streams have this method only in recent releases."""

    pointer: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.pointer


class Library(NamedTuple):
    """Where an array came from."""

    name: str
    device: int | None  # a GPU's number

    def _stream(self) -> int | None:
        """Its current stream on that GPU. JAX shows none."""
        if self.name != "torch":
            return None
        return sys.modules["torch"].cuda.current_stream(self.device).cuda_stream

    def on_device(self) -> AbstractContextManager[Any]:
        if self.device is None:
            return nullcontext()
        return import_module("cupy").cuda.Device(self.device)

    @contextmanager
    def stream(self) -> Iterator[None]:
        """Work on the library's current stream if it shows one, and otherwise as `lent` says."""
        if self.device is None or (pointer := self._stream()) is None:
            with self.lent():
                yield
            return
        cuda = import_module("cupy").cuda
        with self.on_device():
            token = _displaced.set(cuda.get_current_stream())
            try:
                with cuda.Stream.from_external(_Handle(pointer)):
                    yield
            finally:
                _displaced.reset(token)

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Afterwards the library may read or free its array, so work on other streams must end."""
        if self.device is None:
            yield
            return
        with self.on_device():
            ours = import_module("cupy").cuda.get_current_stream()
        if ours.ptr == self._stream():
            yield
            return
        try:
            with in_step():  # its import may have held up CuPy's own stream instead
                yield
        finally:
            ours.synchronize()

    def exported(self, array: Any) -> Any:
        with self.stream():
            return import_module(self.name).from_dlpack(array)


def library_of(array: Any) -> Library | None:
    """None for NumPy's and CuPy's arrays, and for all that NumPy converts."""
    own = np.ndarray, np.generic, getattr(sys.modules.get("cupy"), "ndarray", ())
    if isinstance(array, own) or not hasattr(array, "__dlpack__"):
        return None
    is_tensor = isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))
    if not (is_tensor or hasattr(array, "__array_namespace__")):
        return None
    with _sharing(array):
        kind, number = array.__dlpack_device__()
    name = "torch" if is_tensor else array.__array_namespace__().__name__
    return Library(name, number if kind in _ON_A_GPU else None)


def lent(array: Any) -> AbstractContextManager[None]:
    """Holds around all work on what `imported` gives."""
    if library := library_of(array):
        return library.lent()
    is_cupys = isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))
    return in_step() if is_cupys else nullcontext()


@contextmanager
def in_step() -> Iterator[None]:
    """While PyTorch's stream is in use, order the work on a CuPy array with CuPy's own stream."""
    if (own := _displaced.get()) is None:
        yield
        return
    current = import_module("cupy").cuda.get_current_stream()
    current.wait_event(own.record())
    try:
        yield
    finally:
        own.wait_event(current.record())


def imported(array: Any, is_output: bool = False) -> Any:
    """The same memory as a NumPy or CuPy array. Anything else passes as it is.

    DLPack makes CuPy's current stream wait for whatever the library has queued.
    """
    if (library := library_of(array)) is None:
        return array
    if library.device is not None and (found := problem()):
        raise BackendError(f"An array on a GPU needs the GPU backend: {found.words}.")
    array = array.detach() if library.name == "torch" else array
    if "bfloat16" in str(array.dtype) and not is_output:  # which NumPy lacks, so it is copied
        array = array.float() if library.name == "torch" else array.astype("float32")
    with library.on_device(), _sharing(array):
        return import_module("numpy" if library.device is None else "cupy").from_dlpack(array)


@contextmanager
def _sharing(array: Any) -> Iterator[None]:
    try:
        yield
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"This {type(array).__name__} cannot be shared through DLPack ({cause_of(error)}): "
            "pass a dense array of numbers that lies on the CPU or on one CUDA device."
        ) from None
