"""Reading the arguments of a basis such as `fourier(t, 3, period="1d")`."""

import math
import re
from fractions import Fraction
from typing import Any

from gramfit.base.times import NANOSECONDS, parse_iso
from gramfit.errors import FormulaError, LimitError
from gramfit.formula import MAPPING, Call, Expression, columns_of, constant_value, error_at, name_of

# For each basis, its parameters after the variables, in the order that they take by position.
PARAMETERS = {
    "C": ("ref", "missing"),
    "bs": ("df", "knots", "degree", "intercept", "domain"),
    "center": ("mean",),
    "chebyshev": ("degree", "domain"),
    "fourier": ("n", "period", "origin"),
    "harmonics": ("periods", "origin"),
    "legendre": ("degree", "domain"),
    "ns": ("df", "knots", "intercept", "domain"),
    "poly": ("degree", "raw"),
    "s": ("k", "sp", "domain", "period"),
    "scale": ("mean", "sd"),
    "te": ("k", "sp", "domain", "period"),
}
# As R, patsy and formulaic spell them.
_SYNONYMS = {"Boundary.knots": "domain", "include_intercept": "intercept", "K": "n"}
_INSTEAD = {
    "bs": "A smooth is always a P-spline. For a cyclic one, write s(t, period=24).",
    "by": "For a curve in each level, write s(x):g.",
    **dict.fromkeys(("lower_bound", "upper_bound"), "Write domain=[lowest, highest]."),
    **dict.fromkeys(("center", "scale"), "Write center(x) to centre, or scale(x) to scale too."),
    **dict.fromkeys(
        ("levels", "contrasts"),
        'Declare the order in the column\'s type, or choose the first with ref="a".',
    ),
}
_SEVERAL_VARIABLES = ("chebyshev", "fourier", "legendre", "poly", "te")

_SECONDS = {
    unit: Fraction(NANOSECONDS[unit], NANOSECONDS["s"])
    for unit in sorted(NANOSECONDS, key=NANOSECONDS.__getitem__)
}
_FULL_TURN = Fraction("6.2831853071795864769252867665590057683943")
_DURATION = re.compile(rf" *(\d{{1,20}}(?:\.\d{{0,30}})?) *({'|'.join(_SECONDS)}) *")


def seconds_in(duration: str) -> Fraction | None:
    """None unless the text is a duration such as "365.25d"."""
    match = _DURATION.fullmatch(duration)
    return Fraction(match[1]) * _SECONDS[match[2]] if match else None


