import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gramfit import Accumulator
from gramfit.errors import StateError
from tests.exact import exact_fit
from tests.states.rows import FORMULA, assert_fits, table


def of(rows, formula=FORMULA, **options):
    return Accumulator(formula, **options).update(rows)


def outlier(**values):
    return pa.table({**table(9, 1).to_pydict(), **{k: [v] for k, v in values.items()}})


@given(st.sampled_from([0.0, 1e3, 1.7e9]), st.sampled_from([0.0, 10.0, 1e6]), st.booleans())
def test_subtraction_undoes_addition(centre, gap, weighted):
    kept, gone = table(1, centre=centre), table(2, 500, centre + gap, levels="cde")
    a, b = (of(rows, weights="w" if weighted else None) for rows in (kept, gone))
    rest = b + a - b
    assert rest.names == a.names  # The levels that only `b` had are gone.
    assert_fits(rest.solve(), kept, weighted=weighted, digits=11)
    assert (rest - a).n == 0


@pytest.mark.parametrize("column", ["x", "y"])
@pytest.mark.parametrize("size", [1e6, 1e9, 1e11])
def test_digits_account_for_what_was_cancelled(column, size):
    kept, wild = table(1, 1000), outlier(**{column: size * np.pi})
    rest = of(pa.concat_tables([wild, kept])) - of(wild)
    assert_fits(rest.solve(), kept, digits=6)


@pytest.mark.parametrize("size", [1e16, 1e37])
@pytest.mark.parametrize(("column", "named"), [("x", "x"), ("y", "y"), ("w", "the weights")])
def test_a_cancelled_column_is_refused_by_name(column, named, size):
    wild = of(outlier(**{column: size**2 if column == "w" else size}), weights="w")
    with pytest.raises(StateError, match=f"correct digits of {named}:.*per_file=True"):
        of(table(1), weights="w") + wild - wild


def test_the_fast_kernels_rounding_counts_too():
    def rows(seed, n, scale):
        values = np.random.default_rng(seed).normal(size=(16, n)) * scale
        return pa.table(dict(zip("abcdefghijklmnoy", values, strict=True)))

    kept, gone = rows(1, 1000, 1.0), rows(2, 131_072, 1e6)
    both = of(pa.concat_tables([gone, kept]), "y ~ .")
    with pytest.raises(StateError, match="correct digits"):
        both - of(gone.take(np.arange(len(gone))[::-1]), "y ~ .")


def test_a_cancelled_difference_of_columns_is_not_called_aliased():
    x, noise, y = np.random.default_rng(0).normal(size=(3, 200))
    kept = pa.table({"x": x, "z": x + 1e-6 * noise, "y": y})
    exact = exact_fit([np.ones(200), x, kept["z"].to_numpy()], y)
    a, wild = of(kept, "y ~ x + z"), of({"x": [1e10], "z": [-1e10], "y": [0.0]}, "y ~ x + z")
    assert exact.digits(a.solve().coef) > 12
    with pytest.raises(StateError, match="cannot tell whether"):
        (a + wild - wild).solve()
    assert (a + wild - wild).solve("y ~ x").n == 200


def test_a_cancelled_group_is_not_called_aliased():
    x, y = np.random.default_rng(0).normal(size=(2, 200))
    kept = {"x": x * np.repeat([1, 1e-7], 100), "y": y, "k": np.repeat([0, 1], 100)}
    a, wild = (of(rows, "y ~ x", by="k") for rows in (kept, {"x": [1e10], "y": [0.0], "k": [1]}))
    assert a.solve_many()[1].aliased == ()
    with pytest.warns(RuntimeWarning, match="cannot tell whether"):
        assert (a + wild - wild).solve_many()[0].aliased == ()


def test_a_column_that_is_truly_aliased_or_constant_still_is():
    def rows(seed):
        x, y = np.random.default_rng(seed).integers(0, 99, size=(2, 50))
        return of({"x": x, "twice": 2 * x, "five": np.full(50, 5.0), "y": y}, "y ~ .")

    assert (rows(1) + rows(2) - rows(2)).solve().aliased == ("twice", "five")


@pytest.mark.parametrize(
    "stranger",
    [
        pytest.param(table(2, 61), id="more rows"),
        pytest.param(table(2, 3, levels="q"), id="another level"),
        pytest.param(table(2, 3, centre=50.0), id="out of range"),
        pytest.param(table(1).set_column(0, "x", [np.zeros(60)]), id="as many other rows"),
        pytest.param(pa.table({name: pa.nulls(1) for name in "xzgy"}), id="rows left out"),
    ],
)
def test_rows_that_were_never_added_are_refused(stranger):
    with pytest.raises(StateError, match="never counted"):
        of(table(1)) - of(stranger)


@pytest.mark.parametrize(("left", "others"), [(0, [0, 1]), (2024, [2022, 2023]), (7, [-3, 10**6])])
@pytest.mark.parametrize("formula", ["y ~ x + k", "y ~ x * k"])
def test_an_integer_column_that_has_become_constant_is_aliased(left, others, formula):
    x, y = np.random.default_rng(0).normal(size=(2, 333))
    rows = pa.table({"x": x, "y": y, "k": [left] * 111 + others * 111})
    fit = (of(rows, formula) - of(rows[111:], formula)).solve()
    assert fit.aliased == fit.names[2:]
    assert exact_fit([np.ones(111), x[:111]], y[:111]).digits(fit.coef[:2]) > 12
