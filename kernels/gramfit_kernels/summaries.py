"""Summaries of one column that have no rounding: its ends, its moments, and counts by bin.

A word is the bits of a float64. Its key is the integer that sorts as the float does, and its bin is
the key without the last `shift` bits.
"""

import numpy as np

from gramfit_kernels.arrays import Flags, Floats, Integers
from gramfit_kernels.compiling import inlined, kernel

LIMB = 22  # Bits.
SUM_LIMBS, LIMBS = 4, 12
EXPONENTS, BIAS = 2048, 1075
_CARRY_EVERY = 1 << 16  # Rows, so that no limb overflows.
_MAGNITUDE = (1 << 63) - 1


@inlined
def _key(word: int) -> int:
    """This is its own inverse."""
    return word ^ ((word >> 63) & _MAGNITUDE)


@kernel("i8[1] i8[1]!")
def find_ends(words: Integers, ends: Integers) -> None:
    """ends = the words with the least and greatest key. NaNs lie beyond the infinities."""
    least, most = _MAGNITUDE, -_MAGNITUDE - 1
    for r in range(len(words)):
        least, most = min(least, _key(words[r])), max(most, _key(words[r]))
    ends[0], ends[1] = _key(least), _key(most)


@kernel("i8[1] b1 i8[2]!")
def add_moments(words: Integers, floating: bool, limbs: Integers) -> None:
    """Add each whole number m to limbs[e, :SUM_LIMBS], and m² to the rest, lowest limb first.

    If `floating`, a word is the finite float m·2**(e − BIAS); otherwise it is m itself, and e is 0.
    """
    low = (1 << LIMB) - 1
    for start in range(0, len(words), _CARRY_EVERY):
        least, most = EXPONENTS, 0
        for word in words[start : start + _CARRY_EVERY]:
            m, e = word, 0
            if floating:
                e = (word >> 52) & (EXPONENTS - 1)
                m = (word & ((1 << 52) - 1)) | (min(e, 1) << 52)
                m, e = (m ^ (word >> 63)) - (word >> 63), max(e, 1)
            least, most, row = min(least, e), max(most, e), limbs[np.uint64(e)]
            a, b, c = m & low, (m >> LIMB) & low, m >> (2 * LIMB)
            row[0] += m & ((1 << 2 * LIMB) - 1)
            row[2] += c
            row[SUM_LIMBS] += a * a
            row[SUM_LIMBS + 1] += 2 * a * b
            row[SUM_LIMBS + 2] += 2 * a * c + b * b
            row[SUM_LIMBS + 3] += 2 * b * c
            row[SUM_LIMBS + 4] += c * c
        for e in range(least, most + 1):
            for limb in range(LIMBS - 1):
                if limb != SUM_LIMBS - 1:
                    limbs[e, limb + 1] += limbs[e, limb] >> LIMB
                    limbs[e, limb] &= low


@kernel("i8[1] i8 i8[1]! f8[1]! i8[1]!")
def count_bins(words: Integers, shift: int, keys: Integers, counts: Floats, left: Integers) -> int:
    """Count each word in its bin's slot, or if another bin has that, list its place in `left`.

    There is a power of two of slots, and a slot's key is any in its bin. Returns the number left.
    """
    listed, mask = 0, len(keys) - 1
    for r in range(len(words)):
        # Neighbouring bins never share a slot, nor do those of opposite sign.
        slot, key = np.uint64(((words[r] >> shift) * 2 - (words[r] >> 63)) & mask), _key(words[r])
        if counts[slot] == 0:
            keys[slot] = key
        if (keys[slot] ^ key) >> shift == 0:
            counts[slot] += 1
        else:
            left[listed] = r
            listed += 1
    return listed


@kernel("i8[1] i8 i8[1] b1[1] i8[1]!")
def select_bins(words: Integers, shift: int, bins: Integers, sieve: Flags, places: Integers) -> int:
    """List the places of the words that lie in the sorted bins, and return their number.

    sieve[bin % len(sieve)] is true for each of the bins, and its length is a power of two.
    """
    listed, mask = 0, len(sieve) - 1
    for r in range(len(words)):
        own = _key(words[r]) >> shift
        if sieve[np.uint64(own & mask)]:
            at, width = 0, len(bins)
            while width > 1:
                half = width >> 1
                at += half * (bins[at + half] <= own)
                width -= half
            places[listed] = r
            listed += bins[at] == own
    return listed
