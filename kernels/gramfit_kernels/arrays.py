"""The arrays that kernels take."""

import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Indices = NDArray[np.int32]
Flags = NDArray[np.bool_]

# Double-double arrays. Each has an axis of length 2: the high words, then the low words.
DDVector = Floats  # (..., 2, n)
DDMatrix = Floats  # (..., rows, 2, columns), so that each row is a DDVector.
DDArray = Floats  # (2, ...)

# For each byte, its bits as eight flags, which one word holds.
BITS = np.unpackbits(np.arange(256, dtype=np.uint8), bitorder="little").view(np.uint64)


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that start a cache line, so that no vector of them straddles two."""
    size = math.prod(shape)
    spare = np.zeros(size + 8)
    skip = -spare.ctypes.data % 64 // 8
    return spare[skip : skip + size].reshape(shape)
