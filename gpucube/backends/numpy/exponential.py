"""The exponential of a vector. LLVM would call the C library for each lane."""

import math
from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from gpucube.backends.numpy.simd import LANES, broadcast, multiply_add

_FORMS = {32: (23, 127, 6), 64: (52, 1023, 12)}  # bits of the mantissa, bias, and Taylor's degree


@intrinsic
def power_of_two(typing: Any, vector: Any) -> Any:
    """For exponents from -120 to 120."""
    mantissa, bias, degree = _FORMS[vector.element.bitwidth]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        real, whole = args[0].type.element, ir.IntType(vector.element.bitwidth)

        def filled(kind: Any, value: float) -> Any:
            return broadcast(builder, ir.Constant(kind, value))

        # Adding this rounds to a whole number, and leaves it with the bias in the last bits.
        magic = filled(real, 1.5 * 2.0**mantissa + bias)
        shifted = builder.fadd(args[0], magic)
        fraction = builder.fsub(args[0], builder.fsub(shifted, magic))
        terms = [filled(real, math.log(2) ** k / math.factorial(k)) for k in range(degree + 1)]
        result = terms.pop()
        while terms:
            result = multiply_add(builder, vector, result, fraction, terms.pop())
        exponent = builder.bitcast(shifted, ir.VectorType(whole, LANES))
        power = builder.bitcast(builder.shl(exponent, filled(whole, mantissa)), args[0].type)
        return builder.fmul(result, power)

    return vector(vector), generate
