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
    return _KINDS.get(arrow_type.id, Kind.OTHER)


def type_name(arrow_type: pa.DataType) -> str:
    """As Arrow writes it, but with no detail of how labels are stored."""
    return str(Kind.LABEL if kind_of(arrow_type) is Kind.LABEL else arrow_type)


def is_text(arrow_type: pa.DataType) -> bool:
    """Whether the type holds strings or bytes, in any of Arrow's layouts."""
    return arrow_type.id in _TEXT_IDS


def is_view(arrow_type: pa.DataType) -> bool:
    """Whether the type is a view of strings or bytes, which Arrow cannot filter, count or take."""
    return arrow_type in (pa.string_view(), pa.binary_view())


def without_views(array: pa.Array) -> pa.Array:
    """The array itself, or if it holds views, the same text or bytes in a plain layout."""
    if not is_view(array.type):
        return array
    return array.cast(pa.large_string() if array.type == pa.string_view() else pa.large_binary())


# A type's id ignores its parameters, so one example stands for every unit, scale or length.
_INTEGERS = [pa.type_for_alias(f"{u}int{bits}") for u in ("", "u") for bits in (8, 16, 32, 64)]
_DECIMALS = [pa.decimal32(1), pa.decimal64(1), pa.decimal128(1), pa.decimal256(1)]
_STRINGS = [pa.string(), pa.large_string(), pa.string_view()]
_BYTES = [pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(1)]
_EXAMPLES = {
    Kind.NUMBER: [*_INTEGERS, *_DECIMALS, pa.float16(), pa.float32(), pa.float64()],
    Kind.TIME: [pa.timestamp("s"), pa.date32(), pa.date64()],
    Kind.DURATION: [pa.duration("s"), pa.time32("s"), pa.time64("us")],
    Kind.BOOLEAN: [pa.bool_()],
    Kind.LABEL: [*_STRINGS, *_BYTES, pa.dictionary(pa.int32(), pa.string())],
    Kind.EMPTY: [pa.null()],
}
_KINDS = {example.id: kind for kind, examples in _EXAMPLES.items() for example in examples}
_TEXT_IDS = frozenset(example.id for example in _STRINGS + _BYTES)
