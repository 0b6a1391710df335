"""`fit.digits` answers for robust errors too."""

import numpy as np
import pytest

import gramfit
from tests.inference.sandwiches import dummies, exact_sandwich, panel


@pytest.mark.parametrize(("quiet", "fewest"), [(1, 13), (1e-5, 3)])
def test_a_variance_far_below_the_others_has_no_more_digits_than_claimed(quiet, fewest):
    rows = panel(120)
    rows["y"] *= np.where(rows.kind == "a", quiet, 1)
    fit = gramfit.fit("y ~ kind", rows, se="HC0")
    exact = exact_sandwich([np.ones(120), *dummies(rows.kind)[1:]], rows.y)
    assert fit.digits >= fewest
    assert fit.se == pytest.approx(exact, rel=10**-fit.digits, abs=0)
