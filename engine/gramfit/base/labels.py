"""What makes two labels equal, and their order.

Labels are equal when they are written alike, with a whole number written as an integer. So 7, 7.0
and "7" are one level however the types drift between files, while "007" is another. Text is held
in Unicode's composed form (NFC), and a short decimal is the same in float32 and float64. In a
column of nothing but booleans, `Levels` also makes one level of True, 1 and "true".
"""

import datetime
import decimal
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

Value = bool | int | float | str | datetime.date | None
"""A label. None is the level of missing values, where a formula asks for one."""

MISSING_NAME = "NA"
_EXPONENT_FORM = re.compile(r"-?[1-9](\.[0-9]+)?e[-+][0-9]{2}")  # R writes 100000 as 1e+05.
_DECIMAL = re.compile(r"[-+]?[0-9]{1,30}(\.[0-9]{0,30})?")
_BOOLEANS = {
    **dict.fromkeys(["False", "false", "FALSE", "0"], False),
    **dict.fromkeys(["True", "true", "TRUE", "1"], True),
}


def canonical(value: Any) -> Value:
    """The label that a Python or NumPy value stands for."""
    if value is None or type(value) in (int, bool):
        return value  # type: ignore[no-any-return]
    if isinstance(value, bytes) and is_uuid(value):
        digits = value.hex()
        return "-".join(digits[a:b] for a, b in pairwise((0, 8, 12, 16, 20, 32)))
    if isinstance(value, str | bytes):
        text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
        return unicodedata.normalize("NFC", text)
    if isinstance(value, float | decimal.Decimal):
        if math.isnan(value):
            return None
        return int(value) if math.isfinite(value) and value == int(value) else _short_decimal(value)
    if isinstance(value, datetime.datetime):
        moment = value.astimezone(datetime.UTC).replace(tzinfo=None) if value.tzinfo else value
        return moment.date() if moment == moment.combine(moment, datetime.time()) else moment
    if isinstance(value, datetime.date):
        return value
    return canonical(value.item()) if hasattr(value, "item") else str(value)


def is_uuid(data: bytes) -> bool:
    """Whether the bytes are 16, and no text. Many writers store a UUID so, with no type to say."""
    if len(data) != 16:
        return False
    try:
        return not data.decode().isprintable() and data[8] >> 6 == 0b10  # RFC 9562's variant.
    except UnicodeDecodeError:
        return True


def _short_decimal(value: float | decimal.Decimal) -> float:
    """The decimal of up to six digits that float32 rounds to this, or else the value itself."""
    short = float(f"{value:.6g}")
    return short if _to_float32(short) == value else float(value)


def _to_float32(value: float) -> float:
    return float(np.float32(value)) if abs(value) < 3e38 else math.nan


def as_number(label: Value) -> tuple[int | float, bool] | None:
    """The number that a label may stand for, and whether it is an unusual way to write that.

    Text such as "007" is unusual, and so are True and a fraction that float32 has rounded.
    """
    if isinstance(label, str):
        if not _DECIMAL.fullmatch(label):
            return None
        number = decimal.Decimal(label)
        return (int(number) if number == int(number) else _to_float32(float(number))), True
    if isinstance(label, float):
        rounded = _to_float32(label)
        return rounded, rounded == label != float(f"{label:.14g}")
    return (int(label), type(label) is bool) if isinstance(label, int) else None


def as_boolean(label: Value) -> bool | None:
    """The boolean that a label may stand for."""
    return _BOOLEANS.get(str(label))


def are_booleans(labels: Iterable[Value]) -> bool:
    return all(label is None or str(label) in _BOOLEANS for label in labels)


def identity(label: Value) -> str | None:
    """Equal for equal labels."""
    return None if label is None else str(label)


def folded_name(text: str) -> str:
    """Equal for texts that differ only by case, or by how their accents are composed."""
    return unicodedata.normalize("NFC", text).casefold()


def name(label: Value) -> str:
    return MISSING_NAME if label is None else str(label)


def from_untyped(text: str) -> Value:
    """A cell of a text file, as the number or boolean that it spells in the usual way, if any."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        number = int(text) if text.lstrip("-").isdigit() else float(text)
    except ValueError:
        return text
    is_usual = str(number) == text or _EXPONENT_FORM.fullmatch(text)
    return canonical(number) if is_usual and abs(number) < math.inf else text


def alike(labels: Sequence[Value]) -> list[Value]:
    """The labels as one kind of value: all as text, if they are of several kinds."""
    kinds = {int if type(label) is float else type(label) for label in labels} - {type(None)}
    if len(kinds) > 1 and kinds != {datetime.date, datetime.datetime}:
        return list(map(as_boolean if are_booleans(labels) else identity, labels))
    return list(labels)


def order(labels: Sequence[Value]) -> list[int]:
    """The positions of labels of one kind in sorted order: numbers as numbers, missing last."""

    def rank(position: int) -> tuple[bool, Any]:
        label = labels[position]
        return label is None, label if isinstance(label, int | float) else name(label)

    return sorted(range(len(labels)), key=rank)


def to_plain(label: Value) -> Any:
    """The label for JSON, tagged where JSON would lose its type or its bits."""
    if isinstance(label, float):
        return {"float": label.hex()}
    if isinstance(label, datetime.date):
        return {"datetime" if isinstance(label, datetime.datetime) else "date": label.isoformat()}
    return label


def from_plain(saved: Any) -> Value:
    """The inverse of `to_plain`. Anything else raises a built-in error."""
    if isinstance(saved, dict):
        ((tag, text),) = saved.items()
        kind = {"date": datetime.date, "datetime": datetime.datetime}
        return canonical(float.fromhex(text) if tag == "float" else kind[tag].fromisoformat(text))
    if not isinstance(saved, int | str | None):
        raise ValueError("a level is of an unknown type")
    return canonical(saved)
