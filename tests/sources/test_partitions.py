from datetime import date, datetime

import pytest

from gramfit.base.kinds import Kind
from gramfit.errors import SourceError
from gramfit.sources import Request, open_source


@pytest.mark.parametrize(
    ("texts", "kind", "expected"),
    [
        (["-3", "10", "2"], None, [-3, 10, 2]),
        (["01", "10", "1"], None, [1, 10, 1]),
        (["01", "1"], Kind.LABEL, ["01", "1"]),
        (["1.0", "2"], None, [1.0, 2.0]),
        (["0.5", "nan", "NULL", "-inf"], None, [0.5, None, None, float("-inf")]),
        (["1e-07", "100000000000000000000.0"], None, [1e-7, 1e20]),
        (["1", "<NA>"], Kind.LABEL, ["1", None]),
        (["Some", "None", "nan"], None, ["Some", "None", "nan"]),
        (["None"], Kind.LABEL, ["None"]),
        (["2024-01-01", "NaT"], None, [date(2024, 1, 1), None]),
        (["0.5", "2"], None, [0.5, 2.0]),
        (["1", "a"], None, ["1", "a"]),
        (["1" * 20, "1" * 19 + "2"], None, ["1" * 20, "1" * 19 + "2"]),
        (["1", "__HIVE_DEFAULT_PARTITION__"], None, [1, None]),
        (["a%2Fb%20c", "é"], None, ["a/b c", "é"]),
        (["2024-02-29", "1969-12-31"], None, [date(2024, 2, 29), date(1969, 12, 31)]),
        (["2024-01-01 10%3A00%3A00"], None, [datetime(2024, 1, 1, 10)]),
        (["false", "true"], None, [False, True]),
        (["01", "02"], Kind.NUMBER, [1, 2]),
        (["1", "2"], Kind.LABEL, ["1", "2"]),
    ],
)
def test_a_key_has_the_one_type_that_its_values_spell(write, read, texts, kind, expected):
    paths = [write(f"k={text}/a.parquet", {"x": [0]}) for text in texts]
    assert repr(read(paths, "k", kinds={"k": kind} if kind else {})) == repr(expected)


def test_a_key_that_the_filter_quotes_is_text(write, read, tmp_path):
    for month in ("02", "03", "10"):
        write(f"month={month}/a.parquet", {"x": [0]})
    assert read(tmp_path, "month", where="month >= '03'") == ["03", "10"]
    assert read(tmp_path, "month", where="month >= 3") == [3, 10]


def test_a_word_in_a_numeric_key_is_an_error(write, read):
    paths = [write(f"k={text}/a.parquet", {"x": [0]}) for text in ("1", "other")]
    with pytest.raises(SourceError, match="other"):
        read(paths, "k", kinds={"k": Kind.NUMBER})


def test_keys_stand_where_the_request_puts_them(write, read, tmp_path):
    write("year=2020/g=a/p.parquet", {"x": [1, 2]})
    write("year=2021/g=b/p.parquet", {"x": [3]})
    expected = {"g": ["a", "a", "b"], "x": [1, 2, 3], "year": [2020, 2020, 2021]}
    assert read(tmp_path, "g", "x", "year") == expected


def test_a_key_that_all_files_share_is_offered_only_on_request(write, tmp_path):
    write("run=3/g=a/p.parquet", {"x": [1]})
    write("run=3/g=b/p.parquet", {"x": [1]})
    assert open_source(tmp_path).schema(Request(())).names == ["x", "g"]
    assert open_source(tmp_path).schema(Request(("run",))).names == ["x", "run", "g"]


def test_a_stored_column_wins_over_a_folder_of_its_name(write, read):
    assert read(write("x=1/a.parquet", {"x": [5]}), "x", where="x == 5") == [5]


def test_a_file_outside_every_partition_is_named(write, read, tmp_path):
    write("k=1/a.parquet", {"x": [1]})
    write("stray.parquet", {"x": [1]})
    with pytest.raises(SourceError, match=r"no column 'k' for .*stray\.parquet"):
        read(tmp_path, "k")


@pytest.mark.parametrize(
    "where", ["k == 2", "k > 1 and x > 0", "not k in [1, 3]", "day >= '2024-01-02'", "g != 'a'"]
)
def test_a_partition_that_cannot_match_is_not_opened(write, read, tmp_path, where):
    write("k=2/day=2024-01-02/g=b/a.parquet", {"x": [7]})
    write("k=1/day=2024-01-01/g=a/a.parquet", {"x": [1]})
    write("k=1/day=2024-01-01/g=a/b.parquet", {"x": [1]}).write_bytes(b"unreadable")
    assert read(tmp_path, "x", "k", "day", "g", where=where)["x"] == [7]
