"""Text that is piped in, as a source that can be read once."""

import sys
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import pyarrow as pa

from gramfit.errors import SourceError
from gramfit.sources.piece import Piece, Request
from gramfit.sources.text.blocks import read_chunks
from gramfit.sources.text.options import TextOptions
from gramfit.sources.text.text_file import TextFile

_STDIN = "standard input"


class StandardInput:
    rereadable = False

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        if sys.stdin is None or sys.stdin.isatty():
            raise SourceError("Nothing is piped to standard input. Pipe data in, or name a file.")
        self._options, self._spent = TextOptions.parse(options), False
        left_open = SimpleNamespace(read=sys.stdin.buffer.read, closed=False, close=lambda: None)
        stream = pa.PythonFile(left_open, "r")
        self._chunks = read_chunks(lambda: stream, _STDIN, self._options.encoding)
        self._peeked: list[bytes] = []

    def _from_start(self) -> Iterator[bytes]:
        yield from self._peeked
        for chunk in self._chunks:
            if not self._spent:
                self._peeked.append(chunk)
            yield chunk

    def _table(self, request: Request) -> TextFile:
        if self._spent:
            raise SourceError("Standard input can be read only once. Save it to a file first.")
        return TextFile(self._from_start(), _STDIN, self._options, request)

    def schema(self, request: Request) -> pa.Schema:
        return self._table(request).schema()

    def pieces(self, request: Request) -> Iterator[Piece]:
        table, self._spent = self._table(request), True
        return map(Piece, table.runs())

    def row_count(self) -> None:
        return None
