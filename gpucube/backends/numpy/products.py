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
    add_pairs,
    address_of,
    broadcast,
    fetch,
    inlined,
    multiply_add,
    repeat_pair,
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
    context: Any,
    builder: Any,
    dtype: Any,
    n_rows: int,
    depth: Any,
    left: Any,
    right: Any,
    in_pairs: bool = False,
    ahead: Any = None,
    last: Any = None,
) -> Iterator[Any]:
    """Emit `left @ right`, and yield its rows, a few from each loop over the depth.

    `left` is (address, step between rows, step along the depth); `right` is (address, step).
    `in_pairs` takes two neighbouring values of `left` at each step, for the even and odd lanes.
    No step along `left` goes past the offset `last`.
    `ahead` is (address, step) too: for each step along the depth, one more is fetched from there.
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
            if ahead is not None:  # spread over all the loops
                done = builder.mul(loop.index, intp_t(len(rows)))
                done = builder.add(done, builder.mul(depth, intp_t(int(rows[0]))))
                steps = builder.udiv(done, intp_t(n_rows))
                fetch(builder, builder.gep(ahead[0], [builder.mul(steps, ahead[1])]))
            along = builder.mul(loop.index, depth_step)
            if last is not None:
                along = builder.select(builder.icmp_signed("<", along, last), along, last)
            for start, slot in zip(starts, sums, strict=True):
                at = builder.gep(start, [along])
                factor = (
                    repeat_pair(builder, at) if in_pairs else broadcast(builder, builder.load(at))
                )
                terms = factor, across, builder.load(slot)
                builder.store(multiply_add(builder, vector, *terms), slot)
        yield from map(builder.load, sums)


def _add_rows(
    context: Any, builder: Any, rows: Any, out_type: Any, out: Any, at: Any, pitch: Any
) -> None:
    for row, sums in enumerate(rows):
        offset = builder.add(at, builder.mul(pitch, intp_t(row)))
        address = vector_address(context, builder, out_type, out, offset)
        total = builder.load(address, align=1)
        builder.store(builder.fadd(total, builder.fpext(sums, total.type)), address, align=1)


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
        rows = _multiply(context, builder, block.dtype, LANES, args[3], *operands)
        _add_rows(context, builder, rows, out, *args[4:])

    position = types.intp
    return types.void(block, position, position, position, out, position, position), generate


def _rows_times(in_pairs: bool, is_odd: bool = False) -> Any:
    def definition(
        typing: Any, block: Any, weights: Any, column: Any, ahead: Any, step: Any
    ) -> Any:
        result = types.containers.UniTuple(Vector(block.dtype), ROWS)

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            a, b = (
                context.make_array(t)(context, builder, v)
                for t, v in zip((block, weights), args, strict=False)
            )
            depth, pitch = cgutils.unpack_tuple(builder, b.shape)
            left = a.data, builder.extract_value(a.shape, 1), intp_t(1 + in_pairs)
            right = b.data if in_pairs else builder.gep(b.data, [args[2]]), pitch
            last = builder.sub(args[2], intp_t(2)) if is_odd else None
            operands = depth, left, right, in_pairs, (builder.gep(a.data, [args[3]]), args[4]), last
            rows = _multiply(context, builder, block.dtype, ROWS, *operands)
            sums = [add_pairs(builder, row) if in_pairs else row for row in rows]
            return context.make_tuple(builder, result, sums)

        return result(block, weights, types.intp, types.intp, types.intp), generate

    return intrinsic(definition)


# The vectors of `block[:ROWS] @ weights[:, column : column + 16]`. At each step along the depth, it
# fetches one `step` more from `ahead` in the block.
rows_times_panel = _rows_times(in_pairs=False)
# The same in half the steps, for up to 8 columns of weights that are `paired`.
rows_times_pairs = _rows_times(in_pairs=True)
# The same for an odd number of bands, which it takes in the place of the column. It is slower.
rows_times_odd_pairs = _rows_times(in_pairs=True, is_odd=True)


def paired(weights: np.ndarray) -> np.ndarray:
    """Interleave each two rows of the first 8 columns. An odd one out is the second of its pair."""
    pairs, even = np.zeros((-(-len(weights) // 2), LANES), weights.dtype), len(weights) // 2
    pairs[:even, ::2], pairs[:even, 1::2] = weights[: 2 * even : 2, :8], weights[1::2, :8]
    pairs[even:, 1::2] = weights[-1, :8]
    return pairs


def _adding(count: int) -> Any:
    def definition(
        typing: Any,
        left: Any,
        column: Any,
        right: Any,
        start: Any,
        depth: Any,
        ahead: Any,
        step: Any,
        out: Any,
        at: Any,
    ) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            def place(index: int, offset: Any) -> tuple[Any, Any]:
                table = context.make_array(signature.args[index])(context, builder, args[index])
                return builder.gep(table.data, [offset]), builder.extract_value(table.shape, 1)

            (first, pitch), wanted = place(0, args[1]), (place(2, args[5])[0], args[6])
            operands = args[4], (first, intp_t(1), pitch), place(2, args[3]), False, wanted
            rows = _multiply(context, builder, left.dtype, count, *operands)
            _add_rows(context, builder, rows, out, args[7], args[8], place(7, args[8])[1])

        index = types.intp
        return types.void(left, index, right, index, index, index, index, out, index), generate

    return intrinsic(definition)


_add_four, _add_five, _add_six = map(_adding, (4, 5, 6))


@inlined
def add_columns(left: Any, count: int, panel: Any, out: Any, start: int) -> None:
    """Add `left[:depth, :count].T @ B` to the float64 `out`, from column `start`.

    `panel` is (table, start, depth, ahead, step): B is 16 columns of it, and `depth` steps are
    fetched from `ahead`. Up to three more rows of `out` get sums that mean nothing.
    """
    column = 0
    while column < count:
        at, rest = column * out.shape[1] + start, count - column
        if rest in (5, 9, 10):
            _add_five(left, column, *panel, out, at)
            column += 5
        elif rest in (6, 11, 12):
            _add_six(left, column, *panel, out, at)
            column += 6
        else:
            _add_four(left, column, *panel, out, at)
            column += 4
