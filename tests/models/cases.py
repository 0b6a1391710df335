"""Fits whose sums alone would not give them again, and their rows."""

import numpy as np
import pandas as pd
import pytest

import gramfit
from tests.prediction.kinds_of_fit import rows_of


def changed(**columns):
    return rows_of(0).to_pandas().assign(**columns)


def in_far_levels(frame):
    return frame.o + 1e7 * frame.year


HARD = {
    "far levels": (
        "y ~ C(year) * (x + I(x**2) + I(x**3))", changed(x=in_far_levels), {"cluster": "firm"}
    ),
    "far levels in a family": (
        "count ~ C(year) * x",
        changed(x=in_far_levels, count=lambda d: d["count"] * (d.year != 2003)),
        {"family": "poisson"},
    ),
    "tiny residuals": ("y ~ x", changed(y=lambda d: d.x / 3 + 1e-13 * d.z), {}),
    "nearly collinear": ("y ~ x + v + g", changed(v=lambda d: d.x + 1e-12 * d.z), {"se": "HC1"}),
    "nearly collinear counts": (
        "count ~ x + v",
        changed(v=lambda d: d.x + 1e-11 * d.z),
        {"family": "poisson"},
    ),
    "large category": (
        "y ~ x + C(firm)",
        changed(firm=np.arange(600) % 450, y=lambda d: d.x / 3 + 1e-13 * d.z),
        {},
    ),
    "singletons": ("y ~ x | t + year", changed(t=np.arange(600) % 400), {"cluster": "t"}),
    "kept singletons": ("y ~ x | t", changed(t=np.arange(600) % 400), {"singletons": "keep"}),
    "separated": (
        "count ~ x + I(z > 1) + s(o, k=6) | firm",
        changed(count=lambda d: d["count"] * (d.firm != 3) * (d.z <= 1)),
        {"family": "poisson"},
    ),
    "fractions": ("cost ~ x", changed(), {"family": "poisson"}),
    "far-out and missing": ("y ~ x", changed(x=lambda d: [1e9, None, *d.x[2:]]), {"se": "HC2"}),
    "one cluster": ("y ~ x", changed(firm=1), {"cluster": "firm"}),
    "HAC with instruments": ("y ~ x + [d ~ z]", changed(), {"time": "t"}),
    "times": (
        "y ~ x + C(hour(t))",
        changed(t=pd.date_range("2024-03-20", periods=600, freq="h", tz="Europe/Paris")),
        {},
    ),
}  # fmt: skip


MANY = {
    "groups": ("y ~ x + C(year, 2003)", {"by": "g"}),
    "groups with HC3": ("y + cost ~ x + C(year)", {"by": ["g", "sold"], "se": "HC3"}),
    "groups with instruments": ("y ~ x + [d ~ z]", {"by": "g", "se": "HC1"}),
    "groups with clusters": ("y ~ x | year", {"by": "g", "cluster": "firm"}),
    "groups with HAC": ("y ~ x", {"by": "g", "time": "t", "lags": 2}),
    "groups with a lasso": ("y + cost ~ x + z", {"by": "g", "penalty": gramfit.Lasso(0.1)}),
    "far groups": ("y ~ x + I(x**2) + I(x**3)", {"by": "far"}),
    "responses": ("y + cost ~ x", {"se": "HC1"}),
    "responses with smooths": ("y + cost ~ s(o, k=6) + x", {}),
}


def hard_fit(case):
    formula, rows, options = HARD[case]
    return gramfit.fit(formula, rows, **options), rows


def many_fits(case):
    formula, options = MANY[case]
    rows = changed(far=lambda d: d.firm % 2).query("g != 'south' or year != 2003")
    rows = rows.assign(x=rows.x + 1e9 * rows.far * (case == "far groups"))
    return gramfit.fit_many(formula, rows, **options), rows


def assert_close(found, expected):
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        assert_close([*found.values()], [*expected.values()])
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-9, abs=1e-12, nan_ok=True)
    else:
        assert found == expected
