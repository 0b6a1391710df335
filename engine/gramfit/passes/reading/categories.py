"""A column of labels, of any type, to level codes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gramfit.base import buffers, labels
from gramfit.base.buffers import validity, view_values
from gramfit.base.kinds import is_text, is_view, without_views
from gramfit.expressions.floats import stored_numbers
from gramfit.expressions.label_values import is_composed, python_values
from gramfit.sums.levels import Values
from gramfit.sums.texts import Texts
from gramfit_kernels.arrays import Flags, Indices, Integers
from gramfit_kernels.key_index import gather, look_up, look_up_wide
from gramfit_kernels.keyed import ONES, add_counts

Encode = Callable[[Values], Indices]
_UNMAPPED = -2
_NO_CODES = np.empty(0, np.int32)
_FEW_LABELS = 32
_SMALL_VALUES = 1 << 16  # Whole numbers below this index a table of their codes.
_FEWEST_BY_TABLE = 1 << 14  # Rows, for such a table to repay its making.
_HEAD = 8  # A table is first filled from this fraction of the rows, which show most levels.


class Coder:
    """Codes one label's columns, batch after batch. Only the rows used make levels."""

    def __init__(self, encode: Encode, *, untyped: bool, known: Integers | None = None) -> None:
        """`untyped` says that text stands for numbers or booleans, as in a CSV file.

        Any `known` levels are whole numbers, by code, and `encode` gives -1 for all others.
        """
        self._encode, self._untyped, self._known = encode, untyped, known
        self._dictionary: pa.Array | None = None
        self._mapped = _NO_CODES  # By place in the dictionary.
        self._by_value: Indices | None = _NO_CODES  # None once it proves of no use.

    def codes(self, column: pa.Array | Indices, rows: Indices) -> Indices:
        """The codes of the listed rows, or of all if none is listed."""
        if isinstance(column, pa.DictionaryArray):
            return self._from_dictionary(column, rows)
        values = column if isinstance(column, np.ndarray) else _whole_numbers(column)
        assert values is not None
        is_narrow = np.can_cast(values.dtype, np.int32)
        whole = buffers.converted(values, np.int32 if is_narrow else np.int64)
        if (codes := self._from_table(whole, rows)) is not None:
            return codes
        return self._encode(_used(whole, rows))

    def _from_table(self, values: Integers | Indices, rows: Indices) -> Indices | None:
        """The codes of small whole numbers, in one step. None if the table cannot give them."""
        count = len(rows) or len(values)
        if self._by_value is _NO_CODES:
            if self._known is None and count >= _FEWEST_BY_TABLE:
                self._learn(_used(*_head(values, rows)))
            elif self._known is not None and 16 * count >= len(self._known):
                self._by_value = _table_of(self._known)
        if self._by_value is None or self._by_value is _NO_CODES:
            return None
        codes = buffers.empty(count, np.int32)
        if (look_up if values.itemsize == 4 else look_up_wide)(values, rows, self._by_value, codes):
            return codes
        missed = np.flatnonzero(codes == _UNMAPPED)
        if _HEAD * len(missed) > count:  # As when the rows are sorted.
            self._by_value = None
            return None
        codes[missed] = self._learn(values[rows[missed] if len(rows) else missed])
        return codes

    def _learn(self, values: Integers | Indices) -> Indices:
        """Encode some values, and enter them in the table if they are all small."""
        codes, table, top = self._encode(values), self._by_value, int(values.max())
        self._by_value = None
        if table is not None and values.min() >= 0 and top < _SMALL_VALUES:
            self._by_value = np.full(max(top + 2, len(table)), _UNMAPPED, np.int32)
            self._by_value[: len(table)], self._by_value[values] = table, codes
        return codes

    def _from_dictionary(self, column: pa.DictionaryArray, rows: Indices) -> Indices:
        dictionary, indices, is_first = column.dictionary, column.indices, self._dictionary is None
        self._remember(dictionary)
        places = buffers.converted(stored_numbers(indices), np.int32)
        if (valid := validity(indices)) is not None:
            stored, places = places, buffers.empty(len(places), np.int32)
            # -1 for a null, which `look_up` takes for the last entry.
            np.subtract(valid, 1, out=places, dtype=np.int32)
            places |= stored
        codes = buffers.empty(len(rows) or len(places), np.int32)
        if is_first and len(codes) >= max(_FEWEST_BY_TABLE, _HEAD**3 * len(dictionary)):
            self._map(dictionary, *_head(places, rows), codes[: len(codes) // _HEAD])
        if not look_up(places, rows, self._mapped, codes):
            self._map(dictionary, places, rows, codes)
            look_up(places, rows, self._mapped, codes)
        return codes

    def _map(self, dictionary: pa.Array, places: Indices, rows: Indices, scratch: Indices) -> None:
        """Encode the dictionary's entries that those rows are the first to use."""
        # Looking up the places themselves gives those of the rows used.
        look_up(places, rows, np.arange(len(self._mapped), dtype=np.int32), scratch)
        counts = np.zeros(len(self._mapped), np.int64)
        add_counts(scratch, ONES, 1, counts.ctypes.data, counts.itemsize, len(counts))
        fresh = np.flatnonzero((counts > 0) & (self._mapped == _UNMAPPED)).astype(np.int32)
        self._mapped[fresh] = self._encode(self._labels(dictionary, fresh))

    def _remember(self, dictionary: pa.Array) -> None:
        """Keep the codes of the last dictionary where this one begins with it, as those of one
        Parquet file do, or lists a few labels in another order, as those of many files do.
        """
        last, codes = self._dictionary, self._mapped[:-1]
        continues = last is not None and dictionary.slice(0, len(last)).equals(last)
        if not continues or len(codes) != len(dictionary):
            self._mapped = np.full(len(dictionary) + 1, _UNMAPPED, np.int32)  # Null comes last.
            if continues:
                self._mapped[: len(codes)] = codes
            elif last is not None and _is_short_text(last) and _is_short_text(dictionary):
                known = dict(zip(python_values(last), codes.tolist(), strict=True))
                self._mapped[:-1] = [known.get(v, _UNMAPPED) for v in python_values(dictionary)]
        self._dictionary = dictionary

    def _labels(self, dictionary: pa.Array, places: Indices) -> Values:
        null = [None] * int(len(places) and places[-1] == len(dictionary))
        present = places[: len(places) - len(null)]
        is_plain = dictionary.type in (pa.string(), pa.large_string()) and not dictionary.null_count
        if is_plain and not (null or self._untyped) and is_composed(dictionary):
            return Texts.within(dictionary, places)
        if len(dictionary) <= 4 * len(present) + 64:
            every = python_values(dictionary)
            values = [every[place] for place in present.tolist()]
        else:
            values = python_values(dictionary.take(present))
        if self._untyped and is_text(dictionary.type):
            values = [labels.from_untyped(v) if isinstance(v, str) else v for v in values]
        return [*values, *null]


def _used(values: NDArray[Any], rows: Indices) -> NDArray[Any]:
    if not len(rows):
        return values
    used = buffers.empty(len(rows), values.dtype)
    gather(values.ctypes.data, values.itemsize, len(values), rows, used.ctypes.data)
    return used


def _head(values: NDArray[Any], rows: Indices) -> tuple[NDArray[Any], Indices]:
    """A column and its rows, cut to the first of those used."""
    return values if len(rows) else values[: len(values) // _HEAD], rows[: len(rows) // _HEAD]


def _table_of(levels: Integers) -> Indices | None:
    """The code at each level's value, and otherwise -1, if the levels are dense enough."""
    if not len(levels) or levels.min() < 0 or levels.max() >= max(8 * len(levels), _SMALL_VALUES):
        return None
    codes = np.full(levels.max() + 2, -1, np.int32)  # The last serves all that lie outside.
    codes[levels] = np.arange(len(levels), dtype=np.int32)
    return codes


def as_labels(column: pa.Array, *, missing_is_level: bool) -> tuple[pa.Array, Flags | None]:
    """The column in a form that a Coder takes, and which rows have a label (None if all do)."""
    if pa.types.is_null(column.type) or column.type == pa.float16():
        column = column.cast(pa.float64())
    if not pa.types.is_dictionary(column.type):
        if not (missing_is_level and column.null_count) and _whole_numbers(column) is not None:
            return column, None if missing_is_level else validity(column)
        if pa.types.is_decimal(column.type) and column.type.byte_width < 16:
            column = column.cast(pa.decimal128(column.type.precision, column.type.scale))
        column = column.dictionary_encode()
    if missing_is_level:
        return column, None
    valid, dictionary = validity(column), column.dictionary
    if is_view(dictionary.type):
        dictionary = without_views(dictionary)
        column = pa.DictionaryArray.from_arrays(column.indices, dictionary, safe=False)
    if len(dictionary) and (dictionary.null_count or pa.types.is_floating(dictionary.type)):
        absent = view_values(dictionary.is_null(nan_is_null=True), np.bool_)
        if absent.any():
            present = ~absent.take(stored_numbers(column.indices).astype(np.intp), mode="clip")
            valid = present if valid is None else valid & present
    return column, valid


def _whole_numbers(column: pa.Array) -> NDArray[np.number] | None:
    """The values, if every one present is an integer that int64 holds."""
    if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        return None
    values = stored_numbers(column)
    if values.dtype.kind != "f" and values.dtype != np.uint64:
        return values
    if (valid := validity(column)) is not None:
        values = np.where(valid, values, 0)
    return values if np.all((np.abs(values) < 2.0**63) & (values == np.rint(values))) else None


def _is_short_text(dictionary: pa.Array) -> bool:
    return len(dictionary) <= _FEW_LABELS and is_text(dictionary.type)
