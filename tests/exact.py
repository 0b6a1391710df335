"""Least squares in exact rational arithmetic, written to be obviously right."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from flint import arb, arb_mat, ctx, fmpq, fmpq_mat, fmpz_mat


def integers(column):
    """A column of floats, integers or fractions as (Python integers, their common denominator)."""
    if isinstance(column, np.ndarray) and column.dtype.kind == "f":
        mantissas, exponents = np.frexp(column.astype(np.float64))
        lowest = min(int(exponents.min(initial=0)) - 53, 0)
        whole = (mantissas * 2.0**53).astype(np.int64).astype(object)
        return whole << (exponents - 53 - lowest).astype(object), 2**-lowest
    if isinstance(column, np.ndarray) and column.dtype.kind in "iu":
        return column.astype(object), 1
    ratios = [value.as_integer_ratio() for value in np.asarray(column).tolist()]
    denominator = math.lcm(*{below for _, below in ratios})
    return np.array(
        [above * (denominator // below) for above, below in ratios], object
    ), denominator


class Product(tuple):
    """A column that is the exact product of others."""


def _scaled(column):
    if not isinstance(column, Product):
        return integers(column)
    parts = [_scaled(factor) for factor in column]
    return np.prod([p for p, _ in parts], axis=0), np.prod(np.array([d for _, d in parts], object))


def as_floats(column):
    values, denominator = _scaled(column)
    return (values / denominator).astype(float)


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
    return solve_gram(exact_gram([*columns, response], weights), len(response) - len(columns))


def solve_gram(gram, df_resid):
    """The fit of an exact Gram matrix's last column to the others."""
    k, rows = len(gram) - 1, [[fmpq(g.numerator, g.denominator) for g in row] for row in gram]
    matrix = fmpq_mat([row[:k] for row in rows[:k]])
    coef = matrix.solve(fmpq_mat(k, 1, rows[k][:k])).entries()
    rss = rows[k][k] - sum(a * b for a, b in zip(coef, rows[k], strict=False))
    for bits in (2_000, 20_000):  # Standard errors end as floats, so narrow intervals will do.
        with ctx.workprec(bits):
            covariance = arb_mat(matrix).inv(nonstop=True) * arb(rss / max(int(df_resid), 1))
            variances = [covariance[i, i] for i in range(k)]
            if all(each.rel_accuracy_bits() > 100 for each in variances):
                se = np.array([float(each.sqrt()) for each in variances])
                break
    else:
        raise ArithmeticError("The Gram matrix is too nearly singular to invert.")
    return ExactFit([*map(_fraction, coef)], se, _fraction(rss))


def _fraction(rational):
    return Fraction(int(rational.p), int(rational.q))
