"""Text from data, made safe to show and to line up in columns."""

import unicodedata
from collections.abc import Sequence


def printable(text: str) -> str:
    """The text with control characters spelt out, so that none can act on a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """The lines of a table whose first column is flush left, and the others flush right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_width, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        gaps = [" " * (width - cell_width(cell)) for cell, width in zip(row, widths, strict=True)]
        rest = (gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True))
        lines.append("  ".join([row[0] + gaps[0], *rest]).rstrip())
    return lines


def cell_width(text: str) -> int:
    """How many terminal cells the text fills."""
    spacing = [char for char in text if unicodedata.category(char) not in ("Mn", "Me")]
    return len(spacing) + sum(unicodedata.east_asian_width(char) in "WF" for char in spacing)
