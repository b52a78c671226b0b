"""Compiles kernels through the real CuPy's NVRTC path, which needs no GPU until it loads them.

Run as a script, apart from the stand-in. It reads JSON jobs [code, options, names, architecture],
and writes the compiler's log of each. It uses CuPy's private API, so the tests pin the version.
"""

import contextlib
import io
import json
import os
import sys
from unittest import mock


class _Compiled(Exception):
    pass


def compile_log(code, options, names, architecture):
    import cupy
    from cupy.cuda import compiler

    module = mock.Mock(**{"load.side_effect": _Compiled})
    uncached = compiler._get_arch_for_options_for_nvrtc.__wrapped__
    log, options = io.StringIO(), (*options, "--ptxas-options=-v")
    with (
        mock.patch.object(compiler, "_get_arch", return_value=architecture),
        mock.patch.object(compiler, "_get_arch_for_options_for_nvrtc", uncached),
        mock.patch.object(compiler, "function", mock.Mock(Module=lambda: module)),
        mock.patch.dict(os.environ, CUPY_CACHE_IN_MEMORY="1", CUDA_CACHE_DISABLE="1"),
        contextlib.suppress(_Compiled),
    ):
        cupy._core.core.compile_with_cache(
            code, options, prepend_cupy_headers=False, name_expressions=tuple(names), log_stream=log
        )
    return log.getvalue()


if __name__ == "__main__":
    json.dump([compile_log(*job) for job in json.load(sys.stdin)], sys.stdout)
