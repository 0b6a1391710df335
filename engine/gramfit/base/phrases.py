"""Counts and lists of names, as messages write them."""

from collections.abc import Iterable


def count_of(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listed(names: Iterable[str], most: int = 5, separator: str = ", ") -> str:
    every = list(names)
    more = f" and {len(every) - most:,} more" * (len(every) > most)
    return separator.join(every[:most]) + more
