"""Formats mean what they do to Python, in `date_format` and in `date()` alike."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

import gramfit
from gramfit.base.kinds import Kind
from gramfit.errors import DataError, FormulaError
from gramfit.expressions.evaluation import Evaluator
from gramfit.formula import parse_expression


def values(expression, **columns):
    return Evaluator(pa.record_batch(columns)).values(parse_expression(expression)).to_pylist()


@pytest.fixture(params=["date()", "date_format"])
def parse(request, read):
    def parse(text, form):
        if request.param == "date()":
            return values(f"date(d, '{form}')", d=[text])[0]
        found = read(f"d\tn\n{text}\t17\n", "d n", {"d": Kind.TIME}, date_format=form)
        assert found["n"] == [17]
        return found["d"][0].replace(tzinfo=None)

    return parse


@pytest.mark.parametrize(
    ("text", "form"),
    [
        ("2024-W30-3", "%G-W%V-%u"),
        ("2024-30-3", "%Y-%W-%w"),
        ("2024-200", "%Y-%j"),
        ("2024-07", "%Y-%m"),
        ("1/2/68", "%d/%m/%y"),
        ("20240229235958", "%Y%m%d%H%M%S"),
        ("2024-07-01 10:00 -0230", "%Y-%m-%d %H:%M %z"),
        ("2024-07-01 10:00 UTC", "%Y-%m-%d %H:%M %Z"),
        ("7/1/2024 12:05 AM", "%m/%d/%Y %I:%M %p"),
        ("7/1/2024 12:05 pm", "%m/%d/%Y %I:%M %p"),
        ("7/1/2024 12:05", "%m/%d/%Y %I:%M"),
        ("2024-07-01T10:00:01.5", "%Y-%m-%dT%H:%M:%S.%f"),
        ("Mon Jul  1 10:00:01 2024", "%c"),
    ],
)
def test_a_format_gives_the_value_that_python_gives(parse, text, form):
    moment = datetime.strptime(text, form)
    assert parse(text, form) == moment.replace(tzinfo=None) - (moment.utcoffset() or timedelta())


@pytest.mark.parametrize(
    ("text", "form"),
    [
        ("31/02/2023", "%d/%m/%Y"),
        ("2023-02-29 10:00", "%Y-%m-%d %H:%M"),
        ("2023-366", "%Y-%j"),
        ("2024-30", "%Y-%W"),
        ("2024111", "%Y%m%d"),
        ("1/2/25", "%d/%m/%Y"),
        ("2024-07-01 10:00 EST", "%Y-%m-%d %H:%M %Z"),
        ("2024 10:11", "%Y %H:%H"),
    ],
)
def test_text_that_names_no_one_moment_is_refused(parse, text, form):
    with pytest.raises(DataError, match=text):
        parse(text, form)


def test_every_day_of_a_leap_year_is_read():
    moments = [datetime(2024, 1, 1) + timedelta(minutes=1441 * i) for i in range(366)]
    text = [f"{m.day}/{m.month}/{m:%Y %H:%M}" for m in moments]
    assert values("date(d, '%d/%m/%Y %H:%M')", d=text) == moments


def test_dates_as_stata_and_sas_write_them_are_dates(tmp_path, read):
    text = "day,y\n28feb2021,1\n03mar2021,2\n03MAR2021:12:30:00,4\n1APR2021,6\n"
    assert read(text, "day")["day"][1:3] == [datetime(2021, 3, 3), datetime(2021, 3, 3, 12, 30)]
    (tmp_path / "a.csv").write_text(text)
    assert gramfit.fit("y ~ 1", tmp_path / "a.csv", where="day >= '2021-03-01'").n == 3
    with pytest.raises(DataError, match="date_format='%d%b%y'"):
        read("day,y\n03MAR21,1\n", "day")


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe"])
@pytest.mark.parametrize("year", [2036, 2038, 2500, 9990])
def test_summer_time_goes_on_after_2037(zone, year):
    moments = [datetime(year, 1, 1, tzinfo=UTC) + timedelta(minutes=607 * i) for i in range(900)]
    t = pa.array(moments, pa.timestamp("s", zone))
    assert values("hour(t)", t=t) == [m.astimezone(ZoneInfo(zone)).hour for m in moments]


def test_a_quoted_time_after_2037_is_on_the_local_clock():
    def column(*moment):
        return pa.array([datetime(*moment, tzinfo=UTC)], pa.timestamp("s", "America/New_York"))

    assert values("t == '2040-07-01 12:00'", t=column(2040, 7, 1, 16)) == [True]
    # The clocks skip from 2:00 to 3:00 on 11 March, and repeat an hour on 4 November.
    assert values("t == '2040-03-11 02:30'", t=column(2040, 3, 11, 7)) == [True]
    with pytest.raises(FormulaError, match="one moment"):
        values("t > '2040-11-04 01:30'", t=column(2040, 1, 1))


def test_the_hour_of_a_time_read_with_its_offset_needs_a_zone():
    t, text = "date(d, '%F %R%z')", ["2024-07-01 12:00+02:00"]
    assert values(f"hour({t}, tz='Europe/Paris')", d=text) == [12]
    with pytest.raises(FormulaError, match="tz="):
        values(f"hour({t})", d=text)
