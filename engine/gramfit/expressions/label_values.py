"""An Arrow array's values as canonical labels, and back."""

import datetime
import unicodedata
from typing import Any

import numpy as np
import pyarrow as pa

from gramfit.base import labels
from gramfit.base.buffers import from_numpy, view_values

_FIRST_COMBINING_BYTE = 0xCC  # Of U+0300 in UTF-8. Text below that is always composed.


def is_composed(texts: pa.Array) -> bool:
    """Whether an array of `string` or `large_string` is sure to be in Unicode's NFC."""
    if not len(texts):
        return True
    _, offsets, stored = texts.buffers()
    ends = np.frombuffer(
        offsets, np.int32 if texts.type == pa.string() else np.int64, texts.offset + len(texts) + 1
    )
    data = np.frombuffer(stored or b"", np.uint8)[ends[texts.offset] : ends[-1]]
    if data.max(initial=0) < _FIRST_COMBINING_BYTE:
        return True
    return unicodedata.is_normalized("NFC", str(data.data, "utf-8", "replace"))


def python_values(array: pa.Array) -> list[labels.Value]:
    """The canonical label of each value."""
    if getattr(array.type, "unit", None) == "ns":
        # Python's times stop at microseconds, so finer ones stay apart as text.
        ticks = view_values(array, np.int64)
        coarse = array.cast(_in_microseconds(array.type), safe=False).to_pylist()
        return [
            labels.canonical(value) if value is None or not tick % 1000 else f"{tick} ns"
            for value, tick in zip(coarse, ticks.tolist(), strict=True)
        ]
    values: list[labels.Value] = array.to_pylist()
    if array.type in (pa.string(), pa.large_string()) and is_composed(array):
        return values
    return list(map(labels.canonical, values))


def as_arrow(values: Any) -> pa.Array:
    """A NumPy array of integers, or a list of labels of one kind, in the type that suits them."""
    if isinstance(values, np.ndarray):
        return from_numpy(values)
    if any(isinstance(value, datetime.datetime) for value in values):
        # A moment at midnight is kept as a date, and a column of dates would drop the times.
        values = [value and datetime.datetime.fromisoformat(str(value)) for value in values]
    try:
        return pa.array(values)
    except (OverflowError, pa.ArrowInvalid):  # Integers past 64 bits, or too large beside floats.
        return pa.array(list(map(labels.identity, values)))


def _in_microseconds(arrow_type: pa.DataType) -> pa.DataType:
    if pa.types.is_timestamp(arrow_type):
        return pa.timestamp("us")
    return pa.duration("us") if pa.types.is_duration(arrow_type) else pa.time64("us")
