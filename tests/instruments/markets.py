"""Seeded data with endogenous columns, and two-stage least squares in exact arithmetic."""

from fractions import Fraction

import numpy as np
import pandas as pd
from flint import fmpq, fmpq_mat

from tests.exact import ExactFit, exact_gram


def market(n=600, seed=0):
    """`d`, `e` and `treated` share a shock with the response. Some firms have a single row."""
    rng = np.random.default_rng(seed)
    x, z1, z2, z3, shock, *noise = rng.normal(size=(8, n))
    firm, year, judge = rng.integers(0, 30, n), rng.integers(0, 12, n), rng.integers(0, 4, n)
    d = x + z1 + z2 / 2 + judge / 2 + np.sin(firm) + shock + noise[0]
    e = z3 - z2 + shock / 2 + noise[1]
    y = 1 + x + 2 * d - e + np.cos(firm) + np.sin(year) + shock + noise[2] * (1 + np.abs(z1))
    return pd.DataFrame(
        {
            "y": y, "x": x, "d": d, "e": e, "z1": z1, "z2": z2, "z3": z3, "treated": d > 1,
            "firm": firm, "year": year, "judge": judge, "kind": rng.choice(["a", "b", "c"], n),
            "shop": np.where(np.arange(n) < 9, 100 + np.arange(n), firm),
            "w": rng.uniform(0.2, 5, n), "repeats": rng.integers(1, 4, n),
        }
    )  # fmt: skip


def exact_two_stage(exogenous, endogenous, instruments, response):
    """The coefficients follow the exogenous columns, then the endogenous ones."""
    gram = exact_gram([*exogenous, *endogenous, *instruments, response])
    shared, k = len(exogenous), len(exogenous) + len(endogenous)
    x, y = range(k), [len(gram) - 1]
    z = [*range(shared), *range(k, len(gram) - 1)]

    def block(rows, columns):
        return fmpq_mat([[fmpq(*gram[i][j].as_integer_ratio()) for j in columns] for i in rows])

    first = block(z, z).solve(block(z, x)).transpose()
    inverse = (first * block(z, x)).inv()
    coef = inverse * first * block(z, y)
    rss = (block(y, y) - coef.transpose() * (2 * block(x, y) - block(x, x) * coef))[0, 0]
    variances = [_fraction(inverse[i, i] * rss / (len(response) - k)) for i in x]
    se = np.sqrt(np.array(variances, float))
    return ExactFit([*map(_fraction, coef.entries())], se, _fraction(rss))


def _fraction(rational):
    return Fraction(int(rational.p), int(rational.q))
