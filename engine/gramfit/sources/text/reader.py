"""The ways in: a reader for named files, and standard input as a source."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from itertools import chain
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from gramfit.errors import SourceError
from gramfit.sources.piece import Batch, Piece, Portion, Request, Source
from gramfit.sources.text.blocks import OpenStream, read_chunks
from gramfit.sources.text.options import Options

if TYPE_CHECKING:
    from gramfit.sources.text.table import TextTable

Run = Callable[[], Iterator[Batch]]
_STDIN = "standard input"


class TextReader:
    """Reads text files, given a way to open their raw bytes and a name that tells the format."""

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        self._options = Options.parse(options)

    def schema(self, open_stream: OpenStream, name: str, request: Request) -> pa.Schema:
        with closing(read_chunks(open_stream, name, self._options.encoding)) as chunks:
            return _open(chunks, name, self._options, request).schema()

    def runs(self, open_stream: OpenStream, name: str, request: Request) -> Iterator[Run]:
        """At least one run. Advancing only reads bytes; a run parses them, on any thread."""
        with closing(read_chunks(open_stream, name, self._options.encoding)) as chunks:
            yield from _open(chunks, name, self._options, request).runs()


def standard_input(options: Mapping[str, Any] | None = None) -> Source:
    return _StandardInput(Options.parse(options))


class _PipedPiece(NamedTuple):
    batches: Run
    portions: tuple[Portion, ...] = ()


class _StandardInput:
    rereadable = False

    def __init__(self, options: Options) -> None:
        if sys.stdin is None or sys.stdin.isatty():
            raise SourceError("Nothing is piped to standard input. Pipe data in, or name a file.")
        left_open = SimpleNamespace(read=sys.stdin.buffer.read, closed=False, close=lambda: None)
        self._chunks = read_chunks(lambda: pa.PythonFile(left_open, "r"), _STDIN, options.encoding)
        self._peeked: list[bytes] = []
        self._options, self._spent = options, False

    def _remaining(self) -> Iterator[bytes]:
        for chunk in self._chunks:
            if not self._spent:
                self._peeked.append(chunk)
            yield chunk

    def _table(self, request: Request) -> "TextTable":
        if self._spent:
            raise SourceError("Standard input can be read only once. Save it to a file first.")
        return _open(chain(self._peeked, self._remaining()), _STDIN, self._options, request)

    def schema(self, request: Request) -> pa.Schema:
        return self._table(request).schema()

    def pieces(self, request: Request) -> Iterator[Piece]:
        table, self._spent = self._table(request), True
        return map(_PipedPiece, table.runs())

    def row_count(self) -> None:
        return None


def _open(chunks: Iterator[bytes], name: str, options: Options, request: Request) -> "TextTable":
    from gramfit.sources.text.table import TextTable  # Late, since pyarrow.compute is slow to load.

    return TextTable(chunks, name, options, request)
