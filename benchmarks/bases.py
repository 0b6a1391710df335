"""The races' bases, written as a skilled NumPy user would: scaled by hand, with recurrences."""

import numpy as np

SURFACE_CENTRE = (500_000, 4_200_000)
SPLINE_KNOTS = tuple(round(1000 * i / 51, 3) for i in range(1, 51))


def _powers(base, count):
    power = base
    yield power
    for _ in range(count - 1):
        power = power * base
        yield power


def _phasor(turns):
    angle = 2 * np.pi * (turns - np.rint(turns))
    phasor = np.empty(len(angle), complex)
    np.cos(angle, out=phasor.real)
    np.sin(angle, out=phasor.imag)
    return phasor


def _harmonics(turns, count):
    for wave in _powers(_phasor(turns), count):
        yield wave.real
        yield wave.imag


def _unit_square(columns):
    return [(columns[name] - c) / 500 for name, c in zip("xy", SURFACE_CENTRE, strict=True)]


def quadratic(columns):
    """As the formula writes it, uncentred; this works on Polars expressions too."""
    x, y = columns["x"], columns["y"]
    return [x, y, x * x, y * y]


def sawtooth(columns):
    return _harmonics(columns["t"], 32)


def trend_and_cycles(columns):
    days = (columns["time"] - np.datetime64("2025-07-01", "us")).view(np.int64) / 86_400e6
    return [days, *_harmonics(days, 6), *_harmonics(days / 365.25, 4)]


def polynomial_2d(columns):
    xs, ys = (list(_powers(u, 8)) for u in _unit_square(columns))
    return [*xs, *ys, *(xs[i] * ys[j] for i in range(7) for j in range(7 - i))]


def fourier_2d(columns):
    xs, ys = (list(_harmonics(u / 2, 6)) for u in _unit_square(columns))
    return [*xs, *ys, *(x * y for x in xs for y in ys)]


def spline(columns):
    from scipy.interpolate import BSpline

    knots = np.r_[[0.0] * 4, SPLINE_KNOTS, [1000.0] * 4]
    # Extrapolating skips a slow check of the bounds. The intercept stands in for the first column.
    matrix = BSpline.design_matrix(columns["t"], knots, 3, extrapolate=True)
    return matrix.toarray(order="F").T[1:]
