"""Sums of values and of their squares, with no rounding at all."""

from gramfit_kernels.arrays import Integers
from gramfit_kernels.compiling import kernel

LIMB = 22  # Bits.
MOST_ROWS = 1 << 16  # That one call can add without overflow.
EXPONENTS = 2048
BIAS = 1075


@kernel("i8[1] b1 i8[2]!")
def add_moments(words: Integers, floating: bool, limbs: Integers) -> None:
    """Add each whole number m to limbs[e, :3], and m² to limbs[e, 3:], lowest limb first.

    A word is m itself, with e = 0, or if `floating` the bits of a finite float64 m·2**(e − BIAS).
    """
    low = (1 << LIMB) - 1
    for word in words:
        m, e = word, 0
        if floating:
            e = (word >> 52) & (EXPONENTS - 1)
            m = (word & ((1 << 52) - 1)) | (min(e, 1) << 52)
            m, e = (m ^ (word >> 63)) - (word >> 63), max(e, 1)
        a, b, c = m & low, (m >> LIMB) & low, m >> (2 * LIMB)
        limbs[e, 0] += a
        limbs[e, 1] += b
        limbs[e, 2] += c
        limbs[e, 3] += a * a
        limbs[e, 4] += 2 * a * b
        limbs[e, 5] += 2 * a * c + b * b
        limbs[e, 6] += 2 * b * c
        limbs[e, 7] += c * c
