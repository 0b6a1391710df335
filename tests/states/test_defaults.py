"""A state remembers how its text was read and how its fit was solved."""

import numpy as np
import pytest
from sklearn import linear_model

import gramfit
from gramfit import Accumulator, update_state
from gramfit.errors import SourceError, StateError
from tests.states.rows import FORMULA, assert_fits, columns_of, table


def export(path, start, gap="-999", delimiter=","):
    """Ten rows of y = 2x, and one gap."""
    rows = [("x", "y"), *((x, 2 * x) for x in range(start, start + 10)), (1, gap)]
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"{x}{delimiter}{y}\n" for x, y in rows))
    return path


def assert_is_the_line(state, n):
    assert state.n == n
    assert state.solve().coef == pytest.approx([0, 2], abs=1e-12)


@pytest.mark.parametrize("missing", [-999, "-999", {-999, -1}, [np.int64(-999)]], ids=repr)
@pytest.mark.parametrize("start", ["update_state", "update", "fit"])
def test_text_options_last_from_one_update_to_the_next(start, missing, tmp_path):
    path, first, csv = tmp_path / "s", export(tmp_path / "d" / "a.csv", 0), {"missing": missing}
    if start == "update_state":
        update_state(path, first, formula="y ~ x", csv=csv)
    elif start == "update":
        Accumulator("y ~ x").update(first, csv=csv).save(path)
    else:
        gramfit.fit("y ~ x", first, csv=csv, save=path)
    export(tmp_path / "d" / "b.csv", 10)
    assert_is_the_line(gramfit.load(path).update(tmp_path / "d").update({"x": [1], "y": [2]}), 21)
    assert_is_the_line(update_state(path, tmp_path / "d"), 20)


def test_a_call_overrides_one_option_and_none_forgets_it(tmp_path):
    state = Accumulator("y ~ x")
    state.update(
        export(tmp_path / "a.csv", 0, delimiter=";"), csv={"missing": -9, "delimiter": ";"}
    )
    state = Accumulator("y ~ x") + state - state
    state.update(export(tmp_path / "b.csv", 10, "-9", "|"), csv={"delimiter": "|"})
    assert_is_the_line(state, 10)
    assert state.update(export(tmp_path / "c.csv", 20, "-9", "|"), csv={"missing": None}).n == 21


def test_states_read_under_unlike_options_merge_and_the_first_ones_last(tmp_path):
    a, b = (
        Accumulator("y ~ x").update(
            export(tmp_path / f"{gap}.csv", -gap, gap), csv={"missing": gap}
        )
        for gap in (-900, -800)
    )
    assert_is_the_line((a + b).update(export(tmp_path / "c.csv", 0, -900)), 30)


def test_a_misspelt_option_is_not_remembered():
    state = Accumulator(FORMULA)
    with pytest.raises(SourceError, match="no csv option 'mising'"):
        state.update(table(1), csv={"mising": -999})
    assert "mising" not in state.describe()


@pytest.mark.parametrize("save", [gramfit.fit, gramfit.fit_many])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [("Ridge", {"alpha": 1e-05}), ("Lasso", {"alpha": 0.5}), ("ElasticNet", {"l1_ratio": 0.2})],
)
def test_a_saved_fit_is_solved_with_its_penalty(name, arguments, save, tmp_path):
    rows, arguments = table(1), {"alpha": 0.3} | arguments
    save(FORMULA, rows, penalty=getattr(gramfit, name)(**arguments), save=tmp_path / "s")
    peer = getattr(linear_model, name)(**arguments, tol=1e-14)
    peer.fit(np.column_stack(columns_of(rows)[1:]), rows["y"].to_numpy())
    state = Accumulator(FORMULA) + gramfit.load(tmp_path / "s")
    for coef in (state.solve().coef, state.solve_many().coef[0]):
        assert coef == pytest.approx([peer.intercept_, *peer.coef_], abs=1e-10)
    assert name in state.describe()
    assert_fits(state.solve(penalty=None), rows)


def test_robust_errors_are_never_exchanged_for_classical_ones_unasked(tmp_path):
    gramfit.fit(FORMULA, table(1), se="HC1", save=tmp_path / "s")
    state = gramfit.load(tmp_path / "s")
    for solve in (state.solve, state.solve_many):
        with pytest.raises(StateError, match=r'had HC1 errors.*se="classical"'):
            solve()
    assert_fits(state.solve(se="classical"), table(1))
    assert state.solve(penalty=gramfit.Ridge(1)).penalty == gramfit.Ridge(1)


@pytest.mark.parametrize("se", ["classical", "clustered"])
def test_a_fit_with_clusters_keeps_its_kind_of_error(se, tmp_path):
    fit = gramfit.fit("y ~ x", table(1), cluster="g", se=se, save=tmp_path / "s")
    assert gramfit.load(tmp_path / "s").solve().se_kind == fit.se_kind
    assert (fit.se_kind == "classical") == (se == "classical")


def test_fits_with_unlike_penalties_merge_but_must_be_told_which(tmp_path):
    for seed, penalty in enumerate([gramfit.Lasso(0.5), None]):
        gramfit.fit(FORMULA, table(seed), penalty=penalty, save=tmp_path / str(seed))
    state = gramfit.merge(gramfit.load(tmp_path / name) for name in "01")
    with pytest.raises(StateError, match=r"Lasso\(alpha=0\.5\) and None"):
        state.solve()
    assert_fits(state.solve(penalty=None), table(0), table(1))


def test_predictions_read_text_as_the_state_did(tmp_path):
    (path := tmp_path / "a.csv").write_text("x,y\n0,0\n1,2\n2,4\n-999,1\n")
    fit = Accumulator("y ~ x").update(path, csv={"missing": -999}).solve()
    assert fit.predict(path) == pytest.approx([0, 2, 4, np.nan], abs=1e-12, nan_ok=True)
    assert fit.predict(path, csv={"missing": -1})[3] == pytest.approx(-1998)
