"""Centres lie near the median of a batch, or the mean of two, and move only when they must."""

import numpy as np
import pytest

from gramfit_kernels import centres
from gramfit_kernels.columns import LINEAR, POWERED, UNCENTRED, WEIGHT
from tests.kernels.operands import ALL_ROWS, assert_within, exact, inputs_for, triangle

# The median is 0, and the quartiles are 16 apart, so that a centre is a multiple of 2.
STEPS = np.random.default_rng(0).permutation(np.arange(-15.0, 16))


def choose(values, old, role=LINEAR, exactly=False, rows=ALL_ROWS):
    scratch, new = (np.empty((2, centres.SAMPLE)), np.empty(centres.SAMPLE, np.int32)), np.empty(2)
    inputs, before = inputs_for(values, roles=role), np.array([0.0, old])
    changed = centres.choose(inputs, len(values), rows, exactly, before, new, *scratch)
    assert changed == (new[1] != old)
    return new[1]


@pytest.mark.parametrize(
    ("median", "old", "role", "exactly", "expected"),
    [
        (1000.7, 0, LINEAR, False, 1000),
        (-1001.3, 0, LINEAR, True, -1002),
        (1000, 976, LINEAR, False, 976),  # 1.5 times the quartiles' distance away.
        (1000, 975, LINEAR, False, 1000),
        (1000, 872, LINEAR, True, 872),  # 8 times.
        (1000, 871, LINEAR, True, 1000),
        (1000, 988, POWERED, True, 988),  # 0.75 times.
        (1000, 987, POWERED, True, 1000),
        (100, 0, LINEAR, True, 0),
        (1000, 0, UNCENTRED, False, 0),
        (1000, 0, WEIGHT, False, 0),
        (np.inf, 5, LINEAR, False, 5),
    ],
)
def test_a_centre_moves_to_the_rounded_median_when_far(median, old, role, exactly, expected):
    assert choose(median + STEPS, old, role, exactly) == expected


def test_wild_rows_and_rows_left_out_do_not_move_a_centre():
    values = np.append(np.zeros(99), np.where(STEPS > 10, 1e30, 1000 + STEPS))
    assert choose(values, 0, rows=np.int32(range(99, 130))) == 1000


def test_a_constant_column_is_its_own_centre():
    assert choose(np.full(5000, 0.1), 0) == 0.1


def test_a_sample_spans_a_sorted_column():
    assert abs(choose(1e6 + np.arange(3100.0), 0) - (1e6 + 1550)) <= 50 + 64  # Stretch and grid.


def share(a, a_centre, b, b_centre, powered):
    sums = [np.array([len(z), z.sum(), z @ z]) for z in (a - a_centre, b - b_centre)]
    shared, slots, is_powered = np.array([0, a_centre]), np.int32([1]), np.array([False, powered])
    centres.choose_common(*sums, np.array([0, b_centre]), triangle(2)[1], slots, is_powered, shared)
    return shared[1]


@pytest.mark.parametrize("powered", [False, True])
@pytest.mark.parametrize("deviations", [0.4, -0.6, 15, 17, -1000])
def test_a_shared_centre_moves_to_the_mean_of_both_when_far(deviations, powered):
    a, b = 5000 + STEPS, 5100 + STEPS[:10]
    both = exact(np.append(a, b))
    mean = both.sum() / len(both)
    deviation = float(((both - mean) ** 2).sum() / len(both)) ** 0.5
    old = float(mean) + deviations * deviation
    found = share(a, old, b, 5090.0, powered)
    if abs(deviations) > (0.5 if powered else 16):
        assert_within(deviation / 16, found, mean)
    else:
        assert found == old
