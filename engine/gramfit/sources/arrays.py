"""Columns held as NumPy arrays, lists or series, converted a batch at a time."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from gramfit.errors import SourceError
from gramfit.sources.batching import batch_rows, piece_rows, positions
from gramfit.sources.interleaved import Interleaved, StridedColumns, are_strided, interleaved_groups
from gramfit.sources.piece import Batch, Piece, Request, Strided
from gramfit.sources.tables import TableSource
from gramfit.sources.to_arrow import (
    CONVERSION_ERRORS,
    UNUSABLE,
    arrow_column,
    arrow_type,
    blank_rows,
    is_masked,
    is_numeric,
    is_plain,
    number_type,
    plain_column,
    polars_column,
)


class ArraySource:
    rereadable = True

    def __init__(
        self,
        columns: Mapping[Any, Any] | Sequence[tuple[Any, Any]],
        origin: str = "the arrays",
        unlisted: Collection[str] = (),  # Offered only to a model that names them.
    ) -> None:
        pairs = columns.items() if isinstance(columns, Mapping) else columns
        self._origin, self._unlisted = origin, unlisted
        self._names = [str(name) for name, _ in pairs]
        self._columns = [_as_column(name, values) for name, values in pairs]
        self._rows = len(self._columns[0]) if self._columns else 0
        for name, column in zip(self._names, self._columns, strict=True):
            if len(column) != self._rows:
                raise SourceError(
                    f"Column {name!r} has {len(column):,} values, but {self._names[0]!r} has "
                    f"{self._rows:,}. Give every column one value a row."
                )
        are_numeric = all(map(is_numeric, self._columns))
        self._dtypes = tuple([column.dtype for column in self._columns]) if are_numeric else ()
        if isinstance(columns, Mapping):
            require_one_index(columns)

    @classmethod
    def of_array(cls, array: Any) -> Self:
        """The fields of a structured array, or the columns x0, x1, ... of a matrix."""
        if not is_masked(array):
            array = np.asarray(array)  # A column of np.matrix would keep both dimensions.
        if array.dtype.names and array.ndim == 1:
            return cls({name: array[name] for name in array.dtype.names}, "the array")
        if array.ndim != 2:
            raise SourceError(
                f"An array of shape {array.shape} has no columns. Pass a 2-D array, a structured "
                "array, or a dict such as {'x': x, 'y': y}."
            )
        return cls({f"x{index}": column for index, column in enumerate(array.T)}, "the array")

    def schema(self, request: Request) -> pa.Schema:
        names, fields = request.renamed(self._names), []
        if self._dtypes and not self._unlisted:
            return _numeric_schema(tuple(names), self._dtypes)
        for name, column in zip(names, self._columns, strict=True):
            if name in self._unlisted and name not in request.columns:
                continue
            try:
                fields.append((name, arrow_type(column)))
            except CONVERSION_ERRORS as error:
                if name in request.columns:
                    raise _unreadable(name, self._origin, error) from error
                fields.append((name, UNUSABLE))
        return pa.schema(fields)

    def row_count(self) -> int:
        return self._rows

    def pieces(self, request: Request) -> Iterator[Piece]:
        names, rows = request.columns, self._rows
        places = positions(request.renamed(self._names), names, self._origin)
        columns = [self._columns[at] for at in places]
        if all(map(is_plain, columns)):
            arrays = list(map(plain_column, columns))
            if self._dtypes and names:
                schema = _numeric_schema(names, tuple([self._dtypes[at] for at in places]))
                whole = pa.RecordBatch.from_arrays(arrays, schema=schema)
            else:
                whole = pa.RecordBatch.from_arrays(arrays, names) if names else blank_rows(rows)
            return TableSource(whole, self._origin).pieces(request)
        copy = partial(self._copied, names, columns, interleaved_groups(columns))
        take: Callable[[int, int], pa.RecordBatch | Strided] = copy
        if are_strided(columns):
            schema = _numeric_schema(names, tuple([column.dtype for column in columns]))
            take = StridedColumns(columns, schema, copy).rows
        read = partial(self._batches, take, batch_rows(len(names)))
        step = piece_rows(rows, len(names), request.most_pieces)
        return (Piece(partial(read, at, min(rows, at + step))) for at in range(0, rows, step))

    def _batches(
        self, take: Callable[[int, int], Any], size: int, first_row: int, end_row: int
    ) -> Iterator[Batch]:
        for start in range(first_row, end_row, size):
            yield Batch(take(start, min(end_row, start + size)), self._origin, start)

    def _copied(
        self,
        names: Sequence[str],
        columns: Sequence[Any],
        groups: Sequence[Interleaved],
        start: int,
        stop: int,
    ) -> pa.RecordBatch:
        gathered = dict(pair for group in groups for pair in group.gather(start, stop))
        arrays = [
            gathered[at] if at in gathered else self._converted(name, columns[at][start:stop])
            for at, name in enumerate(names)
        ]
        return pa.RecordBatch.from_arrays(arrays, names)

    def column(self, place: int, start: int, stop: int) -> pa.Array:
        """Some rows of one column."""
        return self._converted(self._names[place], self._columns[place][start:stop])

    def _converted(self, name: str, values: Any) -> pa.Array:
        try:
            return arrow_column(values)
        except CONVERSION_ERRORS as error:
            raise _unreadable(name, self._origin, error) from error


@lru_cache(maxsize=16)
def _numeric_schema(names: tuple[str, ...], dtypes: tuple[np.dtype[Any], ...]) -> pa.Schema:
    """Cached, since making a schema and comparing it take a sixth of a small fit."""
    return pa.schema(zip(names, map(number_type, dtypes), strict=True))


def _unreadable(name: str, origin: str, error: Exception) -> SourceError:
    return SourceError(
        f"Column {name!r} of {origin} cannot be read ({error}). "
        "Give it values of one type: numbers, text, booleans or times.",
        column=name,
    )


def require_one_index(columns: Mapping[Any, Any]) -> None:
    """Rows pair by position, but in pandas they pair by index, so the two must agree."""
    indexes = [(name, s.index) for name, s in columns.items() if hasattr(s, "iloc")]
    for name, index in indexes[1:]:
        if not index.equals(indexes[0][1]):
            raise SourceError(
                f"The series {indexes[0][0]!r} and {name!r} have different indexes, so it is "
                "unclear which values make a row. Pass pandas.DataFrame(columns) to pair them by "
                "index, or each one's .to_numpy() to pair them by position."
            )


def _as_column(name: Any, values: Any) -> Any:
    """The values as something that slices by position."""
    if isinstance(values, np.ndarray):
        if values.ndim == 1:
            return values
    elif isinstance(values, list | tuple | range | pa.Array | pa.ChunkedArray):
        return values
    elif getattr(values, "ndim", None) == 1 and hasattr(values, "dtype"):
        if hasattr(values, "iloc") or hasattr(values, "get_loc"):  # A pandas series or index.
            return np.asarray(values) if isinstance(values.dtype, np.dtype) else values.array
        return values if hasattr(values, "isna") else np.asarray(values)
    elif type(values).__module__ == "polars.series.series":
        return polars_column(values)
    elif hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__"):
        return pa.chunked_array(values if hasattr(values, "__arrow_c_stream__") else [values])
    elif isinstance(values, Sequence) and not isinstance(values, str | bytes):
        return np.asarray(values)
    raise SourceError(
        f"Column {name!r} is not a one-dimensional array or list. Give it one value a row."
    )
