import math
import random
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from gramfit.errors import DataError, FormulaError, GramfitError
from gramfit.expressions.evaluation import (
    BUILT_IN,
    Evaluator,
)
from gramfit.expressions.floats import to_float64
from gramfit.formula import parse_expression

pytestmark = pytest.mark.filterwarnings("error")

BIG = 2**62 + 1
NOON = 1_706_702_400  # 2024-01-31 12:00 UTC.


def values(text, functions=None, **columns):
    batch = pa.record_batch(columns)
    return (
        Evaluator(batch, functions or {})
        .values(parse_expression(text, functions or ()))
        .to_pylist()
    )


def test_missing_inputs_give_null_but_made_infinities_and_nans_stay():
    result = values("log(x)", x=[1.0, None, math.nan, 0.0, -1.0])
    assert result[:4] == [0.0, None, None, -math.inf]
    assert math.isnan(result[4])
    assert math.isnan(values("fill_null(x - x, 0)", x=[math.inf])[0])
    assert values("1 // x", x=[0, None, 1]) == [math.inf, None, 1]


@pytest.mark.parametrize(
    ("text", "x", "expected"),
    [
        ("x * x", pa.array([50_000], pa.int32()), 2.5e9),
        ("x + x + x", [BIG], float(3 * BIG)),
        ("x + x - x - 2**62", [BIG], 1),
        ("-x", [-(2**63)], 2.0**63),
        ("x % 10", [BIG], BIG % 10),
        ("x // 3", [-BIG], -BIG // 3),
        ("x % 10", pa.array([2**64 - 1], pa.uint64()), 5),
        ("x > 2.0**62", [BIG], True),
        ("x == 2**62", [BIG], False),
        (f"x < {BIG}", [2.0**62], True),
        (f"x in [{BIG}]", [BIG - 1], False),
        ("x + x", [True], 2),
        ("x == 0.35", [Decimal("0.35")], True),
        (f"x == {BIG - 1}", [Decimal(BIG)], False),
        ("x >= 0.7", pa.array([0.7], pa.float32()), True),
        ("x * x", pa.array([4097], pa.float32()), 4097**2),
        ("x - 1.7e9", pa.array([17 * 10**17 + 1], pa.timestamp("ns")), 1e-9),
        ("x - '2024-01-30'", [date(2024, 1, 31)], timedelta(days=1)),
        ("x + (x - x) - x", [date(2024, 1, 31)], timedelta(0)),
        ("x < '9999-12-31'", pa.array([1], pa.timestamp("ns")), True),
        ("x > '1970-01-01 00:00:00.000000001'", pa.array([2], pa.timestamp("ns")), True),
        ("x > '08:30'", [time(9)], True),
        ("maximum(x, '2024-01-01')", [date(2020, 1, 1)], datetime(2024, 1, 1)),
        ("round(x, 1) + minimum(x, 0)", [1.26], 1.3),
        ("1 < x <= 3 and x not in (2, 2.5)", [3], True),
    ],
)
def test_arithmetic_and_comparisons_neither_wrap_nor_lose_digits(text, x, expected):
    assert values(text, x=x) == [expected]


@pytest.mark.parametrize("name", ["log2", "log1p", "expm1", "sqrt", "tan", "asin", "atanh", "ceil"])
def test_functions_match_the_standard_library(name):
    assert values(f"{name}(x)", x=[0.3]) == pytest.approx([getattr(math, name)(0.3)], rel=1e-15)


@pytest.mark.parametrize(
    "text", ["a and b", "a or b", "not a or b and a", "a == b", "a in (b, True)", "a not in (True)"]
)
def test_logic_matches_sql(text):
    import sqlite3

    pairs = [(a, b) for a in (True, False, None) for b in (True, False, None)]
    database = sqlite3.connect(":memory:")
    query = f"select {text} from (select ? as a, ? as b)"
    expected = [database.execute(query, pair).fetchone()[0] for pair in pairs]
    database.close()
    a, b = map(list, zip(*pairs, strict=True))
    assert values(text, a=a, b=b) == expected
    mask = Evaluator(pa.record_batch({"a": a, "b": b})).keep_mask(parse_expression(text))
    assert mask.tolist() == [value == 1 for value in expected]


TEXT = ["skipped", "a", None, "b"]


@pytest.mark.parametrize(
    "column",
    [
        *(pa.array(TEXT, kind) for kind in ("string", "large_string", "string_view", "binary")),
        pa.array(TEXT).dictionary_encode(),
        pa.DictionaryArray.from_arrays(
            pa.array([0, 1, 2, 3], "uint8"), pa.array(TEXT, "string_view")
        ),
    ],
    ids=lambda column: str(column.type),
)
def test_every_layout_of_text_compares_alike(column):
    s = column[1:]
    assert values("s == 'a'", s=s) == [True, None, False]
    assert values("'a' < s", s=s) == [False, None, True]
    assert values("s in ['b', 'c']", s=s) == [False, None, True]
    assert values("s != other", s=s, other=["a"] * 3) == [False, None, True]
    assert values("fill_null(s, 'b') == 'b'", s=s) == [False, True, True]


def test_a_quoted_time_is_read_in_the_zone_of_the_column():
    t = pa.array([NOON], pa.timestamp("s", "America/New_York"))
    for literal in ("'2024-01-31 07:00'", "date('2024-01-31T07:00')", "'2024-01-31T13:00+01:00'"):
        assert values(f"t == {literal}", t=t) == [True]


@pytest.mark.parametrize("zone", ["UTC", "America/New_York", "Asia/Kolkata"])
def test_calendar_fields_match_datetime(zone):
    seconds = random.Random(1).sample(range(-(10**9), 2 * 10**9), 200)
    local = [datetime.fromtimestamp(s, UTC).astimezone(ZoneInfo(zone)) for s in seconds]
    t = pa.array([s * 1000 for s in seconds], pa.timestamp("ms", zone))
    assert values("hour(t)", t=t) == [moment.hour for moment in local]
    assert values("month(t) == 2", t=t) == [moment.month == 2 for moment in local]
    naive = t.view(pa.timestamp("ms"))
    assert values(f"weekday(t, tz='{zone}')", t=naive) == [moment.weekday() for moment in local]


@pytest.mark.parametrize(
    ("arguments", "x", "expected"),
    [
        ("'%Y%m%d'", 20240229, datetime(2024, 2, 29)),
        ("'%Y%m%d'", 20240229.0, datetime(2024, 2, 29)),
        ("'%d%m%Y'", 1112024, datetime(2024, 11, 1)),
        ("'%d/%m/%Y %H:%M'", "1/2/1850 08:30", datetime(1850, 2, 1, 8, 30)),
        ("unit='d', origin='1700-01-01'", 365.5, datetime(1701, 1, 1, 12)),
        ("unit='ms'", NOON * 1000, datetime(2024, 1, 31, 12)),
    ],
)
def test_date_reads_formats_and_units(arguments, x, expected):
    assert values(f"date(x, {arguments})", x=[x, None]) == [expected, None]


@pytest.mark.parametrize(
    ("arguments", "x"),
    [
        *(("'%Y%m%d'", x) for x in (20230229, 20240431, 2024111, 20240101.5, math.inf, "soon")),
        ("'%d/%m/%Y'", "31/04/2024"),
        ("unit='d'", 1e300),
    ],
)
def test_an_impossible_date_is_an_error(arguments, x):
    with pytest.raises(DataError, match="which is not"):
        values(f"date(x, {arguments})", x=[x])


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("ln(x)", "Did you mean log"),
        ("sqrt(x, 2)", r"Write sqrt\(x\)"),
        ("log(s)", "s is text"),
        ("x == '1'", "do not go together"),
        ("hour(x)", r"date\(x, "),
        ("hour(t, tz='Mars')", "no time zone"),
        ("t > 2024-01-31", "in quotes"),
        ("t > '2024-02-30'", "one moment"),
        ("x and x", "condition"),
        ("x + 1", "condition"),
        ("xx > 0", "Did you mean x"),
    ],
)
def test_mistakes_are_found_without_any_rows(text, hint):
    batch = pa.record_batch({"x": [1], "s": ["a"], "t": [date(2024, 1, 1)]})[:0]
    with pytest.raises(FormulaError, match=hint):
        Evaluator(batch).keep_mask(parse_expression(text))


