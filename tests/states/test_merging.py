import copy
import pickle

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gramfit
from gramfit import Accumulator
from gramfit.base import limits
from gramfit.errors import DataError, FormulaError, LimitError, SourceError, StateError
from gramfit.sums.table import Table
from tests.exact import Product, exact_fit, exact_gram
from tests.states.rows import FORMULA, assert_fits, columns_of, table

batches = st.builds(
    table,
    seed=st.integers(0, 2**32),
    n=st.sampled_from([0, 1, 2, 7, 40]),
    centre=st.sampled_from([0.0, 1.0, -3e4, 1.7e9, 1.7e9 + 5]),
    levels=st.sampled_from(["a", "ab", "cb", "dca", "e"]),
)


def accumulate(*tables, formula=FORMULA, **options):
    accumulator = Accumulator(formula, **options)
    for rows in tables:
        accumulator.update(rows)
    return accumulator


def bits(accumulator):
    return pickle.dumps(accumulator)


@given(st.lists(batches, max_size=5), st.booleans(), st.randoms(use_true_random=False))
def test_any_split_merged_in_any_tree_gives_the_exact_fit(tables, weighted, random):
    tables = [table(0, 12, centre=1.7e9), *tables]
    states = [accumulate(rows, weights="w" if weighted else None) for rows in tables]
    while len(states) > 1:
        random.shuffle(states)
        states.append(states.pop() + states.pop())
    assert_fits(states[0].solve(), *tables, weighted=weighted, digits=9)


@given(batches, batches, batches)
def test_merging_is_associative_and_commutative(a, b, c):
    a = pa.concat_tables([a, table(1, 3)])
    rows = pa.concat_tables([a, b, c])
    exact = np.array(exact_gram(columns_of(rows)), float)
    norms = np.sqrt(exact.diagonal())
    x, y, z = map(accumulate, (a, b, c))
    for merged in ((x + y) + z, x + (y + z), z + (y + x), sum([y, z, x]), accumulate(a, b, c)):
        assert merged.n == len(rows)
        assert np.all(np.abs(merged.gram() - exact) <= 1e-15 * np.outer(norms, norms))


@given(st.lists(st.sampled_from([0.0, 3.0, 40.0, 2e3]), min_size=1, max_size=4))
def test_powers_about_unlike_centres_merge(offsets):
    tables = [table(seed, 30, centre=1e6 + offset) for seed, offset in enumerate(offsets)]
    states = (accumulate(rows, formula="y ~ x + I(x^2) + x:z") for rows in tables)
    fit, rows = gramfit.merge(states).solve(), pa.concat_tables(tables)
    one, x, z, *_ = columns_of(rows)
    exact = exact_fit([one, x, Product([x, x]), Product([x, z])], rows["y"].to_numpy())
    assert exact.digits(fit.coef) >= max(fit.digits, 11)


ROWLESS = {
    "never updated": [],
    "an empty table": [table(0, 0)],
    "null types": [pa.table({name: pa.nulls(0) for name in "xzgy"})],
    "other kinds": [pa.table({name: pa.array([], pa.float64()) for name in "xzgy"})],
}


@pytest.mark.parametrize("tables", ROWLESS.values(), ids=ROWLESS)
def test_a_state_without_rows_is_the_exact_identity(tables, tmp_path):
    full, fresh = accumulate(table(1, centre=1e9)), accumulate(*tables)
    fresh.save(tmp_path / "empty")
    for empty in (fresh, gramfit.load(tmp_path / "empty")):
        assert (empty.n, empty.names) == (0, ())
        assert bits(empty + full) == bits(full + empty) == bits(full - empty) == bits(full)
        with pytest.raises(DataError, match="no rows"):
            empty.solve()
        assert bits(empty.update(table(1, centre=1e9))) == bits(full)


def test_rows_that_are_all_null_are_counted_and_decide_no_kind():
    nulls = pa.table({name: pa.nulls(5) for name in "xzgy"})
    for state in (accumulate(nulls, table(1)), accumulate(table(1)) + accumulate(nulls)):
        assert state.dropped == 5
        assert_fits(state.solve(), table(1))


