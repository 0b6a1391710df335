"""What makes two labels equal, and their order.

Labels are equal when they are written alike, with a whole number written as an integer. So 7, 7.0
and "7" are one level however the types drift between files, while "007" and True are others.
"""

import datetime
import decimal
import math
import unicodedata
from collections.abc import Sequence
from typing import Any

Value = bool | int | float | str | datetime.date | None
"""A label. None is the level of missing values, where a formula asks for one."""

MISSING_NAME = "NA"


def canonical(value: Any) -> Value:
    """The label that a Python or NumPy value stands for."""
    if value is None or type(value) in (str, int, bool):
        return value  # type: ignore[no-any-return]
    if isinstance(value, float | decimal.Decimal):
        if math.isnan(value):
            return None
        return int(value) if math.isfinite(value) and value == int(value) else float(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, datetime.datetime):
        moment = value.astimezone(datetime.UTC).replace(tzinfo=None) if value.tzinfo else value
        return moment.date() if moment == moment.combine(moment, datetime.time()) else moment
    if isinstance(value, datetime.date):
        return value
    return canonical(value.item()) if hasattr(value, "item") else str(value)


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
    return canonical(number) if str(number) == text and abs(number) < math.inf else text


def alike(labels: Sequence[Value]) -> list[Value]:
    """The labels as one kind of value: all as text, if they are of several kinds."""
    kinds = {int if type(label) is float else type(label) for label in labels} - {type(None)}
    if len(kinds) > 1 and kinds != {datetime.date, datetime.datetime}:
        return list(map(identity, labels))
    return list(labels)


def order(labels: Sequence[Value]) -> list[int]:
    """The positions of labels of one kind in sorted order: numbers as numbers, missing last."""

    def rank(position: int) -> tuple[bool, Any]:
        label = labels[position]
        return label is None, label if isinstance(label, int | float) else name(label)

    return sorted(range(len(labels)), key=rank)
