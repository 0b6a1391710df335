"""An event study shows each period's effect, relative to the reference period."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import gramfit

YEARS, REFERENCE = np.arange(2004, 2012), 2007


def panel():
    rng = np.random.default_rng(0)
    unit, year = (each.ravel() for each in np.meshgrid(np.arange(30), YEARS))
    treated = unit % 3 > 0
    rows = pd.DataFrame({"unit": unit, "year": year, "treated": treated, "d": treated * 1})
    return rows.assign(
        rel=np.where(treated, year - REFERENCE - 1, -1000),
        day=pd.to_datetime(rows.year.astype(str)),
        cohort=unit % 3,
        y=unit + year / 9 + treated * (year > REFERENCE) + rng.normal(size=len(unit)),
    )


PANEL = panel()


def by_hand(controls):
    """The effects and their limits, from a dummy for the treated in each other year."""
    dummies = {f"in{year}": PANEL.d * (PANEL.year == year) for year in YEARS if year != REFERENCE}
    found = smf.ols(f"y ~ {'+'.join(dummies)} + {controls}", PANEL.assign(**dummies)).fit()
    return found.params[[*dummies]].to_numpy(), found.conf_int().loc[[*dummies]].to_numpy()


def drawn(figure, series=0):
    """The periods that have an estimate, the estimates and their limits."""
    dots, _, (bars,) = figure.axes[0].containers[series]
    x, y = dots.get_xydata()[np.isfinite(dots.get_xydata()[:, 1])].T
    return x, y, np.array([bar[:, 1] for bar in bars.get_segments() if len(bar)])


@pytest.mark.parametrize(
    ("formula", "controls", "origin"),
    [
        ("y ~ C(rel, ref=-1) | unit + year", "C(unit) + C(year)", 2008),
        ("y ~ C(rel, ref=-1) + C(year)", "d + C(year)", 2008),
        ("y ~ C(year, ref=2007):d | unit + year", "C(unit) + C(year)", 0),
        ("y ~ C(year, ref=2007):C(d) | unit + year", "C(unit) + C(year)", 0),
        ("y ~ C(year, ref=2007):treated | unit + year", "C(unit) + C(year)", 0),
        ("y ~ treated:C(year, ref=2007) | unit + year", "C(unit) + C(year)", 0),
        ("y ~ C(year, ref=2007) * treated", "d + C(year)", 0),
        ("y ~ C(year, ref=2007):d | year", "d + C(year)", 0),  # The reference has a coefficient.
    ],
)
def test_each_spelling_draws_the_effects_of_statsmodels(formula, controls, origin):
    figure = gramfit.fit(formula, PANEL).plot("event")
    (x, y, limits), (effects, expected_limits) = drawn(figure), by_hand(controls)
    assert list(x + origin) == [year for year in YEARS if year != REFERENCE]
    assert y == pytest.approx(effects)
    assert limits == pytest.approx(expected_limits)
    (reference,) = (line for line in figure.axes[0].lines if line.get_mfc() == "white")
    assert reference.get_xydata().tolist() == [[REFERENCE - origin, 0]]


def test_with_no_ref_the_level_that_was_dropped_is_the_reference():
    figure = gramfit.fit("y ~ C(year):d | unit + year", PANEL).plot("event")
    effects = np.insert(by_hand("C(unit) + C(year)")[0], 3, 0)
    assert drawn(figure)[1] == pytest.approx((effects - effects[-1])[:-1])
    assert "reference period is 2011" in figure.axes[0].texts[-1].get_text()


def test_dates_lie_on_an_axis_of_dates():
    x, _, _ = drawn(gramfit.fit("y ~ C(day) * d", PANEL).plot("event"))
    assert list(x) == [(pd.Timestamp(str(year)) - pd.Timestamp(0)).days for year in YEARS[1:]]


def test_text_keeps_its_declared_order():
    stage = pd.cut(PANEL.year, [0, 2005, 2007, 3000], labels=["long before", "before", "after"])
    figure = gramfit.fit("y ~ C(stage, ref='before')", PANEL.assign(stage=stage)).plot("event")
    assert [text.get_text() for text in figure.axes[0].get_xticklabels()] == [*stage.cat.categories]
    means = PANEL.y.groupby(stage, observed=True).mean()
    assert drawn(figure)[1] == pytest.approx((means - means["before"]).drop("before").to_numpy())


def test_each_cohort_is_a_series():
    figure = gramfit.fit("y ~ C(year) * C(cohort)", PANEL).plot("event", x="year")
    means = PANEL.pivot_table("y", "year", "cohort").to_numpy()
    changes = means[1:] - means[0]
    for series in (0, 1):
        assert drawn(figure, series)[1] == pytest.approx(changes[:, series + 1] - changes[:, 0])
    names = [text.get_text() for text in figure.legends[0].texts]
    assert names == ["C(cohort)[T.1]", "C(cohort)[T.2]"]


@pytest.mark.parametrize(
    ("formula", "x", "words"),
    [
        ("y ~ d | year", None, "needs a category of periods"),
        ("y ~ C(year) + C(cohort)", None, "Give x= one of year, cohort"),
        ("y ~ C(year)", "unit", "Give x= one of year"),
        ("y ~ C(year) * d", ["year", "cohort"], "no estimates for a term with"),
        ("y ~ d + C(year) | year", None, "fixed effects do not absorb"),
        ("y ~ C(rel) | unit + year", None, "reference period is unclear"),
        ("y ~ C(year, ref=2007):C(unit)", None, "there is room for 8"),
    ],
)
def test_what_is_no_event_study_is_refused(formula, x, words):
    with pytest.raises(gramfit.GramfitError, match=words):
        gramfit.fit(formula, PANEL).plot("event", x=x)
