"""Refusing a formula that is too large, before any time or memory goes on it."""

import math
from collections.abc import Iterable

from gramfit.base import limits
from gramfit.design import polynomials
from gramfit.design.polynomials import Polynomial
from gramfit.errors import LimitError

_LARGEST = 1e150


def check_width(what: str, columns: int) -> None:
    if columns > limits.COLUMNS:
        count = f"{columns:,}" if columns < 10**15 else "too many"
        raise LimitError(
            f"{what} makes {count} columns, and the limit is {limits.COLUMNS:,}. "
            "Use fewer terms or levels, or absorb a large factor as in `y ~ x | factor`."
        )


class Budget:
    """Counts the work of multiplying out polynomials."""

    def __init__(self) -> None:
        self._steps = 0

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > limits.POLYNOMIAL_PRODUCTS:
            raise _too_intricate()

    def product(self, factors: Iterable[Polynomial]) -> Polynomial:
        parts = list(factors)
        self.spend(math.prod(map(len, parts)))
        return polynomials.product(parts)


def check_products(subterms: Iterable[list[tuple[Polynomial, ...]]]) -> None:
    """Refuse columns that expand about the centre into too many terms, or into extreme ones.

    Each subterm is given as the columns of its numeric factors, and stands for all their products.
    """
    terms = 0
    for factors in subterms:
        parts = [[part for column in columns for part in column] for columns in factors]
        terms += math.prod(sum(polynomials.divisor_count(m) for m, _ in each) for each in parts)
        if terms > limits.CENTRED_TERMS:
            raise _too_intricate()
        sizes = [[max(c, -c) for _, c in each] or [1] for each in parts]
        if math.prod(map(max, sizes)) > _LARGEST or math.prod(map(min, sizes)) < 1 / _LARGEST:
            raise LimitError(
                "Multiplied out, the formula's powers have constants too large or too small for "
                "float64. Lower the degree, or use chebyshev()."
            )


def _too_intricate() -> LimitError:
    return LimitError(
        "The formula's powers and products multiply out to too many terms. Lower the degrees, "
        "use chebyshev(), or give poly() plain columns, which need no centring or scaling."
    )
