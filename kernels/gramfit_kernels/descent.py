"""Guessing the signs at the minimum of ½‖y − Xβ‖² + l1·‖β‖₁ + ½·l2·‖β‖²."""

import math

from gramfit_kernels.arrays import DDMatrix, Floats
from gramfit_kernels.compiling import kernel

_MOST_SWEEPS = 1000
_TOLERANCE = 1e-14  # Of yᵀy: a sweep whose largest step gains less than this is the last.


@kernel("f8[3] f8 f8 i8 f8[1]! f8[1]!")
def descend(
    gram: DDMatrix, l1: float, l2: float, patience: int, gradient: Floats, beta: Floats
) -> None:
    """Improve `beta` (k) by coordinate descent, until `patience` sweeps have changed no sign.

    `gram` (k + 1, 2, k + 1) is of the columns of X and then y. `gradient` (k) is scratch, for
    Xᵀ(y − Xβ).
    """
    k, unchanged = len(beta), 0
    for j in range(k):
        gradient[j] = gram[k, 0, j]
    for i in range(k):
        row, coefficient = gram[i, 0], beta[i]
        for j in range(k if coefficient else 0):
            gradient[j] -= coefficient * row[j]
    for _ in range(_MOST_SWEEPS):
        decrease, unchanged = 0.0, unchanged + 1
        for i in range(k):
            row = gram[i, 0]
            if row[i] <= 0.0:
                continue
            partial = gradient[i] + row[i] * beta[i]
            best = math.copysign(max(abs(partial) - l1, 0.0), partial) / (row[i] + l2)
            change = best - beta[i]
            if change and best * beta[i] <= 0.0:
                unchanged = 0
            beta[i] = best
            for j in range(k if change else 0):
                gradient[j] -= change * row[j]
            decrease = max(decrease, change * change * row[i])
        if decrease <= _TOLERANCE * gram[k, 0, k] or unchanged >= patience:
            break
