"""Predictions are right, to the last digits, for every kind of model and source."""

from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import statsmodels.formula.api as smf

import gramfit
from tests.exact import Product, exact_fit


def rows(n, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": rng.uniform(0.5, 3, n),
            "z": rng.normal(size=n),
            "g": rng.choice(["a", "b", "c"], n),
            "firm": rng.integers(0, 12, n),
            "w": rng.integers(1, 5, n),
        }
    )
    noise = rng.normal(size=(2, n)) * frame.x.to_numpy()
    return frame.assign(y=np.sin(frame.x) + frame.z + frame.firm + noise[0], v=noise[1])


OLD, NEW = rows(400, 1), rows(60, 2)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("y ~ 1", None),
        ("y ~ 0 + x", None),
        ("y ~ x:z", None),
        ("log(x) ~ z * g", "np.log(x) ~ z * g"),
        ("y ~ 0 + g + x:g", None),
        ("y ~ poly(x, 3)", "y ~ x + I(x**2) + I(x**3)"),
        ("y ~ chebyshev(x, 2, domain=[0, 3])", "y ~ x + I(x**2)"),
        ("y ~ legendre(x, 2, domain=[0, 3]) * g", "y ~ (x + I(x**2)) * g"),
        ("y ~ fourier(x, 1) + z", "y ~ np.cos(x) + np.sin(x) + z"),
        (
            "y ~ bs(x, knots=[1, 2], domain=[0, 3]) + g",
            "y ~ bs(x, knots=[1, 2], lower_bound=0, upper_bound=3) + g",
        ),
    ],
)
def test_values_and_intervals_match_statsmodels(ours, theirs):
    expected = smf.ols(theirs or ours, OLD).fit().get_prediction(NEW).summary_frame(alpha=0.1)
    fit, new = gramfit.fit(ours, OLD), NEW.drop(columns="y")
    assert fit.predict(new) == pytest.approx(expected["mean"], rel=1e-9)
    for interval, prefix in (("confidence", "mean"), ("prediction", "obs")):
        table = fit.predict_table(new, interval=interval, level=0.9)
        assert table["low"].to_numpy() == pytest.approx(expected[f"{prefix}_ci_lower"], rel=1e-9)
        assert table["high"].to_numpy() == pytest.approx(expected[f"{prefix}_ci_upper"], rel=1e-9)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"se": "HC3"}, {"cov_type": "HC3"}),
        ({"cluster": "firm"}, {"cov_type": "cluster", "cov_kwds": {"groups": OLD.firm}}),
    ],
)
def test_weighted_and_robust_intervals_match_statsmodels(ours, theirs):
    model = smf.wls("y ~ x + g", OLD, weights=OLD.w).fit(use_t=True, **theirs)
    expected = model.get_prediction(NEW, weights=NEW.w.to_numpy())
    if "cluster" in ours:
        expected.dist_args = (11,)  # Its predictions forget the G − 1 of its own tests.
    fit = gramfit.fit("y ~ x + g", OLD, weights="w", **ours)
    for interval in ("confidence", "prediction"):
        table = fit.predict_table(NEW.drop(columns=["y", "firm"]), interval=interval)
        limits = np.column_stack([table["low"], table["high"]])
        assert limits == pytest.approx(expected.conf_int(obs=interval == "prediction"), rel=1e-9)


def test_frequency_weights_give_the_intervals_of_repeated_rows():
    repeated = smf.ols("y ~ x", OLD.loc[OLD.index.repeat(OLD.w)]).fit()
    fit = gramfit.fit("y ~ x", OLD, weights="w", weight_kind="frequency")
    high = fit.predict_table(NEW[["x"]], interval="prediction")["high"].to_numpy()
    assert high == pytest.approx(repeated.get_prediction(NEW).conf_int(obs=True)[:, 1], rel=1e-9)


def test_a_weighted_prediction_interval_needs_the_weights():
    with pytest.raises(gramfit.GramfitError, match="'w', which a prediction interval needs"):
        gramfit.fit("y ~ x", OLD, weights="w").predict_table(NEW[["x"]], interval="prediction")


@pytest.mark.parametrize("offset", [1e9, 1_700_000_000_000_000_000])
def test_offsets_cost_no_digits(offset):
    rng = np.random.default_rng(3)
    steps = rng.integers(0, 1000, 200)
    x, y = offset + steps, 1e12 + (steps / 300) ** 3 + rng.normal(size=200)
    exact = exact_fit([np.ones(200), x, Product((x, x)), Product((x, x, x))], y).coef
    true = [sum(c * Fraction(value) ** p for p, c in enumerate(exact)) for value in x.tolist()]
    data = {"x": x, "y": y}
    table = gramfit.fit("y ~ poly(x, 3)", data).predict_table(data, residuals=True)
    assert table["prediction"].to_pylist() == pytest.approx(list(map(float, true)), rel=3e-16)
    residuals = [float(Fraction(seen) - fitted) for seen, fitted in zip(y, true, strict=True)]
    assert table["residual"].to_pylist() == pytest.approx(residuals, rel=0, abs=1e-13)


