"""The reader of named text files."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import pyarrow as pa

from gramfit.sources.piece import OpenStream, ReadBatches, Request
from gramfit.sources.text.blocks import read_chunks
from gramfit.sources.text.options import TextOptions
from gramfit.sources.text.text_file import TextFile


class TextReader:
    """Reads text files, given a way to open their raw bytes and a name that tells the format."""

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        self._options = TextOptions.parse(options)

    def schema(self, open_stream: OpenStream, name: str, request: Request) -> pa.Schema:
        with closing(read_chunks(open_stream, name, self._options.encoding)) as chunks:
            return TextFile(chunks, name, self._options, request).schema()

    def runs(self, open_stream: OpenStream, name: str, request: Request) -> Iterator[ReadBatches]:
        """At least one run. Advancing only reads bytes; a run parses them, on any thread."""
        with closing(read_chunks(open_stream, name, self._options.encoding)) as chunks:
            yield from TextFile(chunks, name, self._options, request).runs()
