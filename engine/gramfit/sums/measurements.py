"""Refusing text that is mostly numbers or dates, which would get a coefficient for each value."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import compress

from gramfit.base import labels
from gramfit.base.buffers import from_strings
from gramfit.errors import DataError
from gramfit.formula import quote

_DIGIT = re.compile(r"\d")
# A bound, a unit or a flag beside a number. Letters that touch a whole number, as in 4G or 2nd,
# are more often part of a label.
_BOUND = re.compile(r"^[<>≤≥~]=? ?")
_UNIT = re.compile(
    r"(?<=[\d%]) +\S{1,12}$|(?<=\d)(?:[*°‰]\S{0,3}|[kmµc]?[gmls]|[kM]?Wh?|min|h|lb|oz|ft|mph)$"
    r"|(?<=[.,]\d)(\d*)[^\d\s.,]{1,12}$"
)


def refuse_measurements(name: str, levels: Iterable[tuple[labels.Value, int]]) -> None:
    """`levels` pairs the values of a column with their numbers of rows."""
    counts: Counter[str] = Counter()
    for level, rows in levels:
        if rows:
            counts[labels.name(level).strip()] += rows
    if found := _mostly_measurements(counts):
        what, cell = found
        raise DataError(
            f"Column {name!r} is text, such as {cell[:60]!r}, but mostly looks like {what}, and "
            f"would get a coefficient for each value. Convert it to {what}, or write "
            f"C({quote(name)}) if its values are categories."
        )


def _mostly_measurements(counts: Mapping[str, int]) -> tuple[str, str] | None:
    """Whether most cells are "dates" or "numbers", and one that shows why they are text."""
    cells = list(counts)

    def are_most(flags: Iterable[object]) -> bool:
        return 2 * sum(compress(counts.values(), flags)) > sum(counts.values())

    if all(map(str.isdecimal, cells)) or not are_most(map(_DIGIT.search, cells)):
        return None
    import pyarrow.compute as pc

    from gramfit.sources.text.numbers import NUMBER_SHAPE
    from gramfit.sources.text.times import DATE_SHAPE

    def matching(texts: list[str], pattern: str) -> list[bool]:
        found: list[bool] = pc.match_substring_regex(from_strings(texts), pattern).to_pylist()
        return found

    if are_most(is_date := matching(cells, DATE_SHAPE)):
        return "dates", cells[is_date.index(True)]
    if are_most(matching([_UNIT.sub(r"\1", _BOUND.sub("", c)) for c in cells], NUMBER_SHAPE)):
        is_number = matching(cells, NUMBER_SHAPE)
        return "numbers", cells[is_number.index(all(is_number))]
    return None
