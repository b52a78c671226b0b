"""Runs the real CuPy with no GPU: its host code is unchanged, and its kernels do nothing.

CuPy's compiled modules look each other's functions up in tables named `__pyx_capi__` as they are
imported. `install` rewrites the tables of the CUDA wrappers before that. This is private to CuPy,
so the tests pin its release.
"""

import ctypes
import itertools
import mmap
import os
import sys
from importlib import import_module
from unittest import mock

from tests.emulator import settings

_DEVICE_TO_HOST = 2
_ATTRIBUTES = {16: 132, 75: 9, 76: 0}  # an H100's multiprocessors and compute capability
_PROPERTIES = {"name": b"null runtime", "uuid": b"0", "warpSize": 32}
_C_TYPES = {
    "PyObject": ctypes.py_object,
    "intptr_t": ctypes.c_ssize_t,
    "size_t": ctypes.c_ssize_t,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
}
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_kept, _handles = [], itertools.count(1000)


def _c_type(declared):
    if "*" in declared and "PyObject" not in declared:
        return ctypes.c_void_p
    return _C_TYPES.get(declared.split()[0], ctypes.c_int)


def _replace(module, name, function):
    signature = _name_of(module.__pyx_capi__[name])
    result, _, parameters = signature.decode()[:-1].partition("(")
    parameters = [declared for declared in parameters.split(",") if declared != "void"]
    count = sum("__pyx_" not in declared for declared in parameters)  # the rest are Cython's own
    kind = ctypes.PYFUNCTYPE(_c_type(result), *map(_c_type, parameters))
    callback = kind(lambda *arguments: function(*arguments[:count]))
    _kept.extend([callback, signature])
    module.__pyx_capi__[name] = _capsule(ctypes.cast(callback, ctypes.c_void_p), signature, None)
    setattr(module, name, function)


def _allocate(n_bytes, flags=0):
    _kept.append(pages := mmap.mmap(-1, max(n_bytes, 1), flags=mmap.MAP_PRIVATE))
    return ctypes.addressof(ctypes.c_char.from_buffer(pages))


def _nothing(*arguments, **options):
    pass


def _new_handle(*arguments):
    return next(_handles)


def install(downloaded=None):
    """Import CuPy. `downloaded(n_bytes)` gives what each copy to the host is to bring."""
    assert "cupy" not in sys.modules
    os.environ.update(CUPY_ACCELERATORS="", CUPY_CACHE_IN_MEMORY="1")  # CUB's are precompiled

    def copy(target, source, n_bytes, kind, stream=0):
        is_replayed = downloaded and kind == _DEVICE_TO_HOST
        ctypes.memmove(target, downloaded(n_bytes) if is_replayed else source, n_bytes)

    idle = """setDevice _ensure_context free freeHost memset memsetAsync deviceSynchronize
        streamSynchronize streamDestroy streamWaitEvent eventSynchronize eventDestroy eventRecord"""
    wrappers = {
        "api.runtime": {
            **dict.fromkeys(idle.split(), _nothing),
            **dict.fromkeys(["eventCreateWithFlags", "streamCreateWithPriority"], _new_handle),
            **dict.fromkeys(["getDevice", "eventQuery", "streamIsCapturing"], lambda *_: 0),
            **dict.fromkeys(["driverGetVersion", "runtimeGetVersion"], lambda: 13000),
            **dict.fromkeys(["malloc", "hostAlloc"], _allocate),
            **dict.fromkeys(["memcpy", "memcpyAsync"], copy),
            "pointerGetMemoryType": lambda pointer: 0,
            "getDeviceCount": lambda: 1,
            "getDeviceProperties": lambda device: _PROPERTIES,
            "deviceGetAttribute": lambda attribute, device: _ATTRIBUTES.get(attribute, 0),
            "memGetInfo": lambda: (settings.device_bytes, settings.device_bytes),
        },
        "api.driver": {
            **dict.fromkeys(["moduleLoadData", "moduleGetFunction"], _new_handle),
            **dict.fromkeys(["moduleUnload", "launchKernel"], _nothing),
            "funcGetAttribute": lambda attribute, function: 1024,
        },
    }
    for wrapper, functions in wrappers.items():
        module = import_module(f"cupy_backends.cuda.{wrapper}")
        for name, function in functions.items():
            _replace(module, name, function)
    cupy = import_module("cupy")
    # Thrust and cuBLAS bring their own ways to the driver.
    cupy.cuda.thrust.argsort = _nothing
    for name in ("create", "destroy", "setStream", "gemmEx", "dgemm"):
        setattr(cupy.cuda.cublas, name, _new_handle)
    return cupy


def without_compiling():
    """Another gate compiles our kernels, and CuPy's own would take minutes."""

    def compiled(source, options=(), arch=None, filename="", name_expressions=None, *_, **__):
        return b"nothing", {name: name for name in name_expressions or ()}

    return mock.patch("cupy.cuda.compiler._compile_using_nvrtc_no_warning", compiled)
