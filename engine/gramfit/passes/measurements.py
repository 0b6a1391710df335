"""Refusing text that is mostly numbers or dates, which would get a coefficient for each value."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from itertools import compress

import pyarrow as pa

from gramfit.base import limits
from gramfit.base.buffers import from_strings
from gramfit.base.kinds import is_view
from gramfit.errors import DataError
from gramfit.expressions.label_values import python_values
from gramfit.formula import quote

_SAMPLE = 256
_DIGIT = re.compile(r"\d")
# A bound, a unit or a flag beside a number. Letters that touch a whole number, as in 4G or 2nd,
# are more often part of a label.
_BOUND = re.compile(r"^[<>≤≥~]=? ?")
_UNIT = re.compile(
    r"(?<=[\d%]) +\S{1,12}$|(?<=\d)(?:[*°‰]\S{0,3}|[kmµc]?[gmls]|[kM]?Wh?|min|h|lb|oz|ft|mph)$"
    r"|(?<=[.,]\d)(\d*)[^\d\s.,]{1,12}$"
)


def refuse_measurements(name: str, first: pa.Array, origin: str, more: Iterable[pa.Array]) -> None:
    """`more` is read only if the first values are mostly digits: they may be one partition's."""
    sample = first if not first.null_count else _without_views(first).drop_null()
    values = python_values(sample.slice(0, _SAMPLE))
    with_digits = {value for value in set(values) if _DIGIT.search(str(value))}
    if 2 * sum(value in with_digits for value in values) < len(values):
        return
    if found := _mostly_measurements(_cell_counts(more)):
        what, cell = found
        raise DataError(
            f"Column {name!r} of {origin} is text, such as {cell[:60]!r}, but mostly looks like "
            f"{what}, and would get a coefficient for each value. Convert it to {what}, or write "
            f"C({quote(name)}) if its values are categories."
        )


def _cell_counts(columns: Iterable[pa.Array]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for column in columns:
        distinct, rows = _without_views(column).value_counts().flatten()
        for cell, count in zip(python_values(distinct), rows.to_pylist(), strict=True):
            if cell is not None:
                counts[str(cell).strip()] += count
        if len(counts) > limits.COLUMNS:  # Too many levels anyway.
            break
    return counts


def _mostly_measurements(counts: Counter[str]) -> tuple[str, str] | None:
    """Whether most cells are "dates" or "numbers", and one that shows why they are text."""
    cells = list(counts)
    if all(map(str.isdecimal, cells)):
        return None
    import pyarrow.compute as pc

    from gramfit.sources.text.numbers import NUMBER_SHAPE
    from gramfit.sources.text.times import DATE_SHAPE

    def matching(texts: list[str], pattern: str) -> list[bool]:
        found: list[bool] = pc.match_substring_regex(from_strings(texts), pattern).to_pylist()
        return found

    def are_most(flags: list[bool]) -> bool:
        return 2 * sum(compress(counts.values(), flags)) > counts.total()

    if are_most(is_date := matching(cells, DATE_SHAPE)):
        return "dates", cells[is_date.index(True)]
    if are_most(matching([_UNIT.sub(r"\1", _BOUND.sub("", c)) for c in cells], NUMBER_SHAPE)):
        is_number = matching(cells, NUMBER_SHAPE)
        return "numbers", cells[is_number.index(all(is_number))]
    return None


def _without_views(column: pa.Array) -> pa.Array:
    return column.cast(pa.large_binary()) if is_view(column.type) else column
