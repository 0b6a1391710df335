import numpy as np
import pyarrow as pa
import pytest

import gramfit

TAU = 2 * np.pi


def start_of(fit):
    return fit._estimates.solution.solved.method


@pytest.mark.parametrize(("size", "order"), [(64, 31), (101, 50), (300_000, 20)])
def test_on_an_even_grid_the_coefficients_are_the_fft(size, order):
    y = np.random.default_rng(0).normal(size=size)
    fit = gramfit.fit(f"y ~ fourier(t, {order}, period={size})", {"t": np.arange(size), "y": y})
    spectrum = np.fft.rfft(y)[: order + 1] / size
    found = [fit.coef[0], *(fit.coef[1::2] - 1j * fit.coef[2::2]) / 2]
    np.testing.assert_allclose(found, spectrum, rtol=0, atol=1e-13)
    assert (fit.orthogonal, start_of(fit)) == (True, "diagonal")


def test_on_an_even_plane_grid_they_are_fft2():
    image = np.random.default_rng(1).normal(size=(12, 9))
    i, j = np.indices(image.shape).reshape(2, -1)
    term = "fourier(i, j, 4, period=[12, 9])"
    fit = gramfit.fit(f"v ~ {term}", {"i": i, "j": j, "v": image.ravel()})
    spectrum = np.fft.fft2(image) / image.size
    multiples = [(a, b) for a in range(5) for b in range(-4, 5) if (a, b) > (0, 0)]
    found = [fit[f"{term}[cos({a},{b})]"] - 1j * fit[f"{term}[sin({a},{b})]"] for a, b in multiples]
    np.testing.assert_allclose(found, [2 * spectrum[m] for m in multiples], rtol=0, atol=1e-13)
    assert (len(fit.names), fit.orthogonal, start_of(fit)) == (81, True, "diagonal")


@pytest.mark.parametrize(
    ("function", "mean", "cosines", "sines"),
    [
        (np.sign, 0, lambda k: 0 * k, lambda k: 4 / (np.pi * k) * (k % 2)),
        (np.square, np.pi**2 / 3, lambda k: 4 * (-1.0) ** k / k**2, lambda k: 0 * k),
    ],
    ids=["square wave", "parabola"],
)
def test_finer_grids_converge_to_the_textbook_series(function, mean, cosines, sines):
    k = np.arange(1, 8)
    series = [mean, *np.stack([cosines(k), sines(k)], axis=1).ravel()]
    errors = []
    for size in (100, 1000, 10_000):
        x = (np.arange(size) + 0.5) * TAU / size - np.pi
        fit = gramfit.fit("v ~ fourier(x, 7)", {"x": x, "v": function(x)})
        errors.append(np.abs(fit.coef - series).max())
        assert (fit.orthogonal, start_of(fit)) == (True, "diagonal")
    assert errors[2] < errors[1] / 90 < errors[0] / 90**2  # The midpoint rule's second order.


def test_orthogonality_is_found_from_the_rows():
    t, y = np.arange(48.0), np.random.default_rng(2).normal(size=48)
    assert not gramfit.fit("y ~ fourier(t, 3, period=48)", {"t": t[1:], "y": y[1:]}).orthogonal
    nodes, weights = np.polynomial.legendre.leggauss(48)
    rows = {"x": nodes, "w": weights, "c": np.cos((t + 0.5) * np.pi / 48), "y": y}
    assert gramfit.fit("y ~ legendre(x, 6, domain=[-1, 1])", rows, weights="w").orthogonal
    assert not gramfit.fit("y ~ legendre(x, 6, domain=[-1, 1])", rows).orthogonal
    assert gramfit.fit("y ~ chebyshev(c, 6, domain=[-1, 1])", rows).orthogonal


@pytest.mark.parametrize(
    ("t", "period"),
    [
        (np.arange(80), 8),
        (np.arange(80) + 1.7e9, 8),
        (np.arange(80) * 0.1, 0.8),
        (np.arange(80) * TAU / 8, TAU),
        (pa.array(np.arange(80) * 3 * 3600 + 1_699_920_000, pa.timestamp("s")), '"1d"'),
    ],
    ids=["whole", "large", "tenths", "radians", "times"],
)
def test_harmonics_that_the_sampling_cannot_resolve_are_aliased(t, period):
    y, term = np.random.default_rng(3).normal(size=80), f"fourier(t, 6, period={period})"
    fit = gramfit.fit(f"y ~ {term}", {"t": t, "y": y})
    assert fit.aliased == tuple(f"{term}[{s}]" for s in ("sin4", "cos5", "sin5", "cos6", "sin6"))
    assert any(f"does not resolve {term}[4], {term}[5], {term}[6]:" in note for note in fit.notes)
    amplitudes = fit.harmonics()["amplitude"].to_numpy()
    np.testing.assert_allclose(amplitudes[:3], np.abs(np.fft.rfft(y)[10:40:10]) / 40, rtol=1e-12)
    assert np.isnan(amplitudes[3:]).all()


def test_a_collinear_column_that_is_no_harmonic_is_not_blamed_on_the_sampling():
    t, y = np.random.default_rng(4).normal(size=(2, 50))
    fit = gramfit.fit("y ~ fourier(t, 2) + t + I(2 * t)", {"t": t, "y": y})
    assert fit.aliased == ("I(2 * t)",)
    assert not any("sampling" in note for note in fit.notes)