class Arguments:
    """A basis's variables, which are the arguments that name columns, and its constants."""

    def __init__(self, call: Call) -> None:
        self.call = call
        parameters = PARAMETERS[call.function]
        count = next(
            (i for i, given in enumerate(call.arguments) if not columns_of(given)),
            len(call.arguments),
        )
        self.variables, positional = call.arguments[:count], call.arguments[count:]
        several = call.function in _SEVERAL_VARIABLES
        if call.function == "s" and count > 1:
            raise self.error("s() takes one column. For a surface, write te(x, z).")
        if count == 0 or (count > 1 and not several) or len(positional) > len(parameters):
            raise self.error(
                f"{call.function}() takes {'columns' if several else 'one column'}, then "
                f"constants. Write {call.function}(x, {', '.join(p + '=…' for p in parameters)})."
            )
        self.given: dict[str, Expression] = dict(zip(parameters, positional, strict=False))
        for typed, value in call.keywords:
            name = _SYNONYMS.get(typed, typed)
            if name not in parameters or name in self.given:
                fault = "is given twice" if name in self.given else "is not an argument"
                remedy = _INSTEAD.get(name, f"{call.function}() takes {', '.join(parameters)}.")
                raise self.error(f"{typed}= {fault}. {remedy}")
            self.given[name] = value

    @property
    def periods(self) -> tuple[Any, ...]:
        """A smooth's, by variable, with None for no cycle. One period is the last variable's."""
        given = self.get("period")
        last = (None,) * (len(self.variables) - 1) + (given,)
        return self.each("period", given if isinstance(given, tuple) else last)

    @property
    def bounded(self) -> tuple[Expression, ...]:
        """The variables that have a domain, which come before any cycle."""
        is_smooth = self.call.function in ("s", "te")
        return self.variables[: self.periods.count(None)] if is_smooth else self.variables

    def domains(self) -> tuple[Any, ...]:
        """That of each `bounded` variable."""
        return self.each("domain", self.get("domain"), depth=1, count=len(self.bounded))

    def error(self, message: str, name: str = "") -> FormulaError:
        """An error that marks the named argument, if it was given, or else the whole call."""
        return error_at(self.given.get(name, self.call) if name else self.call, message)

    def get(self, name: str, default: Any = None) -> Any:
        return constant_value(self.given[name]) if name in self.given else default

    def named(self, name: str) -> list[tuple[str, Any]]:
        """The entries of a mapping, or else a list's items or one value, named as they print."""
        given = self.given.get(name)
        if isinstance(given, Call) and given.function in (MAPPING, "c") and not given.arguments:
            return [(key, constant_value(value)) for key, value in given.keywords]
        values = self.get(name, ())
        return [
            (str(value), value) for value in (values if isinstance(values, tuple) else [values])
        ]

    def whole(self, name: str, limit: int, default: int | None = None) -> int:
        value = self.get(name, default)
        if isinstance(value, bool) or not isinstance(value, int) or value < 1:
            raise self.error(
                f"{name} must be a whole number, 1 or more. Write {name}=3, say.", name
            )
        if value > limit:
            raise LimitError(
                f"{name_of(self.call)} has {name}={value:,}, and the limit is {limit:,}. Lower it."
            )
        return value

    def flag(self, name: str, default: bool) -> bool:
        value = self.get(name, default)
        if not isinstance(value, bool):
            raise self.error(f"{name} must be True or False. Write one of them.", name)
        return value

    def number(self, name: str, value: Any) -> float:
        """A finite number, or a date in quotes as seconds since 1970 UTC."""
        try:
            if isinstance(value, str):
                return parse_iso(value).seconds
            if abs(value) < 1e300:
                return float(value)
        except (TypeError, ValueError, OverflowError):
            pass
        raise self.error(f'{name} needs a number, or a date such as "2024-01-31". Give one.', name)

    def interval(self, name: str, value: Any) -> tuple[float, float]:
        if isinstance(value, tuple) and len(value) == 2:
            low, high = (self.number(name, end) for end in value)
            if high - low > 1e-290:
                return low, high
        raise self.error(
            f"{name} must be [lowest, highest], two different values. Give those; a column that "
            "holds one value has no such range.",
            name,
        )

    def each(self, name: str, value: Any, depth: int = 0, count: int = 0) -> tuple[Any, ...]:
        """One value for each variable, from one for all or a list. A value nests `depth` deep."""
        inner, count = value, count or len(self.variables)
        for _ in range(depth):
            inner = inner[0] if isinstance(inner, tuple) and inner else None
        values = value if isinstance(inner, tuple) else (value,) * count
        if len(values) != count:
            raise self.error(f"Give one {name} for all the columns, or a list of one each.", name)
        return tuple(values)

    def period(self, name: str, value: Any, is_time: bool) -> Fraction:
        """A period, exactly as written; in seconds for a time."""
        if isinstance(value, str) and not is_time:
            raise self.error(
                f"The period {value!r} is a duration, but the column holds plain numbers. Give the "
                'period in their unit, or convert them: date(x, "%Y%m%d") or date(x, unit="d").',
                name,
            )
        if isinstance(value, str) and (seconds := seconds_in(value)):
            return seconds
        if isinstance(value, int | float) and 1e-290 < value < 1e290:
            return _FULL_TURN if value == math.tau else Fraction(value)
        example = f'a duration such as "365.25d" ({", ".join(_SECONDS)})' if is_time else "a number"
        raise self.error(f"{name} must be {example}, above zero. Give one.", name)


def unit_of(period: object) -> tuple[str, Fraction]:
    """The unit that a period was typed in, and its seconds; ("", 1) for a plain number."""
    match = _DURATION.fullmatch(period) if isinstance(period, str) else None
    return (match[2], _SECONDS[match[2]]) if match else ("", Fraction(1))