@pytest.mark.parametrize("tables", [[], [table(1)]], ids=["empty", "with rows"])
@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"formula": "y ~ x + g"}, "formula"),
        ({"where": "x > 0"}, "where"),
        ({"weights": "w"}, "weights"),
        ({"by": "w"}, "by"),
        ({"cluster": "w"}, "cluster"),
        ({"folds": 3}, "folds"),
        ({"per_file": True}, "per_file"),
    ],
)
def test_states_that_mean_different_things_are_refused_by_name(tables, options, named):
    ours, theirs = accumulate(*tables), accumulate(*tables, **options)
    for combine in (lambda: ours + theirs, lambda: theirs - ours):
        with pytest.raises(StateError, match=f"differ in their {named}:"):
            combine()


def test_knots_and_kinds_of_weight_must_agree_but_spelling_need_not():
    def spline(knot, **options):
        formula = f"y ~ bs(x, knots=[{knot}], domain=[-9, 9])"
        return accumulate(table(1), formula=formula, weights="w", **options)

    with pytest.raises(StateError, match="formula"):
        spline(0) + spline(1)
    with pytest.raises(StateError, match="weight_kind"):
        spline(0) + spline(0, weight_kind="frequency")
    spelt = Accumulator("y~log( w )", where="x>0") + Accumulator("y ~ log(w)", where="x > 0")
    assert spelt.n == 0


def test_only_update_changes_a_state_and_nothing_changes_a_fit():
    a, b = accumulate(table(1)), accumulate(table(2, centre=1e6, levels="cd"))
    before, fit, copied = (bits(a), bits(b)), a.solve(), copy.copy(a)
    for derived in (a + b, b + a, gramfit.merge([a]), sum([a]), a + b - a, copy.deepcopy(b)):
        derived.update(table(3))
    assert (bits(a), bits(b)) == before
    assert a.update(table(4, levels="ae")) is a
    assert_fits(fit, table(1))
    assert bits(copied) == before[0]


@pytest.mark.parametrize("failure", [KeyboardInterrupt, RuntimeError])
def test_an_update_that_fails_changes_nothing(failure, monkeypatch):
    def stream():
        yield table(2, levels="de")
        raise failure

    def add_then_fail(self, *arguments):
        add(self, *arguments)
        if self.width:
            raise failure

    state, add = accumulate(table(1)), Table.add
    before = bits(state)
    with pytest.raises(failure):
        state.update(stream(), id="b")
    monkeypatch.setattr(Table, "add", add_then_fail)  # Halfway through the merge.
    with pytest.raises(failure):
        state.update(table(2), id="b")
    assert bits(state) == before


def test_mistakes_are_named_at_once():
    with pytest.raises(FormulaError):
        Accumulator("y ~ x +")
    with pytest.raises(FormulaError):
        Accumulator("y ~ x", where="x >")
    with pytest.raises(SourceError, match="no column 'z'"):
        accumulate(table(1), table(2).drop_columns("z"))
    with pytest.raises(StateError, match="no states"):
        gramfit.merge([])
    with pytest.raises(StateError, match="Load saved ones"):
        gramfit.merge(["a.state"])


def groups(start, stop):
    random = np.random.default_rng(start)
    x, y = random.normal(size=(2, stop - start))
    return pa.table({"k": np.arange(start, stop), "x": x, "y": y})


def test_a_small_update_does_not_copy_a_large_state(monkeypatch):
    tables = [groups(0, 50_000), *(groups(49_990 + i, 50_010 + i) for i in range(30))]
    state, copied, plain = accumulate(tables[0], formula="y ~ x", by="k"), [], Table.copy
    monkeypatch.setattr(Table, "copy", lambda self: copied.append(self.size) or plain(self))
    for rows in tables[1:]:
        state.update(rows)
    assert max(copied) < 100
    rows = pa.concat_tables(tables)
    exact = exact_gram([np.ones(len(rows)), rows["x"].to_numpy()])
    assert state.gram() == pytest.approx(np.array(exact, float), rel=1e-15)
    assert "50,039 of k" in state.describe()


def test_the_update_that_passes_a_limit_is_the_one_refused(monkeypatch):
    monkeypatch.setattr(limits, "GROUPS", 50_005)
    state = accumulate(groups(0, 50_000), groups(0, 10), formula="y ~ x", by="k")
    with pytest.raises(LimitError):
        state.update(groups(50_000, 50_010))
    assert state.gram()[0, 0] == state.n == 50_010


def test_folds_merge_and_solve_as_one(tmp_path):
    tables = [table(1, 2), table(2), table(3, centre=50.0)]
    gramfit.merge(accumulate(rows, folds=5) for rows in tables).save(tmp_path / "state")
    assert_fits(gramfit.load(tmp_path / "state").solve(), *tables)
