"""What cells mean: numbers, labels, dates and missing values."""

import csv
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from gramfit.base.kinds import Kind
from gramfit.errors import DataError


def column(*cells, delimiter="\t"):
    return f"x{delimiter}n\n" + "".join(f"{cell}{delimiter}1\n" for cell in cells)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["+1", "1e3", ".5", "−2", " 7 ", "inf"], {}, [1, 1000, 0.5, -2, 7, np.inf]),
        (["1,5", "1,234", "-0,25"], {}, [1.5, 1.234, -0.25]),
        (["1,234.5", "2,000", "1,23,456"], {}, [1234.5, 2000, 123456]),
        (["1.234,5", "2.000"], {}, [1234.5, 2000]),
        (["1 234", "1\u202f234.5", "1'000"], {}, [1234, 1234.5, 1000]),
        (["1,234"], {"decimal": ","}, [1.234]),
        (["1,234"], {"thousands": ","}, [1234]),
        (["1.234"], {"thousands": "."}, [1234]),
        (["1", "NA", " NA ", "", "#N/A", "NaN"], {}, [1, None, None, None, None, None]),
        (["1", " -999", "-999.0"], {"missing": -999}, [1, None, None]),
        (["1", "?", "-", "NA"], {"missing": "?,-"}, [1, None, None, None]),
        (["9007199254740993", "NA", "+1"], {}, [2**53 + 1, None, 1]),
        (["TRUE", " false", "NA"], {}, [True, False, None]),
        (["9:30", "1:05:30 PM"], {}, [timedelta(minutes=570), timedelta(seconds=47130)]),
    ],
)
def test_values_are_read_as_written(read, cells, options, expected):
    assert read(column(*cells), "x", **options)["x"] == expected


@pytest.mark.parametrize("text", [column("1,234", "5"), column("1.234", "5", delimiter=";")])
def test_a_mark_that_reads_either_way_names_the_options(read, text):
    with pytest.raises(DataError, match=r"line 2.*1.234.*decimal=.*thousands="):
        read(text, "x")


def test_another_column_can_settle_the_decimal_mark(read):
    assert read("x;y\n1,234;0,5\n", "x") == {"x": [1.234]}
    assert read("x;y\n1.234;0.5\n", "x") == {"x": [1.234]}


@pytest.mark.parametrize("row", [0, 1, 500, 999])
@pytest.mark.parametrize("word", ["oops", "0x10", "1,50", "12%"])
def test_a_stray_word_is_an_error_with_its_place(read, small_blocks, row, word):
    cells = [f"{i}.5" for i in range(1000)]
    cells[row] = word
    with pytest.raises(DataError, match=rf"data.csv, line {row + 4}: column 'x' holds '{word}'"):
        read("Title\n\n" + column(*cells), "x")


@pytest.mark.parametrize("cells", [["-", "-", "-", "1", "2"], ["$5", "$6"], ["a", "1"]])
def test_spoilt_numbers_never_become_categories(read, cells):
    with pytest.raises(DataError, match="line 2"):
        read(column(*cells), "x")


def test_integers_may_later_turn_into_decimals_or_grow_huge(read, small_blocks):
    values = [*range(500), 0.5, *range(500), 2**60 + 1]
    assert read(column(*values), "x")["x"] == values


def test_clean_and_untidy_blocks_give_the_same_bits(read, small_blocks):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=600) * 10.0 ** rng.integers(-300, 300, 600)).tolist()
    text = column(*values)
    assert read(text, "x")["x"] == values
    assert read(text.replace("\n", "\n \n"), "x")["x"] == values


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["007", "7", " 7 ", "NA", ""], {}, ["007", "7", "7", None, None]),
        (["1" * 20, "1" * 19 + "2"], {}, ["1" * 20, "1" * 19 + "2"]),
        (['"NA"', "ZA", "", "NULL"], {}, ["NA", "ZA", None, None]),
        (["NA", "NA"], {"missing": ""}, ["NA", "NA"]),
        (["NA", "ZA"], {"missing": "NA"}, [None, "ZA"]),
        (["NULL", "a", ""], {"missing": ""}, ["NULL", "a", None]),
    ],
)
def test_labels_stay_as_written(read, cells, options, expected):
    assert read(column(*cells), "x", {"x": Kind.LABEL}, **options)["x"] == expected


def test_codes_that_numbers_would_merge_are_labels_unasked(read):
    assert read(column("007", "7"), "x")["x"] == ["007", "7"]
    assert read(column("01", "12"), "x")["x"] == [1, 12]


@pytest.mark.parametrize(
    ("form", "option"),
    [
        ("%Y-%m-%dT%H:%M:%S.%f", None),
        (" %Y/%m/%d %H:%M:%S.%f", None),
        ("%d.%m.%Y %H:%M:%S,%f", None),
        ("%m/%d/%Y %I:%M:%S.%f %p", None),
        ("%d-%b-%Y %H:%M:%S.%f", None),
        ("%A, %B %d, %Y %H:%M:%S.%f", None),
        ("%d/%m/%y %H:%M:%S.%f", "%d/%m/%y"),
    ],
)
def test_dates_are_read_in_any_plain_spelling(read, small_blocks, form, option):
    start = datetime(2024, 2, 25, 0, 30, 5, 250_000)
    times = [start + timedelta(hours=13 * i) for i in range(100)]
    text = column(*(time.strftime(form) for time in times))
    assert read(text, "x", {"x": Kind.NUMBER}, date_format=option)["x"] == times


def test_offsets_give_instants(read):
    text = column("2024-01-01T12:00Z", "2024/01/01 17:30+05:30", "1 Jan 2024 04:00 -0800")
    assert read(text, "x")["x"] == [datetime(2024, 1, 1, 12, tzinfo=UTC)] * 3


@pytest.mark.parametrize("cell", ["03/04/2025", "13/04/25"])
def test_an_ambiguous_date_names_the_option_but_only_if_used(read, cell):
    assert read(column(cell), "n") == {"n": [1]}
    with pytest.raises(DataError, match=f"line 2.*{cell}.*date_format="):
        read(column(cell), "x")


def test_a_date_format_settles_the_order_and_leaves_numbers_alone(read):
    assert read(column("03/04/2025"), "x", date_format="%m/%d/%Y")["x"] == [datetime(2025, 3, 4)]
    assert read("x,n\n19580329,201311\n", "x n", date_format="%Y%m%d") == {
        "x": [datetime(1958, 3, 29)],
        "n": [201311],
    }


@pytest.mark.parametrize("cell", ["30/02/2025", "04/13/2025", "15/04/2025 25:00", "soon"])
def test_an_impossible_date_is_an_error(read, cell):
    with pytest.raises(DataError, match=f"line 4.*{cell}"):
        read(column("13/04/2025", "14/04/2025", cell), "x")


def test_the_weather_file_matches_the_standard_library(read, reference_data):
    text = (reference_data / "real" / "nycflights13_weather.csv").read_text()
    rows = list(csv.DictReader(text.splitlines()))
    found = read(text, "precip visib wind_gust time_hour")
    assert found.pop("time_hour") == [datetime.fromisoformat(row["time_hour"]) for row in rows]
    for name, values in found.items():
        assert values == [None if row[name] == "NA" else float(row[name]) for row in rows]
