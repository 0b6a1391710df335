"""A long series is summed by spreading, and keeps the digits of exact arithmetic."""

from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from flint import arb, ctx

import gramfit
from gramfit.passes import long_series
from tests.exact import Product, exact_fit

ORDER, ROWS = 12, 1500
SERIES = f"fourier(t, {ORDER}, period=7)"


@pytest.fixture(autouse=True)
def spread(monkeypatch):
    """The sums that spreading gave, which here is tried on small problems too."""
    found, lengthened = [], long_series.Series._lengthened

    def recorded(*arguments, **keywords):
        found.append(lengthened(*arguments, **keywords))
        return found[-1]

    monkeypatch.setattr(long_series, "_WAVES_A_CELL", 0.01)
    monkeypatch.setattr(long_series, "_FEWEST_WAVES", 100)
    monkeypatch.setattr(long_series, "_LONG", ORDER)
    monkeypatch.setattr(long_series.Series, "_lengthened", recorded)
    return found


def waves(t):
    """As fractions, to 30 digits."""

    def fraction(value):
        return Fraction(int((value * 2**100).mid().floor().unique_fmpz()), 2**100)

    with ctx.workprec(160):
        halves = {at: [(2 * k * arb(at) / 7) for k in range(1, ORDER + 1)] for at in set(t)}
        rows = {
            at: [fraction(f) for x in own for f in x.sin_cos_pi()[::-1]]
            for at, own in halves.items()
        }
    return list(np.array([rows[at] for at in t]).T)


def rows_at(t, noise=0.1):
    rng = np.random.default_rng(0)
    x = rng.normal(1000, 1, len(t))
    y = 1e4 + 50 * x + np.fmod(t, 7) / 7 + noise * rng.normal(size=len(t))
    return {"t": t, "x": x, "y": y, "w": rng.uniform(1, 9, len(t))}


def assert_exact(fit, columns, rows, weights=None):
    expected = exact_fit([np.ones(len(rows["y"])), *columns], rows["y"], weights)
    coef, se = np.array(expected.coef, float), np.array(expected.se, float)
    assert (abs(fit.coef - coef) / np.maximum(abs(coef), se)).max() < 1e-12
    np.testing.assert_allclose(fit.se, se, rtol=1e-12)


TIMES = {
    "shuffled": np.random.default_rng(1).uniform(0, 70, ROWS),
    "sorted": np.linspace(0, 7, ROWS),
    "far": 1.7e9 + np.random.default_rng(1).uniform(0, 70, ROWS),
    "repeated": np.arange(ROWS) % 29 * 7 / 29,
}


@pytest.mark.parametrize("times", TIMES)
def test_a_series_beside_other_terms_has_twelve_digits(times, spread):
    rows = rows_at(TIMES[times])
    fit = gramfit.fit(f"y ~ x + {SERIES} + w", rows, weights="w")
    assert fit._estimates.solution.sums is spread[0]
    assert_exact(fit, [rows["x"], *waves(rows["t"]), rows["w"]], rows, rows["w"])


@pytest.mark.parametrize("times", ["shuffled", "repeated"])
@pytest.mark.parametrize("noise", [1e-4, 1e-7, 1e-11])
def test_a_clean_signal_is_refined_to_more_digits_than_rounded_waves_give(times, noise, spread):
    rows = rows_at(TIMES[times])
    rng, columns = np.random.default_rng(2), waves(rows["t"])
    signal = rows["x"] + 0.3 ** np.arange(2 * ORDER) @ np.array(columns, float)
    rows["y"] = rng.normal(signal, noise)
    fit = gramfit.fit(f"y ~ x + {SERIES}", rows, weights="w")
    assert fit._estimates.solution.sums is spread[1]
    expected, rounded = (
        exact_fit([np.ones(ROWS), rows["x"], *each], rows["y"], rows["w"])
        for each in (columns, np.array(columns, float))
    )
    assert expected.digits(fit.coef) > expected.digits(rounded.coef) + 1
    np.testing.assert_allclose(fit.se, expected.se, rtol=1e-17 / noise)


@pytest.mark.parametrize("seed", range(4))
def test_rounding_does_not_pass_for_an_exact_fit(seed):
    rows, rng = rows_at(TIMES["repeated"]), np.random.default_rng(seed)
    columns = waves(rows["t"])
    rows["y"] = rng.normal(5 + rng.normal(size=2 * ORDER) @ np.array(columns, float), 1e-9)
    expected = exact_fit([np.ones(ROWS), *columns], rows["y"])
    np.testing.assert_allclose(gramfit.fit(f"y ~ {SERIES}", rows).se, expected.se, rtol=1e-7)


def test_a_signal_with_no_noise_needs_no_exact_pass(spread):
    t = TIMES["shuffled"]
    columns = waves(t)
    y = np.array(columns[1] + columns[8] / 3, float)
    fit = gramfit.fit(f"y ~ {SERIES}", {"t": t, "y": y})
    assert fit._estimates.solution.sums is spread[1]
    expected = np.array(exact_fit([np.ones(ROWS), *columns], y).coef, float)
    np.testing.assert_allclose(fit.coef, expected, rtol=1e-15, atol=1e-18)


def test_sums_that_lack_digits_are_not_kept(spread):
    rows = rows_at(TIMES["sorted"] * 0.6)
    fit = gramfit.fit(f"y ~ {SERIES}", rows)
    assert spread
    assert fit._estimates.solution.sums not in spread
    expected = exact_fit([np.ones(ROWS), *waves(rows["t"])], rows["y"])
    np.testing.assert_allclose(fit.se, expected.se, rtol=1e-9)


