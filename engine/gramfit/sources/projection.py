"""From the columns that a typed source stores to those that a request names."""

import json
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa

from gramfit.base.kinds import Kind, kind_of
from gramfit.errors import SourceError
from gramfit.sources.arrow_types import (
    decoded,
    decoded_type,
    needs_decoding,
    ordered_field,
    unordered_field,
    with_order,
)
from gramfit.sources.batching import SchemaKey, positions
from gramfit.sources.piece import Request

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


def offered(schema: pa.Schema, request: Request) -> pa.Schema:
    """The schema with the requested columns named and typed as their batches will be.

    An index of pandas is offered only to a model that names it, and so is no part of `.`.
    """
    return _cached(_offered, SchemaKey(schema), request.columns, request.others, request.kept)


@lru_cache(maxsize=16)
def _cached(make: Callable[..., Any], key: SchemaKey, *names: Any, **options: str) -> Any:
    """A stream of small tables would otherwise spend most of its time on their one schema."""
    columns, others, kept = names
    return make(key.schema, Request(columns, others=others, kept=kept), **options)


def _offered(schema: pa.Schema, request: Request) -> pa.Schema:
    schema, named = declared(schema), set(request.columns)
    names = _requested_names(schema, request, "the data")
    index = _pandas_metadata(schema).indexes
    fields = []
    for name, field in zip(names, schema, strict=True):
        if name in named:
            changes = name not in request.kept and needs_decoding(field)
            fields.append(pa.field(name, decoded_type(field)) if changes else field.with_name(name))
        elif name not in index and not _UNNAMED_INDEX.fullmatch(name):
            fields.append(field)
    return pa.schema(fields)


def _requested_names(schema: pa.Schema, request: Request, origin: str) -> list[str]:
    """The stored names as the request spells them. It cannot have an index that is not stored."""
    names = request.renamed(schema.names)
    for name in request.renamed(_pandas_metadata(schema).ranges):
        if name in request.columns and name not in names:
            raise SourceError(
                f"{name!r} was a RangeIndex in pandas, which did not store its values in {origin}. "
                "Write the frame after reset_index(), or pass the frame itself."
            )
    return names


def declared(schema: pa.Schema) -> pa.Schema:
    """The schema with the categoricals of pandas and the enums of Polars marked as ordered."""
    codes = _pandas_metadata(schema).codes
    for at, stored in enumerate(schema.types):
        if pa.types.is_dictionary(stored) and not stored.ordered:
            field = schema.field(at)
            # Metadata outlives its column. Other codes show that the levels were found anew.
            is_categorical = codes.get(field.name) == str(stored.index_type)
            if is_categorical or b"_PL_ENUM_VALUES" in (field.metadata or ()):
                schema = schema.set(at, ordered_field(field))
    return schema


def with_categoricals(schema: pa.Schema) -> pa.Schema:
    """Parquet's schema, with the categoricals that it reads as numbers or times as labels again.

    Their order is lost, since pyarrow reads the dictionaries of text alone.
    """
    codes = _pandas_metadata(schema).codes
    for at, field in enumerate(schema if codes else ()):
        if field.name in codes and kind_of(field.type) not in (Kind.LABEL, Kind.EMPTY, Kind.OTHER):
            schema = schema.set(at, unordered_field(field))
    return schema


class _PandasMetadata(NamedTuple):
    indexes: frozenset[str]
    ranges: list[str]  # The indexes that are described, and not stored.
    codes: dict[str, str]  # The integer type of each categorical's codes.


def _pandas_metadata(schema: pa.Schema) -> _PandasMetadata:
    return _parsed_metadata((schema.metadata or {}).get(b"pandas", b"{}"))


@lru_cache(maxsize=8)
def _parsed_metadata(text: bytes) -> _PandasMetadata:
    try:
        described = json.loads(text)
        indexes = described.get("index_columns", ())
        stored = frozenset(name for name in indexes if isinstance(name, str))
        ranges = [str(each["name"]) for each in indexes if isinstance(each, dict) and each["name"]]
        codes = {
            column.get("field_name", column["name"]): column["numpy_type"]
            for column in described.get("columns", ())
            if column["pandas_type"] == "categorical"
        }
        return _PandasMetadata(stored, ranges, codes)
    except (ValueError, LookupError, TypeError, AttributeError):
        return _PandasMetadata(frozenset(), [], {})  # Not written by pandas.


def projection(schema: pa.Schema, request: Request, origin: str) -> "Projection":
    names = request.columns, request.others, request.kept
    columns: Projection = _cached(Projection, SchemaKey(schema), *names, origin=origin)
    return columns


class Projection:
    """Picks a request's columns from tables or batches of one schema, as `offered` has them."""

    def __init__(self, schema: pa.Schema, request: Request, origin: str) -> None:
        self.names = list(request.columns)
        self.places = positions(_requested_names(schema, request, origin), self.names, origin)
        self.fields = list(map(declared(schema).field, self.places))
        self.stored_names: list[str] = [field.name for field in self.fields]
        self._is_whole = self.places == list(range(len(schema)))
        # The columns whose values may not arrive in the type that is offered.
        self.converted = [
            at
            for at, field in enumerate(self.fields)
            if self.names[at] not in request.kept
            and (pa.types.is_dictionary(field.type) or needs_decoding(field))
        ]

    def selected(self, data: pa.RecordBatch | pa.Table) -> pa.RecordBatch | pa.Table:
        """The columns as they are stored, in the requested order, without a copy."""
        return data if self._is_whole else data.select(self.places)

    def conformed(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """A batch of the selected columns, with their names and types as offered."""
        for at in self.converted:
            field, stored = self.fields[at], batch.column(at)
            column = decoded(stored, field)
            if pa.types.is_dictionary(field.type):
                column = with_order(column, field.type.ordered)
            if column is not stored:
                batch = batch.set_column(at, field.name, column)
        return batch if self.stored_names == self.names else batch.rename_columns(self.names)
