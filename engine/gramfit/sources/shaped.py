"""Arrays of any shapes that broadcast together, and xarray's objects. Each cell is a row."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from gramfit.base.buffers import from_numpy
from gramfit.errors import SourceError
from gramfit.sources.arrays import ArraySource, require_one_index
from gramfit.sources.batching import batch_rows, piece_rows, positions
from gramfit.sources.piece import Batch, Piece, Request
from gramfit.sources.to_arrow import blank_rows, is_masked

Shape = tuple[int, ...]
_ORIGIN = "the arrays"


@dataclass(frozen=True)
class ShapedSource:
    """The rows run through the cells in C order."""

    arrays: Mapping[str, Any]
    shapes: Mapping[str, Shape]
    unlisted: Collection[str] = ()  # As in `ArraySource`.
    is_dataset: bool = False  # Its variables may be unrelated, so only those read set the shape.
    labelled: Callable[[Any], Any] | None = None  # Gives an array xarray's dimensions.
    is_grid: bool = False  # Whether no column need have the whole shape, as in predicting.

    rereadable = True

    @staticmethod
    def of(source: Any) -> ShapedSource | None:
        """None for anything else, and for a dict of plain columns."""
        xarray = sys.modules.get("xarray")
        if xarray and isinstance(source, xarray.DataArray):
            return _of_dataset(source.to_dataset(name=source.name or "value"), is_whole=True)
        if xarray and isinstance(source, xarray.Dataset):
            return _of_dataset(source, is_whole=False)
        if not isinstance(source, Mapping):
            return None
        if xarray:
            _require_aligned([v for v in source.values() if isinstance(v, xarray.DataArray)])
        if all(len(shape) == 1 for shape in map(_shape_of, source.values())):
            return None
        shapes = {str(name): _shape_of(values) for name, values in source.items()}
        require_one_index(source)
        shaped = ShapedSource({str(name): values for name, values in source.items()}, shapes)
        shaped.shape(Request(()))
        return shaped

    def shape(self, request: Request) -> Shape:
        """That of the predictions."""
        names = self._used(request) if self.is_dataset else [*self.shapes]
        try:
            return np.broadcast_shapes(*(self.shapes[name] for name in names)) or (1,)
        except ValueError:
            listed = ", ".join(f"{name!r} is {self.shapes[name]}" for name in names)
            raise SourceError(
                f"The columns' shapes do not broadcast together: {listed}. Give each one value a "
                "row, or an axis of length 1 along which to repeat it, as in y[:, None]."
            ) from None

    def schema(self, request: Request) -> pa.Schema:
        renamed = dict(zip(self.arrays, request.renamed([*self.arrays]), strict=True))
        fields = []
        for name, values in self.arrays.items():
            if name not in self.unlisted or renamed[name] in request.columns:
                is_typed = getattr(values, "dtype", np.dtype(object)).kind in "biufmM"
                sample = np.empty(0, values.dtype) if is_typed and self.is_dataset else values
                fields += ArraySource({renamed[name]: _flat(sample)}).schema(request)
        return pa.schema(fields)

    def row_count(self) -> int:
        return max(map(math.prod, self.shapes.values()))

    def pieces(self, request: Request) -> Iterator[Piece]:
        shape, names = self.shape(request), self._stored_names(request)
        rows, used = math.prod(shape), self._used(request)
        if not (self.is_grid or any(math.prod(self.shapes[name]) >= rows for name in used)):
            listed = ", ".join(f"{name!r} is {self.shapes[name]}" for name in names)
            raise SourceError(
                f"No column has a value for each cell of the shape {shape}, so rows would be "
                f"repeated: {listed}. For one value a row, flatten each, as in x.ravel()."
            )
        columns = [_Broadcast(name, self.arrays[name], self.shapes[name], shape) for name in names]
        step, read = piece_rows(rows, len(names)), partial(_batches, request.columns, columns)
        return (Piece(partial(read, at, min(rows, at + step))) for at in range(0, rows, step))

    def _used(self, request: Request) -> list[str]:
        """A pass over some of a model's columns has the rows of them all."""
        others = () if self.is_grid else (name for name in self.shapes if name in request.others)
        return [*dict.fromkeys([*self._stored_names(request), *others])]

    def _stored_names(self, request: Request) -> list[str]:
        names = [*self.arrays]
        return [names[at] for at in positions(request.renamed(names), request.columns, _ORIGIN)]