def test_a_submodel_needs_only_its_own_columns():
    fit = gramfit.Accumulator("y ~ poly(x, 4) + z + g").update(OLD).solve("y ~ poly(x, 2)")
    expected = np.polyval(np.polyfit(OLD.x, OLD.y, 2), NEW.x)
    assert fit.predict(NEW[["x"]]) == pytest.approx(expected, rel=1e-10)


def test_each_response_and_each_group_predicts():
    expected = smf.ols("v ~ x", OLD).fit().predict(NEW)
    assert gramfit.fit_many("y + v ~ x", OLD)["v"].predict(NEW[["x"]]) == pytest.approx(expected)
    expected = smf.ols("y ~ x", OLD[OLD.g == "b"]).fit().get_prediction(NEW).conf_int()
    group = gramfit.fit_many("y ~ x", OLD, by="g")["b"]
    high = group.predict_table(NEW[["x"]], interval="confidence")["high"].to_numpy()
    assert high == pytest.approx(expected[:, 1], rel=1e-10)


def test_a_penalised_fit_predicts_but_has_no_intervals():
    from sklearn.linear_model import Ridge

    expected = Ridge(30).fit(OLD[["x", "z"]], OLD.y).predict(NEW[["x", "z"]])
    fit = gramfit.fit("y ~ x + z", OLD, penalty=gramfit.Ridge(30))
    assert fit.predict(NEW) == pytest.approx(expected, rel=1e-9)
    with pytest.raises(gramfit.GramfitError, match="penalised"):
        fit.predict_table(NEW, interval="confidence")


@pytest.mark.parametrize(
    ("absorbed", "dummies"),
    [("firm", "C(firm)"), ("firm + g", "C(firm) + g"), ("firm:g", "C(firm):g")],
)
def test_absorbed_effects_predict_as_dummies_do(absorbed, dummies):
    theirs = smf.wls(f"y ~ x + {dummies}", OLD, weights=OLD.w).fit().get_prediction(NEW)
    fit, expected = gramfit.fit(f"y ~ x | {absorbed}", OLD, weights="w"), theirs.predicted_mean
    table = fit.predict_table(NEW, residuals=True, interval="confidence")
    assert table["low"].to_numpy() == pytest.approx(theirs.conf_int()[:, 0], rel=1e-9)
    assert table["prediction"].to_numpy() == pytest.approx(expected, rel=1e-9)
    assert table["residual"].to_numpy() == pytest.approx(NEW.y - expected, rel=1e-9)
    with pytest.raises(gramfit.GramfitError, match=r"firm.* has '?99"):
        fit.predict({"x": 1.0, "firm": 99, "g": "a"})


def test_a_users_function_predicts():
    fit = gramfit.fit("y ~ f(x)", OLD, functions={"f": lambda x: np.column_stack([x, x * x])})
    assert fit.predict(NEW[["x"]]) == pytest.approx(np.polyval(np.polyfit(OLD.x, OLD.y, 2), NEW.x))


def test_scalars_stand_for_every_row():
    fit = gramfit.fit("y ~ x + g", {"x": [0, 1, 0, 1], "g": list("aabb"), "y": [1, 3, 11, 13]})
    assert fit.predict({"x": 2, "g": "b"}) == pytest.approx([15])
    assert fit.predict({"x": [2, 3.5], "g": "a"}) == pytest.approx([5, 8])
    assert fit.predict({"x": np.float32(2), "g": ["a", "b"]}) == pytest.approx([5, 15])
    assert np.isnan(fit.predict({"x": None, "g": "a"})).all()
    assert fit.predict({"x": [], "g": []}).shape == (0,)


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ 1"])
def test_every_source_gives_the_same_rows_in_order(formula, tmp_path):
    many = rows(90_000, 4)
    fit, table = gramfit.fit(formula, OLD), pa.table(many)
    expected = np.asarray(smf.ols(formula, OLD).fit().predict(many))
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=7_000)
    pl.from_arrow(table).write_csv(tmp_path / "a.csv")
    streams = iter(table.to_batches(5_000)), pl.from_arrow(table).lazy()
    for source in (table, tmp_path / "a.parquet", tmp_path / "a.csv", *streams):
        np.testing.assert_allclose(fit.predict(source, threads=3), expected, rtol=1e-11)
