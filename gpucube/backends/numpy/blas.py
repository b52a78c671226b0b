"""SciPy's BLAS, called from compiled loops without the GIL."""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import get_cython_function_address, intrinsic


@cache
def syrk_address(dtype: np.dtype) -> int:
    """Loops take the address as an argument: one compiled in could not be cached on disk."""
    name = "dsyrk" if dtype == np.float64 else "ssyrk"
    return get_cython_function_address("scipy.linalg.cython_blas", name)


@intrinsic
def syrk(typing: Any, address: Any, block: Any, n_rows: Any, out: Any) -> Any:
    """Write the upper triangle of `rows.T @ rows` to `out`, for the block's first rows.

    The square `out` sets how many of the block's columns count.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def reference(value: Any) -> Any:
            return builder.bitcast(cgutils.alloca_once_value(builder, value), cgutils.voidptr_t)

        def count(value: Any) -> Any:
            return reference(builder.trunc(value, ir.IntType(32)))

        def matrix(array_type: Any, value: Any) -> tuple[Any, Any]:
            array = context.make_array(array_type)(context, builder, value)
            pitch = count(builder.extract_value(array.shape, 1))
            return builder.bitcast(array.data, cgutils.voidptr_t), pitch

        lower, plain = (reference(ir.IntType(8)(ord(flag))) for flag in "LN")  # in Fortran's view
        one, zero = (reference(context.get_constant(out.dtype, value)) for value in (1.0, 0.0))
        source, target = matrix(block, args[1]), matrix(out, args[3])
        passed = [lower, plain, target[1], count(args[2]), one, *source, zero, *target]
        routine = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(passed))
        builder.call(builder.inttoptr(args[0], routine.as_pointer()), passed)

    return types.void(types.intp, block, types.intp, out), generate
