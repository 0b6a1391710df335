"""What is drawn is true to the data, whatever its size, names and wild values."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure

import gramfit


def rows(n):
    rng = np.random.default_rng(0)
    x, z, g = rng.uniform(0, 4, n), rng.normal(size=n), rng.choice(list("abb"), n)
    z += x  # So that ignoring z would bend the picture.
    y = x**2 + 5 * z + 3 * (g == "b") + rng.normal(0, 0.1, n)
    return pd.DataFrame({"x": x, "z": z, "g": g, "w": rng.integers(1, 9, n), "y": y})


FEW, MANY = rows(500), rows(100_000)


def bin_means(figure):
    return figure.axes[0].containers[0].lines[0].get_xydata().T


def curve(figure):
    return figure.axes[0].lines[0].get_xydata().T


def caption(figure):
    return figure.axes[0].texts[-1].get_text()


def test_coefficients_are_drawn_with_their_intervals():
    ax = gramfit.fit("y ~ x + g", FEW).plot().axes[0]
    expected = smf.ols("y ~ x + g", FEW).fit().conf_int().loc[["x", "g[T.b]"]]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x", "g[T.b]"]
    assert np.array(ax.collections[0].get_segments())[:, :, 0] == pytest.approx(expected.to_numpy())


def test_many_coefficients_are_cut_to_the_strongest():
    level = np.arange(4_000) % 200
    y = 9.0 * (level == 150) + np.random.default_rng(1).normal(size=4_000)
    figure = gramfit.fit("y ~ C(g)", {"g": level, "y": y}).plot()
    assert "C(g)[T.150]" in [label.get_text() for label in figure.axes[0].get_yticklabels()]
    assert "30 of 199" in caption(figure)


def test_the_curve_and_the_bins_are_adjusted_for_the_other_predictors():
    figure = gramfit.fit("y ~ poly(x, 2) + z + g", MANY).plot(source=MANY)
    for x, y in (curve(figure), bin_means(figure)):
        assert np.ptp(y - x**2) < 0.03
        assert y[0] == pytest.approx(5 * MANY.z.median() + 3, abs=0.2)


def test_bins_are_weighted_means_of_every_row_on_any_number_of_threads():
    data = MANY.assign(x=MANY.x.round())
    fit = gramfit.fit("y ~ x", data, weights="w")
    expected = (data.y * data.w).groupby(data.x).sum() / data.w.groupby(data.x).sum()
    for threads in (1, 3):
        x, y = bin_means(fit.plot("fit", data, threads=threads))
        assert y[np.isfinite(x)] == pytest.approx(expected.to_numpy(), rel=1e-12)


def test_a_wild_value_sets_no_scale():
    wild = FEW.copy()
    wild.loc[0, "x"], wild.loc[1, "y"] = 224_481, 1e9
    figure = gramfit.fit("y ~ x", FEW).plot("fit", wild)
    assert figure.axes[0].get_xlim()[1] < 5
    assert figure.axes[0].get_ylim()[1] < 100
    assert "1 beyond the axes" in caption(figure)


def test_a_handful_of_rows_is_drawn_whole():
    data = {"x": [1, 2, 3, 4, 5, 6], "y": [1, 3, 2, 5, 4, 7]}
    low, high = gramfit.fit("y ~ x", data).plot(source=data).axes[0].get_ylim()
    assert low < 1 < 7 < high


def test_residuals_show_the_missing_curvature():
    x, y = bin_means(gramfit.fit("y ~ x + z + g", MANY).plot("residuals", MANY, x="x"))
    assert y == pytest.approx((x - 2) ** 2 - 4 / 3, abs=0.05)


def test_a_stream_is_drawn_from_a_sample_and_says_so():
    figure = gramfit.fit("y ~ x", FEW).plot("residuals", iter(pa.table(MANY).to_batches(9_000)))
    assert caption(figure).startswith("20,000 of 100,000 rows")


def test_a_surface_colours_bins_by_their_means():
    data = {"a": MANY.x, "b": MANY.z - MANY.x, "y": MANY.x * 10}
    mesh = gramfit.fit("y ~ poly(a, b, 2)", data).plot(source=data).axes[0].collections[0]
    corners, means = mesh.get_coordinates()[1:, :, 0], mesh.get_array()
    assert np.ma.all((10 * corners[:, :-1] - 0.1 <= means) & (means <= 10 * corners[:, 1:] + 0.1))


def test_many_cycles_are_drawn_as_a_spectrum_and_few_as_a_curve():
    hours = np.arange(24 * 100)
    data = pd.DataFrame({"t": hours.astype("M8[h]"), "y": 3 * np.cos(2 * np.pi * hours / 12)})
    formula = 'y ~ fourier(t, 3, period="1d")'
    frequency, amplitude = curve(gramfit.fit(formula, data).plot(source=data))
    assert [*frequency, *amplitude] == pytest.approx([1, 2, 3, 0, 3, 0], abs=1e-12)
    days, y = curve(gramfit.fit(formula, data[:72]).plot(source=data[:72]))
    assert y == pytest.approx(3 * np.cos(4 * np.pi * days), abs=1e-6)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x | g", {}),
        ("y ~ x + z", {"penalty": gramfit.Ridge(1.0)}),
        ("y ~ x + I(2 * x)", {}),
        ("log(x) ~ z * g", {"where": "x > 1", "se": "HC1"}),
        ("y ~ [x ~ z]", {"weights": "w", "weight_kind": "frequency"}),
        ("y ~ x + s(z)", {}),
    ],
)
@pytest.mark.parametrize("kind", ["fit", "residuals", "coefficients", "qq"])
def test_every_kind_of_fit_is_drawn(formula, options, kind):
    ax = gramfit.fit(formula, FEW, **options).plot(kind, FEW).axes[0]
    assert all(np.isfinite(line.get_ydata()).any() for line in ax.lines[:2])
    assert ax.lines


@pytest.mark.parametrize("kind", ["fit", "residuals", "coefficients"])
def test_names_stay_text(kind, tmp_path):
    data = {r"$\bad{$": FEW.x, "$y_$": FEW.y}
    gramfit.fit("`$y_$` ~ .", data).plot(kind, data, path=tmp_path / "a.svg")
    assert "$y_$" in (tmp_path / "a.svg").read_text("utf-8")


@pytest.mark.parametrize(
    "choice",
    [
        {"penalty": gramfit.Lasso()},
        {"formulas": ["y ~ x", "y ~ x + z"]},
        {"formulas": ["y ~ x", "y ~ x + z"], "penalty": gramfit.Ridge([0.1, 10.0])},
    ],
)
def test_the_validation_curve_marks_the_best(choice):
    cv = gramfit.Accumulator("y ~ x + z", folds=4).update(FEW).cross_validate(**choice)
    (best,) = (line for line in cv.plot().axes[0].lines if line.get_label() == "Lowest error")
    assert cv.mse.min() in best.get_xydata()


def test_given_axes_are_drawn_on():
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert gramfit.fit("y ~ x", FEW).plot("fit", FEW, ax=right) is figure
    assert (left.has_data(), right.has_data()) == (False, True)


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        (["pie"], {}, "Use one of"),
        ([FEW], {}, "give rows as source="),
        (["fit"], {}, "Give source="),
        (["fit", FEW], {"x": "g"}, "Choose from x"),
        (["residuals", FEW], {"x": "g"}, "a number or a time"),
        (["fit", FEW[:0]], {}, "No row"),
        (["qq", FEW[:0]], {}, "No row"),
        (["residuals", FEW], {"x": ["x", "z", "w"]}, "two different ones"),
        (["residuals", FEW], {"x": ["x", "x"]}, "two different ones"),
        ([], {"aspect": "square"}, '"equal" or "auto"'),
        (["spectrum"], {}, "no harmonics"),
        ([], {"path": "picture.txt"}, "picture format"),
    ],
)
def test_bad_requests_name_their_remedy(arguments, options, words):
    with pytest.raises(gramfit.GramfitError, match=words):
        gramfit.fit("y ~ x + g", FEW).plot(*arguments, **options)


def test_a_missing_matplotlib_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(gramfit.GramfitError, match="pip install matplotlib"):
        gramfit.fit("y ~ x", FEW).plot()


def test_pyplot_is_never_imported(tmp_path):
    code = (
        "import sys, gramfit; d = {'x': [1, 2, 3], 'y': [1, 3, 4]};"
        "gramfit.fit('y ~ x', d).plot('fit', d, path='a.png');"
        "assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("stored", [int, str])
def test_a_column_that_spells_dates_is_drawn_as_dates(stored):
    days = pd.date_range("2001-01-01", periods=900)
    data = pd.DataFrame({"d": days.strftime("%Y%m%d").astype(stored), "y": np.arange(900) ** 2.0})
    x, y = curve(gramfit.fit("y ~ poly(date(d, '%Y%m%d'), 2)", data).plot(source=data))
    since_2001 = x - 11_323  # Matplotlib counts days from 1970.
    assert (since_2001[0], since_2001[-1]) == pytest.approx((0, 899))
    assert y == pytest.approx(since_2001**2, abs=1e-6)


@pytest.mark.parametrize("is_time", [False, True])
def test_many_cycles_of_one_period_are_folded(is_time):
    t = np.random.default_rng(0).integers(0, 3_600_000, 5_000)
    data = {"t": t.astype("M8[s]") if is_time else t, "y": np.sin(2 * np.pi * t / 3600)}
    period = "'1h'" if is_time else 3600
    figure = gramfit.fit(f"y ~ fourier(t, 2, period={period})", data).plot("fit", data)
    for x, y in (curve(figure), bin_means(figure)):
        assert y == pytest.approx(np.sin(2 * np.pi * x), abs=0.01)
    assert figure.axes[0].get_xlabel() == "Phase of t, in cycles"


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ harmonics(t, periods=[0.5175, 0.9973])",
        "y ~ sin(2 * pi * t / 0.5175) + sin(2 * pi * t / 0.9973)",
        "y ~ harmonics(date(t, unit='d'), periods=['0.5175d', '0.9973d'])",
    ],
)
def test_a_year_of_tides_is_drawn_without_aliasing(formula):
    def tide(t):
        return np.sin(2 * np.pi * t / 0.5175) + np.sin(2 * np.pi * t / 0.9973)

    t, between = np.random.default_rng(0).uniform(0, 365, (2, 400))
    data = {"t": t, "y": tide(t)}
    x, y = curve(gramfit.fit(formula, data).plot("fit", data))
    between = between.clip(t.min(), t.max())
    assert np.interp(between, x, y) == pytest.approx(tide(between), abs=0.03)


def test_cycles_too_fast_to_draw_are_shaded_over_their_range():
    t = np.append(np.random.default_rng(0).uniform(0, 999, 400), [0, 999])  # A grid keeps step.
    data = {"t": t, "y": t / 500 + np.sin(2 * np.pi * t * 1000)}
    ax = gramfit.fit("y ~ t + fourier(t, 1, period=0.001)", data).plot("fit", data).axes[0]
    x, y = ax.collections[0].get_paths()[0].vertices.T
    assert np.abs(y - x / 500) == pytest.approx(1, abs=0.01)
    assert (y - x / 500).mean() == pytest.approx(0, abs=0.01)


def test_dates_do_not_collide_in_a_narrow_panel():
    days, y = np.arange(365), np.random.default_rng(0).normal(size=365)
    data = {"t": np.datetime64("2010-01-01") + days, "z": days % 7, "y": y}
    figure = gramfit.fit("y ~ te(t, z, k=4)", data).plot()
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_xticklabels()]
    assert len(boxes) >= 3
    assert np.min([b.x0 for b in boxes[1:]] - np.array([b.x1 for b in boxes[:-1]])) > 10


def test_a_generalised_model_has_no_quantile_plot():
    with pytest.raises(gramfit.GramfitError, match="not meant to be normal"):
        gramfit.fit("w ~ x", FEW, family="poisson").plot("qq", FEW)


def test_a_fit_without_numbers_is_refused():
    with pytest.raises(gramfit.GramfitError, match="no coefficients"):
        gramfit.fit("y ~ 1 | g", FEW).plot()
    fits = gramfit.fit_many("y ~ x", FEW.assign(first=FEW.index == 0), by="first")
    with pytest.raises(gramfit.GramfitError, match=r"no fit to draw.*fewer rows"):
        fits[True].plot()


def test_named_periods_are_drawn_by_name():
    periods = {f"P{k}": 2 + k / 7 for k in range(9)}
    data = {"t": FEW.x * 99, "y": np.cos(np.pi * FEW.x * 99) + FEW.z / 99}
    fit = gramfit.fit(f"y ~ harmonics(t, periods={periods})", data)
    assert fit.plot("spectrum").axes[0].texts[0].get_text() == "P0"
    ticks = fit.plot("coefficients").axes[0].get_yticklabels()
    assert ticks[0].get_text() == "harmonics(t, ...)[cos(P0)]"


def test_many_fits_point_to_the_plots_of_each():
    with pytest.raises(AttributeError, match=r"fits\[label\]\.plot"):
        gramfit.fit_many("y ~ x", FEW, by="g").plot()


@pytest.mark.parametrize("kind", ["fit", "residuals", "smooths"])
@pytest.mark.parametrize(
    ("stretch", "aspect", "expected"),
    [(2, None, 1), (20, None, "auto"), (20, "equal", 1), (2, "auto", "auto")],
)
def test_a_map_has_one_scale_if_its_ranges_are_alike(kind, stretch, aspect, expected):
    data = FEW.assign(z=stretch * FEW.x.to_numpy()[::-1])
    figure = gramfit.fit("y ~ te(x, z, k=4)", data).plot(kind, data, x=["x", "z"], aspect=aspect)
    assert figure.axes[0].get_aspect() == expected


@pytest.mark.parametrize("terms", ["x + size | firm", "log(size) + x | firm", "x + size + C(firm)"])
def test_a_fit_is_drawn_although_the_firms_absorb_a_term(terms):
    firm = np.maximum(np.arange(len(FEW)) % 20 - 2, 0)  # The commonest is not the median.
    data = FEW.assign(firm=firm, size=firm + 1.0, y=FEW.y + firm)
    figure = gramfit.fit(f"y ~ {terms}", data).plot("fit", data)
    x, y = max((line.get_xydata() for line in figure.axes[0].lines), key=len).T
    assert figure.axes[0].get_xlabel() == "x"
    slope = smf.ols("y ~ x + C(firm)", data).fit().params.x
    assert np.polyfit(x, y, 1)[0] == pytest.approx(slope)
