"""CSV and its kin: where rows end, and their cells."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gramfit.errors import SourceError
from gramfit.sources.text.blocks import Block, Bytes, decode, line_end
from gramfit.sources.text.cells import one_array
from gramfit.sources.text.columns import LABELS, Column, Survey
from gramfit.sources.text.header import Header
from gramfit.sources.text.numbers import Numbers
from gramfit.sources.text.options import Options, setting

_TOTAL = re.compile(rb"\W*(grand total|totals?|sum)\W*", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Delimited:
    name: str
    options: Options
    header: Header

    def row_end(self, data: Bytes, stop: int) -> int:
        end = line_end(data, stop)
        while (opening := self._open_quote(data, end)) is not None:
            end = line_end(data, opening + 1)
        return end

    def _open_quote(self, data: Bytes, stop: int) -> int | None:
        """Where the quoted cell that is still open at `stop` begins.

        Looking back a few cells is enough. An even run of quotes changes nothing. An odd run
        within a cell closes it or is plain text, so no cell is open after it, whatever came
        before. Each later odd run follows a delimiter or line end, and opens or closes in turn.
        """
        quote, edges = self.options.quote.encode(), b"\r\n" + self.header.delimiter.encode()
        turns = []
        while quote and (last := data.rfind(quote, 0, stop)) >= 0:
            stop = last
            while stop and data[stop - 1] == quote[0]:
                stop -= 1
            if (last - stop) % 2 == 0:
                if stop and data[stop - 1] not in edges:
                    break
                turns.append(stop)
        return turns[0] if len(turns) % 2 else None

    def without_footer(self, block: Block) -> Block:
        """The last block, checked for an open quote and a row of totals."""
        data, footer = block.data, self.options.footer
        blank = b" \t\r\n" + self.header.delimiter.encode()
        for _ in range(footer or 0):
            data = data[: line_end(data, len(data.rstrip(blank)))]
        if (opening := self._open_quote(data, len(data))) is not None:
            raise self._quote_error(block.line + len(data[: opening + 1].splitlines()) - 1)
        start = line_end(data, len(data.rstrip(blank)))
        cell = data[start:].lstrip(blank).split(self.header.delimiter.encode())[0].strip()
        if footer is None and start and _TOTAL.fullmatch(cell) and cell not in data[:start]:
            raise SourceError(
                f"{self.name}, line {block.line + len(data[:start].splitlines())}: the last row "
                f"begins with {cell.decode(errors='replace')!r}, so it may sum the others. Set "
                f"{setting('footer', '1')} to leave it out, or '0' to keep it."
            )
        return block._replace(data=data)

    def survey(self, sample: Block) -> Survey:
        names = tuple(dict.fromkeys(filter(None, self.header.names)))
        types = dict.fromkeys(names, pa.string())
        cells = self._read_untouched(sample, types, ".") or self._read_tidied(sample, types)
        return Survey(cells, self.options, european=self.header.delimiter == ";")

    def check(self, names: Sequence[str], sample: Block) -> None:
        """Refuse columns that this file does not hold exactly once."""
        for name in names:
            if name not in self.header.names:
                known = ", ".join(map(repr, self.header.names[:20]))
                raise SourceError(f"{self.name} has no column {name!r}. Its header holds {known}.")
            if self.header.names.count(name) > 1:
                raise SourceError(f"{self.name} has several columns named {name!r}. Rename one.")

    def read_native(self, block: Block, columns: Sequence[Column]) -> dict[str, pa.Array] | None:
        """Cells converted by Arrow where their column allows; None if the block needs care."""
        marks = {
            column.name: column.spelling.decimal
            for column in columns
            if column.native and isinstance(column.spelling, Numbers)
        }
        # Arrow takes one decimal mark for all the columns.
        decimal = "," if "," in marks.values() else "."
        types = {}
        for column in columns:
            native = column.native and marks.get(column.name, decimal) == decimal
            types[column.name] = column.type if native or not column.spelling else pa.string()
        return self._read_untouched(block, types, decimal)

    def read_text(self, block: Block, names: Sequence[str]) -> dict[str, pa.Array]:
        return self._read_tidied(block, dict.fromkeys(names, pa.string()))

    def rows(self, block: Block) -> Iterator[tuple[int, Bytes]]:
        """Each row that is not empty, with the line on which it begins."""
        delimiter, quote = self.header.delimiter.encode(), self.options.quote.encode()
        # With one column, a pair of quotes is how a missing value differs from an empty line.
        blank = b" \t\r\n\x1a" + delimiter + (quote if len(self.header.names) > 1 else b"")
        if not quote or quote not in block.data:
            lines = enumerate(bytes(block.data).splitlines(keepends=True), block.line)
            yield from ((line, row) for line, row in lines if row.strip(blank))
            return
        edges = rb"\r\n" + re.escape(delimiter)
        quoted = re.compile(rb'(?<![^%b])"(?:[^"]++|"")*+"'.replace(b'"', quote) % edges)
        whole_row = rb'(?:[^"\r\n]++|%b|")*+(?:\r\n?|\n|\Z)'.replace(b'"', quote) % quoted.pattern
        line = block.line
        for row in re.findall(whole_row, block.data):
            lines_taken = len(row.splitlines())
            # A stray quote swallows rows up to the next quote, which is then in mid-cell.
            for cell in quoted.finditer(row) if lines_taken > 1 else ():
                after = row[cell.end() :].lstrip(b" ")[:1]
                if len(cell[0].splitlines()) > 1 and after not in b"\r\n" + delimiter:
                    raise self._quote_error(line)
            if row.strip(blank):
                yield line, row
            line += lines_taken

    def _read_untouched(
        self, block: Block, types: dict[str, pa.DataType], decimal: str
    ) -> dict[str, pa.Array] | None:
        try:
            cells = self._read(block.data, types, decimal)
        except pa.ArrowInvalid:
            return None
        quote = self.options.quote.encode()
        lines = block.line_ends + (not block.data.endswith((b"\r", b"\n")))
        if quote and len(next(iter(cells.values()))) != lines and quote in block.data:
            return None
        if all(map(_has_gaps, cells.values())):
            empty = rb"[ \t%b]++(?:[\r\n]|\Z)" % re.escape(self.header.delimiter.encode() + quote)
            starts = (b"\n", b"\r") if b"\r" in block.data else (b"\n",)
            if re.match(empty, block.data) or any(re.search(s + empty, block.data) for s in starts):
                return None
        return cells

    def _read_tidied(self, block: Block, types: dict[str, pa.DataType]) -> dict[str, pa.Array]:
        rows = list(self.rows(block))
        ragged: list[csv.InvalidRow] = []
        decode(block.data, self.name, block.line)
        try:
            return self._read(b"".join(row for _, row in rows), types, ".", ragged)
        except pa.ArrowInvalid as error:
            if not ragged:
                raise SourceError(f"{self.name} cannot be read as CSV: {error}") from None
            row = ragged[0]
            raise SourceError(
                f"{self.name}, line {rows[row.number - 1][0]}: the header on line "
                f"{self.header.lines} has {row.expected_columns} cells, split at "
                f"{self.header.delimiter!r}, but {row.text[:60]!r} has {row.actual_columns}. "
                "Correct the row, or set the csv option delimiter, or footer for closing lines."
            ) from None

    def _read(
        self,
        data: Bytes,
        types: dict[str, pa.DataType],
        decimal: str,
        ragged: "list[csv.InvalidRow] | None" = None,
    ) -> dict[str, pa.Array]:
        def note(row: csv.InvalidRow) -> str:
            if ragged is not None:
                ragged.append(row)
            return "error"

        # Positions serve as names, since a header's own may be empty or repeated.
        keys = [str(position) for position in range(len(self.header.names))]
        key_of = dict(zip(self.header.names, keys, strict=True))
        table = csv.read_csv(
            pa.BufferReader(data or b"\n"),
            csv.ReadOptions(use_threads=False, block_size=len(data) + 2, column_names=keys),
            csv.ParseOptions(
                delimiter=self.header.delimiter,
                quote_char=self.options.quote or False,
                newlines_in_values=True,
                invalid_row_handler=None if ragged is None else note,
            ),
            csv.ConvertOptions(
                column_types={key_of[name]: arrow_type for name, arrow_type in types.items()},
                include_columns=[key_of[name] for name in types],
                null_values=self.options.markers(),
                decimal_point=decimal,
            ),
        )
        return dict(zip(types, map(one_array, table.columns), strict=True))

    def _quote_error(self, line: int) -> SourceError:
        return SourceError(
            f"{self.name}, line {line}: a quote opens a cell and does not close it. Correct the "
            f"row, or set {setting('quote', '')} if quotes are ordinary text."
        )


def _has_gaps(cells: pa.Array) -> bool:
    """Whether an empty row could have given one of these cells."""
    cells = cells.dictionary if cells.type == LABELS else cells
    if cells.type != pa.string():
        return bool(cells.null_count)
    return bool(pc.min(pc.binary_length(pc.ascii_trim_whitespace(cells))).as_py() == 0)
