"""JSON Lines: one object a line, whose keys are the columns."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from types import NoneType
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from gramfit.errors import SourceError
from gramfit.sources.arrow_types import one_array
from gramfit.sources.piece import Request
from gramfit.sources.text.blocks import TextBlock, decode
from gramfit.sources.text.cells import FEW_CELLS
from gramfit.sources.text.columns import LABELS, Column
from gramfit.sources.text.numbers import may_be_rounded


class _Number(str):
    """A number is kept as it was written, as in a CSV file; its class tells it from a string."""


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return record


_DECODER = json.JSONDecoder(
    parse_int=_Number, parse_float=_Number, parse_constant=_Number, object_pairs_hook=_unique_keys
)
_TYPES: dict[tuple[type, ...], str] = {(_Number,): "float64", (str,): "string", (bool,): "bool"}


def _by_arrow(block: TextBlock, types: dict[str, pa.DataType], other_keys: str) -> list[pa.Array]:
    """The values under these keys; none if they could differ from those of the text."""
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block.data) + 2)
    parsing = pyarrow.json.ParseOptions(pa.schema(types), unexpected_field_behavior=other_keys)
    table = pyarrow.json.read_json(pa.BufferReader(block.data), reading, parsing)
    arrays = [one_array(table[key]) for key in types]
    # A null may mean that the row spells the key in another case.
    with_nulls = [f'"{key}":'.encode() for key in types if table[key].null_count]
    counts = ((key.lower(), block.data.count(key)) for key in with_nulls)
    recased = any(n < len(table) and n < block.data.lower().count(k) for k, n in counts)
    nan = any(pc.is_nan(a).true_count for a in arrays if a.type == pa.float64())
    return [] if recased or nan or any(map(may_be_rounded, arrays)) else arrays


class JsonLines:
    def __init__(self, name: str, request: Request) -> None:
        self.name, self._request = name, request
        # By the column's name, and filled by `first_cells`.
        self._keys: dict[str, str] = {}
        self._classes: dict[str, set[type]] = {}

    def first_cells(self, sample: TextBlock) -> dict[str, pa.Array]:
        """Python is slow, so it reads only a few rows if Arrow finds the rest to be like them."""
        for most in (FEW_CELLS, None) if sample.line_ends > FEW_CELLS else (None,):
            records = self._records(islice(self.rows(sample), most), self._keys)
            self._classes = {n: {type(r.get(n)) for r in records} - {NoneType} for n in self._keys}
            if most and (cells := self._uniform_cells(sample)):
                return cells
        return {name: self._cells(records, name) for name in self._keys}

    def _uniform_cells(self, block: TextBlock) -> dict[str, pa.Array] | None:
        """None unless each line has only the known keys, each with its one class of value."""
        types = {self._keys[n]: _TYPES.get((*each,)) for n, each in self._classes.items()}
        with suppress(pa.ArrowInvalid, UnicodeError):
            arrays = [] if None in types.values() else _by_arrow(block, types, "error")
            if arrays and len(arrays[0]) == sum(1 for _ in self.rows(block)):
                decode(block.data, self.name, block.line)
                return {n: a.cast(pa.string()) for n, a in zip(self._keys, arrays, strict=True)}
        return None

    def is_nested(self, name: str) -> bool:
        return bool(self._classes[name]) and self._classes[name] <= {list, dict}

    def read(self, block: TextBlock, columns: Sequence[Column]) -> dict[str, pa.Array]:
        """Values as Arrow reads them if keys and types are as in the first rows, or else text."""
        types = {self._keys.get(c.name, c.name): self._stored_type(c) for c in columns}
        with suppress(pa.ArrowInvalid):
            if arrays := _by_arrow(block, types, "ignore"):
                return {column.name: a for column, a in zip(columns, arrays, strict=True)}
        records = self._records(self.rows(block), {})
        return {column.name: self._cells(records, column.name) for column in columns}

    def _stored_type(self, column: Column) -> pa.DataType:
        classes = self._classes.get(column.name, set())
        if column.type == pa.float64() and classes <= {_Number}:
            return pa.float64()
        if classes == {_Number} and column.type in (LABELS, pa.int64()):
            return pa.int64()
        as_boolean = classes == {bool} and column.type in (LABELS, pa.bool_())
        return pa.bool_() if as_boolean else pa.string()

    def rows(self, block: TextBlock) -> Iterator[tuple[int, bytes]]:
        """Each line that is not empty, with its number."""
        lines = enumerate(bytes(block.data).splitlines(), block.line)
        return ((line, row) for line, row in lines if row.strip())

    def _records(self, rows: Iterator[tuple[int, bytes]], keys: dict[str, str]) -> list[Any]:
        """The objects under the requested names, whose keys are noted in `keys`."""

        @cache
        def renamed(*stored: str) -> list[str] | None:
            keys.update(zip(names := self._request.renamed(stored), stored, strict=True))
            return names if names != list(stored) else None

        records = []
        for line, row in rows:
            try:
                record = _DECODER.decode(decode(row, self.name, line).lstrip("\ufeff"))
                if not isinstance(record, dict):
                    raise ValueError("it holds another kind of value")
            except (ValueError, RecursionError) as error:
                raise SourceError(
                    f"{self.name}, line {line}, is not a JSON object "
                    f"({getattr(error, 'msg', error)}). Write one whole object on each line."
                ) from None
            names = renamed(*record)
            records.append(dict(zip(names, record.values(), strict=True)) if names else record)
        return records

    def _cells(self, records: list[dict[str, Any]], key: str) -> pa.Array:
        values = (record.get(key) for record in records)
        cells = [v if v is None or isinstance(v, str) else json.dumps(v) for v in values]
        try:
            return pa.array(cells, pa.string())
        except UnicodeError:
            raise SourceError(
                f"{self.name} holds half of a \\u escape pair under {key!r}. Correct the text."
            ) from None
