import json
from datetime import datetime

import pytest

from gramfit.base.kinds import Kind
from gramfit.errors import DataError, SourceError

ROWS = "".join(f'{{"y": {i}, "g": {i % 3}}}\n' for i in range(200))


def test_objects_give_columns_whatever_their_other_keys(read, small_blocks):
    record = {"y": 0.1, "ok": True, "t": "2024-05-06", "id": 2**60 + 1, "g": "NA", "tags": [{}]}
    text = "\ufeff" + (json.dumps(record) + "\r\n\r\n{}\n") * 50
    assert read(text, "y ok t id g", {"g": Kind.LABEL}, name="a.jsonl") == {
        "y": [0.1, None] * 50,
        "ok": [True, None] * 50,
        "t": [datetime(2024, 5, 6), None] * 50,
        "id": [2**60 + 1, None] * 50,
        "g": ["NA", None] * 50,
    }


def test_types_may_drift_between_lines(read, small_blocks):
    text = ROWS + '{"y": "2.5", "g": "007"}\n{"y": NaN, "g": null}\n'
    assert read(text, "y g", {"g": Kind.LABEL}, name="a.ndjson") == {
        "y": [*range(200), 2.5, None],
        "g": [*(str(i % 3) for i in range(200)), "007", None],
    }


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ('{"y": "oops"}', DataError),
        ('{"y": true}', DataError),
        ('{"y": [1]}', DataError),
        ('{"y": 1', SourceError),
        ('{"y": 1, "y": 2}', SourceError),
        ("[1]", SourceError),
    ],
)
def test_a_bad_line_is_named(read, small_blocks, line, error):
    with pytest.raises(error, match=r"a\.jsonl, line 202"):
        read(f"{ROWS}\n{line}\n{ROWS}", "y", name="a.jsonl")


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        ('{"y": 0.25, "g": 2}', 0.25),
        ('{"y": 1152921504606846977, "g": 2}', 2**60 + 1),
        ('{"y": "7.5", "g": 2}', 7.5),
        ('{"Y": 8, "g": 2, "more": 1}', 8),
    ],
)
def test_the_last_row_of_a_small_file_counts_as_much_as_the_first(read, last, expected):
    assert read(ROWS + last, "y", name="a.jsonl") == {"y": [*range(200), expected]}


def test_two_objects_on_a_late_line_are_refused(read):
    with pytest.raises(SourceError, match="line 201"):
        read(ROWS + '{"y": 1, "g": 2} {"y": 1, "g": 2}\n', "y", name="a.jsonl")
