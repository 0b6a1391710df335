"""JSON Lines: one object a line, whose keys are the columns."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
import pyarrow.json

from gramfit.errors import SourceError
from gramfit.sources.piece import Request
from gramfit.sources.text.blocks import Block, Bytes, decode, line_end
from gramfit.sources.text.cells import one_array
from gramfit.sources.text.columns import Column, Survey
from gramfit.sources.text.options import Options


class _Integer(str):
    """A number is kept as it was written, as in a CSV file; its class tells it from a string."""


class _Float(str):
    pass


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return record


_DECODER = json.JSONDecoder(
    parse_int=_Integer, parse_float=_Float, parse_constant=_Float, object_pairs_hook=_unique_keys
)


@dataclass(frozen=True, slots=True)
class JsonLines:
    name: str
    options: Options
    request: Request
    # By the column's name, and filled by `survey`.
    keys: dict[str, str] = field(default_factory=dict)
    classes: dict[str, set[type]] = field(default_factory=dict)

    def row_end(self, data: Bytes, stop: int) -> int:
        return line_end(data, stop)

    def without_footer(self, block: Block) -> Block:
        return block

    def survey(self, sample: Block) -> Survey:
        records = self._records(sample)
        keys = list(dict.fromkeys(key for record in records for key in record))
        self.keys.update(zip(self.request.renamed(keys), keys, strict=True))
        for name, key in self.keys.items():
            self.classes[name] = {type(record.get(key)) for record in records} - {type(None)}
        cells = {key: self._cells(records, key) for key in self.classes}
        options = replace(self.options, decimal=".", thousands=None)
        return Survey(cells, options, european=False)

    def is_nested(self, name: str) -> bool:
        classes = self.classes.get(name, set())
        return bool(classes) and classes <= {list, dict}

    def check(self, names: Sequence[str], sample: Block) -> None:
        """Refuse keys that the whole file lacks; a longer file may have them further on."""
        for name in names:
            if name not in self.classes and sample.last and self.classes:
                known = ", ".join(map(repr, list(self.classes)[:20]))
                raise SourceError(f"{self.name} has no key {name!r}. Its objects hold {known}.")

    def read_native(self, block: Block, columns: Sequence[Column]) -> dict[str, pa.Array] | None:
        """Values as Arrow reads them; None if they are not of the types in the first rows."""
        types = {self.keys.get(c.name, c.name): self._stored_type(c) for c in columns}
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(block.data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(block.data) + 2),
                pyarrow.json.ParseOptions(pa.schema(types), unexpected_field_behavior="ignore"),
            )
        except pa.ArrowInvalid:
            return None
        return {c.name: one_array(table[key]) for c, key in zip(columns, types, strict=True)}

    def _stored_type(self, column: Column) -> pa.DataType:
        classes = self.classes.get(column.name, set())
        if column.type == pa.float64() and classes <= {_Integer, _Float}:
            return pa.float64()
        if classes == {_Integer} and (not column.spelling or column.type == pa.int64()):
            return pa.int64()
        if classes == {bool} and (not column.spelling or column.type == pa.bool_()):
            return pa.bool_()
        return pa.string()

    def read_text(self, block: Block, names: Sequence[str]) -> dict[str, pa.Array]:
        records = self._records(block)
        return {name: self._cells(records, name) for name in names}

    def rows(self, block: Block) -> Iterator[tuple[int, Bytes]]:
        """Each line that is not empty, with its number."""
        return (
            pair
            for pair in enumerate(bytes(block.data).splitlines(), block.line)
            if pair[1].strip()
        )

    def _records(self, block: Block) -> list[dict[str, Any]]:
        records = []
        for line, row in self.rows(block):
            try:
                record = _DECODER.decode(decode(row, self.name, line).lstrip("\ufeff"))
                if not isinstance(record, dict):
                    raise ValueError("it holds another kind of value")
            except (ValueError, RecursionError) as error:
                raise SourceError(
                    f"{self.name}, line {line}, is not a JSON object "
                    f"({getattr(error, 'msg', error)}). Write one whole object on each line."
                ) from None
            records.append(record)
        return records

    def _cells(self, records: list[dict[str, Any]], name: str) -> pa.Array:
        key = self.keys.get(name, name)
        values = (record.get(key) for record in records)
        cells = [v if v is None or isinstance(v, str) else json.dumps(v) for v in values]
        try:
            return pa.array(cells, pa.string())
        except UnicodeError:
            raise SourceError(
                f"{self.name} holds half of a \\u escape pair under {key!r}. Correct the text."
            ) from None
