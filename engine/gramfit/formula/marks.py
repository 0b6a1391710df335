"""Errors that show the place in the text that they are about."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches

from gramfit.base.terminal import cell_width
from gramfit.errors import FormulaError
from gramfit.formula.syntax import Expression, Span

_CONTEXT = 40  # Characters shown on either side of a mark, and the longest mark.


def error_at(expression: Expression, message: str) -> FormulaError:
    """An error whose text marks where the expression was typed."""
    return FormulaError(marked(expression.span, message))


def marked(span: Span, message: str) -> str:
    """The message, then a window of the source with the span underlined."""
    if not span.source:
        return message
    start, end = span.start, min(span.end, span.start + _CONTEXT)
    first, last = max(start - _CONTEXT, 0), end + _CONTEXT
    before = ("..." if first else "") + _printable(span.source[first:start])
    inside = _printable(span.source[start:end])
    after = _printable(span.source[end:last]) + ("..." if last < len(span.source) else "")
    underline = " " * cell_width(before) + "^" * max(cell_width(inside), 1)
    return f"{message}\n    {before}{inside}{after}\n    {underline}"


def suggest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` is most likely a misspelling of."""
    folded = {candidate.casefold(): candidate for candidate in known}
    matches = get_close_matches(name.casefold(), folded, n=1)
    return folded[matches[0]] if matches else None


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
