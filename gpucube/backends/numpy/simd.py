"""A 16-lane vector type for Numba.

Numba's auto-vectoriser cannot keep a tile of sums in registers or mask the end of a row. These
intrinsics emit portable LLVM vector code, which LLVM splits to fit the CPU's own registers.
Offsets count elements from an array's first, and nothing checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model
from numba.np.arrayobj import populate_array

from gpucube.backends.host import jit

LANES = 16

_I32 = ir.IntType(32)


def compiled(function: Callable[..., Any]) -> Any:
    """Callers pass in all scratch memory, so that reference counting can stay out of the loops."""
    return jit.compiled(function, _nrt=False)


def inlined(function: Callable[..., Any]) -> Any:
    """Mark a helper of compiled loops. Only these may take or return vectors."""
    return numba.njit(
        function, forceinline=True, error_model="numpy", _nrt=False, no_cpython_wrapper=True
    )


class Vector(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"Vector({element})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


_MASK = Vector(types.boolean)


def lane_numbers(values: Any) -> Any:
    values = list(values)
    return ir.Constant(ir.VectorType(_I32, len(values)), values)


def broadcast(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    first = builder.insert_element(empty, scalar, _I32(0))
    return builder.shuffle_vector(first, empty, lane_numbers([0] * LANES))


def repeat_pair(builder: Any, address: Any) -> Any:
    pair_type = ir.VectorType(address.type.pointee, 2)
    pair = builder.load(builder.bitcast(address, pair_type.as_pointer()), align=1)
    return builder.shuffle_vector(pair, pair, lane_numbers(lane % 2 for lane in range(LANES)))


def add_pairs(builder: Any, vector: Any) -> Any:
    """Put the sums of neighbouring lanes in the first half, and again in the second."""
    halves = (lane_numbers(2 * (lane % 8) + odd for lane in range(LANES)) for odd in (0, 1))
    return builder.fadd(*(builder.shuffle_vector(vector, vector, lanes) for lanes in halves))


def _call(builder: Any, name: str, result: Any, arguments: list[Any]) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def fetch(builder: Any, address: Any) -> None:
    address = builder.bitcast(address, cgutils.voidptr_t)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, _I32(0), _I32(2), _I32(1)])


def _suffix(vector: Vector) -> str:
    kind = "f" if isinstance(vector.element, types.Float) else "i"
    return f"v{LANES}{kind}{vector.element.bitwidth}"


def multiply_add(builder: Any, vector: Vector, *operands: Any) -> Any:
    return _call(builder, f"llvm.fmuladd.{_suffix(vector)}", operands[0].type, list(operands))


def address_of(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def vector_address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    address = address_of(context, builder, array_type, array, offset)
    return builder.bitcast(address, context.get_value_type(Vector(array_type.dtype)).as_pointer())


@intrinsic
def element(typing: Any, array: Any, offset: Any) -> Any:
    """Read one value, without the test for a negative index that `array[offset]` makes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(address_of(context, builder, array, *args))

    return array.dtype(array, types.intp), generate


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(vector_address(context, builder, array, *args), align=1)

    return Vector(array.dtype)(array, types.intp), generate


@intrinsic
def square_on_stack(typing: Any, like: Any) -> Any:
    """Room for 16 vectors in the dtype of the array `like`, until the calling loop returns."""
    flat = types.Array(like.dtype, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, size = context.make_array(flat)(context, builder), like.dtype.bitwidth // 8
        data = cgutils.alloca_once(builder, context.get_data_type(like.dtype), LANES * LANES)
        data.align, index = 64, cgutils.intp_t
        populate_array(array, data, [index(LANES * LANES)], [index(size)], size, None)
        return array._getvalue()

    return flat(like), generate


@intrinsic
def store(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], vector_address(context, builder, array, *args[:2]), align=1)

    return types.void(array, types.intp, Vector(array.dtype)), generate


@intrinsic
def store_rows(typing: Any, array: Any, offset: Any, vectors: Any) -> Any:
    """Write a tuple of vectors one after another."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = vector_address(context, builder, array, *args[:2])
        for i, vector in enumerate(cgutils.unpack_tuple(builder, args[2])):
            builder.store(vector, builder.gep(first, [_I32(i)]), align=1)

    return types.void(array, types.intp, vectors), generate


def _first_lanes(builder: Any, count: Any) -> Any:
    limit = broadcast(builder, builder.trunc(count, _I32))
    return builder.icmp_signed("<", lane_numbers(range(LANES)), limit)


@intrinsic
def load_first(typing: Any, array: Any, offset: Any, count: Any) -> Any:
    """Read at most `count` lanes; the others are 0."""
    vector = Vector(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = vector_address(context, builder, array, *args[:2])
        zeros = context.get_constant_null(vector)
        arguments = [address, _I32(1), _first_lanes(builder, args[2]), zeros]
        return _call(builder, f"llvm.masked.load.{_suffix(vector)}.p0", zeros.type, arguments)

    return vector(array, types.intp, types.intp), generate


@intrinsic
def store_first(typing: Any, array: Any, offset: Any, count: Any, values: Any) -> Any:
    """Write at most `count` lanes."""
    vector = Vector(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = vector_address(context, builder, array, *args[:2])
        arguments = [args[3], address, _I32(1), _first_lanes(builder, args[2])]
        _call(builder, f"llvm.masked.store.{_suffix(vector)}.p0", ir.VoidType(), arguments)

    return types.void(array, types.intp, types.intp, vector), generate


@inlined
def store_row(table: Any, row: int, column: int, values: Any) -> None:
    """Write what fits in a row, where the rows are written in order.

    A masked store is slow on some CPUs, so a short row spills into those that come after it.
    """
    width = table.shape[1]
    at = row * width + column
    if column + LANES <= width or (width < LANES and at + LANES <= table.size):
        store(table, at, values)
    else:
        store_first(table, at, width - column, values)


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Start a value on its way to the cache. The offset may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        fetch(builder, address_of(context, builder, array, *args))

    return types.void(array, types.intp), generate


@intrinsic
def splat(typing: Any, value: Any, like: Any) -> Any:
    """Fill a vector with one value, in the dtype of the array `like`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return broadcast(builder, context.cast(builder, args[0], value, like.dtype))

    return Vector(like.dtype)(value, like), generate


