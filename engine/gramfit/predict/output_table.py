"""The columns of a table of predictions: those kept from the input, then the results."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from gramfit.base.buffers import from_numpy
from gramfit.base.kinds import is_text
from gramfit.errors import DataError, FormulaError
from gramfit.predict.predictor import Predicted, Predictor
from gramfit.sources import Batch, FileSource, Request, Source
from gramfit.sources.streams import ChainSource
from gramfit_kernels.arrays import Floats

_UNVIEWED = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}


def output_schema(predictor: Predictor, source: Source, keep: Sequence[str]) -> pa.Schema:
    for name in keep:
        if name in predictor.outputs:
            raise FormulaError(
                f"keep= names {name!r}, which is also a column of the results. Rename it in the "
                "source, or leave it out."
            )
    results = (pa.field(name, pa.float64()) for name in predictor.outputs)
    return pa.schema([*kept_fields(predictor, source, keep), *results])


def kept_fields(predictor: Predictor, source: Source, keep: Sequence[str]) -> list[pa.Field]:
    """Each column gets a type that holds its values in every file."""
    types = {name: _plain(predictor.schema.field(name).type) for name in keep}
    for schema in _member_schemas(source, predictor.request) if keep else ():
        for field in schema:
            if field.name in types:
                types[field.name] = _common(field.name, types[field.name], _plain(field.type))
    return [pa.field(name, plain) for name, plain in types.items()]


def _member_schemas(source: Source, request: Request) -> Iterator[pa.Schema]:
    if isinstance(source, ChainSource):
        for member in source.members:
            yield member.schema(request)
            yield from _member_schemas(member, request)
    elif isinstance(source, FileSource):
        yield from (source.stored_schema(file, request) for file in source.files[1:])


def _plain(stored: pa.DataType) -> pa.DataType:
    """Without a dictionary or a view, which differ from batch to batch."""
    if pa.types.is_dictionary(stored):
        return _plain(stored.value_type)
    return _UNVIEWED.get(stored, stored)


def without_views(data: pa.RecordBatch) -> pa.RecordBatch:
    """Arrow cannot take rows from a view."""
    fields = [field.with_type(_UNVIEWED.get(field.type, field.type)) for field in data.schema]
    return data.cast(pa.schema(fields))


def _common(name: str, a: pa.DataType, b: pa.DataType) -> pa.DataType:
    if a == b:
        return a
    try:
        schemas = [pa.schema([(name, a)]), pa.schema([(name, b)])]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        if is_text(a) or is_text(b):  # As with labels, 7 in one file is "7" in another.
            return a if is_text(a) else b
        raise DataError(
            f"Column {name!r} is of type {a} in some of the data and {b} in the rest, and no type "
            "holds both. Store it alike, or leave it out of keep=."
        ) from None


def output_batch(predicted: Predicted, schema: pa.Schema) -> pa.RecordBatch:
    arrays = [
        _with_nulls(predicted.columns[field.name])
        if field.name in predicted.columns
        else kept_column(predicted.batch, field)
        for field in schema
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def _with_nulls(values: Floats) -> pa.Array:
    """Null in place of NaN, which would make SQL's sums and averages NaN."""
    lacking = np.isnan(values)
    return from_numpy(values, ~lacking if lacking.any() else None)


def kept_column(batch: Batch, field: pa.Field) -> pa.Array:
    column = batch.data.column(field.name)
    if column.type == field.type:
        return column
    try:
        if pa.types.is_dictionary(column.type):
            return column.dictionary.cast(field.type).take(column.indices)
        converted = column.cast(field.type)
        # Arrow's checked cast lets a double round to a float.
        narrowed = pa.types.is_floating(field.type) and pa.types.is_floating(column.type)
        if not (narrowed and field.type.bit_width < column.type.bit_width):
            return converted
    except pa.ArrowException:
        pass
    raise DataError(
        f"Column {field.name!r} is of type {column.type} in {batch.origin}, and its "
        f"values do not all fit the output's {field.type}. Store it alike in all the data, or "
        "leave it out of keep=."
    )
