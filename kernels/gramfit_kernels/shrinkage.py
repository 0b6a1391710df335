"""Steps towards the minimum of ½‖y − Xβ‖² + l1·‖β‖₁ + ½·l2·‖β‖².

`gram` (k + 1, 2, k + 1) is the double-double Gram matrix of the columns of X and then y.
"""

from gramfit_kernels.arrays import DDMatrix, DDVector, Floats, Integers
from gramfit_kernels.compiling import kernel
from gramfit_kernels.double_double import add, add_product


@kernel("f8[3] i8[1] i8 f8[1] f8 f8[3]!")
def restrict(
    gram: DDMatrix, active: Integers, target: int, shifts: Floats, l2: float, out: DDMatrix
) -> None:
    """out (m + 1, 2, m + 1) = the normal equations of column `target` on the m `active` ones.

    The diagonal gains l2, and the right-hand side loses `shifts` (m).
    """
    m = len(active)
    for a in range(m):
        i = active[a]
        for word in range(2):
            for b in range(m):
                out[a, word, b] = gram[i, word, active[b]]
        out[a, 0, a], out[a, 1, a] = add(gram[i, 0, i], gram[i, 1, i], l2, 0.0)
        high, low = add(gram[i, 0, target], gram[i, 1, target], -shifts[a], 0.0)
        out[a, 0, m], out[a, 1, m], out[m, 0, a], out[m, 1, a] = high, low, high, low
    out[m, 0, m], out[m, 1, m] = gram[target, 0, target], gram[target, 1, target]


@kernel("f8[3] f8[2] f8[2]!")
def quadratic_form(gram: DDMatrix, vector: DDVector, product: DDVector) -> float:
    """vᵀ·gram·v for a symmetric matrix, leaving gram·v in `product`; both are double-double."""
    size, high, low = vector.shape[1], product[0], product[1]
    for j in range(size):
        high[j] = low[j] = 0.0
    for i in range(size):
        a, a_low, row, row_low = vector[0, i], vector[1, i], gram[i, 0], gram[i, 1]
        for j in range(size if a else 0):
            high[j], low[j] = add_product(high[j], low[j], a, a_low, row[j], row_low[j])
    total = total_low = 0.0
    for j in range(size):
        total, total_low = add_product(
            total, total_low, vector[0, j], vector[1, j], high[j], low[j]
        )
    return total
