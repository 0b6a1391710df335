"""Whether any row within known bounds could pass `where=`. When in doubt, one could."""

import math
import unicodedata
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from gramfit.base.kinds import Kind
from gramfit.base.times import SECONDS_A_DAY, parse_iso
from gramfit.errors import FormulaError
from gramfit.formula import (
    INEQUALITIES,
    Call,
    Column,
    Constant,
    Expression,
    Items,
    columns_of,
    constant_value,
    with_operands,
)

_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_NEGATED = {"!=": "==", "not in": "in"}
_UNKNOWN = Call("unknown", ())


class Bounds(NamedTuple):
    """What is known of a column's values, nulls aside. Times are in seconds."""

    kind: Kind
    low: Any
    high: Any
    inexact: bool = False  # Floating point: NaN may lie unseen beside the bounds.
    zoned: bool = False  # A time without an offset may be read in the column's own zone.


class _Outcomes(NamedTuple):
    true: bool  # Some row may give true.
    false: bool

    def negated(self) -> "_Outcomes":
        return _Outcomes(self.false, self.true)


_EITHER = _Outcomes(True, True)
BoundsOf = Callable[[str], Bounds | None]


def as_stored(
    where: Expression | None, *, ordered: Collection[str], zoned: Collection[str]
) -> Expression | None:
    """The condition for stored bounds, which know neither the model's orders nor its zones."""

    def rewritten(node: Expression) -> Expression:
        if not isinstance(node, Call):
            return node
        if node.function in ("and", "or", "not"):
            return with_operands(node, rewritten)
        names = columns_of(node)
        if node.function in INEQUALITIES and any(name in ordered for name in names):
            return _UNKNOWN
        return with_operands(node, local) if any(name in zoned for name in names) else node

    def local(node: Expression) -> Expression:
        if isinstance(node, Items):
            return Items(tuple(map(local, node.items)))
        text = _constant(node)
        return Constant(_LocalTime(text)) if isinstance(text, str) else node

    return rewritten(where) if where is not None and (ordered or zoned) else where


class _LocalTime(str):
    """A quoted time that may be read in any zone."""


def may_match(where: Expression | None, bounds_of: BoundsOf) -> bool:
    return where is None or _outcomes(where, bounds_of).true


def _outcomes(node: Expression, bounds_of: BoundsOf) -> _Outcomes:
    if isinstance(node, Column):
        return _compare(bounds_of(node.name), "==", True)
    if not isinstance(node, Call):
        return _EITHER
    operator, arguments = node.function, node.arguments
    if operator == "not":
        return _outcomes(arguments[0], bounds_of).negated()
    if operator in ("and", "or"):
        trues, falses = zip(*(_outcomes(part, bounds_of) for part in arguments), strict=True)
        if operator == "and":
            return _Outcomes(all(trues), any(falses))
        return _Outcomes(any(trues), all(falses))
    if operator in _NEGATED:
        return _outcomes(Call(_NEGATED[operator], arguments), bounds_of).negated()
    match arguments:
        case (Column(name), Items(items)) if operator == "in":
            bounds = bounds_of(name)
            each = [_compare(bounds, "==", _constant(item)) for item in items]
            return _Outcomes(any(one.true for one in each), all(one.false for one in each))
        case (Column(name), other) if operator in _MIRRORED:
            return _compare(bounds_of(name), operator, _constant(other))
        case (other, Column(name)) if operator in _MIRRORED:
            return _compare(bounds_of(name), _MIRRORED[operator], _constant(other))
    return _EITHER


def _constant(node: Expression) -> Any:
    try:
        return constant_value(node)
    except FormulaError:
        return None


def _compare(bounds: Bounds | None, operator: str, constant: Any) -> _Outcomes:
    span = None if bounds is None else _span(bounds, constant)
    if bounds is None or span is None:
        return _EITHER
    if bounds.kind == Kind.LABEL and not _bounds_hold_when_composed(bounds, operator, constant):
        return _EITHER
    least, most = span
    below, above = bounds.low < most, bounds.high > least
    not_above, not_below = bounds.low <= most, bounds.high >= least
    true, false = {
        "==": (not_above and not_below, below or above),
        "<": (below, not_below),
        "<=": (not_above, above),
        ">": (above, not_above),
        ">=": (not_below, below),
    }[operator]
    return _Outcomes(true, false or bounds.inexact)


def _bounds_hold_when_composed(bounds: Bounds, operator: str, constant: str) -> bool:
    """Text is compared in NFC, where an e with an accent moves from beside e to beyond z."""
    if bounds.low == bounds.high:
        return all(unicodedata.is_normalized("NFC", text) for text in (bounds.low, constant))
    return constant.isascii() and (operator == "==" or max(bounds.high, default="") < "A")


def _span(bounds: Bounds, constant: Any) -> tuple[Any, Any] | None:
    """The least and the most that the constant may stand for beside this column."""
    if bounds.low != bounds.low or bounds.high != bounds.high:
        return None
    if (bounds.kind, type(constant)) in ((Kind.LABEL, str), (Kind.BOOLEAN, bool)):
        return constant, constant
    if bounds.kind == Kind.NUMBER and type(constant) in (int, float) and abs(constant) < 1e38:
        if not bounds.inexact and isinstance(constant, int) and abs(constant) < 2**53:
            return constant, constant
        slack = abs(constant) * 2**-23 + 2**-149  # It may be rounded, at worst to float32.
        return constant - slack, constant + slack
    if bounds.kind == Kind.TIME and isinstance(constant, str):
        try:
            time = parse_iso(constant)
        except ValueError:
            return None
        is_local = bounds.zoned or time.offset or isinstance(constant, _LocalTime)
        seconds, slack = time.seconds, float(SECONDS_A_DAY if is_local else 0)
        if time.per_second > 1 or isinstance(bounds.low, float):
            slack += 2e-6 + 4 * math.ulp(seconds)
        return seconds - slack, seconds + slack
    return None
