"""Long batches use pooled arrays and sampled shortcuts, which must change no promise."""

import numpy as np
import pyarrow as pa
import pytest

import gramfit
from gramfit.base.buffers import validity
from gramfit.errors import DataError
from gramfit.expressions.error_bounds import over_rows
from gramfit.expressions.values import ErrorBound

ROWS = 70_001


@pytest.mark.parametrize("offset", [0, 3, 8, 13])
def test_the_nulls_of_a_slice_are_those_that_arrow_reports(offset):
    missing = np.random.default_rng(0).random(ROWS) < 0.3
    array = pa.array(np.arange(ROWS), mask=missing).slice(offset, ROWS - 20)
    assert validity(array).tolist() == array.is_valid().to_pylist()


@pytest.mark.parametrize(("value", "error"), [(1e-9, 1e-16), (1.0, 1e-7), (-1e9, 1e-7), (0, 1e-16)])
def test_the_bound_over_rows_holds_for_a_row_that_no_sample_holds(value, error):
    values = np.random.default_rng(0).uniform(1, 2, ROWS)
    errors = 1e-16 * values
    values[1], errors[1] = value, error
    with np.errstate(all="ignore"):
        relative, absolute = over_rows(ErrorBound(0.0, errors), values)
    assert np.all(errors <= (relative * np.abs(values) + absolute) * (1 + 1e-12))
    if abs(value) > 2:  # One large value must not swamp the others.
        assert absolute < 1e-15


def test_a_late_nan_beside_a_computed_column_is_dropped_and_one_that_is_computed_is_refused():
    rng = np.random.default_rng(0)
    x, z, y = rng.uniform(1, 2, (3, ROWS))
    z[-5] = np.nan
    fit = gramfit.fit("y ~ log(x) + z", pa.table({"x": x, "y": y, "z": z}))
    kept = ~np.isnan(z)
    expected = np.linalg.lstsq(np.c_[np.ones(ROWS), np.log(x), z][kept], y[kept])[0]
    assert fit.n == ROWS - 1
    assert fit.coef == pytest.approx(expected, rel=1e-9)
    x[7] = 0
    with pytest.raises(DataError, match=r"log\(x\) is -inf in row 8 "):
        gramfit.fit("y ~ log(x)", pa.table({"x": x, "y": y}))
