import math
import operator
from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gramfit.formula import parse_expression
from gramfit.sources import Request, open_source


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("x == 3", [2, 3]),
        ("x < 2", [0, 1]),
        ("4 <= x", [4, 5]),
        ("x > -1 + 4", [4, 5]),
        ("x in [0, 5]", [0, 1, 4, 5]),
        ("x not in [0, 1]", [0, 1, 2, 3, 4, 5]),
        ("x < 1 or x > 4", [0, 1, 4, 5]),
        ("not (x < 2 or x > 3)", [2, 3]),
        ("x > 3 and log(x) > 0", [4, 5]),
        ("x > 3 or log(x) > 0", [0, 1, 2, 3, 4, 5]),
        ("x > 9", []),
        ("x == 'text'", [0, 1, 2, 3, 4, 5]),
        ("g == 'b'", [2, 3]),
        ("g not in ['a', 'c']", [2, 3]),
        ("d >= '2024-01-05'", [4, 5]),
        ("t < '2024-01-02 12:00'", [0, 1]),
    ],
)
def test_row_groups_that_cannot_match_are_skipped(write, read, where, kept):
    columns = {
        "x": range(6),
        "g": list("aabbcc"),
        "d": [date(2024, 1, 1 + i) for i in range(6)],
        "t": [datetime(2024, 1, 1 + i) for i in range(6)],
    }
    path = write("a.parquet", columns, row_group_size=2)
    assert read(path, *columns, where=where)["x"] == kept


MIDNIGHT = datetime(2024, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("values", "where"),
    [
        (pa.array([1.0, math.nan]), "x != 1"),
        (pa.array([1.0, math.nan]), "not x < 5"),
        (pa.array([1.0, math.nan]), "x not in [1]"),
        (pa.array([1.0, None]), "is_null(x)"),
        (pa.array([-0.0]), "x >= 0"),
        (pa.array([0.1], pa.float32()), "x == 0.1"),
        (pa.array([2**53 + 1]), f"x == {2**53}.0"),
        (pa.array([1, 2**63 + 5], pa.uint64()), "x > 10"),
        (pa.array([1, 2**31 + 5], pa.uint32()), "x > 10"),
        (pa.array(["a", "é"]), "x > 'z'"),
        (pa.array([5_000], pa.duration("ms")), "x < 10"),
        (pa.array([MIDNIGHT], pa.timestamp("s", "Asia/Tokyo")), "x > '2024-01-01 08:00'"),
        (pa.array([MIDNIGHT], pa.timestamp("s", "Asia/Tokyo")), "x < '2024-01-01 08:00'"),
        (pa.array([MIDNIGHT], pa.timestamp("s")), "x == '2024-01-01T09:00+09:00'"),
        (pa.array([1], pa.timestamp("ns")), "x > '1970-01-01'"),
        (pa.array([0], pa.timestamp("ns")), "x < '1970-01-01 00:00:00.000000001'"),
    ],
)
def test_a_row_group_that_might_match_is_read(write, where, values):
    request = Request(("x",), where=parse_expression(where))
    pieces = open_source(write("a.parquet", {"x": values})).pieces(request)
    assert sum(batch.data.num_rows for piece in pieces for batch in piece.batches()) == len(values)


def test_bounds_that_hold_nan_skip_nothing(reference_data, read):
    assert len(read(reference_data / "parquet" / "nan_in_stats.parquet", "x", where="x == 1")) == 2


OPERATORS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le}
OPERATORS |= {">": operator.gt, ">=": operator.ge}
comparisons = st.builds(
    lambda symbol, c: (f"x {symbol} {c}", lambda x: OPERATORS[symbol](x, c)),
    st.sampled_from(list(OPERATORS)),
    st.sampled_from([-1, 0, 1, 1.5, 2, 3]),
)
conditions = st.recursive(
    comparisons,
    lambda inner: st.one_of(
        st.builds(lambda a: (f"not ({a[0]})", lambda x: not a[1](x)), inner),
        st.builds(
            lambda a, b: (f"({a[0]}) and ({b[0]})", lambda x: a[1](x) and b[1](x)), inner, inner
        ),
        st.builds(
            lambda a, b: (f"({a[0]}) or ({b[0]})", lambda x: a[1](x) or b[1](x)), inner, inner
        ),
    ),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def every_pair(tmp_path_factory):
    """For integers and for floats, a file with a row group for each pair of some values."""
    files = []
    for values in ([-1, 0, 1, 2, 3], [-1.0, 0.0, 1.5, 2.0, math.nan, math.inf]):
        x = [value for a in values for b in values for value in (a, b)]
        path = tmp_path_factory.mktemp("pairs") / "a.parquet"
        pq.write_table(pa.table({"x": x, "row": range(len(x))}), path, row_group_size=2)
        files.append((path, x))
    return files


@settings(max_examples=100)
@given(conditions)
def test_no_matching_row_is_ever_skipped(every_pair, read, condition):
    text, holds = condition
    for path, x in every_pair:
        rows = read(path, "x", "row", where=text)["row"]
        assert {row for row, value in enumerate(x) if holds(value)} <= set(rows)