def test_a_users_function_sees_only_present_rows():
    seen = []

    def f(x, t, label, power):
        seen.append((x.dtype, x.tolist(), t.tolist(), label.tolist(), power))
        x **= power
        return x

    columns = {"x": [2, None, 3], "t": pa.array([1500] * 3, pa.timestamp("ms")), "s": list("abc")}
    assert values("f(x, t, s, power=1 + 1) + 1", {"f": f}, **columns) == [5, None, 10]
    assert values("f(x, x, x, 1)", {"f": f}, x=pa.nulls(2)) == [None, None]
    assert seen[0] == (np.float64, [2, 3], [1.5, 1.5], ["a", "c"], 2)
    assert {label for call in seen for label in call[3]} == {"a", "c"}


@pytest.mark.parametrize("f", [lambda x: (x, -x), lambda x: np.column_stack([x, -x])])
def test_a_users_function_may_return_several_columns(f):
    call, batch = parse_expression("f(x)", ["f"]), pa.record_batch({"x": [1, None, 2]})
    columns = Evaluator(batch, {"f": f}).columns(call)
    assert [column.to_pylist() for column in columns] == [[1, None, 2], [-1, None, -2]]
    with pytest.raises(FormulaError, match="2 columns"):
        Evaluator(batch, {"f": f}).values(call)


