"""Quantile plots, maps of residuals and error bars."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import gramfit

LINE = {"x": [0.0, 0, 1, 1], "y": [-1.0, 1, -1, 1], "w": [1, 1, 1, 1]}  # Whose fit is zero.


def quantiles(figure):
    return figure.axes[0].lines[0].get_xydata().T


@pytest.mark.parametrize("kind", ["precision", "absolute", "frequency"])
def test_the_quantiles_of_few_rows_are_their_sorted_residuals(kind):
    rng = np.random.default_rng(0)
    rows = {"x": rng.random(99), "y": rng.normal(size=99), "w": rng.integers(0, 4, 99)}
    fit = gramfit.fit("y ~ x", LINE, weights="w", weight_kind=kind)
    y, w = rows["y"], rows["w"]
    expected = np.sort(y.repeat(w) if kind == "frequency" else (y * np.sqrt(w))[w > 0])
    x, drawn = quantiles(fit.plot("qq", rows))
    assert drawn == pytest.approx(expected)
    assert x == pytest.approx(stats.norm.ppf((np.arange(len(x)) + 0.5) / len(x)))


def test_one_pass_over_a_stream_gets_both_tails_right():
    y = np.random.default_rng(0).standard_t(2, 400_000)
    stream = iter(pa.table({"x": np.zeros(len(y)), "y": y}).to_batches(50_000))
    x, drawn = quantiles(gramfit.fit("y ~ x", LINE).plot("qq", stream))
    ranks = np.rint(stats.norm.cdf(x) * len(y) - 0.5).astype(int)
    assert len(ranks) <= 1_000
    assert {*range(200), *range(len(y) - 200, len(y))} <= {*ranks}
    assert drawn == pytest.approx(np.sort(y)[ranks], rel=2e-3)


def test_the_line_passes_through_the_quartiles():
    y = 5 + 3 * stats.norm.ppf((np.arange(1_002) + 0.5) / 1_002)
    figure = gramfit.fit("y ~ x", LINE).plot("qq", {"x": 0 * y, "y": y})
    x, line = figure.axes[0].lines[1].get_data()
    assert line == pytest.approx(5 + 3 * x)


def test_a_map_has_the_mean_residual_of_each_cell_on_a_scale_about_zero():
    a, b = np.random.default_rng(0).integers(0, (7, 12), (30_000, 2)).T
    figure = gramfit.fit("y ~ x", LINE).plot(
        "residuals", {"a": a, "b": b, "x": 0.0 * a, "y": a * b - 5.0}, x=["a", "b"]
    )
    (mesh,) = figure.axes[0].collections
    assert mesh.get_array().data == pytest.approx(np.outer(range(12), range(7)) - 5)
    assert mesh.norm(0) == 0.5


def test_a_map_of_few_rows_has_a_dot_for_each():
    x, b, y = np.random.default_rng(0).normal(size=(3, 40))
    figure = gramfit.fit("y ~ x", LINE).plot("residuals", {"x": x, "b": b, "y": y}, x=["x", "b"])
    (dots,) = figure.axes[0].collections
    drawn = np.column_stack([dots.get_offsets(), dots.get_array()])
    assert drawn[drawn[:, 0].argsort()].data == pytest.approx(np.c_[x, b, y][x.argsort()])


def half_widths(container):
    bars = [bar for bar in container.lines[2][0].get_segments() if len(bar)]
    return np.array([bar[0, 0] for bar in bars]), np.array([np.ptp(bar[:, 1]) / 2 for bar in bars])


@pytest.mark.parametrize("kind", ["fit", "residuals"])
@pytest.mark.parametrize("n", [30, 3_000])
def test_known_errors_are_drawn_as_bars(kind, n):
    x = np.arange(n) % 3 + 1.0
    rows = {"x": x, "y": np.random.default_rng(0).normal(size=n)}
    fit = gramfit.fit("y ~ x", rows, weights="1 / x**2", weight_kind="absolute")
    of_rows, *of_bins = fit.plot(kind, rows, x="x").axes[0].containers
    at, errors = half_widths(of_rows)
    assert len(at) == min(n, 500)
    assert errors == pytest.approx(at)
    assert len(of_bins) == (n > 500)
    for at, errors in map(half_widths, of_bins):
        assert errors == pytest.approx(1.96 * at / np.sqrt(n / 3))
