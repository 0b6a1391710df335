"""A long series is summed by spreading, and keeps the digits of exact arithmetic."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gramfit
from gramfit.passes import long_series
from tests.exact import exact_fit

pytestmark = pytest.mark.skipif(
    np.finfo(np.longdouble).eps > 1e-18, reason="spreading needs a wide longdouble"
)
ORDER, ROWS = 12, 1500
SERIES = f"fourier(t, {ORDER}, period=7)"


@pytest.fixture(autouse=True)
def spread(monkeypatch):
    """The sums that spreading gave, which here is tried on small problems too."""
    found, sums = [], long_series.Series.sums
    monkeypatch.setattr(long_series, "_FEWEST_WAVES", 100)
    monkeypatch.setattr(long_series, "_LONG", ORDER)
    monkeypatch.setattr(long_series.Series, "sums", lambda *a: found.append(sums(*a)) or found[-1])
    return found


def waves(t):
    turn = 8 * np.arctan(np.longdouble(1))
    angles = np.outer(np.arange(1, ORDER + 1), np.fmod(t, 7).astype(np.longdouble) / 7) * turn
    return [f(angle).astype(float) for angle in angles for f in (np.cos, np.sin)]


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


def test_sums_that_lack_digits_are_not_kept(spread):
    rows = rows_at(TIMES["shuffled"])
    rows["y"] = waves(rows["t"])[9] + 1e-7 * rows["x"] * rows["w"] / 1000
    fit = gramfit.fit(f"y ~ {SERIES}", rows)
    assert fit._estimates.solution.sums is not spread[0]
    expected = exact_fit([np.ones(ROWS), *waves(rows["t"])], rows["y"])
    np.testing.assert_allclose(fit.se, np.array(expected.se, float), rtol=1e-9)


def test_a_shorter_series_is_spread_if_the_fast_kernel_fails(spread, monkeypatch):
    monkeypatch.setattr(long_series, "_LONG", ORDER + 1)
    t = np.linspace(0, 7, 600_000, endpoint=False)
    y = np.sign(t - 3.5) + 0.01 * np.random.default_rng(0).normal(size=len(t))
    fit = gramfit.fit(f"y ~ {SERIES}", {"t": t, "y": y})
    assert fit._estimates.solution.sums is spread[0]
    expected = 2 * np.fft.rfft(y)[1 : ORDER + 1].conj() / len(t)
    np.testing.assert_allclose(fit.coef[1:], expected.view(float), rtol=0, atol=1e-14)


def test_a_series_in_an_interaction_is_left_to_the_other_kernels(spread):
    rows = rows_at(TIMES["shuffled"])
    fit = gramfit.fit(f"y ~ x + w:{SERIES}", rows)
    assert not spread
    assert_exact(fit, [rows["x"], *(rows["w"] * wave for wave in waves(rows["t"]))], rows)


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
