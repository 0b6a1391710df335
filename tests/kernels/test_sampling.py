"""Systematic sampling, against the same rule in fractions."""

import math
from fractions import Fraction

import numpy as np

from gramfit_kernels import sampling


def test_a_row_is_taken_whenever_its_stratum_s_rates_pass_the_next_due():
    strata = np.random.default_rng(0).integers(0, 4, 2000, dtype=np.int32)
    rates, due = np.array([1, 3 / 8, 5 / 256, 0]), np.array([1 / 2, 1, 1 / 64, 1 / 4])
    expected, seen = [], [0] * 4
    for row, s in enumerate(strata):
        seen[s] += 1
        totals = [count * Fraction(rates[s]) - Fraction(due[s]) for count in (seen[s] - 1, seen[s])]
        expected += [row] * (math.floor(totals[1]) - math.floor(totals[0]))
    taken = np.empty(2000, np.int32)
    assert taken[: sampling.take_systematically(strata, rates, due, taken)].tolist() == expected
