"""Check the names in a tree against the columns that exist."""

from __future__ import annotations

import math
from collections.abc import Iterable

from gramfit.formula.dialects import ADVICE
from gramfit.formula.marks import error_at, suggest
from gramfit.formula.spelling import quote
from gramfit.formula.syntax import Column, Constant, Expression, walk

_LISTED = 12


def check_columns(expressions: Iterable[Expression], available: Iterable[str]) -> None:
    """Refuse the first name that is no column, and a `pi` that could be either."""
    known = dict.fromkeys(available)
    for node in walk(expressions):
        if isinstance(node, Column) and node.name not in known:
            remedy = _remedy(node.name, list(known))
            raise error_at(node, f"There is no column {node.name!r}. {remedy}")
        if "pi" in known and _is_typed_pi(node):
            raise error_at(
                node,
                "The data has a column named pi, so this could mean either. "
                f"Write `pi` in backticks for the column, or {math.pi} for the number.",
            )


def _is_typed_pi(node: Expression) -> bool:
    return isinstance(node, Constant) and isinstance(node.value, float) and "pi" in node.span.text


def _remedy(name: str, known: list[str]) -> str:
    if name.title() in ("True", "False"):
        return f"Did you mean {name.title()}?"
    if name.startswith("contr.") or name in ("Treatment", "Sum", "Helmert", "Diff", "Poly"):
        return ADVICE["Treatment"]
    if name in ("np.pi", "numpy.pi", "math.pi"):
        return "Did you mean pi?"
    if (nearest := suggest(name, known)) is not None:
        return f"Did you mean {quote(nearest)}?"
    if name.lower() in ("null", "none", "na", "nan"):
        return "Test for a missing value with is_null(x)."
    if not known:
        return "The data has no columns."
    more = f" and {len(known) - _LISTED:,} more" if len(known) > _LISTED else ""
    return f"The columns are {', '.join(map(quote, known[:_LISTED]))}{more}."
