"""A fit in pandas and in maketables, and the statistics that such tables show."""

import math

import pytest
import statsmodels.formula.api as smf

import gramfit
from tests.prediction.kinds_of_fit import KINDS, fit_of, rows_of

maketables = pytest.importorskip("maketables")
ROWS = rows_of(0).to_pandas()


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ 0 + x + z", "y ~ 0 + g + x"])
def test_adjusted_r2_is_that_of_statsmodels(formula):
    weighted, repeated = smf.wls(formula, ROWS, weights=ROWS.w), ROWS.loc[ROWS.index.repeat(ROWS.w)]
    for kind, model in {"precision": weighted, "frequency": smf.ols(formula, repeated)}.items():
        fit = gramfit.fit(formula, ROWS, weights="w", weight_kind=kind)
        assert fit.r2_adj == pytest.approx(model.fit().rsquared_adj, rel=1e-12)


# r2(feols(...), "ar2") in R's fixest 0.14.2.
@pytest.mark.parametrize(
    ("formula", "weights", "expected"),
    [
        ("y ~ x + z | firm", None, 0.520000249167064),
        ("y ~ x | firm + year", "w", 0.462429475673750),
    ],
)
def test_adjusted_r2_is_that_of_fixest(formula, weights, expected):
    assert gramfit.fit(formula, ROWS, weights=weights).r2_adj == pytest.approx(expected, rel=1e-12)


def test_adjusted_r2_is_undefined_where_r2_or_sigma_is():
    assert math.isnan(fit_of("logit").r2_adj)
    assert math.isnan(gramfit.fit("y ~ x", ROWS[:2]).r2_adj)


def test_the_clusters_are_counted():
    counts = [fit_of(kind).n_clusters for kind in ("clustered", "two-way", "plain", "HAC")]
    assert counts == [20, (20, 6), None, None]


def test_plain_values_name_the_filter_and_the_weights():
    options = {"where": "o > 0.1", "weights": "w", "weight_kind": "frequency"}
    for result in gramfit.fit("y ~ x", ROWS, **options), gramfit.fit_many("y ~ x", ROWS, **options):
        assert result.to_dict().items() >= options.items()
    assert fit_of("plain").to_dict().items() >= dict.fromkeys(options).items()


def test_pandas_tables_are_indexed_by_label_and_term():
    expected = smf.ols("y ~ x", ROWS[ROWS.g == "north"]).fit()
    one = gramfit.fit("y ~ x", ROWS, where="g == 'north'").to_pandas()
    many = gramfit.fit_many("y ~ x", ROWS, by="g").to_pandas()
    assert (one.index.names, many.index.names) == (["term"], ["g", "term"])
    for row in one.loc["x"], many.loc["north", "x"]:
        assert [row.coef, row.se] == pytest.approx([expected.params.x, expected.bse.x], rel=1e-12)


def test_a_table_for_a_paper_has_the_effects_errors_and_statistics():
    fits = [gramfit.fit("y ~ x + g", ROWS), fit_of("two-way"), fit_of("logit")]
    table = maketables.ETable(fits)
    rows = {name: list(cells) for (_, name), cells in table.df.iterrows()}
    linear = smf.ols("y ~ x + g", ROWS).fit()
    logit = smf.logit("sold ~ x + g", ROWS.astype({"sold": int})).fit(disp=False)
    for cell, model in zip(rows["x"][::2], (linear, logit), strict=True):
        assert cell == f"{model.params.x:.3f}*** \n ({model.bse.x:.3f})"
    assert rows["firm"] == ["-", "x", "-"]
    assert rows["Observations"] == ["600"] * 3
    assert rows["S.E. type"] == ["classical", "clustered by firm and year", "classical"]
    assert rows["Clusters"] == ["-", "20 and 6", "-"]
    assert rows["R²"][::2] == [f"{linear.rsquared:.3f}", "-"]
    assert rows["Within R²"] == ["-", f"{fits[1].r2_within:.3f}", "-"]
    assert rows["Family"] == ["-", "-", "binomial (logit)"]
    assert rows["Deviance"] == ["-", "-", f"{-2 * logit.llf:.3f}"]
    assert rows["AIC"][::2] == [f"{linear.aic:,.2f}", f"{logit.aic:.3f}"]
    assert "firm & - & x & -" in table.make("tex")
    assert "clustered by firm and year" in table.make("typst")
    (word,) = table.make("docx").tables
    assert "20 and 6" in [cell.text for row in word.rows for cell in row.cells]


def test_labels_can_rid_latex_of_every_underscore():
    rows = ROWS.rename(columns={"firm": "firm_id", "x": "x_1"})
    fit = gramfit.fit("y ~ x_1 | firm_id", rows, cluster="firm_id")
    assert "_" not in maketables.ETable([fit], labels={"x_1": "X", "firm_id": "Firm"}).make("tex")


def test_every_kind_of_fit_has_a_column_with_any_statistic():
    keys = [*maketables.ETable.DEFAULT_STAT_LABELS]
    table = maketables.ETable([*map(fit_of, KINDS)], model_stats=keys, coef_fmt="b [ci95l, ci95u]")
    assert table.df.shape[1] == len(KINDS)
    assert not [name for _, name in table.df.index if name.startswith(("s(", "I(2"))]


@pytest.mark.parametrize(
    ("term", "row"),
    [
        ("C(minimum(w, 2), ref=1)", "minimum(w, 2)=2"),
        ("x:C(minimum(w, 2))", "x × minimum(w, 2)=2"),
        ("C(w in [1, 2])", "w in (1, 2)=True"),
    ],
)
def test_a_table_keeps_the_whole_name_of_a_category(term, row):
    table = maketables.ETable([gramfit.fit(f"y ~ x + {term}", ROWS)])
    assert row in [name for _, name in table.df.index]