@pytest.mark.parametrize("terms", ["+ g + C(h)", "+ g | h", "| g + h", "+ g*C(h)", "| g^h"])
def test_categories_and_fixed_effects_have_a_grid_for_each_level(terms, spread):
    rows, rng = rows_at(TIMES["shuffled"]), np.random.default_rng(3)
    g, h = rng.integers(0, 3, ROWS), rng.integers(0, 2, ROWS) + (rows["t"] % 7 > 4)
    rows |= {"g": np.array(["c", "a", "b"])[g], "h": 10 * h, "y": rows["y"] + 1e6 * g - 1e3 * h}
    weights = rows["w"] if "|" in terms else None
    fit = gramfit.fit(f"y ~ x + {SERIES} {terms}", rows, weights="w" if "|" in terms else None)
    assert fit._estimates.solution.sums is spread[0]
    labels = [3 * g + h] if "*" in terms or "^" in terms else [g, h]
    dummies = [1.0 * (each == level) for each in labels for level in np.unique(each)[1:]]
    expected = exact_fit(
        [rows["x"], *waves(rows["t"]), np.ones(ROWS), *dummies], rows["y"], weights
    )
    own = np.arange(2 * ORDER + 1) + fit.names.index("x")
    expected.coef, expected.se = expected.coef[: len(own)], expected.se[: len(own)]
    assert expected.digits(fit.coef[own]) > 12
    np.testing.assert_allclose(fit.se[own], expected.se, rtol=1e-12)


def test_sums_by_level_are_saved_and_updated(tmp_path, spread):
    rows = rows_at(TIMES["far"]) | {"g": np.arange(ROWS) % 3}
    table, state = pa.table(rows), tmp_path / "state"
    fit = gramfit.fit(f"y ~ x + {SERIES} + C(g)", table[:1000], save=state)
    assert fit._estimates.solution.sums is spread[0]
    dummies = [1.0 * (rows["g"] == level) for level in (1, 2)]
    fit = gramfit.load(state).update(table[1000:]).solve()
    assert_exact(fit, [rows["x"], *waves(rows["t"]), *dummies], rows)


def test_a_shorter_series_is_spread_if_the_fast_kernel_fails(spread, monkeypatch):
    monkeypatch.setattr(long_series, "_LONG", ORDER + 1)
    t = np.linspace(0, 7, 600_000, endpoint=False)
    y = np.sin(2 * np.pi * t / 7) + 0.01 * np.random.default_rng(0).normal(size=len(t))
    fit = gramfit.fit(f"y ~ {SERIES}", {"t": t, "y": y})
    assert fit._estimates.solution.sums is spread[0]
    expected = 2 * np.fft.rfft(y)[1 : ORDER + 1].conj() / len(t)
    np.testing.assert_allclose(fit.coef[1:], expected.view(float), rtol=0, atol=1e-14)


@pytest.mark.parametrize("order", [3, 6, 30])
def test_sorted_times_need_only_the_fast_kernel(order, spread, monkeypatch):
    monkeypatch.setattr(long_series, "_LONG", order + 1)
    t = np.arange(1 << 20) / (1 << 20)
    y = np.sign(t - 0.5) + 0.06 * np.random.default_rng(0).normal(size=len(t))
    fit = gramfit.fit(f"y ~ fourier(t, {order}, period=1)", {"t": t, "y": y})
    assert not spread
    assert fit._estimates.solution.sums.stats.max_block_norm.any()
    expected = 2 * np.fft.rfft(y)[1 : order + 1].conj() / len(t)
    np.testing.assert_allclose(
        fit.coef[1:], expected.view(float), rtol=1e-15, atol=1e-12 * fit.se[1]
    )


def test_a_series_in_an_interaction_is_left_to_the_other_kernels(spread):
    rows = rows_at(TIMES["shuffled"])
    fit = gramfit.fit(f"y ~ x + w:{SERIES}", rows)
    assert not spread
    assert_exact(fit, [rows["x"], *(Product((rows["w"], wave)) for wave in waves(rows["t"]))], rows)


def test_spread_sums_are_saved_and_updated(tmp_path, spread, process_pool):
    rows, state, formula = rows_at(TIMES["far"]), tmp_path / "state", f"y ~ poly(x, 2) + {SERIES}"
    table = pa.table(rows | {"t": np.where(np.arange(ROWS) < 3, np.nan, rows["t"])})
    (folder := tmp_path / "rows").mkdir()
    pq.write_table(table[:1000], folder / "a.parquet")
    fit = gramfit.fit(formula, folder, where="w > 2", save=state, executor=process_pool)
    assert fit._estimates.solution.sums is spread[0]
    assert fit.dropped == (rows["w"][:3] > 2).sum()

    pq.write_table(table[:1000], folder / "copy.parquet", compression="none")
    with pytest.raises(gramfit.GramfitError, match="duplicates"):
        gramfit.load(state).update(folder)
    pq.write_table(table[1000:], folder / "copy.parquet")
    kept = {name: values[3:][rows["w"][3:] > 2] for name, values in rows.items()}
    x = kept["x"] - 1000  # Exactly, so that its square is near enough.
    fit = gramfit.load(state).update(folder).solve()
    expected = exact_fit([np.ones(len(x)), x, x * x, *waves(kept["t"])], kept["y"])
    np.testing.assert_allclose(fit.coef[2:], np.array(expected.coef[2:], float), atol=1e-14)
