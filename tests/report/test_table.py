import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
import statsmodels.api as sm

import gramfit
from gramfit.base.terminal import columns
from gramfit.display.report import as_text, summary
from gramfit.display.report import rounding as figures

HOSTILE = "<script>alert(1)</script>\x1b[2J\r\n\u202e"


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 200))
    return {"x": x, "z": z, "y": 1 + 2 * x + rng.normal(size=200), "g": np.arange(200) % 10}


def cells(text, name):
    return next(line for line in text.splitlines() if line.startswith(f"{name} ")).split()[1:]


def test_the_printed_numbers_are_those_of_statsmodels(rows):
    expected = sm.OLS(rows["y"], sm.add_constant(np.c_[rows["x"], rows["z"]])).fit()
    text = str(gramfit.fit("y ~ x + z", rows))
    coef, se, t, p, low, high = map(float, cells(text, "z"))
    assert coef == pytest.approx(expected.params[2], rel=1e-11)
    assert [se, low, high] == pytest.approx([expected.bse[2], *expected.conf_int()[2]], rel=1e-3)
    assert (t, p) == (round(expected.tvalues[2], 2), round(expected.pvalues[2], 4))
    assert cells(text, "R-squared") == [f"{expected.rsquared:.4f}"]
    assert f"{np.sqrt(expected.scale):.6g} on 197 degrees" in text
    assert text.isascii()


def test_no_more_figures_are_printed_than_are_correct(rows):
    fit = gramfit.fit("y ~ x", rows)
    vars(fit._estimates)["digits"] = 3.4
    assert re.fullmatch(r"\d\.\d\d", summary.table(fit._estimates, every_term=False)[2][1])


def test_dropped_rows_are_counted_by_cause(rows):
    rows["x"][:3], rows["y"][2:4] = np.nan, np.nan
    rows["w"] = np.where(np.arange(200) == 7, 0.0, 2.0)
    text = " ".join(str(gramfit.fit("y ~ x", rows, where="g != 9", weights="w")).split())
    assert (
        "175 used, 5 dropped of those that pass the filter (1 have zero weight, 3 lack x, 2 lack y)"
        in text
    )
    assert "w (precision), summing to 350" in text


@pytest.mark.parametrize(
    ("formula", "options", "phrase"),
    [
        ("y ~ 0 + x", {}, "uncentred"),
        ("y ~ x | g", {}, "; within 0."),
        ("y ~ x", {"se": "HC3"}, "HC3"),
        ("y ~ x", {"cluster": "g"}, "tests on 9 degrees"),
        ("y ~ x + I(2*x)", {}, "Aliased    I(2*x)"),
    ],
)
def test_what_is_unusual_is_labelled(rows, formula, options, phrase):
    assert phrase in str(gramfit.fit(formula, rows, **options))
    assert phrase not in str(gramfit.fit("y ~ x", rows))


def test_a_penalised_fit_shows_no_tests(rows):
    text = str(gramfit.fit("y ~ x + z", rows, penalty=gramfit.Ridge(1.0)))
    assert cells(text, "Term") == ["Estimate"]
    assert "Ridge" in text


def test_a_long_table_is_abridged_unless_every_term_is_wanted(rows):
    fit = gramfit.fit("y ~ C(g)", rows | {"g": np.arange(200) % 100})
    assert "... 65 more" in str(fit)
    assert "[T.99]" in str(fit)
    assert as_text(fit._estimates, every_term=True).count("[T.") == 99


def test_labels_stay_text(rows):
    fit = gramfit.fit("y ~ g", rows | {"g": ["!", HOSTILE] * 100})
    assert all(line.isprintable() for line in str(fit).split("\n"))
    assert r"\x1b[2J\r\n\u202e" in str(fit)
    tags, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.feed(fit._repr_html_())
    assert "td" in tags
    assert "script" not in tags
    assert fit.to_dict()["names"][1] == f"g[T.{HOSTILE}]"


def test_wide_characters_keep_the_columns_in_line():
    assert columns([["東京", "1"], ["Oslo", "22"], ["e\u0301", "3"]]) == [
        "東京   1",
        "Oslo  22",
        "e\u0301      3",
    ]


def test_the_plain_form_is_strict_json_with_null_for_nan(rows):
    values = json.loads(json.dumps(gramfit.fit("y ~ x + I(2*x)", rows).to_dict(), allow_nan=False))
    assert values["coef"][:2] == pytest.approx(np.polyfit(rows["x"], rows["y"], 1)[::-1])
    assert values["coef"][2] is values["cov"][0][2] is values["r2_within"] is None
    assert (values["n"], values["aliased"], values["orthogonal"]) == (200, ["I(2*x)"], False)


@pytest.mark.parametrize("y", [[1.0, 3.0], [2.0, 2.0, 2.0], [0.0, 0.0, 0.0], [1.0, 2.0, 3.0]])
def test_fits_with_undefined_statistics_print(y):
    fit = gramfit.fit("y ~ x", {"x": np.arange(len(y)), "y": y})
    assert float(cells(str(fit), "x")[0]) == y[1] - y[0]
    assert not re.search(r"\bnan\b", str(fit) + fit._repr_html_())


def test_an_exact_fit_prints_its_zeros_as_zeros():
    text = str(gramfit.fit("y ~ x + I(x**2)", {"x": np.arange(9.0), "y": np.arange(9.0) ** 2}))
    assert cells(text, "Intercept") == cells(text, "x") == ["0", "0", "-", "-", "-", "-"]
    assert float(cells(text, "I(x**2)")[0]) == 1


@pytest.mark.parametrize(
    ("value", "shown", "text"),
    [
        (9.9996, 4, "10.00"),
        (-0.00255058645298, 3, "-0.00255"),
        (123456.0, 4, "1.235e+05"),
        (1.5e-9, 2, "1.5e-09"),
        (1e-17, 0, "0"),
    ],
)
def test_significant_figures(value, shown, text):
    assert figures.significant(value, shown) == text


def test_a_nearly_perfect_fit_is_not_rounded_to_a_perfect_one():
    assert figures.share(0.99999987) == "0.99999987"


def test_the_overall_test_is_that_of_statsmodels(rows):
    expected = sm.OLS(rows["y"], sm.add_constant(rows["z"])).fit()
    fit = gramfit.fit("y ~ z", rows)
    f, p = re.search(r"Overall +F\(1, 198\) = (\S+), p = (\S+)", str(fit)).groups()
    for found in ((float(f), float(p)), (fit.to_dict()["f"], fit.to_dict()["f_p"])):
        assert found == pytest.approx((expected.fvalue, expected.f_pvalue), abs=1e-4)
    assert "Overall" not in str(gramfit.fit("y ~ 1", rows))
