"""Turning rows into columns, in registers.

Shuffles are cheap only inside 128 bits. So they go by small squares of that width, two of them side
by side, which also fit in the registers. A *strip* is 16 rows of that width.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from gpucube.backends.numpy.simd import LANES, address_of, lane_numbers

STRIP_BYTES = 16

Place = Callable[[int, int, int], Any]  # the address of so many values, from a row and a column


def _transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """Transpose the squares that lie side by side in the rows, by perfect shuffles."""
    size, width, half = len(rows), rows[0].type.count, len(rows) // 2
    zips = [
        lane_numbers(i - i % size + h + i % size // 2 + width * (i % 2) for i in range(width))
        for h in (0, half)
    ]
    for _ in range(size.bit_length() - 1):
        rows = [
            builder.shuffle_vector(*rows[i::half], order) for i in range(half) for order in zips
        ]
    return rows


def _from_strips(builder: Any, source: Place, target: Place, size: int, width: int) -> None:
    height = min(2 * size, LANES)
    for top, left in product(range(0, LANES, height), range(0, width, size)):
        rows = [builder.load(source(top + i, left, size), align=1) for i in range(height)]
        if height > size:
            both = lane_numbers(range(height))
            rows = [builder.shuffle_vector(*rows[i::size], both) for i in range(size)]
        for i, values in enumerate(_transposed(builder, rows)):
            builder.store(values, target(left + i, top, height), align=1)


def _to_strip(builder: Any, source: Place, target: Place, size: int) -> None:
    for top in range(0, LANES, 2 * size):
        rows = [builder.load(source(i, top, 2 * size), align=1) for i in range(size)]
        for half, (i, values) in product((0, size), enumerate(_transposed(builder, rows))):
            own = builder.shuffle_vector(values, values, lane_numbers(range(half, half + size)))
            builder.store(own, target(top + half + i, 0, size), align=1)


def _copying(emit: Callable[[Any, Place, Place, int], None]) -> Any:
    def definition(
        typing: Any, source: Any, start: Any, pitch: Any, target: Any, at: Any, target_pitch: Any
    ) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            def places(kind: Any, array: Any, first: Any, step: Any) -> Place:
                def place(row: int, column: int, count: int) -> Any:
                    offset = builder.add(builder.mul(step, step.type(row)), step.type(column))
                    address = address_of(context, builder, kind, array, builder.add(first, offset))
                    vector = ir.VectorType(address.type.pointee, count)
                    return builder.bitcast(address, vector.as_pointer())

                return place

            size = 8 * STRIP_BYTES // source.dtype.bitwidth
            emit(builder, places(source, *args[:3]), places(target, *args[3:]), size)

        index = types.intp
        return types.void(source, index, index, target, index, index), generate

    return intrinsic(definition)


# Each copies from (source, start, pitch) to (target, at, pitch), rows to columns.
transpose = _copying(partial(_from_strips, width=LANES))  # a 16 x 16 square
from_strip = _copying(partial(_from_strips, width=1))
to_strip = _copying(_to_strip)  # of floating-point values; it writes the rows in order
