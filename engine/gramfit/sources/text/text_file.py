"""A text file's schema for a request, and its blocks as batches."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from gramfit.errors import DataError, SourceError
from gramfit.sources.batching import MissingColumnError
from gramfit.sources.piece import Batch, OpenStream, ReadBatches, Request
from gramfit.sources.text import blocks
from gramfit.sources.text.blocks import SAMPLE_BYTES, TextBlock, cut_blocks, line_end, read_chunks
from gramfit.sources.text.cells import clean
from gramfit.sources.text.columns import LABELS, CellSample, Column, UnreadableCellError
from gramfit.sources.text.delimited import Delimited
from gramfit.sources.text.header import find_header
from gramfit.sources.text.json_lines import JsonLines
from gramfit.sources.text.options import TextOptions, format_of
from gramfit.sources.totals import TotalsCheck

Syntax = Delimited | JsonLines
_BATCH_ROWS = 65_536


class TextReader:
    """Reads text files, given a way to open their raw bytes and a name that tells the format."""

    def __init__(self, options: Mapping[str, object] | None = None) -> None:
        self._options = TextOptions.parse(options)

    def schema(self, open_stream: OpenStream, name: str, request: Request) -> pa.Schema:
        with closing(read_chunks(open_stream, name, self._options.encoding)) as chunks:
            return TextFile(chunks, name, self._options, request).schema()

    def runs(self, open_stream: OpenStream, name: str, request: Request) -> Iterator[ReadBatches]:
        """At least one run. Advancing only reads bytes; a run parses them, on any thread."""
        with closing(read_chunks(open_stream, name, self._options.encoding)) as chunks:
            yield from TextFile(chunks, name, self._options, request).runs()


class TextFile:
    def __init__(
        self, chunks: Iterator[bytes], name: str, options: TextOptions, request: Request
    ) -> None:
        head = next(chunks)
        # One task's share of Spark's output may have no rows, or lack a key that is always null.
        self._is_part = bool(re.search(r"(^|[/\\])part-[^/\\]*$", name))
        if (empty := not head or head.isspace()) and not self._is_part:
            raise SourceError(f"{name} is empty. Check the step that wrote it.")
        if b"\0" in head[:4]:  # UTF-16 without a byte-order mark can pass for UTF-8.
            raise blocks.encoding_error(name, options.encoding)
        start = head[: line_end(head, SAMPLE_BYTES)] or head if len(head) > SAMPLE_BYTES else head
        shown = "jsonl" if re.match(rb'\s*\{\s*"', head) else "csv"
        self._syntax: Syntax
        # JSON Lines has no header, and so can be empty.
        if empty or (options.format or format_of(name) or shown) == "jsonl":
            options = replace(options, format="jsonl", decimal=".", thousands=None, names=())
            self._syntax = JsonLines(name, request)
            self._blocks = cut_blocks(chain([head], chunks), line_end, name, 1)
        else:
            lines = start.splitlines(keepends=True)
            options, above = find_header(lines, name, request, options)
            self._syntax = csv = Delimited(name, options)
            rows = chain([head[sum(map(len, lines[:above])) :]], chunks)
            cut = cut_blocks(rows, csv.row_end, name, above + 1)
            self._blocks = (csv.without_footer(block) if block.last else block for block in cut)
        self._request, self._options, self._first = request, options, next(self._blocks)
        self._sample = CellSample(self._syntax.first_cells(self._first), options, request, start)

    def schema(self) -> pa.Schema:
        return pa.schema(map(self._field, self._sample.names))

    def _field(self, name: str) -> pa.Field:
        column, cells = self._sample.column(name), self._sample.cells[name]
        if isinstance(self._syntax, JsonLines) and self._syntax.is_nested(name):
            return pa.field(name, pa.struct([]))
        if column.type == LABELS:
            return pa.field(name, pa.string())
        unasked = self._first.last and name not in self._request.kinds
        if unasked and clean(cells, self._options.markers()).null_count == len(cells):
            return pa.field(name, pa.null())
        return column.field(cells, column.type, self._first)

    def runs(self) -> Iterator[ReadBatches]:
        names, held, file = self._request.columns, self._sample.names, self._syntax.name
        # A key of JSON Lines may first appear further on.
        complete = self._options.names or (self._first.last and not self._is_part)
        for name in names:
            if complete and held and name not in held:
                known = ", ".join(map(repr, held[:20]))
                raise MissingColumnError(name, f"{file} has no column {name!r}. It holds {known}.")
            if self._options.names.count(name) > 1:
                raise SourceError(
                    f"{file} has several columns named {name!r}. Rename one.", column=name
                )
        # Where no column is wanted, one is read all the same, to count the rows.
        columns = list(map(self._sample.column, names or held[:1]))
        syntax, totals = self._syntax, None
        if isinstance(syntax, Delimited) and self._options.footer != 0:
            totals = TotalsCheck(syntax, self._request.where)
        for index, block in enumerate(chain([self._first], self._blocks)):
            first_row = block.line - self._first.line
            check = partial(totals.add, index) if totals else None
            yield partial(_batches, syntax, columns, names, block, first_row, check)


def _batches(
    syntax: Syntax,
    columns: list[Column],
    names: tuple[str, ...],
    block: TextBlock,
    first_row: int,
    check: Callable[[pa.RecordBatch, TextBlock], None] | None,
) -> Iterator[Batch]:
    cells = syntax.read(block, columns) if columns else {}
    try:
        read = [(column, column.read(cells[column.name])) for column in columns if names]
    except UnreadableCellError as error:
        name, unread, complaint = error.args
        row = pc.indices_nonzero(unread.is_valid())[0].as_py()
        line, _ = list(syntax.rows(block))[row]
        value = re.sub(r"(?s)(.{60}).+", r"\1…", unread[row].as_py())
        place = f"{syntax.name}, line {line}: column {name!r}"
        raise DataError(f"{place} holds {value!r}, {complaint(value)}", column=name) from None
    schema = pa.schema(c.field(cells[c.name], a.type, block) for c, a in read)
    data = pa.record_batch([a for _, a in read], schema=schema) if names else pa.record_batch(cells)
    if check:
        check(data, block)
    for start in range(0, data.num_rows, _BATCH_ROWS):
        yield Batch(data.select(names).slice(start, _BATCH_ROWS), syntax.name, first_row + start)
