"""Hashing rows into a checksum and a sample that no order or cut of them changes.

Saved states depend on these bits.
"""

import numpy as np

from gramfit_kernels.arrays import Floats, Indices, Integers
from gramfit_kernels.columns import ADDRESS, FLOAT64, SLOT, STORAGE, TICKS, convert
from gramfit_kernels.compiling import inlined, kernel, step
from gramfit_kernels.texts import Bytes
from gramfit_kernels.vectors import array_at, prefetch

KEY = 0x2545F4914F6CDD1D
RUN = 256  # Rows to hash at a time.
SAMPLE_SIZE = 64
RESPONSE_BITS = 0xFFF  # Those of a sampled hash that depend on the response alone.
# Fields of `summary`, which starts as zeros. The sample fills the rest.
TOTAL, ROWS, IS_VARIED, SAMPLED, SAMPLE = range(5)

_LOW = 0xFFFFFFFF
_INSPECTED_ROWS = 32
_RESPONSE_CHANGES = 32


@inlined
def _product_of_halves(word: int) -> int:
    """As in the NH hash of Black et al. (UMAC, 1999), since vectors multiply 32-bit numbers."""
    # Unsigned, or LLVM would assume that it cannot wrap round to a negative word.
    product = np.uint64(word & 0xFFFFFFFF) * (np.uint64(word) >> np.uint64(32))
    return np.int64(product)  # type: ignore[return-value]


@inlined
def _bits(value: float) -> int:
    return np.float64(value + 0.0).view(np.int64)  # type: ignore[return-value]  # Zero has two signs.


@inlined
def _address(
    column: Integers, size: int, rows: Indices, start: int, count: int, high: Floats, low: Floats
) -> int:
    """Of some used rows as float64: where they lie if they are stored so, or else in `high`."""
    if column[STORAGE] != FLOAT64 or column[TICKS] != 1 or len(rows):
        convert(column, size, rows, start, count, 0.0, high, low)
        return np.int64(high.ctypes.data)  # type: ignore[return-value]
    address: int = column[ADDRESS] + 8 * start
    for r in range(0, count, 8):
        prefetch(address + 8 * (r + 2 * RUN))
    return address


@step
def _are_distinct(words: Integers) -> bool:
    """Whether the first 32 have more than 16 values."""
    distinct = 0
    for r in range(min(len(words), _INSPECTED_ROWS)):
        equals = 0
        for earlier in range(r):
            equals += words[earlier] == words[r]
        distinct += equals == 0
    return 2 * distinct > _INSPECTED_ROWS


@step
def _sample_run(sums: Integers, response: Floats, sample: Integers) -> None:
    for r in range(len(sums)):
        # The low half leads, since the high one hardly varies among rows of small integers.
        word = _product_of_halves(sums[r])
        if word & _LOW <= sample[SAMPLE_SIZE - 1] >> 31:
            word = (((word & _LOW) << 31) | ((word >> 33) & (_LOW >> 1))) & ~RESPONSE_BITS
            tag = _product_of_halves(_bits(response[r]) + KEY)
            word |= (_product_of_halves(tag + KEY) >> 26) & RESPONSE_BITS
            at = SAMPLE_SIZE - 1
            while at and sample[at - 1] > word:
                sample[at] = sample[at - 1]
                at -= 1
            sample[at] = min(sample[at], word)


@kernel("i8[2] i8 i8 i8 i4[1] i8 i4[2] f8[2]! i8[1]!")
def summarise_rows(
    inputs: Integers,
    response_slot: int,
    terms: int,
    size: int,
    rows: Indices,
    count: int,
    labels: Indices,
    scratch: Floats,
    summary: Integers,
) -> None:
    """Add the `count` used rows to a summary of their hashes, P(KEY + Σ P(word[c] + KEY^(c + 1))).

    P multiplies a word's halves. A row's words are its codes in `labels` (any, count), then the
    bits as float64 of up to `terms` other inputs and of the response, twice if that makes pairs.
    `inputs` and `rows` are as `columns` describes, and `scratch` is (4, RUN).

    TOTAL is the sum of the hashes, modulo 2⁶⁴. The sample ascends to a bound, and its first
    SAMPLED words are all the hashes below that, each with its halves swapped, shifted right by one
    bit and with RESPONSE_BITS replaced. Rows are varied if a block's first are mostly distinct,
    and its response is so too or changes often.
    """
    sample, sums = summary[SAMPLE:], array_at(scratch[3].ctypes.data, RUN, np.int64)
    # Little more than its size of rows lie below this, so few enter only to be displaced.
    share = 1.5 * SAMPLE_SIZE / max(count, 1)
    bound = int(share * 2.0**63) if share < 1 else 2**63 - 1
    for i in range(SAMPLE_SIZE):
        sample[i] = min(sample[i], bound) if summary[ROWS] else bound
    last = 0
    while last < len(inputs) - 1 and inputs[last, SLOT] != response_slot:
        last += 1
    terms = min(terms, len(inputs) - 1)
    at, changes, has_distinct_rows = 0, 0, False
    for start in range(0, count, RUN):
        length, key, total, margins = min(RUN, count - start), 1, 0, 0
        limit = (sample[-1] >> 31) + 1  # On the low half of a hash that may enter the sample.
        for r in range(length):
            sums[r] = KEY
        for c in range(len(labels)):
            codes = labels[c, start:]
            key *= KEY
            for r in range(length):
                sums[r] += _product_of_halves(codes[r] + key)
        for c in range(0, terms + 1, 2):  # Memory supplies two columns faster than each in turn.
            one = c + (c >= last) if c < terms else last
            other = c + 1 + (c + 1 >= last) if c + 1 < terms else last
            at = _address(inputs[one], size, rows, start, length, scratch[0], scratch[2])
            a, a_key = array_at(at, length, np.float64), key * KEY
            at = _address(inputs[other], size, rows, start, length, scratch[1], scratch[2])
            b, key, total, margins = array_at(at, length, np.float64), a_key * KEY, 0, 0
            for r in range(length):
                word = sums[r] + _product_of_halves(_bits(a[r]) + a_key)
                word += _product_of_halves(_bits(b[r]) + key)
                sums[r] = word
                total += _product_of_halves(word)
                margins |= (_product_of_halves(word) & _LOW) - limit
        summary[TOTAL] += total
        response = array_at(at, length, np.float64)
        if margins < 0:
            _sample_run(sums[:length], response, sample)
        if not (start or summary[IS_VARIED]) and _are_distinct(sums[:length]):
            has_distinct_rows = True
            summary[IS_VARIED] = _are_distinct(array_at(at, length, np.int64))
        if has_distinct_rows and not summary[IS_VARIED]:
            for r in range(1, length):
                changes += response[r] != response[r - 1]
            summary[IS_VARIED] = changes >= _RESPONSE_CHANGES
    summary[ROWS] += size
    summary[SAMPLED] = 0
    for i in range(SAMPLE_SIZE):
        summary[SAMPLED] += sample[i] < sample[-1]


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
