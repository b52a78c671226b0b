"""Runs unchanged CUDA kernels, and the host code around them, without a GPU."""

import ctypes
import os


def has_gpu():
    try:
        return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False