@pytest.mark.parametrize("f", [math.log, np.sum, np.diff, lambda x: x * 1j, lambda x: (), print])
def test_a_failing_function_is_named(f):
    with pytest.raises(DataError, match=r"f\(x\) (raised|returned)"):
        values("f(x)", {"f": f}, x=[1.0, 2.0])


@pytest.mark.parametrize(
    "kind", [pa.decimal32(9, 2), pa.decimal64(18, 4), pa.decimal128(15, 2), pa.decimal256(60, 30)]
)
def test_decimals_round_correctly(kind):
    rng, bound = random.Random(2), 10**kind.precision
    exact = [Decimal(f"{rng.randrange(1 - bound, bound)}e-{kind.scale}") for _ in range(500)]
    result = to_float64(pa.array([*exact, None], kind)[3:])
    np.testing.assert_array_equal(result, [*map(float, exact[3:]), math.nan])


def test_times_round_correctly_to_seconds():
    rng = random.Random(3)
    ticks = [rng.randrange(-(2**bits), 2**bits) for bits in range(1, 64) for _ in range(20)]
    expected = [float(Fraction(tick, 10**9)) for tick in ticks]
    assert to_float64(pa.array(ticks, pa.timestamp("ns"))).tolist() == expected


@pytest.mark.parametrize("kind", ["bool", "uint8", "int64", "float16", "float32"])
def test_conversion_honours_offsets_and_nulls(kind):
    stored = [None if i % 5 == 0 else i % 2 for i in range(30)]
    result = to_float64(pa.array(stored).cast(kind)[11:])
    np.testing.assert_array_equal(result, np.array(stored[11:], float))


def test_a_long_sum_is_evaluated():
    assert values(" + ".join(["x - 1"] * 1500), x=[3]) == [3000]


def test_random_expressions_give_each_row_what_it_gives_alone():
    batch = pa.record_batch(
        {
            "i": [1, None, -(2**63)],
            "u": pa.array([0, 2**64 - 1, None], "uint64"),
            "x": [0.5, math.nan, math.inf],
            "b": [None, True, False],
            "s": pa.array(["a", None, "2024"]).dictionary_encode(),
            "g": pa.array([7, None, 8]).dictionary_encode(),
            "t": pa.array([NOON * 10**9, None, 0], pa.timestamp("ns", "Europe/Paris")),
            "d": [timedelta(1), timedelta(0), None],
            "n": pa.nulls(3),
        }
    )
    rng = random.Random(4)
    leaves = [*batch.schema.names * 2, "0", "2.5", "1e30", "10**30", "True", "'a'", "'2024-01-31'"]
    forms = [f"({{}} {op} {{}})" for op in ("+", "-", "*", "//", "%", "**", "<", "==", "and", "or")]
    forms += [f"{name}({{}})" for name in ("I", "log", "round", "is_null", "hour", "month", "-")]
    forms += [f"{name}({{}}, {{}})" for name, f in BUILT_IN.items() if len(f.required) == 2]
    forms += ["date({}, '%Y')", "date({}, unit='d')", "({} in [{}])", "({} in [])", "(not {})"]

    def draw(depth):
        if depth == 0:
            return rng.choice(leaves)
        return rng.choice(forms).format(draw(depth - 1), draw(rng.randrange(depth)))

    def comparable(array):
        is_text = array.type == pa.large_string()
        return array.to_pylist() if is_text else [repr(x) for x in to_float64(array) + 0.0]

    evaluated = 0
    for _ in range(2500):
        text = draw(rng.randint(1, 3))
        try:
            whole = Evaluator(batch).values(expression := parse_expression(text))
        except GramfitError:
            continue
        evaluated += 1
        assert len(Evaluator(batch[:0]).values(expression)) == 0, text
        alone = [comparable(Evaluator(batch[i : i + 1]).values(expression))[0] for i in range(3)]
        assert comparable(whole) == alone, text
    assert evaluated > 500  # The rest mix kinds that do not go together.


def test_evaluating_does_not_import_pandas():
    script = """
import sys, numpy, pyarrow
from gramfit.base.buffers import from_numpy, from_strings
from gramfit.expressions.floats import to_float64
from gramfit.formula import parse_expression
from gramfit.expressions.evaluation import Evaluator
columns = [from_numpy(numpy.array([20240131])), from_strings(["a"])]
batch = pyarrow.RecordBatch.from_arrays(columns, ["x", "s"])
for text in ("hour(date(x, '%Y%m%d'), tz='Asia/Tokyo')", "s == 'a'", "fill_null(s, 'b')"):
    Evaluator(batch).values(parse_expression(text))
assert "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
