"""Hashing and storing byte strings. String i of a set is data[offsets[i]:offsets[i + 1]]."""

import numpy as np
from numpy.typing import NDArray

from gramfit_kernels.arrays import Indices, Integers
from gramfit_kernels.compiling import kernel
from gramfit_kernels.vectors import prefetch

Bytes = NDArray[np.uint8]


@kernel("u1[1] i8[1] i4[1] i8[1]!")
def hash_texts(data: Bytes, offsets: Integers, chosen: Indices, tokens: Integers) -> None:
    """tokens = the FNV-1a hash of each chosen string."""
    for i in range(len(chosen)):
        bits = np.uint64(0xCBF29CE484222325)
        for byte in data[offsets[chosen[i]] : offsets[chosen[i] + 1]]:
            bits = (bits ^ np.uint64(byte)) * np.uint64(0x100000001B3)
        tokens[i] = np.int64(bits)


@kernel("u1[1] i8[1] i4[1] i4[1] i8 u1[1]! i8[1]! i8[1]!")
def store_texts(
    data: Bytes,
    offsets: Integers,
    chosen: Indices,
    codes: Indices,
    size: int,
    known: Bytes,
    ends: Integers,
    tokens: Integers,
) -> bool:
    """Append the chosen strings whose codes are new to the `size` known ones, which have room.

    A string that differs from the known one of its code gets the next token instead; the result
    says whether any did. A code of -1 is skipped.
    """
    collided = False
    for i in range(len(chosen)):
        prefetch(ends.ctypes.data + 8 * np.int64(codes[min(i + 16, len(codes) - 1)]))
        prefetch(known.ctypes.data + ends[max(0, min(codes[min(i + 8, len(codes) - 1)], size))])
        text, code = data[offsets[chosen[i]] : offsets[chosen[i] + 1]], codes[i]
        if code == size:
            size += 1
            ends[size] = ends[code] + len(text)
            for at in range(len(text)):
                known[ends[code] + at] = text[at]
        elif code >= 0:
            own = known[ends[code] : ends[code + 1]]
            same = len(own) == len(text)
            for at in range(len(text) if same else 0):
                same &= own[at] == text[at]
            tokens[i] += not same
            collided |= not same
    return collided
