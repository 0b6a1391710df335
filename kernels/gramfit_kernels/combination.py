"""A linear combination of a batch's packed columns, formed while each block is in cache."""

from gramfit_kernels.arrays import DDArray, DDVector, Floats, Indices, Integers
from gramfit_kernels.compiling import kernel, step
from gramfit_kernels.double_double import multiply, two_sum
from gramfit_kernels.packing import BLOCK, PACKING, UNROLL, Packing, dot, pack, padded
from gramfit_kernels.vectors import LANES, fma, load, splat, store


@step
def _copy(source: Floats, target: Floats) -> None:
    for r in range(len(target)):
        target[r] = source[r]


@step
def _combine_exactly(
    z: Floats, rows: int, tail_of: Integers, coefficients: DDVector, target: int
) -> None:
    for r in range(0, rows, LANES):
        high = low = splat(0.0)
        for slot in range(coefficients.shape[1]):
            a, a_low = coefficients[0, slot], coefficients[1, slot]
            if a:
                term, term_low = multiply(
                    splat(a), splat(a_low), load(z, slot, r), load(z, tail_of[slot], r)
                )
                high, lost = two_sum(high, term)
                low = low + (lost + term_low)
        high, low = two_sum(high, low)
        store(z, target, r, high)
        store(z, target + 1, r, low)


@step
def combine_rounded(z: Floats, rows: int, coefficients: Floats, target: int) -> None:
    """z[target] = Σ coefficients[slot]·z[slot], in float64, and z[target + 1] = 0."""
    for r in range(0, rows, UNROLL):
        s = t = u = v = splat(0.0)
        for slot in range(len(coefficients)):
            if coefficients[slot]:
                a = splat(coefficients[slot])
                s, t = fma(a, load(z, slot, r), s), fma(a, load(z, slot, r + LANES), t)
                u = fma(a, load(z, slot, r + 2 * LANES), u)
                v = fma(a, load(z, slot, r + 3 * LANES), v)
        for at, total in enumerate((s, t, u, v)):
            store(z, target, r + at * LANES, total)
            store(z, target + 1, r + at * LANES, splat(0.0))


@kernel(
    f"i8[2] i8 i4[1] i8 f8[1] {PACKING} f8[2]! i8[1]! f8[2]! b1 f8[2] i4[1] f8[2]! f8[3]! f8[1]!"
)
def combine(
    inputs: Integers,
    size: int,
    rows: Indices,
    start: int,
    centres: Floats,
    packing: Packing,
    z: Floats,
    tail_of: Integers,
    stats: Floats,
    exact: bool,
    coefficients: DDVector,
    copied: Indices,
    out: DDVector,
    columns: DDArray,
    column_sums: Floats,
) -> None:
    """out (2, n) = Σ coefficients[:, slot]·z[slot], in double-double, for n used rows from `start`.

    The arguments up to `stats` are `pack`'s. A slot whose coefficient is zero is not read.
    `columns` (2, slots, n) gets the `copied` slots, and is otherwise left alone. `column_sums`
    gains Σ weight·z[slot], in float64, for as many slots as it has.

    Unless `exact`, it is all in float64, and the low words are 0.
    """
    spare = len(z) // 2  # Two rows of the weighted plane, which packing leaves unused.
    for first in range(0, out.shape[1], BLOCK):
        used = min(BLOCK, out.shape[1] - first)
        factor, width = 0.0 if exact else 1.0, padded(used)
        pack(
            inputs, size, rows, start + first, used, centres, packing, factor, -1, z, tail_of, stats
        )
        for slot in range(len(column_sums)):  # Slot 0 is the weight of unweighted rows.
            column_sums[slot] += dot(z, max(packing.weight, 0), slot, width)
        if exact:
            _combine_exactly(z, width, tail_of, coefficients, spare)
        else:
            combine_rounded(z, width, coefficients[0], spare)
        for word in range(2):
            _copy(z[spare + word], out[word, first : first + used])
        for slot in copied:
            _copy(z[slot], columns[0, slot, first : first + used])
            _copy(z[tail_of[slot]], columns[1, slot, first : first + used])
