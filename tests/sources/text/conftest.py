import pyarrow as pa
import pytest

from gramfit.base import limits
from gramfit.base.kinds import kind_of
from gramfit.sources.piece import Request
from gramfit.sources.text import blocks, text_file
from gramfit.sources.text.text_file import TextReader


@pytest.fixture
def read():
    """Reads text as a fit does, schema first, and gives the named columns as lists."""

    def read(content, columns, kinds=None, name="data.csv", **options):
        raw = content.encode() if isinstance(content, str) else content
        reader, names = TextReader(options), tuple(columns.split())
        schema = reader.schema(lambda: pa.BufferReader(raw), name, Request(names, kinds or {}))
        request = Request(names, {field.name: kind_of(field.type) for field in schema})
        runs = list(reader.runs(lambda: pa.BufferReader(raw), name, request))
        # Last run first, since no run may depend on another.
        results = [list(run()) for run in reversed(runs)]
        batches = [batch.data for result in reversed(results) for batch in result]
        assert all(batch.schema.names == list(names) for batch in batches)
        return {n: [value for batch in batches for value in batch[n].to_pylist()] for n in names}

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a file of a few kilobytes span many blocks, with a sample shorter than the first."""
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1024)
    monkeypatch.setattr(blocks, "SAMPLE_BYTES", 256)
    monkeypatch.setattr(text_file, "SAMPLE_BYTES", 512)
    monkeypatch.setattr(limits, "ROW_BYTES", 8192)
