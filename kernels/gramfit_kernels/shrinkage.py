"""Steps towards the minimum of ½‖y − Xβ‖² + l1·‖β‖₁ + ½·l2·‖β‖².

`gram` (k + 1, 2, k + 1) is the double-double Gram matrix of the columns of X and then y.
"""

from gramfit_kernels.arrays import DDMatrix, DDVector, Floats, Integers
from gramfit_kernels.compiling import inlined, kernel
from gramfit_kernels.double_double import Pair, add, add_product, normalise


@inlined
def _divide(a: float, a_low: float, b: float, b_low: float) -> Pair:
    """a/b by long division, which is exact if float64 can hold the quotient."""
    quotient = a / b
    remainder, _ = add_product(a, a_low, -quotient, 0.0, b, b_low)
    return normalise(quotient, remainder / b)


@kernel("f8[4]! f8[3]!")
def centre(grams: DDMatrix, means: DDVector) -> None:
    """Subtract from each column its mean, in a stack of Gram matrices whose column 0 is 1.

    That column thus becomes zero. `means` is (systems, 2, columns), and starts as zeros.
    """
    size = means.shape[2]
    for system in range(len(grams)):
        gram, mean = grams[system], means[system]
        sums = gram[0]
        for i in range(1, size if sums[0, 0] > 0 else 0):
            mean[0, i], mean[1, i] = _divide(sums[0, i], sums[1, i], sums[0, 0], sums[1, 0])
            for j in range(1, i + 1):
                high, low = add_product(
                    gram[i, 0, j], gram[i, 1, j], -mean[0, i], -mean[1, i], sums[0, j], sums[1, j]
                )
                gram[i, 0, j], gram[i, 1, j], gram[j, 0, i], gram[j, 1, i] = high, low, high, low
        for i in range(size):
            sums[0, i] = sums[1, i] = gram[i, 0, 0] = gram[i, 1, 0] = 0.0


@kernel("f8[3] f8[4]!")
def uncentre(means: DDVector, vectors: DDMatrix) -> None:
    """Rewrite combinations of centred columns in terms of the columns before `centre`.

    v[0] = −Σ means[j]·v[j] over j > 0, for each of the vectors (systems, count, 2, length).
    """
    for system in range(len(vectors)):
        mean = means[system]
        for number in range(vectors.shape[1]):
            v, high, low = vectors[system, number], 0.0, 0.0
            for j in range(1, v.shape[1]):
                high, low = add_product(high, low, -mean[0, j], -mean[1, j], v[0, j], v[1, j])
            v[0, 0], v[1, 0] = high, low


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
