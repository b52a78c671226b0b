"""The innermost loops of the covariance and the projection: small matrix products in registers.

BLAS would spend its time repacking pixels that decoding has just laid out. These loops are
generated for the registers that the CPU has.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.core.cgutils import intp_t
from numba.extending import intrinsic

from gpucube.backends.numpy.simd import (
    LANES,
    Vector,
    address_of,
    broadcast,
    multiply_add,
    vector_address,
)

ROWS = 8  # of `rows_times_panel`


def _rows_in_registers(context: Any, itemsize: int) -> int:
    triple, _, features = context.codegen().magic_tuple()
    enabled = features.split(",")
    if "+avx512f" in enabled:
        n_registers, register_bytes = 32, 64
    elif "+avx" in enabled:
        n_registers, register_bytes = 16, 32
    else:
        n_registers, register_bytes = 16 if triple.startswith("x86") else 32, 16
    per_row = LANES * itemsize // register_bytes
    return max(1, (n_registers - per_row - 1) // per_row)  # the two factors need room too


def _multiply(
    context: Any, builder: Any, dtype: Any, n_rows: int, depth: Any, left: Any, right: Any
) -> Iterator[Any]:
    """Emit `left @ right`, and yield its rows, a few from each loop over the depth.

    `left` is (address, step between rows, step along the depth); `right` is (address, step).
    """
    (factors, row_step, depth_step), (panel, panel_step), vector = left, right, Vector(dtype)
    zeros = context.get_constant_null(vector)
    n_groups = -(-n_rows // _rows_in_registers(context, dtype.bitwidth // 8))
    for rows in np.array_split(np.arange(n_rows), n_groups):
        starts = [builder.gep(factors, [builder.mul(row_step, intp_t(int(row)))]) for row in rows]
        sums = [cgutils.alloca_once_value(builder, zeros) for _ in rows]
        with cgutils.for_range(builder, depth) as loop:
            address = builder.gep(panel, [builder.mul(loop.index, panel_step)])
            across = builder.load(builder.bitcast(address, zeros.type.as_pointer()), align=1)
            for start, slot in zip(starts, sums, strict=True):
                factor = builder.load(builder.gep(start, [builder.mul(loop.index, depth_step)]))
                terms = broadcast(builder, factor), across, builder.load(slot)
                builder.store(multiply_add(builder, vector, *terms), slot)
        yield from map(builder.load, sums)


@intrinsic
def add_square(
    typing: Any, block: Any, left: Any, right: Any, depth: Any, out: Any, at: Any, pitch: Any
) -> Any:
    """Add `A.T @ B` to the 16 x 16 square of the float64 `out` that starts at `at`.

    A and B are the (depth, 16) panels of `block` that start at `left` and `right`.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = (address_of(context, builder, block, args[0], start) for start in args[1:3])
        operands = (a, intp_t(1), intp_t(LANES)), (b, intp_t(LANES))
        for row, sums in enumerate(
            _multiply(context, builder, block.dtype, LANES, args[3], *operands)
        ):
            offset = builder.add(args[5], builder.mul(args[6], intp_t(row)))
            address = vector_address(context, builder, out, args[4], offset)
            total = builder.load(address, align=1)
            builder.store(builder.fadd(total, builder.fpext(sums, total.type)), address, align=1)

    position = types.intp
    return types.void(block, position, position, position, out, position, position), generate


@intrinsic
def rows_times_panel(typing: Any, block: Any, weights: Any, column: Any) -> Any:
    """Return the vectors of `block[:ROWS] @ weights[:, column : column + 16]`."""
    result = types.containers.UniTuple(Vector(block.dtype), ROWS)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = (
            context.make_array(t)(context, builder, v)
            for t, v in zip((block, weights), args, strict=False)
        )
        depth, pitch = cgutils.unpack_tuple(builder, b.shape)
        left = a.data, builder.extract_value(a.shape, 1), intp_t(1)
        right = builder.gep(b.data, [args[2]]), pitch
        rows = _multiply(context, builder, block.dtype, ROWS, depth, left, right)
        return context.make_tuple(builder, result, list(rows))

    return result(block, weights, types.intp), generate
