"""The ways in: a reader for named files, and standard input as a source."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from gramfit.errors import SourceError
from gramfit.sources.piece import Batch, Piece, Portion, Request, Source
from gramfit.sources.text.blocks import read_chunks
from gramfit.sources.text.options import Options

if TYPE_CHECKING:
    from gramfit.sources.text.table import TextTable

Run = Callable[[], Iterator[Batch]]


class TextReader:
    """Reads text files, given a way to open their raw bytes and a name that tells the format."""

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        self._options = Options.parse(options)

    def schema(
        self, open_stream: Callable[[], pa.NativeFile], name: str, request: Request
    ) -> pa.Schema:
        with closing(read_chunks(open_stream, name, self._options.encoding)) as chunks:
            return _open(chunks, name, self._options, request).schema()

    def runs(
        self, open_stream: Callable[[], pa.NativeFile], name: str, request: Request
    ) -> Iterator[Run]:
        """At least one run. Advancing only reads bytes; a run parses them, on any thread."""
        with closing(read_chunks(open_stream, name, self._options.encoding)) as chunks:
            yield from _open(chunks, name, self._options, request).runs()


def standard_input(options: Mapping[str, Any] | None = None) -> Source:
    return _StandardInput(Options.parse(options))


@dataclass(frozen=True, slots=True)
class _PipedPiece:
    run: Run
    portions: tuple[Portion, ...] = ()

    def batches(self) -> Iterator[Batch]:
        return self.run()


class _StandardInput:
    rereadable = False
    _NAME = "standard input"

    def __init__(self, options: Options) -> None:
        if sys.stdin is None or sys.stdin.isatty():
            raise SourceError("Nothing is piped to standard input. Pipe data in, or name a file.")
        self._options = options
        self._chunks = read_chunks(self._stream, self._NAME, options.encoding)
        self._peeked: list[bytes] = []
        self._spent = False

    @staticmethod
    def _stream() -> pa.NativeFile:
        return pa.PythonFile(_LeftOpen(sys.stdin.buffer.read), mode="r")

    def _peek(self) -> Iterator[bytes]:
        yield from self._peeked
        for chunk in self._chunks:
            self._peeked.append(chunk)
            yield chunk

    def schema(self, request: Request) -> pa.Schema:
        self._check_unspent()
        return _open(self._peek(), self._NAME, self._options, request).schema()

    def pieces(self, request: Request) -> Iterator[Piece]:
        self._check_unspent()
        self._spent = True
        table = _open(chain(self._peeked, self._chunks), self._NAME, self._options, request)
        return map(_PipedPiece, table.runs())

    def row_count(self) -> None:
        return None

    def _check_unspent(self) -> None:
        if self._spent:
            raise SourceError("Standard input can be read only once. Save it to a file first.")


@dataclass(frozen=True, slots=True)
class _LeftOpen:
    """A file that Arrow can read but not close."""

    read: Callable[[int], bytes]
    closed: bool = False

    def close(self) -> None:
        pass


def _open(chunks: Iterator[bytes], name: str, options: Options, request: Request) -> "TextTable":
    from gramfit.sources.text.table import TextTable  # Late, since pyarrow.compute is slow to load.

    return TextTable(chunks, name, options, request)
