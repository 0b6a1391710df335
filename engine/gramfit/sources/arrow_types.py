"""Arrow's extension and run-end types as the plain types that a model reads."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from gramfit.base.buffers import from_numpy, from_strings, validity, view_values
from gramfit.errors import SourceError

_PANDAS_TYPES = ("pandas.period", "pandas.interval")
_EXTENSIONS = ("arrow.uuid", "arrow.bool8", *_PANDAS_TYPES)
_UUID_HYPHENS = (8, 12, 16, 20)


def needs_decoding(field: pa.Field) -> bool:
    return pa.types.is_run_end_encoded(field.type) or _extension(field) in _EXTENSIONS


def decoded_type(field: pa.Field) -> pa.DataType:
    stored = field.type
    if pa.types.is_run_end_encoded(stored):
        return stored.value_type
    if (extension := _extension(field)) not in _EXTENSIONS:
        return stored
    if extension == "arrow.bool8":
        return pa.bool_()
    return pa.dictionary(pa.int32(), pa.large_string(), getattr(stored, "ordered", False))


def decoded(column: pa.Array, field: pa.Field) -> pa.Array:
    """A column in its `decoded_type`. UUIDs, periods and intervals become labels, as printed."""
    if pa.types.is_run_end_encoded(column.type):
        import pyarrow.compute as pc

        return pc.run_end_decode(column)
    if (extension := _extension(field)) not in _EXTENSIONS:
        return column
    column = _storage(column)
    if extension == "arrow.bool8":
        return column.cast(pa.bool_())
    if not pa.types.is_dictionary(column.type):
        column = _encoded(column)
    values = _storage(column.dictionary)
    labels = _uuid_labels(values) if extension == "arrow.uuid" else _pandas_labels(values, field)
    return pa.DictionaryArray.from_arrays(
        column.indices.cast(pa.int32()), labels, ordered=decoded_type(field).ordered, safe=False
    )


def one_array(column: pa.ChunkedArray) -> pa.Array:
    """Unlike `combine_chunks` alone, this does not copy a single chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def with_order(column: pa.Array, ordered: bool) -> pa.DictionaryArray:
    """The column as a dictionary that declares the order of its levels, or that does not."""
    if not pa.types.is_dictionary(column.type):
        column = column.dictionary_encode()
    if column.type.ordered == ordered:
        return column
    indices, dictionary = column.indices, column.dictionary
    return pa.DictionaryArray.from_arrays(indices, dictionary, ordered=ordered, safe=False)


def ordered_field(field: pa.Field) -> pa.Field:
    return field.with_type(pa.dictionary(field.type.index_type, field.type.value_type, True))


def unordered_field(field: pa.Field) -> pa.Field:
    """A dictionary of the field's values, in which no library's metadata finds an order."""
    metadata = field.metadata if needs_decoding(field) else None
    return pa.field(field.name, pa.dictionary(pa.uint32(), _value_type(field)), metadata=metadata)


def _value_type(field: pa.Field) -> pa.DataType:
    return field.type.value_type if pa.types.is_dictionary(field.type) else field.type


def _extension(field: pa.Field) -> str:
    """The name of its extension type, which is in the metadata until a library registers it."""
    if isinstance(stored := _value_type(field), pa.BaseExtensionType):
        return str(stored.extension_name)
    return str((field.metadata or {}).get(b"ARROW:extension:name", b""), "utf-8", "replace")


def _storage(column: pa.Array) -> pa.Array:
    return column.storage if isinstance(column, pa.ExtensionArray) else column


def _encoded(column: pa.Array) -> pa.DictionaryArray:
    if not pa.types.is_struct(column.type):
        return column.dictionary_encode()
    # Arrow cannot hash an interval's pair of ends, so each row gets an entry.
    valid = validity(column)
    places = np.arange(len(column)) if valid is None else np.cumsum(valid) - 1
    return pa.DictionaryArray.from_arrays(from_numpy(places, valid), column.drop_null())


def _uuid_labels(values: pa.Array) -> pa.Array:
    """As `labels.canonical` writes them, but over 20 times as fast: every row may have its own."""
    digits = np.frombuffer(view_values(values, "V16").tobytes().hex().encode(), np.uint8)
    text = np.insert(digits.reshape(-1, 32), _UUID_HYPHENS, ord("-"), axis=1)
    buffers = [None, pa.py_buffer(36 * np.arange(len(values) + 1)), pa.py_buffer(text.ravel())]
    return pa.Array.from_buffers(pa.large_string(), len(values), buffers)


def _pandas_labels(values: pa.Array, field: pa.Field) -> pa.Array:
    try:
        import pandas as pd
    except ImportError:
        raise SourceError(
            f"Column {field.name!r} holds periods or intervals of pandas, which only pandas can "
            "name. Install pandas.",
            column=field.name,
        ) from None
    stored = _value_type(field)
    parameters = json.loads(
        stored.__arrow_ext_serialize__()
        if isinstance(stored, pa.BaseExtensionType)
        else field.metadata[b"ARROW:extension:metadata"]
    )
    levels: Any
    if "freq" in parameters:
        levels = (pd.Period(ordinal=n, freq=parameters["freq"]) for n in values.to_pylist())
    else:
        ends = (values.field(at).to_pandas() for at in range(2))
        levels = pd.IntervalIndex.from_arrays(*ends, closed=parameters["closed"])
    return from_strings(list(map(str, levels)))
