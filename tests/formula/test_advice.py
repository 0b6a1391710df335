"""A refusal names what the user most likely meant."""

import numpy as np
import pytest

import gramfit
from gramfit.errors import FormulaError, StateError

ROWS = {
    "y": np.array([1.0, 3.0, 2.0, 5.0]),
    "x": np.array([1.0, 2.0, 3.0, 4.0]),
    "st": np.array([0, 0, 1, 1]),
    "year": np.array([0, 1, 0, 1]),
}


@pytest.mark.parametrize(
    ("typed", "listed"),
    [("st+year", '["st", "year"]'), ("st + year:I(x + 1)", '["st", "year:I(x + 1)"]')],
)
def test_a_sum_of_clusters_is_first_offered_two_way_clustering(typed, listed):
    with pytest.raises(FormulaError) as refusal:
        gramfit.fit("y ~ x", ROWS, cluster=typed)
    assert str(refusal.value).startswith(f"For two-way clustering, write cluster={listed}.")


def test_a_sum_of_groups_is_not_offered_clusters():
    with pytest.raises(FormulaError, match=r"^Write a:b to combine labels"):
        gramfit.fit_many("y ~ x", ROWS, by="st+year")


@pytest.mark.parametrize(("formula", "where"), [("y ~ log(x)", None), ("y ~ x", "log(x) >= 0")])
def test_merging_a_users_function_with_the_built_in_one_names_it(formula, where):
    own = gramfit.Accumulator(formula, where=where, functions={"log": np.log10}).update(ROWS)
    built_in = gramfit.Accumulator(formula, where=where).update(ROWS)
    for first, second in [(own, built_in), (built_in, own)]:
        with pytest.raises(StateError, match=r"your own log\(\).*built-in"):
            first + second
