"""Cosines and sines of phases, which are counted in turns."""

import math

from gramfit_kernels.arrays import Floats, Integers
from gramfit_kernels.compiling import inlined, step
from gramfit_kernels.double_double import Pair, add, multiply, normalise
from gramfit_kernels.vectors import (
    LANES,
    Vector,
    fma,
    if_less,
    load,
    magnitude,
    nearest_integer,
    negate,
    splat,
    store,
)

# Fields of a wave. It fills SLOT with its cosine and the next slot with its sine.
SLOT = 0
FIRST, SECOND = 1, 2  # The slots of two earlier waves whose angles add up to this one's, or -1.
TERMS = 3  # From here on, pairs (phase slot, multiple) whose sum is its angle; multiples may be 0.

_TURN, _TURN_LOW = math.tau, 2.4492935982947064e-16
# Taylor coefficients, highest first: truncation is under 0.02 ulp within an eighth of a turn.
_SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(8, 0, -1))
_COSINE = tuple((-1) ** n / math.factorial(2 * n) for n in range(9, 1, -1))


@inlined
def _polynomial(coefficients: tuple[float, ...], x: Vector) -> Vector:
    """Horner's rule on the odd and the even terms apart, which halves the chain of operations."""
    square, odd, even = x * x, splat(coefficients[0]), splat(coefficients[1])
    for n in range(2, len(coefficients), 2):
        odd = fma(odd, square, splat(coefficients[n]))
        even = fma(even, square, splat(coefficients[n + 1]))
    return fma(odd, x, even)


@inlined
def _cosine_and_sine(high: Vector, low: Vector) -> Pair:
    """Of high + low turns, each within about one ulp, with exact zeros at quarter turns."""
    high = high - nearest_integer(high)
    quarters = nearest_integer(high * splat(4.0))
    x, x_low = multiply(fma(quarters, splat(-0.25), high), low, splat(_TURN), splat(_TURN_LOW))
    x, x_low = normalise(x, x_low)
    square = x * x
    odd, even = _polynomial(_SINE, square), _polynomial(_COSINE, square)
    sine = x + fma(x * square, odd, x_low)
    cosine = splat(1.0) + fma(square, fma(square, even, splat(-0.5)), negate(x * x_low))
    # Turn by the quarters taken out, -2 to 2 of them.
    along = splat(1.0) - magnitude(quarters)
    across = if_less(magnitude(quarters), splat(1.5), quarters, splat(0.0))
    return fma(cosine, along, negate(sine * across)), fma(sine, along, cosine * across)


@step
def to_phase(z: Floats, slot: int, tail: int, rows: int, frequency: Floats) -> None:
    """Multiply a slot and its tail by a double-double frequency, and take out the whole turns."""
    for r in range(0, rows, LANES):
        high, low = multiply(
            load(z, slot, r), load(z, tail, r), splat(frequency[0]), splat(frequency[1])
        )
        high, low = normalise(high - nearest_integer(high), low)
        store(z, slot, r, high)
        store(z, tail, r, low)


@step
def fill_waves(
    z: Floats, rows: int, waves: Integers, tails: int, exact: bool, factor: float
) -> None:
    """Fill each wave's slots with `factor` times its cosine and sine.

    A phase's tail lies `tails` slots after it. Unless `exact`, a wave that is the sum of two others
    comes from them, for a tenth of the work and a few more roundings.
    """
    scale, unscale = splat(factor), splat(1.0 / factor)
    for wave in waves:
        slot, first, second = wave[SLOT], wave[FIRST], wave[SECOND]
        if first >= 0 and not exact:
            for r in range(0, rows, LANES):
                a, b = load(z, first, r), load(z, first + 1, r)
                c, d = load(z, second, r) * unscale, load(z, second + 1, r) * unscale
                store(z, slot, r, fma(a, c, negate(b * d)))
                store(z, slot + 1, r, fma(a, d, b * c))
            continue
        source, tail = wave[TERMS], wave[TERMS] + tails
        for term in range(TERMS, len(wave), 2):
            phase, multiple = wave[term], splat(float(wave[term + 1]))
            if wave[term + 1] == 0 or (term == TERMS and wave[term + 1] == 1):
                continue
            for r in range(0, rows, LANES):
                high, low = multiply(
                    load(z, phase, r), load(z, phase + tails, r), multiple, splat(0.0)
                )
                if term > TERMS:
                    high, low = add(high, low, load(z, source, r), load(z, tail, r))
                store(z, slot, r, high)
                store(z, slot + 1, r, low)
            source, tail = slot, slot + 1
        for r in range(0, rows, LANES):
            cosine, sine = _cosine_and_sine(load(z, source, r), load(z, tail, r))
            store(z, slot, r, cosine * scale)
            store(z, slot + 1, r, sine * scale)
