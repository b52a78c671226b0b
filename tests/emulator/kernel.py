"""Compiles a CUDA kernel with g++, and launches it with the checks that CUDA leaves out."""

import ctypes
import hashlib
import math
import re
import shutil
import subprocess
import sys
import threading
from functools import cache
from pathlib import Path

import numpy as np

from tests.emulator import memory, settings

_HERE = Path(__file__).parent
_BUILDS = _HERE.parents[1] / ".cache" / "emulator"
_COMMON = ("-std=c++17", "-O2", "-g1", "-fPIC", "-fno-strict-aliasing", "-ffp-contract=off")
_KERNEL = ("-fno-extern-tls-init", "-fno-gnu-unique", "-fno-crossjumping", "-fno-tree-tail-merge")
_UNDEFINED_BEHAVIOUR = (
    "-fsanitize=alignment,bounds,signed-integer-overflow,shift,integer-divide-by-zero",
    "-fsanitize-undefined-trap-on-error",
)
_FUSED = ("-ffp-contract=fast", "-march=native")
_RACES = ("-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0")

AVAILABLE = sys.platform == "linux" and shutil.which("g++") is not None


class KernelError(RuntimeError):
    pass


class _Launch(ctypes.Structure):
    _fields_ = (
        ("body", ctypes.c_void_p),
        ("arguments", ctypes.c_void_p),
        ("dynamic_shared", ctypes.c_void_p),
        ("dynamic_bytes", ctypes.c_size_t),
        ("sizes", ctypes.c_uint * 6),
        ("order", ctypes.c_int),
        ("poison", ctypes.c_int),
        ("only_last_block", ctypes.c_int),
    )


def _build(source, flags, libraries=()):
    headers = [path.read_text() for path in sorted(_HERE.glob("*.h"))]
    key = hashlib.sha256(repr((source, flags, headers, libraries)).encode()).hexdigest()[:20]
    library = _BUILDS / f"{key}.so"
    if not library.exists():
        _BUILDS.mkdir(parents=True, exist_ok=True)
        draft, unit = (
            _BUILDS / f"{key}-{threading.get_native_id()}{suffix}" for suffix in (".so", ".o")
        )
        command = ["g++", *_COMMON, *flags, f"-I{_HERE}", "-xc++", "-c", "-", "-o", unit]
        done = subprocess.run(command, input=source, text=True, capture_output=True)
        if done.returncode:
            raise KernelError(done.stderr)
        # Linked apart from compiling, so that no sanitizer's own runtime comes along.
        subprocess.run(
            ["g++", "-shared", "-Wl,-Bsymbolic", unit, *libraries, "-o", draft], check=True
        )
        unit.unlink()
        draft.replace(library)
    return library


@cache
def _runtime():
    path = _build((_HERE / "runtime.cpp").read_text(), ())
    runtime = ctypes.PyDLL(str(path))  # keeps the GIL, so launches come one at a time
    runtime.emu_launch.restype = ctypes.c_char_p
    return path, runtime


@cache
def _load(code, name, defines, race_check, fused):
    source = (
        f'#include "cuda.h"\n#line 1 "kernel.cu"\n{code}\n#line 1 "export"\nEMU_EXPORT({name})\n'
    )
    for array in sorted(set(re.findall(r"extern\s+__shared__[^;]*?(\w+)\s*\[\s*\]", code))):
        source += f'asm(".set {array}, emu_dynamic");\n'
    flags = (*_KERNEL, *(_RACES if race_check else _UNDEFINED_BEHAVIOUR), *defines)
    flags += _FUSED if fused else ()
    path = _build(source, flags, (str(_runtime()[0]),))
    library, text = ctypes.PyDLL(str(path)), ctypes.create_string_buffer(1024)
    library.emu_dynamic_address.restype = ctypes.c_void_p
    library.emu_signature(text)
    return path, library, text.value.decode().split()


def launch(code, name, options, grid, block, arguments, shared_bytes=0):
    """Run a kernel. Arrays must come from `memory`."""
    defines = tuple(option for option in options if option.startswith("-D"))
    path, library, signature = _load(code, name, defines, settings.race_check, settings.fused)
    grid, block = (*grid, 1, 1)[:3], (*block, 1, 1)[:3]
    too_large = math.prod(block) > 1024 or max(grid[1:]) > 65535 or grid[0] >= 2**31
    if min(grid + block) < 1 or too_large:
        raise KernelError(f"{name}: invalid launch shape {grid} x {block}")
    if shared_bytes > 48 << 10:
        raise KernelError(
            f"{name}: {shared_bytes} bytes of dynamic shared memory is over the limit"
        )
    if len(arguments) != len(signature):
        raise TypeError(f"{name} takes {len(signature)} arguments, got {len(arguments)}")
    packed = [
        _pack(f"{name}: argument {i} is declared {declared}", declared, argument)
        for i, (declared, argument) in enumerate(zip(signature, arguments, strict=True))
    ]
    addresses = np.array([value.ctypes.data for value in packed], np.uintp)
    body = ctypes.cast(library.emu_body, ctypes.c_void_p)
    shared = library.emu_dynamic_address(), shared_bytes
    mode = settings.order, settings.poison, settings.only_last_block
    wanted = _Launch(body, addresses.ctypes.data, *shared, (*grid, *block), *mode)
    if error := _runtime()[1].emu_launch(ctypes.byref(wanted)):
        why, line, offset, where = error.decode().split("|")
        raise KernelError(f"{name}: {why}, {_place(path, line, offset)}, {where}")
    for i, argument in enumerate(arguments):
        if isinstance(argument, np.ndarray) and memory.owner(argument).damaged():
            raise KernelError(f"{name}: write outside argument {i}")


def _pack(where, declared, argument):
    if not declared.startswith("*"):
        if not isinstance(argument, np.generic | int | float):
            raise TypeError(f"{where}, got {type(argument).__name__}")
        value = np.array(argument)  # as in CuPy, an int becomes int64 and a float float64
        if value.dtype != np.dtype(declared):
            raise TypeError(f"{where}, got {value.dtype}")
        return value
    if isinstance(argument, np.uint64) and argument == 0:
        return np.array(0, np.uintp)
    if not isinstance(memory.owner(argument), memory.Allocation):
        raise TypeError(f"{where}, got something that is not a device array")
    if argument.dtype != np.dtype(declared[1:]):
        raise TypeError(f"{where}, got an array of {argument.dtype}")
    if not argument.flags.c_contiguous:
        raise TypeError(f"{where}, got an array that is not C-contiguous")
    return np.array(argument.ctypes.data, np.uintp)


def _place(library, line, offset):
    if offset == "0":
        return f"line {line}"
    frames = subprocess.run(["addr2line", "-ie", library, offset], text=True, capture_output=True)
    return " in ".join(re.findall(r"\w+\.cuh?:\d+", frames.stdout))
