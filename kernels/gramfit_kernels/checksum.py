"""A checksum of rows that no order or cut of them changes. Saved states depend on its bits."""

import numpy as np

from gramfit_kernels.arrays import Floats, Indices, Integers
from gramfit_kernels.columns import ADDRESS, FLOAT64, STORAGE, TICKS, convert
from gramfit_kernels.compiling import inlined, kernel
from gramfit_kernels.texts import Bytes
from gramfit_kernels.vectors import array_at

KEY = 0x2545F4914F6CDD1D


@inlined
def _product_of_halves(word: int) -> int:
    """As in the NH hash of Black et al. (UMAC, 1999), since vectors multiply 32-bit numbers."""
    return (word & 0xFFFFFFFF) * ((word >> 32) & 0xFFFFFFFF)


@kernel("i8[2] i8 i4[1] i8 i4[2] f8[2]! i8[1]!")
def checksum_rows(
    inputs: Integers,
    size: int,
    rows: Indices,
    count: int,
    labels: Indices,
    scratch: Floats,
    hashes: Integers,
) -> int:
    """The sum of P(h[r] + KEY) over the `count` used rows, modulo 2⁶⁴.

    P multiplies a word's halves, and h[r] is the sum of P(word[c, r] + KEY^(c + 1)) over the
    columns c. The words are the inputs' bits as float64, then the codes in `labels` (any, count).
    `inputs` and `rows` are as `columns` describes. `scratch` is (2, len(hashes)), and `hashes` is
    left with h of the first rows.
    """
    high, low, run, total = scratch[0], scratch[1], len(hashes), 0
    for start in range((count - 1) // run * run, -1, -run):
        length, key = min(run, count - start), 1
        for r in range(length):
            hashes[r] = 0
        for c in range(len(inputs)):
            address = inputs[c, ADDRESS] + 8 * start
            if inputs[c, STORAGE] != FLOAT64 or inputs[c, TICKS] != 1 or len(rows):
                convert(inputs[c], size, rows, start, length, 0.0, high, low)
                address = np.int64(high.ctypes.data)
            words = array_at(address, length, np.int64)
            key *= KEY
            for r in range(length):
                word = words[r] if words[r] << 1 else 0  # Zero has two signs.
                hashes[r] += _product_of_halves(word + key)
        for c in range(len(labels)):
            codes = labels[c, start:]
            key *= KEY
            for r in range(length):
                hashes[r] += _product_of_halves(codes[r] + key)
        for r in range(length):
            total += _product_of_halves(hashes[r] + KEY)
    return total


@kernel("u1[1] i8[1] i4[1] i8[1]!")
def text_words(data: Bytes, offsets: Integers, chosen: Indices, words: Integers) -> None:
    """words = the integer that each chosen string spells, or else its bytes in base KEY, mod 2⁶⁴.

    So a label has one word whether it is stored as a number or as text. See `texts` for the layout.
    """
    for i in range(len(chosen)):
        text = data[offsets[chosen[i]] : offsets[chosen[i] + 1]]
        signs = int(len(text) > 1 and text[0] == ord("-"))
        number, word, is_integer = (
            0,
            1,
            len(text) == 1 or (len(text) > 1 and text[signs] != ord("0")),
        )
        for at in range(len(text)):
            word = word * KEY + text[at]
            if at >= signs:
                number = 10 * number + text[at] - ord("0")
                is_integer &= ord("0") <= text[at] <= ord("9")
        words[i] = (1 - 2 * signs) * number if is_integer else word
