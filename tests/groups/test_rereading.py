"""What reading the rows again gives to groups: their own centres, and robust errors."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import gramfit
from gramfit.base import limits
from tests.exact import Product, exact_fit
from tests.instruments.markets import exact_two_stage


@pytest.fixture(scope="module")
def days():
    """Forty rows on each of thirty days that span ten years, shuffled."""
    rng = np.random.default_rng(3)
    day = rng.permutation(np.repeat(np.arange(0, 3650, 122), 40))
    t = 1.7e9 + 86_400 * (day + rng.uniform(size=len(day)))
    y = np.sin(t / 2e4) + rng.normal(size=len(day))
    return pa.table({"day": day, "t": t, "y": y, "till": rng.integers(0, 6, len(day))})


@pytest.fixture
def days_file(days, tmp_path):
    pq.write_table(days, tmp_path / "days.parquet", row_group_size=500)
    return tmp_path / "days.parquet"


def test_a_quartic_in_time_by_day_keeps_every_digit(days, days_file):
    fits = gramfit.fit_many("y ~ poly(t, 4)", days_file, by="day")
    assert set(fits.status) == {"ok"}
    for at in (0, 14, 29):
        own = days.to_pandas().query(f"day == {fits.labels[at]}")
        t = own.t.to_numpy()
        exact = exact_fit([np.ones(40), *(Product([t] * n) for n in range(1, 5))], own.y.to_numpy())
        assert exact.digits(fits.coef[at]) >= fits.digits[at] >= 12
        assert_allclose([fits.se[at], fits[fits.labels[at]].se], [exact.se] * 2, rtol=1e-11)


@pytest.mark.parametrize(
    ("effects", "options", "errors"),
    [
        ("", {"cluster": "till"}, "cluster"),
        (" | till", {}, "nonrobust"),
        ("", {"se": "HC2"}, "HC2"),
    ],
)
def test_distant_groups_get_every_kind_of_error(days, effects, options, errors):
    fits = gramfit.fit_many("y ~ poly(t, 3)" + effects, days, by="day", **options)
    own = days.to_pandas().query("day == 0").eval("u = (t - 1.7e9) / 86400")
    model = smf.ols("y ~ u + I(u**2) + I(u**3)" + " + C(till)" * bool(effects), own)
    theirs = model.fit(
        cov_type=errors, cov_kwds={"groups": own.till} if errors == "cluster" else {}
    )
    # The leading coefficient does not depend on the origin.
    expected = np.array([theirs.params["I(u ** 3)"], theirs.bse["I(u ** 3)"]]) / 86_400**3
    assert_allclose([fits.coef[0, -1], fits.se[0, -1]], expected, rtol=1e-9)


def test_sums_alone_give_clustered_errors_where_they_hold_the_digits(days):
    month = days.to_pandas().assign(t=lambda d: d.t - 86_400 * d.day * 0.95)
    state = gramfit.Accumulator("y ~ poly(t, 2)", by="day", cluster="till").update(month)
    own = month.query("day == 0").eval("u = (t - 1.7e9) / 86400")
    theirs = smf.ols("y ~ u + I(u**2)", own).fit(cov_type="cluster", cov_kwds={"groups": own.till})
    assert_allclose(state.solve_many().se[0, -1], theirs.bse.iloc[-1] / 86_400**2, rtol=1e-9)


def test_distant_groups_are_withheld_if_they_cannot_be_read_again(days, monkeypatch):
    assert gramfit.fit_many("y ~ poly(t, 4)", days.to_reader(), by="day").status[0] == "imprecise"
    monkeypatch.setattr(limits, "GROUPS_READ_AGAIN", 5)
    assert gramfit.fit_many("y ~ poly(t, 4)", days, by="day").status[0] == "imprecise"


def test_rows_that_change_between_the_passes_are_refused(days):
    calls = []

    def fading(y):
        calls.append(len(y))
        return np.where(sum(calls) > 1.5 * len(days), np.nan, y)

    with pytest.raises(gramfit.GramfitError, match="second pass"):
        gramfit.fit_many(
            "y ~ poly(t, 4)", days, by="day", where="f(y) < 9", functions={"f": fading}
        )


def test_workers_read_groups_again_as_threads_do(days_file, process_pool):
    here, there = (
        gramfit.fit_many("y ~ poly(t, 4)", days_file, by="day", se="HC1", executor=executor)
        for executor in (None, process_pool)
    )
    assert not np.isnan(here.se).any()
    assert_allclose([there.coef, there.se], [here.coef, here.se], rtol=1e-12)


@pytest.mark.parametrize("se", ["HC0", "HC1", "HC2", "HC3"])
def test_robust_errors_by_group_agree_with_statsmodels(rows, se):
    fits = gramfit.fit_many("y + v ~ x + g", rows, by=["store", "year"], where="z > -2", se=se)
    for at in (0, 17, 35):
        store, year, response = fits.labels[at]
        own = rows[(rows.z > -2) & (rows.store == store) & (rows.year == year)]
        theirs = smf.ols(f"{response} ~ x + g", own).fit(cov_type=se).bse[list(fits.names)]
        assert_allclose([fits.se[at], fits[fits.labels[at]].se], [theirs] * 2, rtol=1e-9)
    assert fits["a", 2020, "v"].se_kind == fits.se_kind == se


def test_a_group_without_robust_errors_stops_no_other(rows):
    kept = rows.dropna().groupby(["store", "g"]).head(20)
    kept = kept[(kept.store != "b") | (kept.g != "r") | ~kept.duplicated(["store", "g"])]
    kept = kept[(kept.store != "a") | ~kept.duplicated("store")]
    fits = gramfit.fit_many("y ~ x + g", kept, by="store", se="HC3")
    assert list(fits.status[:3]) == ["too few rows", "no standard errors", "ok"]
    assert "leverage is 1" in fits["b"].notes[0]
    assert np.isnan(fits["a"].coef).all()


@pytest.mark.parametrize("degree", [2, 4])
def test_groups_whose_instrument_lies_far_are_read_again(days, degree):
    data = days.to_pandas()
    data["d"] = np.cos(data.t / 2e4) + data.y / 4
    fits = gramfit.fit_many(f"y ~ [d ~ poly(t, {degree})]", data, by="day")
    assert set(fits.status) == {"ok"}
    for at in (0, 14, 29):
        own = data[data.day == fits.labels[at]]
        powers = [Product([own.t.to_numpy()] * n) for n in range(1, degree + 1)]
        exact = exact_two_stage([np.ones(40)], [own.d.to_numpy()], powers, own.y.to_numpy())
        assert exact.digits(fits.coef[at]) >= fits.digits[at] >= 11.7
        assert_allclose([fits.se[at], fits[fits.labels[at]].se], [exact.se] * 2, rtol=1e-11)
