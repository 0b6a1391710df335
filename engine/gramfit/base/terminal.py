"""Text from data, made safe to show and to line up in columns."""

import unicodedata
from collections.abc import Sequence


def printable(text: str) -> str:
    """The text with control characters spelt out, so that none can act on a terminal."""
    if text.isprintable():
        return text
    return "".join(mark if mark.isprintable() else ascii(mark)[1:-1] for mark in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """The lines of a table whose first column is flush left, and the others flush right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        rest = (gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True))
        lines.append("  ".join([row[0] + gaps[0], *rest]).rstrip())
    return lines


def _width(text: str) -> int:
    marks = [mark for mark in text if unicodedata.category(mark) not in ("Mn", "Me")]
    return len(marks) + sum(unicodedata.east_asian_width(mark) in "WF" for mark in marks)
