"""Least squares in exact rational arithmetic, written to be obviously right."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from flint import fmpq, fmpq_mat, fmpz_mat


def integers(column):
    """A column of floats, integers or fractions as (Python integers, their common denominator)."""
    if isinstance(column, np.ndarray) and column.dtype.kind == "f":
        mantissas, exponents = np.frexp(column.astype(np.float64))
        lowest = min(int(exponents.min(initial=0)) - 53, 0)
        whole = (mantissas * 2.0**53).astype(np.int64).astype(object)
        return whole << (exponents - 53 - lowest).astype(object), 2**-lowest
    values = [Fraction(value) for value in np.asarray(column).tolist()]
    denominator = int(np.lcm.reduce(np.array([*{v.denominator for v in values}], object)))
    return np.array([int(v * denominator) for v in values], object), denominator


class Product(tuple):
    """A column that is the exact product of others."""


def _scaled(column):
    if not isinstance(column, Product):
        return integers(column)
    parts = [_scaled(factor) for factor in column]
    return np.prod([p for p, _ in parts], axis=0), np.prod(np.array([d for _, d in parts], object))


def exact_gram(columns, weights=None):
    """Σ weight·column[i]·column[j], as rows of Fractions."""
    scaled = [_scaled(column) for column in columns]
    w, w_scale = (1, 1) if weights is None else integers(weights)
    right = fmpz_mat([values.tolist() for values, _ in scaled])
    left = right if weights is None else fmpz_mat([(values * w).tolist() for values, _ in scaled])
    sums = left * right.transpose()
    return [
        [Fraction(int(sums[i, j]), a * b * w_scale) for j, (_, b) in enumerate(scaled)]
        for i, (_, a) in enumerate(scaled)
    ]


@dataclass
class ExactFit:
    coef: list
    se: np.ndarray
    rss: Fraction

    def digits(self, coef):
        """The correct digits of the worst estimate, against it or its standard error if larger."""
        errors = [
            abs(Fraction(float(got)) - true) / max(abs(true), Fraction(se))
            for got, true, se in zip(coef, self.coef, self.se, strict=True)
        ]
        return -np.log10(float(max(errors)) + 1e-17)


def exact_fit(columns, response, weights=None):
    """The fit of the response to columns of full rank."""
    k, gram = len(columns), exact_gram([*columns, response], weights)
    matrix = fmpq_mat([[fmpq(g.numerator, g.denominator) for g in row[:k]] for row in gram[:k]])
    inverse = [[Fraction(int(x.p), int(x.q)) for x in row] for row in matrix.inv().tolist()]
    coef = [sum(a * b for a, b in zip(row, gram[k], strict=False)) for row in inverse]
    rss = gram[k][k] - sum(a * b for a, b in zip(coef, gram[k], strict=False))
    variance = rss / max(len(response) - k, 1)
    return ExactFit(coef, np.sqrt([float(variance * inverse[i][i]) for i in range(k)]), rss)
