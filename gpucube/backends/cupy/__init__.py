"""The GPU backend: our CUDA kernels on CuPy. Importing this package does not import CuPy."""

from functools import cache

from gpucube.errors import cause_of

INSTALL = 'install gpucube with its "cuda12" or "cuda13" extra, whichever your driver supports'


@cache
def problem() -> str | None:
    """CuPy imports without a driver or a compiler, so only running a kernel tells."""
    try:
        import cupy

        cupy.arange(2).sum().get()
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            return f"CuPy is missing; {INSTALL}"
        cause = cause_of(error)
        return f"CuPy found no working GPU ({cause}); check the NVIDIA driver, and {INSTALL}"
    return None
