"""With this folder on PYTHONPATH, every new process gets the stand-in where there is no GPU."""

import sys

from tests.emulator import has_gpu

if not has_gpu():
    from tests.emulator import cupy

    sys.modules["cupy"] = cupy
