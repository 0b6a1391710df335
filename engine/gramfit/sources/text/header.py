"""Finds a CSV file's header and delimiter from the names that the formula mentions."""

import csv
import re
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

from gramfit.base.labels import folded_name
from gramfit.errors import SourceError
from gramfit.sources.piece import Request
from gramfit.sources.text.blocks import decode
from gramfit.sources.text.options import TextOptions, setting

ALIGNED = "  "  # As a delimiter: any run of spaces and tabs.
_DELIMITERS = {None: (",", "\t", ";", "|", ALIGNED), " ": (" ", ALIGNED)}
_NUMBER = re.compile(r"[-+]?[\d.][\d.,eE+-]*")
_WORD = re.compile(r"[^\W\d_]")


def find_header(
    lines: list[bytes], name: str, request: Request, options: TextOptions
) -> tuple[TextOptions, int]:
    """The options with the file's delimiter and names, and the number of lines above its rows."""
    wanted = set(map(folded_name, request.columns))
    delimiters = _DELIMITERS.get(options.delimiter, options.delimiter or "")
    for count in (20, 500):
        text = b"".join(head := lines[:count])
        alike = [d for d in delimiters[1:-1] if d.encode() not in text][1:]  # All split nothing.
        splits = [_Split(head, name, d, options.quote) for d in delimiters if d not in alike]
        if names := list(options.names):
            split = max(splits, key=lambda split: split.score_without_header(len(names)))
            stop = len(list(takewhile(lambda line: line.startswith(b"# "), lines)))
            if split.starts_with_header(stop, names, options.markers()):
                raise SourceError(
                    f"{name} begins with a header, but the csv option names is for files with "
                    "none. Set names=None, or names= on the command line."
                )
            break
        scores = ((split.best_score(wanted), split) for split in splits)
        (found, fits, words, minus_line), split = max(scores, key=lambda pair: pair[0])
        names = split.names(stop := -minus_line, wanted)
        if found == len(wanted) and fits == 2 and len(names) > 1:
            break
    if not options.names and (not names or (wanted and not found and not words)):
        remedy = setting("names", "x,y")
        raise SourceError(f"{name} has no header. Name its columns in order, as with {remedy}.")
    return replace(options, delimiter=split.delimiter, names=tuple(request.renamed(names))), stop


def single_spaced(row: bytes, quote: bytes) -> bytes:
    cell = rb'(?:"[^"]*")+|\S+'.replace(b'"', quote)
    return b" ".join(re.findall(cell, row) if quote and quote in row else row.split()) + b"\n"


class _Split:
    """The first lines as one delimiter divides them."""

    def __init__(self, lines: list[bytes], name: str, delimiter: str, quote: str) -> None:
        comments = {n for n, line in enumerate(lines, 1) if line.startswith(b"# ")}
        if delimiter == ALIGNED:
            # numpy.savetxt writes its header as a comment, often with commas between the names.
            lines = [line[2:].replace(b",", b" ") if line[:2] == b"# " else line for line in lines]
            lines = [single_spaced(line, quote.encode()) for line in lines]
        self.delimiter, self._quote = delimiter, quote
        self._lines = [decode(line, name, number) for number, line in enumerate(lines, 1)]
        reader = csv.reader(
            self._lines,
            delimiter=delimiter[0],
            quotechar=quote or None,
            quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
            skipinitialspace=delimiter != " ",
        )
        self._rows: dict[int, list[str]] = {}  # By their last line.
        with suppress(csv.Error):  # A wrong delimiter can make a cell too long for this module.
            for row in reader:
                if any(cells := [cell.strip() for cell in row]):
                    self._rows[reader.line_num] = cells
        widths = [len(cells) for n, cells in self._rows.items() if n not in comments]
        widths = widths[len(widths) // 2 :]
        self._width = max(sorted({*widths}, reverse=True), key=widths.count, default=0)

    def score_without_header(self, width: int) -> tuple[int, ...]:
        return self._width == width > 1, self._width, self.delimiter != ","  # It may be decimal.

    def starts_with_header(self, above: int, names: list[str], markers: tuple[str, ...]) -> bool:
        """Whether the first row holds these names, or a word above every column of numbers."""
        first, *rest = [row for line, row in self._rows.items() if line > above] or [[]]
        columns = zip(first, *rest, strict=False)
        heads = [head for head, *cells in columns if cells and all(map(_NUMBER.fullmatch, cells))]
        words = [head for head in heads if _WORD.match(head) and head not in (*markers, "inf")]
        return sorted(first) == sorted(names) or 0 < len(words) == len(heads)

    def best_score(self, wanted: set[str]) -> tuple[int, ...]:
        """The best header's (wanted names, agreement with the rows' width, words, -line)."""

        def score(stop: int, cells: list[str]) -> tuple[int, ...]:
            folded = list(map(folded_name, cells))
            found = len(wanted.intersection([*folded, folded[0].lstrip("# ")]))
            fit = {0: 2, 1: 1}.get(self._width - len(cells), 0)
            words = len([*filter(_WORD.match, cells)])
            if self.delimiter == ALIGNED:  # Any title has spaces, so they win only by finding more.
                return found if fit else 0, min(fit, 1), min(words, 1), -stop
            return found, 0 if self.delimiter == " " and "" in cells[1:-1] else fit, words, -stop

        return max((score(*row) for row in self._rows.items()), default=(-1, 0, 0, 0))

    def names(self, stop: int, wanted: set[str]) -> list[str]:
        """One for each cell of a row; empty where a column has no name."""
        names = self._rows.get(stop, [])
        bare_name = "".join(names[:1]).lstrip("# ")  # numpy.savetxt writes "# x".
        if names and folded_name(names[0]) not in wanted and folded_name(bare_name) in wanted:
            names = [bare_name, *names[1:]]
        below = {n: row for n, row in self._rows.items() if n > stop and len(row) == self._width}
        if not below or self._width != len(names) + 1:
            return names
        if not any(row[-1] for row in below.values()):
            return [*names, ""]  # The rows end with a delimiter, and the header does not.
        # R's write.table begins rows with distinct names: in quotes, or words, or a count from 1.
        starts = [row[0] for row in below.values()]
        counted = starts == [str(n + 1) for n in range(len(starts))]
        quoted = self._lines[min(below) - 1][0] == self._quote
        bare = self.delimiter != "," and (counted or all(map(_WORD.match, starts)))
        return ["", *names] if (quoted or bare) and len(set(starts)) == len(starts) else names
