"""CSV and its kin: where rows end, and their cells."""

import re
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gramfit.errors import SourceError
from gramfit.sources.arrow_types import one_array
from gramfit.sources.text.blocks import Bytes, TextBlock, decode, line_end
from gramfit.sources.text.cells import count_matches
from gramfit.sources.text.columns import LABELS, Column, Values
from gramfit.sources.text.header import ALIGNED, single_spaced
from gramfit.sources.text.numbers import Numbers, may_be_rounded
from gramfit.sources.text.options import TextOptions, setting

Cells = dict[str, pa.Array]
_TOTAL = re.compile(rb"(?i)(?!# )\W*((grand |sub)?total[es]?|sum(me)?|gesamt|all|average|mean)\W*")
_NUMBER = re.compile(rb"\s*[-+]?\d[\d.,eE+-]*\s*")


class Delimited:
    def __init__(self, name: str, options: TextOptions) -> None:
        self.name, self._options, self._columns = name, options, len(options.names)
        self._delimiter = (options.delimiter or ",")[0].encode()
        self._quote = options.quote.encode() or b"\xff"  # Which UTF-8 never holds.
        self._footer_lines = options.footer if isinstance(options.footer, int) else 0
        self._pad = b"" if self._delimiter == b" " else b" "

    def _pattern(self, pattern: bytes) -> re.Pattern[bytes]:
        """A pattern written for commas and double quotes, in this file's own."""
        own = {b",": re.escape(self._delimiter), b'"': self._quote}
        return re.compile(re.sub(rb'[,"]', lambda mark: own[mark[0]], pattern))

    def row_end(self, data: Bytes, stop: int) -> int:
        data, end = self._unescaped(data), line_end(data, stop)
        while (opening := self._open_quote(data, end)) is not None:
            end = line_end(data, opening + 1)
        return end

    def _unescaped(self, data: Bytes) -> Bytes:
        """With quotes doubled in the lines that make sense only if a backslash escapes them."""
        if b"\\" not in data or b"\\" + self._quote not in data:  # One byte is found far faster.
            return data
        doubled = rb'(?: *"(?:[^"\n]|"")*+" *|[^",\n]*+)'
        escaped = rb'(?:"(?:[^"\\\n]|\\.)*+"|[^",\n]*+)'
        rows = (rb"%b(?:,%b)*+\r?$" % (cell, cell) for cell in (doubled, escaped))
        lines, escape = self._pattern(rb"(?m)^(?!%b)%b" % (*rows,)), self._pattern(rb'(\\\\)|\\(")')
        return lines.sub(lambda line: escape.sub(rb"\1\2\2", line[0]), data)

    def _open_quote(self, data: Bytes, stop: int) -> int | None:
        """Where the quoted cell that is still open at `stop` begins.

        Looking back a few cells is enough. An even run of quotes changes nothing. An odd run
        within a cell closes it or is plain text, so no cell is open after it, whatever came
        before. Each later odd run follows a delimiter or line end, and opens or closes in turn.
        """
        quote, edges = self._quote, b"\r\n" + self._delimiter
        turns = []
        while (last := data.rfind(quote, 0, stop)) >= 0:
            stop = last
            while stop and data[stop - 1] == quote[0]:
                stop -= 1
            if (last - stop) % 2 == 0:
                if data[max(stop - 100, 0) : stop].rstrip(self._pad)[-1:] not in edges:
                    break
                turns.append(stop)
        return turns[0] if len(turns) % 2 else None

    def without_footer(self, block: TextBlock) -> TextBlock:
        """The last block, checked for an open quote and a row of totals."""
        data, blank = self._unescaped(block.data), b" \t\r\n" + self._delimiter
        for _ in range(self._footer_lines):
            data = data[: line_end(data, len(data.rstrip(blank)))]
        if (opening := self._open_quote(data, len(data))) is not None:
            raise self._quote_error(block.line + len(data[: opening + 1].splitlines()) - 1)
        start, has_number = len(data), self._pattern(rb'(?!#)(?:.*,)?[ \t"+.-]*\d').match
        for count in range(1, 10) if self._options.footer != 0 else ():  # Back past any notes.
            start, stop = line_end(data, len(data[:start].rstrip(blank))), start
            cell = b"".join(data[start:stop].lstrip(blank).partition(self._delimiter)[:2])
            if start and _TOTAL.fullmatch(cell) and cell not in data[:start]:
                if self._options.footer != "total":
                    raise self.total_error(block.line + len(data[:start].splitlines()), count)
                data = data[:start]
            elif has_number(data[start:stop]):
                break
        return replace(block, data=data)

    def total_error(self, line: int, rows: int, sign: str = "label") -> SourceError:
        footer, just_such = self._footer_lines, f"Set {setting('footer', 'total')} to leave it out"
        return SourceError(
            f"{self.name}, line {line}: a closing row's {sign} suggests a total. "
            f"{just_such if sign == 'label' and not footer else 'Delete it'}; only if every file "
            f"ends so, set {setting('footer', str(footer + rows))}, which cuts them all. "
            f"To keep it, {'move it up' if footer else 'set footer to 0'}."
        )

    def first_cells(self, sample: TextBlock) -> Cells:
        return self._read_text(sample, {name: pa.string() for name in self._options.names if name})

    def read(self, block: TextBlock, columns: Sequence[Column]) -> Cells:
        """Cells converted by Arrow where their column allows, and otherwise as text."""
        text = {c.name: LABELS if c.type == LABELS else pa.string() for c in columns}
        native = {c.name: c for c in columns if isinstance(c, Values) and c.native}
        numbers = [(c, c.spelling) for c in native.values() if isinstance(c.spelling, Numbers)]
        # Arrow takes one decimal mark for all the columns, and never finds a cell ambiguous.
        decimal = "," if any(each.decimal == "," for _, each in numbers) else "."
        for column, each in numbers:
            settled = each.decimal or (each.guess and column.has_mark)
            if (not settled and block.may_group_digits) or (each.decimal or ".") != decimal:
                del native[column.name]
        cells = self._read(block, text | {name: native[name].type for name in native}, decimal)
        rounded = any(map(may_be_rounded, (cells or {}).values()))
        return self._read_text(block, text) if cells is None or rounded else cells

    def rows(self, block: TextBlock) -> list[tuple[int, bytes]]:
        """Each row, with the line on which it begins, in the form that Arrow expects."""
        data, line = bytes(self._unescaped(block.data)), block.line
        # With one column, a pair of quotes is how a missing value differs from an empty line.
        blank = b" \t\r\n\x1a" + self._delimiter + (self._quote if self._columns > 1 else b"")
        pad, inside = self._pad and b" *", rb'(?:[^"]++|"")*+'
        quoted = self._pattern(rb'(?<![^,\r\n])%b("%b")' % (pad, inside))
        cell = rb'(?:%b"%b")?[^,\r\n]*+' % (pad, inside)
        whole_row = self._pattern(rb"%b(?:,%b)*+(?:\r\n?|\n|\Z)" % (cell, cell))
        rows = []
        for row in whole_row.findall(data) if self._quote in data else data.splitlines(True):
            if len(lines := row.splitlines()) > 1 and self._is_several_rows(row, quoted):
                raise self._quote_error(line)
            if self._options.delimiter == ALIGNED:
                row = single_spaced(row, self._quote)
            elif b" " + self._quote in row:
                row = quoted.sub(rb"\1", row)
            if row.strip(blank) and not row.startswith(b"# "):
                rows.append((line, row))
            elif self._pad and re.search(rb"\d", row) and self._width(row) == self._columns:
                raise SourceError(
                    f"{self.name}, line {line}, begins with '# ' but has a row's cells. Delete it "
                    "if it is a comment, or put its first cell in quotes if it is a row."
                )
            line += len(lines)
        # Lines such as "#run 2" are comments, unless whole rows show that labels begin so.
        if b"#" in data and all(self._width(r) != self._columns for _, r in rows if r[:1] == b"#"):
            return [(line, row) for line, row in rows if row[:1] != b"#"]
        return rows

    def _width(self, row: bytes) -> int:
        return self._pattern(rb'(?<![^,])"(?:[^"]|"")*+"').sub(b"", row).count(self._delimiter) + 1

    def _is_several_rows(self, row: bytes, quoted: re.Pattern[bytes]) -> bool:
        """Whether a row of several lines is really several rows, joined by a stray quote."""
        for cell in quoted.finditer(row):
            after = row[cell.end() :].lstrip(self._pad)[:1]
            if len(cell[0].splitlines()) > 1 and after not in b"\r\n" + self._delimiter:
                return True
        table = [line.split(self._delimiter) for line in row.splitlines() if line]
        columns = zip(*table, strict=True) if {*map(len, table)} == {self._columns} else ()
        return any(len(list(filter(_NUMBER.fullmatch, cells))) > 1 for cells in columns)

    def _read_text(self, block: TextBlock, types: dict[str, pa.DataType]) -> Cells:
        if (cells := self._read(block, types, ".")) is not None:
            return cells
        decode(block.data, self.name, block.line)
        for line, row in self.rows(block):
            if (width := self._width(row)) != self._columns:
                raise SourceError(
                    f"{self.name}, line {line}: a row needs {self._columns} cells, split at "
                    f"{self._delimiter.decode()!r}, but {row.decode().rstrip()[:60]!r} has "
                    f"{width}. Correct the row, or set the csv option delimiter, names, or "
                    "footer for closing lines."
                )
        raise self._quote_error(block.line)

    def _read(self, block: TextBlock, types: dict[str, pa.DataType], decimal: str) -> Cells | None:
        """As the block stands if it is tidy, which is far faster, and otherwise row by row."""
        data = self._unescaped(block.data)
        cells = None if self._options.delimiter == ALIGNED else self._parse(data, types, decimal)
        if cells is None or not self._was_tidy(block, cells):
            data = b"".join(row for _, row in self.rows(block))
            cells = self._parse(data, types, decimal)
        labels = [c.dictionary for c in (cells or {}).values() if c.type == LABELS]
        na_may_be_label = self._options.missing != () and "NA" not in (self._options.missing or ())
        if not na_may_be_label or not any(count_matches(each, "^NA$") for each in labels):
            return cells
        # This cell alone keeps its quotes, since they tell a label from a missing value.
        kept = b'"""NA"""' if self._quote == b'"' else b'"NA"'
        data, changes = self._pattern(rb'"NA"(?<![^,\r\n]"NA")').subn(kept, data)
        return self._parse(data, types, decimal) if changes else cells

    def _was_tidy(self, block: TextBlock, cells: Cells) -> bool:
        """Whether Arrow met no cell of several lines, padded quote, comment or empty row."""
        data, untidy = block.data, [rb"# (?<![^\r\n]# )"] if b"#" in block.data else []
        columns = [c.dictionary if c.type == LABELS else c for c in cells.values()]
        if self._quote in data:
            lines = block.line_ends + (not data.endswith((b"\r", b"\n")))
            if len(next(iter(cells.values()))) != lines:
                return False
            if any(pc.starts_with(c, " ").true_count for c in columns if c.type == pa.string()):
                untidy.append(rb' "')
        if all(map(_has_blanks, columns)):
            starts = (rb"\A", rb"\n", rb"\r") if b"\r" in data else (rb"\A", rb"\n")
            untidy += [start + rb'[ \t,"]++(?:[\r\n]|\Z)' for start in starts]
        return not any(self._pattern(pattern).search(data) for pattern in untidy)

    def _parse(self, data: Bytes, types: dict[str, pa.DataType], decimal: str) -> Cells | None:
        # Positions serve as names, since a header's own may be empty or repeated.
        keys = [str(position) for position in range(self._columns)]
        key_of = dict(zip(self._options.names, keys, strict=True))
        reading = csv.ReadOptions(use_threads=False, block_size=len(data) + 2, column_names=keys)
        parsing = csv.ParseOptions(delimiter=self._delimiter.decode(), newlines_in_values=True)
        parsing.quote_char = self._options.quote or False
        converting = csv.ConvertOptions(null_values=self._options.markers(), decimal_point=decimal)
        converting.column_types = {key_of[name]: types[name] for name in types}
        converting.include_columns = [key_of[name] for name in types]
        try:
            table = csv.read_csv(pa.BufferReader(data or b"\n"), reading, parsing, converting)
        except pa.ArrowInvalid:
            return None
        return dict(zip(types, map(one_array, table.columns), strict=True))

    def _quote_error(self, line: int) -> SourceError:
        return SourceError(
            f"{self.name}, line {line}: a quote opens a cell and does not close it. Correct the "
            f"row, or set {setting('quote', '')} if quotes are ordinary text."
        )


def _has_blanks(cells: pa.Array) -> bool:
    """Whether an empty row could have given one of these cells."""
    if cells.type != pa.string():
        return bool(cells.null_count)
    return bool(pc.min(pc.binary_length(pc.ascii_trim_whitespace(cells))).as_py() == 0)
