"""Files as they are really saved, from the path to the result."""

import datetime
import json
import math
from collections import Counter
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import statsmodels.formula.api as smf

import gramfit
from gramfit.formula import quote


def assert_agrees(values, expected):
    assert values["n"] == expected.nobs
    assert sorted(values["coef"]) == pytest.approx(sorted(expected.params), rel=1e-8)


def test_the_flights_command_prints_the_reference_coefficients(command, reference_data):
    flights = reference_data / "real/nycflights13_flights.parquet"
    out = command("fit 'arr_delay ~ dep_delay + distance'", flights).out
    # From statsmodels.
    for figure in ("327,346", "-3.21277944083 ", " 1.01807720801 ", "-0.00255058645298 "):
        assert figure in out


def test_the_weather_file_whose_integers_turn_into_decimals(command, reference_data):
    path, formula = (
        reference_data / "real/nycflights13_weather.csv",
        "temp ~ precip + visib + wind_speed + origin",
    )
    assert_agrees(
        command("fit --json", formula, path).json, smf.ols(formula, pd.read_csv(path)).fit()
    )


@pytest.mark.parametrize("step", [1, -1])
def test_the_taxi_months_in_either_order(command, reference_data, step):
    months = sorted(reference_data.glob("real/green_*.parquet"))[::step]
    formula = "tip_amount ~ fare_amount + passenger_count + C(payment_type) + store_and_fwd_flag"
    values = command("fit --json", formula, *months).json
    assert_agrees(
        values, smf.ols(formula, pd.concat(map(pd.read_parquet, months), ignore_index=True)).fit()
    )
    assert "C(payment_type)[T.2]" in values["names"]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_text_gives_what_parquet_gives(command, suffix):
    rng = np.random.default_rng(0)
    days = [datetime.date(2024, 1, 1) + datetime.timedelta(int(d)) for d in rng.integers(0, 99, 90)]
    table = pa.table(
        {
            "y": rng.normal(size=90),
            "unit price (€)": pa.array(rng.normal(size=90), mask=np.arange(90) == 4),
            "code": rng.choice(["007", "7", "12"], 90),
            "zone": rng.choice([2, 10, 33], 90),
            "country": rng.choice(["NA", "NO", 'a, "b"'], 90),
            "open": rng.random(90) < 0.5,
            "day": days,
            "week": [day - datetime.timedelta(day.toordinal() % 28) for day in days],
        }
    )
    pq.write_table(table, "t.parquet")
    pyarrow.csv.write_csv(table, "t.csv")
    with open("t.jsonl", "w") as lines:
        lines.writelines(json.dumps(row, default=str) + "\n" for row in table.to_pylist())
    formula = "y ~ `unit price (€)` + code + C(zone) + country + open + day + C(week)"
    text, parquet = (command("fit --json", formula, f"t.{end}").json for end in (suffix, "parquet"))
    assert {"code[T.7]", "C(zone)[T.10]", "open[T.True]", "country[T.NO]"} < set(text["names"])
    assert (text["names"], text["n"], text["dropped"]) == (parquet["names"], 89, 1)
    assert text["coef"] == pytest.approx(parquet["coef"], rel=1e-12)


# As documented with the file, since pyarrow misreads the last.
INT96_MICROSECONDS = [
    *(1704141296123456, 1704070800000000, 253402225200000000),
    *(1735599600000000, 9089380393200000000),
]


def assert_sums_of_numbers(path, name, values):
    sums = gramfit.Accumulator(f"I(2*{quote(name)}) ~ {quote(name)}").update(path)
    assert sums.n == len(values)
    if values:
        (_, total), (_, squares) = sums.gram()
        assert abs(total - sum(values)) <= 1e-15 * sum(map(abs, values))
        assert squares == pytest.approx(float(sum(value**2 for value in values)), rel=1e-15, abs=0)


def assert_counts_of_labels(path, name, values):
    term = quote(name)
    sums = gramfit.Accumulator(f"I(1*is_null({term})) ~ 0 + C({term})").update(path)
    assert sums.n == len(values)
    if values:
        assert sorted(sums.gram().diagonal()) == sorted(Counter(values).values())


def test_every_sample_parquet_file_gives_the_sums_of_its_values(reference_data, subtests):
    files = sorted(reference_data.glob("parquet/*.parquet"))
    assert len(files) > 30
    for path in files:
        table = pq.read_table(path, coerce_int96_timestamp_unit="us")
        for name, column in zip(table.column_names, table.columns, strict=True):
            is_time = pa.types.is_timestamp(column.type)
            values = (column.cast(pa.int64()) if is_time else column).drop_null().to_pylist()
            if path.stem == "int96_from_spark":
                values = INT96_MICROSECONDS
            with subtests.test(f"{name} in {path.name}"):
                if values and isinstance(values[0], bool | str | bytes):
                    assert_counts_of_labels(path, name, values)
                elif not pa.types.is_nested(column.type):
                    unit = 10**6 if is_time else 1
                    exact = [Fraction(value) / unit for value in values if not math.isnan(value)]
                    assert_sums_of_numbers(path, name, exact)