@pytest.mark.parametrize("absorbed", ["", "| g"])
def test_amplitude_and_phase_are_those_of_a_delayed_cosine(absorbed):
    rng = np.random.default_rng(5)
    t = rng.uniform(0, 100, 200)
    y = 3 * np.cos(TAU * (t - 2) / 24 - 0.7) + 0.5 * np.cos(TAU * (t - 2) / 12 + 2.5) + t
    rows = {"t": t, "y": y, "g": rng.integers(0, 3, 200)}
    table = gramfit.fit(f"y ~ t + fourier(t, 2, 24, origin=2) {absorbed}", rows).harmonics()
    assert table["term"].to_pylist() == [f"fourier(t, 2, 24, origin=2)[{k}]" for k in (1, 2)]
    assert table["period"].to_pylist() == [24, 12]
    np.testing.assert_allclose([table["amplitude"], table["phase"]], [[3, 0.5], [0.7, -2.5]])


@pytest.mark.parametrize("se", ["classical", "HC1"])
def test_their_errors_follow_by_the_delta_method(se):
    import statsmodels.api as sm
    from statsmodels.tools.numdiff import approx_fprime

    rng = np.random.default_rng(6)
    t = rng.uniform(0, 2, 200)  # A third of a period, so that the two coefficients are correlated.
    y = 2 * np.cos(t - 1) + rng.normal(0, 0.1, 200) * t
    peer = sm.OLS(y, np.c_[np.ones(200), np.cos(t), np.sin(t)]).fit(
        cov_type=se.replace("classical", "nonrobust")
    )
    slopes = approx_fprime(
        peer.params, lambda c: np.array([np.hypot(*c[1:]), np.arctan2(c[2], c[1])]), centered=True
    )
    (row,) = gramfit.fit("y ~ fourier(t, 1)", {"t": t, "y": y}, se=se).harmonics().to_pylist()
    expected = np.sqrt(np.diag(slopes @ peer.cov_params() @ slopes.T))
    np.testing.assert_allclose([row["amplitude_se"], row["phase_se"]], expected, rtol=1e-6)


def test_a_plane_wave_has_a_frequency_along_each_variable():
    x, z = np.random.default_rng(7).uniform(0, 12, (2, 300))
    rows = {"x": x, "z": z, "v": 2 * np.cos(TAU * (x / 3 - z / 4) - 1)}
    table = gramfit.fit("v ~ fourier(x, z, 2, period=[3, 8])", rows).harmonics().to_pylist()
    row = max(table, key=lambda row: row["amplitude"])
    assert (row["term"], row["frequency"]) == (
        "fourier(x, z, 2, period=[3, 8])[1,-2]",
        [1 / 3, -1 / 4],
    )
    assert [row["period"], row["amplitude"], row["phase"]] == pytest.approx([2.4, 2, 1])


@pytest.mark.parametrize("order", [1, -1])
def test_each_level_of_an_interaction_has_its_own_harmonics(order):
    t, g = np.random.default_rng(8).uniform(0, 7, 300), np.arange(300) % 3
    rows = {"t": t, "g": g, "y": (g + 1) * np.cos(t) + (g + 4) * np.sin(2 * t)}
    table = gramfit.fit(f"y ~ {':'.join(['C(g)', 'fourier(t, 2)'][::order])}", rows).harmonics()
    found = dict(zip(table["term"].to_pylist(), table["amplitude"].to_pylist(), strict=True))
    assert found == pytest.approx(
        {
            ":".join([f"C(g)[{level}]", f"fourier(t, 2)[{k}]"][::order]): level + 3 * k - 2
            for level in range(3)
            for k in (1, 2)
        }
    )


def test_a_model_without_harmonics_says_so():
    with pytest.raises(gramfit.GramfitError, match="no harmonics"):
        gramfit.fit("y ~ t", {"t": [1, 2, 3], "y": [1, 3, 2]}).harmonics()


@pytest.mark.parametrize(
    "periods", ['{"M2": "12.42h", "weekly": "7d"}', 'c(M2="12.42h", weekly="7d")']
)
def test_periods_may_be_named_and_print_as_typed(periods, tmp_path):
    hours = np.arange(2000)
    y = 3 * np.cos(2 * np.pi * hours / 12.42 - 0.5) + 2 * np.cos(2 * np.pi * hours / 168 + 1)
    rows = {"t": np.datetime64("1970-01-01", "s") + 3600 * hours, "y": y}
    gramfit.fit(f"y ~ harmonics(t, periods={periods})", rows, save=tmp_path / "state")
    fit = gramfit.load(tmp_path / "state").solve()
    assert fit.names[1] == f"harmonics(t, periods={periods})[cos(M2)]"
    table = fit.harmonics()
    printed = [line.split() for line in repr(table).splitlines()[1:]]
    assert [[*cells[:3], cells[4]] for cells in printed] == [
        ["M2", "12.42h", "3", "0.5"],
        ["weekly", "7d", "2", "-1"],
    ]
    assert pa.table(table)["period"].to_pylist() == pytest.approx([12.42 * 3600, 7 * 86_400])


@pytest.mark.parametrize("periods", ['{"a": 2, "a": 3}', '{"a": 2, "b": 2}', "[]"])
def test_names_and_periods_must_differ(periods):
    with pytest.raises(gramfit.GramfitError, match="different periods"):
        gramfit.fit(f"y ~ harmonics(t, periods={periods})", {"t": [1, 2, 3], "y": [1, 3, 2]})
