"""A column's ends, moments and counts by bin, against sorting and fractions."""

from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

from gramfit_kernels import summaries
from gramfit_kernels.summaries import BIAS, EXPONENTS, LIMB, LIMBS, SUM_LIMBS
from tests.kernels.operands import exact

VALUES = np.append(np.random.default_rng(0).normal(size=300) * 50, [0, 5e-324, -1e-310, -1.7e308])


def bin_of(value, shift):
    """The bits of a float's magnitude sort as it does; negative floats count down from -1."""
    rank = int(np.abs(value).view(np.int64))
    return (-1 - rank if np.signbit(value) else rank) // 2**shift


def find_ends(values):
    ends = np.empty(2)
    summaries.find_ends(values.view(np.int64), ends.view(np.int64))
    return ends.tolist()


@pytest.mark.parametrize("values", [VALUES, -abs(VALUES[:99]), VALUES[:1], np.array([np.inf, 1])])
def test_the_ends_are_the_least_and_the_greatest(values):
    assert find_ends(values) == [min(values), max(values)]


def test_a_nan_shows_at_an_end():
    assert np.isnan(find_ends(np.array([-np.inf, np.nan, np.inf]))).any()


def add_moments(*batches):
    """The sum of the values, and of their squares."""
    limbs, floating = np.zeros((EXPONENTS, LIMBS), np.int64), batches[0].dtype == float
    for values in batches:
        summaries.add_moments(values.view(np.int64), floating, limbs)
    total = squares = 0
    for e in np.flatnonzero(limbs.any(axis=1)).tolist():
        row, unit = limbs[e].tolist(), Fraction(2) ** (e - BIAS) if floating else 1
        total += unit * sum(limb << LIMB * i for i, limb in enumerate(row[:SUM_LIMBS]))
        squares += unit**2 * sum(limb << LIMB * i for i, limb in enumerate(row[SUM_LIMBS:]))
    return total, squares


@pytest.mark.parametrize("values", [VALUES, np.array([-(2**63), 2**63 - 1, -1, 0, 3**39])])
def test_moments_have_no_rounding(values):
    assert add_moments(values[:2], values[2:]) == (sum(exact(values)), sum(exact(values) ** 2))


def test_many_large_values_overflow_no_limb():
    rows, value = 600_000, 2**63 - 1
    assert add_moments(np.full(rows, value)) == (rows * value, rows * value**2)


def count_bins(values, shift, slots):
    """The count of each bin that found a slot, and the places of the values left over."""
    keys, counts, left = np.zeros(slots, np.int64), np.zeros(slots), np.empty(len(values), np.int64)
    listed = summaries.count_bins(values.view(np.int64), shift, keys, counts, left)
    return dict(zip(keys[counts > 0] >> shift, counts[counts > 0], strict=True)), left[:listed]


@pytest.mark.parametrize(("shift", "slots"), [(52, 4096), (50, 16), (0, 64)])
def test_a_bin_is_counted_whole_or_left_whole(shift, slots):
    counted, left = count_bins(VALUES, shift, slots)
    bins = [bin_of(value, shift) for value in VALUES]
    assert counted == Counter(own for own in bins if own in counted)
    assert left.tolist() == [place for place, own in enumerate(bins) if own not in counted]
    assert len(counted) >= min(slots, len(set(bins))) * 0.9


def select_bins(values, shift, bins):
    sieve, places = np.zeros(8, bool), np.empty(len(values), np.int64)
    sieve[bins % 8] = True
    return places[: summaries.select_bins(values.view(np.int64), shift, bins, sieve, places)]


@pytest.mark.parametrize("count", [1, 2, 11])
def test_the_values_selected_are_those_in_the_bins(count):
    bins = [bin_of(value, 49) for value in VALUES]
    expected = [place for place, own in enumerate(bins) if own in bins[:count]]
    assert select_bins(VALUES, 49, np.unique(bins[:count])).tolist() == expected
