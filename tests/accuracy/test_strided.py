"""The columns of a C-ordered matrix are summed where they lie."""

import numpy as np
import pytest

import gramfit
from gramfit.sources.interleaved import Interleaved
from tests.exact import exact_fit

MATRIX = np.random.default_rng(0).normal(5, 1, (20_006, 11))
MATRIX[:, 0] += MATRIX[:, 1:] @ np.arange(1, 11)


def columns_of(matrix):
    return {"y": matrix[:, 0].copy(), **{f"x{j}": x for j, x in enumerate(matrix.T[1:])}}


@pytest.mark.parametrize("rows", [2_563, 10_003], ids=["exact", "fast"])
@pytest.mark.parametrize(
    "view",
    [np.s_[:, :], np.s_[:, :9], np.s_[::2, :6], np.s_[:, :3], np.s_[:, ::2], np.s_[:, ::-1]],
    ids=["whole", "eight", "half the rows", "two", "half the columns", "reversed"],
)
def test_any_view_of_a_matrix_is_fitted_without_a_copy(view, rows, monkeypatch):
    monkeypatch.delattr(Interleaved, "gather")
    matrix = MATRIX[view][:rows]
    fit = gramfit.fit("y ~ .", columns_of(matrix))
    truth = exact_fit([np.ones(rows, int), *matrix.T[1:]], matrix[:, 0])
    assert 12 <= fit.digits <= truth.digits(fit.coef)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x3 + x0 + x1 + x2 + x4 + x5 + n", {}),
        ("x9 ~ x0 * x1 + x2 + x3 + fourier(x4, 2, period=3)", {}),
        ("y ~ . - n", {}),
        ("y ~ .", {"se": "HC3"}),
        ("y ~ .", {"where": "x1 > 5"}),
        ("y ~ x0 + x1 + x2 + x3 | n", {"weights": "x9"}),
        ("x0 ~ x1 + x2 + x3 + x4", {"family": "gamma"}),
    ],
)
@pytest.mark.parametrize("hole", [5.0, np.nan])
def test_the_order_in_memory_changes_no_bit(formula, options, hole):
    matrix = MATRIX.copy()
    matrix[9_001, 3] = hole
    levels = {"n": np.arange(len(matrix), dtype=np.int16) % 7}
    by_rows, by_columns = (
        gramfit.fit(formula, columns_of(each) | levels, **options)
        for each in (matrix, np.asfortranarray(matrix))
    )
    assert by_rows.dropped == by_columns.dropped
    assert np.array_equal([by_rows.coef, by_rows.se], [by_columns.coef, by_columns.se])
    assert np.array_equal(
        *(fit._estimates.solution.sums.stats.values for fit in (by_rows, by_columns))
    )
