"""Long names are shortened wherever they are shown, and can still be told apart."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gramfit
from gramfit.base.phrases import shortened

PERIODS = [2.1 + k / 7 for k in range(59)]
NAMED = {f"P{k}": period for k, period in enumerate(PERIODS)}


@pytest.fixture(scope="module")
def rows():
    t, y = np.random.default_rng(0).uniform(0, 5_000, (2, 600))
    return {"t": t, "y": y, "g": np.arange(600) % 2}


@pytest.mark.parametrize(
    ("periods", "first"), [(PERIODS, "[cos(2.1)]"), (NAMED, "[cos(P0)]")], ids=["list", "mapping"]
)
def test_many_periods_print_briefly_and_keep_their_names(rows, periods, first):
    formula = f"y ~ harmonics(t, periods={periods})"
    fit = gramfit.fit(formula, rows)
    assert f"\nharmonics(t, ...){first} " in str(fit)
    assert f">harmonics(t, ...){first}<" in fit._repr_html_()
    assert "\nharmonics(t, ...) " in str(fit.anova())
    sums = gramfit.Accumulator(formula, folds=2).update(rows)
    others = (
        gramfit.fit_many(formula, rows, by="g"),
        gramfit.fit(formula, rows | {"t": np.zeros(600)}),  # Whose notes list the aliased terms.
        gramfit.fit(f"{formula} + fourier(t, 1) + fourier(t, 1, period=50)", rows).harmonics(),
        sums.cross_validate([formula, "y ~ 1"]),
        sums.path(gramfit.Ridge([1.0])),
    )
    for shown in (fit, fit.anova(), *others):
        assert max(map(len, str(shown).splitlines())) < 200
    assert all(str(period) in fit.names[1] for period in PERIODS)
    assert fit.to_dict()["names"] == list(fit.names)


def test_a_name_can_be_pasted_as_it_is_shown(rows):
    term = f"harmonics(t, periods={PERIODS})"
    fit, shown = gramfit.fit(f"y ~ {term} + g", rows), "harmonics(t, ...)"
    assert fit[f"{shown}[cos(2.1)]"] == fit.coef[1]
    assert fit.anova()[shown] == fit.anova()[term]
    assert fit.wald(shown).f == fit.wald(term).f
    assert (fit.predict(rows, terms=shown) == fit.predict(rows, terms=term)).all()


@pytest.mark.parametrize(
    ("names", "parts"),
    [
        ([f"{'a' * 80} {word} {'z' * 80}" for word in ("north", "south")], ["north", "south"]),
        ([f"bs(x, knots={[*range(20), k]})[1]" for k in (77, 88)], ["77", "88"]),
        ([f"{'a' * 80}{i}{'m' * 80}{j}{'z' * 80}" for i, j in ("13", "14", "23")], "342"),
    ],
)
def test_the_part_that_differs_is_kept(names, parts):
    for text, part in zip(shortened(names), parts, strict=True):
        assert part in text
        assert len(text) < 110


def test_short_names_are_left_alone():
    names = ["x", 'fourier(t, 3, period="1d")[cos1]', "C(zone, ref=3)[T.1]:bs(x, df=5)[2]", ""]
    assert shortened(names) == names


@given(st.lists(st.lists(st.sampled_from(["a" * 30, "b", "...", ", k=", "(", ")"])).map("".join)))
def test_different_names_stay_different(names):
    assert len({*shortened(names, 20)}) == len({*names})
