"""exp and log, to about one ulp, with no branch or call, so that loops can be vectorised."""

import math

import numpy as np

from gramfit_kernels.compiling import inlined
from gramfit_kernels.vectors import fma

# The high word has 21 zero bits at its end, so its product with any exponent is exact.
_LOG_2 = float.fromhex("0x1.62e42feep-1")
_LOG_2_LOW = 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52  # Adding it rounds to an integer, which its last bits then hold.
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
# Taylor coefficients, highest first, of (eˣ − 1 − x)/x² and of 2·(atanh s − s)/s³ in s².
_EXP = tuple(1 / math.factorial(n) for n in range(13, 1, -1))
_ATANH = tuple(2 / n for n in range(21, 1, -2))


@inlined
def _horner(coefficients: tuple[float, ...], x: float) -> float:
    """Of an even number of coefficients, in two chains that the processor can overlap."""
    odd, even, square = coefficients[0], coefficients[1], x * x
    for n in range(2, len(coefficients), 2):
        odd, even = fma(odd, square, coefficients[n]), fma(even, square, coefficients[n + 1])
    total: float = fma(odd, x, even)
    return total


@inlined
def exp_and_expm1(x: float) -> tuple[float, float]:
    """eˣ and eˣ − 1, for |x| ≤ 700."""
    shifted = x * (1 / math.log(2)) + _ROUNDER
    twos = shifted - _ROUNDER
    rest = (x - twos * _LOG_2) - twos * _LOG_2_LOW
    excess = fma(rest * rest, _horner(_EXP, rest), rest)
    power = float(np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64))
    return fma(excess, power, power), fma(excess, power, power - 1)


@inlined
def log(x: float) -> float:
    """From log m = 2·atanh((m − 1)/(m + 1)) with √½ ≤ m < √2. It is finite even at 0."""
    is_tiny = x < 2.0**-1000
    bits = np.float64(x * 2.0**100 if is_tiny else x).view(np.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    excess = float(np.int64(bits - (exponent << 52)).view(np.float64)) - 1
    twos = float(np.int64(exponent + _ROUNDER_BITS).view(np.float64)) - _ROUNDER
    twos -= 100.0 if is_tiny else 0.0
    s = excess / (2 + excess)
    of_mantissa = excess - s * (excess - s * s * _horner(_ATANH, s * s))
    return twos * _LOG_2 + (of_mantissa + twos * _LOG_2_LOW)


@inlined
def log1p(x: float) -> float:
    """For |x| ≤ 1. What rounding takes from 1 + x is put back to first order."""
    total = 1 + x
    return log(total) + (x - (total - 1)) / max(total, 0.5)
