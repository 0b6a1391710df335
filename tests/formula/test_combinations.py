"""Labels that combine: `a^b`, and what may be crossed after the bar."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import gramfit
from gramfit.errors import DataError, FormulaError
from gramfit.formula import parse_formula, parse_labels, unparse, with_carets_as_powers

RNG = np.random.default_rng(0)
A, B, X = RNG.integers(1, 4, 200), RNG.integers(0, 4, 200), RNG.normal(size=200)
DATA = {"a": A, "b": B, "temp": B + 0.5, "x": X, "y": X + A * B + RNG.normal(size=200)}


def slope_within(groups):
    x, y = (v - np.array([v[groups == g].mean() for g in groups]) for v in (X, DATA["y"]))
    return x @ y / (x @ x)


@pytest.mark.parametrize(
    ("text", "labels", "in_version_1"),
    [
        ("a^b", ["a", "b"], "a**b"),
        ("a ^ b^`c^d`:e", ["a", "b", "`c^d`", "e"], "a ** b**`c^d`:e"),
        ("a^hour(t)", ["a", "hour(t)"], "a**hour(t)"),
        ("a^b // 10", ["a", "b // 10"], "a**b // 10"),
        ("(a // 10)^(b > 0)", ["a // 10", "b > 0"], "(a // 10)**(b > 0)"),
        ("a**b", ["a**b"], None),
        ("a^2", ["a**2"], None),
        ("a // 10^b", ["a // 10**b"], None),
        ("I(a^b)", ["I(a**b)"], None),
        ("a == '^'", ['a == "^"'], None),
    ],
)
def test_a_caret_between_columns_combines_labels(text, labels, in_version_1):
    assert list(map(unparse, parse_labels(text))) == labels
    assert with_carets_as_powers(text) == (in_version_1 or text)


def test_a_caret_in_brackets_is_refused_as_ambiguous():
    with pytest.raises(FormulaError, match="no brackets"):
        parse_labels("(a^b)")


def test_a_caret_combines_after_the_bar_and_crosses_before_it():
    assert parse_formula("y ~ x | a^b^c + d") == parse_formula("y ~ x | a:b:c + d")
    assert parse_formula("y ~ x | (a + b)^2") == parse_formula("y ~ x | a + b + a:b")
    with pytest.raises(FormulaError, match="power"):
        parse_formula("y ~ a^b | c")


def test_a_caret_gives_one_cluster_group_or_effect_for_each_pair():
    pairs = {**DATA, "pair": 10 * A + B}
    clustered = (gramfit.fit("y ~ x", pairs, cluster=c).se for c in ("a^b", "pair"))
    np.testing.assert_allclose(*clustered, rtol=1e-12)
    assert len(gramfit.fit_many("y ~ x", DATA, by="a^b")) == 12
    assert gramfit.fit("y ~ x | a^b", DATA)["x"] == pytest.approx(slope_within(pairs["pair"]))


@pytest.mark.parametrize("form", ["floats", "decimals", "csv"])
@pytest.mark.parametrize("absorbed", ["a + a:temp", "temp^a", "a*temp"])
def test_fractions_crossed_after_the_bar_are_refused(absorbed, form, tmp_path):
    source = pa.table(DATA)
    if form == "decimals":
        source = pa.table({**DATA, "temp": list(map(Decimal, DATA["temp"]))})
    if form == "csv":
        pyarrow.csv.write_csv(source, source := tmp_path / "rows.csv")
    with pytest.raises(DataError, match=r"temp is \d.5.* slopes.*C\(temp\)"):
        gramfit.fit(f"y ~ x | {absorbed}", source)


@pytest.mark.parametrize(
    ("absorbed", "groups"),
    [("a:C(temp)", 10 * A + B), ("a:floor(temp)", 10 * A + B), ("temp", B)],
)
def test_levels_that_are_meant_are_absorbed(absorbed, groups):
    assert gramfit.fit(f"y ~ x | {absorbed}", DATA)["x"] == pytest.approx(slope_within(groups))


def test_a_fraction_in_a_row_that_is_left_out_is_harmless():
    data = {**DATA, "temp": np.where(B == 3, 0.5, B)}
    assert gramfit.fit("y ~ x | a:temp", data, where="b < 3").n == np.count_nonzero(B < 3)
