"""One text file opened for one request: its schema, and its blocks as batches."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import pyarrow as pa

from gramfit.errors import DataError, SourceError
from gramfit.kinds import Kind
from gramfit.sources.piece import Batch, Request
from gramfit.sources.text.blocks import Block, cut_blocks, encoding_error, sample_of
from gramfit.sources.text.columns import Column, UnreadableCellError, needs_text
from gramfit.sources.text.delimited import Delimited
from gramfit.sources.text.header import find_header
from gramfit.sources.text.json_lines import JsonLines
from gramfit.sources.text.options import Options, format_of

Syntax = Delimited | JsonLines
_BATCH_ROWS = 65_536


class TextTable:
    def __init__(
        self, chunks: Iterator[bytes], name: str, options: Options, request: Request
    ) -> None:
        head = next(chunks)
        if not head or head.isspace():
            raise SourceError(f"{name} is empty. Check the step that wrote it.")
        if b"\0" in head[:4]:  # UTF-16 without a byte-order mark can pass for UTF-8.
            raise encoding_error(name, options.encoding)
        self._syntax: Syntax
        if (options.format or format_of(name) or _format_shown(head)) == "jsonl":
            self._syntax, line = JsonLines(name, options, request), 1
        else:
            header = find_header(head, name, request.columns, options)
            if not header.names:
                raise SourceError(f"{name} has no header. Put the columns' names above the rows.")
            header = header._replace(names=tuple(request.renamed(header.names)))
            self._syntax, line = Delimited(name, options, header), header.lines + 1
            head = head[header.size :]
        self._request = request
        self._blocks = (
            self._syntax.without_footer(block) if block.last else block
            for block in cut_blocks(chain([head], chunks), self._syntax.row_end, name, line)
        )
        self._first = next(self._blocks)
        self._sample = sample_of(self._first, self._syntax.row_end)
        self._survey = self._syntax.survey(self._sample)

    def schema(self) -> pa.Schema:
        return pa.schema(map(self._field, self._survey.names))

    def _field(self, name: str) -> pa.Field:
        asked = self._request.kinds.get(name)
        if isinstance(self._syntax, JsonLines) and self._syntax.is_nested(name):
            return pa.field(name, pa.struct([]))
        if self._sample.last and asked is None and self._survey.is_empty(name):
            return pa.field(name, pa.null())
        column = self._survey.column(name, asked)
        if column.spelling and name in self._request.local_times:
            return column.local_field(self._survey._cells[name])
        return pa.field(name, column.type if column.spelling else pa.string())

    def runs(self) -> Iterator[Callable[[], Iterator[Batch]]]:
        names, kinds = self._request.columns, self._request.kinds
        self._syntax.check(names, self._sample)
        columns = [self._survey.column(name, kinds.get(name)) for name in names]
        # Where no column is wanted, one is read all the same, to count the rows.
        columns = columns or [self._survey.column(n, Kind.LABEL) for n in self._survey.names[:1]]
        # Arrow's own conversion would discard the offsets.
        local = self._request.local_times
        columns = [
            replace(c, native=False) if c.name in local and getattr(c.type, "tz", None) else c
            for c in columns
        ]
        for block in chain([self._first], self._blocks):
            first_row = block.line - self._first.line
            yield partial(_batches, self._syntax, columns, self._request, block, first_row)


def _format_shown(head: bytes) -> str:
    return "jsonl" if re.match(rb'\s*\{\s*"', head) else "csv"


def _batches(
    syntax: Syntax, columns: list[Column], request: Request, block: Block, first_row: int
) -> Iterator[Batch]:
    if not columns:
        return
    cells = syntax.read_native(block, columns)
    if cells is None or any(map(needs_text, cells.values())):
        cells = syntax.read_text(block, [column.name for column in columns])
    try:
        data = pa.record_batch({c.name: c.convert(cells[c.name]) for c in columns})
    except UnreadableCellError as error:
        row, complaint = error.args
        line, _ = next(islice(syntax.rows(block), row, None))
        raise DataError(f"{syntax.name}, line {line}: {complaint}") from None
    if request.local_times:
        fields = [
            c.local_field(cells[c.name]) if c.name in request.local_times else c.type
            for c in columns
        ]
        fields = [
            f if isinstance(f, pa.Field) else old
            for f, old in zip(fields, data.schema, strict=True)
        ]
        arrays = [
            a.cast(f.type) if f.metadata else a for a, f in zip(data.columns, fields, strict=True)
        ]
        fields = [f.with_type(a.type) for a, f in zip(arrays, fields, strict=True)]
        data = pa.record_batch(arrays, schema=pa.schema(fields))
    names = request.columns
    for start in range(0, data.num_rows, _BATCH_ROWS):
        yield Batch(data.select(names).slice(start, _BATCH_ROWS), syntax.name, first_row + start)
