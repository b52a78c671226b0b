"""Other libraries' arrays, such as PyTorch's and JAX's, shared through DLPack."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from gpucube.backends.cupy import problem
from gpucube.errors import BackendError, InputError, cause_of

_ON_A_GPU = (2, 13)  # DLPack's codes for CUDA memory, plain and managed


class _Handle(NamedTuple):
    """PyTorch's streams have this method only in recent releases."""

    pointer: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.pointer


class Library(NamedTuple):
    """Where an array came from."""

    name: str
    device: int | None  # a GPU's number

    @contextmanager
    def stream(self) -> Iterator[None]:
        """Make the library's current stream CuPy's. JAX shows none: DLPack orders its work."""
        if self.name != "torch" or self.device is None:
            yield
            return
        ours, theirs = import_module("cupy").cuda, sys.modules["torch"].cuda
        with theirs.device(self.device), ours.Device(self.device):
            handle = _Handle(theirs.current_stream().cuda_stream)
            with ours.Stream.from_external(handle):
                yield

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


def imported(array: Any) -> Any:
    """The same memory as a NumPy or CuPy array. Anything else passes as it is."""
    if (library := library_of(array)) is None:
        return array
    if library.device is not None and (why := problem()):
        raise BackendError(f"An array on a GPU needs the GPU backend: {why}.")
    array = array.detach() if library.name == "torch" else array
    if "bfloat16" in str(array.dtype):  # which NumPy lacks
        array = array.float() if library.name == "torch" else array.astype("float32")
    with library.stream(), _sharing(array):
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