class _Broadcast:
    """One column, repeated a batch at a time."""

    def __init__(self, name: str, values: Any, own: Shape, shape: Shape) -> None:
        self._source, self._own, self._shape = ArraySource({name: _flat(values)}), own, shape
        is_whole = math.prod(own) == math.prod(shape)
        self._values = None if is_whole else self._source.column(0, 0, math.prod(own))

    def part(self, start: int, stop: int) -> pa.Array:
        if self._values is None:
            return self._source.column(0, start, stop)
        cells, places, outer, inner = np.arange(start, stop), np.zeros(stop - start, np.intp), 1, 1
        for own, length in zip(self._own[::-1], self._shape[::-1], strict=False):
            if own > 1:
                slow = cells // outer
                places += (slow - slow // length * length) * inner
            outer, inner = outer * length, inner * own
        return self._values.take(from_numpy(places))


def _batches(
    names: tuple[str, ...], columns: list[_Broadcast], first_row: int, end_row: int
) -> Iterator[Batch]:
    size = batch_rows(len(names))
    for start in range(first_row, end_row, size):
        stop = min(end_row, start + size)
        arrays = [column.part(start, stop) for column in columns]
        rows = pa.RecordBatch.from_arrays(arrays, names) if names else blank_rows(stop - start)
        yield Batch(rows, _ORIGIN, start)


def _of_dataset(dataset: Any, *, is_whole: bool) -> ShapedSource:
    """Each variable gets every dimension, in the order of the one that has the most."""
    variables = {name: dataset[name].variable for name in (*dataset.variables, *dataset.dims)}
    by_size = sorted(variables.values(), key=lambda variable: -variable.ndim)
    order = [*dict.fromkeys(dim for variable in by_size for dim in variable.dims)]
    arrays, shapes = {}, {}
    for name, variable in variables.items():
        arrays[str(name)] = variable.transpose(*(dim for dim in order if dim in variable.dims))
        shapes[str(name)] = tuple(variable.sizes.get(dim, 1) for dim in order)
    unlisted = {str(name) for name in variables if name not in dataset.data_vars}
    labelled = partial(_labelled, dataset, order)
    return ShapedSource(arrays, shapes, unlisted, not is_whole, labelled)


def _labelled(dataset: Any, dims: list[Any], values: Any) -> Any:
    """As a DataArray, without the dimensions along which it is only repeated."""
    lengths = zip(dims, values.shape, strict=False)
    sizes = {dim: length for dim, length in lengths if length == dataset.sizes[dim]}
    coords = {name: each for name, each in dataset.coords.items() if set(each.dims) <= set(sizes)}
    values = values.reshape([*sizes.values()])
    return sys.modules["xarray"].DataArray(values, coords, [*sizes], "prediction")


def _shape_of(values: Any) -> Shape:
    if isinstance(values, np.ndarray):
        return tuple(values.shape)
    if isinstance(values, str | bytes) or not hasattr(values, "__len__"):
        return ()
    return tuple(values.shape) if hasattr(values, "shape") else (len(values),)


def _flat(values: Any) -> Any:
    if len(_shape_of(values)) == 1:
        return values
    if hasattr(values, "shape"):
        return (values if is_masked(values) else np.asarray(values)).reshape(-1)
    return [values]


def _require_aligned(arrays: list[Any]) -> None:
    """Cells pair by position, but in xarray they pair by label, so the two must agree."""
    first: dict[Any, Any] = {}
    for array in arrays:
        indexes = [(dim, array.indexes[dim]) for dim in array.dims if dim in array.indexes]
        agree = all(first.setdefault(dim, index).equals(index) for dim, index in indexes)
        if array.dims != arrays[0].dims or not agree:
            raise SourceError(
                "The dict has xarray objects of different dimensions or coordinates, which would "
                "be paired by position. Pass xarray.Dataset(columns), to pair them by name."
            )
