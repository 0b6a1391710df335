"""Converting each batch to the meaning that the model gave its columns, or refusing it."""

from __future__ import annotations

import pyarrow as pa

from gramfit.design import Design
from gramfit.errors import DataError
from gramfit.kinds import Kind, kind_of
from gramfit.sources.piece import Batch, Request


class Converter:
    """Asks a source for a design's columns, and converts what comes. Threads may share one."""

    def __init__(self, design: Design, names: tuple[str, ...], *, predicting: bool) -> None:
        self._design, self._predicting = design, predicting
        self.request = Request(
            names, {name: self._kind_wanted(name) for name in names}, design.where
        )
        self._checked: pa.Schema | None = None

    def converted(self, batch: Batch) -> Batch:
        schema = batch.data.schema
        if self._checked is None or not self._checked.equals(schema):
            self._check_kinds(schema, batch.origin)
            self._checked = schema
        return batch

    def _kind_wanted(self, name: str) -> Kind:
        kind = self._design.columns[name]
        if kind in (Kind.NUMBER, Kind.EMPTY):
            return Kind.LABEL if name in self._design.label_columns else Kind.NUMBER
        return kind

    def _check_kinds(self, schema: pa.Schema, origin: str) -> None:
        for name, arrow_type in zip(schema.names, schema.types, strict=True):
            kind, bound = kind_of(arrow_type), self.request.kinds[name]
            anything = name in self._design.label_columns and kind is not Kind.OTHER
            if kind not in (bound, Kind.EMPTY) and not anything:
                raise DataError(
                    f"Column {name!r} is of type {arrow_type} in {origin}, but the model "
                    f"takes it as a {bound}. Store it alike in all the data."
                )
