"""Counts, names and lists of names, as messages and tables write them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import zip_longest

_NAME_WIDTH, _FORMULA_WIDTH = 60, 250
_GAP = "..."
# The keyword arguments that end a call, such as a list of knots or of periods.
_KEYWORDS = re.compile(r", (\w+=(?:[^()]|\([^()]*\))*+)\)")
_LONGEST_KEYWORDS = 32
_CONTEXT = 6  # Characters to show before a difference. Twice as many follow it.


def count_of(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listed(names: Iterable[str], most: int = 5) -> str:
    """The first few names, shortened, and how many others there are."""
    return first_few(shortened(names), most)


def first_few(phrases: list[str], most: int, separator: str = ", ") -> str:
    more = f" and {len(phrases) - most:,} more" * (len(phrases) > most)
    return separator.join(phrases[:most]) + more


def shortened(names: Iterable[str], width: int = _NAME_WIDTH) -> list[str]:
    """The names without long keyword arguments, and then without their middles if still too wide.

    Names that would look alike also keep the part that differs, even if that makes them wider.
    """
    names = list(names)
    kept = {name: _kept(name, width) for name in names}
    while True:
        texts = {name: _with_gaps(name, places) for name, places in kept.items()}
        alike = defaultdict(list)
        for name, text in texts.items():
            alike[text].append(name)
        if len(alike) == len(texts):
            return [texts[name] for name in names]
        for group in (group for group in alike.values() if group[1:]):
            pairs = enumerate(zip_longest(min(group), max(group)))
            first = next(place for place, (low, high) in pairs if low != high)
            for name in group:
                near = {*range(len(name))[max(first - _CONTEXT, 0) : first + 2 * _CONTEXT]}
                kept[name] = [*range(len(name))] if near <= {*kept[name]} else [*near, *kept[name]]


def matching_name(text: str, names: Collection[str]) -> str:
    """The only name that the text spells, whole or shortened and with any spaces, or the text."""
    if text in names:
        return text
    spellings = zip(names, shortened(names) if _GAP in text else names, strict=True)
    alike = [name for name, shown in spellings if shown.replace(" ", "") == text.replace(" ", "")]
    return alike[0] if len(alike) == 1 else text


def short_formula(text: str) -> str:
    """Whole, so that it can be pasted, unless it would fill several lines."""
    return text if len(text) <= _FORMULA_WIDTH else shortened([text], 2 * _FORMULA_WIDTH)[0]


def _kept(name: str, width: int) -> list[int]:
    """The places of the characters to show: more of the end, which has the level or the power."""
    places, start = list[int](), 0
    for match in _KEYWORDS.finditer(name):
        if len(match[1]) > _LONGEST_KEYWORDS:
            places += range(start, match.start(1))
            start = match.end(1)
    places += range(start, len(name))
    if len(places) <= width:
        return places
    return places[: width // 3] + places[width // 3 + len(_GAP) - width :]


def _with_gaps(name: str, places: list[int]) -> str:
    text, start = "", 0
    for place in sorted({*places, len(name)}):
        text += _GAP if place - start > len(_GAP) else name[start:place]
        text, start = text + name[place : place + 1], place + 1
    return text
