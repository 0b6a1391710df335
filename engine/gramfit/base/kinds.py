"""What a column means to a model, whatever type stores it."""

from enum import StrEnum

import pyarrow as pa


class Kind(StrEnum):
    NUMBER = "number"
    TIME = "time"  # A timestamp or date: seconds since 1970-01-01 UTC.
    DURATION = "duration"  # A duration or a time of day: seconds.
    BOOLEAN = "boolean"
    LABEL = "label"  # Text, binary or dictionary.
    EMPTY = "empty"  # Arrow's null type, which fits any other kind.
    OTHER = "other"  # Lists, structs and the like, which no model can use.


def kind_of(arrow_type: pa.DataType) -> Kind:
    types = pa.types
    if types.is_floating(arrow_type) or types.is_integer(arrow_type):
        return Kind.NUMBER
    if types.is_decimal(arrow_type):
        return Kind.NUMBER
    if types.is_timestamp(arrow_type) or types.is_date(arrow_type):
        return Kind.TIME
    if types.is_duration(arrow_type) or types.is_time(arrow_type):
        return Kind.DURATION
    if types.is_boolean(arrow_type):
        return Kind.BOOLEAN
    if types.is_null(arrow_type):
        return Kind.EMPTY
    if types.is_dictionary(arrow_type) or is_text(arrow_type):
        return Kind.LABEL
    return Kind.OTHER


def is_text(arrow_type: pa.DataType) -> bool:
    """Whether the type holds strings or bytes, in any of Arrow's layouts."""
    return pa.types.is_fixed_size_binary(arrow_type) or arrow_type in _TEXT_TYPES


_TEXT_TYPES = (
    pa.string(),
    pa.large_string(),
    pa.string_view(),
    pa.binary(),
    pa.large_binary(),
    pa.binary_view(),
)
