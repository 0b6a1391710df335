"""The list of a source's columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gramfit.base import labels
from gramfit.base.phrases import count_of, first_few, shortened
from gramfit.base.terminal import cell_width, columns, printable
from gramfit.display.report.text import labelled
from gramfit.passes.describing import MOST_LEVELS, ColumnSummary

_LEVELS_SHOWN, _LEVEL_WIDTH = 4, 20


def columns_as_text(rows: int, described: Sequence[ColumnSummary]) -> str:
    kinds = ["Kind", *(f"{c.kind} ({c.zone})" if c.zone else c.kind for c in described)]
    width = max(map(cell_width, kinds))
    names = ["Column", *shortened(c.name for c in described)]
    missing = ["Missing", *(f"{c.missing:,}" if _was_read(c) else "-" for c in described)]
    table = columns([*zip(names, (kind.ljust(width) for kind in kinds), missing, strict=True)])
    values = ["Values", *map(_values, described)]
    lines = [f"{row}  {printable(text)}".rstrip() for row, text in zip(table, values, strict=True)]
    lines += ["", labelled("Rows", f"{rows:,}")]
    for column in described:
        if files := [*column.absent_from]:
            lacking = f"{count_of(len(files), 'file')}: {first_few(files, 3)}"
            lines.append(labelled("Absent", f"{column.name!r} is not in {lacking}"))
        if column.problem:
            lines.append(labelled("Problem", column.problem))
    return "\n".join(lines)


def _was_read(column: ColumnSummary) -> bool:
    return not column.problem or column.levels != ()


def _values(column: ColumnSummary) -> str:
    if column.levels is None:
        return f"over {MOST_LEVELS:,} levels"
    if column.levels:
        first = shortened(map(labels.name, column.levels[:_LEVELS_SHOWN]), _LEVEL_WIDTH)
        more = ", ..." * (len(column.levels) > _LEVELS_SHOWN)
        return f"{count_of(len(column.levels), 'level')}: {', '.join(first)}{more}"
    if column.lowest is None:
        return ""
    return f"{spelt(column.lowest)} to {spelt(column.highest)}" + " UTC" * bool(column.zone)


def spelt(value: Any) -> str:
    """An end of a column's range."""
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, "auto")).replace("T", " ")
    if isinstance(value, np.timedelta64):
        return f"{value / np.timedelta64(1, 's'):.12g}s"
    return f"{value:.7g}" if isinstance(value, float) else str(value)
