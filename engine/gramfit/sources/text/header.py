"""Finds a CSV file's header and delimiter from the names that the formula mentions."""

import csv
import re
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from gramfit.sources.text.blocks import SAMPLE_BYTES, decode, first_lines, line_end
from gramfit.sources.text.options import Options

_DELIMITERS = ",\t;|"
_LINES_SEARCHED = 500
_LINES_PREFERRED = 20
_WORD = re.compile(r"[^\W\d_]")


class Header(NamedTuple):
    names: tuple[str, ...]  # One for each cell of a row; empty where a column has no name.
    delimiter: str
    lines: int  # Taken by the header and all above it,
    size: int  # and likewise in bytes.


def find_header(head: bytes, name: str, wanted: tuple[str, ...], options: Options) -> Header:
    """The row with most of the wanted names; of equals, the one most like a table's header."""
    folded = {column.casefold() for column in wanted}
    if len(head) > SAMPLE_BYTES:
        head = head[: line_end(head, SAMPLE_BYTES)] or head
    for count in (_LINES_PREFERRED, _LINES_SEARCHED):
        lines = first_lines(head, count)
        text = [decode(line, name, number) for number, line in enumerate(lines, 1)]
        (found, fits, *_), names, delimiter, stop = max(
            _best_row(text, delimiter, options.quote, folded)
            for delimiter in options.delimiter or _DELIMITERS
        )
        if found == len(folded) and fits and len(names) > 1:
            break
    if names and names[0] not in wanted and names[0].lstrip("# ") in wanted:
        names[0] = names[0].lstrip("# ")  # As numpy.savetxt writes it.
    return Header(tuple(names), delimiter, stop, sum(map(len, lines[:stop])))


def _best_row(
    lines: list[str], delimiter: str, quote: str, wanted: set[str]
) -> tuple[tuple[int, ...], list[str], str, int]:
    """A score, the row's cells, the delimiter, and the number of lines up to the row's end."""
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        quotechar=quote or None,
        quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
        skipinitialspace=delimiter != " ",
    )
    rows = []
    with suppress(csv.Error):  # A wrong delimiter can make a cell too long for this module.
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                rows.append((cells, reader.line_num))
    if not rows:
        return (0, 0), [], delimiter, len(lines)
    width = Counter(len(cells) for cells, _ in rows[len(rows) // 2 :]).most_common(1)[0][0]

    def score(cells: list[str], stop: int) -> tuple[int, ...]:
        folded = [cell.casefold() for cell in cells]
        found = len(wanted.intersection([*folded, folded[0].lstrip("# ")]))
        words = sum(1 for cell in cells if _WORD.match(cell))
        return found, len(cells) == width, words, -stop, -_DELIMITERS.find(delimiter)

    best, names, stop = max((score(cells, stop), cells, stop) for cells, stop in rows)
    below = [cells for cells, line in rows if line > stop]
    if below and all(cells[len(names) :] == [""] for cells in below):
        names.append("")  # The rows end with a delimiter, and the header does not.
    return best, names, delimiter, stop