@intrinsic
def convert(typing: Any, vector: Any, like: Any) -> Any:
    """Convert to the floating-point dtype of the array `like`."""
    source, target = vector.element, like.dtype

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if source == target:
            return args[0]
        if isinstance(source, types.Integer):
            cast = builder.sitofp if vector.element.signed else builder.uitofp
        else:
            cast = builder.fpext if source.bitwidth < target.bitwidth else builder.fptrunc
        return cast(args[0], context.get_value_type(Vector(target)))

    return Vector(target)(vector, like), generate


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """Return `a * b + c`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return multiply_add(builder, a, *args)

    return a(a, a, a), generate


def _lane_by_lane(name: str) -> Any:
    def definition(typing: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return _call(builder, f"llvm.{name}.{_suffix(vector)}", args[0].type, list(args))

        return vector(vector), generate

    return intrinsic(definition)


absolute, square_root = _lane_by_lane("fabs"), _lane_by_lane("sqrt")


@intrinsic
def where(typing: Any, mask: Any, a: Any, b: Any) -> Any:
    return a(_MASK, a, a), lambda context, builder, signature, args: builder.select(*args)


def _choice(comparison: str) -> Any:
    def definition(typing: Any, a: Any, b: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.select(builder.fcmp_ordered(comparison, *args), *args)

        return a(a, a), generate

    return intrinsic(definition)


lesser, greater = _choice("<"), _choice(">")  # both give the second where either is NaN


@intrinsic
def bits(typing: Any, mask: Any) -> Any:
    """Pack a mask into an integer, lane 0 lowest."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(LANES)), cgutils.intp_t)

    return types.intp(_MASK), generate


@intrinsic
def unpack(typing: Any, value: Any) -> Any:
    """Turn an integer's lowest bits into a mask."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = builder.trunc(args[0], ir.IntType(LANES))
        return builder.bitcast(lanes, ir.VectorType(ir.IntType(1), LANES))

    return _MASK(types.intp), generate


@intrinsic
def lowest_bit(typing: Any, value: Any) -> Any:
    """Return the position of an integer's lowest set bit."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.false_bit)

    return types.intp(types.intp), generate


@intrinsic
def count_bits(typing: Any, value: Any) -> Any:
    return types.intp(types.intp), lambda context, builder, signature, args: builder.ctpop(*args)


@intrinsic
def moved_up(typing: Any, vector: Any) -> Any:
    """Move each value to the next lane, and put 0 in the first."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = lane_numbers([LANES, *range(LANES - 1)])
        return builder.shuffle_vector(args[0], context.get_constant_null(vector), lanes)

    return vector(vector), generate


def _reduction(combine: Callable[[Any, Any, Any], Any]) -> Any:
    def definition(typing: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value = args[0]
            for distance in (8, 4, 2, 1):
                partners = lane_numbers(lane ^ distance for lane in range(LANES))
                value = combine(builder, value, builder.shuffle_vector(value, value, partners))
            return builder.extract_element(value, _I32(0))

        return vector.element(vector), generate

    return intrinsic(definition)


total = _reduction(lambda builder, a, b: builder.fadd(a, b))
smallest = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
largest = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


def _define(operation: Any, emit: Callable[[Any, Any, Any], Any], result: Any = None) -> None:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        return (result or a)(a, a), lambda context, builder, signature, args: emit(builder, *args)

    @overload(operation, jit_options={"forceinline": True, "no_cpython_wrapper": True})
    def on_vectors(a: Any, b: Any) -> Any:
        def implementation(a: Any, b: Any) -> Any:
            return apply(a, b)

        return implementation if isinstance(a, Vector) and a == b else None


def _equal(builder: Any, a: Any, b: Any) -> Any:
    is_integer = isinstance(a.type.element, ir.IntType)
    return (builder.icmp_signed if is_integer else builder.fcmp_ordered)("==", a, b)


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)
_define(operator.or_, ir.IRBuilder.or_)
_define(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), _MASK)
_define(operator.le, lambda builder, a, b: builder.fcmp_ordered("<=", a, b), _MASK)
_define(operator.eq, _equal, _MASK)
_define(operator.ne, lambda builder, a, b: builder.fcmp_unordered("!=", a, b), _MASK)
