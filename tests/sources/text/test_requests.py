"""What a request asks of a text file: names in its own spelling, and the offsets of times."""

from datetime import UTC, datetime

import pyarrow as pa
import pytest

from gramfit.sources.piece import OFFSETS_KEY, Request
from gramfit.sources.text.text_file import TextReader


def opened(text, request, name="a.csv", **options):
    arguments = (lambda: pa.BufferReader(text.encode()), name, request)
    reader = TextReader(options)
    batches = [batch.data for run in reader.runs(*arguments) for batch in run()]
    return reader.schema(*arguments), batches


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.csv", "Revenue,G\n1.5,a\n"), ("a.jsonl", '{"Revenue": 1.5, "G": "a"}\n')],
)
def test_names_come_in_the_requested_case_and_labels_as_plain_text(name, text):
    schema, (batch,) = opened(text, Request(("revenue", "g")), name)
    assert schema == pa.schema({"revenue": pa.float64(), "g": pa.string()})
    assert batch.to_pydict() == {"revenue": [1.5], "g": ["a"]}


@pytest.mark.parametrize(
    ("cells", "options", "offsets"),
    [
        (["2024-01-01T12:00Z", "2024-07-01T12:00-0330", ""], {}, b"+00:00,-03:30"),
        (["2024-01-01 12:00:00+01:00", "2024-07-01 12:00:00+02"], {}, b"+01:00,+02:00"),
        (["1 Jan 2024 12:00 GMT", "1 Jan 2024 12:00 GMT+0100"], {}, b"+00:00,+01:00"),
        (["2024-01-01 12:00+01:00", "2024-01-05"], {}, b"+01:00,none"),
        (["12h +0100 1.2.2024"], {"date_format": "%Hh %z %d.%m.%Y"}, b"+01:00"),
        (["2024-01-01 12:00", "2024-01-05"], {}, None),
        (["12h 1.2.2024"], {"date_format": "%Hh %d.%m.%Y"}, None),
    ],
)
def test_a_local_time_reports_the_offsets_that_it_spelt(cells, options, offsets):
    text = "t,y\n" + "".join(f"{cell},1\n" for cell in cells)
    schema, (batch,) = opened(text, Request(("y", "t"), local_times=frozenset("t")), **options)
    for field in (schema.field("t"), batch.schema.field("t")):
        assert field.type == pa.timestamp("us", offsets and "UTC")
        assert field.metadata == (offsets and {OFFSETS_KEY: offsets})


def test_offsets_that_begin_after_the_first_rows_are_reported(small_blocks):
    text = "t\n" + "2024-01-01 12:00\n" * 200 + "2024-01-01 12:00+01:00\n" * 200
    _, batches = opened(text, Request(("t",), local_times=frozenset("t")))
    spelt = [(batch.schema.field("t").metadata or {}).get(OFFSETS_KEY) for batch in batches]
    assert list(dict.fromkeys(spelt)) == [None, b"+01:00,none", b"+01:00"]
    assert batches[-1]["t"][-1].as_py() == datetime(2024, 1, 1, 11, tzinfo=UTC)
