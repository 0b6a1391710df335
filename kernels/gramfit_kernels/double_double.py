"""Double-double arithmetic, on floats or vectors: a number is a high word plus a low word.

The error-free transformations are those of Knuth and Dekker. `arrays` names the arrays' layouts.
"""

import math

from gramfit_kernels.arrays import DDVector
from gramfit_kernels.compiling import inlined, kernel
from gramfit_kernels.vectors import Vector, fma, negate

Pair = tuple[Vector, Vector]


@inlined
def two_sum(a: Vector, b: Vector) -> Pair:
    """Knuth's two-sum: a + b rounded, and its exact rounding error."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


@inlined
def two_product(a: Vector, b: Vector) -> Pair:
    """a·b rounded, and its exact rounding error, from a fused multiply-add."""
    product = a * b
    return product, fma(a, b, negate(product))


@inlined
def normalise(high: Vector, low: Vector) -> Pair:
    """Dekker's fast two-sum, which needs |high| ≥ |low|."""
    total = high + low
    return total, low - (total - high)


@inlined
def add(a_high: Vector, a_low: Vector, b_high: Vector, b_low: Vector) -> Pair:
    """a + b, to about 2⁻¹⁰⁵ of |a| + |b|."""
    total, error = two_sum(a_high, b_high)
    return normalise(total, error + (a_low + b_low))


@inlined
def multiply(a_high: Vector, a_low: Vector, b_high: Vector, b_low: Vector) -> Pair:
    """a·b, to about 2⁻¹⁰⁴ of it. The low word may reach a few units of the high word's last bit."""
    product, error = two_product(a_high, b_high)
    return product, fma(a_high, b_low, fma(a_low, b_high, error))


@inlined
def add_product(
    high: float, low: float, a_high: float, a_low: float, b_high: float, b_low: float
) -> Pair:
    product, error = multiply(a_high, a_low, b_high, b_low)
    return add(high, low, product, error)


@inlined
def inverse_root(high: float, low: float) -> Pair:
    """1/√x for x > 0, by one Newton step from the float64 value."""
    guess = 1.0 / math.sqrt(high)
    scaled, scaled_low = multiply(high, low, guess, 0.0)
    one, one_low = multiply(scaled, scaled_low, guess, 0.0)
    return normalise(guess, 0.5 * guess * ((1.0 - one) - one_low))


@kernel("f8[2] f8[2] f8[2]!")
def multiply_arrays(a: DDVector, b: DDVector, out: DDVector) -> None:
    """out = a·b, element by element. All are (2, n)."""
    for i in range(out.shape[1]):
        high, low = multiply(a[0, i], a[1, i], b[0, i], b[1, i])
        out[0, i], out[1, i] = normalise(high, low)
