"""One parser reads the times in filters, arguments and the names of folders."""

import numpy as np
import pytest

from gramfit.base.times import has_offset, parse_iso


@pytest.mark.parametrize(
    ("text", "in_utc", "unit"),
    [
        ("2024-02-29", "2024-02-29", "s"),
        ("0001-01-01 08", "0001-01-01T08", "s"),
        ("20240229T0830Z", "2024-02-29T08:30", "s"),
        ("1969-12-31 23:59:59.5", "1969-12-31T23:59:59.5", "ms"),
        ("2024-01-01T00:30:00.0001+01:00", "2023-12-31T23:30:00.0001", "us"),
        ("2024-01-01 00:00:00.123456789-0530", "2024-01-01T05:30:00.123456789", "ns"),
    ],
)
def test_a_time_keeps_every_digit_as_numpy_does(text, in_utc, unit):
    time = parse_iso(text)
    assert time.ticks == np.datetime64(in_utc, unit).astype(np.int64)
    assert time.per_second == np.timedelta64(1, "s") / np.timedelta64(1, unit)
    assert has_offset(text) == (time.offset is not None)


@pytest.mark.parametrize("text", ["2023-02-29", "2024-01-31+01:00", "2024-01-31 08.5", "2024", ""])
def test_text_that_names_no_moment_is_refused(text):
    with pytest.raises(ValueError, match=r"ISO 8601|range"):
        parse_iso(text)
