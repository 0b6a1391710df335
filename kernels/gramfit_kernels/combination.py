"""A linear combination of a batch's packed columns, formed while each block is in cache."""

from gramfit_kernels.arrays import Floats, Indices, Integers
from gramfit_kernels.compiling import kernel
from gramfit_kernels.double_double import multiply, two_sum
from gramfit_kernels.packing import BLOCK, pack, padded
from gramfit_kernels.vectors import LANES, load, splat, store


@kernel("i8[2] i8 i4[1] i8 f8[1] f8[2] i8[2] i8[2] f8[2]! i8[1]! f8[2]! f8[2] i4[1] f8[2]! f8[3]!")
def combine(
    inputs: Integers,
    size: int,
    rows: Indices,
    start: int,
    centres: Floats,
    frequencies: Floats,
    waves: Integers,
    products: Integers,
    z: Floats,
    tail_of: Integers,
    record: Floats,
    coefficients: Floats,
    copied: Indices,
    out: Floats,
    columns: Floats,
) -> None:
    """out (2, n) = Σ coefficients[:, slot]·z[slot], in double-double, for n used rows from `start`.

    The arguments up to `record` are `pack`'s. A slot whose coefficient is zero is not read.
    `columns` (2, slots, n) gets the `copied` slots, and is otherwise left alone.
    """
    spare = len(z) // 2  # Two rows of the weighted plane, which packing leaves unused.
    for first in range(0, out.shape[1], BLOCK):
        used = min(BLOCK, out.shape[1] - first)
        pack(
            inputs, size, rows, start + first, used, centres, frequencies, waves, products, 0.0,
            -1, z, tail_of, record,
        )  # fmt: skip
        for r in range(0, padded(used), LANES):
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
            store(z, spare, r, high)
            store(z, spare + 1, r, low)
        highs, lows = out[0, first:], out[1, first:]
        for r in range(used):
            highs[r], lows[r] = z[spare, r], z[spare + 1, r]
        for slot in copied:
            highs, lows, tail = columns[0, slot, first:], columns[1, slot, first:], tail_of[slot]
            for r in range(used):
                highs[r], lows[r] = z[slot, r], z[tail, r]
